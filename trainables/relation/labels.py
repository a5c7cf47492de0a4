"""Interprets label names: which label is the negative, and the direction of a relation."""

import re
from collections.abc import Collection

from ...spaces.errors import build_unknown_name_error

NEGATIVE_NAMES = (
    "norelation",
    "norel",
    "notrelated",
    "unrelated",
    "na",
    "none",
    "nota",
    "other",
    "o",
    "false",
)
"""Conventional names of the negative label, in lower case without punctuation, in order of precedence."""
DIRECTED_LABEL = re.compile(r"(.+?)\s*\(\s*e([12])\s*,\s*e[12]\s*\)")


def find_negative_label(labels: Collection[str], configured_label: str | None) -> str | None:
    """Return the negative label among `labels`, or None if there is none.

    `configured_label` is `data.negative`: None detects a conventional name, and "" means no negative label.

    Raises:
        InputError: `configured_label` is not in `labels`.
    """
    if configured_label == "":
        return None
    if configured_label is not None:
        if configured_label not in labels:
            raise build_unknown_name_error("data.negative", "label", configured_label, labels)
        return configured_label
    return next(iter(list_negative_candidates(labels)), None)


def list_negative_candidates(labels: Collection[str]) -> list[str]:
    """Return the `labels` that have a conventional name of the negative label, in order of precedence."""
    keys = {label: re.sub(r"[\W_]", "", label.lower()) for label in sorted(labels, reverse=True)}
    return [label for name in NEGATIVE_NAMES for label, key in keys.items() if key == name]


def parse_direction(label: str) -> tuple[str, bool]:
    """Return the relation in a `label` such as `Cause-Effect(e2,e1)`, and whether it is reversed."""
    match = DIRECTED_LABEL.fullmatch(label)
    return (match[1], match[2] == "2") if match else (label, False)
