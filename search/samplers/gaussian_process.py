"""Fixed-kernel Gaussian process regression (Rasmussen and Williams, 2006), and expected improvement."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from .encoding import FloatArray

NOISE_VARIANCE = 0.1
"""The variance of a standardized score around the mean of its configuration."""
PRIOR_SEARCH_CORRELATION = 0.7
"""The correlation between the scores of the current search and those of a previous search."""


@dataclass(frozen=True)
class KernelInputs:
    """Points at which the kernel is evaluated. `+` concatenates them."""

    features: FloatArray
    """Shape [points, features], in units of the length scale."""
    search_ids: FloatArray
    """Shape [points]: 0 for a trial of the current search, 1 for a trial of the previous search."""

    def __len__(self) -> int:
        return len(self.features)

    def __add__(self, other: KernelInputs) -> KernelInputs:
        return KernelInputs(
            np.vstack([self.features, other.features]), np.r_[self.search_ids, other.search_ids]
        )


def compute_kernel(left: KernelInputs, right: KernelInputs) -> FloatArray:
    """Return the covariance matrix, of shape [len(left), len(right)].

    The kernel is Matérn 5/2 plus a constant term for each search, since their scores have different
    scales. No parameter is fitted: on a few dozen noisy ranks, fitted length scales selected worse trials.
    """
    distances = np.sqrt(5) * cdist(left.features, right.features)
    same_search = left.search_ids[:, None] == right.search_ids
    matern = (1 + distances + distances**2 / 3) * np.exp(-distances)
    return np.asarray(matern * np.where(same_search, 1, PRIOR_SEARCH_CORRELATION) + same_search)


def compute_posterior(
    observed: KernelInputs, targets: FloatArray, pending: KernelInputs, queries: KernelInputs
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean and standard deviation, each of shape [len(queries)].

    Args:
        observed: The points that have a target.
        targets: Their standardized values, of shape [len(observed)].
        pending: Points without a target yet. Each counts as observed at its posterior mean, which reduces
            the variance near it and leaves the mean unchanged.
        queries: The points to predict.
    """
    inputs, observed_count = observed + pending, len(observed)
    factor = cholesky(compute_kernel(inputs, inputs) + NOISE_VARIANCE * np.eye(len(inputs)), lower=True)
    whitened_covariance = solve_triangular(factor, compute_kernel(inputs, queries), lower=True)
    whitened_targets = solve_triangular(factor[:observed_count, :observed_count], targets, lower=True)
    # The prior variance is 2: 1 from the Matérn term and 1 from the constant term.
    variance = np.maximum(2 - (whitened_covariance**2).sum(0), 1e-12)
    return whitened_targets @ whitened_covariance[:observed_count], np.sqrt(variance)


def compute_expected_improvement(mean: FloatArray, std: FloatArray, incumbent: float) -> FloatArray:
    """Return E[max(y - incumbent, 0)] for y ~ N(mean, std²). All arrays have shape [points]."""
    z = (mean - incumbent) / std
    return np.asarray(std * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)))
