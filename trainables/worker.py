"""Runs jobs on one device and writes their files. Imports neither Ray nor Optuna, and torch only on use."""

import gc
import socket
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow.parquet as pq
from safetensors import SafetensorError

from ..spaces.registry import TASKS
from ..spaces.settings import Settings
from .dataset import Dataset
from .job import (
    CHECKPOINT_FILE,
    PREDICTIONS_FILE,
    Failure,
    Job,
    Report,
    StoreRequest,
    StoreResult,
    WorkerResult,
    get_checkpoint_key,
    get_model_key,
    get_predictions_key,
)
from .storage import Storage
from .task import get_task

if TYPE_CHECKING:
    from .trainer import Trainer

CHECKPOINT_INTERVAL_RATIO = 40
"""Training seconds between periodic checkpoints, per second of writing one: an overhead of 2.5%."""
INITIAL_BYTES_PER_SECOND = 200e6
"""The assumed write throughput until the worker has measured one."""
MIN_WRITE_SECONDS = 0.05
"""The lower bound of the estimate. It covers the driver's transaction, which the worker cannot measure."""
CHECKPOINT_SIZE_RATIO = 3
"""A checkpoint holds the trained weights and AdamW's two moments. A model holds the weights alone."""


@dataclass(frozen=True)
class WorkerContext:
    """The values that all jobs of a run share."""

    task: str
    metric: str
    revisions: dict[str, str | None]
    storage: Storage
    marker_key: str | None
    """A storage key that the driver wrote. A node that cannot read it does not share the storage."""
    datasets: Mapping[str, Any]
    """By fingerprint: a `Dataset`, or a reference that the worker's `load_dataset` resolves."""


class Worker:
    """Runs one job at a time. It keeps the best model in memory and writes files only on request.

    Args:
        context: The values that all jobs share.
        load_dataset: Resolves a value of `context.datasets`.

    Attributes:
        storage_seconds: The time spent reading and writing checkpoints, models and predictions.
    """

    def __init__(self, context: WorkerContext, load_dataset: Callable[[Any], Dataset] = lambda value: value):
        self.context = context
        self.storage_seconds = 0.0
        self._load_dataset = load_dataset
        self._trainer: Trainer | None = None
        self._bytes_per_second = INITIAL_BYTES_PER_SECOND
        self._storage_verified = context.marker_key is None

    def start_job(self, job: Job) -> None:
        """Releases the previous job's model and selects `job`. The first `run_interval` builds its model."""
        self._release_trainer()
        self.job = job
        self._best_step: int | None = None
        self._last_step: int | None = None
        self._unsaved_seconds = 0.0

    def execute(self, request: StoreRequest | None = None) -> WorkerResult:
        """Calls `store` with a `request`, else `run_interval`. Returns expected errors as a `Failure`."""
        from .model import Diverged

        try:
            return self.store(request) if request else self.run_interval()
        except Diverged as error:
            return Failure(str(error))
        except (OSError, SafetensorError) as error:
            return Failure(f"on {socket.gethostname()}: {error}", is_node_error=True)

    def run_interval(self) -> Report:
        """Trains to the next evaluation without writing a file, or runs a test job.

        Raises:
            Diverged: The loss is not finite.
            OSError: The storage or a pretrained model cannot be read.
        """
        self._verify_storage()
        start_time = time.perf_counter()
        if self.job.is_test:
            return replace(self._evaluate_on_test(), seconds=time.perf_counter() - start_time)
        self._trainer = self._trainer or self._build_trainer()
        training_start_time = time.perf_counter()
        report = self._trainer.advance()
        self._unsaved_seconds += time.perf_counter() - training_start_time
        self._last_step = report.step
        if report.improved:
            self._best_step = report.step
        write_seconds = self._count_bytes(StoreRequest(checkpoint=True, model=True)) / self._bytes_per_second
        interval_seconds = CHECKPOINT_INTERVAL_RATIO * max(write_seconds, MIN_WRITE_SECONDS)
        return replace(
            report,
            seconds=time.perf_counter() - start_time,
            checkpoint_due=not report.finished and self._unsaved_seconds >= interval_seconds,
        )

    def store(self, request: StoreRequest) -> StoreResult:
        """Writes the files in `request` durably, and updates the estimate of the write throughput.

        Raises:
            OSError: The storage cannot be written.
        """
        trainer, storage, trial_number = self._trainer, self.context.storage, self.job.trial_number
        assert trainer is not None and self._last_step is not None, "store() requires a reported interval"
        previous_seconds = self.storage_seconds
        with self._measure_storage():
            if request.model:
                assert self._best_step is not None, "request.model requires a report with improved=True"
                with storage.open_for_writing(get_model_key(trial_number, self._best_step)) as directory:
                    trainer.save_best_model(directory)
            if request.checkpoint:
                with storage.open_for_writing(get_checkpoint_key(trial_number, self._last_step)) as directory:
                    trainer.save(directory / CHECKPOINT_FILE)
                self._unsaved_seconds = 0.0
        seconds = self.storage_seconds - previous_seconds
        if byte_count := self._count_bytes(request):
            self._bytes_per_second = byte_count / seconds
        return StoreResult(seconds)

    def _count_bytes(self, request: StoreRequest) -> int:
        """Estimates the size of the files in `request` from the trained weights."""
        assert self._trainer is not None
        weight_bytes = sum(
            weight.nbytes for weight in self._trainer.model.parameters() if weight.requires_grad
        )
        return weight_bytes * (CHECKPOINT_SIZE_RATIO * request.checkpoint + request.model)

    @contextmanager
    def _measure_storage(self) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.storage_seconds += time.perf_counter() - start_time

    def _release_trainer(self) -> None:
        """Runs the slow cycle collector only if reference counting does not free the model."""
        if self._trainer is not None:
            model_reference = weakref.ref(self._trainer.model)
            self._trainer = None
            if model_reference() is not None:
                gc.collect()

    def _verify_storage(self) -> None:
        storage = self.context.storage
        if not self._storage_verified and not storage.list_names(self.context.marker_key or ""):
            raise OSError(
                f"this node cannot see {storage.name}; "
                "the storage must be a shared directory or an S3 URI that every node can reach"
            )
        self._storage_verified = True

    def _build_settings(self) -> Settings:
        values: dict[str, Any] = self.job.settings
        return TASKS[self.context.task].settings_class(**values)

    def _build_trainer(self) -> "Trainer":
        from .array_cache import ArrayCache
        from .trainer import Trainer

        job, context = self.job, self.context
        dataset = self._load_dataset(context.datasets[job.fingerprint])
        trainer = Trainer(
            context.task,
            self._build_settings(),
            dataset,
            context.metric,
            context.revisions,
            ArrayCache(context.storage),
        )
        if job.step is not None:
            key = get_checkpoint_key(job.trial_number, job.step)
            with self._measure_storage(), context.storage.open_for_reading(key) as directory:
                trainer.load(directory / CHECKPOINT_FILE)
        return trainer

    def _evaluate_on_test(self) -> Report:
        job, context, task = self.job, self.context, get_task(self.context.task)
        assert job.step is not None
        dataset = self._load_dataset(context.datasets[job.fingerprint])
        model = task.get_model_class()(self._build_settings(), dataset.info, context.revisions)
        key = get_model_key(job.trial_number, job.step)
        with self._measure_storage(), context.storage.open_for_reading(key) as directory:
            model.load(directory)
        predictions = model.predict_test_split(dataset)
        key = get_predictions_key(job.trial_number, job.step)
        with self._measure_storage(), context.storage.open_for_writing(key) as directory:
            pq.write_table(predictions, directory / PREDICTIONS_FILE)
        return Report(job.step, 0.0, task.compute_scores(predictions, dataset), finished=True)
