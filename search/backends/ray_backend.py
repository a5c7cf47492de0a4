"""The backend of real searches and studies. It imports and starts Ray only when there is a job to run."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ...trainables.worker import WorkerContext
from ..dataset_cache import DatasetCache
from ..driver import Driver
from ..signals import handle_interrupts
from .base import Backend
from .ray_connection import connect_to_ray, describe_cluster

if TYPE_CHECKING:
    from ...trainables.trainable import Trainable
    from .ray_capacity import Capacity

logger = logging.getLogger(__name__)
SLOT_COUNT_TTL_SECONDS = 5


class RayBackend(Backend):
    """Runs jobs through Ray Tune.

    Args:
        datasets: The data, which workers receive through Ray's object store.
        context: The workers' context. Its `datasets` are replaced by object references.
        address: The cluster to join. By default the current one, or else a private Ray.
        start_time: When the invocation started, on the monotonic clock.
    """

    def __init__(
        self,
        datasets: DatasetCache,
        context: WorkerContext,
        address: str | None,
        start_time: float,
    ):
        self._datasets, self._context, self._address = datasets, context, address
        self._start_time = start_time
        self._capacity: Capacity | None = None
        self._slot_count, self._slot_count_expiry = 1, 0.0

    def get_time(self) -> float:
        return time.monotonic() - self._start_time

    def get_slot_count(self) -> int:
        """Returns the cluster's slot count, or 1 before Ray is connected."""
        if self._capacity and time.monotonic() >= self._slot_count_expiry:
            self._slot_count = self._capacity.count_slots()
            self._slot_count_expiry = time.monotonic() + SLOT_COUNT_TTL_SECONDS
        return self._slot_count

    def load_trainable(self) -> type[Trainable]:
        """Imports and returns the class of the actors."""
        from ...trainables.trainable import Trainable

        return Trainable

    def run_jobs(self, driver: Driver, on_tick: Callable[[], None] = lambda: None) -> None:
        # Starting Ray replaces the signal handlers, so they are installed again.
        with connect_to_ray(self._address) as address, handle_interrupts():
            import ray

            from .ray_capacity import Capacity
            from .tune import run_tune

            self._capacity = capacity = Capacity.from_cluster(self._datasets.space.resources, address is None)
            logger.info(
                f"Trials run on {describe_cluster(address)}: "
                f"up to {self.get_slot_count()} at a time, each with {capacity}."
            )
            self._datasets.log_summary()
            if not capacity.count_live_slots():
                logger.info(
                    "No node that can hold a trial is up yet. Waiting for the autoscaler to start one."
                )
            references = {key: ray.put(dataset) for key, dataset in self._context.datasets.items()}
            context = replace(self._context, datasets=references)
            run_tune(driver, self.load_trainable(), context, capacity, on_tick)
