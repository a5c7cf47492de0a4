"""Builds the status of a run: the result of the API's `status`."""

from statistics import fmean, stdev
from typing import cast

from .run import Run
from .schema import Cell, Trial
from .selection import get_default_trials, select_top_trials
from .types import BestTrialStatus, CellStatus, MeanScores, RunStatus, TrialStatus

SCORE_NAMES = ("precision", "recall", "f")


def compute_test_means(trials: list[Trial]) -> MeanScores:
    """Returns the mean test scores of those `trials` that have them."""
    tests = [trial.test for trial in trials if trial.test]
    precision, recall, f = (fmean(test[name] for test in tests) if tests else None for name in SCORE_NAMES)
    f_sd = stdev(test["f"] for test in tests) if len(tests) > 1 else None
    return {"precision": precision, "recall": recall, "f": f, "f_sd": f_sd, "seeds": len(tests)}


def build_status(run: Run) -> RunStatus:
    """Returns the trials, the best trial and, for a study, the cells of `run`."""
    best_by_fraction = {str(fraction): _build_best_status(run, fraction) for fraction in run.fractions}
    status: RunStatus = {
        "kind": run.manifest.kind,
        "active": run.is_active,
        "metric": run.metric,
        "seconds": run.elapsed_seconds,
        "fractions": run.fractions,
        "sample_sizes": {
            str(fraction): run.format_sample_size(fraction, "the data") for fraction in run.fractions
        },
        "trials": [_build_trial_status(run, trial) for trial in run.trials],
        "best": best_by_fraction[str(run.fractions[-1])],
        "tracking_uri": run.tracking_uri,
    }
    if len(best_by_fraction) > 1:
        status["best_by_fraction"] = best_by_fraction
    if run.manifest.cells:
        status["cells"] = [_build_cell_status(cell, trials) for cell, trials in run.get_cell_trials()]
    return status


def _build_trial_status(run: Run, trial: Trial) -> TrialStatus:
    return {
        "number": trial.number,
        "role": trial.role,
        "configuration": trial.configuration,
        "fraction": trial.fraction,
        "data_seed": trial.data_seed,
        "params": trial.params,
        "state": run.get_trial_state(trial),
        "value": trial.value,
        "step": trial.step,
        "max_steps": int(trial.settings["max_steps"] or 0),
        "seconds": trial.seconds,
        "counts": trial.counts,
        "dev": trial.dev,
        "test": trial.test,
        "error": trial.error,
        "nodes": trial.nodes,
        "gpus": trial.gpu_count,
    }


def _build_best_status(run: Run, fraction: float) -> BestTrialStatus | None:
    if not (top_trials := select_top_trials(run, fraction, 1)):
        return None
    best_trial, replicates = top_trials[0]
    if run.manifest.cells:
        return cast(BestTrialStatus, _build_trial_status(run, best_trial))
    return {
        **_build_trial_status(run, best_trial),
        "final": str(fraction) in run.manifest.winners,
        "dev_mean": fmean(trial.value or 0 for trial in replicates),
        "dev_seeds": len(replicates),
        "test_mean": compute_test_means(replicates),
        "defaults_test_mean": compute_test_means(get_default_trials(run, fraction)),
    }


def _build_cell_status(cell: Cell, trials: list[Trial]) -> CellStatus:
    return {
        "fraction": cell.fraction,
        "variant": cell.variant,
        "sweep": dict([cell.sweep] if cell.sweep else []),
        "name": cell.name,
        **compute_test_means(trials),
        "counts": trials[0].counts if trials else None,
        "trials": [trial.number for trial in trials],
    }
