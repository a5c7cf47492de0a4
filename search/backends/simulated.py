"""Replays recorded curves through the real driver, on a simulated clock."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from ...trainables.job import Failure, Job, Report, StoreRequest, StoreResult
from ..driver import Driver
from .base import Backend

RecordedResults = Callable[[Job], Iterable[Report | Failure]]
"""Returns the results of a job: those of its trial from the first step on, or the one of a test job."""


@dataclass(eq=False)
class _RunningJob:
    job: Job
    results: deque[Report | Failure]
    start_time: float
    """When the worker started on the first of `results`."""

    @property
    def end_time(self) -> float:
        result = self.results[0]
        return self.start_time + (result.seconds if isinstance(result, Report) else 0.0)


class SimulatedBackend(Backend):
    """A discrete-event simulation in which each report takes its `seconds`, and storage takes no time.

    Args:
        get_results: The source of the recorded results.
        slot_count: The number of workers.
        resume_seconds: The time that a worker takes to load a checkpoint.
        on_store: Called with each request to write files.

    Attributes:
        busy_seconds: The workers' total time for the results that have been delivered.
    """

    def __init__(
        self,
        get_results: RecordedResults,
        slot_count: int = 1,
        resume_seconds: float = 0.0,
        on_store: Callable[[Job, StoreRequest], None] = lambda job, request: None,
    ):
        self.busy_seconds = 0.0
        self._get_results, self._on_store = get_results, on_store
        self._slot_count, self._resume_seconds = slot_count, resume_seconds
        self._time = 0.0
        self._slots: list[_RunningJob | None] = [None] * slot_count

    def get_time(self) -> float:
        return self._time

    def get_slot_count(self) -> int:
        return self._slot_count

    def run_jobs(self, driver: Driver, on_tick: Callable[[], None] = lambda: None) -> None:
        while self.deliver_next_result(driver):
            on_tick()

    def deliver_next_result(self, driver: Driver) -> Report | Failure | None:
        """Fills the free slots, then passes the earliest result to `driver` and returns it.

        Simultaneous results all precede the next job. Returns None when the driver has no more jobs.
        """
        if not any(running_job and running_job.end_time <= self._time for running_job in self._slots):
            while job := driver.start_next_job():
                self._slots[self._slots.index(None)] = self._start_job(job)
        if not any(self._slots):
            return None
        running_job = min(filter(None, self._slots), key=lambda candidate: candidate.end_time)
        self.busy_seconds += running_job.end_time - running_job.start_time
        self._time = running_job.start_time = running_job.end_time
        result = running_job.results.popleft()
        if self._deliver(driver, running_job.job, result) == "stop":
            self._slots[self._slots.index(running_job)] = None
        return result

    def _start_job(self, job: Job) -> _RunningJob:
        results, load_seconds = deque(self._get_results(job)), 0.0
        if job.step is not None and not job.is_test:
            load_seconds = self._resume_seconds
            while isinstance(results[0], Report) and results[0].step <= job.step:
                results.popleft()
        self.busy_seconds += load_seconds
        return _RunningJob(job, results, self._time + load_seconds)

    def _deliver(self, driver: Driver, job: Job, result: Report | Failure) -> Literal["continue", "stop"]:
        instruction = driver.on_worker_result(job.trial_number, result)
        while isinstance(instruction, StoreRequest):
            self._on_store(job, instruction)
            instruction = driver.on_worker_result(job.trial_number, StoreResult(0.0))
        return instruction
