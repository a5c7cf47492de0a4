"""doccano's JSON Lines export: a text, entities by character offset, and relations between their ids."""

from collections.abc import Iterator
from typing import Any

from ....data.values import parse_name
from ..documents import Document, Entity, Relation, get_entity
from ..offsets import Mention, align_mentions, parse_mention_span
from ..spans import parse_offset


def _normalize_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Map `data` and `label`, which older exports and those without relations use, to the current keys."""
    label = record.get("label")
    if isinstance(label, dict):
        record = record | label
    elif isinstance(label, list) and "head" not in record and all(isinstance(item, list) for item in label):
        record = {"entities": label} | record
    return {"text": record.get("data")} | record


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has a text and `entities`, and is not a table row for a single pair."""
    record = _normalize_keys(record)
    has_label = isinstance(record.get("relation", record.get("label")), str | int)
    is_single_pair = "relations" not in record and (has_label or "head" in record)
    return isinstance(record["text"], str) and isinstance(record.get("entities"), list) and not is_single_pair


def parse_record(record: dict[str, Any]) -> Iterator[Document]:
    """Yield `record` as a document."""
    record = _normalize_keys(record)
    text = record["text"]
    annotations = [
        item if isinstance(item, dict) else dict(zip(("start", "end", "label"), item, strict=True))
        for item in record["entities"]
    ]
    mentions = align_mentions(text, list(map(_parse_mention, annotations)), prefer_utf16=True)
    entities = [
        Entity(parse_mention_span(text, mention), parse_name(annotation.get("label", annotation.get("type"))))
        for annotation, mention in zip(annotations, mentions, strict=True)
    ]
    entity_ids = (parse_name(annotation.get("id")) for annotation in annotations)
    entities_by_id = dict(zip(entity_ids, entities, strict=True))
    relations = [
        Relation(
            get_entity(entities_by_id, parse_name(relation["from_id"])),
            get_entity(entities_by_id, parse_name(relation["to_id"])),
            parse_name(relation["type"]),
        )
        for relation in record.get("relations") or ()
    ]
    yield Document(text, entities, relations, parse_name(record.get("id")))


def _parse_mention(annotation: dict[str, Any]) -> Mention:
    start, end = (annotation[key if key in annotation else f"{key}_offset"] for key in ("start", "end"))
    return Mention(parse_offset(start), parse_offset(end))
