"""The metrics of the pairs task, and the choice of the decision threshold."""

import numpy as np

from .coupling import Array


def find_best_threshold(gold: Array, scores: Array) -> float:
    """Return the threshold on `scores` [pairs] with the best macro F against the boolean `gold` [pairs].

    It is the midpoint of the two scores that it separates.
    """
    order = np.argsort(-scores, kind="stable")
    sorted_scores = scores[order].astype(np.float64)
    run_ends = np.flatnonzero(np.append(np.diff(sorted_scores) != 0, True))
    metrics = _compute_from_counts(np.cumsum(gold[order])[run_ends], run_ends + 1, gold.sum(), len(gold))
    best_index = int(metrics["macro_f"].argmax())
    return float(sorted_scores[run_ends][best_index : best_index + 2].mean())


def compute_metrics(gold: Array, scores: Array, predicted: Array) -> dict[str, float]:
    """Score the boolean `predicted` and the ranking `scores` against the boolean `gold`, all [pairs].

    If `gold` has only one class, ROC AUC is 0.5.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    gold_count, pair_count = int(gold.sum()), len(gold)
    true_positives = np.array((gold & predicted).sum())
    metrics = _compute_from_counts(true_positives, np.array(predicted.sum()), gold_count, pair_count)
    return {
        **{name: float(value) for name, value in metrics.items()},
        "roc_auc": float(roc_auc_score(gold, scores)) if 0 < gold_count < pair_count else 0.5,
        "average_precision": float(average_precision_score(gold, scores)) if gold_count else 0.0,
    }


def compute_random_metrics(gold: Array, probability: float) -> dict[str, float]:
    """Return the expected metrics against `gold` [pairs] of predicting `relevant` with `probability`."""
    gold_count, pair_count = int(gold.sum()), len(gold)
    metrics = _compute_from_counts(
        np.array(probability * gold_count), np.array(probability * pair_count), gold_count, pair_count
    )
    ranking_metrics = {"roc_auc": 0.5, "average_precision": gold_count / pair_count}
    return {name: float(value) for name, value in metrics.items()} | ranking_metrics


def _compute_from_counts(
    true_positives: Array, predicted_counts: Array, gold_count: float, pair_count: int
) -> dict[str, Array]:
    """Compute metrics from the relevant class's counts or expected counts, vectorised over thresholds."""
    true_negatives = pair_count - predicted_counts - gold_count + true_positives
    f = _divide_or_zero(2 * true_positives, predicted_counts + gold_count)
    f_negative = _divide_or_zero(2 * true_negatives, 2 * pair_count - predicted_counts - gold_count)
    return {
        "precision": _divide_or_zero(true_positives, predicted_counts),
        "recall": true_positives / (gold_count or 1),
        "f": f,
        "f_not_relevant": f_negative,
        "macro_f": (f + f_negative) / 2,
        "accuracy": (true_positives + true_negatives) / pair_count,
    }


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Divide counts. Where `denominator` is 0, so is `numerator`."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, 1))
