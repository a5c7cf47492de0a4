"""Asynchronous successive halving (ASHA; Li et al., 2020) without pausing."""

from collections.abc import Sequence

from .base import SchedulerDecision, TrialProgress
from .fifo import FifoScheduler

MIN_RESOURCE = 2
"""The curve length at the first rung."""
REDUCTION_FACTOR = 3
"""The ratio of consecutive rungs, and the inverse of the fraction of trials that pass a rung."""


class AshaScheduler(FifoScheduler):
    """Applies the rule of Optuna's `SuccessiveHalvingPruner`."""

    def on_trial_result(
        self, trial: TrialProgress, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> SchedulerDecision:
        """Prune `trial` if it is at a rung and outside the top third of the `trials` that reached it."""
        point_count, rung = len(trial.curve), MIN_RESOURCE
        while rung < point_count:
            rung *= REDUCTION_FACTOR
        if trial.protected or rung != point_count:
            return "running"
        rung_scores = [other.curve[rung - 1] for other in trials if len(other.curve) >= rung]
        better_count = sum(score > trial.curve[-1] for score in rung_scores)
        return "running" if better_count < max(len(rung_scores) // REDUCTION_FACTOR, 1) else "pruned"
