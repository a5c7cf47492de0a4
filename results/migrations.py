"""Upgrades stored documents to the current format as they are read.

A setting that is newer than a stored run takes its declared `legacy` value, which is the behaviour that the
run trained with. Formats 1 and 2 differ in nothing else.
"""

from typing import Any

from ..spaces.registry import TASKS
from ..spaces.settings import Params, get_legacy_values
from .schema import RUN_FORMAT


def migrate_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the stored manifest `document` in the current format."""
    space = document["space"]
    task = TASKS[space["task"]]
    legacy_settings = get_legacy_values(task.settings_class)
    unsearched_settings = {
        name: value for name, value in legacy_settings.items() if name not in space["search"]
    }
    sections = {
        "data": get_legacy_values(task.data_class) | space["data"],
        "fixed": unsearched_settings | space["fixed"],
    }
    return document | {
        "space": space | sections,
        "bases": {fraction: legacy_settings | settings for fraction, settings in document["bases"].items()},
        "format": RUN_FORMAT,
    }


def migrate_trial(task: str, document: dict[str, Any]) -> dict[str, Any]:
    """Returns the stored trial `document` of a run of `task` in the current format."""
    return document | {"settings": get_legacy_values(TASKS[task].settings_class) | document["settings"]}


def remove_legacy_settings(task: str, settings: Params) -> Params:
    """Returns `settings` without those at their legacy value, as an older version would have stored them."""
    return dict(settings.items() - get_legacy_values(TASKS[task].settings_class).items())
