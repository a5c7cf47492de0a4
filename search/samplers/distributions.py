"""Converts the ranges of a space to Optuna distributions."""

from collections.abc import Mapping
from decimal import Decimal

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from ...spaces.ranges import Choice, Range


def build_distributions(ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    """Return the Optuna distribution of each of `ranges`, by setting name."""
    return {name: _build_distribution(value_range) for name, value_range in ranges.items()}


def _build_distribution(value_range: Range) -> BaseDistribution:
    if isinstance(value_range, Choice):
        return CategoricalDistribution(value_range.values)
    low, high, step = value_range.low, value_range.high, value_range.step
    if step:
        # Optuna warns unless `high - low` is a multiple of `step`.
        exact_low, exact_step = Decimal(str(low)), Decimal(str(step))
        high = float(exact_low + (Decimal(str(high)) - exact_low) // exact_step * exact_step)
    if isinstance(low, int) and isinstance(value_range.high, int) and (step or 1) == int(step or 1):
        integer_step = int(step or 1)
        return IntDistribution(low, int(high), log=value_range.log and integer_step == 1, step=integer_step)
    return FloatDistribution(low, high, log=value_range.log and not step, step=step or None)
