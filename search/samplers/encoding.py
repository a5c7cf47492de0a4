"""Numeric encodings of configurations.

A setting's value has two encodings. Its *code* is one number that identifies it exactly. Its *quantile* is
its position in [0, 1], scaled so that uniform quantiles sample the setting's distribution.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, isfinite, prod
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from ...spaces.ranges import Range
from ...spaces.settings import Params, Value
from .distributions import build_distributions

FloatArray = NDArray[np.float64]


class Dimension(Protocol):
    """Converts between the values, codes and quantiles of one setting."""

    @property
    def value_count(self) -> float:
        """The number of values, or infinity for a continuous range."""

    @property
    def ordered(self) -> bool:
        """Whether close quantiles correspond to similar values."""

    def encode_value(self, value: Value) -> float:
        """Return the code of the value nearest to `value`, or NaN if there is none."""

    def decode_value(self, code: float) -> Value:
        """Return the value that `code` identifies."""

    def quantiles_to_codes(self, quantiles: FloatArray) -> FloatArray:
        """Return the code at each of `quantiles`, in the same shape."""

    def codes_to_quantiles(self, codes: FloatArray) -> FloatArray:
        """Return the quantile of each of `codes`, in the same shape."""


@dataclass(frozen=True)
class ChoiceDimension:
    """The `Dimension` of a list of values. A code is an index into `values`."""

    values: tuple[Value, ...]
    ordered: bool

    @property
    def value_count(self) -> float:
        return len(self.values)

    def encode_value(self, value: Value) -> float:
        if value in self.values:
            return self.values.index(value)
        if self.ordered and isinstance(value, int | float):
            return int(np.argmin(np.abs(np.array(self.values, dtype=float) - value)))
        return np.nan

    def decode_value(self, code: float) -> Value:
        return self.values[int(code)]

    def quantiles_to_codes(self, quantiles: FloatArray) -> FloatArray:
        return np.clip(np.floor(quantiles * self.value_count), 0, self.value_count - 1)

    def codes_to_quantiles(self, codes: FloatArray) -> FloatArray:
        return (codes + 0.5) / self.value_count


@dataclass(frozen=True)
class IntervalDimension:
    """The `Dimension` of an interval. A code is the step count from `low`, or the value if `step` is None."""

    low: float
    high: float
    step: float | None
    log: bool
    ordered: bool = True

    @property
    def value_count(self) -> float:
        return round((self.high - self.low) / self.step) + 1 if self.step else inf

    def encode_value(self, value: Value) -> float:
        if not isinstance(value, int | float) or not isfinite(value):
            return np.nan
        clipped = min(max(value, self.low), self.high)
        return round((clipped - self.low) / self.step) if self.step else clipped

    def decode_value(self, code: float) -> Value:
        if not self.step:
            return float(code)
        value = self.low + int(code) * self.step
        return value if isinstance(value, int) else min(max(float(f"{value:.14g}"), self.low), self.high)

    def quantiles_to_codes(self, quantiles: FloatArray) -> FloatArray:
        start, end = self._compute_scaled_bounds()
        scaled_values = start + quantiles * (end - start)
        values = np.clip(np.exp(scaled_values) if self.log else scaled_values, self.low, self.high)
        return np.round((values - self.low) / self.step) if self.step else values

    def codes_to_quantiles(self, codes: FloatArray) -> FloatArray:
        start, end = self._compute_scaled_bounds()
        values = self.low + codes * self.step if self.step else codes
        return ((np.log(values) if self.log else values) - start) / (end - start)

    def _compute_scaled_bounds(self) -> tuple[float, float]:
        # A margin of half a step gives `low` and `high` a full rounding interval.
        margin = (self.step or 0) / 2
        start, end = self.low - margin, self.high + margin
        return (np.log(start), np.log(end)) if self.log else (start, end)


class ConfigurationEncoder:
    """Encodes the configurations of `ranges`. Codes and quantiles have shape [configurations, settings]."""

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self.distributions = build_distributions(ranges)
        self.dimensions = {
            name: _build_dimension(distribution) for name, distribution in self.distributions.items()
        }
        self.configuration_count = prod(dimension.value_count for dimension in self.dimensions.values())

    def encode_configurations(self, configurations: Iterable[Params]) -> FloatArray:
        """Return the codes of `configurations`, with NaN where a setting is missing or cannot be encoded."""
        rows = [
            [
                dimension.encode_value(params[name]) if name in params else np.nan
                for name, dimension in self.dimensions.items()
            ]
            for params in configurations
        ]
        return np.array(rows, dtype=float).reshape(len(rows), len(self.dimensions))

    def decode_configuration(self, codes: FloatArray) -> Params:
        """Return the configuration that `codes`, of shape [settings] and without NaN, identifies."""
        return {
            name: dimension.decode_value(code)
            for (name, dimension), code in zip(self.dimensions.items(), codes, strict=True)
        }

    def quantiles_to_codes(self, quantiles: FloatArray) -> FloatArray:
        """Return the codes at `quantiles`."""
        codes = np.empty_like(quantiles)
        for column, dimension in enumerate(self.dimensions.values()):
            codes[:, column] = dimension.quantiles_to_codes(quantiles[:, column])
        return codes

    def codes_to_quantiles(self, codes: FloatArray) -> FloatArray:
        """Return the quantiles of `codes`."""
        quantiles = np.empty_like(codes)
        for column, dimension in enumerate(self.dimensions.values()):
            quantiles[:, column] = dimension.codes_to_quantiles(codes[:, column])
        return quantiles

    def sample_codes(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return the codes of `count` configurations sampled independently with `rng`."""
        return self.quantiles_to_codes(rng.random((count, len(self.dimensions))))


def _build_dimension(distribution: BaseDistribution) -> Dimension:
    if isinstance(distribution, CategoricalDistribution):
        values = tuple(dict.fromkeys(distribution.choices))
        numeric_values = [value for value in values if isinstance(value, int | float)]
        if len(numeric_values) == len(values):
            return ChoiceDimension(tuple(sorted(numeric_values)), ordered=True)
        return ChoiceDimension(values, ordered=False)
    if not isinstance(distribution, IntDistribution | FloatDistribution):
        raise TypeError(f"distribution must be categorical, integer or float, got {distribution}")
    if distribution.single():
        return ChoiceDimension((distribution.low,), ordered=True)
    return IntervalDimension(distribution.low, distribution.high, distribution.step, distribution.log)
