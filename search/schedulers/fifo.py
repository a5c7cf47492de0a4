"""Scheduling without early stopping."""

from collections.abc import Sequence

from .base import BaseScheduler, SchedulerDecision, TrialProgress


class FifoScheduler(BaseScheduler):
    """Trains every trial to completion, in the order of creation."""

    def on_trial_result(
        self, trial: TrialProgress, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> SchedulerDecision:
        """Return "running" for every `trial`."""
        return "running"

    def get_trial_to_resume(
        self, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> TrialProgress | None:
        """Return the first of `trials` that the time budget or a previous scheduler paused, or None."""
        return next((trial for trial in trials if trial.state == "paused"), None)

    def get_trials_to_prune(
        self, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> list[TrialProgress]:
        """Return an empty list, since every paused trial resumes."""
        return []
