"""Expands the arguments of a study into cells, base settings and replicates."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import log
from pathlib import Path
from typing import Any

from ...results.run import Run, compute_replicate_id
from ...results.schema import Cell
from ...results.trial_store import is_run_directory, open_run
from ...spaces.errors import InputError, attribute_errors_to
from ...spaces.inheritance import get_invocation_keys
from ...spaces.loader import SpaceSource, load_space
from ...spaces.registry import TASKS
from ...spaces.settings import Params, Settings, Value
from ...spaces.space import Space
from ...spaces.validation import get_setting_field, parse_value
from ..dataset_cache import DatasetCache

DEFAULT_FRACTIONS = (0.01, 0.05, 0.1, 1.0)


@dataclass(frozen=True)
class Replicate:
    """One seed of one cell."""

    settings: Settings
    params: Params
    """The settings that the cell's variant and sweep change."""
    fraction: float
    index: int
    """The offset of both the training seed and the data seed."""


@dataclass(frozen=True)
class StudyDesign:
    """The cells that a command requests, each with `seed_count` replicates."""

    cells: list[Cell]
    seed_count: int
    winning_params: dict[float, Params]
    """By fraction, if the study starts from a search."""


def load_study_source(source: SpaceSource, overrides: Mapping[str, Any]) -> tuple[Space, dict[float, Params]]:
    """Returns the space of `source` with `overrides` and, if it is a search, its winning params by fraction.

    Raises:
        InputError: `source` is an invalid space, or a run without winners.
    """
    if isinstance(source, Mapping) or not is_run_directory(Path(source)):
        return load_space(source, overrides), {}
    run = open_run(source)
    if not run.manifest.winners:
        raise InputError(
            f"{os.fspath(source)}: not a finished search; run it to its end, or study its space file"
        )
    space = load_space(run.manifest.space, overrides)
    return space, {
        float(fraction): {
            name: value for name, value in run.trials[number].params.items() if name in space.ranges
        }
        for fraction, number in run.manifest.winners.items()
    }


def build_cells(
    space: Space, has_fractions: bool, variants: Sequence[str] | None, sweep: Mapping[str, Sequence[Any]]
) -> list[Cell]:
    """Returns the cells of a study, without replicates.

    Args:
        has_fractions: Whether the caller chose the space's fractions. A sweep also keeps them.
        variants: By default the task's ablations, or `full` with a `sweep`.
        sweep: Values by setting. Each is applied to the first variant.
    """
    keeps_fractions = (
        has_fractions or sweep or len(space.fractions) > 1 or space.data.get_examples_per_label()
    )
    variants = variants or (["full"] if sweep else TASKS[space.task].ablations)
    swept_values = [_parse_swept_value(space, name, value) for name in sweep for value in sweep[name]]
    rows = [*((variant, None) for variant in variants), *((variants[0], item) for item in swept_values)]
    fractions = space.fractions if keeps_fractions else DEFAULT_FRACTIONS
    return [Cell(fraction, *row, []) for fraction in fractions for row in dict.fromkeys(rows)]


def _parse_swept_value(space: Space, name: str, raw_value: object) -> tuple[str, Value]:
    with attribute_errors_to("sweep"):
        field = get_setting_field(TASKS[space.task].settings_class, name.strip().lower(), name)
        return field.name, parse_value(field, raw_value, name, Path())


def build_base_settings(
    design: StudyDesign, datasets: DatasetCache, stored_settings: Mapping[str, Params]
) -> dict[str, Params]:
    """Returns the settings to which variants apply, by fraction.

    A searched setting takes the winner's value at the nearest fraction. Without winners it takes its value
    in `stored_settings`, the base settings of the study that is resumed, or else its default. Any other
    setting that the user left to its default also takes its stored value.
    """
    space, base_settings = datasets.space, {}
    protected_keys = space.explicit_keys | get_invocation_keys(space.task, is_study=True)
    for fraction in dict.fromkeys(cell.fraction for cell in design.cells):
        if design.winning_params:
            nearest_fraction = min(design.winning_params, key=lambda other: abs(log(other / fraction)))
            params = design.winning_params[nearest_fraction]
        else:
            params = space.get_default_params(len(datasets.get_dataset(fraction).train))
            params |= _get_stored_params(space, fraction, stored_settings)
        inherited = {
            name: value
            for name, value in stored_settings.get(str(fraction), {}).items()
            if f"fixed.{name}" not in protected_keys
        }
        base_settings[str(fraction)] = asdict(space.build_settings(inherited | params))
    return base_settings


def _get_stored_params(space: Space, fraction: float, stored_settings: Mapping[str, Params]) -> Params:
    """At a new `fraction`, omits the settings whose default depends on the size of the data."""
    if not stored_settings:
        return {}
    is_stored, defaults = str(fraction) in stored_settings, space.build_settings({})
    values = stored_settings[str(fraction)] if is_stored else next(iter(stored_settings.values()))
    return {
        name: search_range.get_nearest_value(values[name])
        for name, search_range in space.ranges.items()
        if is_stored or getattr(defaults, name) is not None
    }


def build_replicates(
    datasets: DatasetCache, base_settings: Params, cell: Cell, seed_count: int, params: Params | None = None
) -> dict[str, Replicate]:
    """Returns the replicates of `cell` by replicate ID. All variants share their seeds, so they are paired.

    Args:
        params: The changes to `base_settings`. By default those of the cell's variant and sweep.

    Raises:
        InputError: The resulting settings conflict.
    """
    space, replicates = datasets.space, {}
    if params is None:
        params = space.resolve_variant(cell.variant) | dict([cell.sweep] if cell.sweep else [])
    values: dict[str, Any] = base_settings | params
    settings = TASKS[space.task].settings_class(**values)
    if conflict := settings.find_conflict():
        raise InputError(f"{cell.name}: {conflict}")
    for index in range(seed_count):
        dataset = datasets.get_dataset(cell.fraction, index)
        seeded_settings = replace(settings, seed=settings.seed + index).resolve_step_counts(
            len(dataset.train)
        )
        replicate_id = compute_replicate_id(space.task, asdict(seeded_settings), dataset.fingerprint)
        replicates[replicate_id] = Replicate(seeded_settings, params, cell.fraction, index)
    return replicates


def extend_cells(
    run: Run, design: StudyDesign, datasets: DatasetCache
) -> tuple[list[Cell], dict[str, Replicate]]:
    """Returns the cells of `run` extended by those of `design`, and all their replicates by ID.

    A cell that has a trial keeps that trial's params, whatever its variant has become.

    Raises:
        InputError: A stored replicate no longer follows from the data and the settings.
    """
    requested_keys = {(cell.fraction, cell.name) for cell in design.cells}
    stored_keys = {(cell.fraction, cell.name) for cell in run.manifest.cells}
    new_cells = [cell for cell in design.cells if (cell.fraction, cell.name) not in stored_keys]
    cells, all_replicates = [], dict[str, Replicate]()
    for cell, trials in [*run.get_cell_trials(), *((cell, []) for cell in new_cells)]:
        requested_count = design.seed_count if (cell.fraction, cell.name) in requested_keys else 0
        replicates = build_replicates(
            datasets,
            run.manifest.base_settings[str(cell.fraction)],
            cell,
            max(len(cell.replicate_ids), requested_count),
            trials[0].params if trials else None,
        )
        if list(replicates)[: len(cell.replicate_ids)] != cell.replicate_ids:
            message = f"the data or settings of '{cell.name}' are not those it was run with"
            raise InputError(message, parameter="out", value=run.directory)
        cells.append(replace(cell, replicate_ids=list(replicates)))
        all_replicates |= replicates
    return cells, all_replicates
