"""Locates the files of records and reference lists."""

import os
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from pathlib import Path

from ...spaces.errors import InputError
from ..data import hub
from ..data.objects import read_object_rows
from ..data.rows import Row, read_rows
from ..data.text import CONVERTIBLE_SUFFIXES, STDIN, get_suffix, reject_convertible_file

TABLE_SUFFIXES = (".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".parquet")
REFERENCES = "references"
"""The name of the column, and the stem of the file, that contains reference lists."""


def get_source_name(source: object) -> str:
    """Return the name of `source` for messages."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"


def get_local_path(source: object) -> Path | None:
    """Return `source` as a path, or None if it is a hub address or an in-memory object."""
    if isinstance(source, str | os.PathLike) and not get_source_name(source).startswith(hub.PREFIX):
        return Path(source).expanduser()
    return None


def read_source_rows(source: object, expected_columns: Collection[str]) -> Iterator[Row]:
    """Stream the rows of `source`: a file, a directory, a Hugging Face data set or an in-memory object.

    `expected_columns` identify the header of a CSV file.

    Raises:
        InputError: `source` cannot be read, or is a directory without exactly one file of records.
    """
    path, name = get_local_path(source), get_source_name(source)
    if path and not hub.is_saved_dataset(path):
        return read_rows(_find_records_file(path) if path.is_dir() else path, expected_columns)
    if isinstance(source, str | os.PathLike):
        source = hub.load_dataset(str(path or source))
    if not isinstance(source, Mapping):
        return read_object_rows(source, name)
    if source and all(map(hub.is_dataset, source.values())):
        return chain.from_iterable(read_object_rows(value, f"{name}, {key}") for key, value in source.items())
    return read_object_rows([source], name)


def get_source_directory(source: object) -> Path | None:
    """Return the directory that is `source` or contains it, or None if `source` is not a local file."""
    path = get_local_path(source)
    if path is None or path == STDIN:
        return None
    return path if path.is_dir() else path.parent


def find_references_file(source: object) -> Path | None:
    """Return the `references.*` file in the directory of `source`, if there is one.

    Raises:
        InputError: There are several.
    """
    directory = get_source_directory(source)
    tables = _list_files(directory, TABLE_SUFFIXES) if directory and directory.is_dir() else []
    candidates = [path for path in tables if _get_stem(path) == REFERENCES]
    if len(candidates) > 1:
        names = " and ".join(path.name for path in candidates)
        raise InputError(f"{directory}: has both {names}; choose one with data.references")
    return candidates[0] if candidates else None


def list_unread_files(source: object, references_file: str | None) -> list[Path]:
    """Return the tables, spreadsheets and archives in the directory `source` that are not read.

    `references_file` is `data.references`. The result is empty if `source` is not a corpus directory.
    """
    directory = get_local_path(source)
    if not (directory and directory.is_dir()) or hub.is_saved_dataset(directory):
        return []
    used_files = {_find_records_file(directory).resolve(), Path(references_file or "").resolve()}
    return [
        path
        for path in _list_files(directory, (*TABLE_SUFFIXES, *CONVERTIBLE_SUFFIXES))
        if path.resolve() not in used_files
        and (_get_stem(path) != REFERENCES or get_suffix(path) not in TABLE_SUFFIXES)
    ]


def _find_records_file(directory: Path) -> Path:
    tables = [path for path in _list_files(directory, TABLE_SUFFIXES) if _get_stem(path) != REFERENCES]
    candidates = [path for path in tables if _get_stem(path) in ("records", "datasets")] or tables
    if not candidates:
        for path in _list_files(directory, CONVERTIBLE_SUFFIXES):
            reject_convertible_file(path)
    if len(candidates) != 1:
        names = ", ".join(path.name for path in candidates) or "no table"
        raise InputError(
            f"{directory}: expected one file of records, such as records.jsonl, and found {names}"
        )
    return candidates[0]


def _list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    return sorted(
        path
        for path in directory.iterdir()
        if get_suffix(path) in suffixes and not path.name.startswith((".", "~$"))
    )


def _get_stem(path: Path) -> str:
    return path.name.lower().partition(".")[0]
