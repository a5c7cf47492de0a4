"""Tables with one row per pair: a marked text, or a text with head and tail as mentions, offsets or both."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from ....data.rows import normalize_column
from ....data.values import RecordError, format_value, parse_name
from ...example import Example, Span
from ..markers import MARKER, parse_markers
from ..spans import parse_offset, parse_span

ENTITY_ALIASES = {
    "head": ("head", "subject", "subj", "e1", "entity1", "entity_1", "head_entity", "arg1", "h"),
    "tail": ("tail", "object", "obj", "e2", "entity2", "entity_2", "tail_entity", "arg2", "t"),
}
SUFFIX_ALIASES = {
    "": ("", "_text", "_name", "_mention"),
    "_start": ("_start", "_begin"),
    "_end": ("_end",),
    "_span": ("_span", "_pos"),
    "_type": ("_type",),
}
COLUMN_ALIASES = {
    "text": ("text", "sentence", "sent", "context"),
    "label": ("relation", "label", "labels", "relation_type", "relation_label", "rel", "predicate", "class"),
    "id": ("id",),
} | {
    role + suffix: tuple(stem + alias for stem in stems for alias in aliases)
    for role, stems in ENTITY_ALIASES.items()
    for suffix, aliases in SUFFIX_ALIASES.items()
}
"""The column names that are recognised for each role, in order of precedence."""
KNOWN_COLUMNS = {alias for aliases in COLUMN_ALIASES.values() for alias in aliases}
SPAN_LITERAL = re.compile(r"\s*[\[(]\s*(\d+)\s*,\s*(\d+)\s*[\])]\s*")


@lru_cache(maxsize=64)
def _resolve_roles(columns: tuple[str, ...]) -> dict[str, str]:
    """Map each role to its column among `columns`."""
    columns_by_key = {normalize_column(column): column for column in columns}
    candidates = {
        role: [columns_by_key[alias] for alias in aliases if alias in columns_by_key]
        for role, aliases in COLUMN_ALIASES.items()
    }
    return {role: matches[0] for role, matches in candidates.items() if matches}


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has a text column."""
    return "text" in _resolve_roles(tuple(record))


def parse_record(record: dict[str, Any]) -> Iterator[Example]:
    """Yield one example for each label of `record`, or one unlabelled example."""
    row = {role: record[column] for role, column in _resolve_roles(tuple(record)).items()}
    for role in ENTITY_ALIASES:
        if isinstance(entity := row.get(role), dict):
            row[role] = entity.get("text", entity.get("name"))
            row |= {f"{role}_{key}": entity[key] for key in ("start", "end", "span", "type") if key in entity}
    text = row["text"]
    if not isinstance(text, str) or not text.strip():
        raise RecordError(f"expected a non-empty text, found {format_value(text)}")
    has_span = isinstance(row.get("head"), list | tuple)
    if not has_span and (MARKER.search(text) or not row.keys() & {"head", "head_start", "head_span"}):
        text, head, tail = parse_markers(text.strip())
    else:
        head, tail = _locate_entity(text, row, "head"), _locate_entity(text, row, "tail")
    labels = row.get("label")
    optional_fields = [parse_name(row.get(role)) for role in ("head_type", "tail_type", "id")]
    for label in (labels or [None]) if isinstance(labels, list) else [labels]:
        yield Example(text, head, tail, parse_name(label), *optional_fields)


def _locate_entity(text: str, row: dict[str, Any], role: str) -> Span:
    mention, offsets = row.get(role), row.get(f"{role}_span")
    if isinstance(mention, list | tuple) or (
        SPAN_LITERAL.fullmatch(str(mention)) and str(mention) not in text
    ):
        mention, offsets = None, mention
    if isinstance(offsets, str):
        offsets = match.groups() if (match := SPAN_LITERAL.fullmatch(offsets)) else parse_name(offsets)
    if offsets is not None and (isinstance(offsets, str) or len(offsets) != 2):
        raise RecordError(f"expected the {role} as [start, end], found {format_value(offsets)}")
    mention = parse_name(mention)
    start, end = offsets or (parse_name(row.get(f"{role}_start")), parse_name(row.get(f"{role}_end")))
    if start is None:
        if mention is None:
            raise RecordError(f"no {role}: provide its text, or {role}_start and {role}_end")
        return _find_unique_mention(text, mention, role)
    span = parse_span(text, start, parse_offset(start) + len(mention) if mention and end is None else end)
    if mention and text[slice(*span)].casefold().split() != mention.casefold().split():
        raise RecordError(
            f"the {role} is {format_value(mention)}, but its offsets select "
            f"{format_value(text[slice(*span)])}; offsets count characters from 0, and the end is exclusive"
        )
    return span


def _find_unique_mention(text: str, mention: str, role: str) -> Span:
    """Find the only occurrence of `mention`: as whole words, then ignoring case, then as a substring."""
    words = r"\s+".join(map(re.escape, mention.split()))
    if text.count(mention) == 1 and f" {mention} " in text:
        return text.index(mention), text.index(mention) + len(mention)
    for pattern in (rf"(?<!\w){words}(?!\w)", rf"(?i)(?<!\w){words}(?!\w)", words):
        matches = list(islice(re.finditer(pattern, text), 2))
        if len(matches) == 1:
            return matches[0].span()
        if matches:
            raise RecordError(
                f"the {role} {format_value(mention)} occurs more than once in the text; "
                f"provide {role}_start, or mark the text with <e1> and <e2>"
            )
    raise RecordError(f"the {role} {format_value(mention)} is not in the text")
