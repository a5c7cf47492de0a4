"""The interface between the driver and a search or a study."""

import time
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass

from ...results.run import Run
from ...results.schema import Trial, TrialRole, TrialState
from ...spaces.settings import Params, Settings
from ..dataset_cache import DatasetCache


@dataclass(frozen=True)
class SchedulingContext:
    """The state of the execution at the time of a decision."""

    elapsed_seconds: float
    """The run's wall-clock seconds over all invocations."""
    slot_count: int
    """The number of jobs that can run concurrently."""


@dataclass(frozen=True)
class WinnerSelection:
    """The winning configurations, and the trial counts from which they were selected, by fraction."""

    winners: dict[str, int]
    trial_counts: dict[str, int]


class Experiment(ABC):
    """Returns decisions, which the driver applies. It changes neither `run` nor a file.

    Decisions follow from `run`, so a later invocation continues where an earlier one stopped.
    """

    def __init__(self, run: Run):
        self.run = run

    @abstractmethod
    def suggest_trial(self, context: SchedulingContext) -> Trial | None:
        """Returns a new trial or a paused one for a free slot, or None. The caller must start the result."""

    def on_trial_result(self, trial: Trial, context: SchedulingContext) -> TrialState:
        """Returns the next state of the unfinished `trial`, which has just reported."""
        return "running"

    def get_trials_to_prune(self) -> list[Trial]:
        """Returns the paused trials that will never resume."""
        return []

    def select_winners(self) -> WinnerSelection | None:
        """Returns the winners once no training remains, or None if the experiment has no winners."""
        return None

    def get_trials_to_test(self, is_training_finished: bool) -> list[Trial]:
        """Returns the trials that need test scores now."""
        return []

    def get_retained_trial_numbers(self) -> set[int]:
        """Returns the trials whose models must be kept. A finished trial never rejoins the set."""
        return set()

    def estimate_remaining_seconds(self, context: SchedulingContext) -> float | None:
        """Returns the remaining wall-clock time, or None if there is no basis for an estimate."""
        return None


def build_trial(
    run: Run,
    datasets: DatasetCache,
    role: TrialRole,
    settings: Settings,
    params: Params,
    fraction: float,
    *,
    replicate_index: int = 0,
    configuration: int | None = None,
) -> Trial:
    """Returns the next trial of `run`, without adding it.

    Args:
        replicate_index: The offset of the data seed.
        configuration: For a rerun, the number of the trial that it repeats.
    """
    dataset, trial_number = datasets.get_dataset(fraction, replicate_index), len(run.trials)
    return Trial(
        number=trial_number,
        role=role,
        fraction=fraction,
        data_seed=datasets.space.data.seed + replicate_index,
        params=params,
        settings=asdict(settings.resolve_step_counts(len(dataset.train))),
        fingerprint=dataset.fingerprint,
        counts=dataset.counts,
        configuration=trial_number if configuration is None else configuration,
        start_time=time.time(),
    )
