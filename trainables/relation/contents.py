"""The result of reading a relation corpus: its splits, its labels and the reader's warnings."""

from dataclasses import dataclass, replace
from functools import cached_property

from ...spaces.errors import InputError
from ...spaces.relation import RelationData
from .labels import find_negative_label
from .readers.reader import Reader
from .readers.sources import DataSource, open_source
from .readers.warnings import WarningCounts
from .spellings import Spellings
from .split import Split

MAX_LABEL_COUNT = 5000


@dataclass(frozen=True)
class CorpusContents:
    """Everything that was read from `source` with the settings `data`, before any sampling."""

    source: DataSource
    data: RelationData
    splits: dict[str, Split]
    labels: list[str]
    """The labels of all splits, sorted."""
    negative: str | None
    formats: set[str]
    warning_counts: WarningCounts
    spellings: Spellings

    @cached_property
    def model_labels(self) -> list[str]:
        """The labels that a model can predict: those of the whole train split, and the negative label."""
        labels = self.splits["train"].labels if "train" in self.splits else self.labels
        return sorted({*labels, self.negative or labels[0]})


def read_contents(source: object, data: RelationData) -> CorpusContents:
    """Read all splits of `source` with the settings `data`, and merge variant spellings.

    Raises:
        InputError: The data is invalid, has over `MAX_LABEL_COUNT` labels, or lacks `data.negative`.
    """
    reader = Reader(data)
    data_source = open_source(source, reader)
    splits = {name: Split.from_rows(rows, reader) for name, rows in data_source.splits.items()}
    configured_labels = [*filter(None, [data.negative]), *(data.templates or ())]
    spellings = Spellings.from_tables([split.table for split in splits.values()], configured_labels)
    splits = {
        name: replace(split, table=spellings.rename_values(split.table)) for name, split in splits.items()
    }
    labels = sorted({label for split in splits.values() for label in split.labels})
    if len(labels) > MAX_LABEL_COUNT:
        raise InputError(
            f"{data_source.name}: {len(labels):,} labels exceed the limit of {MAX_LABEL_COUNT:,}; "
            f"is '{labels[0]}' a label? Set the label column in data.columns"
        )
    negative = find_negative_label(labels, data.negative)
    return CorpusContents(
        data_source, data, splits, labels, negative, reader.detected_formats, reader.warning_counts, spellings
    )
