"""One parser for each format of relation data. To add one, write its module and list it in `FORMATS`."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...example import Example
from ..documents import Document
from . import brat, crossre, doccano, dygie, fewrel, label_studio, opennre, semeval, spert, table, tacred


class Format(NamedTuple):
    """The detector and the parser of one format."""

    matches_record: Callable[[dict[str, Any]], bool]
    """Returns whether a file that starts with this record has the format's structure."""
    parse_record: Callable[[dict[str, Any]], Iterable[Example | Document]]
    """Raises one of `RECORD_ERRORS` for an invalid record."""


FORMATS = {
    "semeval": Format(semeval.matches_record, semeval.parse_record),
    "brat": Format(brat.matches_record, brat.parse_record),
    "tacred": Format(tacred.matches_record, tacred.parse_record),
    "tacred-exclusive": Format(tacred.matches_record, tacred.parse_exclusive_record),
    "opennre": Format(opennre.matches_record, opennre.parse_record),
    "fewrel": Format(fewrel.matches_record, fewrel.parse_record),
    "spert": Format(spert.matches_record, spert.parse_record),
    "dygie": Format(dygie.matches_record, dygie.parse_record),
    "crossre": Format(crossre.matches_record, crossre.parse_record),
    "label-studio": Format(label_studio.matches_record, label_studio.parse_record),
    "doccano": Format(doccano.matches_record, doccano.parse_record),
    "table": Format(table.matches_record, table.parse_record),
}
"""In detection order."""
