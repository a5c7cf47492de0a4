"""Builds the summary at the top of the report."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from ..comparisons import build_nontrivial_comparisons, format_cell_label, get_references, get_test_scores
from ..formatting import format_duration, format_value
from ..run import Run
from ..schema import Trial
from ..selection import get_default_trials
from ..statistics import ConfidenceInterval
from ..tables import format_example_counts, format_interval, format_score
from .analysis import RunAnalysis


@dataclass(frozen=True)
class Statistic:
    """One headline value and its explanation."""

    name: str
    value: str
    detail: str


@dataclass(frozen=True)
class Summary:
    """The main result of a run, as display text."""

    headline: str
    statistics: list[Statistic]
    notes: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    """The searched values of the best configuration."""


def build_summary(analysis: RunAnalysis) -> Summary:
    """Summarize the search or study of `analysis`, whether or not it is finished."""
    return _summarize_study(analysis) if analysis.is_study else _summarize_search(analysis)


def _describe_interval(interval: ConfidenceInterval | None, sign: str = "") -> str:
    if interval is None:
        return "no interval: the predictions cannot be read"
    scope = "seeds and test examples" if interval.covers_seeds else "test examples only (one seed)"
    return f"95% interval {format_interval(interval, sign)}, over {scope}"


def _get_total_seconds(trial: Trial) -> float:
    return trial.seconds + (trial.test or {}).get("seconds", 0)


def _summarize_cost(run: Run) -> Statistic:
    gpu_fraction = run.manifest.space["resources"]["gpu"] or 1
    if gpu_seconds := sum(_get_total_seconds(trial) * trial.gpu_count for trial in run.trials) * gpu_fraction:
        compute_time = f"{format_duration(gpu_seconds)} of GPU time"
    else:
        compute_time = f"{format_duration(sum(map(_get_total_seconds, run.trials)))} of trial time on CPUs"
    state_counts = Counter(run.get_trial_state(trial) for trial in run.trials)
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(state_counts.items()))
    return Statistic("Cost", format_duration(run.elapsed_seconds), f"{compute_time}; {states or 'no trials'}")


def _summarize_test_score(analysis: RunAnalysis) -> Statistic:
    scores = get_test_scores(analysis.primary_trials)
    name = f"Test F, mean of {len(scores)} seeds" if len(scores) > 1 else "Test F"
    interval = analysis.estimator.estimate_score(analysis.primary_trials)
    return Statistic(name, str(format_score(fmean(scores))), _describe_interval(interval))


def _summarize_gain(analysis: RunAnalysis) -> Statistic:
    name, trials = "Gain over the defaults", analysis.primary_trials
    default_trials = get_default_trials(analysis.run, analysis.primary_fraction)
    if analysis.is_default_best(analysis.primary_fraction):
        return Statistic(name, "none", "no configuration beat the default settings on dev")
    if interval := analysis.estimator.estimate_difference(trials, default_trials):
        value = str(format_score(interval.value, "+"))
        return Statistic(f"{name}: {interval.verdict}", value, _describe_interval(interval, "+"))
    if default_scores := get_test_scores(default_trials):
        gain = fmean(get_test_scores(trials)) - fmean(default_scores)
        return Statistic(name, str(format_score(gain, "+")), _describe_interval(None))
    return Statistic(name, "unknown", "the default settings have no test score")


def _summarize_search(analysis: RunAnalysis) -> Summary:
    run, fraction, best_trial = analysis.run, analysis.primary_fraction, analysis.best_trial
    cost = _summarize_cost(run)
    if not (trials := analysis.primary_trials):
        return Summary("No trial has a dev score yet.", [cost])
    trial_number, sample_size = trials[0].configuration, run.format_sample_size(fraction, "the data")
    settings = {name: format_value(value) for name, value in trials[0].params.items()}
    dev_score = Statistic(
        f"Dev {run.metric}",
        str(format_score(fmean(trial.value or 0 for trial in trials))),
        f"{format_example_counts(trials)} examples",
    )
    if str(fraction) not in run.manifest.winners or not best_trial:
        headline = f"Trial {trial_number} is the best so far at {sample_size}."
        note = "This search is not finished. Test is scored only once the winner has been chosen."
        return Summary(headline, [dev_score, cost], [note], settings)
    test_score, notes = _summarize_test_score(analysis), []
    if len(trials) > 1:
        notes.append(
            f"An export contains trial {best_trial.number}, the best seed on dev. "
            f"Its own test F is {format_score(get_test_scores([best_trial])[0])}."
        )
    outcome = (
        "The default settings win" if analysis.is_default_best(fraction) else f"Trial {trial_number} wins"
    )
    headline = f"{outcome} at {sample_size}, with test F {test_score.value}."
    return Summary(headline, [test_score, _summarize_gain(analysis), dev_score, cost], notes, settings)


def _summarize_verdicts(analysis: RunAnalysis) -> tuple[Counter[str], list[str]]:
    """Return the number of cells with each verdict, and one note per comparison."""
    verdict_counts, notes = Counter[str](), []
    for comparison in build_nontrivial_comparisons(analysis.run):
        labels_by_verdict: dict[str, list[str]] = {}
        for result in comparison.results:
            if interval := comparison.estimate_difference(result, analysis.estimator):
                labels_by_verdict.setdefault(interval.verdict, []).append(format_cell_label(result.cell))
                verdict_counts[interval.verdict] += 1
        if labels_by_verdict:
            sample_size, reference = (
                analysis.run.format_sample_size(comparison.fraction),
                comparison.reference.cell,
            )
            verdicts = " ".join(
                f"{verdict.capitalize()}: {', '.join(labels)}."
                for verdict, labels in sorted(labels_by_verdict.items())
            )
            notes.append(f"At {sample_size}, against {reference.variant}. {verdicts}")
    return verdict_counts, notes


def _summarize_study(analysis: RunAnalysis) -> Summary:
    run, fraction, notes = analysis.run, analysis.primary_fraction, []
    expected_count = len({key for cell in run.manifest.cells for key in cell.replicate_ids})
    tested_count = len(
        {trial.number for _, trials in run.get_cell_trials() for trial in trials if trial.test}
    )
    if tested_count < expected_count:
        notes.append(
            f"This study is not finished: {tested_count} of {expected_count} trials have a test score."
        )
    if not analysis.best_trial:
        return Summary("There is nothing to compare with yet.", [_summarize_cost(run)], notes)
    verdict_counts, verdict_notes = _summarize_verdicts(analysis)
    test_score, (cell, trials) = _summarize_test_score(analysis), get_references(run)[fraction]
    statistics = [test_score]
    if verdict_counts:
        value = f"{verdict_counts['better'] + verdict_counts['worse']} of {verdict_counts.total()}"
        detail = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdict_counts.items()))
        statistics.append(Statistic("Differences beyond noise", value, detail))
    statistics.append(
        Statistic("Data", run.format_sample_size(fraction), f"{format_example_counts(trials)} examples")
    )
    headline = (
        f"At {run.format_sample_size(fraction, 'the data')}, {cell.variant} has test F {test_score.value}."
    )
    return Summary(headline, [*statistics, _summarize_cost(run)], notes + verdict_notes)
