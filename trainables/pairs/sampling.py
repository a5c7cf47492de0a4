"""Splits records, and samples the pairs within a split."""

import hashlib
from collections.abc import Sequence

import numpy as np

from .coupling import Array

MIN_DEV_RECORDS = 100
"""`data.fraction` also reduces dev, but not below this count."""


def shuffle_by_key(keys: Sequence[str], seed: int | None = None) -> Array:
    """Return indices that order `keys` by their hash with `seed`.

    The order is independent of the input order, and equal keys are adjacent.
    """
    digests = [hashlib.sha256(f"{'' if seed is None else seed}{key}".encode()).digest() for key in keys]
    return np.array(sorted(range(len(keys)), key=digests.__getitem__), np.int64)


def split_records(paper_keys: Sequence[str]) -> dict[str, Array]:
    """Split record indices 8:1:1. Records with equal `paper_keys` are coupled, so they share a split."""
    order, count = shuffle_by_key(paper_keys), len(paper_keys)
    group_starts = [
        index
        for index in range(count)
        if index == 0 or paper_keys[order[index]] != paper_keys[order[index - 1]]
    ]
    targets = np.cumsum([count * 8 // 10, count // 10])
    boundaries = [min([*group_starts, count], key=lambda index: abs(index - target)) for target in targets]
    return dict(zip(("train", "dev", "test"), map(np.sort, np.split(order, boundaries)), strict=True))


def count_pairs(record_count: int) -> int:
    """Return the number of unordered pairs among `record_count` records."""
    return record_count * (record_count - 1) // 2


def sample_pairs(record_count: int, sample_size: int, seed: int) -> tuple[Array, Array]:
    """Draw `sample_size` distinct pairs i < j < `record_count` uniformly with `seed`, and return (i, j).

    The pair (i, j) has the index j (j - 1) / 2 + i, so the other pairs are never enumerated.
    """
    pair_count = count_pairs(record_count)
    if sample_size >= pair_count:
        pair_indices = np.arange(pair_count)
    else:
        rng = np.random.default_rng(seed)
        pair_indices = np.sort(rng.choice(pair_count, sample_size, replace=False, shuffle=False))
    offsets = np.arange(record_count) * (np.arange(record_count) - 1) // 2
    second = np.searchsorted(offsets, pair_indices, side="right") - 1
    return pair_indices - offsets[second], second
