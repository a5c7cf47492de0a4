"""Reads records, each an id and text fields, from the Papers With Code dump or any table."""

import ast
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ...spaces.errors import InputError, build_unknown_name_error
from ...spaces.pairs import PairsData
from ..data.rows import Row, normalize_column
from ..data.split_names import SPLIT_PATTERNS, find_split_names
from ..data.values import RECORD_ERRORS, RecordError, describe_error, format_value, parse_name, validate_text
from .files import REFERENCES, get_source_name, read_source_rows
from .papers import Paper

PAPERS_WITH_CODE_FIELDS = ("name", "full_name", "modalities", "tasks", "description")
ID_COLUMNS = ("id", "url")
RESERVED_COLUMNS = (*ID_COLUMNS, "paper", "split", REFERENCES)
KNOWN_COLUMNS = (*RESERVED_COLUMNS, *PAPERS_WITH_CODE_FIELDS, "title", "abstract", "keywords")


class Record(NamedTuple):
    """One item of a corpus."""

    id: str
    fields: dict[str, str]
    paper: Paper | None
    split: str | None
    row: Row
    """The source row, with normalised column names."""


def read_records(source: object, data: PairsData) -> list[Record]:
    """Read the records of `source`, with the id and paper columns that `data` names.

    Raises:
        InputError: There are no records, a column is unknown, or a record is invalid or repeats an id.
    """
    rows = list(read_normalized_rows(source, [*KNOWN_COLUMNS, normalize_column(data.id_column or "id")]))
    if not rows:
        raise InputError(f"{get_source_name(source)}: has no records")
    columns = dict.fromkeys(column for row in rows for column in row.values)
    for setting, column in (("id_column", data.id_column), ("paper_column", data.paper_column)):
        if column and normalize_column(column) not in columns:
            raise build_unknown_name_error(
                f"{rows[0].source_name}: data.{setting}", "column", column, columns
            )
    field_names, paper_column = (
        _infer_field_names(columns, data),
        normalize_column(data.paper_column or "paper"),
    )
    records: dict[str, Record] = {}
    for row in rows:
        with locate_errors(row):
            if not (record_id := get_record_id(row.values, data)):
                raise RecordError("the record has no id; add an `id`, or set data.id_column")
            if record_id in records:
                raise RecordError(
                    f"the id '{record_id}' is already used at {records[record_id].row.location}"
                )
            paper = Paper.from_value(parse_cell(row.values.get(paper_column)))
            fields = parse_fields(row.values, field_names)
            records[record_id] = Record(record_id, fields, paper, _parse_split(row.values), row)
    return list(records.values())


def read_normalized_rows(source: object, expected_columns: Iterable[str]) -> Iterator[Row]:
    """Like `read_source_rows(source, expected_columns)`, with normalised column names."""
    for row in read_source_rows(source, set(expected_columns)):
        with locate_errors(row):
            values = normalize_keys(row.values)
        yield row._replace(values=values)


@contextmanager
def locate_errors(row: Row) -> Iterator[None]:
    """Re-raise any of `RECORD_ERRORS` as an `InputError` with the location of `row`."""
    try:
        yield
    except RECORD_ERRORS as error:
        raise InputError(f"{row.location}: {describe_error(error)}") from None


def normalize_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with `normalize_column` applied to its keys.

    Raises:
        RecordError: Two keys become equal.
    """
    normalized = {normalize_column(column): value for column, value in values.items()}
    if len(normalized) < len(values):
        raise RecordError(f"two columns differ only in case or spacing: {format_value(list(values))}")
    return normalized


def parse_cell(value: Any) -> Any:
    """Parse `value` if it is a list or an object that JSON or pandas serialised; otherwise return it."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        for parse_literal in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse_literal(value.strip())
    return value.tolist() if hasattr(value, "tolist") else value


def get_record_id(values: Mapping[str, Any], data: PairsData) -> str | None:
    """Return the id in `values`: from `data.id_column` if it is set, or else from `id` or `url`."""
    columns = [normalize_column(data.id_column)] if data.id_column else ID_COLUMNS
    return next((parse_name(values[column]) for column in columns if column in values), None)


def parse_fields(values: Mapping[str, Any], field_names: Collection[str]) -> dict[str, str]:
    """Return the text of each of `field_names` in `values`.

    Raises:
        RecordError: All of them are empty.
    """
    fields = {name: _to_text(values.get(name)) for name in field_names}
    if not any(fields.values()):
        raise RecordError(
            f"the record has no text in any of its fields ({', '.join(field_names) or 'there are none'})"
        )
    return fields


def _to_text(value: Any) -> str:
    """Join a list with commas. An object such as {task, url} contributes every value except its URL."""
    value = parse_cell(value)
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "url"]
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_to_text, value)))
    return " ".join(validate_text(parse_name(value) or "").split())


def _infer_field_names(columns: Collection[str], data: PairsData) -> list[str]:
    """Return the paper's five fields for the Papers With Code dump, or else every unreserved column."""
    if {"url", *PAPERS_WITH_CODE_FIELDS} <= set(columns):
        return list(PAPERS_WITH_CODE_FIELDS)
    reserved = {
        *RESERVED_COLUMNS,
        normalize_column(data.id_column or ""),
        normalize_column(data.paper_column or ""),
    }
    return [column for column in columns if column and column not in reserved]


def _parse_split(values: Mapping[str, Any]) -> str | None:
    if not (value := parse_name(values.get("split"))):
        return None
    if len(split_names := find_split_names(value)) != 1:
        raise RecordError(f"the split is '{value}'; expected one of {', '.join(SPLIT_PATTERNS)}")
    return split_names[0]
