"""The example type that every relation reader yields, and its Arrow representation."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

Span = tuple[int, int]
"""Character offsets; the end is exclusive."""


class Example(NamedTuple):
    """One entity pair in a text. The field names are stored keys."""

    text: str
    head: Span
    tail: Span
    label: str | None = None
    head_type: str | None = None
    tail_type: str | None = None
    id: str | None = None


SCHEMA = pa.schema(
    (name, pa.list_(pa.int32(), 2) if name in ("head", "tail") else pa.string()) for name in Example._fields
)


def to_table(examples: Iterable[Example]) -> pa.Table:
    """Convert `examples` to a table with `SCHEMA`."""
    columns = list(zip(*examples, strict=True))
    return pa.table(columns, schema=SCHEMA) if columns else SCHEMA.empty_table()


def to_tables(examples: Iterator[Example], chunk_size: int = 1000) -> Iterator[pa.Table]:
    """Convert `examples` lazily to tables of at most `chunk_size` rows."""
    while chunk := list(islice(examples, chunk_size)):
        yield to_table(chunk)


def from_table(table: pa.Table) -> list[Example]:
    """Convert a `table` with `SCHEMA` to examples."""
    columns = (table[name].to_pylist() for name in Example._fields)
    return [
        Example(text, tuple(head), tuple(tail), *optional_fields)
        for text, head, tail, *optional_fields in zip(*columns, strict=True)
    ]
