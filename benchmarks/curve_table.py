"""Reads recorded learning curves as a tabular benchmark: a finite space with one curve for each row."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from knntune.spaces.errors import InputError
from knntune.spaces.ranges import Choice
from knntune.spaces.settings import Params

TARGETS = {"top5": (0.05, 1), "top1": (0.01, 2)}
"""For each target: its rank as a fraction of the runs, and its minimum rank."""
DUPLICATE_INDEX = "(duplicate index)"
"""A pseudo-hyperparameter that distinguishes runs whose recorded hyperparameters are equal."""


@dataclass(frozen=True)
class CurveTable:
    """The recorded runs of one task."""

    rows: Sequence[Params]
    curves: Sequence[Sequence[float]]
    """The learning curve of each row. Higher is better."""

    @cached_property
    def ranges(self) -> dict[str, Choice]:
        """The hyperparameters that vary, with numeric values in ascending order."""
        ranges = {}
        for name in self.rows[0]:
            values = list(dict.fromkeys(row[name] for row in self.rows))
            numbers = [value for value in values if isinstance(value, int | float)]
            if len(values) > 1:
                ordered = sorted(numbers) if len(numbers) == len(values) else sorted(values, key=str)
                ranges[name] = Choice(tuple(ordered))
        return ranges

    def is_numeric(self, name: str) -> bool:
        """Return whether all values of the hyperparameter `name` are numbers."""
        return all(isinstance(value, int | float) for value in self.ranges[name].values)

    def get_params(self, row_index: int) -> Params:
        """Return the varying hyperparameters of the row at `row_index`."""
        return {name: self.rows[row_index][name] for name in self.ranges}

    def compute_target_score(self, target_name: str) -> float:
        """Return the best score of the run at the rank of `target_name`, a key of `TARGETS`."""
        fraction, min_rank = TARGETS[target_name]
        best_scores = sorted(map(max, self.curves), reverse=True)
        return best_scores[min(max(int(fraction * len(best_scores)), min_rank), len(best_scores)) - 1]

    def compute_distances(self, params: Params) -> NDArray[np.float64]:
        """Return the squared distance from `params` to each row, of shape [rows].

        The values of a numeric hyperparameter are spaced evenly over [0, 1].
        """
        distances = np.zeros(len(self.rows))
        for name, (value_indices, is_numeric) in self._columns.items():
            if name != DUPLICATE_INDEX:
                values = self.ranges[name].values
                differences = value_indices - values.index(params[name])
                distances += (differences / (len(values) - 1)) ** 2 if is_numeric else differences != 0
        return distances.round(9)

    @cached_property
    def _columns(self) -> dict[str, tuple[NDArray[np.int64], bool]]:
        return {
            name: (np.array([choice.values.index(row[name]) for row in self.rows]), self.is_numeric(name))
            for name, choice in self.ranges.items()
        }


def read_tables(paths: Sequence[Path]) -> dict[str, CurveTable]:
    """Return the table of each task in the JSON Lines files at `paths`, by task name.

    Raises:
        InputError: If a file is unreadable or empty, or a line is not a recorded curve.
    """
    runs_by_task: dict[str, list[tuple[Params, list[float]]]] = {}
    for path in paths:
        try:
            lines = path.read_text(encoding="utf-8").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path}: {error}") from error
        if not any(line.strip() for line in lines):
            raise InputError(f"{path}: no curves")
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                run = json.loads(line)
                sign = {"max": 1, "min": -1}[run["direction"]]
                curve = [sign * float(point) for point in run["curve"]]
                if not curve or not np.isfinite(curve).all():
                    raise ValueError("curve must be a non-empty list of finite numbers")
                runs_by_task.setdefault(run["task"], []).append((dict(run["hyperparameters"]), curve))
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path}:{line_number}: not a recorded curve: {error!r}") from error
    return {task: _build_table(runs) for task, runs in runs_by_task.items()}


def _build_table(runs: Sequence[tuple[Params, list[float]]]) -> CurveTable:
    names = list(dict.fromkeys(name for params, _ in runs for name in params))
    duplicate_counts: Counter[tuple[object, ...]] = Counter()
    rows = []
    for params, _ in runs:
        values = tuple(params.get(name) for name in names)
        rows.append({**dict(zip(names, values, strict=True)), DUPLICATE_INDEX: duplicate_counts[values]})
        duplicate_counts[values] += 1
    return CurveTable(rows, [curve for _, curve in runs])
