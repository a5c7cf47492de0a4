"""Bibliographic coupling: two records are relevant when their reference lists share an entry.

With R the sparse incidence matrix [records, cited papers], they are coupled where R Rᵀ is non-zero.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
Sparse = Any
BLOCK_CELLS = 1 << 24
"""R Rᵀ is computed this many cells at a time, because one highly cited paper can make it nearly dense."""


def build_incidence_matrix(reference_lists: Sequence[Collection[Any]]) -> Sparse:
    """Build R from `reference_lists`. Its columns are in order of first appearance."""
    column_indices: dict[Any, int] = {}
    papers = (paper for reference_list in reference_lists for paper in reference_list)
    indices = np.array([column_indices.setdefault(paper, len(column_indices)) for paper in papers], np.int32)
    row_offsets = np.cumsum([0, *map(len, reference_lists)])
    shape = (len(reference_lists), len(column_indices))
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, row_offsets), shape)


def compute_coupling_matrix(references: Sparse, row_indices: Array) -> Array:
    """Return a boolean matrix [rows, rows] of which `row_indices` of `references` (R) are coupled."""
    submatrix = references[row_indices]
    return np.asarray((submatrix @ submatrix.T).toarray() > 0)


def compute_dot_products(matrix: Sparse, first: Array, second: Array) -> Array:
    """Return the dot products [pairs] of the rows `first` [pairs] and `second` [pairs] of `matrix`."""
    products = np.zeros(len(first), np.float32)
    columns, column_positions = np.unique(second, return_inverse=True)
    right_matrix = matrix[columns].T.tocsr()
    for row_indices, row_positions, pair_indices in group_pairs_into_blocks(first, len(columns)):
        block = matrix[row_indices] @ right_matrix
        if len(pair_indices) * 64 > len(row_indices) * len(columns):
            block = block.toarray()
        else:
            block.sort_indices()
        products[pair_indices] = block[row_positions, column_positions[pair_indices]]
    return products


def group_pairs_into_blocks(first: Array, column_count: int) -> list[tuple[Array, Array, Array]]:
    """Group pairs by their `first` record, into blocks of `column_count` columns and at most `BLOCK_CELLS`.

    Each block is (its records, each pair's position among those records, each pair's index in `first`).
    """
    records, positions = np.unique(first, return_inverse=True)
    block_height = max(1, BLOCK_CELLS // max(1, column_count))
    order = np.argsort(positions, kind="stable")
    starts = np.arange(0, len(records), block_height)
    groups = np.split(order, np.searchsorted(positions[order], starts[1:]))
    return [
        (records[start : start + block_height], positions[pair_indices] - start, pair_indices)
        for start, pair_indices in zip(starts, groups, strict=False)
    ]


def are_coupled(references: Sparse, first: Array, second: Array) -> Array:
    """Return whether the rows `first` [pairs] and `second` [pairs] of `references` (R) are coupled."""
    return compute_dot_products(references, first, second) > 0
