"""SpERT: a sentence's tokens, its entities with exclusive ends, and relations that index the entities."""

from collections.abc import Iterator
from typing import Any

from ....data.values import parse_name
from ..documents import Document, Entity, Relation, get_entity
from ..spans import TokenizedText, parse_offset


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has `tokens`, and `entities` without doccano's character offsets."""
    has_lists = isinstance(record.get("tokens"), list) and isinstance(record.get("entities"), list)
    return has_lists and not any("start_offset" in entity for entity in record["entities"][:1])


def parse_record(record: dict[str, Any]) -> Iterator[Document]:
    """Yield `record` as a document of one sentence."""
    tokens = TokenizedText(record["tokens"])
    entities = {
        index: Entity(
            tokens.to_span(entity["start"], entity["end"], inclusive=False), parse_name(entity.get("type"))
        )
        for index, entity in enumerate(record["entities"])
    }
    relations = [
        Relation(
            get_entity(entities, parse_offset(relation["head"])),
            get_entity(entities, parse_offset(relation["tail"])),
            parse_name(relation.get("type")),
        )
        for relation in record.get("relations") or ()
    ]
    document_id = parse_name(record.get("orig_id", record.get("id")))
    yield Document(tokens.text, list(entities.values()), relations, document_id, sentence_starts=[0])
