"""Runs a search policy on looked-up curves, through the real driver and the simulated backend."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from knntune.results.run import Run
from knntune.results.schema import Manifest, Trial, TrialState
from knntune.results.trial_store import InMemoryTrialStore
from knntune.search.backends.simulated import SimulatedBackend
from knntune.search.driver import Driver
from knntune.search.experiments.base import Experiment, SchedulingContext
from knntune.search.experiments.progress import ProgressCache
from knntune.search.policies import SearchPolicy
from knntune.search.samplers.base import SamplingProblem
from knntune.search.schedulers.base import TrialProgress
from knntune.spaces.settings import Params, Settings
from knntune.trainables.job import Job, Report

PATIENCE = Settings.patience
METRIC = "score"
CurveLookup = Callable[[Params], tuple[Params, Sequence[float]]]
"""Maps a suggestion to the configuration that is run and its complete curve."""

# The driver logs every report, and a benchmark simulates millions.
logging.getLogger(Driver.__module__).setLevel(logging.WARNING)


@dataclass(frozen=True)
class SimulationOptions:
    """The conditions of a simulated search. The replay command's options of the same names describe them."""

    workers: int = 1
    resume_cost: int = 0
    protect_first: bool = False
    patience: int = PATIENCE


def apply_early_stopping(curve: Sequence[float], patience: int = PATIENCE) -> Sequence[float]:
    """Return the prefix of `curve` that a trainer with `patience` completes."""
    best_index = 0
    for index, score in enumerate(curve):
        best_index = index if score > curve[best_index] else best_index
        if index - best_index >= patience:
            return curve[: index + 1]
    return curve


class SimulatedSearch(Experiment):
    """Up to `trial_budget` trials under `policy`. Each point of a curve costs one worker one second.

    The ranges of `problem` belong to no task, so there are no default settings, reruns or test scores.
    """

    def __init__(
        self,
        policy: SearchPolicy,
        problem: SamplingProblem,
        lookup_curve: CurveLookup,
        trial_budget: int,
        options: SimulationOptions,
    ):
        super().__init__(
            Run(Path(), Manifest("search", "", "", 0.0, {"metric": METRIC}, {}, None, {}, {}), [])
        )
        self.trial_budget = trial_budget
        self._sampler, self._scheduler = policy.create_sampler(problem), policy.scheduler
        self._lookup_curve, self._patience = lookup_curve, options.patience
        self._curves: list[Sequence[float]] = []
        self._progress_cache = ProgressCache(METRIC, 1, options.protect_first)
        self._backend = backend = SimulatedBackend(self._build_reports, options.workers, options.resume_cost)
        self._driver = Driver(self, InMemoryTrialStore(self.run), backend.get_time, backend.get_slot_count)

    @property
    def trials(self) -> list[TrialProgress]:
        """The current progress of every trial."""
        return self._progress_cache.get_history(self.run.trials)

    @property
    def cost(self) -> int:
        """The points that have been trained, plus the cost of the resumptions."""
        return round(self._backend.busy_seconds)

    def iterate_scores(self) -> Iterator[float]:
        """Run the search, and yield each score as it is reported."""
        while report := self._backend.deliver_next_result(self._driver):
            yield report.metrics[METRIC]

    def run_to_completion(self) -> Self:
        """Run the rest of the search, and return it."""
        self._backend.run_jobs(self._driver)
        return self

    def suggest_trial(self, context: SchedulingContext) -> Trial | None:
        if progress := self._get_trial_to_resume():
            return self.run.trials[progress.number]
        if self._is_budget_spent():
            return None
        number = len(self.run.trials)
        if (suggestion := self._sampler.suggest_params(self.trials)) is None:
            self.trial_budget = number
            return self.suggest_trial(context)
        params, curve = self._lookup_curve(suggestion)
        self._curves.append(apply_early_stopping(curve, self._patience))
        return Trial(number, "search", 1.0, 0, params, params, "", {}, number)

    def on_trial_result(self, trial: Trial, context: SchedulingContext) -> TrialState:
        trials, is_finished = self.trials, self._is_budget_spent()
        return self._scheduler.on_trial_result(trials[trial.number], trials, exploration_finished=is_finished)

    def get_trials_to_prune(self) -> list[Trial]:
        is_idle = all(trial.state != "running" for trial in self.run.trials)
        if is_idle and self._is_budget_spent() and not self._get_trial_to_resume():
            return [trial for trial in self.run.trials if trial.state == "paused"]
        rejected = self._scheduler.get_trials_to_prune(
            self.trials, exploration_finished=self._is_budget_spent()
        )
        return [self.run.trials[progress.number] for progress in rejected]

    def _is_budget_spent(self) -> bool:
        return len(self.run.trials) >= self.trial_budget

    def _get_trial_to_resume(self) -> TrialProgress | None:
        return self._scheduler.get_trial_to_resume(self.trials, exploration_finished=self._is_budget_spent())

    def _build_reports(self, job: Job) -> Iterator[Report]:
        curve, best_score = self._curves[job.trial_number], float("-inf")
        for step, score in enumerate(curve, 1):
            yield Report(step, 1.0, {METRIC: score}, improved=score > best_score, finished=step == len(curve))
            best_score = max(best_score, score)
