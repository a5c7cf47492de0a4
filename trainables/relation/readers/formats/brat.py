"""brat standoff: a `.txt` file, and an `.ann` file whose offsets count its characters as stored."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .....spaces.errors import InputError
from ....data.rows import Row
from ....data.text import read_stripped_lines, read_text
from ....data.values import RecordError, annotate_errors, format_value
from ..documents import Document, Entity, Relation, get_entity
from ..offsets import Mention, align_mentions, is_aligned, parse_mention_span
from ..warnings import ReadWarning

ENTITY = re.compile(r"(T\S*)\s+(\S+) (\d+ \d+(?:; ?\d+ \d+)*)(?:\s(.*))?")
RELATION = re.compile(r"R\S*\s+(\S+) +([^\s:]+):(\S+) +([^\s:]+):(\S+)(?:\t.*)?")
EVENT = re.compile(r"(E\S*)\s+\S+:(T\S*)(?:\s.*)?")


def read_rows(path: Path) -> Iterator[Row]:
    """Yield one record, the document parsed from the `.ann` file `path` and its `.txt` file.

    Raises:
        InputError: A file cannot be read, or an annotation is invalid. The message names its line.
    """
    text = read_text(path.with_suffix(".txt"))
    lines = {f"{path}, line {line_number}": line for line_number, line in read_stripped_lines(path)}
    try:
        yield Row({"standoff": _parse_document(text, lines, path.stem)}, str(path), None)
    except RecordError as error:
        raise InputError(str(error)) from None


def _parse_document(text: str, lines_by_location: dict[str, str], document_id: str) -> Document:
    entity_matches: dict[str, re.Match[str]] = {}
    relation_matches: dict[str, re.Match[str]] = {}
    triggers: dict[str, str] = {}
    warnings = []
    for location, line in lines_by_location.items():
        if match := ENTITY.fullmatch(line):
            entity_matches[location] = match
            warnings += [ReadWarning.DISCONTINUOUS] * (";" in match[3])
        elif match := RELATION.fullmatch(line):
            relation_matches[location] = match
        elif (match := EVENT.fullmatch(line)) or line[0] == "*":
            triggers |= {match[1]: match[2]} if match else {}
            warnings.append(ReadWarning.NOT_RELATIONS)
        elif line[0] not in "AMN#":
            raise RecordError(f"{location}: not a brat annotation: {format_value(line)}")
    entities: dict[str, Entity] = {}
    mentions = _parse_mentions(text, entity_matches.values())
    for (location, match), mention in zip(entity_matches.items(), mentions, strict=True):
        with annotate_errors(location):
            if match[1] in entities:
                raise RecordError(f"{match[1]} is defined twice")
            entities[match[1]] = Entity(parse_mention_span(text, mention), match[2])
    relations = []
    for location, match in relation_matches.items():
        keys = (match[5], match[3]) if (match[2], match[4]) == ("Arg2", "Arg1") else (match[3], match[5])
        with annotate_errors(location):
            head, tail = (get_entity(entities, triggers.get(key, key)) for key in keys)
        relations.append(Relation(head, tail, match[1]))
    return Document(text, list(entities.values()), relations, document_id, warnings=warnings)


def _parse_mentions(text: str, entity_matches: Iterable[re.Match[str]]) -> list[Mention]:
    mentions = []
    for match in entity_matches:
        offsets = [int(offset) for offset in re.findall(r"\d{1,18}", match[3])]
        mentions.append(Mention(min(offsets), max(offsets), match[4] if len(offsets) == 2 else None))
    # brat counts a byte-order mark as a character, but one that an editor added later shifts no offset.
    without_bom = [Mention(start - 1, end - 1, mention_text) for start, end, mention_text in mentions]
    unshifted, shifted = align_mentions(text, mentions), align_mentions(text, without_bom)
    return shifted if _are_aligned(text, shifted) and not _are_aligned(text, unshifted) else unshifted


def _are_aligned(text: str, mentions: list[Mention]) -> bool:
    return all(is_aligned(text, mention) for mention in mentions if mention.text)


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` comes from `read_rows`."""
    return isinstance(record.get("standoff"), Document)


def parse_record(record: dict[str, Any]) -> Iterator[Document]:
    """Yield the document in `record`."""
    yield record["standoff"]
