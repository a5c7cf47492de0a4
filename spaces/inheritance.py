"""Lets a resumed run keep the settings and ranges that it began with, whatever the defaults have become."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from .ranges import deserialize_range
from .registry import TASKS
from .space import Space


def get_invocation_keys(task: str, is_study: bool) -> set[str]:
    """Returns the qualified names of the settings that may differ between the invocations of one run.

    Paths are among them because the data's fingerprint shows whether their contents changed.
    """
    paths = {f"data.{field.name}" for field in fields(TASKS[task].data_class) if field.metadata["is_path"]}
    return paths | {"fixed.device"} | ({"data.fraction"} if is_study else set())


def can_inherit(space: Space, stored: Mapping[str, Any]) -> bool:
    """Returns whether `space` has the task of the `stored` space document, and requests no other defaults."""
    requests_other_defaults = (
        "defaults" in space.explicit_keys and space.default_variant != stored["defaults"]
    )
    return space.task == stored["task"] and not requests_other_defaults


def inherit_stored_values(space: Space, stored: Mapping[str, Any], is_study: bool) -> Space:
    """Returns `space` with every value that the user left to a default replaced by its `stored` value.

    Explicit values stay, so that a caller can report those that contradict the run. The budget, the resources
    and the keys of `get_invocation_keys` are never inherited.
    """
    protected_keys = space.explicit_keys | get_invocation_keys(space.task, is_study)

    def get_inherited(section: str) -> dict[str, Any]:
        return {
            name: value
            for name, value in stored[section].items()
            if f"{section}.{name}" not in protected_keys
        }

    ranges = space.ranges
    if "search" not in protected_keys:
        ranges = {name: ranges[name] for name in ranges if f"search.{name}" in protected_keys}
        for name, document in get_inherited("search").items():
            if f"fixed.{name}" not in space.explicit_keys:
                ranges[name] = deserialize_range(document)
    data_values = get_inherited("data")
    fractions = tuple(data_values.pop("fraction", space.fractions))
    return replace(
        space,
        data=replace(space.data, **data_values, fraction=fractions[0]),
        fractions=fractions,
        fixed={
            name: value
            for name, value in (space.fixed | get_inherited("fixed")).items()
            if name not in ranges
        },
        ranges=dict(sorted(ranges.items())),
        metric=space.metric if "metric" in protected_keys else stored["metric"],
        default_variant=stored["defaults"],
    )


def list_changed_keys(space: Space, other: Space) -> list[str]:
    """Returns the qualified names of the data settings, settings, ranges and metric that differ."""
    first, second = space.to_document(), other.to_document()
    return ["metric"] * (space.metric != other.metric) + [
        f"{section}.{name}"
        for section in ("data", "fixed", "search")
        for name, value in second[section].items()
        if name not in first[section] or first[section][name] != value
    ]
