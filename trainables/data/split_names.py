"""Recognises the names of the train, dev and test splits."""

import re

from .rows import normalize_column

SPLIT_PATTERNS = {
    "train": "train(ing)?",
    "dev": "dev(el|elopment)?|val(id|idation)?",
    "test": "test(ing|[ab])?",
}


def find_split_names(name: str) -> list[str]:
    """Return the splits that occur as words in `name`, the name of a file, directory or data set."""
    words = re.sub(r"\d", "_", normalize_column(name))
    return [
        split
        for split, pattern in SPLIT_PATTERNS.items()
        if re.search(rf"(^|_)({pattern})(set|data|file)?s?(_|$)", words)
    ]
