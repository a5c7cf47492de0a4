"""Streams the records of CSV, TSV, Parquet, JSON and JSON Lines files, with their locations."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...spaces.errors import InputError
from .json_values import read_json_values
from .text import MAX_RECORD_LENGTH, get_display_name, get_suffix, peek_blocks, split_lines

BATCH_SIZE = 1024
DELIMITERS = ",\t;|"
HEADER_SEARCH_LINES = 30
JSON_START = re.compile(r"\s*(\{|\[\s*([\[\]{\"]|$))")


class Row(NamedTuple):
    """One record and its location."""

    values: dict[str, Any]
    source_name: str
    line_number: int | None
    record_number: int | None = None
    """Set where a line number does not identify the record."""

    @property
    def location(self) -> str:
        """The source, line and record, formatted for an error message."""
        line = "" if self.line_number is None else f", line {self.line_number}"
        record = "" if self.record_number is None else f", record {self.record_number}"
        return self.source_name + line + record


class ClassName(str):
    """The name of a label that a Hugging Face data set stored as a `ClassLabel` integer."""


def read_rows(path: Path | str, expected_columns: Collection[str] = ()) -> Iterator[Row]:
    """Stream the records of `path`; `-` is standard input. CSV cells remain strings.

    `expected_columns`, normalised by `normalize_column`, distinguish the header from title lines above it.

    Raises:
        InputError: The file cannot be read or parsed.
    """
    path = Path(path)
    if get_suffix(path) == ".parquet":
        return _read_parquet_rows(path)
    return parse_text_rows(*peek_blocks(path), path, expected_columns)


def is_json(first_block: str, path: Path) -> bool:
    """Return whether the extension of `path`, or its `first_block`, indicates JSON."""
    return get_suffix(path) in (".json", ".jsonl", ".ndjson") or bool(JSON_START.match(first_block))


def parse_text_rows(
    first_block: str, blocks: Iterator[str], path: Path, expected_columns: Collection[str]
) -> Iterator[Row]:
    """Like `read_rows`, for a text file whose `first_block` and `blocks` come from `peek_blocks(path)`."""
    source_name = get_display_name(path)
    if is_json(first_block, path):
        return _parse_json_rows(blocks, source_name)
    return _parse_delimited_rows(split_lines(blocks, source_name), source_name, expected_columns)


def normalize_column(name: object) -> str:
    """Convert a column `name` to snake case: `Head Start` and `headStart` become `head_start`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return "_".join(re.findall(r"[^\W_]+", words.lower()))


def _parse_json_rows(blocks: Iterator[str], source_name: str) -> Iterator[Row]:
    for line_number, record_number, value in read_json_values(blocks, source_name):
        row = Row(value, source_name, line_number, record_number)
        if not isinstance(value, dict):
            raise InputError(f"{row.location}: expected a JSON object, found {json.dumps(value)[:40]}")
        yield row


def _parse_delimited_rows(
    lines: Iterator[str], source_name: str, expected_columns: Collection[str]
) -> Iterator[Row]:
    first_lines = list(islice(lines, HEADER_SEARCH_LINES))
    if not any(map(str.strip, first_lines)):
        return
    header_index, delimiter = _find_header(first_lines, expected_columns)
    header = _split_header(first_lines[header_index], delimiter)
    for column, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{source_name}, line {header_index + 1}: two columns are named '{column}'")
    body = chain(first_lines[header_index + 1 :], lines)
    for line_number, cells in _parse_records(body, delimiter, source_name, header_index + 2):
        if not any(map(str.strip, cells)):
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{source_name}, line {line_number}: {len(cells)} cells under a header of {len(header)}; "
                f"quote each cell that contains {delimiter!r}"
            )
        cells += [""] * (len(header) - len(cells))
        values = {column: cell for column, cell in zip(header, cells, strict=False) if column}
        yield Row(values, source_name, line_number)


def _parse_records(
    lines: Iterator[str], delimiter: str, source_name: str, line_number: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each record."""
    for line in lines:
        reader = csv.reader(chain([line], lines), delimiter=delimiter, strict=True)
        try:
            cells = _read_cells(reader)
        except csv.Error as error:
            if delimiter != "\t" or reader.line_num > 1:
                raise InputError(
                    f"{source_name}, line {line_number}: a quote is not closed or doubled ({error})"
                ) from None
            # Tab-separated files are often written with no quoting, and a sentence may start with a quote.
            cells = line.rstrip("\r\n").split("\t")
        yield line_number, cells
        line_number += reader.line_num


def _read_cells(reader: Iterator[list[str]]) -> list[str]:
    """Read one record. The `csv` module's field size limit is process-wide, so it is restored."""
    previous_limit = csv.field_size_limit(MAX_RECORD_LENGTH)
    try:
        return next(reader, [])
    finally:
        csv.field_size_limit(previous_limit)


def _split_header(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in _read_cells(reader)]


def _find_header(lines: Sequence[str], expected_columns: Collection[str]) -> tuple[int, str]:
    """Return the index and delimiter of the first line with the most expected columns, or with two cells."""

    def score_candidate(candidate: tuple[int, str]) -> tuple[int, int]:
        line_index, delimiter = candidate
        cells = list(filter(None, _split_header(lines[line_index], delimiter)))
        match_count = sum(normalize_column(cell) in expected_columns for cell in cells)
        return match_count, len(cells) if match_count else min(len(cells), 2)

    return max(product(range(len(lines)), DELIMITERS), key=score_candidate)


def _read_parquet_rows(path: Path) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            features = metadata.get("info", {}).get("features", {})
            yield from read_arrow_rows(file.iter_batches(BATCH_SIZE), features, str(path))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None


def read_arrow_rows(batches: Iterable[Any], features: Mapping[str, Any], source_name: str) -> Iterator[Row]:
    """Yield the rows of Arrow `batches`, located in `source_name`.

    Integers in a column that the Hugging Face `features` declare as `ClassLabel` become `ClassName`s.
    """
    class_names = {
        column: dict(enumerate(map(ClassName, feature["names"])))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    for record_number, values in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
        for column in class_names.keys() & values.keys():
            values[column] = class_names[column].get(values[column])
        yield Row(values, source_name, None, record_number)
