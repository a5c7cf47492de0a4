"""Builds the tables and figures of a run in display order, for the report and for MLflow's artifacts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ...spaces.ranges import Choice, Range, deserialize_range
from ..comparisons import (
    Comparison,
    build_ablations,
    build_nontrivial_comparisons,
    get_references,
    get_test_scores,
)
from ..formatting import format_value
from ..schema import Trial
from ..selection import get_default_trials, rank_configurations
from ..tables import (
    ONE_SEED_NOTE,
    Field,
    Table,
    build_comparison_table,
    build_fraction_table,
    build_overview_tables,
    format_difference,
    format_mean_and_sd,
    format_score,
)
from . import figures
from .analysis import RunAnalysis
from .figures import Chart, TrialsByFraction
from .importance import MIN_TRIAL_COUNT, compute_importances

MAX_CONFIGURATIONS = 10
SEED_MARKER_NOTE = "Small dots are single seeds."

Block = Table | Chart


@dataclass(frozen=True)
class Section:
    """A titled group of tables and figures."""

    title: str
    blocks: list[Block]
    fraction: float | None = None
    """Set if the report has one such section per fraction."""


def build_sections(analysis: RunAnalysis) -> list[Section]:
    """Return the non-empty sections for the run of `analysis`. Figures are not rendered yet."""
    sections = list(
        _build_study_sections(analysis) if analysis.is_study else _build_search_sections(analysis)
    )
    sections.append(Section("Scores and labels", _build_score_blocks(analysis)))
    return [section for section in sections if section.blocks]


def _build_search_sections(analysis: RunAnalysis) -> Iterator[Section]:
    run = analysis.run
    top_trials = {fraction: trials for fraction, trials in analysis.top_trials.items() if trials}
    if any(map(get_test_scores, top_trials.values())):
        default_trials = {fraction: get_default_trials(run, fraction) for fraction in top_trials}
        blocks: list[Block] = [
            build_fraction_table(top_trials, "the winner", analysis.estimator),
            _build_gain_table(analysis),
            *_build_fraction_charts(analysis, {"winner": top_trials, "defaults": default_trials}),
        ]
        yield Section("Test F", blocks)
    for fraction in reversed(top_trials):
        configurations = rank_configurations(run, fraction)
        trials = [trial for replicates in configurations for trial in replicates if trial.role == "search"]
        highlighted = {f"trial {configurations[0][0].configuration}": configurations[0]}
        if not analysis.is_default_best(fraction):
            highlighted["defaults"] = get_default_trials(run, fraction)
        blocks = [
            Chart(
                f"progress-{fraction:g}",
                "Progress over time",
                "Each configuration's best dev score, at the time when it last trained.",
                partial(figures.plot_progress, trials, run.metric),
            ),
            _build_learning_curve_chart(analysis, fraction, highlighted, trials),
            _build_configuration_table(analysis, fraction, configurations),
        ]
        yield Section(analysis.format_title("Search", fraction), blocks, fraction)
        blocks = _build_setting_blocks(analysis, fraction, trials)
        yield Section(analysis.format_title("Settings", fraction), blocks, fraction)


def _build_fraction_charts(analysis: RunAnalysis, series: dict[str, TrialsByFraction]) -> list[Block]:
    has_scores = any(get_test_scores(trials) for groups in series.values() for trials in groups.values())
    if len(analysis.top_trials) < 2 or not has_scores:
        return []
    return [
        Chart("fractions", "Test F by fraction", SEED_MARKER_NOTE, partial(figures.plot_fractions, series))
    ]


def _build_learning_curve_chart(
    analysis: RunAnalysis, fraction: float, highlighted: dict[str, list[Trial]], other_trials: list[Trial]
) -> Chart:
    return Chart(
        f"curves-{fraction:g}",
        analysis.format_title("Learning curves", fraction),
        "A line for each seed.",
        partial(figures.plot_learning_curves, highlighted, other_trials, analysis.run.metric),
    )


def _build_gain_table(analysis: RunAnalysis) -> Table:
    rows: list[list[Field]] = []
    has_one_seed_interval = False
    for fraction, trials in analysis.top_trials.items():
        default_trials = get_default_trials(analysis.run, fraction)
        if analysis.is_default_best(fraction):
            gain, verdict = None, "defaults won" if get_test_scores(trials) else ""
        else:
            gain = analysis.estimator.estimate_difference(trials, default_trials)
            verdict = gain.verdict if gain else ""
        has_one_seed_interval |= gain is not None and not gain.covers_seeds
        scores, sample_size = get_test_scores(default_trials), analysis.run.format_sample_size(fraction)
        rows.append([sample_size, format_mean_and_sd(scores), len(scores), *format_difference(gain), verdict])
    note = "A gain is within noise when its interval contains 0."
    return Table(
        "gain",
        "The winner's gain over the default settings",
        ["fraction", "defaults' F", "seeds", "gain", "95% interval", "verdict"],
        rows,
        f"{note} {ONE_SEED_NOTE}" if has_one_seed_interval else note,
    )


def _build_configuration_table(
    analysis: RunAnalysis, fraction: float, configurations: list[list[Trial]]
) -> Table:
    setting_names = list(analysis.run.manifest.space["search"])
    rows: list[list[Field]] = [
        [
            replicates[0].configuration,
            format_mean_and_sd([trial.value or 0.0 for trial in replicates]),
            len(replicates),
            *(format_value(replicates[0].settings[name]) for name in setting_names),
        ]
        for replicates in configurations[:MAX_CONFIGURATIONS]
    ]
    columns = ["trial", f"dev {analysis.run.metric}", "seeds", *setting_names]
    note = "Mean±sd over seeds. The best of many dev scores is biased upward, so expect a lower test score."
    return Table(f"configurations-{fraction:g}", "The best configurations", columns, rows, note)


def _format_range(value_range: Range) -> str:
    if isinstance(value_range, Choice):
        return ", ".join(map(format_value, value_range.values))
    return f"{format_value(value_range.low)} to {format_value(value_range.high)}"


def _build_setting_blocks(analysis: RunAnalysis, fraction: float, trials: list[Trial]) -> list[Block]:
    """Build the importance table and the plots by setting. `trials` starts with the best configuration."""
    stored_ranges, metric = analysis.run.manifest.space["search"], analysis.run.metric
    if not stored_ranges or len(trials) < 2:
        return []
    importances, winner = compute_importances(trials), trials[0]
    default_trial = next(trial for trial in analysis.run.trials if trial.fraction == fraction)
    ranges = {name: deserialize_range(stored_ranges[name]) for name in importances or stored_ranges}
    rows: list[list[Field]] = [
        [
            name,
            format_score(importances.get(name)),
            *(format_value(trial.settings[name]) for trial in (winner, default_trial)),
            _format_range(value_range),
        ]
        for name, value_range in ranges.items()
    ]
    note = (
        f"Importance is the percentage of the variance in {len(trials):,} configurations' ranks that "
        "only this setting predicts, on held-out trials. It is an estimate; a sweep measures the effect."
        if importances
        else f"Importance needs {MIN_TRIAL_COUNT} scored configurations, and there are {len(trials)}."
    )
    columns = ["setting", "importance", f"trial {winner.number}", "default", "searched"]
    return [
        Table(f"importance-{fraction:g}", "Hyperparameter importance", columns, rows, note),
        Chart(
            f"settings-{fraction:g}",
            "Dev score against each setting",
            "Blue trials finished, grey ones were stopped early, and orange ones are unfinished.",
            partial(figures.plot_slices, trials, ranges, metric),
            is_wide=True,
        ),
        Chart(
            f"parallel-{fraction:g}",
            "Parallel coordinates",
            "A line for each configuration.",
            partial(figures.plot_parallel_coordinates, trials, winner, ranges, metric),
            is_wide=True,
        ),
    ]


def _build_study_sections(analysis: RunAnalysis) -> Iterator[Section]:
    run = analysis.run
    series: dict[str, TrialsByFraction] = {}
    learning_curves: list[Block] = []
    for ablation in build_ablations(run):
        trials_by_variant = {cell.variant: trials for cell, trials in ablation.results}
        for variant, trials in trials_by_variant.items():
            series.setdefault(variant, {})[ablation.fraction] = trials
        if any(trial.has_score for trials in trials_by_variant.values() for trial in trials):
            chart = _build_learning_curve_chart(analysis, ablation.fraction, trials_by_variant, [])
            learning_curves.append(chart)
    tables = build_overview_tables(run, analysis.estimator)
    yield Section("Fractions", [*tables, *_build_fraction_charts(analysis, series)])
    ablations, sweeps = Section("Ablations", []), Section("Sweeps", [])
    for comparison in build_nontrivial_comparisons(run):
        section = sweeps if comparison.swept_setting else ablations
        section.blocks.extend(_build_comparison_blocks(analysis, comparison))
    yield from (ablations, sweeps, Section("Learning curves", learning_curves))


def _build_comparison_blocks(analysis: RunAnalysis, comparison: Comparison) -> Iterator[Block]:
    estimator, setting = analysis.estimator, comparison.swept_setting
    yield (table := build_comparison_table(comparison, estimator))
    if setting and any(get_test_scores(result.trials) for result in comparison.results):
        title = analysis.format_title(f"Test F against {setting}", comparison.fraction)
        yield Chart(table.name, title, SEED_MARKER_NOTE, partial(figures.plot_sweep, comparison))
    elif any(comparison.estimate_difference(result, estimator) for result in comparison.results):
        title = analysis.format_title("Differences", comparison.fraction)
        note = "Paired 95% intervals. Grey ones are inconclusive."
        yield Chart(table.name, title, note, partial(figures.plot_differences, comparison, estimator))


def _build_score_blocks(analysis: RunAnalysis) -> list[Block]:
    """Build the table of all test scores, including the task's baselines, and the per-label tables."""
    run, fraction, best_trial = analysis.run, analysis.primary_fraction, analysis.best_trial
    if not (best_trial and best_trial.test):
        return []
    score_names = [
        name for name in best_trial.test if "." not in name and name not in ("step", "seconds", "clock")
    ]
    top_name = get_references(run)[fraction].cell.variant if analysis.is_study else "winner"
    models = {top_name: (analysis.primary_trials, "")}
    if not analysis.is_study and not analysis.is_default_best(fraction):
        models["defaults"] = get_default_trials(run, fraction), ""
    for name in best_trial.test:
        if name.startswith("baselines."):
            models[f"{name.split('.')[1]} baseline"] = [best_trial], name.rpartition(".")[0] + "."
    rows: list[list[Field]] = [
        [model_name, *(format_mean_and_sd(get_test_scores(trials, prefix + name)) for name in score_names)]
        for model_name, (trials, prefix) in models.items()
    ]
    title = analysis.format_title("Every test score", fraction)
    blocks: list[Block] = [Table("scores", title, ["model", *score_names], rows, "Mean±sd over seeds.")]
    if analysis.errors:
        note = analysis.format_title(f"Of trial {best_trial.number}, the best seed on dev", fraction) + "."
        blocks += [analysis.errors.build_label_table(note), analysis.errors.build_confusion_table()]
    return blocks
