"""Wraps Ray Tune's searcher, scheduler and callback interfaces. Each job is one Tune trial."""

import logging
import warnings
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.progress_reporter import ProgressReporter
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ...results.process_state import override_environment, override_log_level
from ...trainables.job import Failure, StoreRequest
from ...trainables.worker import WorkerContext
from ..driver import Driver
from .ray_capacity import Capacity

logger = logging.getLogger(__name__)
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's experiment state is never read
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the driver enforces the slot count
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _JobSearcher(Searcher):
    """Suggests the driver's next job as a trial configuration."""

    def __init__(self, driver: Driver, cpu_count: float):
        super().__init__()
        self.driver, self.cpu_count = driver, cpu_count

    def suggest(self, trial_id: str) -> Any:
        if job := self.driver.start_next_job():
            return {"job": job, "cpu_count": self.cpu_count}
        return None if self.driver.jobs else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Does nothing, because `_JobScheduler` has passed every result to the driver."""

    def save(self, checkpoint_path: str) -> None:
        """Does nothing, because the trial store holds the state."""


class _JobScheduler(FIFOScheduler):
    """Passes each result to the driver, and its instruction to the actor."""

    def __init__(self, driver: Driver):
        super().__init__()  # type: ignore[no-untyped-call]
        self.driver = driver
        self.error: Exception | None = None
        self._logged_warnings: set[str] = set()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        for message in result["warnings"]:
            if message not in self._logged_warnings:  # every trial would repeat it
                self._logged_warnings.add(message)
                logger.warning(f"trial {trial.config['job'].trial_number} on {result['node']}: {message}")
        try:
            instruction = self.driver.on_worker_result(
                trial.config["job"].trial_number, result["result"], result["node"], result["gpu_count"]
            )
        except Exception as error:  # Tune would convert it to text, so `_ErrorCallback` raises it
            self.error, instruction = error, "stop"
        if isinstance(instruction, StoreRequest):
            # An actor runs one caller's tasks in order, so this precedes Tune's next `step`.
            result["actor"].request_store.remote(instruction)
        return self.STOP if instruction == "stop" else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Returns None, so that Tune starts pending trials in order without a scan of all past trials."""


class _ErrorCallback(tune.Callback):
    """Passes trial errors to the driver, raises the driver's errors, and calls `on_tick`."""

    def __init__(self, scheduler: _JobScheduler, on_tick: Callable[[], None]):
        self.scheduler, self.on_tick, self.failed_trials = scheduler, on_tick, list[Any]()

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.failed_trials.append(trial)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self.scheduler.error:
            raise self.scheduler.error
        while self.failed_trials:
            trial = self.failed_trials.pop()
            trial_number, error = trial.config["job"].trial_number, trial.get_pickled_error()
            if isinstance(error, RayTaskError):
                reason = f"{type(error.cause).__name__}: {error.cause}\n{error.traceback_str}"
                self.scheduler.driver.on_worker_result(trial_number, Failure(reason))
            else:
                self.scheduler.driver.on_worker_lost(trial_number, trial.get_error() or "")
        self.on_tick()


class _SilentReporter(ProgressReporter):
    def should_report(self, trials: Any, done: bool = False) -> bool:
        return False

    def report(self, trials: Any, done: bool, *sys_info: Any) -> None:
        """Prints nothing, because the driver logs the progress."""


def run_tune(
    driver: Driver,
    trainable: type[tune.Trainable],
    context: WorkerContext,
    capacity: Capacity,
    on_tick: Callable[[], None],
) -> None:
    """Runs the jobs of `driver` on reused actors of `trainable`. Calls `on_tick` about ten times a second."""
    scheduler = _JobScheduler(driver)
    with (
        # After an interrupt, a thread of Tune's may still be writing to this directory.
        TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        override_environment(**TUNE_ENVIRONMENT),
        override_log_level("ray", "CRITICAL"),
        warnings.catch_warnings(action="ignore"),
    ):
        tune.run(
            tune.with_parameters(trainable, context=context),
            search_alg=_JobSearcher(driver, capacity.cpu_count),
            scheduler=scheduler,
            callbacks=[_ErrorCallback(scheduler, on_tick)],
            progress_reporter=_SilentReporter(),
            resources_per_trial={"cpu": capacity.cpu_count, "gpu": capacity.gpu_count},
            num_samples=-1,
            reuse_actors=True,
            storage_path=temporary_directory,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
