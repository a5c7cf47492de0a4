"""Reads the input of `predict`: pairs of records to score, or single records to find related ones for."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from ...spaces.pairs import PairsData
from ..data.rows import Row
from ..data.values import RecordError, parse_name
from .records import (
    KNOWN_COLUMNS,
    get_record_id,
    locate_errors,
    normalize_keys,
    parse_cell,
    parse_fields,
    read_normalized_rows,
)

CHUNK_SIZE = 1000
SIDES = ("first", "second")
RECORD_TYPE = pa.struct({"id": pa.string(), "fields": pa.list_(pa.string())})
"""Null `fields` refer to the model's stored record with that id."""
SCHEMA = pa.schema({"location": pa.string(), "records": pa.list_(RECORD_TYPE)})


def read_queries(source: object, data: PairsData, field_names: Sequence[str]) -> Iterator[pa.Table]:
    """Stream `source` as tables with `SCHEMA`, whose records have `field_names`. `data` names the id column.

    Raises:
        InputError: A row has only one side of a pair, or neither an id nor text.
    """
    rows = read_normalized_rows(source, [*SIDES, "first_id", "second_id", *KNOWN_COLUMNS, *field_names])
    while chunk := [_parse_query(row, data, field_names) for row in islice(rows, CHUNK_SIZE)]:
        yield pa.Table.from_pylist(chunk, SCHEMA)


def _parse_query(row: Row, data: PairsData, field_names: Sequence[str]) -> dict[str, Any]:
    with locate_errors(row):
        other_values = {column: value for column, value in row.values.items() if column not in field_names}
        sides = [values for side in SIDES if (values := _extract_side(other_values, side))]
        if len(sides) == 1:
            raise RecordError("a pair needs both `first` and `second`")
        records = [_parse_record(values, data, field_names) for values in sides or [row.values]]
        return {"location": row.location, "records": records}


def _extract_side(values: Mapping[str, Any], side: str) -> dict[str, Any]:
    """Read the column `side`, which contains an id or a record, or else columns such as `first_title`."""
    cell = parse_cell(values.get(side))
    if isinstance(cell, dict):
        return normalize_keys(cell)
    if parse_name(cell):
        return {"id": cell}
    prefix = f"{side}_"
    return {
        column.removeprefix(prefix): value for column, value in values.items() if column.startswith(prefix)
    }


def _parse_record(values: Mapping[str, Any], data: PairsData, field_names: Sequence[str]) -> dict[str, Any]:
    record_id = get_record_id(values, data) or parse_name(values.get("id"))
    if record_id and values.keys() <= {"id", "url", data.id_column}:
        return {"id": record_id, "fields": None}
    return {"id": record_id, "fields": list(parse_fields(values, field_names).values())}
