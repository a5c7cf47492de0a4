"""The Ray Tune adapter for `Worker`.

Tune's checkpoints are pickles that belong to one experiment. The worker writes to the run's storage
instead, so a trial can resume on another node or under a later driver, as a new Tune trial.
"""

import gc
import logging
import socket
from functools import cache
from importlib import import_module
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

import ray
from ray import tune

from .job import Failure, StoreRequest, WorkerResult
from .task import get_task
from .worker import Worker, WorkerContext


@cache
def _import_engine(task_name: str, thread_count: int) -> None:
    """Imports the engine and excludes its objects from garbage collection, which would scan them all."""
    gc.disable()
    try:
        import_module(".trainer", __package__)
        get_task(task_name).get_model_class()
    finally:
        gc.freeze()
        gc.enable()
    import_module("torch").set_num_threads(thread_count)


class Trainable(tune.Trainable):
    """Runs one job for each Tune trial. Torch is imported on the actor only, never on the driver."""

    def setup(self, config: dict[str, Any], context: WorkerContext) -> None:  # type: ignore[override]
        self.worker = Worker(context, ray.get)
        self._warning_records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        handler = QueueHandler(self._warning_records)
        handler.setLevel(logging.WARNING)
        logging.getLogger("knntune").addHandler(handler)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Starts the job in `new_config`. A reused actor keeps its imports and its frozen weights."""
        self.worker.start_job(new_config["job"])
        self._store_request: StoreRequest | None = None
        return True

    def request_store(self, request: StoreRequest) -> None:
        """Makes the next `step` write the files in `request` instead of training."""
        self._store_request = request

    def step(self) -> dict[str, Any]:
        """Returns the worker's `result` and `warnings`, and the `actor` through which the driver replies."""
        request, self._store_request = self._store_request, None
        return {
            "result": self._execute(request),
            "warnings": [
                self._warning_records.get().getMessage() for _ in range(self._warning_records.qsize())
            ],
            "node": socket.gethostname(),
            "gpu_count": len(ray.get_gpu_ids()),
            "actor": ray.get_runtime_context().current_actor,
        }

    def _execute(self, request: StoreRequest | None) -> WorkerResult:
        _import_engine(self.worker.context.task, max(1, int(self.config["cpu_count"])))
        import torch

        if (
            ray.get_gpu_ids()
            and self.worker.job.settings["device"] != "cpu"
            and not torch.cuda.is_available()
        ):
            reason = "the trial was given a GPU that torch cannot see; install a CUDA build of torch"
            return Failure(f"on {socket.gethostname()}: {reason}", is_node_error=True)
        return self.worker.execute(request)
