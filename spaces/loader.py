"""Loads a space from a file, a preset or a mapping, and applies overrides to it. Wraps ruamel.yaml."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from .errors import InputError, attribute_errors_to, build_unknown_name_error
from .registry import TASKS
from .settings import Params, TaskSettings, get_legacy_values
from .space import Budget, Resources, Space
from .validation import get_setting_field, parse_range, parse_value

PRESETS_DIRECTORY = Path(__file__).with_name("presets")
SECTIONS = ("task", "defaults", "data", "fixed", "search", "metric", "budget", "resources", "variants")
MAX_FILE_BYTES = 1_000_000
MAX_NESTING_DEPTH = 8
DEFAULT_TRIAL_COUNT = 40

SpaceSource = str | os.PathLike[str] | Mapping[str, Any]
"""A preset's name, the path of a space file, or the contents of one."""


def read_yaml(text: str, location: str) -> Any:
    """Parse `text` as YAML 1.2, in which 1e-4 is a number and `no` is a string.

    Raises:
        InputError: For a syntax error, a duplicate key or excessive nesting. It starts with `location`.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING_DEPTH
    try:
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{location}{line}: {getattr(error, 'problem', None) or error}") from error


def write_yaml(document: Mapping[str, Any], path: Path) -> None:
    """Write `document` to `path` as YAML, in its key order."""
    yaml = YAML()
    yaml.width = 4096
    yaml.dump(document, path)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `assignments` of the form NAME=VALUE, with YAML values, into overrides for `load_space`.

    Raises:
        InputError: If an assignment has no `=`, or its value is not valid YAML.
    """
    overrides = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError("expected NAME=VALUE", parameter="settings", value=assignment)
        with attribute_errors_to("settings"):
            overrides[name.strip()] = read_yaml(value, name)
    return overrides


class _SectionParser:
    """Validates the sections of a space file that contain settings, and collects their `values`."""

    def __init__(self, task: TaskSettings):
        self._task = task
        self._classes: dict[str, type] = {
            "data": task.data_class,
            "budget": Budget,
            "resources": Resources,
            "fixed": task.settings_class,
            "search": task.settings_class,
        }
        self.values: dict[str, dict[str, Any]] = {section: {} for section in self._classes}
        self.explicit_keys: set[str] = set()

    def parse_document(self, document: dict[str, Any], location: str, base_directory: Path) -> None:
        """Parse the sections of `document`. Without a `search` section, use the task's default ranges."""
        if isinstance(document.get("data"), str):
            document = document | {"data": {"path": document["data"]}}
        for section in self._classes:
            for name, raw_value in _parse_mapping(document.get(section), f"{location}: {section}").items():
                self._parse_entry(section, name, raw_value, f"{location}: {section}.{name}", base_directory)
                self.explicit_keys.add(f"{section}.{name}")
        for name in self.values["fixed"].keys() & self.values["search"].keys():
            raise InputError(f"{location}: {name} is under both `fixed` and `search`; keep one")
        if "search" not in document:
            for name in self._task.default_ranges.keys() - self.values["fixed"].keys():
                self._parse_entry("search", name, self._task.default_ranges[name], name, base_directory)
        elif not self.values["search"]:
            self._complete_exported_settings()

    def _complete_exported_settings(self) -> None:
        """An exported configuration fixes every setting of its version. Later ones take legacy values."""
        legacy_values, fixed = get_legacy_values(self._task.settings_class), self.values["fixed"]
        if all(
            field.name in fixed or field.name in legacy_values for field in fields(self._task.settings_class)
        ):
            self.values["fixed"] = legacy_values | fixed
            self.values["data"] = get_legacy_values(self._task.data_class) | self.values["data"]

    def apply_override(self, qualified_name: str, raw_value: object) -> None:
        """Set `SECTION.NAME`, or `NAME` in `fixed`. Paths are relative to the working directory."""
        section, _, name = qualified_name.rpartition(".")
        section, location = section or "fixed", qualified_name
        if section not in self._classes:
            raise build_unknown_name_error(location, "section", section, self._classes)
        if isinstance(raw_value, os.PathLike):
            raw_value = os.fspath(raw_value)
        self._parse_entry(section, name, raw_value, location, Path())
        self.explicit_keys.add(f"{section}.{name}")
        if section in ("fixed", "search"):
            self.values["search" if section == "fixed" else "fixed"].pop(name, None)

    def _parse_entry(
        self, section: str, name: str, raw_value: object, location: str, base_directory: Path
    ) -> None:
        field = get_setting_field(self._classes[section], name, location)
        if section == "search":
            self.values[section][name] = parse_range(field, raw_value, location, base_directory)
        elif (section, name) == ("data", "fraction"):
            raw_fractions = raw_value if isinstance(raw_value, list) and raw_value else [raw_value]
            fractions = {parse_value(field, raw_fraction, location) for raw_fraction in raw_fractions}
            self.values[section][name] = tuple(sorted(fractions))
        else:
            self.values[section][name] = parse_value(field, raw_value, location, base_directory)


def load_space(source: SpaceSource, overrides: Mapping[str, Any] | None = None) -> Space:
    """Load and validate a space.

    Args:
        source: A preset's name, the path of a space file, or the contents of one.
        overrides: Values that replace those of `source`. A plain name fixes a setting, and a qualified name
            such as `data.seed` addresses another section.

    Raises:
        InputError: If `source` cannot be read, a name or value is invalid, or no configuration is feasible.
    """
    location, base_directory, raw_document = _read_source(source)
    document, overrides = _parse_mapping(raw_document, location), dict(overrides or {})
    for key in document.keys() - SECTIONS:
        raise build_unknown_name_error(location, "section", key, SECTIONS)
    is_preset = not isinstance(source, Mapping) and not Path(source).is_file()
    explicit_sections = (set() if is_preset else document.keys()) | (overrides.keys() & SECTIONS)
    task_name = _parse_task_name(overrides.pop("task", document.get("task")), location)
    task = TASKS[task_name]
    metric = str(overrides.pop("metric", document.get("metric", task.metrics[0]))).lower()
    if metric not in task.metrics:
        raise build_unknown_name_error(f"{location}: metric", "metric", metric, task.metrics)
    default_variant = str(overrides.pop("defaults", document.get("defaults", "full")))

    parser = _SectionParser(task)
    parser.parse_document(document, location, base_directory)
    if is_preset:
        parser.explicit_keys.clear()
    for qualified_name, raw_value in overrides.items():
        with attribute_errors_to("settings"):
            parser.apply_override(qualified_name, raw_value)

    values = parser.values
    fractions, budget = values["data"].pop("fraction", (1.0,)), Budget(**values["budget"])
    space = Space(
        task=task_name,
        data=task.data_class(fraction=fractions[0], **values["data"]),
        fractions=fractions,
        fixed=values["fixed"],
        ranges=dict(sorted(values["search"].items())),
        budget=budget if budget.trials or budget.hours else replace(budget, trials=DEFAULT_TRIAL_COUNT),
        resources=Resources(**values["resources"]),
        metric=metric,
        default_variant=default_variant,
        explicit_keys=frozenset(parser.explicit_keys | explicit_sections),
        variants={
            name: parse_params(task_name, raw_params, f"{location}: variants.{name}", base_directory)
            for name, raw_params in _parse_mapping(document.get("variants"), f"{location}: variants").items()
        },
    )
    try:
        space.get_default_params(1)
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
    return space


def parse_params(task_name: str, raw_params: object, location: str, base_directory: Path = Path()) -> Params:
    """Validate `raw_params` as settings of the task `task_name`, with paths relative to `base_directory`.

    Raises:
        InputError: For an unknown setting or an invalid value. It starts with `location`.
    """
    params: Params = {}
    for name, raw_value in _parse_mapping(raw_params, location).items():
        field = get_setting_field(TASKS[task_name].settings_class, name, location)
        params[name] = parse_value(field, raw_value, f"{location}.{name}", base_directory)
    return params


def _parse_task_name(raw_name: object, location: str) -> str:
    if not (name := str(raw_name or "").lower()):
        examples = " or ".join(f"`task: {task_name}`" for task_name in TASKS)
        raise InputError(f"{location}: task is missing; add the line {examples}")
    if name not in TASKS:
        raise build_unknown_name_error(f"{location}: task", "task", name, TASKS)
    return name


def _read_source(source: SpaceSource) -> tuple[str, Path, object]:
    """Return the location for error messages, the base directory of relative paths, and the contents."""
    if isinstance(source, Mapping):
        return "space", Path(), source
    location, path = os.fspath(source), Path(source)
    if not path.is_file():
        presets = {preset.stem: preset for preset in PRESETS_DIRECTORY.glob("*.yaml")}
        if location not in presets:
            raise InputError(f"{location}: no such space file; the presets are {', '.join(sorted(presets))}")
        path = presets[location]
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{location}: over {MAX_FILE_BYTES:,} bytes, so not a space file; pass data with `data`",
            remedy_parameter="data",
        )
    try:
        return location, path.parent, read_yaml(path.read_text(encoding="utf-8-sig"), location)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{location}: cannot be read as UTF-8 text ({error})") from error


def _parse_mapping(raw_mapping: object, location: str) -> dict[str, Any]:
    """Return `raw_mapping` with lowercase keys. None is an empty mapping."""
    if raw_mapping is None:
        return {}
    if not isinstance(raw_mapping, Mapping):
        raise InputError(f"{location}: expected `name: value` lines, found a {type(raw_mapping).__name__}")
    mapping = {str(key).strip().lower(): value for key, value in raw_mapping.items()}
    if len(mapping) < len(raw_mapping):
        raise InputError(f"{location}: two keys differ only in their letter case")
    return mapping
