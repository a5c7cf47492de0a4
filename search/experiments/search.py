"""A search: one `FractionSearch` for each data fraction, under one time budget."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from ...results.run import Run
from ...results.schema import Trial, TrialState
from ...results.selection import get_default_trials, rank_configurations, select_winner
from ...spaces.errors import InputError
from ..dataset_cache import DatasetCache
from ..schedulers.base import TrialProgress
from .base import Experiment, SchedulingContext, WinnerSelection, build_trial
from .estimates import estimate_full_seconds, estimate_interval_seconds
from .fraction_search import FractionSearch
from .progress import build_progress


def build_prior(run: Run, task: str) -> list[TrialProgress]:
    """Returns the search trials of `run` at its largest fraction, for a warm start.

    Raises:
        InputError: `run` is not a search of `task` with a scored trial.
    """
    trials = [trial for trial in run.trials if trial.role == "search" and trial.fraction == run.fractions[-1]]
    if run.task != task or not any(trial.has_score for trial in trials):
        message = f"it holds no scored trial of a {task} search"
        raise InputError(message, parameter="warm_start", value=run.directory)
    return [build_progress(trial, run.metric, int(trial.settings["eval_every"] or 1)) for trial in trials]


class Search(Experiment):
    """Explores the space of `datasets`, confirms a winner for each fraction, and only then tests."""

    def __init__(self, run: Run, datasets: DatasetCache, prior: Sequence[TrialProgress] = ()):
        super().__init__(run)
        self._datasets, self._space = datasets, datasets.space
        self._searches = {
            fraction: FractionSearch(
                run, self._space, fraction, len(datasets.get_dataset(fraction).train), prior
            )
            for fraction in self._space.fractions
        }

    def suggest_trial(self, context: SchedulingContext) -> Trial | None:
        return self._suggest_search_trial(context) or self._suggest_rerun(context)

    def on_trial_result(self, trial: Trial, context: SchedulingContext) -> TrialState:
        """Pauses `trial` at the time limit, once any trial has a score. A larger budget resumes it."""
        search = self._searches[trial.fraction]
        if trial.role == "rerun":
            return "running"
        is_out_of_time = estimate_interval_seconds(trial) >= self._get_exploration_seconds(context)
        return "paused" if is_out_of_time and search.get_finalists() else search.on_trial_result(trial)

    def get_trials_to_prune(self) -> list[Trial]:
        return [trial for search in self._searches.values() for trial in search.get_trials_to_prune()]

    def select_winners(self) -> WinnerSelection:
        searches = {str(fraction): search for fraction, search in self._searches.items()}
        scores = {fraction: search.get_configuration_scores() for fraction, search in searches.items()}
        return WinnerSelection(
            winners={fraction: select_winner(scores[fraction]) for fraction in scores if scores[fraction]},
            trial_counts={fraction: len(search.get_trials()) for fraction, search in searches.items()},
        )

    def get_trials_to_test(self, is_training_finished: bool) -> list[Trial]:
        """Returns the untested trials of the committed winners and of the defaults."""
        fractions = map(float, self.run.manifest.winners if is_training_finished else ())
        return [
            trial
            for fraction in fractions
            for trial in rank_configurations(self.run, fraction)[0] + get_default_trials(self.run, fraction)
            if trial.test is None
        ]

    def get_retained_trial_numbers(self) -> set[int]:
        return set().union(*(search.get_retained_trial_numbers() for search in self._searches.values()))

    def estimate_remaining_seconds(self, context: SchedulingContext) -> float | None:
        seconds = sum(
            search.estimate_exploration_seconds(context.slot_count)
            + search.estimate_closing_seconds(context.slot_count)
            for search in self._searches.values()
        )
        return max(0.0, min(seconds, self._get_budget_seconds(context))) if seconds else None

    def _suggest_search_trial(self, context: SchedulingContext) -> Trial | None:
        available_seconds = self._get_exploration_seconds(context)
        for search in sorted(self._searches.values(), key=lambda search: len(search.get_trials())):
            has_trials = bool(search.get_trials())
            search.is_out_of_time = has_trials and search.estimate_trial_seconds() >= available_seconds
            params = (
                None if search.is_out_of_time or search.get_trial_to_resume() else search.suggest_params()
            )
            if params is not None:
                settings = self._space.build_settings(params)
                return build_trial(self.run, self._datasets, "search", settings, params, search.fraction)
            # An exhausted space ends the exploration, which can make another trial eligible.
            trial = search.get_trial_to_resume()
            if trial and estimate_interval_seconds(trial) < available_seconds:
                return trial
        return None

    def _suggest_rerun(self, context: SchedulingContext) -> Trial | None:
        searches = self._searches.values()
        testing_seconds = sum(search.estimate_testing_seconds(context.slot_count) for search in searches)
        for search in searches:
            original = search.get_trial_to_rerun()
            if (
                original
                and estimate_full_seconds(original) < self._get_budget_seconds(context) - testing_seconds
            ):
                settings = self._space.build_settings(original.params)
                seed_offset = sum(trial.configuration == original.number for trial in search.get_trials())
                return build_trial(
                    self.run,
                    self._datasets,
                    "rerun",
                    replace(settings, seed=settings.seed + seed_offset),
                    original.params,
                    original.fraction,
                    configuration=original.number,
                )
        return None

    def _get_budget_seconds(self, context: SchedulingContext) -> float:
        """Returns the unspent part of `budget.hours`."""
        return (self._space.budget.hours or inf) * 3600 - context.elapsed_seconds

    def _get_exploration_seconds(self, context: SchedulingContext) -> float:
        """Returns the unspent part of `budget.hours` that reruns and testing do not need."""
        if not self._space.budget.hours:
            return inf
        searches = self._searches.values()
        closing_seconds = sum(search.estimate_closing_seconds(context.slot_count) for search in searches)
        return self._get_budget_seconds(context) - closing_seconds
