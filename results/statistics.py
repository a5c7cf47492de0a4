"""95% confidence intervals of test F, and of differences in F, over training seeds and test examples.

Test examples. Resampling gives each unit (a sentence, or a record) a multiplicity, and each row the product
of its units' multiplicities. To first order, the variance of F is the sum of its squared derivatives with
respect to those multiplicities: the infinitesimal jackknife, which needs one pass and no random numbers.

Seeds. Their variance is estimated from very few samples, so it is scaled by Student's t, and the test
variance by the normal z. Adding the two in quadrature is conservative for any ratio (Banerjee's rule):

    margin² = z² × test variance of the mean + max(0, t² × seed variance − z² × per-seed test variance) / n

The subtracted term would otherwise be counted twice. With one seed, the second summand is zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..spaces.errors import InputError
from ..spaces.settings import Value
from ..trainables.metrics import compute_scores_from_counts
from .run import Run
from .schema import Trial

if TYPE_CHECKING:
    import pyarrow as pa

Array = NDArray[Any]

UPPER_QUANTILE = 0.975
Z_QUANTILE = NormalDist().inv_cdf(UPPER_QUANTILE)
_T_QUANTILES = (
    12.706204736174694,
    4.302652729749462,
    3.1824463052837078,
    2.7764451051977934,
    2.5705818356363146,
    2.4469118511449786,
    2.364624251592784,
    2.306004135204166,
    2.262157162798205,
    2.228138851986274,
    2.200985160091639,
    2.1788128296672284,
)
"""SciPy's values for 1 to 12 degrees of freedom. Importing SciPy would double the run time of `status`."""


@dataclass(frozen=True)
class ConfidenceInterval:
    """A point estimate and its 95% confidence bounds."""

    value: float
    low: float
    high: float
    covers_seeds: bool
    """False with one seed: the interval then applies to the trained models, not to retraining them."""

    @property
    def verdict(self) -> str:
        """For an interval of a difference: `within noise`, `needs seeds`, `better` or `worse`."""
        if self.low <= 0 <= self.high:
            return "within noise"
        if not self.covers_seeds:
            return "needs seeds"
        return "better" if self.value > 0 else "worse"


@dataclass(frozen=True)
class ScoreEstimate:
    """One model's micro F on the test split, with its influence function."""

    f: float
    influence: Array
    """[units]: the derivative of F with respect to each unit's multiplicity."""

    @classmethod
    def from_labels(cls, gold_ids: Array, predicted_ids: Array, unit_ids: Array, negative_id: int) -> Self:
        """Compute the estimate from one model's predictions.

        Args:
            gold_ids: [rows] gold label ids.
            predicted_ids: [rows] predicted label ids.
            unit_ids: [rows, units per row] indices of the resampling units that each row depends on.
            negative_id: The label id that micro F excludes.
        """
        is_gold, is_predicted = gold_ids != negative_id, predicted_ids != negative_id
        is_true_positive = is_gold & (gold_ids == predicted_ids)
        gold_count, predicted_count = int(is_gold.sum()), int(is_predicted.sum())
        f = compute_scores_from_counts(int(is_true_positive.sum()), predicted_count, gold_count)[2]
        row_influence = 2.0 * is_true_positive - f * is_gold - f * is_predicted
        row_influence /= max(1, gold_count + predicted_count)
        return cls(f, np.bincount(unit_ids.ravel(), np.repeat(row_influence, unit_ids.shape[1])))


def get_t_quantile(degrees_of_freedom: int) -> float:
    """Return the `UPPER_QUANTILE` of Student's t distribution with `degrees_of_freedom` ≥ 1."""
    if degrees_of_freedom <= len(_T_QUANTILES):
        return _T_QUANTILES[degrees_of_freedom - 1]
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, UPPER_QUANTILE))


def _stack_estimates(estimates: Sequence[ScoreEstimate]) -> Array:
    """Return [estimates, 1 + units]: F, then the influences."""
    matrix = np.zeros((len(estimates), 1 + max(len(estimate.influence) for estimate in estimates)))
    for row, estimate in zip(matrix, estimates, strict=True):
        row[0], row[1 : 1 + len(estimate.influence)] = estimate.f, estimate.influence
    return matrix


def _estimate_sum_of_means(*groups: Array) -> ConfidenceInterval:
    """Return the interval of the sum of the groups' means, assuming equal variance over seeds.

    Each of `groups` is [seeds, 1 + units], with independent seeds.
    """
    total = np.sum([group.mean(0) for group in groups], 0)
    squared_margin = Z_QUANTILE**2 * np.square(total[1:]).sum()
    if degrees_of_freedom := sum(len(group) - 1 for group in groups):
        variance = np.sum([len(group) * group.var(0) for group in groups], 0) / degrees_of_freedom
        seed_term = get_t_quantile(degrees_of_freedom) ** 2 * variance[0] - Z_QUANTILE**2 * variance[1:].sum()
        squared_margin += max(0.0, seed_term) * sum(1 / len(group) for group in groups)
    value, margin = float(total[0]), sqrt(squared_margin)
    return ConfidenceInterval(value, value - margin, value + margin, degrees_of_freedom > 0)


def compute_score_interval(estimates: Sequence[ScoreEstimate]) -> ConfidenceInterval:
    """Return the interval of the mean F of `estimates`, one per seed.

    It has the form of Wilson's interval, so it stays within 0…1 and a perfect score has a non-zero width.
    """
    matrix = _stack_estimates(estimates)
    symmetric = _estimate_sum_of_means(matrix)
    f, margin, unit_count = symmetric.value, symmetric.high - symmetric.value, matrix.shape[1] - 1
    shrinkage = margin**2 / (f * (1 - f)) if 0 < f < 1 and margin else Z_QUANTILE**2 / unit_count
    centre = (f + shrinkage / 2) / (1 + shrinkage)
    half_width = sqrt(shrinkage * f * (1 - f) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = max(0.0, centre - half_width), min(1.0, centre + half_width)
    return ConfidenceInterval(f, min(f, low), max(f, high), symmetric.covers_seeds)


def compute_difference_interval(
    candidate: Sequence[ScoreEstimate], reference: Sequence[ScoreEstimate], paired: bool = True
) -> ConfidenceInterval:
    """Return the interval of the mean F of `candidate` minus that of `reference`, on the same test examples.

    With `paired`, the seeds of the two sequences correspond by index.
    """
    first, second = np.split(_stack_estimates([*candidate, *reference]), [len(candidate)])
    return _estimate_sum_of_means(first - second) if paired else _estimate_sum_of_means(first, -second)


def _convert_to_numpy(values: pa.Array) -> Array:
    """Convert through DLPack, because Arrow's `to_numpy` would make `status` import pandas."""
    return np.from_dlpack(values)


def encode_labels(predictions: pa.Table) -> tuple[list[str], Array, Array]:
    """Return the sorted label names of `predictions`, and its [rows] gold and predicted label ids."""
    columns = [predictions[name].dictionary_encode().combine_chunks() for name in ("gold", "label")]
    dictionaries = [column.dictionary.to_pylist() for column in columns]
    label_ids = {name: index for index, name in enumerate(sorted({*dictionaries[0], *dictionaries[1]}))}
    gold_ids, predicted_ids = (
        np.array([label_ids[name] for name in dictionary])[_convert_to_numpy(column.indices)]
        for dictionary, column in zip(dictionaries, columns, strict=True)
    )
    return list(label_ids), gold_ids, predicted_ids


def read_predictions(run: Run, trial: Trial) -> pa.Table | None:
    """Return the test predictions of `trial` in `run`, or None if it is untested or they are unreadable.

    Scores are in the trial store, so missing storage affects only the outputs that need individual rows.
    """
    try:
        return run.read_predictions(trial) if trial.test else None
    except InputError, OSError:
        return None


class IntervalEstimator:
    """Computes confidence intervals for the trials of `run`, and reads each trial's predictions once.

    Trials without readable test predictions are ignored.
    """

    def __init__(self, run: Run):
        self.run = run
        self._estimates: dict[int, ScoreEstimate | None] = {}

    def estimate_score(self, trials: Sequence[Trial]) -> ConfidenceInterval | None:
        """Return the interval of the mean test F of `trials`, or None if none has predictions."""
        estimates = self._get_estimates_by_seed(trials)
        return compute_score_interval(list(estimates.values())) if estimates else None

    def estimate_difference(
        self, trials: Sequence[Trial], reference_trials: Sequence[Trial]
    ) -> ConfidenceInterval | None:
        """Return the interval of the mean test F of `trials` minus that of `reference_trials`.

        A study uses the seeds that both sides have. A search's reruns share one data sample, so it uses all
        seeds. Returns None if there are no seeds to compare.
        """
        first, second = self._get_estimates_by_seed(trials), self._get_estimates_by_seed(reference_trials)
        if self.run.manifest.cells or first.keys() == second.keys():
            shared_seeds = [seed for seed in first if seed in second]
            sides = [first[seed] for seed in shared_seeds], [second[seed] for seed in shared_seeds]
            return compute_difference_interval(*sides) if shared_seeds else None
        if not (first and second):
            return None
        return compute_difference_interval([*first.values()], [*second.values()], paired=False)

    def _get_estimates_by_seed(self, trials: Sequence[Trial]) -> dict[Value, ScoreEstimate]:
        estimates: dict[Value, ScoreEstimate | None] = {}
        for trial in trials:
            if trial.number not in self._estimates:
                self._estimates[trial.number] = self._read_estimate(trial)
            seed = trial.data_seed if trial.role == "cell" else trial.settings["seed"]
            estimates[seed] = self._estimates[trial.number]
        return {seed: estimate for seed, estimate in estimates.items() if estimate}

    def _read_estimate(self, trial: Trial) -> ScoreEstimate | None:
        if (predictions := read_predictions(self.run, trial)) is None:
            return None
        labels, gold_ids, predicted_ids = encode_labels(predictions)
        negative = self.run.manifest.negative_label
        unit_ids = _convert_to_numpy(predictions["units"].combine_chunks().flatten())
        negative_id = labels.index(negative) if negative in labels else -1
        return ScoreEstimate.from_labels(
            gold_ids, predicted_ids, unit_ids.reshape(len(gold_ids), -1), negative_id
        )
