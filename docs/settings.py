"""Generates the tables at the end of spaces.md from the declarations of the settings."""

from dataclasses import fields
from pathlib import Path
from typing import Literal, get_args, get_origin

from knntune.results.formatting import format_value
from knntune.spaces.registry import TASKS
from knntune.spaces.space import Budget, Resources

PAGE = Path(__file__).with_name("spaces.md")
MARKER = "<!-- `make docs` generates what follows from the declarations in spaces/. -->\n"
OPERATORS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def render_settings_table(title, settings_class):
    """Yield the lines of the section `title`, with one row per setting of `settings_class`."""
    yield f"\n### {title}\n\n| name | default | valid | description |\n| --- | --- | --- | --- |"
    for field in fields(settings_class):
        choices = get_args(field.type) if get_origin(field.type) is Literal else ()
        bounds = [f"{OPERATORS[operator]} {bound}" for operator, bound in field.metadata["bounds"].items()]
        description = field.metadata["description"].replace("|", "\\|")
        default = "" if field.default is None and "auto" not in description else format_value(field.default)
        yield f"| `{field.name}` | {default} | {', '.join([*choices, *bounds])} | {description} |"


def render_tables():
    """Yield the lines of all generated sections."""
    yield from render_settings_table("`budget`", Budget)
    yield from render_settings_table("`resources`", Resources)
    for task_name, task in TASKS.items():
        yield from render_settings_table(f"`fixed` and `search`, for {task_name}", task.settings_class)
        yield from render_settings_table(f"`data`, for {task_name}", task.data_class)
        yield f"\n### Variants, for {task_name}\n\n| variant | settings |\n| --- | --- |"
        for variant, params in task.variants.items():
            overrides = ", ".join(f"`{name}: {format_value(value)}`" for name, value in params.items())
            yield f"| `{variant}` | {overrides or 'no change'} |"


def render_page():
    """Return the text of spaces.md with everything after `MARKER` regenerated."""
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + "\n".join(render_tables()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
