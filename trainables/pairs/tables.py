"""The Arrow tables of a pairs `Dataset`.

A split has `first`, `second` and `relevant`. The first two are row indices of `Dataset.shared`, which has
`id`, `fields` (texts, in the order of `info["fields"]`), `split` and, for training records, `references`.
"""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import numpy as np
import pyarrow as pa

from ..dataset import Dataset
from .coupling import Array

RELEVANT, NEGATIVE = "relevant", "not_relevant"
Fields = tuple[str, ...]
"""The texts of one record."""


def build_pair_table(first: Any, second: Any, relevant: Any) -> pa.Table:
    """Build a split from the record indices `first` and `second` and the labels `relevant`, all [pairs]."""
    return pa.table(
        {
            "first": np.asarray(first, np.int32),
            "second": np.asarray(second, np.int32),
            "relevant": np.asarray(relevant, bool),
        }
    )


def get_pair_indices(split: pa.Table) -> Array:
    """Return the record indices [pairs, 2] of `split`."""
    return np.column_stack([split["first"].to_numpy(), split["second"].to_numpy()])


def get_records(dataset: Dataset) -> pa.Table:
    """Return the record table of `dataset`.

    Raises:
        ValueError: `dataset.shared` is None.
    """
    if dataset.shared is None:
        raise ValueError("a data set of pairs needs its records in `shared`")
    return dataset.shared


def get_training_indices(records: pa.Table) -> Array:
    """Return the indices of the rows of `records` that belong to train."""
    return np.flatnonzero(records["split"].to_numpy() == "train")


def build_label_column(relevant: Array) -> pa.Array:
    """Convert the booleans `relevant` [pairs] to label names."""
    return pa.array([NEGATIVE, RELEVANT]).take(relevant.astype(np.int8))


def format_caption(fields: Sequence[str], width: int = 160) -> str:
    """Join the non-empty `fields` of a record into one line of at most `width` characters."""
    return shorten(" | ".join(filter(None, fields))[: 2 * width], width, placeholder="…")
