"""Converts user input to the declared type of a setting. Wraps pydantic.

In every function, `location` identifies the input in error messages, such as `space.yaml: search.k`.
"""

from collections.abc import Mapping
from dataclasses import Field, fields
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import pydantic

from .errors import InputError, build_unknown_name_error
from .ranges import Choice, Interval, Range

INTERVAL_KEYS = ("low", "high", "step", "log")


def get_setting_field(settings_class: type, name: object, location: str) -> Field[Any]:
    """Return the declaration of the setting `name` in `settings_class`.

    Raises:
        InputError: If there is no such setting.
    """
    fields_by_name = {field.name: field for field in fields(settings_class)}
    if name not in fields_by_name:
        raise build_unknown_name_error(location, "setting", name, fields_by_name)
    return fields_by_name[name]


@cache
def _get_type_adapter(field: Field[Any]) -> pydantic.TypeAdapter[Any]:
    annotation: Any = Annotated[field.type, pydantic.Field(**field.metadata["bounds"])]
    return pydantic.TypeAdapter(annotation, config={"coerce_numbers_to_str": True})


def parse_value(field: Field[Any], raw_value: Any, location: str, base_directory: Path | None = None) -> Any:
    """Convert `raw_value` to the type of the setting `field`, and check its bounds.

    `auto` gives None, and a float accepts a percentage. Relative paths are resolved against
    `base_directory`, if it is provided.

    Raises:
        InputError: If the value has the wrong type or is out of bounds.
    """
    alternatives = get_args(field.type) or (field.type,)
    if raw_value == "auto" and type(None) in alternatives:
        return None
    try:
        if isinstance(raw_value, bool) and bool not in alternatives:
            raise ValueError("it cannot be true or false")
        if float in alternatives:
            raw_value = _parse_percentage(raw_value)
        elif isinstance(raw_value, dict) and any(map(_has_float_keys, (field.type, *alternatives))):
            raw_value = {_parse_percentage(key): item for key, item in raw_value.items()}
        elif isinstance(raw_value, str) and raw_value.lower() in alternatives:
            raw_value = raw_value.lower()
        value = _get_type_adapter(field).validate_python(raw_value)
        if isinstance(value, float) and not isfinite(value):
            raise ValueError("it must be finite")
    except ValueError as error:
        cause = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else str(error)
        raise InputError(f"{location}: {raw_value!r} is invalid: {cause[0].lower()}{cause[1:]}") from error
    return _resolve_paths(value, base_directory) if base_directory and field.metadata["is_path"] else value


def _has_float_keys(annotation: object) -> bool:
    return get_origin(annotation) is dict and get_args(annotation)[0] is float


def _parse_percentage(raw_value: object) -> object:
    if isinstance(raw_value, str) and raw_value.strip().endswith("%"):
        return float(raw_value.strip()[:-1]) / 100
    return raw_value


def _resolve_paths(value: Any, base_directory: Path) -> Any:
    """Make existing paths absolute. Other values are unchanged, because they can be hub names."""
    if isinstance(value, dict):
        return {key: _resolve_paths(item, base_directory) for key, item in value.items()}
    if value and (path := base_directory / Path(value).expanduser()).exists():
        return str(path.resolve())
    return value


def parse_range(field: Field[Any], raw_range: object, location: str, base_directory: Path | None) -> Range:
    """Convert `raw_range`, a list or a mapping with `low` and `high`, to a range of the setting `field`.

    Listed values are converted by `parse_value` with `base_directory`.

    Raises:
        InputError: If the range is malformed or empty, or contains an invalid value.
    """
    if isinstance(raw_range, Mapping):
        return _parse_interval(field, raw_range, location)
    if not isinstance(raw_range, list):
        raise InputError(
            f"{location}: expected a list or {{low: …, high: …}}; a single value belongs under `fixed`"
        )
    if not raw_range:
        raise InputError(f"{location}: the list of values is empty")
    values = (parse_value(field, raw_value, location, base_directory) for raw_value in raw_range)
    return Choice(tuple(dict.fromkeys(values)))


def _parse_interval(field: Field[Any], raw_range: Mapping[str, Any], location: str) -> Interval:
    for key in raw_range.keys() - INTERVAL_KEYS:
        raise build_unknown_name_error(location, "key", key, INTERVAL_KEYS)
    if not {int, float} & {*get_args(field.type), field.type}:
        raise InputError(f"{location}: {field.name} is not a number; list its values instead")
    low, high = (parse_value(field, raw_range.get(key), f"{location}.{key}") for key in ("low", "high"))
    step, log = raw_range.get("step"), raw_range.get("log", False)
    if low is None or high is None:
        raise InputError(f"{location}: a range needs a number for both low and high")
    if low > high:
        raise InputError(f"{location}: the range is empty: low ({low}) is above high ({high})")
    if step is not None and not (isinstance(step, int | type(low)) and step > 0):
        expected_type = "integer" if type(low) is int else "number"
        raise InputError(f"{location}.step: {step!r} is not a positive {expected_type}")
    if not isinstance(log, bool):
        raise InputError(f"{location}.log: {log!r} is neither true nor false")
    if log and (low <= 0 or step):
        raise InputError(f"{location}: a log range needs low above 0, and takes no step")
    return Interval(low, high if step is None else low + int((high - low) / step + 1e-9) * step, step, log)
