"""DyGIE++ and PURE: one document per record, with inclusive token offsets relative to the document."""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

from ....data.values import RecordError, parse_name
from ..documents import Document, Entity, Relation
from ..spans import TokenizedText


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has a list of `sentences`, and either `ner` or no `text`."""
    return isinstance(record.get("sentences"), list) and ("ner" in record or "text" not in record)


def parse_record(record: dict[str, Any]) -> Iterator[Document]:
    """Yield `record` as a document. Without `ner`, the entities come from `predicted_ner`."""
    sentences = record["sentences"]
    if not all(isinstance(sentence, list) for sentence in sentences):
        raise RecordError("`sentences` must contain a list of tokens for each sentence")
    tokens = TokenizedText(list(chain.from_iterable(sentences)))
    annotations = chain.from_iterable(record.get("ner", record.get("predicted_ner")) or ())
    entity_types = {
        tokens.to_span(start, end, inclusive=True): parse_name(entity_type)
        for start, end, entity_type, *_ in annotations
    }

    def build_entity(start: int, end: int) -> Entity:
        span = tokens.to_span(start, end, inclusive=True)
        return Entity(span, entity_types.get(span))

    relations = [
        Relation(build_entity(*relation[:2]), build_entity(*relation[2:4]), parse_name(relation[4]))
        for relation in chain.from_iterable(record.get("relations") or ())
    ]
    sentence_starts = list(map(tokens.get_start, accumulate(map(len, sentences[:-1]), initial=0)))
    entities = [Entity(span, entity_type) for span, entity_type in entity_types.items()]
    yield Document(tokens.text, entities, relations, parse_name(record.get("doc_key")), sentence_starts)
