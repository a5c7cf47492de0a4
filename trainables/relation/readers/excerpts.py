"""Truncates long texts around the two entities."""

from ...data.values import RecordError
from ..example import Example
from .warnings import ReadWarning, WarningCounts

MAX_TEXT_LENGTH = 2000
"""Characters. A longer text is truncated to the entities and their context."""
CONTEXT_LENGTH = 300
MAX_ENTITY_LENGTH = 10_000
ELLIPSIS = " ... "


def extract_excerpt(example: Example, start: int, end: int, warning_counts: WarningCounts) -> Example:
    """Restrict `example` to `text[start:end]`, and shift its spans.

    Above `MAX_TEXT_LENGTH`, only the context of each entity is kept, and `warning_counts` is updated.

    Raises:
        RecordError: An entity exceeds `MAX_ENTITY_LENGTH`.
    """
    text = example.text
    first, second = sorted((example.head, example.tail))
    last_end = max(first[1], second[1])
    gap_start = gap_end = first[1]
    if end - start > MAX_TEXT_LENGTH:
        if max(first[1] - first[0], second[1] - second[0]) > MAX_ENTITY_LENGTH:
            raise RecordError(f"an entity exceeds the limit of {MAX_ENTITY_LENGTH:,} characters")
        warning_counts[ReadWarning.TRUNCATED] += 1
        start, end = _find_context_start(text, start, first[0]), _find_context_end(text, last_end, end)
        if second[0] - first[1] > 3 * CONTEXT_LENGTH:
            gap_start = _find_context_end(text, first[1], second[0])
            gap_end = _find_context_start(text, first[1], second[0])
    start = first[0] - len(text[start : first[0]].lstrip())
    separator = ELLIPSIS if gap_end > gap_start else ""
    shifts = {first: start, second: start + gap_end - gap_start - len(separator)}
    head, tail = ((span[0] - shifts[span], span[1] - shifts[span]) for span in (example.head, example.tail))
    return Example((text[start:gap_start] + separator + text[gap_end:end]).rstrip(), head, tail, *example[3:])


def _find_context_start(text: str, min_start: int, entity_start: int) -> int:
    """Return the start of the context before an entity, at a word boundary if one is near."""
    start = entity_start - CONTEXT_LENGTH
    if start <= min_start:
        return min_start
    return max(start, text.find(" ", start, start + CONTEXT_LENGTH // 4) + 1)


def _find_context_end(text: str, entity_end: int, max_end: int) -> int:
    """Return the end of the context after an entity, at a word boundary if one is near."""
    end = entity_end + CONTEXT_LENGTH
    if end >= max_end:
        return max_end
    space_index = text.rfind(" ", end - CONTEXT_LENGTH // 4, end)
    return end if space_index < 0 else space_index
