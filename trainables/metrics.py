"""Precision, recall and F of predicted labels, for any task."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class LabelScore(NamedTuple):
    """The scores of one label. `support` is its count in the gold data."""

    label: str
    precision: float
    recall: float
    f: float
    support: int


def compute_scores_from_counts(
    true_positives: int, predicted_count: int, gold_count: int
) -> tuple[float, float, float]:
    """Returns precision, recall and F. All are 0 without `true_positives`."""
    if not true_positives:
        return 0.0, 0.0, 0.0
    f = 2 * true_positives / (predicted_count + gold_count)
    return true_positives / predicted_count, true_positives / gold_count, f


def count_labels[T: (str, int)](
    gold: Iterable[T], predicted: Iterable[T]
) -> tuple[Counter[T], Counter[T], Counter[T]]:
    """Returns the true positives, the count in `predicted` and the count in `gold`, each by label."""
    true_positives, predicted_counts, gold_counts = Counter[T](), Counter[T](), Counter[T]()
    for (gold_label, predicted_label), count in Counter(zip(gold, predicted, strict=True)).items():
        gold_counts[gold_label] += count
        predicted_counts[predicted_label] += count
        if gold_label == predicted_label:
            true_positives[gold_label] += count
    return true_positives, predicted_counts, gold_counts


def compute_micro_scores[T: (str, int)](
    gold: Iterable[T], predicted: Iterable[T], negative: T | None
) -> tuple[float, float, float]:
    """Returns micro precision, recall and F of `predicted` against `gold`, over all labels but `negative`."""
    counters = count_labels(gold, predicted)
    totals = (sum(count for label, count in counter.items() if label != negative) for counter in counters)
    return compute_scores_from_counts(*totals)


def compute_label_scores(gold: Iterable[str], predicted: Iterable[str]) -> list[LabelScore]:
    """Returns the scores of each label in `gold` or `predicted`, sorted by label."""
    true_positives, predicted_counts, gold_counts = count_labels(gold, predicted)
    return [
        LabelScore(
            str(label),
            *compute_scores_from_counts(true_positives[label], predicted_counts[label], gold_counts[label]),
            gold_counts[label],
        )
        for label in sorted(gold_counts | predicted_counts)
    ]


def nest_scores(scores: Mapping[str, float]) -> dict[str, Any]:
    """Returns `scores` with dotted names as nested dictionaries: {"a.b": 1} becomes {"a": {"b": 1}}."""
    root: dict[str, Any] = {}
    for name, value in scores.items():
        *parents, leaf = name.split(".")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return root
