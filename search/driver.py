"""The driver: turns an experiment's decisions into jobs, and commits the workers' results."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from ..results.formatting import format_duration, format_params
from ..results.schema import Trial, TrialState
from ..results.trial_store import InMemoryTrialStore
from ..spaces.errors import RunError
from ..trainables.job import Failure, Job, Report, StoreRequest, StoreResult, WorkerResult
from .experiments.base import Experiment, SchedulingContext

logger = logging.getLogger(__name__)
MAX_RETRIES = 3
"""The number of times that a trial may lose its worker between two checkpoints."""
MAX_IDENTICAL_FAILURES = 3
"""This many failures with one cause end a run in which no trial has a score."""
NOTICE_INTERVAL_SECONDS = 60

Instruction = Literal["continue", "stop"] | StoreRequest
"""The driver's reply to a worker's result."""


@contextmanager
def _assume_state(trial: Trial, state: TrialState) -> Iterator[None]:
    """Gives `trial` a hypothetical `state` for the queries in the block."""
    previous_state, trial.state = trial.state, state
    try:
        yield
    finally:
        trial.state = previous_state


class Driver:
    """Schedules jobs for any backend. A trial is committed only when the files that it refers to are stored.

    Args:
        experiment: Makes the decisions.
        store: Receives the commits. Its `run` is the experiment's.
        get_time: Returns the seconds since this invocation started.
        get_slot_count: Returns the number of jobs that the backend can run concurrently.
        on_commit: Called with each trial after its commit.

    Attributes:
        jobs: The running jobs, by trial number.
    """

    def __init__(
        self,
        experiment: Experiment,
        store: InMemoryTrialStore,
        get_time: Callable[[], float],
        get_slot_count: Callable[[], int],
        on_commit: Callable[[Trial], None] = lambda trial: None,
    ):
        self.experiment, self.store, self.run = experiment, store, store.run
        self.jobs: dict[int, Job] = {}
        self._get_time, self._get_slot_count, self._on_commit = get_time, get_slot_count, on_commit
        self._earlier_seconds = self.run.elapsed_seconds
        self._queued_trials = deque(trial for trial in self.run.trials if trial.state == "running")
        self._pending_states: dict[int, TrialState] = {}
        """The state that each trial takes when its worker confirms a `StoreRequest`."""
        self._loss_counts: Counter[int] = Counter()
        self._failure_counts: Counter[str] = Counter()
        self._next_notice_time = 0.0
        self._unreported_job_times: dict[int, float] = {}
        """The start time of each job that has not returned a result."""
        self._is_stalled = False
        """No job can start until a worker reports, so the experiment need not be asked again."""

    def get_context(self) -> SchedulingContext:
        """Returns the current elapsed time and slot count."""
        return SchedulingContext(self._earlier_seconds + self._get_time(), max(1, self._get_slot_count()))

    def prepare_first_job(self) -> bool:
        """Queues the first trial, or closes a run without one. Returns whether any job needs a backend."""
        if not self._queued_trials and (trial := self.experiment.suggest_trial(self.get_context())):
            self._queued_trials.append(trial)
        if self._queued_trials:
            return True
        self._prune_trials()
        self._commit_winners()
        return bool(self.experiment.get_trials_to_test(is_training_finished=True))

    def start_next_job(self) -> Job | None:
        """Returns a job for a free slot, or None. The experiment is asked only when a slot is free."""
        context = self.get_context()
        if len(self.jobs) >= context.slot_count or self._is_stalled:
            return None
        job = self._build_test_job(is_training_finished=False) or self._start_training_job(context)
        if job is None and all(running_job.is_test for running_job in self.jobs.values()):
            self._commit_winners()
            job = self._build_test_job(is_training_finished=True)
        if job:
            self.jobs[job.trial_number] = job
            self._unreported_job_times[job.trial_number] = self._get_time()
        self._is_stalled = job is None
        return job

    def on_worker_result(
        self, trial_number: int, result: WorkerResult, node: str = "", gpu_count: int = 0
    ) -> Instruction:
        """Applies the `result` of the trial's job, and returns the instruction for its worker.

        Raises:
            RunError: A node or a test job failed, or the first trials all failed with one cause.
        """
        trial, self._is_stalled = self.run.trials[trial_number], False
        self._unreported_job_times.pop(trial_number, None)
        if isinstance(result, Failure):
            return self._on_failure(trial, result)
        if isinstance(result, StoreResult):
            trial.seconds += result.seconds
            return self._commit_job_state(trial, self._pending_states.pop(trial_number))
        if self.jobs[trial_number].is_test:
            return self._on_test_report(trial, result)
        trial.nodes, trial.gpu_count = list(dict.fromkeys([*trial.nodes, node])), gpu_count
        return self._on_training_report(trial, result)

    def on_worker_lost(self, trial_number: int, reason: str) -> None:
        """Queues the trial from its last checkpoint, or fails it after `MAX_RETRIES` losses."""
        self._is_stalled = False
        self._unreported_job_times.pop(trial_number, None)
        self._loss_counts[trial_number] += 1
        if self._loss_counts[trial_number] > MAX_RETRIES:
            cause = f"lost its worker {MAX_RETRIES + 1} times in a row; it may be out of memory\n{reason}"
            self._on_failure(self.run.trials[trial_number], Failure(cause))
            return
        logger.warning(f"trial {trial_number} lost its worker, and will resume from its last checkpoint")
        self._pending_states.pop(trial_number, None)
        if not self.jobs.pop(trial_number).is_test:
            self._queued_trials.append(self.store.roll_back_trial(trial_number))

    def log_unreported_jobs(self) -> None:
        """Names the jobs that have run for `NOTICE_INTERVAL_SECONDS` without a result, once per interval."""
        now = self._get_time()
        if now < self._next_notice_time:
            return
        for trial_number, start_time in self._unreported_job_times.items():
            if now - start_time >= NOTICE_INTERVAL_SECONDS:
                self._next_notice_time = now + NOTICE_INTERVAL_SECONDS
                logger.info(
                    f"trial {trial_number} has no result after {format_duration(now - start_time)}: "
                    "it is waiting for a node, loading models, encoding the data or training"
                )

    def _build_test_job(self, is_training_finished: bool) -> Job | None:
        for trial in self.experiment.get_trials_to_test(is_training_finished):
            if trial.number not in self.jobs:
                return Job(trial.number, trial.settings, trial.fingerprint, trial.best_step, is_test=True)
        return None

    def _start_training_job(self, context: SchedulingContext) -> Job | None:
        trial = (
            self._queued_trials.popleft() if self._queued_trials else self.experiment.suggest_trial(context)
        )
        if trial is None:
            self._prune_trials()
            return None
        self.store.clear_winners()
        if trial.number == len(self.run.trials):
            self.store.add_trial(trial)
            logger.info(f"trial {trial.number} starts: {self._describe_trial(trial)}")
        else:
            self._commit_state(trial, "running")
            logger.info(f"trial {trial.number} continues")
        return Job(trial.number, trial.settings, trial.fingerprint, trial.step)

    def _describe_trial(self, trial: Trial) -> str:
        if trial.role == "rerun":
            return f"reruns trial {trial.configuration}"
        if trial.role == "cell":
            sample_size = self.run.format_sample_size(trial.fraction)
            return f"{format_params(trial.params)}, at {sample_size} with seed {trial.data_seed}"
        return format_params(trial.params)

    def _on_training_report(self, trial: Trial, report: Report) -> Instruction:
        metric = self.run.metric
        trial.add_report(report, metric)
        trial.update_time, trial.run_seconds = time.time(), self.get_context().elapsed_seconds
        state = "complete" if report.finished else self._decide_state(trial)
        if metric in report.metrics:
            suffix = "" if state == "running" else f"; {state}, best {trial.value:.4f}"
            logger.info(
                f"trial {trial.number} step {report.step}: dev {metric} {report.metrics[metric]:.4f}{suffix}"
            )
        if state == "running" and not report.checkpoint_due:
            return "continue"
        request = StoreRequest(checkpoint=state in ("running", "paused"), model=self._needs_model(trial))
        if not request.checkpoint and not request.model:
            return self._commit_job_state(trial, state)
        self._pending_states[trial.number] = state
        return request

    def _decide_state(self, trial: Trial) -> TrialState:
        """Prunes a trial that would be pruned right after its pause, which saves a checkpoint."""
        state = self.experiment.on_trial_result(trial, self.get_context())
        if state == "paused":
            with _assume_state(trial, "paused"):
                if any(other is trial for other in self.experiment.get_trials_to_prune()):
                    return "pruned"
        return state

    def _needs_model(self, trial: Trial) -> bool:
        """Returns whether `trial` has an unstored best model that would be retained if it ended now."""
        if trial.best_step == self.store.committed_run.trials[trial.number].best_step:
            return False
        with _assume_state(trial, "complete"):
            return trial.number in self.experiment.get_retained_trial_numbers()

    def _on_test_report(self, trial: Trial, report: Report) -> Instruction:
        timing = {"step": report.step, "seconds": report.seconds, "clock": self.get_context().elapsed_seconds}
        self.store.set_test_scores(trial, report.metrics | timing)
        self._on_commit(trial)
        logger.info(f"trial {trial.number} on test: {self.run.metric} {report.metrics[self.run.metric]:.4f}")
        return self._end_job(trial)

    def _on_failure(self, trial: Trial, failure: Failure) -> Instruction:
        job = self.jobs.pop(trial.number)
        self._pending_states.pop(trial.number, None)
        if failure.is_node_error or job.is_test:
            raise RunError(f"trial {trial.number} cannot continue: {failure.reason}")
        trial.error = failure.reason
        self._commit_state(trial, "failed")
        logger.warning(f"trial {trial.number} failed: {failure.reason.splitlines()[0]}")
        cause = failure.reason.partition(":")[0]
        self._failure_counts[cause] += 1
        has_score = any(other.has_score for other in self.run.trials)
        if self._failure_counts[cause] >= MAX_IDENTICAL_FAILURES and not has_score:
            raise RunError(
                f"the first {MAX_IDENTICAL_FAILURES} trials failed with one cause: {failure.reason}"
            )
        return "stop"

    def _commit_job_state(self, trial: Trial, state: TrialState) -> Instruction:
        self._loss_counts.pop(trial.number, None)
        self._commit_state(trial, state)
        return "continue" if state == "running" else self._end_job(trial)

    def _end_job(self, trial: Trial) -> Instruction:
        del self.jobs[trial.number]
        self._loss_counts.pop(trial.number, None)
        self._prune_trials()
        return "stop"

    def _prune_trials(self) -> None:
        for trial in self.experiment.get_trials_to_prune():
            self._commit_state(trial, "pruned")

    def _commit_winners(self) -> None:
        if selection := self.experiment.select_winners():
            self.store.set_winners(selection.winners, selection.trial_counts)

    def _commit_state(self, trial: Trial, state: TrialState) -> None:
        trial.state, trial.update_time, trial.run_seconds = (
            state,
            time.time(),
            self.get_context().elapsed_seconds,
        )
        self.store.commit_trial(trial)
        self._on_commit(trial)
