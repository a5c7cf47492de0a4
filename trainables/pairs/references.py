"""Reads reference lists from a separate file or from a column of the records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ...spaces.errors import InputError
from ...spaces.pairs import PairsData
from ..data.rows import normalize_column
from ..data.values import RecordError, format_value, parse_name
from .files import REFERENCES, find_references_file, get_source_name
from .records import Record, get_record_id, locate_errors, parse_cell, read_normalized_rows

INTENTS = ("background", "methodology", "result")


@dataclass
class ReferenceLists:
    """The papers that each record cites with `intent`."""

    intent: str
    lists: dict[str, set[str]] = field(default_factory=dict)
    """By the id of a record or paper. There is no entry if the references are unknown."""
    missing_id_count: int = 0
    """References that were skipped because they have no id."""

    @classmethod
    def from_source(cls, records: Sequence[Record], source: object, data: PairsData) -> Self:
        """Read the lists from `data.references`, a column of `records`, or the file next to `source`.

        Raises:
            InputError: There are no lists, one is invalid, or no reference has `data.intent`.
        """
        references, source_name = cls(data.intent), get_source_name(source)
        if not data.references and any(REFERENCES in record.row.values for record in records):
            for record in records:
                with locate_errors(record.row):
                    references._add_list(record.id, record.row.values.get(REFERENCES))
        elif file := data.references or find_references_file(source):
            source_name = get_source_name(file)
            references._add_file(file, data)
        else:
            raise InputError(
                f"{source_name}: no reference lists; put references.jsonl next to the records, set "
                "data.references, or fetch them with `knntune references`"
            )
        if data.intent != "any" and not any(references.lists.values()):
            raise InputError(
                f"{source_name}: no reference has the intent '{data.intent}'; set data.intent to any"
            )
        return references

    def find_key(self, record: Record) -> str | None:
        """Return the key of `record` in `lists`: its id, its paper's name, or None if there is no list."""
        candidates = (record.id, record.paper and record.paper.name)
        return next((key for key in candidates if key and key in self.lists), None)

    def _add_file(self, file: object, data: PairsData) -> None:
        """Add rows that have either a whole list under `references` or one citation under `reference`."""
        for row in read_normalized_rows(file, ("id", "reference", REFERENCES, "intents", "intent")):
            values = row.values
            with locate_errors(row):
                if not (key := get_record_id(values, data) or parse_name(values.get("id"))):
                    raise RecordError("no `id` identifies the citing record")
                if REFERENCES in values:
                    if key in self.lists:
                        raise RecordError(f"a second list of references for '{key}'")
                    self._add_list(key, values[REFERENCES])
                elif "reference" not in values:
                    raise RecordError("expected a list under `references`, or one id under `reference`")
                elif parse_name(values["reference"]):
                    intents = values.get("intents", values.get("intent"))
                    self._add_references(key, [{"id": values["reference"], "intents": intents}])
                else:
                    self.missing_id_count += 1

    def _add_list(self, key: str, value: Any) -> None:
        value = parse_cell(value)
        if isinstance(value, list | tuple):
            self._add_references(key, value)
        elif parse_name(value) is not None:
            raise RecordError(
                f'expected a list of references such as ["a", "b"], found {format_value(value)}'
            )

    def _add_references(self, key: str, items: Iterable[Any]) -> None:
        paper_ids = self.lists.setdefault(key, set())
        for paper_id, intents in map(_parse_reference, items):
            if paper_id is None:
                self.missing_id_count += 1
            elif self.intent == "any" or self.intent in intents:
                paper_ids.add(paper_id)


def _parse_reference(item: Any) -> tuple[str | None, set[str]]:
    """Return the cited paper's id and the intents, from an id, {id, intents} or a Graph API reference."""
    intents: set[str] = set()
    if isinstance(item, dict):
        paper, intents = item.get("citedPaper", item) or {"id": None}, _parse_intents(item.get("intents"))
        if not isinstance(paper, dict) or not paper.keys() & {"id", "paperId"}:
            raise RecordError(f"a reference needs an `id` or a `paperId`, found {format_value(item)}")
        item = paper.get("paperId", paper.get("id"))
    paper_id = parse_name(item)
    if paper_id and paper_id.startswith("10."):  # DOIs are case-insensitive.
        paper_id = paper_id.lower()
    return paper_id, intents


def _parse_intents(value: Any) -> set[str]:
    value = parse_cell(value)
    text = " ".join(map(str, value)) if isinstance(value, list) else parse_name(value) or ""
    intents = set(normalize_column(text).split("_")) - {""}
    if unknown_intents := intents.difference(INTENTS):
        raise RecordError(f"the intent '{min(unknown_intents)}' is not one of {', '.join(INTENTS)}")
    return intents
