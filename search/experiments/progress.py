"""Converts stored trials to the `TrialProgress` values that samplers and schedulers receive."""

from collections.abc import Sequence
from math import ceil, inf

from ...results.schema import Trial
from ..schedulers.base import TrialProgress


def build_progress(trial: Trial, metric: str, interval_steps: int, protected: bool = False) -> TrialProgress:
    """Returns the progress of `trial`, with its best `metric` in each interval of `interval_steps` steps."""
    best_scores: dict[int, float] = {}
    for point in trial.curve:
        index = ceil(point["step"] / interval_steps)
        if metric in point and (index * interval_steps <= (trial.step or 0) or trial.is_finished):
            best_scores[index] = max(best_scores.get(index, -inf), point[metric])
    curve = list(best_scores.values())
    return TrialProgress(trial.number, trial.params, trial.state, curve, trial.seconds, protected)


def completes_interval(trial: Trial, interval_steps: int) -> bool:
    """Returns whether the last report of `trial` added a point to the curve of `build_progress`."""
    previous_step = max(0, trial.curve[-2]["step"]) if len(trial.curve) > 1 else 0
    return (trial.step or 0) // interval_steps > previous_step // interval_steps


class ProgressCache:
    """Calls `build_progress` only for the trials that have changed, since every decision needs them all."""

    def __init__(self, metric: str, interval_steps: int, protect_first: bool = True):
        self._metric, self._interval_steps, self._protect_first = metric, interval_steps, protect_first
        self._entries: dict[int, tuple[object, TrialProgress]] = {}

    def get_history(self, trials: Sequence[Trial]) -> list[TrialProgress]:
        """Returns the progress of each of `trials`. With `protect_first`, the first one is protected."""
        for trial in trials:
            version = trial.state, len(trial.curve), trial.seconds
            if self._entries.get(trial.number, (None,))[0] != version:
                protected = self._protect_first and trial is trials[0]
                progress = build_progress(trial, self._metric, self._interval_steps, protected)
                self._entries[trial.number] = version, progress
        return [self._entries[trial.number][1] for trial in trials]
