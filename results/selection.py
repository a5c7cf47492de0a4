"""Ranks trials and selects the best one. Every selection uses dev scores only."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from .run import Run
from .schema import Trial

ConfigurationScores = Mapping[int, Sequence[float]]
"""Dev scores by the number of a search trial: that trial's score, then those of its reruns."""


def rank_trials(trials: Iterable[Trial]) -> list[Trial]:
    """Returns `trials` by descending dev score. The lower number wins a tie."""
    return sorted(trials, key=lambda trial: (-(trial.value or 0.0), trial.number))


def rank_by_mean(scores: ConfigurationScores) -> list[int]:
    """Returns the configurations that have `scores`, by descending mean. The lower number wins a tie."""
    scored_numbers = [number for number in scores if scores[number]]
    return sorted(scored_numbers, key=lambda number: (-fmean(scores[number]), number))


def select_winner(scores: ConfigurationScores) -> int:
    """Returns the configuration with the highest mean in `scores`.

    The best single score of many is biased upward relative to a mean. So once two configurations have
    reruns, one without reruns is eligible only if its score exceeds the first score of all that have them.

    Raises:
        ValueError: `scores` holds no score.
    """
    ranking = rank_by_mean(scores)
    if not ranking:
        raise ValueError("scores: no configuration has a score")
    first_scores = [run_scores[0] for run_scores in scores.values() if len(run_scores) > 1]
    if len(first_scores) < 2:
        return ranking[0]
    return next(
        number for number in ranking if len(scores[number]) > 1 or scores[number][0] > max(first_scores)
    )


def rank_configurations(run: Run, fraction: float) -> list[list[Trial]]:
    """Returns the scored trials of a search at `fraction`, grouped by configuration.

    The winner's group is first, and the others follow by mean dev score. In a group, the search trial
    precedes its finished reruns.
    """
    groups: dict[int, list[Trial]] = {}
    for trial in run.trials:
        if trial.fraction == fraction and trial.has_score and (trial.role != "rerun" or trial.is_finished):
            groups.setdefault(trial.configuration, []).append(trial)
    ranking = rank_by_mean({number: [trial.value or 0.0 for trial in groups[number]] for number in groups})
    winner = run.manifest.winners.get(str(fraction))
    return [groups[number] for number in sorted(ranking, key=lambda number: number != winner)]


def select_top_trials(run: Run, fraction: float, count: int) -> list[tuple[Trial, list[Trial]]]:
    """Returns the best trial and all scored trials of each of the top `count` configurations at `fraction`.

    A study has one candidate configuration: its first cell.
    """
    cell_trials = [trials for cell, trials in run.get_cell_trials() if cell.fraction == fraction]
    groups = cell_trials[:1] or rank_configurations(run, fraction)[:count]
    scored_groups = ([trial for trial in group if trial.has_score] for group in groups)
    return [(rank_trials(group)[0], group) for group in scored_groups if group]


def select_best_trial(run: Run, fraction: float) -> Trial | None:
    """Returns the trial that `export` takes at `fraction`, or None if no trial has a score."""
    return next((trial for trial, _ in select_top_trials(run, fraction, 1)), None)


def get_default_trials(run: Run, fraction: float) -> list[Trial]:
    """Returns the scored trials of a search's default configuration: its first trial and the reruns."""
    trials = [trial for trial in run.trials if trial.fraction == fraction and trial.role != "cell"]
    return [trial for trial in trials if trial.configuration == trials[0].number and trial.has_score]
