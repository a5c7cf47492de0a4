"""Streams the text of a plain file, a gzipped file or standard input."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from ...spaces.errors import InputError

STDIN = Path("-")
BLOCK_SIZE = 1 << 18
MAX_RECORD_LENGTH = 1 << 28
"""Characters in one line, JSON value or document."""
INVALID_CHARACTER = re.compile("[\ud800-\udfff\0]")
CONVERTIBLE_SUFFIXES = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"), "export it as UTF-8 CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"), "extract it"),
}
"""Spreadsheets and archives, which are not supported, and the remedy for each."""


def get_display_name(path: Path) -> str:
    """Return the name of `path` for messages."""
    return "standard input" if path == STDIN else str(path)


def get_suffix(path: Path) -> str:
    """Return the lower-case extension of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def reject_convertible_file(path: Path) -> None:
    """Raise `InputError`, with the remedy, if `path` is a spreadsheet or an archive."""
    if remedy := CONVERTIBLE_SUFFIXES.get(suffix := get_suffix(path)):
        raise InputError(f"{path}: {suffix} files are not supported; {remedy}")


def read_blocks(path: Path) -> Iterator[str]:
    """Yield the text of `path` with its original line endings. Only a very long line spans two blocks.

    Raises:
        InputError: The file cannot be read or is not UTF-8 text.
    """
    reject_convertible_file(path)
    line_number = 1
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with nullcontext(sys.stdin.buffer) if path == STDIN else opener(path, "rb") as binary:
            # Undecodable bytes are escaped so that the error can report their line.
            stream = io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape", newline="")
            try:
                while block := stream.read(BLOCK_SIZE) + stream.readline(BLOCK_SIZE):
                    block += stream.read(block[-1] == "\r")  # Keeps a CRLF in one block.
                    if ("\0" in block or not block.isascii()) and (match := INVALID_CHARACTER.search(block)):
                        line_number += block.count("\n", 0, match.start())
                        cause = "it has a NUL byte" if match[0] == "\0" else "save it as UTF-8"
                        raise InputError(
                            f"{get_display_name(path)}, line {line_number}: not UTF-8 text; {cause}"
                        )
                    line_number += block.count("\n")
                    yield block
            finally:
                if not stream.closed:
                    stream.detach()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"{get_display_name(path)}: cannot be read: {cause}") from None


def peek_blocks(path: Path) -> tuple[str, Iterator[str]]:
    """Return the first block of `path`, and an iterator over all of its blocks. Raises as `read_blocks`."""
    blocks = read_blocks(path)
    first_block = next(blocks, "")
    return first_block, chain([first_block], blocks)


def split_lines(blocks: Iterable[str], source_name: str) -> Iterator[str]:
    """Yield the lines of `blocks`, with their line endings.

    Raises:
        InputError: A line exceeds `MAX_RECORD_LENGTH`. The message names `source_name`.
    """
    fragments: list[str] = []
    line_number = 1
    for block in blocks:
        for fragment in io.StringIO(block, newline=""):
            fragments.append(fragment)
            if fragment[-1] in "\r\n":
                yield "".join(fragments)
                fragments.clear()
                line_number += 1
        if sum(map(len, fragments)) > MAX_RECORD_LENGTH:
            raise build_length_error(source_name, line_number)
    if fragments:
        yield "".join(fragments)


def read_stripped_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, stripped line) for each non-blank line of `path`. Raises as `read_blocks`."""
    lines = map(str.strip, split_lines(read_blocks(path), get_display_name(path)))
    return ((line_number, line) for line_number, line in enumerate(lines, 1) if line)


def read_text(path: Path) -> str:
    """Return the whole text of `path`.

    Raises:
        InputError: The file cannot be read, is not UTF-8, or exceeds `MAX_RECORD_LENGTH`.
    """
    buffer = io.StringIO(newline="")
    for block in read_blocks(path):
        buffer.write(block)
        if buffer.tell() > MAX_RECORD_LENGTH:
            raise build_length_error(get_display_name(path), 1)
    return buffer.getvalue()


def build_length_error(source_name: str, line_number: int) -> InputError:
    """Return the error for a record at `line_number` of `source_name` that exceeds `MAX_RECORD_LENGTH`."""
    return InputError(
        f"{source_name}, line {line_number}: a record exceeds the limit of {MAX_RECORD_LENGTH:,} characters"
    )
