"""Converts the offsets of annotation tools to code point offsets.

A browser-based tool may count an emoji as two UTF-16 code units and CRLF as one character, and its export
does not record the convention. The convention under which the most entities match their text is used.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ...data.values import RecordError, format_value
from ..example import Span
from .spans import parse_span

WORD_INTERIOR = re.compile(r"[^\W_\u0e00-\U0010ffff]{2}")
"""Two consecutive letters or digits, in the scripts that separate words with spaces."""
ASTRAL_CHARACTER = re.compile("[\U00010000-\U0010ffff]")


class Mention(NamedTuple):
    """An entity's offsets as an annotation tool exported them."""

    start: int
    end: int
    text: str | None = None
    """The expected text at the offsets, if the export records it."""


def align_mentions(text: str, mentions: Sequence[Mention], *, prefer_utf16: bool = False) -> list[Mention]:
    """Return `mentions` with code point offsets into `text`. `prefer_utf16` breaks a tie."""
    return max(
        _generate_alignments(text, mentions, prefer_utf16),
        key=lambda alignment: sum(is_aligned(text, mention) for mention in alignment),
    )


def _generate_alignments(
    text: str, mentions: Sequence[Mention], prefer_utf16: bool
) -> Iterator[list[Mention]]:
    astral_widths = ((2, 1) if prefer_utf16 else (1, 2)) if ASTRAL_CHARACTER.search(text) else (1,)
    return_widths = (1, 0) if "\r\n" in text else (1,)
    for astral_width, return_width in product(astral_widths, return_widths):
        if astral_width == return_width == 1:
            yield list(mentions)
            continue
        code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        widths = np.select([code_points > 0xFFFF, code_points == ord("\r")], [astral_width, return_width], 1)
        tool_offsets = np.concatenate([[0], np.cumsum(widths)])
        spans = np.searchsorted(tool_offsets, [mention[:2] for mention in mentions]).tolist()
        yield [
            mention if mention.start < 0 else Mention(start, end, mention.text)
            for (start, end), mention in zip(spans, mentions, strict=True)
        ]


def is_aligned(text: str, mention: Mention) -> bool:
    """Return whether `mention` selects its expected part of `text` or, if it has none, whole words."""
    start, end, expected = mention
    if not 0 <= start < end <= len(text):
        return False
    if expected is not None:
        return "".join(text[start:end].split()) == "".join(expected.split())
    return not (splits_word(text, (start, end)) or text[start].isspace() or text[end - 1].isspace())


def splits_word(text: str, span: Span) -> bool:
    """Return whether `span` starts or ends inside a word of `text`."""
    start, end = span
    return bool((start and WORD_INTERIOR.match(text, start - 1)) or WORD_INTERIOR.match(text, end - 1))


def parse_mention_span(text: str, mention: Mention) -> Span:
    """Return the span of an aligned `mention` in `text`.

    Raises:
        RecordError: The span is invalid or does not contain the mention's expected text.
    """
    span = parse_span(text, mention.start, mention.end)
    if mention.text is not None and not is_aligned(text, mention):
        raise RecordError(
            f"the entity is {format_value(mention.text)}, but its offsets select "
            f"{format_value(text[slice(*span)])}; was the text changed after it was annotated?"
        )
    return span
