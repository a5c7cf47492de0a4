"""The scheduler interface, and the view of a trial that schedulers and samplers receive."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from ...spaces.settings import Params

SchedulerDecision = Literal["running", "paused", "pruned"]
"""The next state of a trial that has reported a score."""


@dataclass
class TrialProgress:
    """The configuration, state and learning curve of one trial."""

    number: int
    params: Params
    state: Literal["running", "paused", "complete", "pruned", "failed"] = "running"
    curve: list[float] = field(default_factory=list)
    """Dev scores at equal evaluation intervals after the warm-up. Higher is better."""
    seconds: float = 0.0
    """Elapsed training time, including the warm-up."""
    protected: bool = False
    """True for the default configuration, which is never paused or pruned."""

    @property
    def best_score(self) -> float:
        """The maximum of `curve`, or -inf if the trial failed or has no score."""
        return max(self.curve) if self.curve and self.state != "failed" else -inf


class BaseScheduler(ABC):
    """Decides how long each trial trains.

    Each result depends only on the arguments, which are not modified, so a resumed search needs no
    scheduler state. Every method takes:

    - `trials`: all trials of the search, in the order of their creation.
    - `exploration_finished`: True if no new trial will start. A caller that cannot determine this passes
      True, so that the top trials are trained to completion.
    """

    @abstractmethod
    def on_trial_result(
        self, trial: TrialProgress, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> SchedulerDecision:
        """Return the next state of `trial`, a running member of `trials` with a new point in its curve."""

    @abstractmethod
    def get_trial_to_resume(
        self, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> TrialProgress | None:
        """Return the paused member of `trials` that has priority over a new trial, or None."""

    @abstractmethod
    def get_trials_to_prune(
        self, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> list[TrialProgress]:
        """Return the paused members of `trials` to prune now, which bounds the number of checkpoints."""
