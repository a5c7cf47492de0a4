"""Formats values for display in the terminal and in the report."""

from collections.abc import Mapping

from ..spaces.settings import Value

_CONTROL_CHARACTERS = dict.fromkeys([*range(32), *range(127, 160), 0x2028, 0x2029, 0xFFFE, 0xFFFF], " ")


def format_single_line(value: object) -> str:
    """Return `str(value)` with control characters and line separators replaced by spaces."""
    return str(value).translate(_CONTROL_CHARACTERS)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage: 0.05 becomes `5%`."""
    return f"{fraction * 100:g}%"


def format_sample_size(fraction: float, per_label: int | None, population: str = "") -> str:
    """Format the size of a training sample: `5%`, `5% of the data` or `10 per label`.

    Args:
        fraction: The sampled fraction of the training split.
        per_label: The number of examples per label. If set, it replaces `fraction`, which is then always 1.
        population: The noun that follows "of" after a percentage.
    """
    if per_label:
        return f"{per_label} per label"
    return format_percent(fraction) + (f" of {population}" if population else "")


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, minutes or hours, depending on its magnitude."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_value(value: Value) -> str:
    """Format a setting's `value` as in a space file. Floats keep three significant digits."""
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "auto" if value is None else str(value)


def format_params(params: Mapping[str, Value]) -> str:
    """Format `params` as `name=value` pairs on one line, or as "the defaults" if it is empty."""
    assignments = " ".join(f"{name}={format_value(value)}" for name, value in params.items())
    return format_single_line(assignments) or "the defaults"


def format_split_counts(counts: Mapping[str, int]) -> str:
    """Format the example `counts` by split: `1,200 train, 80 dev`."""
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())
