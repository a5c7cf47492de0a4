"""Opens a path, a Hugging Face data set or a Python object as records grouped by split."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ....spaces.errors import InputError, build_unknown_name_error
from ...data import hub
from ...data.objects import read_object_rows
from ...data.rows import Row, normalize_column
from ...data.split_names import SPLIT_PATTERNS, find_split_names
from ...data.text import STDIN, get_display_name
from ..example import Example
from .directories import find_corpus_files, read_label_names
from .markers import MARKER
from .reader import Reader, RowsByFile
from .warnings import format_names


@dataclass(frozen=True)
class DataSource:
    """An opened source, whose records can be iterated once."""

    name: str
    splits: dict[str, RowsByFile]
    """Data without splits is all `train`."""
    label_names: dict[str, str] = field(default_factory=dict)
    unassigned_files: list[Path] = field(default_factory=list)
    """Data files in the directory that belong to no split."""
    unsupported_files: list[Path] = field(default_factory=list)
    is_training_corpus: bool = False
    """True for a directory or a data set whose names do not mark it as dev or test data."""

    def get_relative_names(self, paths: list[Path]) -> list[str]:
        """Return `paths` relative to the corpus directory."""
        return [str(path.relative_to(self.name)) for path in paths]

    def format_warnings(self) -> list[str]:
        """Return the messages that list the files that are not read."""
        reasons = {
            "their names identify no single split": self.unassigned_files,
            "their file types are not supported": self.unsupported_files,
        }
        return [
            f"Files not read, because {reason}: {format_names(self.get_relative_names(paths))}."
            for reason, paths in reasons.items()
            if paths
        ]


def open_source(source: object, reader: Reader) -> DataSource:
    """Open `source`: a path, an `hf://` address, a marked sentence or an in-memory object.

    If names define no splits, a `split` column does. That column is ignored if `reader` does not require
    labels, because `predict` returns a result for every row.

    Raises:
        InputError: `source` does not exist, has an unsupported type, or names an unknown split.
    """
    data_source = _open_by_name(source, reader)
    if reader.require_labels and data_source.splits.keys() == {"train"}:
        return replace(data_source, splits=_group_by_split_column(data_source.splits["train"]))
    return data_source


def _group_by_split_column(rows_by_file: RowsByFile) -> dict[str, RowsByFile]:
    first_file, rows = next(iter(rows_by_file.items()))
    first_rows = list(islice(rows, 1))
    rows_by_file = rows_by_file | {first_file: chain(first_rows, rows)}
    if not first_rows or _get_split_value(first_rows[0]) is None:
        return {"train": rows_by_file}
    loaded_rows = {file: list(rows) for file, rows in rows_by_file.items()}
    row_by_value = {_get_split_value(row) or "": row for rows in loaded_rows.values() for row in rows}
    splits_by_value = {value: find_split_names(value) for value in row_by_value}
    if len(row_by_value) == 1 or not any(splits_by_value.values()):  # A constant, or fold numbers.
        return {"train": {file: iter(rows) for file, rows in loaded_rows.items()}}
    for value, row in row_by_value.items():
        if len(splits_by_value[value]) != 1:
            raise build_unknown_name_error(row.location, "split", value, SPLIT_PATTERNS)
    return {
        split: {
            file: iter([row for row in rows if splits_by_value[_get_split_value(row) or ""] == [split]])
            for file, rows in loaded_rows.items()
        }
        for split in SPLIT_PATTERNS
        if [split] in splits_by_value.values()
    }


def _get_split_value(row: Row) -> str | None:
    values = (value for column, value in row.values.items() if normalize_column(column) == "split")
    return next((str(value or "") for value in values), None)


def _open_by_name(source: object, reader: Reader) -> DataSource:
    if isinstance(source, str) and MARKER.search(source):
        return _open_object([source], "the sentence")
    if not isinstance(source, str | os.PathLike):
        return _open_object(source, "the data")
    path = Path(source).expanduser()
    if str(source).startswith(hub.PREFIX):
        return _open_object(hub.load_dataset(str(source)), str(source))
    if path != STDIN and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        hint = "; a sentence needs <e1>…</e1> and <e2>…</e2>" if " " in path.name and not path.suffix else ""
        raise InputError(f"{path}: no such file or directory{hint}")
    if not path.is_dir():
        name = get_display_name(path)
        return DataSource(name, {"train": {name: reader.read_file(path)}}, read_label_names(path.parent))
    if hub.is_saved_dataset(path):
        dataset = hub.load_dataset(str(path))
        return _open_object({path.resolve().name: dataset} if hub.is_dataset(dataset) else dataset, str(path))
    return _open_directory(path, reader)


def _open_directory(directory: Path, reader: Reader) -> DataSource:
    files = find_corpus_files(directory)
    splits = {
        split: {str(path): reader.read_file(path) for path in paths} for split, paths in files.splits.items()
    }
    parents = sorted({directory, *(path.parent for paths in files.splits.values() for path in paths)})
    label_names = {label: name for parent in parents for label, name in read_label_names(parent).items()}
    is_training_corpus = not _names_evaluation_split(files.sole_split or directory.resolve().name)
    return DataSource(
        str(directory), splits, label_names, files.unassigned, files.unsupported, is_training_corpus
    )


def _names_evaluation_split(name: str) -> bool:
    """Return whether all of `name` is a name of dev or test. `test-project` can be a training corpus."""
    return any(re.fullmatch(SPLIT_PATTERNS[split], name.lower()) for split in ("dev", "test"))


def _open_object(source: Any, name: str) -> DataSource:
    """Open one example, an iterable or table of examples, or a mapping from split name to either."""
    if isinstance(source, Example):
        source = [source]
    if isinstance(source, Mapping):
        if len(source) == 1 and hub.is_dataset(dataset := next(iter(source.values()))):
            is_training_corpus = not _names_evaluation_split(next(iter(source)))
            return replace(_open_object(dataset, name), is_training_corpus=is_training_corpus)
        if any(find_split_names(key) or hub.is_dataset(value) for key, value in source.items()):
            splits: dict[str, RowsByFile] = {split: {} for split in SPLIT_PATTERNS}
            for key, value in source.items():
                if len(split_names := find_split_names(key)) != 1:
                    raise build_unknown_name_error(name, "split", key, SPLIT_PATTERNS)
                splits[split_names[0]][f"{name}, {key}"] = read_object_rows(value, f"{name}, {key}")
            splits = {split: rows for split, rows in splits.items() if rows}
            return DataSource(name, splits, is_training_corpus="train" in splits)
        source = [source]
    return DataSource(name, {"train": {name: read_object_rows(source, name)}})
