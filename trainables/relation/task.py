"""Implements the `Task` protocol for relation extraction."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...spaces.errors import InputError
from ...spaces.relation import RelationData
from ..dataset import Dataset, Info
from .contents import read_contents
from .corpus import RelationCorpus
from .evaluation import read_evaluation_examples
from .example import SCHEMA, to_tables
from .metrics import compute_metrics
from .readers.reader import Reader
from .readers.sources import open_source
from .spellings import Spellings, list_entity_types

if TYPE_CHECKING:
    from ..model import Model

logger = logging.getLogger(__name__)


def read_corpus(data: RelationData, source: object = None) -> RelationCorpus:
    """Read the corpus in `source`, or at `data.path` if `source` is None.

    Raises:
        InputError: Neither is set, or the data is invalid.
    """
    source = data.path if source is None else source
    if source is None:
        raise InputError("data.path: not set; set it to the file or directory of the corpus")
    return RelationCorpus(read_contents(source, data))


def validate_settings(settings: object, info: Info) -> None:
    """Accept any `settings`, because none of this task's settings depends on `info`."""


def read_inputs(source: object, data: RelationData, info: Info) -> Iterator[pa.Table]:
    """Stream the examples to predict for: the test split of `source` if it has one, or else all of it.

    Labels are optional. `data` has the reading settings, and `info` is the model's.

    Raises:
        InputError: The data is invalid or has no examples.
    """
    reader = Reader(data, require_labels=False, type_pairs=info["allowed"])
    data_source = open_source(source, reader)
    splits = data_source.splits
    selected_splits = [splits["test"]] if "test" in splits else splits.values()
    known_types = list_entity_types(info["allowed"])
    renamed_types: dict[str, str] = {}
    for table in to_tables(example for rows in selected_splits for example, _ in reader.read_examples(rows)):
        spellings = Spellings.from_model_types(table, known_types)
        renamed_types |= spellings.types
        yield spellings.rename_values(table)
    spelling_warnings = Spellings({}, renamed_types).format_warnings()
    for message in (*data_source.format_warnings(), *spelling_warnings, *reader.format_warnings()):
        logger.warning(message)


def read_evaluation_dataset(
    source: object, data: RelationData, info: Info, training_data: pa.Table | None = None
) -> Dataset:
    """Return a data set whose `test` is `read_evaluation_examples(source, data, info, training_data)`.

    Raises:
        InputError: The data is invalid, or has no held-out examples.
    """
    test = read_evaluation_examples(source, data, info, training_data)
    return Dataset(SCHEMA.empty_table(), SCHEMA.empty_table(), test, info)


def compute_scores(predictions: pa.Table, dataset: Dataset) -> dict[str, float]:
    """Score the `label` column of `predictions` against `gold`, with the negative label of `dataset`."""
    gold, predicted = predictions["gold"].to_pylist(), predictions["label"].to_pylist()
    return compute_metrics(gold, predicted, dataset.info["negative"])


def get_model_class() -> "type[Model[Any]]":
    """Return the model class, importing torch."""
    from .model import RelationModel

    return RelationModel
