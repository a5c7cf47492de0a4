"""Hyperparameter importance: the increase in held-out prediction error when a setting is omitted.

The model is an additive ridge regression on the trials' ranks, quadratic in numeric settings and one-hot in
categorical ones. Leave-one-out cross-validation keeps a setting from gaining importance by fitting noise.
"""

from collections.abc import Sequence

import numpy as np

from ...spaces.settings import Value
from ..schema import Trial
from ..statistics import Array

MIN_TRIAL_COUNT = 10
RIDGE_PENALTY = 1.0


def _standardize(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _compute_standardized_ranks(values: Sequence[object]) -> Array:
    _, indices, counts = np.unique(np.array(values), return_inverse=True, return_counts=True)
    return _standardize((np.cumsum(counts) - counts / 2)[indices])


def _encode_features(values: list[Value]) -> Array:
    """Return [trials, features] for the `values` of one setting."""
    levels = list(dict.fromkeys(values))
    if len(levels) > 2 and all(isinstance(level, int | float) for level in levels):
        ranks = _compute_standardized_ranks(values)
        return np.column_stack([ranks, _standardize(ranks**2)])
    return np.column_stack(
        [_standardize(np.array([value == level for value in values], float)) for level in levels]
    )


def _compute_leave_one_out_error(features: list[Array], targets: Array) -> float:
    """Return the leave-one-out mean squared error of a ridge regression of `targets` on `features`."""
    design = np.column_stack([np.ones(len(targets)), *features])
    projection = np.linalg.solve(design.T @ design + RIDGE_PENALTY * np.eye(design.shape[1]), design.T)
    leverage = np.einsum("tf,ft->t", design, projection)
    return float(np.mean(np.square((targets - design @ (projection @ targets)) / (1 - leverage))))


def compute_importances(trials: Sequence[Trial]) -> dict[str, float]:
    """Return the fraction of the variance in the dev ranks of `trials` that only each setting explains.

    The result is in descending order. It is empty with fewer than `MIN_TRIAL_COUNT` trials.
    """
    if len(trials) < MIN_TRIAL_COUNT:
        return {}
    ranks = _compute_standardized_ranks([trial.value for trial in trials])
    features = {name: _encode_features([trial.params[name] for trial in trials]) for name in trials[0].params}
    full_error = _compute_leave_one_out_error(list(features.values()), ranks)
    null_error = _compute_leave_one_out_error([], ranks)
    importances = {}
    for omitted_name in features:
        other_features = [matrix for name, matrix in features.items() if name != omitted_name]
        reduced_error = _compute_leave_one_out_error(other_features, ranks)
        importances[omitted_name] = max(0.0, min(reduced_error, null_error) - full_error) / (null_error or 1)
    return dict(sorted(importances.items(), key=lambda item: -item[1]))
