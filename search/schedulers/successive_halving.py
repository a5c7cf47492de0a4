"""Successive halving with pause and resume (Li et al., 2020), which also prunes trials that have peaked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, sqrt

from .base import BaseScheduler, SchedulerDecision, TrialProgress

RUNG_GROWTH_FACTOR = 3
"""The ratio of the curve lengths at consecutive rungs."""
FIRST_RUNG_DIVISOR = 6
"""The first rung is the default configuration's curve length divided by this, and at least 1."""
MIN_FIRST_RUNG_TRIALS = 6
MIN_LATER_RUNG_TRIALS = 2
"""During exploration, no trial passes a rung before this many trials can be compared at it."""
MAX_TOP_TRIALS = 8
MAX_PAUSED_TRIALS = 16


@dataclass(frozen=True)
class SuccessiveHalvingScheduler(BaseScheduler):
    """Continues the better half of the trials at each rung, and pauses the rest.

    A paused trial resumes if later trials move it into the better half.
    """

    stall_fraction: float = 0.2
    """A trial below its best score has peaked if it has not improved for this fraction of its curve."""

    def on_trial_result(
        self, trial: TrialProgress, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> SchedulerDecision:
        """Continue or pause `trial`, or prune it if it has peaked and is not a top trial of `trials`."""
        comparison = _TrialComparison(trials, self.stall_fraction, exploration_finished)
        if comparison.should_continue(trial):
            return "running"
        return "pruned" if comparison.should_prune(trial) else "paused"

    def get_trial_to_resume(
        self, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> TrialProgress | None:
        """Return the best paused member of `trials` that now qualifies to continue, or None."""
        comparison = _TrialComparison(trials, self.stall_fraction, exploration_finished)
        return next(
            (trial for trial in _rank_paused_trials(trials) if comparison.should_continue(trial)), None
        )

    def get_trials_to_prune(
        self, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> list[TrialProgress]:
        """Return the paused `trials` that peaked outside the top trials or exceed `MAX_PAUSED_TRIALS`."""
        comparison = _TrialComparison(trials, self.stall_fraction, exploration_finished)
        prunable = [trial for trial in _rank_paused_trials(trials) if trial.curve and not trial.protected]
        resumable = [trial for trial in prunable if not comparison.should_prune(trial)]
        retained_numbers = {trial.number for trial in resumable[:MAX_PAUSED_TRIALS]}
        return [trial for trial in prunable if trial.number not in retained_numbers]


class _TrialComparison:
    """Compares trials for one scheduler call. Thresholds are computed on first use and cached."""

    def __init__(
        self, trials: Sequence[TrialProgress], stall_fraction: float, exploration_finished: bool
    ) -> None:
        self._trials = trials
        self._stall_fraction = stall_fraction
        self._exploration_finished = exploration_finished
        self._rung_thresholds: dict[int, float] = {}

    def should_continue(self, trial: TrialProgress) -> bool:
        if trial.protected or not trial.curve or (self._exploration_finished and self._is_top_trial(trial)):
            return True
        return not self._has_peaked(trial) and self._passes_rung(trial)

    def should_prune(self, trial: TrialProgress) -> bool:
        return self._has_peaked(trial) and not self._is_top_trial(trial)

    def _is_top_trial(self, trial: TrialProgress) -> bool:
        return trial.best_score >= self._top_trial_threshold

    def _has_peaked(self, trial: TrialProgress) -> bool:
        curve, best_score = trial.curve, max(trial.curve)
        # A flat curve has not peaked: F often stays at 0 until the model starts to predict relations.
        if curve[-1] == best_score:
            return False
        points_since_best = len(curve) - 1 - curve.index(best_score)
        return points_since_best >= max(self._first_rung, self._stall_fraction * len(curve))

    def _passes_rung(self, trial: TrialProgress) -> bool:
        """Return whether `trial` is between rungs, or in the better half at a rung."""
        rung = self._first_rung
        while rung < len(trial.curve):
            rung *= RUNG_GROWTH_FACTOR
        if rung != len(trial.curve):
            return True
        if rung not in self._rung_thresholds:
            self._rung_thresholds[rung] = self._compute_rung_threshold(rung)
        return trial.best_score >= self._rung_thresholds[rung]

    def _compute_rung_threshold(self, rung: int) -> float:
        """Return the minimum of the better half of the trials that reached `rung`, completed or peaked."""
        scores = [
            max(trial.curve[:rung])
            for trial in self._trials
            if len(trial.curve) >= rung
            or (trial.state == "complete" and trial.curve)
            or (len(trial.curve) > 1 and self._has_peaked(trial))
        ]
        min_trial_count = MIN_FIRST_RUNG_TRIALS if rung == self._first_rung else MIN_LATER_RUNG_TRIALS
        if len(scores) < min_trial_count and not self._exploration_finished:
            return inf
        return sorted(scores, reverse=True)[max(len(scores) // 2 - 1, 0)]

    @cached_property
    def _first_rung(self) -> int:
        default_length = next((len(trial.curve) for trial in self._trials if trial.protected), 0)
        return max(1, default_length // FIRST_RUNG_DIVISOR)

    @cached_property
    def _top_trial_threshold(self) -> float:
        best_scores = sorted([trial.best_score for trial in self._trials if trial.curve], reverse=True)
        return best_scores[min(ceil(sqrt(len(best_scores)) / 2), MAX_TOP_TRIALS) - 1]


def _rank_paused_trials(trials: Sequence[TrialProgress]) -> list[TrialProgress]:
    return sorted([trial for trial in trials if trial.state == "paused"], key=lambda trial: -trial.best_score)
