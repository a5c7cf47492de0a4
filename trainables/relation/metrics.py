"""The metrics of the relation task: micro F as in TACRED, and macro F as in SemEval-2010 Task 8."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ..metrics import compute_micro_scores, compute_scores_from_counts, count_labels
from .labels import parse_direction


def compute_macro_f(gold: Sequence[str], predicted: Sequence[str], negative: str | None) -> float:
    """Return the mean F of `predicted` over the relations in `gold`, excluding the label `negative`.

    This is SemEval's official score: the two directions of a relation are one class, and a prediction
    with the wrong direction is an error.
    """
    true_positives, predicted_counts, gold_counts = (
        Counter(parse_direction(label)[0] for label in label_counts.elements() if label != negative)
        for label_counts in count_labels(gold, predicted)
    )
    f_scores = [
        compute_scores_from_counts(true_positives[relation], predicted_counts[relation], gold_count)[2]
        for relation, gold_count in gold_counts.items()
    ]
    return fmean(f_scores or [0.0])


def compute_metrics(gold: Sequence[str], predicted: Sequence[str], negative: str | None) -> dict[str, float]:
    """Score `predicted` against `gold`. Only `accuracy` includes the label `negative`."""
    precision, recall, f = compute_micro_scores(gold, predicted, negative)
    return {
        "precision": precision,
        "recall": recall,
        "f": f,
        "macro_f": compute_macro_f(gold, predicted, negative),
        "accuracy": compute_micro_scores(gold, predicted, None)[0],
    }
