"""SemEval-2010 and KBP37: a marked sentence on one line, then its label. Also bare marked sentences."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .....spaces.errors import InputError
from ....data.rows import Row
from ....data.values import format_value, parse_name
from ...example import Example
from ..markers import MARKER, parse_markers

NUMBERED_LINE = re.compile(r'(\d+)(?:\t\s*| +(?=".*"$))(.*)')


def parse_rows(lines: Iterable[str], source_name: str) -> Iterator[Row]:
    """Group `lines` into one record per sentence.

    Raises:
        InputError: A line is not a marked sentence, label or comment. The message names `source_name`.
    """
    row = None
    for line_number, line in enumerate(map(str.strip, lines), 1):
        line = line.lstrip("\ufeff")
        if not line or (row and line.lower().startswith("comment:")):
            continue
        if MARKER.search(line):
            if row:
                yield row
            row = Row(_parse_sentence_line(line), source_name, line_number)
        elif row and row.values["label"] is None and "\t" not in line and not line.endswith((".", '"')):
            row.values["label"] = line
        else:
            raise InputError(
                f"{source_name}, line {line_number}: expected a sentence with <e1>…</e1> and <e2>…</e2>, "
                f"found {format_value(line)}"
            )
    if row:
        yield row


def _parse_sentence_line(line: str) -> dict[str, Any]:
    """Parse a sentence with an optional leading id, and an optional tab-separated label on either side."""
    example_id = label = None
    if match := NUMBERED_LINE.fullmatch(line):
        example_id, line = match.groups()
    cells = line.split("\t")
    if len(cells) == 2 and not line[0] == line[-1] == '"':
        unmarked_cells = [cell for cell in cells if not MARKER.search(cell)]
        if unmarked_cells:
            label, line = unmarked_cells[0], cells[1 - cells.index(unmarked_cells[0])].strip()
    if match and line[0] == line[-1] == '"':
        line = line[1:-1]
    return {"marked_sentence": line.strip(), "label": label, "id": example_id}


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` comes from `parse_rows`."""
    return "marked_sentence" in record


def parse_record(record: dict[str, Any]) -> Iterator[Example]:
    """Yield `record` as one example, whose head is `e1`."""
    text, head, tail = parse_markers(record["marked_sentence"])
    yield Example(text, head, tail, parse_name(record.get("label")), id=parse_name(record.get("id")))
