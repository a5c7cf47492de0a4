"""CrossRE: a DyGIE++ document of one sentence, without the outer lists."""

from collections.abc import Iterator
from typing import Any

from ..documents import Document
from . import dygie


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has a tokenised `sentence` and `ner`."""
    return isinstance(record.get("sentence"), list) and "ner" in record


def parse_record(record: dict[str, Any]) -> Iterator[Document]:
    """Yield `record` as a document of one sentence."""
    nested = {"sentences": [record["sentence"]], "ner": [record["ner"]]}
    return dygie.parse_record(record | nested | {"relations": [record.get("relations") or []]})
