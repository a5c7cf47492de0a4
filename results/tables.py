"""The table type, its numeric fields, and the tables of a study. Scores are in points, 0 to 100."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from .comparisons import (
    CellResult,
    Comparison,
    build_ablations,
    build_nontrivial_comparisons,
    get_references,
    get_test_scores,
)
from .formatting import format_percent, format_value
from .run import Run
from .schema import Trial
from .statistics import ConfidenceInterval, IntervalEstimator
from .status import SCORE_NAMES

ONE_SEED_NOTE = "With one seed, an interval covers the test examples only: retraining may fall outside it."
TWO_SEEDS_NOTE = "Two seeds give wide intervals; a third narrows them substantially."


@dataclass(frozen=True)
class NumericField:
    """A table field with display text and unrounded values."""

    text: str
    values: dict[str, float] = field(default_factory=dict)
    """The values by the suffix of their CSV column name. The main value has the suffix ""."""

    def __str__(self) -> str:
        return self.text


Field = str | int | NumericField
EMPTY_FIELD = NumericField("")


@dataclass(frozen=True)
class Table:
    """A table that is independent of any output format."""

    name: str
    """The stem of its file names."""
    title: str
    columns: list[str]
    rows: list[list[Field]]
    note: str = ""


def format_score(score: float | None, sign: str = "") -> NumericField:
    """Format a `score` in 0…1 as points. `sign` is the sign option of a format specification."""
    if score is None:
        return EMPTY_FIELD
    return NumericField(f"{score * 100:{sign}.1f}", {"": score * 100})


def format_mean_and_sd(scores: Sequence[float]) -> NumericField:
    """Format `scores` in 0…1 as `mean±sd` in points. A single score has no standard deviation."""
    if len(scores) < 2:
        return format_score(next(iter(scores), None))
    mean, sd = fmean(scores) * 100, stdev(scores) * 100
    return NumericField(f"{mean:.1f}±{sd:.1f}", {"": mean, " sd": sd})


def format_interval(interval: ConfidenceInterval | None, sign: str = "") -> NumericField:
    """Format the bounds of `interval` as `[low, high]` in points. `sign` is as in `format_score`."""
    if interval is None:
        return EMPTY_FIELD
    text = f"[{format_score(interval.low, sign)}, {format_score(interval.high, sign)}]"
    return NumericField(text, {" low": interval.low * 100, " high": interval.high * 100})


def format_difference(difference: ConfidenceInterval | None) -> list[Field]:
    """Format `difference` as two fields: its signed value and its bounds."""
    if difference is None:
        return [EMPTY_FIELD, EMPTY_FIELD]
    return [format_score(difference.value, "+"), format_interval(difference, "+")]


def format_example_count(trials: Sequence[Trial], split: str) -> NumericField:
    """Format the size of `split` in `trials`, as a range if it differs between their data seeds."""
    if not (counts := [trial.counts[split] for trial in trials]):
        return EMPTY_FIELD
    text = "–".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    return NumericField(text, {"": fmean(counts)})


def format_example_counts(trials: Sequence[Trial]) -> str:
    """Format the sizes of all splits in `trials`: `80 train, 100 dev, 600 test`."""
    return ", ".join(f"{format_example_count(trials, split)} {split}" for split in ("train", "dev", "test"))


def _format_test_scores(trials: Sequence[Trial]) -> list[Field]:
    return [format_mean_and_sd(get_test_scores(trials, score_name)) for score_name in SCORE_NAMES]


def _get_incomplete_marker(result: CellResult) -> str:
    return "" if result.is_complete else "*"


def build_fraction_table(
    trials_by_fraction: dict[float, list[Trial]], subject: str, estimator: IntervalEstimator
) -> Table:
    """Build the paper's Table 1: the test scores of one configuration at each fraction.

    Args:
        trials_by_fraction: The configuration's trials, one per seed.
        subject: The configuration's name in the title.
        estimator: Computes the interval of F.
    """
    rows: list[list[Field]] = [
        [
            estimator.run.format_sample_size(fraction),
            *(format_example_count(trials, split) for split in ("train", "dev")),
            len(get_test_scores(trials)),
            *_format_test_scores(trials),
            format_interval(estimator.estimate_score(trials)),
        ]
        for fraction, trials in trials_by_fraction.items()
    ]
    note = "Mean±sd over seeds"
    if all_trials := [trial for trials in trials_by_fraction.values() for trial in trials]:
        note += f", on {format_example_count(all_trials, 'test')} test examples"
    note += "."
    if any(len(get_test_scores(trials)) == 1 for trials in trials_by_fraction.values()):
        note += f" {ONE_SEED_NOTE}"
    columns = ["fraction", "train", "dev", "seeds", "P", "R", "F", "95% interval"]
    return Table("fractions", f"Test scores of {subject}, by fraction", columns, rows, note)


def _build_variant_table(ablations: list[Comparison]) -> Table:
    fields_by_variant: dict[str, list[Field]] = {}
    for index, ablation in enumerate(ablations):
        for result in ablation.results:
            score = format_mean_and_sd(get_test_scores(result.trials))
            fields = fields_by_variant.setdefault(result.cell.variant, [EMPTY_FIELD] * len(ablations))
            fields[index] = NumericField(score.text + _get_incomplete_marker(result), score.values)
    for split in ("train", "dev"):
        fields_by_variant[f"({split} examples)"] = [
            format_example_count(ablation.reference.trials, split) for ablation in ablations
        ]
    is_complete = all(result.is_complete for ablation in ablations for result in ablation.results)
    return Table(
        "variants",
        "Test F by variant and fraction",
        ["variant", *(format_percent(ablation.fraction) for ablation in ablations)],
        [[variant, *fields] for variant, fields in fields_by_variant.items()],
        "Mean±sd over seeds." + ("" if is_complete else " * Some seeds have no test score yet."),
    )


def _build_comparison_note(comparison: Comparison, has_one_seed_interval: bool) -> str:
    reference, setting = comparison.reference, comparison.swept_setting
    reference_name, seed_count = reference.cell.variant, len(reference.cell.replicate_ids)
    if setting and reference.trials:
        reference_name += f" ({setting}={format_value(reference.trials[0].settings[setting])})"
    design = f"{seed_count} {'seeds' if seed_count > 1 else 'seed'}"
    if trials := [trial for result in comparison.results for trial in result.trials]:
        design += f"; {format_example_counts(trials)} examples"
    sentences = [
        f"{design}.",
        f"diff is F minus that of {reference_name}; it is within noise when its paired interval contains 0.",
    ]
    if has_one_seed_interval:
        sentences.append(ONE_SEED_NOTE)
    if seed_count == 2:
        sentences.append(TWO_SEEDS_NOTE)
    if incomplete := [result for result in comparison.results if not result.is_complete]:
        counts = ", ".join(f"{cell.name} {len(get_test_scores(trials))}" for cell, trials in incomplete)
        sentences.append(f"* Seeds tested so far: {counts}. A diff uses the seeds that both sides have.")
    return " ".join(sentences)


def build_comparison_table(comparison: Comparison, estimator: IntervalEstimator) -> Table:
    """Build the paper's Table 2, or the data of its Figure 2, from `comparison` and `estimator`."""
    rows: list[list[Field]] = []
    has_one_seed_interval = False
    for result in comparison.results:
        cell, difference = result.cell, comparison.estimate_difference(result, estimator)
        has_one_seed_interval |= difference is not None and not difference.covers_seeds
        label = format_value(cell.sweep[1]) if cell.sweep else cell.variant
        rows.append(
            [
                label + _get_incomplete_marker(result),
                *_format_test_scores(result.trials),
                *format_difference(difference),
                comparison.get_verdict(result, difference),
            ]
        )
    setting = comparison.swept_setting
    title = f"Sweep of {setting}" if setting else "Ablations"
    name = f"sweep-{setting}-{comparison.reference.cell.variant}" if setting else "ablations"
    return Table(
        f"{name}-{comparison.fraction:g}",
        f"{title} at {estimator.run.format_sample_size(comparison.fraction, 'the data')}",
        [setting or "variant", "P", "R", "F", "diff", "95% interval", "verdict"],
        rows,
        _build_comparison_note(comparison, has_one_seed_interval),
    )


def build_overview_tables(run: Run, estimator: IntervalEstimator) -> list[Table]:
    """Build the tables by fraction of the study `run`, with intervals from `estimator`.

    The first covers the reference variant. With several fractions and variants, a second covers all variants.
    """
    references, ablations = get_references(run), build_ablations(run)
    subject = " or ".join(dict.fromkeys(result.cell.variant for result in references.values()))
    trials_by_fraction = {fraction: result.trials for fraction, result in references.items()}
    tables = [build_fraction_table(trials_by_fraction, subject, estimator)]
    if len(ablations) > 1 and any(len(ablation.results) > 1 for ablation in ablations):
        tables.append(_build_variant_table(ablations))
    return tables


def build_study_tables(run: Run) -> list[Table]:
    """Build all tables of the study `run`: by fraction, then ablations, then sweeps."""
    estimator = IntervalEstimator(run)
    return build_overview_tables(run, estimator) + [
        build_comparison_table(comparison, estimator) for comparison in build_nontrivial_comparisons(run)
    ]
