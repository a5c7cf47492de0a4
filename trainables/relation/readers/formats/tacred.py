"""TACRED, TACREV and Re-TACRED: tokens, and a subject and an object whose ends are inclusive."""

from collections.abc import Iterator
from typing import Any

from ....data.rows import ClassName
from ....data.values import parse_name
from ...example import Example
from ..spans import TokenizedText, get_tokens


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has tokens and `subj_start`."""
    return "subj_start" in record and get_tokens(record) is not None


def parse_record(record: dict[str, Any]) -> Iterator[Example]:
    """Yield `record` as one example. An integer label indicates the Hugging Face copy's exclusive ends."""
    yield _parse_example(record, inclusive=not isinstance(record.get("relation"), int | ClassName))


def parse_exclusive_record(record: dict[str, Any]) -> Iterator[Example]:
    """Yield `record`, whose ends are exclusive, as one example."""
    yield _parse_example(record, inclusive=False)


def _parse_example(record: dict[str, Any], *, inclusive: bool) -> Example:
    tokens = TokenizedText(get_tokens(record))
    return Example(
        tokens.text,
        tokens.to_span(record["subj_start"], record["subj_end"], inclusive=inclusive),
        tokens.to_span(record["obj_start"], record["obj_end"], inclusive=inclusive),
        parse_name(record.get("relation", record.get("label"))),
        parse_name(record.get("subj_type")),
        parse_name(record.get("obj_type")),
        parse_name(record.get("id")),
    )
