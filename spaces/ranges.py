"""The ranges of values that a searched setting can take."""

from dataclasses import dataclass
from typing import TypedDict

from .settings import Value


@dataclass(frozen=True)
class Choice:
    """A categorical range: one of `values`."""

    values: tuple[Value, ...]

    def get_nearest_value(self, value: Value) -> Value:
        """Return `value` if it is a choice, else the nearest numeric choice, else the first choice."""
        if value in self.values:
            return value
        numbers = [choice for choice in self.values if isinstance(choice, int | float)]
        if numbers and isinstance(value, int | float):
            return min(numbers, key=lambda number: abs(number - value))
        return self.values[0]

    def get_boundary_values(self) -> tuple[Value, ...]:
        """Return all choices, because they have no order."""
        return self.values


@dataclass(frozen=True)
class Interval:
    """A numeric range from `low` to `high` inclusive. Integer bounds make it an integer range."""

    low: float
    high: float
    step: float | None = None
    log: bool = False

    def get_nearest_value(self, value: Value) -> Value:
        """Clamp `value` to the bounds and round it to a step. A non-numeric value gives `low`."""
        clamped = min(max(value, self.low), self.high) if isinstance(value, int | float) else self.low
        if self.step:
            return min(self.low + round((clamped - self.low) / self.step) * self.step, self.high)
        return clamped

    def get_boundary_values(self) -> tuple[Value, ...]:
        """Return the two bounds."""
        return (self.low, self.high)


Range = Choice | Interval


class IntervalDocument(TypedDict):
    """An `Interval` as it is stored."""

    low: float
    high: float
    step: float | None
    log: bool


def serialize_range(value_range: Range) -> list[Value] | IntervalDocument:
    """Return `value_range` as an entry of a space file's `search` section."""
    if isinstance(value_range, Choice):
        return list(value_range.values)
    return {
        "low": value_range.low,
        "high": value_range.high,
        "step": value_range.step,
        "log": value_range.log,
    }


def deserialize_range(document: list[Value] | IntervalDocument) -> Range:
    """Return the range that `serialize_range` stored as `document`, without validation."""
    return Choice(tuple(document)) if isinstance(document, list) else Interval(**document)
