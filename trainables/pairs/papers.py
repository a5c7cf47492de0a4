"""Identifies the paper that introduced a record."""

import re
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from ..data.values import parse_name

ARXIV = re.compile(
    r"(?:^|^arxiv:\s*|arxiv\.org/(?:abs|pdf)/)(\d{4}\.\d{4,5}|[a-z.-]+/\d{7})(?:v\d+)?(?:\.pdf)?(?:[/?#]|$)",
    re.IGNORECASE,
)
DOI = re.compile(r"(?:^|^doi:\s*|doi\.org/)(10\.\d{4,9}/\S+)$", re.IGNORECASE)
SEMANTIC_SCHOLAR_ID = re.compile(r"[0-9a-f]{40}|CorpusId:\d+")


def parse_identifier(text: str) -> str | None:
    """Convert `text`, an id or a URL, to `ARXIV:…`, `DOI:…` or a Semantic Scholar id; None if it is none."""
    if match := ARXIV.search(text):
        return f"ARXIV:{match[1]}"
    if match := DOI.search(unquote(text)):
        return f"DOI:{match[1].lower()}"
    return text if SEMANTIC_SCHOLAR_ID.fullmatch(text) else None


def normalize_title(title: str) -> str:
    """Return `title` case-folded, without whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", title.casefold())


class Paper(NamedTuple):
    """A paper, with the identifier and the title by which it can be looked up."""

    name: str
    """The value in the data."""
    identifier: str | None
    title: str | None

    @classmethod
    def from_value(cls, value: Any) -> Self | None:
        """Parse `value`: {title, url} as in Papers With Code, or an id, URL or title. None if it is empty."""
        if isinstance(value, dict):
            title, url = parse_name(value.get("title")), parse_name(value.get("url"))
            return cls(name, parse_identifier(url or ""), title) if (name := url or title) else None
        if not (text := parse_name(value)):
            return None
        identifier = parse_identifier(text)
        return cls(text, identifier, None if identifier or "://" in text else text)

    @property
    def key(self) -> str:
        """Equal for two mentions of one paper. The title takes precedence, because a paper has many URLs."""
        return normalize_title(self.title or "") or self.identifier or self.name
