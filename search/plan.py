"""Estimates a search's time, memory and cost from a few real steps at the corners of its space."""

import logging
from dataclasses import Field, asdict, fields
from functools import partial
from math import ceil, floor, inf
from typing import TYPE_CHECKING, Any, cast

from ..results.formatting import format_params
from ..results.types import CORNER_DESCRIPTIONS, CornerEstimate, PlanResult
from ..spaces.errors import RunError
from ..spaces.registry import TASKS
from ..spaces.settings import Params, Value
from ..spaces.space import Space
from ..trainables.dataset import Dataset
from ..trainables.networks.source import Source
from ..trainables.profiler import profile_trial
from ..trainables.storage import Storage
from .backends.ray_connection import connect_to_ray, describe_cluster
from .dataset_cache import DatasetCache

if TYPE_CHECKING:
    from .backends.ray_capacity import Capacity

logger = logging.getLogger(__name__)
TESTED_TRIAL_COUNT = 3
"""The typical number of trials that are scored on test: the defaults, the winner and one rerun."""


def _get_relative_cost(field: Field[Any], value: Value, revisions: dict[str, str | None]) -> float:
    """Orders the values of the setting `field` by their contribution to a trial's time."""
    if isinstance(value, str):
        if value in revisions:
            return Source(value, revisions[value]).estimate_cost()
        return float(value in field.metadata["expensive_choices"])
    return float(field.metadata["cost_sign"] * (value or 0))


def find_corners(space: Space, example_count: int, revisions: dict[str, str | None]) -> dict[str, Params]:
    """Returns the defaults, and the cheapest and the most expensive feasible configuration of `space`."""
    corners = dict.fromkeys(CORNER_DESCRIPTIONS, space.get_default_params(example_count))
    setting_fields = {field.name: field for field in fields(TASKS[space.task].settings_class)}
    for corner, select_value in (("cheapest", min), ("dearest", max)):
        # Two passes, because moving one setting can relax a constraint on another.
        for name in [*space.ranges] * 2:
            params = corners[corner]
            values = space.ranges[name].get_boundary_values()
            feasible_values = [value for value in values if space.is_feasible(params | {name: value})]
            get_cost = partial(_get_relative_cost, setting_fields[name], revisions=revisions)
            corners[corner] = params | {name: select_value([params[name], *feasible_values], key=get_cost)}
    return corners


def plan_search(
    datasets: DatasetCache, address: str | None, storage: str | None, price: float | None
) -> PlanResult:
    """Measures the largest fraction on a slot of the cluster, and assumes that the others cost as much.

    Args:
        address: The cluster, as for `connect_to_ray`.
        storage: A storage URI to validate.
        price: The price of a GPU hour.

    Raises:
        InputError: The space, `address` or `storage` is invalid.
        RunError: A measurement failed.
    """
    space = datasets.space
    dataset = datasets.get_dataset(space.fractions[-1])
    revisions = datasets.resolve_revisions(space.build_boundary_settings())
    if storage:
        Storage(storage)
    with connect_to_ray(address) as cluster_address:
        from .backends.ray_capacity import Capacity

        capacity = Capacity.from_cluster(space.resources, is_private=cluster_address is None)
        logger.info(f"Measuring on {describe_cluster(cluster_address)}, with {capacity}…")
        corners = _measure_corners(space, dataset, revisions, capacity)
        slot_count = capacity.count_slots()

    trial_seconds = (corners["cheapest"]["trial_seconds"] + corners["dearest"]["trial_seconds"]) / 2
    testing_seconds = corners["defaults"]["test_seconds"] * ceil(TESTED_TRIAL_COUNT / slot_count)
    overhead_seconds, hours = corners["defaults"]["start_seconds"] + testing_seconds, space.budget.hours
    round_count = floor(max(0, hours * 3600 - overhead_seconds) / trial_seconds) if hours else inf
    trial_count = int(min(round_count * slot_count, (space.budget.trials or inf) * len(space.fractions)))
    seconds = overhead_seconds + ceil(trial_count / slot_count) * trial_seconds
    gpu_hours = seconds / 3600 * min(slot_count, trial_count) * capacity.gpu_count
    memory_bytes = min(corner["memory_bytes"] for corner in corners.values())
    return {
        "place": describe_cluster(cluster_address),
        "slots": slot_count,
        "resources": str(capacity),
        "corners": corners,
        "trial_seconds": corners["defaults"]["trial_seconds"],
        "memory_bytes": memory_bytes,
        "fits": all(corner["peak_bytes"] <= memory_bytes for corner in corners.values()),
        "trials": trial_count,
        "seconds": seconds,
        "gpu_hours": gpu_hours,
        "cost": None if price is None else price * gpu_hours,
    }


def _measure_corners(
    space: Space, dataset: Dataset, revisions: dict[str, str | None], capacity: Capacity
) -> dict[str, CornerEstimate]:
    """Profiles each distinct corner in a Ray worker process of its own."""
    import ray

    corners = find_corners(space, len(dataset.train), revisions)
    resources, dataset_reference = (capacity.cpu_count, capacity.gpu_count), ray.put(dataset)
    remote_function = ray.remote(num_cpus=capacity.cpu_count, num_gpus=capacity.gpu_count, max_calls=1)(
        profile_trial
    )
    futures = {
        settings: remote_function.remote(space.task, settings, dataset_reference, revisions, *resources)
        for settings in dict.fromkeys(map(space.build_settings, corners.values()))
    }
    estimates = {}
    for corner, params in corners.items():
        detail = f": {format_params(params)}" if params else ""
        logger.info(
            f"Timing a few steps and an evaluation of the {CORNER_DESCRIPTIONS[corner]} settings{detail}"
        )
        try:
            estimate = ray.get(futures[space.build_settings(params)])
        except ray.exceptions.RayError as error:
            raise RunError(f"a trial could not run: {getattr(error, 'cause', error)}") from None
        estimates[corner] = cast(CornerEstimate, {"params": params} | asdict(estimate))
    return estimates
