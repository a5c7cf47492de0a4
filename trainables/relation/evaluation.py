"""Selects the examples that `evaluate` scores, so that none of them is a training example."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...spaces.errors import InputError
from ...spaces.relation import RelationData
from ..dataset import Info
from .example import Span
from .labels import list_negative_candidates
from .readers.reader import Reader
from .readers.sources import DataSource, open_source
from .spellings import Spellings, list_entity_types, replace_values
from .split import Split

logger = logging.getLogger(__name__)


def read_evaluation_examples(
    source: object, data: RelationData, info: Info, training_data: pa.Table | None
) -> pa.Table:
    """Return the held-out examples of `source`, with the model's spelling of labels and entity types.

    Args:
        source: A labelled file, corpus directory or in-memory data set.
        data: The reading settings.
        info: The model's data description.
        training_data: The examples that the model was trained on, or None if it does not store them.

    Raises:
        InputError: The data is invalid, or the model was trained on all of it.
    """
    reader = Reader(replace(data, negative=info["negative"] or data.negative))
    data_source = open_source(source, reader)
    splits = data_source.splits
    # Dev was used to select the model, so it is scored only if there is no other split.
    split_name = next(name for name in ("test", "train", "dev") if name in splits)
    split = Split.from_rows(splits[split_name], reader)
    spellings = Spellings.from_tables([split.table], info["labels"], list_entity_types(info["allowed"]))
    split = replace(split, table=spellings.rename_values(split.table))
    for message in (*data_source.format_warnings(), *spellings.format_warnings(), *reader.format_warnings()):
        logger.warning(message)

    is_trained = _find_training_rows(split.table, training_data)
    row_indices, caveat = split.row_indices, " The rest may include dev examples." * (split_name == "train")
    if split_name == "train" and _is_training_corpus(data_source, split, is_trained, training_data):
        row_indices, caveat = split.test_partition[1], ""
        if not len(row_indices):
            raise InputError(f"{data_source.name}: has no test split, and too few sentences to hold one out")
        logger.warning(
            f"There is no test split, so only the {len(row_indices):,} of {len(split.table):,} examples "
            "that training holds out are scored. To score all of them, put them in a file named test.*."
        )
    trained_count = int(is_trained[row_indices].sum())
    if trained_count == len(row_indices):
        raise InputError(
            f"{data_source.name}: the model was trained on all {trained_count:,} examples; pass held-out data"
        )
    if trained_count:
        logger.warning(f"Examples skipped, because the model was trained on them: {trained_count:,}.{caveat}")
    return _rename_negative(split.take_rows(row_indices[~is_trained[row_indices]]), info)


def _is_training_corpus(
    data_source: DataSource, split: Split, is_trained: NDArray[np.bool_], training_data: pa.Table | None
) -> bool:
    """Return whether `split` is the data from which training held out its test partition."""
    if len(data_source.splits) > 1:
        return True
    if training_data is None:
        return data_source.is_training_corpus
    if 2 * is_trained.sum() <= len(training_data):  # A few matches are duplicates in other data.
        return False
    # If the data has changed since training, the partition has training examples at about the overall rate.
    _, test_indices = split.test_partition
    return bool(2 * is_trained[test_indices].sum() < is_trained.mean() * len(test_indices))


def _find_training_rows(table: pa.Table, training_data: pa.Table | None) -> NDArray[np.bool_]:
    """Return a mask [rows] of the rows of `table` with the text and spans of a row of `training_data`."""
    if training_data is None:
        return np.zeros(len(table), np.bool_)
    training_keys = set(_generate_keys(training_data))
    return np.fromiter((key in training_keys for key in _generate_keys(table)), np.bool_, len(table))


def _generate_keys(table: pa.Table) -> Iterator[tuple[str, Span, Span]]:
    texts, heads, tails = (table[column].to_pylist() for column in ("text", "head", "tail"))
    return zip(texts, map(tuple, heads), map(tuple, tails), strict=True)


def _rename_negative(table: pa.Table, info: Info) -> pa.Table:
    """Rename the data's own negative label, if the model lacks it, to the model's."""
    unknown_labels = set(table["label"].unique().to_pylist()) - set(info["labels"])
    candidates = list_negative_candidates(unknown_labels)
    if not (candidates and info["negative"]):
        return table
    return replace_values(table, "label", {candidates[0]: info["negative"]})
