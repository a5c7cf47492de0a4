"""Parses sentences with entity markers: `<e1>…</e1>` and `<e2>…</e2>`, or `[E1]…[/E1]` and `[E2]…[/E2]`."""

import re

from ...data.values import RecordError
from ..example import Span
from .spans import parse_span

MARKER = re.compile(r"<(/?)[eE]([12])>|\[(/?)[eE]([12])\]")


def parse_markers(marked_text: str) -> tuple[str, Span, Span]:
    """Return `marked_text` without its markers, the head span and the tail span.

    Raises:
        RecordError: A marker is missing or repeated, or encloses no text.
    """
    text, position = "", 0
    offsets: dict[str, int] = {}
    for marker in MARKER.finditer(marked_text):
        key = (marker[1] or marker[3] or "") + (marker[2] or marker[4])
        if key in offsets:
            raise RecordError(f"the marker {marker[0]} occurs twice")
        text += marked_text[position : marker.start()]
        position = marker.end()
        # In `a <e1> b </e1> c` the markers are tokens, so one adjacent space is removed with each.
        if marked_text[position : position + 1] == " " and text[-1:] in ("", " "):
            position += 1
        offsets[key] = len(text)
    text += marked_text[position:]
    if len(offsets) < 4:
        missing = next(key for key in ("1", "/1", "2", "/2") if key not in offsets)
        raise RecordError(
            f"no <{missing[:-1]}e{missing[-1]}>; mark the text as <e1>head</e1> … <e2>tail</e2>"
        )
    head, tail = (parse_span(text, offsets[digit], offsets[f"/{digit}"]) for digit in "12")
    return text.rstrip(), head, tail
