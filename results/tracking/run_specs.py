"""Specifies the MLflow runs that represent a run: search → trials, or study → cells → seeds."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...spaces.settings import Params
from ..comparisons import CellResult, Comparison, build_comparisons, get_test_scores
from ..run import Run
from ..schema import Cell, Trial
from ..selection import rank_configurations
from ..statistics import IntervalEstimator
from ..status import compute_test_means
from ..tables import format_example_count

MlflowStatus = Literal["RUNNING", "SCHEDULED", "FINISHED", "KILLED", "FAILED"]
MLFLOW_STATUS_BY_STATE: dict[str, MlflowStatus] = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
}
ROOT_KEY = "run"
MAX_ERROR_LENGTH = 4000


class MetricPoint(NamedTuple):
    """One value of an MLflow metric."""

    name: str
    value: float
    step: int


@dataclass(frozen=True)
class DatasetSpec:
    """The data sample of a trial, which is logged as an MLflow input."""

    path: str
    fingerprint: str
    counts: dict[str, int]


@dataclass(frozen=True)
class RunData:
    """The contents of one MLflow run."""

    params: Params
    tags: Params
    metrics: list[MetricPoint]
    dataset: DatasetSpec | None = None
    write_artifacts: Callable[[Path], None] | None = None
    """Writes the artifacts into a directory."""


@dataclass(frozen=True)
class RunSpec:
    """The identity and status of one MLflow run. Its contents are expensive, so they are built on demand."""

    key: str
    parent_key: str | None
    name: str
    status: MlflowStatus
    start_time: float
    end_time: float
    version: str
    """Changes whenever the contents change."""
    build_data: Callable[[], RunData]


def build_run_specs(run: Run) -> Iterator[RunSpec]:
    """Yield the specs of all MLflow runs that represent `run`, parents before their children."""
    manifest, comparisons = run.manifest, build_comparisons(run)
    results = [result for comparison in comparisons for result in comparison.results]
    is_complete = all(result.is_complete for result in results) if results else bool(manifest.winners)
    end_time = max((trial.update_time for trial in run.trials), default=manifest.creation_time)
    estimator, step = IntervalEstimator(run), len(get_test_scores(run.trials))
    yield RunSpec(
        key=ROOT_KEY,
        parent_key=None,
        name=manifest.name,
        status="RUNNING" if run.is_active else "FINISHED" if is_complete else "KILLED",
        start_time=manifest.creation_time,
        end_time=end_time,
        version=""
        if run.is_active
        else f"{len(run.trials)}/{run.elapsed_seconds}/{len(results)}/{manifest.winners}",
        build_data=partial(_build_root_data, run),
    )
    for trial in () if results else list(run.trials):
        yield _build_trial_spec(run, trial, f"trial/{trial.number}", ROOT_KEY, f"trial-{trial.number}", {})
    for comparison in comparisons:
        for result in comparison.results:
            cell, reference = result.cell, comparison.reference
            cell_key = f"cell/{cell.fraction}/{cell.name}"
            yield RunSpec(
                key=cell_key,
                parent_key=ROOT_KEY,
                name=f"{cell.name} at {run.format_sample_size(cell.fraction)}",
                status="FINISHED" if result.is_complete else "RUNNING" if run.is_active else "KILLED",
                start_time=manifest.creation_time,
                end_time=end_time,
                version=f"{len(get_test_scores(result.trials + reference.trials))}/{reference.cell.variant}",
                build_data=partial(_build_cell_data, comparison, result, estimator, step),
            )
            for trial in result.trials:
                # Keyed by trial number, so that a retry does not extend the curve of the failed trial.
                key, name = f"{cell_key}/{trial.number}", f"seed-{trial.data_seed}"
                yield _build_trial_spec(run, trial, key, cell_key, name, _build_cell_tags(cell))


def _build_trial_spec(run: Run, trial: Trial, key: str, parent_key: str, name: str, tags: Params) -> RunSpec:
    state = run.get_trial_state(trial)
    is_winner = run.manifest.winners.get(str(trial.fraction)) == trial.configuration
    tags = tags | {"state": state} | ({} if trial.role == "cell" else {"winner": is_winner})
    return RunSpec(
        key=key,
        parent_key=parent_key,
        name=name,
        status=MLFLOW_STATUS_BY_STATE[state],
        start_time=trial.start_time,
        end_time=trial.update_time,
        version=f"{trial.number}/{state}/{len(trial.curve)}/{bool(trial.test)}/{is_winner}",
        build_data=partial(_build_trial_data, run, trial, tags),
    )


def _build_metrics(prefix: str, values: Mapping[str, Any], step: int) -> list[MetricPoint]:
    """Convert the scores in `values`, replacing the characters that MLflow forbids in metric names."""
    return [
        MetricPoint(prefix + re.sub(r"[^\w./-]", "_", name), value, step)
        for name, value in values.items()
        if value is not None and name not in ("step", "clock", "seconds")
    ]


def _build_version_tags(run: Run) -> Params:
    return {f"version.{library}": version for library, version in run.manifest.versions.items()}


def _build_cell_tags(cell: Cell) -> Params:
    swept_setting = cell.sweep[0] if cell.sweep else "none"
    return {"variant": cell.variant, "sweep": swept_setting, "fraction": cell.fraction}


def _build_trial_data(run: Run, trial: Trial, tags: Params) -> RunData:
    from .artifacts import write_trial_artifacts

    best_step = trial.best_step or 0
    metrics = [MetricPoint("seconds", trial.seconds, trial.step or 0)]
    metrics += _build_metrics("test_", trial.test or {}, best_step)
    for point in trial.curve:
        scores, step = dict(point), int(point["step"])
        metrics += [MetricPoint("loss", scores.pop("loss"), step), *_build_metrics("dev_", scores, step)]
    best_scores = {name: trial.dev.get(name) for name in ("precision", "recall", "f", run.metric)}
    metrics += _build_metrics("best_dev_", best_scores, best_step)
    return RunData(
        params={
            **trial.settings,
            "fraction": trial.fraction,
            "data_seed": trial.data_seed,
            "fingerprint": trial.fingerprint,
            **{f"{split}_examples": count for split, count in trial.counts.items()},
        },
        tags={
            "level": "seed" if trial.role == "cell" else "trial",
            "number": trial.number,
            "role": trial.role,
            "configuration": trial.configuration,
            "fraction": trial.fraction,
            "error": (trial.error or "")[:MAX_ERROR_LENGTH],
            **_build_version_tags(run),
            **tags,
        },
        metrics=metrics,
        dataset=DatasetSpec(run.manifest.space["data"]["path"] or "memory", trial.fingerprint, trial.counts),
        write_artifacts=partial(write_trial_artifacts, run, trial) if trial.test else None,
    )


def _build_cell_data(
    comparison: Comparison, result: CellResult, estimator: IntervalEstimator, step: int
) -> RunData:
    """MLflow displays the value with the highest step, so `step` is the study's number of tested trials."""
    (cell, trials), difference = result, comparison.estimate_difference(result, estimator)
    metrics = _build_metrics("test_", compute_test_means(trials), step)
    for split in ("train", "dev"):
        mean_count = format_example_count(trials, split).values.get("")
        metrics += _build_metrics(split, {"_examples": mean_count}, step)
    if score := estimator.estimate_score(trials):
        metrics += _build_metrics("test_f", {"_low": score.low, "_high": score.high}, step)
    if difference:
        values = {"": difference.value, "_low": difference.low, "_high": difference.high}
        metrics += _build_metrics("diff_f", values, step)
    return RunData(
        params={
            "fraction": cell.fraction,
            "variant": cell.variant,
            **dict([cell.sweep] if cell.sweep else []),
        },
        tags={
            "level": "cell",
            **_build_cell_tags(cell),
            "against": comparison.reference.cell.variant,
            "verdict": comparison.get_verdict(result, difference),
        },
        metrics=metrics,
    )


def _build_root_data(run: Run) -> RunData:
    from .artifacts import write_run_artifacts

    metrics = []
    for fraction in map(float, run.manifest.winners):
        prefix = "test_" if len(run.fractions) == 1 else f"at_{fraction}/test_"
        metrics += _build_metrics(
            prefix, compute_test_means(rank_configurations(run, fraction)[0]), len(run.trials)
        )
    has_results = not run.is_active and any(trial.test for trial in run.trials)
    return RunData(
        params={"task": run.task, "metric": run.metric},
        tags={"level": run.manifest.kind, "fractions": str(run.fractions), **_build_version_tags(run)},
        metrics=metrics,
        write_artifacts=partial(write_run_artifacts, run) if has_results else None,
    )
