"""Builds the Arrow table of all trials, for external analysis."""

from collections.abc import Mapping

import pyarrow as pa

from ..run import Run

_KEY_COLUMNS = (
    "number",
    "role",
    "configuration",
    "fraction",
    "data_seed",
    "fingerprint",
    "value",
    "best_step",
)
_STORED_COLUMNS = (*_KEY_COLUMNS, "seconds", "clock", "gpus", "error")


def _build_column(values: list[object]) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowInvalid, pa.ArrowTypeError:  # A setting whose values include both numbers and strings.
        return pa.array([None if value is None else str(value) for value in values])


def build_trial_table(run: Run) -> pa.Table:
    """Return one row per trial of `run`, with scores in 0…1.

    In a study, the `cells` column is a list, because identical cells share their trials.
    """
    cell_names: dict[int, list[str]] = {}
    for cell, trials in run.get_cell_trials():
        for trial in trials:
            cell_names.setdefault(trial.number, []).append(cell.name)
    rows = []
    for trial in run.trials:
        document = trial.serialize()
        row: dict[str, object] = {name: document[name] for name in _STORED_COLUMNS}
        row["state"] = run.get_trial_state(trial)
        if cell_names:
            row["cells"] = cell_names.get(trial.number, [])
        groups: dict[str, Mapping[str, object]] = {
            "examples": trial.counts,
            "settings": trial.settings,
            "dev": trial.dev,
            "test": trial.test or {},
        }
        row |= {
            f"{prefix}.{name}": value for prefix, group in groups.items() for name, value in group.items()
        }
        row["curve"] = trial.curve if any(trial.curve) else None
        rows.append(row)
    column_names = dict.fromkeys([*_KEY_COLUMNS, *(name for row in rows for name in row)])
    return pa.table({name: _build_column([row.get(name) for row in rows]) for name in column_names})
