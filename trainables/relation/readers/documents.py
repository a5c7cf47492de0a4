"""Converts documents annotated with entities and relations to examples, including the unrelated pairs."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...data.values import RecordError, format_value
from ..example import Example, Span
from ..spellings import normalize_name
from .excerpts import extract_excerpt
from .warnings import ReadWarning, WarningCounts

MAX_FOLLOWING_ENTITIES = 40
"""An entity is paired with at most this many subsequent entities, so the pair count is linear."""
MAX_UNSEGMENTED_LENGTH = 300
"""A text of up to this many characters is treated as one sentence."""
DEFAULT_RELATION_LABEL = "related"
SENTENCE_END = re.compile(
    r"""(?<!\b[A-Za-z])(?<!\b[A-Z][a-z])(?<!\bMrs)(?<!\bProf)(?<!\bFig)(?<!\bvs)[.!?]["'”’)]?\s+(?=[^\sa-z])
    | [。！？]\s* | (?<=[.!?])\r?\n\s* | \n\s+ | \n(?![a-z])""",
    re.VERBOSE,
)

SpanPair = tuple[Span, Span]


class Entity(NamedTuple):
    """An entity mention."""

    span: Span
    type: str | None = None


class Relation(NamedTuple):
    """A directed relation between two mentions."""

    head: Entity
    tail: Entity
    label: str | None


class Document(NamedTuple):
    """A text with its annotations. Entity pairs that `relations` omits are unrelated."""

    text: str
    entities: Sequence[Entity]
    relations: Sequence[Relation]
    id: str | None = None
    sentence_starts: Sequence[int] | None = None
    """Character offsets, if the format provides sentence boundaries."""
    warnings: Sequence[ReadWarning] = ()


def get_entity(entities: Mapping[Any, Entity], key: Any) -> Entity:
    """Return `entities[key]`.

    Raises:
        RecordError: No entity has this `key`.
    """
    if key not in entities:
        raise RecordError(f"a relation refers to the entity {format_value(key)}, which is not annotated")
    return entities[key]


def generate_pairs(
    document: Document, window: int, warning_counts: WarningCounts
) -> Iterator[tuple[Example, int]]:
    """Yield each annotated relation of `document` and, unlabelled, each other pair within `window` sentences.

    An example's text is the sentences from one entity to the other. Each example comes with the hash of
    its passage: the consecutive sentences that examples connect, which must stay in one split.
    Updates `warning_counts`, and raises as `extract_excerpt`.
    """
    annotated: dict[SpanPair, dict[str, Relation]] = defaultdict(dict)
    for head, tail, label in document.relations:
        warning_counts[ReadWarning.UNLABELLED_RELATIONS] += label is None
        label = label or DEFAULT_RELATION_LABEL
        annotated[head.span, tail.span][normalize_name(label)] = Relation(head, tail, label)
    entities: dict[Span, Entity] = {}
    for entity in (
        *document.entities,
        *(entity for relation in document.relations for entity in relation[:2]),
    ):
        entities.setdefault(entity.span, entity)
    spans = sorted(entities)
    boundaries = [*_find_sentence_starts(document, spans), len(document.text)]
    sentence_indices = {span: bisect_right(boundaries, span[0]) - 1 for span in spans}
    candidates = set(_generate_candidates(spans, sentence_indices, window))
    sentence_ranges = {
        pair: sorted(sentence_indices[span] for span in pair)
        for pair in sorted(candidates | annotated.keys())
    }

    distant_count = sum(head != tail for head, tail in annotated.keys() - candidates)
    warning_counts[ReadWarning.DISTANT_RELATIONS] += distant_count
    warning_counts[ReadWarning.DISTANT_PAIRS] += (
        len(spans) * (len(spans) - 1) - len(candidates) - distant_count
    )
    warning_counts[ReadWarning.MULTIPLE_LABELS] += sum(len(labels) > 1 for labels in annotated.values())
    warning_counts[ReadWarning.NO_PAIRS] += not sentence_ranges

    passage_hashes = _hash_passages(document.text, boundaries, list(sentence_ranges.values()))
    for pair, (first, last) in sentence_ranges.items():
        unrelated = [Relation(entities[pair[0]], entities[pair[1]], None)]
        for head, tail, label in annotated[pair].values() if pair in annotated else unrelated:
            example = Example(document.text, head.span, tail.span, label, head.type, tail.type, document.id)
            excerpt = extract_excerpt(example, boundaries[first], boundaries[last + 1], warning_counts)
            yield excerpt, passage_hashes[first]


def _find_sentence_starts(document: Document, spans: Sequence[Span]) -> list[int]:
    """Return the offsets at which sentences start, except those inside one of the sorted `spans`."""
    starts = document.sentence_starts
    if starts is None:
        matches = SENTENCE_END.finditer(document.text) if len(document.text) > MAX_UNSEGMENTED_LENGTH else ()
        starts = [match.end() for match in matches]
    span_starts = [start for start, _ in spans]
    max_ends = [0, *accumulate((end for _, end in spans), max)]
    return sorted({0, *(start for start in starts if max_ends[bisect_left(span_starts, start)] <= start)})


def _generate_candidates(
    spans: Sequence[Span], sentence_indices: Mapping[Span, int], window: int
) -> Iterator[SpanPair]:
    for index, first in enumerate(spans):
        for second in spans[index + 1 : index + 1 + MAX_FOLLOWING_ENTITIES]:
            if sentence_indices[second] - sentence_indices[first] >= window:
                break
            yield from ((first, second), (second, first))


def _hash_passages(
    text: str, boundaries: Sequence[int], sentence_ranges: Sequence[Sequence[int]]
) -> list[int]:
    """Return, for each sentence, the hash of the passage that contains it."""
    range_ends = list(range(len(boundaries) - 1))
    for first, last in sentence_ranges:
        range_ends[first] = max(range_ends[first], last)
    hashes: list[int] = []
    for index, passage_end in enumerate(accumulate(range_ends, max)):
        if passage_end == index:
            passage = text[boundaries[len(hashes)] : boundaries[index + 1]].strip()
            hashes += [hash(passage)] * (index + 1 - len(hashes))
    return hashes
