"""Draws the report's figures as SVG. Wraps Matplotlib without pyplot, so that any thread can draw.

Each `plot_*` function draws on its last parameter, an empty `figure`.
"""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import ceil
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...spaces.ranges import Choice, Range
from ...spaces.settings import Value
from ..comparisons import Comparison, get_test_scores
from ..formatting import format_percent, format_single_line, format_value
from ..schema import Trial
from ..selection import rank_trials
from ..statistics import Array, IntervalEstimator

TrialsByFraction = dict[float, list[Trial]]

BLACK, LIGHT_GREY, GREY = "#1d2530", "#e6e9ee", "#9aa4b2"
BLUE, ORANGE, RED = "#2458c5", "#d97a12", "#c23b3b"
SERIES_COLOURS = (BLUE, ORANGE, "#17927a", RED, "#8558c8", "#7c6144", "#d062a8", "#5c6775")
VERDICT_COLOURS = {"better": BLUE, "worse": RED}
STATE_STYLES = {
    "complete": ("finished", BLUE),
    "pruned": ("stopped early", GREY),
    "open": ("unfinished", ORANGE),
}
MAX_VECTOR_ELEMENTS = 300
"""Larger collections are rasterized, which limits the file size."""
RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "knntune",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": BLACK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": LIGHT_GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@dataclass(frozen=True)
class Chart:
    """A figure that is drawn on demand."""

    name: str
    """The stem of its file name."""
    title: str
    note: str
    draw: Callable[[Figure], None]
    is_wide: bool = False

    def render_svg(self) -> bytes:
        """Draw the figure and return it as a reproducible SVG document."""
        with rc_context(RC_PARAMS), warnings.catch_warnings():
            # The viewer renders the text with its own fonts, so glyphs that Matplotlib lacks do not matter.
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure((10.4 if self.is_wide else 5.2, 3.4), layout="constrained")
            self.draw(figure)
            buffer = io.BytesIO()
            figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        return buffer.getvalue()


def _format_label(value: Value, max_length: int = 22) -> str:
    """Truncate at the start, because model names and paths differ at the end."""
    text = format_single_line(format_value(value))
    return text if len(text) <= max_length else "…" + text[1 - max_length :]


def _format_legend_label(name: str) -> str:
    """Prefix a space, because Matplotlib hides legend labels that start with an underscore."""
    return " " + _format_label(name)


def _get_dev_scores(trials: Sequence[Trial]) -> Array:
    return np.array([100 * (trial.value or 0.0) for trial in trials])


def _add_legend(figure: Figure, column_count: int = 3) -> None:
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=column_count, columnspacing=1.2, handletextpad=0.4)


def _scatter_dev_scores(axes: Axes, trials: Sequence[Trial], x: Array, add_labels: bool = False) -> None:
    states = np.array([trial.state if trial.is_finished else "open" for trial in trials])
    scores, rasterized = _get_dev_scores(trials), len(trials) > MAX_VECTOR_ELEMENTS
    style: dict[str, Any] = {
        "ms": 2.5 if rasterized else 5,
        "mew": 0,
        "alpha": 0.75,
        "rasterized": rasterized,
    }
    for state, (label, colour) in reversed(STATE_STYLES.items()):
        if (mask := states == state).any():
            axes.plot(x[mask], scores[mask], "o", color=colour, label=label if add_labels else None, **style)


def _normalize_setting(
    trials: Sequence[Trial], name: str, value_range: Range
) -> tuple[Array, dict[float, str]]:
    """Return the [trials] positions of the setting `name` in 0…1, and the tick labels by position."""
    values = [trial.params[name] for trial in trials]
    if isinstance(value_range, Choice):
        levels = list(dict.fromkeys([*value_range.values, *values]))
        positions = dict(zip(levels, np.linspace(0, 1, len(levels)).tolist(), strict=True))
        ticks = {positions[level]: _format_label(level, 14) for level in levels[:: ceil(len(levels) / 6)]}
        return np.array([positions[value] for value in values]), ticks
    low, high = value_range.low, value_range.high
    midpoint = (low * high) ** 0.5 if value_range.log else (low + high) / 2
    tick_values = [low, round(midpoint) if isinstance(low, int) else float(f"{midpoint:.2g}"), high]
    coordinates = np.array([*tick_values, *values], float)
    if value_range.log:
        coordinates = np.log(coordinates)
    normalized = (coordinates - coordinates[0]) / (coordinates[2] - coordinates[0] or 1)
    return normalized[3:], dict(zip(normalized[:3].tolist(), map(_format_label, tick_values), strict=True))


def plot_progress(trials: Sequence[Trial], metric: str, figure: Figure) -> None:
    """Plot the dev `metric` of `trials` and its running maximum against wall-clock time."""
    trials = sorted(trials, key=lambda trial: trial.run_seconds)
    units = [
        (unit, seconds)
        for unit, seconds in (("hours", 3600), ("minutes", 60))
        if trials[-1].run_seconds >= 3 * seconds
    ]
    unit, seconds_per_unit = units[0] if units else ("seconds", 1)
    axes, times = figure.subplots(), np.array([trial.run_seconds for trial in trials]) / seconds_per_unit
    _scatter_dev_scores(axes, trials, times, add_labels=True)
    running_maximum = np.maximum.accumulate(_get_dev_scores(trials))
    axes.step(times, running_maximum, where="post", color=BLACK, lw=1.3, label="best so far")
    axes.set(xlabel=unit, ylabel=f"dev {metric}", xlim=(0, None))
    _add_legend(figure, 4)


def _get_learning_curves(trials: Sequence[Trial], metric: str) -> list[Array]:
    """Return a [points, 2] array of steps and scores for each trial that has been evaluated."""
    curves = (
        [(point["step"], 100 * point[metric]) for point in trial.curve if metric in point] for trial in trials
    )
    return [np.array(curve) for curve in curves if curve]


def plot_learning_curves(
    highlighted: Mapping[str, list[Trial]], other_trials: Sequence[Trial], metric: str, figure: Figure
) -> None:
    """Plot the dev `metric` by step: `highlighted` groups in colour by name, and `other_trials` in grey."""
    axes = figure.subplots()
    if curves := _get_learning_curves(other_trials, metric):
        rasterized = len(curves) > MAX_VECTOR_ELEMENTS
        alpha = 0.2 if rasterized else 0.5
        axes.add_collection(
            LineCollection(curves, colors=GREY, lw=0.7, alpha=alpha, rasterized=rasterized, label="others")
        )
        axes.plot(*np.array([curve[-1] for curve in curves]).T, ".", ms=3, color=GREY, rasterized=rasterized)
    for group_index, ((name, trials), colour) in enumerate(zip(highlighted.items(), cycle(SERIES_COLOURS))):
        for seed_index, curve in enumerate(_get_learning_curves(trials, metric)):
            label = None if seed_index else _format_legend_label(name)
            axes.plot(
                *curve.T, ".-", color=colour, lw=1.4, ms=4, label=label, zorder=3 + 1 / (1 + group_index)
            )
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    axes.set(xlabel="steps after the warm-up", ylabel=f"dev {metric}")
    _add_legend(figure)


def plot_slices(trials: Sequence[Trial], ranges: Mapping[str, Range], metric: str, figure: Figure) -> None:
    """Plot the dev `metric` of `trials` against each setting in `ranges`, one subplot per setting."""
    column_count = min(len(ranges), 3 if len(ranges) in (5, 6, 9) else 4)
    row_count = ceil(len(ranges) / column_count)
    figure.set_figheight(0.3 + 2.1 * row_count)
    for index, (name, value_range) in enumerate(ranges.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        positions, ticks = _normalize_setting(trials, name, value_range)
        _scatter_dev_scores(axes, trials, positions)
        axes.set_xticks(list(ticks), list(ticks.values()), fontsize=9)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.set(xlabel=name, xlim=(-0.12, 1.12), ylabel="" if index % column_count else f"dev {metric}")


def plot_parallel_coordinates(
    trials: Sequence[Trial], winner: Trial, ranges: Mapping[str, Range], metric: str, figure: Figure
) -> None:
    """Plot `trials` across the settings in `ranges` and the dev `metric`, and highlight `winner`."""
    trials = sorted(rank_trials(trials), key=lambda trial: trial is not winner)[::-1]
    scores, axes = _get_dev_scores(trials), figure.subplots()
    low, high = float(scores.min()), float(scores.max())
    scales = {name: _normalize_setting(trials, name, value_range) for name, value_range in ranges.items()}
    scales[f"dev {metric}"] = (scores - low) / (high - low or 1), {0: f"{low:.1f}", 1: f"{high:.1f}"}
    x, y = np.arange(len(scales)), np.column_stack([positions for positions, _ in scales.values()])
    lines, top_count = [np.column_stack([x, row]) for row in y], ceil(len(trials) / 5)
    rasterized = len(lines) > MAX_VECTOR_ELEMENTS
    for group, colour, label in (
        (lines[:-top_count], GREY, "others"),
        (lines[-top_count:], BLUE, "best fifth"),
    ):
        alpha = min(0.6, max(0.06, 3 / (1 + len(group)) ** 0.6))
        axes.add_collection(LineCollection(group, colors=colour, lw=1, alpha=alpha, rasterized=rasterized))
        axes.plot([], [], color=colour, label=label)
    axes.plot(x, y[-1], "o-", color=ORANGE, lw=2.2, ms=5, label=f"trial {winner.number}")
    background = {"fc": "white", "ec": "none", "pad": 1, "alpha": 0.85}
    for index, (_, ticks) in enumerate(scales.values()):
        axes.plot([index, index], [0, 1], color=BLACK, lw=0.8)
        for position, text in ticks.items():
            axes.annotate(
                text,
                (index, position),
                (6, 0),
                textcoords="offset points",
                va="center",
                size=9,
                bbox=background,
            )
    axes.set_xticks(
        x, [name.replace("_", "_\n") if len(name) > 90 / len(scales) else name for name in scales]
    )
    axes.set(yticks=[], xlim=(-0.3, len(scales) - 0.6), ylim=(-0.06, 1.06), frame_on=False)
    axes.grid(False)
    _add_legend(figure)


def _plot_test_scores(axes: Axes, trials_by_x: dict[float, list[Trial]], colour: str, label: str) -> None:
    """Plot a line through the mean test F at each x, and a marker for each seed."""
    scores_by_x = {
        x: [100 * score for score in scores]
        for x, trials in trials_by_x.items()
        if (scores := get_test_scores(trials))
    }
    axes.plot(
        list(scores_by_x), list(map(fmean, scores_by_x.values())), "o-", color=colour, ms=5, label=label
    )
    points = np.array([(x, score) for x, scores in scores_by_x.items() for score in scores]).reshape(-1, 2)
    axes.plot(*points.T, "o", color=colour, ms=3, alpha=0.45, mew=0)
    axes.set_ylabel("test F")


def plot_fractions(series: Mapping[str, TrialsByFraction], figure: Figure) -> None:
    """Plot test F against the fraction of the training data, one line per name in `series`."""
    axes = figure.subplots()
    for (name, trials_by_fraction), colour in zip(series.items(), cycle(SERIES_COLOURS)):
        trials_by_x = {float(np.log(fraction)): trials for fraction, trials in trials_by_fraction.items()}
        _plot_test_scores(axes, trials_by_x, colour, _format_legend_label(name))
    fractions = sorted(
        {fraction for trials_by_fraction in series.values() for fraction in trials_by_fraction}
    )
    axes.set_xticks(np.log(fractions), map(format_percent, fractions))
    axes.set_xlabel("fraction of the training data (log scale)")
    _add_legend(figure)


def plot_sweep(comparison: Comparison, figure: Figure) -> None:
    """Plot test F against the swept setting of `comparison`, with the reference as a horizontal line."""
    axes, reference = figure.subplots(), comparison.reference
    values = [cell.sweep[1] for cell, _ in comparison.results if cell.sweep]
    _plot_test_scores(
        axes,
        {index: result.trials for index, result in enumerate(comparison.results)},
        BLUE,
        "mean of the seeds",
    )
    if scores := get_test_scores(reference.trials):
        axes.axhline(
            100 * fmean(scores), color=GREY, ls="--", label=_format_legend_label(reference.cell.variant)
        )
    axes.set_xticks(range(len(values)), [_format_label(value, max(6, 50 // len(values))) for value in values])
    axes.set_xlabel(comparison.swept_setting or "")
    _add_legend(figure)


def plot_differences(comparison: Comparison, estimator: IntervalEstimator, figure: Figure) -> None:
    """Plot `estimator`'s interval of each variant's difference from the reference of `comparison`."""
    axes, results = figure.subplots(), comparison.results[1:]
    figure.set_figheight(1.1 + 0.38 * len(results))
    for index, result in enumerate(results):
        if difference := comparison.estimate_difference(result, estimator):
            colour = VERDICT_COLOURS.get(difference.verdict, GREY)
            axes.plot([100 * difference.low, 100 * difference.high], [index, index], color=colour, lw=2.2)
            axes.plot(100 * difference.value, index, "o", color=colour, ms=7)
    axes.axvline(0, color=BLACK, lw=1)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.set_yticks(range(len(results)), [_format_label(result.cell.variant) for result in results])
    reference_label = _format_label(comparison.reference.cell.variant)
    axes.set(xlabel=f"F minus that of {reference_label}", ylim=(len(results) - 0.4, -0.6))
