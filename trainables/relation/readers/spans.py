"""Validates character and token offsets, and converts them to character spans."""

from itertools import accumulate
from typing import Any

from ...data.values import RecordError, format_value
from ..example import Span

BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def parse_offset(value: Any) -> int:
    """Convert `value` to an integer.

    Raises:
        RecordError: `value` is not an integral number or the string of one.
    """
    if type(value) is int:
        return value
    try:
        if not isinstance(value, bool) and float(value).is_integer():
            return int(float(value))
    except (TypeError, ValueError):
        pass
    raise RecordError(f"expected an integer offset, found {format_value(value)}")


def parse_span(text: str, start: Any, end: Any) -> Span:
    """Return the span [`start`, `end`) of `text`, without leading and trailing whitespace.

    Raises:
        RecordError: The span is empty, out of range, or contains only whitespace.
    """
    start, end = parse_offset(start), parse_offset(end)
    if not 0 <= start < end <= len(text):
        raise RecordError(f"the span [{start}, {end}) is empty or outside its text of {len(text)} characters")
    if text[start].isspace() or text[end - 1].isspace():
        mention = text[start:end]
        if mention.isspace():
            raise RecordError(f"the span [{start}, {end}) contains only whitespace")
        return end - len(mention.lstrip()), start + len(mention.rstrip())
    return start, end


def get_tokens(record: dict[str, Any]) -> list[str] | None:
    """Return the list under `token` or `tokens` in `record`, or None."""
    tokens = record.get("token", record.get("tokens"))
    return tokens if isinstance(tokens, list) else None


class TokenizedText:
    """Joins `tokens` with spaces, and unescapes Penn Treebank brackets.

    Raises:
        RecordError: `tokens` is not a list.
    """

    def __init__(self, tokens: Any) -> None:
        if not isinstance(tokens, list):
            raise RecordError(f"expected a list of tokens, found {format_value(tokens)}")
        self.text = " ".join(tokens)
        if "B-" in self.text:
            tokens = [BRACKETS.get(token, token) for token in tokens]
            self.text = " ".join(tokens)
        self._cumulative_lengths = [0, *accumulate(map(len, tokens))]

    def get_start(self, token_index: int) -> int:
        """Return the character offset of the token at `token_index`."""
        return self._cumulative_lengths[token_index] + token_index

    def to_span(self, start_token: Any, end_token: Any, *, inclusive: bool) -> Span:
        """Convert token offsets to a character span. `inclusive` says whether it includes `end_token`.

        Raises:
            RecordError: The token span is empty or out of range.
        """
        start, end = parse_offset(start_token), parse_offset(end_token) + inclusive
        token_count = len(self._cumulative_lengths) - 1
        if not 0 <= start < end <= token_count:
            interval = f"[{start_token}, {end_token}{']' if inclusive else ')'}"
            raise RecordError(
                f"the token span {interval} is empty or outside its text of {token_count} tokens"
            )
        return parse_span(self.text, self.get_start(start), self.get_start(end) - 1)
