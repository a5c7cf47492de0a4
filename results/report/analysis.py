"""Selects the trials that a report describes."""

from functools import cached_property

from ..comparisons import get_references, get_test_scores
from ..run import Run
from ..schema import Trial
from ..selection import get_default_trials, rank_configurations, rank_trials
from ..statistics import IntervalEstimator
from .error_analysis import ErrorAnalysis, analyse_errors


class RunAnalysis:
    """The values that the summary and the sections of the report of `run` share.

    Attributes:
        top_trials: By fraction, one trial per seed of a search's winner or of a study's reference variant.
        primary_fraction: The largest fraction with a test score or, without one, with any trials.
        best_trial: The tested top trial with the best dev score at `primary_fraction`.
    """

    def __init__(self, run: Run):
        self.run, self.estimator, self.is_study = run, IntervalEstimator(run), bool(run.manifest.cells)
        self.top_trials: dict[float, list[Trial]] = (
            {fraction: result.trials for fraction, result in get_references(run).items()}
            if self.is_study
            else {fraction: next(iter(rank_configurations(run, fraction)), []) for fraction in run.fractions}
        )
        self.primary_fraction = max(
            (bool(get_test_scores(trials)), bool(trials), fraction)
            for fraction, trials in self.top_trials.items()
        )[-1]
        tested_trials = [trial for trial in self.primary_trials if trial.test]
        self.best_trial = next(iter(rank_trials(tested_trials)), None)

    @property
    def primary_trials(self) -> list[Trial]:
        """The top trials at `primary_fraction`."""
        return self.top_trials[self.primary_fraction]

    @cached_property
    def errors(self) -> ErrorAnalysis | None:
        """The error analysis of `best_trial`, or None without readable predictions."""
        return analyse_errors(self.run, self.best_trial) if self.best_trial else None

    def is_default_best(self, fraction: float) -> bool:
        """Return whether the default configuration ranks first at `fraction` of a search."""
        return self.top_trials[fraction][:1] == get_default_trials(self.run, fraction)[:1]

    def format_title(self, title: str, fraction: float) -> str:
        """Return `title`, followed by `fraction` if the run has several."""
        return (
            f"{title} at {self.run.format_sample_size(fraction, 'the data')}"
            if len(self.top_trials) > 1
            else title
        )
