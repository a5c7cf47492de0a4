"""Streams the values of JSON Lines and JSON arrays, with their line numbers."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ...spaces.errors import InputError
from .text import BLOCK_SIZE, MAX_RECORD_LENGTH, build_length_error

DECODER = json.JSONDecoder()
NON_WHITESPACE = re.compile(r"[^\s\ufeff]")
MAX_LITERAL_LENGTH = 16
"""A decoding error this close to the end of the buffer may only mean that the value is incomplete."""


class _JsonCursor:
    """A position in JSON text. Only the current value is buffered."""

    def __init__(self, blocks: Iterator[str], source_name: str) -> None:
        self.blocks, self.source_name = blocks, source_name
        self.buffer, self.position, self.line_number = "", 0, 1

    def advance_to(self, position: int) -> None:
        self.line_number += self.buffer.count("\n", self.position, position)
        self.position = position

    def extend_buffer(self) -> bool:
        """Double the unread text, so that reparsing a long value takes linear time. False at end of file."""
        unread_length = len(self.buffer) - self.position
        if unread_length > MAX_RECORD_LENGTH:
            raise build_length_error(self.source_name, self.line_number)
        new_blocks = list(islice(self.blocks, unread_length // BLOCK_SIZE + 1))
        self.buffer, self.position = "".join([self.buffer[self.position :], *new_blocks]), 0
        return bool(new_blocks)

    def peek_character(self) -> str:
        """Return the next non-whitespace character, or an empty string at end of file."""
        while not (match := NON_WHITESPACE.search(self.buffer, self.position)):
            self.advance_to(len(self.buffer))
            if not self.extend_buffer():
                return ""
        self.advance_to(match.start())
        return match[0]

    def consume_character(self, character: str) -> bool:
        """Advance past `character` if it is next, and return whether it was."""
        is_next = self.peek_character() == character
        self.position += is_next
        return is_next

    def read_value(self) -> tuple[int, Any]:
        """Return the first line number of the next value, and the value."""
        self.peek_character()
        start_line = self.line_number
        while True:
            try:
                value, end = DECODER.raw_decode(self.buffer, self.position)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self.buffer) - MAX_LITERAL_LENGTH
                may_be_incomplete = is_near_end or error.msg.startswith("Unterminated")
                error_line = start_line + self.buffer.count("\n", self.position, error.pos)
                if not (may_be_incomplete and self.extend_buffer()):
                    cause = re.sub(r"( starting)? at$", "", error.msg)
                    suffix = "" if error_line == start_line else f" on line {error_line}"
                    raise self.build_error(cause + suffix) from None
            except (RecursionError, ValueError):
                raise self.build_error("nested too deeply, or a number has thousands of digits") from None
            else:
                self.advance_to(end)
                return start_line, value

    def build_error(self, cause: str) -> InputError:
        return InputError(f"{self.source_name}, line {self.line_number}: not valid JSON: {cause}")


def read_json_values(blocks: Iterator[str], source_name: str) -> Iterator[tuple[int, int | None, Any]]:
    """Yield (line number, 1-based position in the top-level array or None, value) from text `blocks`.

    Raises:
        InputError: The JSON is invalid or a value is too long. The message names `source_name`.
    """
    cursor = _JsonCursor(blocks, source_name)
    while cursor.peek_character():
        if not cursor.consume_character("["):
            line_number, value = cursor.read_value()
            yield line_number, None, value
            continue
        record_number = 0
        while not cursor.consume_character("]"):
            if record_number and not cursor.consume_character(","):
                cause = "expected ',' or ']'" if cursor.peek_character() else "the file is truncated"
                raise cursor.build_error(cause)
            record_number += 1
            line_number, value = cursor.read_value()
            yield line_number, record_number, value
