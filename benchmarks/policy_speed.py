"""Measure the CPU time of each sampler and scheduler call in a search of 2,000 trials.

python -m benchmarks.policy_speed
"""

from collections.abc import Callable
from functools import partial
from statistics import median
from time import process_time

from knntune.search.policies import POLICIES, SearchPolicy
from knntune.search.samplers.base import SamplingProblem
from knntune.search.samplers.random import RandomSampler
from knntune.search.schedulers.successive_halving import SuccessiveHalvingScheduler

from .synthetic_curves import RANGES, SyntheticTask

TRIAL_COUNT = 2000
REPEAT_COUNT = 15
HISTORY_POLICY = SearchPolicy(RandomSampler, SuccessiveHalvingScheduler())
"""Builds a history with the default policy's trial states, without fitting a surrogate for each trial."""


def measure_milliseconds(call: Callable[[], object]) -> float:
    """Return the median CPU time of `call` in milliseconds."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = process_time()
        call()
        durations.append(process_time() - start_time)
    return 1000 * median(durations)


def main() -> None:
    """Print one line of timings for each policy."""
    search = SyntheticTask(0, 6, 0.02).create_search(HISTORY_POLICY, TRIAL_COUNT + 1)
    next(score for score in search.iterate_scores() if len(search.trials) == TRIAL_COUNT)
    trials = search.trials
    rung_trial = next(trial for trial in reversed(trials) if len(trial.curve) == 3)
    for name, policy in POLICIES.items():
        sampler, scheduler = policy.create_sampler(SamplingProblem(RANGES)), policy.scheduler
        calls = [
            partial(sampler.suggest_params, trials),
            partial(scheduler.get_trial_to_resume, trials, exploration_finished=False),
            partial(scheduler.get_trials_to_prune, trials, exploration_finished=False),
            partial(scheduler.on_trial_result, rung_trial, trials, exploration_finished=False),
        ]
        print(
            f"{name:<11}", *(f"{call.func.__name__} {measure_milliseconds(call):5.1f} ms " for call in calls)
        )


if __name__ == "__main__":
    main()
