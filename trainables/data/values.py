"""Validates and converts the values of a record."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .text import INVALID_CHARACTER

MAX_VALUE_WIDTH = 60


class RecordError(Exception):
    """An invalid record. The loop over the records converts it to an `InputError` with file and line."""


RECORD_ERRORS = (RecordError, AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)
"""The exceptions that parsing raises when a record does not have the structure of its format."""


def describe_error(error: Exception) -> str:
    """Return the user-facing cause of `error`, which is one of `RECORD_ERRORS`."""
    if isinstance(error, RecordError):
        return str(error)
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    return f"a field does not have the structure that the format requires ({error})"


@contextmanager
def annotate_errors(location: str) -> Iterator[None]:
    """Re-raise any of `RECORD_ERRORS` as a `RecordError` prefixed with `location`, a part of a record."""
    try:
        yield
    except RECORD_ERRORS as error:
        raise RecordError(f"{location}: {describe_error(error)}") from None


def validate_text(text: Any) -> str:
    """Return `text` unchanged.

    Raises:
        RecordError: `text` is not a string, or contains a NUL or a lone surrogate.
    """
    if not isinstance(text, str):
        raise RecordError(f"expected a string, found {format_value(text)}")
    if not text.isascii() and INVALID_CHARACTER.search(text):
        raise RecordError(f"{format_value(text)} contains a NUL or a lone surrogate (a truncated emoji)")
    return text


def parse_name(value: Any) -> str | None:
    """Convert `value`, a label, type or id, to a string, or to None if it is empty or NaN.

    3, 3.0 and "3" give the same string. The strings `NA` and `None` are names, not missing values.

    Raises:
        RecordError: `value` is a collection or is not valid text.
    """
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    elif isinstance(value, list | tuple | dict):
        raise RecordError(f"expected a name, found {format_value(value)}")
    return None if value is None else validate_text(str(value)).strip() or None


def format_value(value: Any) -> str:
    """Return the `repr` of `value`, truncated for an error message."""
    text = repr(value)
    return text if len(text) <= MAX_VALUE_WIDTH else f"{text[: MAX_VALUE_WIDTH - 3]}..."
