"""The interface between the driver and the system that runs its jobs."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..driver import Driver


class Backend(ABC):
    """Takes jobs from a driver, runs them, and passes each result back."""

    @abstractmethod
    def get_time(self) -> float:
        """Returns the seconds since the invocation started."""

    @abstractmethod
    def get_slot_count(self) -> int:
        """Returns the number of jobs that can run concurrently."""

    @abstractmethod
    def run_jobs(self, driver: Driver, on_tick: Callable[[], None] = lambda: None) -> None:
        """Runs jobs until `driver` has no more, and calls `on_tick` regularly meanwhile.

        Raises:
            RunError: The driver ended the run.
        """
