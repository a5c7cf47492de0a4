"""The candidates that are encoded once for a training step, and shared by all of its queries."""

from typing import NamedTuple

import numpy as np

from ..networks.device import Array


class CandidatePool(NamedTuple):
    row_indices: Array
    """Of the training split."""
    allowed: Array
    """[queries, candidates]: each query's own random subset, without the query and its duplicates."""


def sample_candidate_pool(
    batch_rows: Array,
    database_rows: Array,
    duplicate_ids: Array,
    subset_size: int,
    rng: np.random.Generator,
    is_symmetric: bool,
) -> CandidatePool:
    """Draw candidates from `database_rows` for the queries in `batch_rows`.

    With `is_symmetric`, queries and candidates are encoded alike, and each serves as the other too. The pool
    then starts with the batch, which is a uniform sample as well, and all of it are queries.
    """
    rows = rng.choice(database_rows, min(len(database_rows), subset_size + 1), replace=False)
    if is_symmetric:
        additional_rows = rows[~np.isin(rows, batch_rows)][: max(0, subset_size + 1 - len(batch_rows))]
        rows = np.concatenate([batch_rows, additional_rows])
    is_distinct = duplicate_ids[rows if is_symmetric else batch_rows][:, None] != duplicate_ids[rows]
    ranks = np.where(is_distinct, rng.random(is_distinct.shape), 2).argsort(-1).argsort(-1)
    return CandidatePool(rows, is_distinct & (ranks < subset_size))
