import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from knntune.trainables.pairs.metrics import compute_metrics, compute_random_metrics, find_best_threshold
from knntune.trainables.pairs.tfidf import Tfidf

CASES = st.lists(st.tuples(st.booleans(), st.integers(0, 6)), max_size=30).map(
    lambda rows: [np.array(column) for column in zip(*rows, (True, 3), (False, 2), strict=True)]
)


@given(CASES)
def test_metrics_match_scikit_learn(case):
    gold, scores = case
    predicted = scores >= 3
    precision, recall, f, _ = metrics.precision_recall_fscore_support(gold, predicted, average=None)
    assert compute_metrics(gold, scores, predicted) == pytest.approx(
        {
            "precision": precision[1],
            "recall": recall[1],
            "f": f[1],
            "f_not_relevant": f[0],
            "macro_f": f.mean(),
            "accuracy": (gold == predicted).mean(),
            "roc_auc": metrics.roc_auc_score(gold, scores),
            "average_precision": metrics.average_precision_score(gold, scores),
        }
    )


@given(CASES)
def test_threshold_maximises_macro_f(case):
    gold, scores = case
    best_macro_f, *other_macro_fs = (
        compute_metrics(gold, scores, scores >= threshold)["macro_f"]
        for threshold in (find_best_threshold(*case), *scores)
    )
    assert best_macro_f == max(other_macro_fs)


@pytest.mark.parametrize(
    ("prior", "probability", "published"),
    [
        (0.0352, 0.5, (0.500, 0.365, 0.072, 0.658)),
        (0.0352, 0.0352, (0.929, 0.500, 0.036, 0.963)),
        (0.0853, 0.5, (0.500, 0.402, 0.161, 0.644)),
        (0.0853, 0.0853, (0.838, 0.501, 0.091, 0.911)),
    ],
)
def test_random_baselines_match_paper(prior, probability, published):
    expected = compute_random_metrics(np.arange(318_003) < prior * 318_003, probability)
    actual = [expected[name] for name in ("accuracy", "macro_f", "f", "f_not_relevant")]
    assert actual == pytest.approx(published, abs=0.016)


def test_metrics_are_finite_for_one_class():
    all_negative = np.zeros(3, bool)
    actual = compute_metrics(all_negative, np.arange(3.0), all_negative)
    assert (actual["f"], actual["accuracy"], actual["roc_auc"], actual["average_precision"]) == (0, 1, 0.5, 0)


def test_tfidf_similarity_is_zero_without_vocabulary():
    assert Tfidf([("a",), ("the",)]).compute_similarities([("a",)], [("the",), ("owl",)]).tolist() == [[0, 0]]
