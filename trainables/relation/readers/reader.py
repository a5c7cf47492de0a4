"""Converts records to examples: detects the format, then parses and validates each record."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from ....spaces.errors import InputError, build_unknown_name_error
from ....spaces.relation import RelationData
from ...data.rows import Row, is_json, normalize_column, parse_text_rows, read_rows
from ...data.text import get_display_name, get_suffix, peek_blocks, split_lines
from ...data.values import RECORD_ERRORS, RecordError, describe_error, format_value, validate_text
from ..example import Example
from ..spellings import list_entity_types, normalize_name
from .documents import Document, generate_pairs
from .excerpts import MAX_TEXT_LENGTH, extract_excerpt
from .formats import FORMATS, brat, semeval, table
from .markers import MARKER
from .offsets import splits_word
from .warnings import ReadWarning, WarningCounts, format_names, format_warnings

RowsByFile = dict[str, Iterator[Row]]
"""The records of one split by file name. The iterators are lazy."""

DEFAULT_NEGATIVE_LABEL = "no_relation"
"""The label of a document's unrelated pairs, unless `data.negative` is set."""


class Reader:
    """Reads records with the settings of one `data` section, and counts warnings.

    Args:
        data: The `data` section.
        require_labels: False for prediction, where labels are optional.
        type_pairs: For prediction, the `head_type<TAB>tail_type` keys of the document pairs to keep, in
            any spelling. If it is empty, all pairs are kept.

    Raises:
        InputError: `data.format` or a key of `data.columns` is unknown.
    """

    def __init__(
        self, data: RelationData, *, require_labels: bool = True, type_pairs: Collection[str] = ()
    ) -> None:
        if data.format is not None and data.format not in FORMATS:
            raise build_unknown_name_error("data.format", "format", data.format, FORMATS)
        for role in data.columns or ():
            if role not in table.COLUMN_ALIASES:
                raise build_unknown_name_error("data.columns", "column", role, table.COLUMN_ALIASES)
        self.data, self.require_labels = data, require_labels
        self.detected_formats: set[str] = set()
        self.warning_counts: WarningCounts = Counter()
        self._type_names = list_entity_types(type_pairs)
        self._type_pairs = {tuple(map(normalize_name, pair.split("\t"))) for pair in type_pairs}
        self._skipped_types: set[str] = set()
        self._column_roles = {normalize_column(column): role for role, column in (data.columns or {}).items()}

    def read_file(self, path: Path) -> Iterator[Row]:
        """Stream the records of `path`.

        Raises:
            InputError: The file cannot be read or parsed.
        """
        if path.suffix in (".ann", ".txt") and path.with_suffix(".ann").is_file():
            yield from brat.read_rows(path.with_suffix(".ann"))
        elif get_suffix(path) == ".parquet":
            yield from read_rows(path)
        else:
            first_block, blocks = peek_blocks(path)
            first_line = first_block.lstrip().partition("\n")[0].partition("\r")[0]
            if MARKER.search(first_line) and not is_json(first_block, path):
                source_name = get_display_name(path)
                yield from semeval.parse_rows(split_lines(blocks, source_name), source_name)
            else:
                expected_columns = table.KNOWN_COLUMNS | self._column_roles.keys()
                yield from parse_text_rows(first_block, blocks, path, expected_columns)

    def read_examples(self, rows_by_file: RowsByFile) -> Iterator[tuple[Example, int]]:
        """Yield the examples of `rows_by_file`, each with a hash that all pairs of its sentence share.

        Raises:
            InputError: A record is invalid, or there are no examples.
        """
        hashed_example = None
        for rows in rows_by_file.values():
            for hashed_example in self._parse_rows(rows):
                yield hashed_example
        if hashed_example is None:
            location = next(iter(rows_by_file))
            if len(rows_by_file) > 1:
                location += " and the other files of its split"
            raise InputError(" ".join([f"{location}: no examples.", *self.format_warnings()]))

    def format_warnings(self) -> list[str]:
        """Return the warnings for everything read so far, and name the entity types that training lacks."""
        messages = format_warnings(self.warning_counts)
        known_keys = set(map(normalize_name, self._type_names))
        if unknown_types := sorted(
            name for name in self._skipped_types if normalize_name(name) not in known_keys
        ):
            messages.append(
                f"Entity types that the model was not trained on: {format_names(unknown_types)}; "
                f"its types are {format_names(self._type_names, 20)}."
            )
        return messages

    def _parse_rows(self, rows: Iterable[Row]) -> Iterator[tuple[Example, int]]:
        parse_record = None
        for row in rows:
            try:
                record = self._rename_columns(row.values) if self._column_roles else row.values
                parse_record = parse_record or FORMATS[self._detect_format(record)].parse_record
                for item in parse_record(record):
                    validate_text(item.text)
                    if isinstance(item, Document):
                        yield from self._expand_document(item)
                    else:
                        yield self._validate_example(item), hash(item.text)
            except RECORD_ERRORS as error:
                raise InputError(f"{row.location}: {describe_error(error)}") from None

    def _detect_format(self, record: dict[str, Any]) -> str:
        """Return `data.format` if `record` matches it, or else the first format that it matches."""
        candidates = [name for name, candidate in FORMATS.items() if candidate.matches_record(record)]
        if not candidates:
            raise RecordError(
                f"no known format has the fields {format_value(list(record))}; a table needs a header with "
                "`text` and `label`, or a mapping in data.columns, such as {text: phrase, label: kind}"
            )
        format_name = next((name for name in candidates if name == self.data.format), candidates[0])
        self.detected_formats.add(format_name)
        return format_name

    def _rename_columns(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return `record` with the columns in `data.columns` renamed to their roles."""
        keys = {column: normalize_column(column) for column in record}
        roles = self._column_roles
        renamed = {roles[key]: record[column] for column, key in keys.items() if key in roles}
        # A partial match is a typo. No match is a file with another layout, such as an evaluation file.
        for role, column in (self.data.columns or {}).items():
            if self.require_labels and renamed and role not in renamed:
                raise RecordError(
                    f"data.columns names '{column}', but the columns are {format_value(list(record))}"
                )
        self.warning_counts[ReadWarning.NO_COLUMNS] += not renamed
        overridden = {*roles, *(alias for role in renamed for alias in table.COLUMN_ALIASES[role])}
        return {column: record[column] for column, key in keys.items() if key not in overridden} | renamed

    def _expand_document(self, document: Document) -> Iterator[tuple[Example, int]]:
        self.warning_counts.update(document.warnings)
        if self.require_labels and ReadWarning.UNANNOTATED in document.warnings:
            return
        for example, passage_hash in generate_pairs(document, self.data.window, self.warning_counts):
            if example.label is not None:
                yield example, passage_hash
            elif self.require_labels:
                self.warning_counts[ReadWarning.IMPLIED_NEGATIVES] += 1
                yield example._replace(label=self.data.negative or DEFAULT_NEGATIVE_LABEL), passage_hash
            elif self._is_candidate(example.head_type, example.tail_type):
                yield example, passage_hash
            else:
                self.warning_counts[ReadWarning.UNSEEN_TYPES] += 1
                self._skipped_types.update(filter(None, (example.head_type, example.tail_type)))

    def _is_candidate(self, head_type: str | None, tail_type: str | None) -> bool:
        if not (self._type_pairs and head_type and tail_type):
            return True
        return (normalize_name(head_type), normalize_name(tail_type)) in self._type_pairs

    def _validate_example(self, example: Example) -> Example:
        if self.require_labels and example.label is None:
            raise RecordError("no label; a table needs a `label` or `relation` column, or data.columns")
        if splits_word(example.text, example.head) or splits_word(example.text, example.tail):
            self.warning_counts[ReadWarning.INSIDE_WORDS] += 1
        if len(example.text) > MAX_TEXT_LENGTH:
            return extract_excerpt(example, 0, len(example.text), self.warning_counts)
        return example
