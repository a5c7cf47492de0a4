import pyarrow as pa
import pytest

from knntune.trainables.dataset import Dataset
from knntune.trainables.metrics import compute_label_scores, compute_micro_scores
from knntune.trainables.relation import task
from knntune.trainables.relation.example import SCHEMA

GOLD = ["a(e1,e2)", "a(e2,e1)", "b", "b", "no", "no"]
PREDICTED = ["a(e1,e2)", "a(e1,e2)", "b", "no", "c", "b"]


def score_labels(gold, predicted, negative):
    empty = SCHEMA.empty_table()
    return task.compute_scores(
        pa.table({"gold": gold, "label": predicted}), Dataset(empty, empty, empty, {"negative": negative})
    )


def test_metrics_match_reference_values():
    expected = {"precision": 2 / 5, "recall": 2 / 4, "f": 4 / 9, "macro_f": 1 / 2, "accuracy": 2 / 6}
    assert score_labels(GOLD, PREDICTED, "no") == pytest.approx(expected)


def test_micro_f_equals_accuracy_without_negative():
    assert compute_micro_scores(GOLD, PREDICTED, None) == pytest.approx((1 / 3,) * 3)


def test_metrics_are_zero_for_only_negatives():
    assert score_labels(["no"], ["no"], "no") == {
        "precision": 0,
        "recall": 0,
        "f": 0,
        "macro_f": 0,
        "accuracy": 1,
    }


def test_per_label_scores_gold_and_predicted_labels():
    assert compute_label_scores(["a", "a", "b"], ["a", "c", "a"]) == [
        ("a", 0.5, 0.5, 0.5, 2),
        ("b", 0, 0, 0, 1),
        ("c", 0, 0, 0, 0),
    ]


@pytest.mark.parametrize(("key_number", "official_score"), [(1, 64.09), (2, 6.35), (3, 11.11), (5, 44.44)])
def test_macro_f_matches_official_semeval_scorer(corpora, key_number, official_score):
    key, answers = (
        dict(
            map(
                str.split,
                (corpora / f"semeval2010/scorer_examples/{name}{key_number}.txt").read_text().splitlines(),
            )
        )
        for name in ("answer_key", "proposed_answer")
    )
    result = score_labels(
        list(key.values()), [answers.get(example_id, "Other") for example_id in key], "Other"
    )
    assert round(100 * result["macro_f"], 2) == official_score
