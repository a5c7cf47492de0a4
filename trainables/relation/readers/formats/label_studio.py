"""Label Studio's JSON export: tasks, whose annotations list labelled regions and relations."""

from collections.abc import Iterator
from typing import Any

from ....data.values import RecordError, parse_name
from ..documents import Document, Entity, Relation, get_entity
from ..offsets import Mention, align_mentions, parse_mention_span
from ..spans import parse_offset
from ..warnings import ReadWarning


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has `data`, and annotations or predictions."""
    annotation_keys = record.keys() & {"annotations", "completions", "predictions"}
    return isinstance(record.get("data"), dict) and bool(annotation_keys)


def parse_record(record: dict[str, Any]) -> Iterator[Document]:
    """Yield the task `record` as a document, from its ground truth or else its last annotation."""
    annotation, warnings = _select_annotation(record)
    results = annotation.get("result") or []
    regions = [result for result in results if result["type"] == "labels"]
    mentions = [_parse_mention(region["value"]) for region in regions]
    text = _find_annotated_text(record["data"], regions, mentions)
    entity_types = (parse_name(next(iter(region["value"].get("labels") or ()), None)) for region in regions)
    entities = [
        Entity(parse_mention_span(text, mention), entity_type)
        for mention, entity_type in zip(align_mentions(text, mentions), entity_types, strict=True)
    ]
    entities_by_id = {region.get("id"): entity for region, entity in zip(regions, entities, strict=True)}
    relations = []
    for result in results:
        if result["type"] == "relation":
            forward = (
                get_entity(entities_by_id, result["from_id"]),
                get_entity(entities_by_id, result["to_id"]),
            )
            pairs_by_direction = {"left": [forward[::-1]], "bi": [forward, forward[::-1]]}
            for head, tail in pairs_by_direction.get(result.get("direction"), [forward]):
                labels = result.get("labels") or [None]
                relations += [Relation(head, tail, parse_name(label)) for label in labels]
    yield Document(text, entities, relations, parse_name(record.get("id")), warnings=warnings)


def _select_annotation(record: dict[str, Any]) -> tuple[dict[str, Any], list[ReadWarning]]:
    candidates = [
        annotation
        for annotation in record.get("annotations") or record.get("completions") or ()
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    warnings = [ReadWarning.MULTIPLE_ANNOTATIONS] * (len(candidates) > 1)
    if not candidates:
        # Relations can still be predicted for the entities that a model proposed.
        candidates = [item for item in record.get("predictions") or () if isinstance(item, dict)]
        warnings = [ReadWarning.UNANNOTATED]
    selected = max(reversed(candidates or [{}]), key=lambda candidate: bool(candidate.get("ground_truth")))
    return selected, warnings


def _parse_mention(value: dict[str, Any]) -> Mention:
    text = value.get("text")
    # A line break in a region's text is exported as a backslash and an n.
    expected_text = None if text is None or "\\n" in text else text
    return Mention(parse_offset(value["start"]), parse_offset(value["end"]), expected_text)


def _find_annotated_text(data: dict[str, Any], regions: list[dict[str, Any]], mentions: list[Mention]) -> str:
    """Return the field of `data` that contains the regions. The export does not record which it is."""
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    if not regions:
        return ""
    first_mention = mentions[0].text or ""
    candidates = {key: text for key, text in texts.items() if first_mention in text} or texts
    for key in (regions[0].get("to_name"), "text", *(candidates if len(candidates) == 1 else ())):
        if key in candidates:
            return candidates[key]
    raise RecordError(f"cannot determine which of the fields {list(data)} was annotated; rename it to `text`")
