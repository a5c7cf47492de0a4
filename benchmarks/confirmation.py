"""Compare a confirmed winner with the best trial of a search that spends the same cost on more trials.

python -m benchmarks.confirmation
"""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from statistics import fmean

import numpy as np

from knntune.results.selection import select_winner
from knntune.search.experiments.confirmation import count_reserved_reruns, select_next_rerun
from knntune.search.policies import DEFAULT_POLICY, get_policy
from knntune.search.schedulers.base import TrialProgress

from .simulated_search import SimulatedSearch
from .synthetic_curves import SyntheticTask

POINT_COUNT = 6
FINALIST_COUNT = 8
CONFIRMATION_REPEATS = 16
"""The number of independent confirmations of each search. Averaging them narrows the interval."""
BudgetSplit = tuple[int, int]
"""The number of search trials, and the number of reruns."""


def simulate_confirmation(
    first_scores: Mapping[int, float], rerun_count: int, sample_score: Callable[[int], float]
) -> int:
    """Return the winner among `first_scores` after `rerun_count` calls of `sample_score(trial_number)`."""
    scores = {number: [score] for number, score in first_scores.items()}
    for remaining_reruns in range(rerun_count, 0, -1):
        if (number := select_next_rerun(scores, {}, remaining_reruns)) is not None:
            scores[number].append(sample_score(number))
    return select_winner(scores)


def measure_regrets(
    task: SyntheticTask, splits: Sequence[BudgetSplit]
) -> dict[BudgetSplit, tuple[float, float, float]]:
    """Return three regrets on `task` for each of `splits`.

    They belong to the best trial before the reruns, to the confirmed winner, and to the best trial of the
    same search continued without reruns to an equal cost.
    """
    rng = np.random.default_rng([task.seed, 0, 3])
    # By split: the total cost, the regret before the reruns, and the regret of the confirmed winner.
    confirmations: dict[BudgetSplit, tuple[int, float, float]] = {}
    regrets = {}
    for search in _iterate_idle_states(task.create_search(get_policy(DEFAULT_POLICY), 10**6)):
        for split in [split for split in splits if split not in regrets]:
            trial_count, rerun_count = split
            if split not in confirmations and len(search.trials) >= trial_count:
                finished_search = _finish_copy(search)
                finalists = _rank_trials(finished_search)[:FINALIST_COUNT]
                confirmed_regret = fmean(
                    _sample_confirmed_regret(task, finalists, rerun_count, rng)
                    for _ in range(CONFIRMATION_REPEATS)
                )
                cost = finished_search.cost + rerun_count * task.point_count
                confirmations[split] = cost, task.compute_regret(finalists[0]), confirmed_regret
            if split in confirmations and search.cost >= confirmations[split][0]:
                best_trial = _rank_trials(_finish_copy(search))[0]
                regrets[split] = *confirmations[split][1:], task.compute_regret(best_trial)
        if len(regrets) == len(splits):
            break
    return regrets


def _sample_confirmed_regret(
    task: SyntheticTask, finalists: Sequence[TrialProgress], rerun_count: int, rng: np.random.Generator
) -> float:
    trials = {trial.number: trial for trial in finalists}
    first_scores = {trial.number: trial.best_score for trial in finalists}
    winner = simulate_confirmation(
        first_scores, rerun_count, lambda number: max(task.sample_curve(trials[number].params, rng))
    )
    return task.compute_regret(trials[winner])


def _iterate_idle_states(search: SimulatedSearch) -> Iterator[SimulatedSearch]:
    """Run `search`, and yield it whenever no trial is running."""
    return (
        search for _ in search.iterate_scores() if all(trial.state != "running" for trial in search.trials)
    )


def _finish_copy(search: SimulatedSearch) -> SimulatedSearch:
    """Return a copy of `search`, run to completion without new trials."""
    copy = deepcopy(search)
    copy.trial_budget = len(copy.trials)
    return copy.run_to_completion()


def _rank_trials(search: SimulatedSearch) -> list[TrialProgress]:
    return sorted(search.trials, key=lambda trial: -trial.best_score)


def main(argv: Sequence[str] | None = None) -> None:
    """Print a Markdown table of mean regrets by noise and trial budget for the command line `argv`."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.confirmation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--trials", type=int, nargs="+", default=[10, 40, 100])
    parser.add_argument("--noise", type=float, nargs="+", default=[0.02, 0.05])
    args = parser.parse_args(argv)
    rerun_counts = {budget: count_reserved_reruns(budget) for budget in args.trials}
    splits = {budget: (budget - rerun_count, rerun_count) for budget, rerun_count in rerun_counts.items()}
    print("| noise | trials | reruns | before reruns | confirmed | more trials | gain, 95% interval |")
    print("| ---: " * 7 + "|")
    for noise_std in args.noise:
        tasks = [SyntheticTask(seed, POINT_COUNT, noise_std) for seed in range(args.seeds)]
        task_regrets = [measure_regrets(task, list(splits.values())) for task in tasks]
        for budget, split in splits.items():
            unconfirmed, confirmed, continued = np.array([regrets[split] for regrets in task_regrets]).T
            gains = continued - confirmed
            margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
            print(
                f"| {100 * noise_std:g} | {budget} | {rerun_counts[budget]} | {unconfirmed.mean():.2f} "
                f"| {confirmed.mean():.2f} | {continued.mean():.2f} | {gains.mean():+.2f} ± {margin:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
