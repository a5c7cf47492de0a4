"""Selects the fields of a record that a model reads."""

import re
from collections.abc import Iterable, Sequence

from ...spaces.errors import InputError, build_unknown_name_error
from ..data.rows import normalize_column
from .tables import Fields


def select_fields(expression: str, available: Sequence[str]) -> list[str]:
    """Return the `available` fields that `expression` selects, in the order of `available`.

    `expression` is the setting `fields`, such as `all`, `title+abstract` or `-abstract-year`.

    Raises:
        InputError: `expression` names an unknown field or selects none.
    """
    included, excluded = set[str](), set[str]()
    for sign, term in re.findall(r"([+,-]?)([^+,-]*[^+,\s-])", expression):
        name = normalize_column(term)
        if name not in ("all", *available):
            raise build_unknown_name_error("fields", "field", term.strip(), available)
        (excluded if sign == "-" else included).update([name] if name in available else available)
    selected = [name for name in available if name in (included or available) and name not in excluded]
    if not selected:
        raise InputError(f"fields: '{expression}' selects none of {', '.join(available)}")
    return selected


def project_fields(
    records: Iterable[Sequence[str]], available: Sequence[str], selected: Sequence[str]
) -> list[Fields]:
    """Return the `selected` fields of `records`, whose fields are `available`. A missing field is empty."""
    indices = [available.index(name) if name in available else None for name in selected]
    return [tuple("" if index is None else record[index] for index in indices) for record in records]
