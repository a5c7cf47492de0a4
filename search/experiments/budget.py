"""Divides the trial budget of one data fraction between new configurations and reruns."""

from collections.abc import Sequence
from math import inf

from ...results.schema import Trial
from ...spaces.space import Budget
from .confirmation import count_reserved_reruns

MIN_TRIALS_TO_CONFIRM = 40
"""With fewer trials, a new configuration gains more than a rerun: see docs/policy.md."""


class TrialBudget:
    """The use of `budget` by `trials`. Each extension of a search reserves its own reruns.

    Args:
        budget: The limits of the search.
        trials: All trials of the fraction.
        settled_count: The trial count when a winner was last selected.

    Attributes:
        reserved_reruns: The reruns that the trials after `settled_count` are allotted.
        remaining_reruns: The reruns that may still start.
        remaining_configurations: The search trials that may still start. Infinite without a trial limit.
    """

    def __init__(self, budget: Budget, trials: Sequence[Trial], settled_count: int):
        max_trials, new_roles = budget.trials or inf, [trial.role for trial in trials[settled_count:]]
        # Under a time limit the total is unknown, and the search trials so far are nine tenths of it.
        affordable_count = new_roles.count("search") * 10 // 9 if budget.hours else inf
        new_count = int(min(max_trials - settled_count, affordable_count))
        should_confirm = budget.confirm
        if should_confirm is None:
            should_confirm = settled_count + new_count >= MIN_TRIALS_TO_CONFIRM
        self.reserved_reruns = count_reserved_reruns(new_count) if should_confirm else 0
        unstarted_reruns = self.reserved_reruns - new_roles.count("rerun")
        self.remaining_reruns = int(max(0, min(unstarted_reruns, max_trials - len(trials))))
        self.remaining_configurations = max_trials - len(trials) - self.remaining_reruns
