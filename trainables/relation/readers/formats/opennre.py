"""OpenNRE: `h` and `t` each have a `pos`, in tokens if there is `token` and in characters otherwise."""

from collections.abc import Iterator
from typing import Any

from ....data.values import parse_name
from ...example import Example
from ..spans import TokenizedText, get_tokens, parse_span


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has `h.pos`."""
    return isinstance(record.get("h"), dict) and "pos" in record["h"]


def parse_record(record: dict[str, Any]) -> Iterator[Example]:
    """Yield `record` as one example."""
    head, tail = record["h"], record["t"]
    positions = (head["pos"], tail["pos"])
    if (words := get_tokens(record)) is None:
        text = record["text"]
        spans = [parse_span(text, start, end) for start, end in positions]
    else:
        tokens = TokenizedText(words)
        text, spans = tokens.text, [tokens.to_span(start, end, inclusive=False) for start, end in positions]
    optional_fields = (record.get("relation"), head.get("type"), tail.get("type"), record.get("id"))
    yield Example(text, spans[0], spans[1], *map(parse_name, optional_fields))
