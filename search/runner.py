"""Runs a search or a study: builds the components, and runs the driver until it ends or is interrupted."""

import errno
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy.exc import OperationalError

from ..results.run import Run
from ..results.schema import Manifest
from ..results.selection import select_best_trial
from ..results.tracking.synchronizer import MlflowSynchronizer
from ..results.trial_store import TrialStore, open_run
from ..spaces.errors import InputError, RunError
from ..spaces.inheritance import can_inherit, inherit_stored_values, list_changed_keys
from ..spaces.settings import Params
from ..spaces.space import Space
from ..trainables.redaction import redact_credentials
from ..trainables.storage import Storage
from ..trainables.worker import WorkerContext
from .backends.base import Backend
from .backends.ray_backend import RayBackend
from .checkpoint_manager import CheckpointManager
from .dataset_cache import DatasetCache
from .driver import Driver
from .experiments.base import Experiment
from .experiments.search import Search, build_prior
from .experiments.study import Study
from .experiments.study_design import (
    StudyDesign,
    build_base_settings,
    build_cells,
    build_replicates,
    extend_cells,
)
from .run_directory import build_manifest, claim_storage, find_stored_manifest, lock_run_directory
from .samplers.distributions import build_distributions
from .signals import handle_interrupts

logger = logging.getLogger(__name__)
PROGRESS_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class ExecutionOptions:
    """How one invocation executes a run. None of it affects the results."""

    address: str | None = None
    storage: str | None = None
    tracking_uri: str | None = None
    on_progress: Callable[[Run, float | None], None] | None = None
    """Called about once a second with the run and an estimate of the remaining seconds."""
    start_time: float = field(default_factory=time.monotonic)
    """When the invocation started, on the monotonic clock."""
    create_backend: Callable[[DatasetCache, WorkerContext, str | None, float], Backend] = RayBackend
    """Receives the datasets, the workers' context, `address` and `start_time`."""


def run_search(
    space: Space,
    run_directory: Path,
    options: ExecutionOptions,
    source: object = None,
    warm_start: Path | None = None,
) -> Run:
    """Starts, resumes or extends the search of `space` in `run_directory`.

    Args:
        source: Data in memory, in place of `data.path`.
        warm_start: The directory of an earlier search, whose trials the sampler learns from.

    Raises:
        InputError: The input is invalid, or contradicts the stored run.
        RunError: The run cannot continue, or a fraction ends without a score.
    """
    space, _ = _inherit_from_stored_run(space, run_directory, options, is_study=False)
    datasets = DatasetCache.from_space(space, source)
    for fraction in space.fractions:
        datasets.get_dataset(fraction)
    prior = build_prior(open_run(warm_start), space.task) if warm_start else []
    revisions = datasets.resolve_revisions(space.build_boundary_settings())
    requested = build_manifest("search", run_directory, datasets, revisions)
    with lock_run_directory(run_directory, requested, options.storage, options.tracking_uri) as run:
        run_experiment(Search(run, datasets, prior), datasets, options)
    for fraction in space.fractions:
        if not select_best_trial(run, fraction):
            errors = [trial.error for trial in run.trials if trial.error]
            cause = errors[-1] if errors else "the budget ran out first"
            raise RunError(f"no trial reached a score at fraction {fraction}: {cause}")
    return run


def run_study(
    space: Space,
    run_directory: Path,
    options: ExecutionOptions,
    source: object = None,
    *,
    winning_params: dict[float, Params],
    has_fractions: bool,
    variants: Sequence[str] | None,
    sweep: Mapping[str, Sequence[Any]],
    seed_count: int,
) -> Run:
    """Starts, resumes or extends the study of `space` in `run_directory`.

    `StudyDesign` and `build_cells` describe the keyword arguments. `source` is as in `run_search`.

    Raises:
        InputError: The input is invalid, or contradicts the stored run.
        RunError: The run cannot continue, or a trial failed.
    """
    if seed_count < 1:
        raise InputError("it must be at least 1", parameter="seeds", value=seed_count)
    space, stored = _inherit_from_stored_run(space, run_directory, options, is_study=True)
    design = StudyDesign(build_cells(space, has_fractions, variants, sweep), seed_count, winning_params)
    datasets = DatasetCache.from_space(space, source)
    base_settings = build_base_settings(design, datasets, stored.base_settings if stored else {})
    configurations = [
        replicate.settings
        for cell in design.cells
        for replicate in build_replicates(
            datasets, base_settings[str(cell.fraction)], cell, seed_count
        ).values()
    ]
    requested = build_manifest("study", run_directory, datasets, datasets.resolve_revisions(configurations))
    requested.base_settings = base_settings
    with lock_run_directory(run_directory, requested, options.storage, options.tracking_uri) as run:
        run.manifest.cells, replicates = extend_cells(run, design, datasets)
        run_experiment(Study(run, datasets, replicates), datasets, options)
    if failed := [
        trial for _, trials in run.get_cell_trials() for trial in trials if trial.state == "failed"
    ]:
        raise RunError(
            f"{len(failed)} of the study's trials failed; trial {failed[0].number}: {failed[0].error}"
        )
    return run


def run_experiment(experiment: Experiment, datasets: DatasetCache, options: ExecutionOptions) -> None:
    """Runs the remaining jobs of `experiment`, whose run directory the caller has locked.

    Raises:
        RunError: The run directory or the storage cannot be written, or the driver ended the run.
        KeyboardInterrupt: On SIGINT or SIGTERM. Every commit is atomic, so the run can be resumed.
    """
    run, space = experiment.run, datasets.space
    try:
        with handle_interrupts(), ExitStack() as stack:
            store = stack.enter_context(closing(TrialStore(run, build_distributions(space.ranges))))
            storage = Storage(options.storage or run.manifest.storage or str(run.directory))
            context = WorkerContext(
                task=space.task,
                metric=space.metric,
                revisions=run.manifest.revisions,
                storage=storage,
                marker_key=claim_storage(storage, run.manifest),
                datasets=datasets.get_datasets_by_fingerprint(),
            )
            checkpoints = CheckpointManager(storage, store, experiment.get_retained_trial_numbers)
            stack.enter_context(MlflowSynchronizer(store.committed_run, options.tracking_uri))
            stack.callback(store.mark_inactive)
            stack.callback(checkpoints.delete_stale_checkpoints, force=True)
            backend = options.create_backend(datasets, context, options.address, options.start_time)
            driver = Driver(
                experiment, store, backend.get_time, backend.get_slot_count, checkpoints.on_trial_committed
            )
            if driver.prepare_first_job():
                backend.run_jobs(driver, _create_tick_callback(driver, checkpoints, options))
            checkpoints.download_artifacts()
    except (OSError, OperationalError) as error:
        is_disk_full = getattr(error, "errno", None) == errno.ENOSPC or "disk is full" in str(error)
        cause = "the disk is full" if is_disk_full else redact_credentials(str(getattr(error, "orig", error)))
        raise RunError(f"cannot write to {run.directory} or its storage: {cause}") from None


def _inherit_from_stored_run(
    space: Space, run_directory: Path, options: ExecutionOptions, is_study: bool
) -> tuple[Space, Manifest | None]:
    """Returns `space` with the stored run's values in place of defaults, and that run's manifest."""
    stored = find_stored_manifest(run_directory, options.storage)
    if stored is None or not can_inherit(space, stored.space):
        return space, None
    inherited_space = inherit_stored_values(space, stored.space, is_study)
    if keys := list_changed_keys(space, inherited_space):
        logger.info(f"{run_directory} keeps the values that it began with for {', '.join(keys)}.")
    return inherited_space, stored


def _create_tick_callback(
    driver: Driver, checkpoints: CheckpointManager, options: ExecutionOptions
) -> Callable[[], None]:
    next_progress_time = 0.0

    def on_tick() -> None:
        nonlocal next_progress_time
        checkpoints.delete_stale_checkpoints()
        driver.log_unreported_jobs()
        if options.on_progress and time.monotonic() >= next_progress_time:
            next_progress_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
            options.on_progress(
                driver.run, driver.experiment.estimate_remaining_seconds(driver.get_context())
            )

    return on_tick
