"""Allocates the reruns with new seeds, by whose mean dev scores the winner is confirmed."""

from collections.abc import Mapping

from ...results.selection import ConfigurationScores, rank_by_mean

MIN_TRIAL_BUDGET = 5
MIN_RERUNS = 2
MAX_RERUNS = 40


def count_reserved_reruns(trial_budget: int) -> int:
    """Return how many trials of `trial_budget` are reserved for reruns: 0 below `MIN_TRIAL_BUDGET`.

    The fraction is only a tenth because a rerun trains to completion, and costs two or three search trials.
    """
    return 0 if trial_budget < MIN_TRIAL_BUDGET else min(max(trial_budget // 10, MIN_RERUNS), MAX_RERUNS)


def select_next_rerun(
    scores: ConfigurationScores, pending_counts: Mapping[int, int], remaining_reruns: int
) -> int | None:
    """Return the trial number to rerun, or None if no rerun remains or no configuration has a score.

    The result has the fewest runs among the candidates with the highest means. The candidate count
    decreases to two with `remaining_reruns`.

    Args:
        scores: The dev scores of each configuration.
        pending_counts: The number of unfinished reruns, by trial number.
        remaining_reruns: The number of reruns that may still start.
    """
    candidates = rank_by_mean(scores)[: max(2, (remaining_reruns + 3) // 2)]
    if remaining_reruns <= 0 or not candidates:
        return None
    return min(candidates, key=lambda number: len(scores[number]) + pending_counts.get(number, 0))
