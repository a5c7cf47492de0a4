"""The search at one data fraction: exploration under a policy, then confirmation of the top trials."""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from statistics import median

from ...results.run import Run
from ...results.schema import Trial, TrialRole, TrialState
from ...results.selection import rank_trials
from ...spaces.settings import Params
from ...spaces.space import Space
from ..policies import get_policy
from ..samplers.base import SamplingProblem
from ..schedulers.base import TrialProgress
from .budget import TrialBudget
from .confirmation import select_next_rerun
from .estimates import estimate_full_seconds, estimate_test_seconds
from .progress import ProgressCache, completes_interval

FINALIST_COUNT = 8
"""The number of top configurations that keep their models and are eligible for reruns."""


class FractionSearch:
    """Applies a sampler and a scheduler to the trials of `run` at `fraction`.

    Args:
        example_count: The size of the training split at `fraction`.
        prior: The trials of an earlier search, for the sampler.

    Attributes:
        is_out_of_time: Set by the owner when the time budget allows no new configuration.
    """

    def __init__(
        self, run: Run, space: Space, fraction: float, example_count: int, prior: Sequence[TrialProgress]
    ):
        self.run, self.space, self.fraction = run, space, fraction
        self.is_out_of_time = False
        self._is_space_exhausted = False
        self._default_params = space.get_default_params(example_count)
        policy = get_policy(space.budget.policy)
        problem = SamplingProblem(space.ranges, space.is_feasible, space.data.seed, prior)
        self._sampler, self._scheduler = policy.create_sampler(problem), policy.scheduler
        self._interval_steps = max(
            settings.resolve_step_counts(example_count).eval_every or 1
            for settings in space.build_boundary_settings(example_count)
        )
        self._progress_cache = ProgressCache(space.metric, self._interval_steps)

    def get_trials(self, role: TrialRole | None = None) -> list[Trial]:
        """Returns the trials at this fraction, all or those with `role`."""
        return [
            trial
            for trial in self.run.trials
            if trial.fraction == self.fraction and role in (None, trial.role)
        ]

    def suggest_params(self) -> Params | None:
        """Returns the next configuration, the defaults first, or None if there can be no more."""
        if self._count_remaining_configurations() <= 0:
            return None
        history = self._get_history()
        params = self._sampler.suggest_params(history) if history else self._default_params
        self._is_space_exhausted = params is None
        return params

    def get_trial_to_resume(self) -> Trial | None:
        """Returns the paused trial that has priority over a new configuration, if there is one."""
        history = self._get_history()
        if history and history[0].state == "paused":
            return self.run.trials[history[0].number]
        is_finished = self._is_exploration_finished()
        progress = self._scheduler.get_trial_to_resume(history, exploration_finished=is_finished)
        return self.run.trials[progress.number] if progress else None

    def on_trial_result(self, trial: Trial) -> TrialState:
        """Returns the scheduler's decision for the search `trial`. The default configuration always runs."""
        if not completes_interval(trial, self._interval_steps):
            return "running"
        history = self._get_history()
        progress = next(progress for progress in reversed(history) if progress.number == trial.number)
        if progress.protected:
            return "running"
        is_finished = self._is_exploration_finished()
        return self._scheduler.on_trial_result(progress, history, exploration_finished=is_finished)

    def get_trials_to_prune(self) -> list[Trial]:
        """Returns the paused trials that the scheduler rejects, or all of them once no trial can run."""
        history = self._get_history()
        rejected = [progress for progress in history if progress.state == "paused"]
        if rejected and (
            any(progress.state == "running" for progress in history)
            or self._count_remaining_configurations() > 0
            or self.get_trial_to_resume()
        ):
            is_finished = self._is_exploration_finished()
            rejected = self._scheduler.get_trials_to_prune(history, exploration_finished=is_finished)
        return [self.run.trials[progress.number] for progress in rejected]

    def get_finalists(self, finished_only: bool = False) -> list[Trial]:
        """Returns the top `FINALIST_COUNT` search trials, the best first."""
        trials = [trial for trial in self.get_trials("search") if trial.is_finished or not finished_only]
        return rank_trials(trial for trial in trials if trial.has_score)[:FINALIST_COUNT]

    def get_configuration_scores(self) -> dict[int, list[float]]:
        """Returns the dev scores of each finalist and of each configuration with a finished rerun."""
        reruns = [trial for trial in self.get_trials("rerun") if trial.has_score and trial.is_finished]
        numbers = sorted({trial.configuration for trial in self.get_finalists() + reruns})
        trials = [*(self.run.trials[number] for number in numbers), *reruns]
        return {
            number: [trial.value or 0.0 for trial in trials if trial.configuration == number]
            for number in numbers
        }

    def get_trial_to_rerun(self) -> Trial | None:
        """Returns the search trial to repeat with a new seed, once no search trial runs."""
        remaining_reruns = self._get_budget().remaining_reruns
        if not remaining_reruns or any(trial.state == "running" for trial in self.get_trials("search")):
            return None
        pending = Counter(trial.configuration for trial in self.get_trials("rerun") if not trial.is_finished)
        scores = self.get_configuration_scores()
        trial_number = select_next_rerun(scores, pending, remaining_reruns) if len(scores) > 1 else None
        return None if trial_number is None else self.run.trials[trial_number]

    def get_retained_trial_numbers(self) -> set[int]:
        """Returns the scored trials of the defaults, of the finalists and of every rerun configuration."""
        trials = self.get_trials()
        retained = trials[:1] + self.get_trials("rerun") + self.get_finalists(finished_only=True)
        configurations = {trial.configuration for trial in retained}
        return {trial.number for trial in trials if trial.configuration in configurations and trial.has_score}

    def estimate_trial_seconds(self) -> float:
        """Returns the median full-length duration of the finalists, or else of all trials that reported."""
        trials = self.get_finalists() or [trial for trial in self.get_trials() if trial.curve]
        return median(map(estimate_full_seconds, trials)) if trials else 0.0

    def estimate_testing_seconds(self, slot_count: int) -> float:
        """Returns the duration of testing the defaults, the winner and its reruns on `slot_count` slots."""
        max_seconds = max(map(estimate_test_seconds, self.get_finalists()), default=0.0)
        return ceil((2 + ceil(self._get_budget().reserved_reruns / 2)) / slot_count) * max_seconds

    def estimate_closing_seconds(self, slot_count: int) -> float:
        """Returns the duration of the remaining reruns and of testing on `slot_count` slots."""
        round_count = ceil(self._get_budget().remaining_reruns / slot_count)
        return round_count * self.estimate_trial_seconds() + self.estimate_testing_seconds(slot_count)

    def estimate_exploration_seconds(self, slot_count: int) -> float:
        """Returns the duration of the running trials and the unstarted ones on `slot_count` slots."""
        trials = self.get_trials()
        durations = [trial.seconds for trial in trials if trial.state != "running"]
        running = [
            estimate_full_seconds(trial) - trial.seconds for trial in trials if trial.state == "running"
        ]
        mean_seconds = sum(durations) / len(durations) if durations else self.estimate_trial_seconds()
        unstarted_seconds = (
            max(0, self._count_remaining_configurations()) * mean_seconds if mean_seconds else 0
        )
        return max([*running, (sum(running) + unstarted_seconds) / slot_count])

    def _get_history(self) -> list[TrialProgress]:
        return self._progress_cache.get_history(self.get_trials("search"))

    def _get_budget(self) -> TrialBudget:
        settled_count = self.run.manifest.settled_trial_counts.get(str(self.fraction), 0)
        return TrialBudget(self.space.budget, self.get_trials(), settled_count)

    def _count_remaining_configurations(self) -> float:
        return 0 if self._is_space_exhausted else self._get_budget().remaining_configurations

    def _is_exploration_finished(self) -> bool:
        return self.is_out_of_time or self._count_remaining_configurations() <= 0
