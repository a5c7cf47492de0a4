"""Groups the cells of a study into comparisons against a reference cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .formatting import format_value
from .run import Run
from .schema import Cell, Trial
from .statistics import ConfidenceInterval, IntervalEstimator


def get_test_scores(trials: Sequence[Trial], score_name: str = "f") -> list[float]:
    """Return the test score `score_name` of each of `trials` that has been tested."""
    return [trial.test[score_name] for trial in trials if trial.test]


class CellResult(NamedTuple):
    """A cell of a study and the trials that it has so far, in seed order."""

    cell: Cell
    trials: list[Trial]

    @property
    def is_complete(self) -> bool:
        """Whether every seed of the cell has a test score."""
        return len(get_test_scores(self.trials)) == len(self.cell.replicate_ids)


@dataclass(frozen=True)
class Comparison:
    """Cells of one fraction and their reference: either the ablations or one sweep."""

    reference: CellResult
    results: list[CellResult]
    swept_setting: str | None = None

    @property
    def fraction(self) -> float:
        """The fraction of the training split that all cells use."""
        return self.reference.cell.fraction

    def estimate_difference(
        self, result: CellResult, estimator: IntervalEstimator
    ) -> ConfidenceInterval | None:
        """Return `estimator`'s interval of the test F of `result` minus that of the reference.

        Returns None if the two cells share their trials or have no tested seed in common.
        """
        if result.cell.replicate_ids == self.reference.cell.replicate_ids:
            return None
        return estimator.estimate_difference(result.trials, self.reference.trials)

    def get_verdict(self, result: CellResult, difference: ConfidenceInterval | None) -> str:
        """Return `identical` if `result` duplicates the reference, else the verdict of `difference` or ""."""
        if (
            result.cell is not self.reference.cell
            and result.cell.replicate_ids == self.reference.cell.replicate_ids
        ):
            return "identical"
        return difference.verdict if difference else ""


def format_cell_label(cell: Cell) -> str:
    """Return `setting=value` if `cell` belongs to a sweep, and its variant otherwise."""
    return f"{cell.sweep[0]}={format_value(cell.sweep[1])}" if cell.sweep else cell.variant


def _get_sweep_sort_key(result: CellResult) -> tuple[bool, float]:
    """Sort numbers in ascending order, followed by other values in their original order."""
    value = result.cell.sweep and result.cell.sweep[1]
    return (False, value) if isinstance(value, int | float) else (True, 0)


def build_comparisons(run: Run) -> list[Comparison]:
    """Return the ablations of `run` by fraction, followed by its sweeps. A search has neither.

    The reference of ablations is `full`, or the first variant if there is no `full`. The reference of a
    sweep is its unswept variant.
    """
    unswept: dict[tuple[float, str], CellResult] = {}
    sweeps: dict[tuple[float, str, str], list[CellResult]] = {}
    for cell, trials in run.get_cell_trials():
        if cell.sweep:
            key = cell.fraction, cell.variant, cell.sweep[0]
            sweeps.setdefault(key, []).append(CellResult(cell, trials))
        else:
            unswept[cell.fraction, cell.variant] = CellResult(cell, trials)
    comparisons = []
    for fraction in run.fractions if unswept else ():
        results = [result for result in unswept.values() if result.cell.fraction == fraction]
        results.sort(key=lambda result: result.cell.variant != "full")
        comparisons.append(Comparison(results[0], results))
    for fraction, variant, setting in sorted(sweeps):
        results = sorted(sweeps[fraction, variant, setting], key=_get_sweep_sort_key)
        comparisons.append(Comparison(unswept[fraction, variant], results, setting))
    return comparisons


def build_ablations(run: Run) -> list[Comparison]:
    """Return the comparisons of `run` that are not sweeps: one per fraction."""
    return [comparison for comparison in build_comparisons(run) if not comparison.swept_setting]


def build_nontrivial_comparisons(run: Run) -> list[Comparison]:
    """Return the comparisons of `run`, except ablations that contain only their reference."""
    return [
        comparison
        for comparison in build_comparisons(run)
        if comparison.swept_setting or len(comparison.results) > 1
    ]


def get_references(run: Run) -> dict[float, CellResult]:
    """Return the reference cell of the ablations of `run`, by fraction."""
    return {ablation.fraction: ablation.reference for ablation in build_ablations(run)}
