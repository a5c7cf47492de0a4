"""Assigns rows to train, dev and test. All functions operate on row indices."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
RowIndices = IntArray

MIN_DEV_SIZE = 100
TEST_FRACTION = 0.2
TEST_SEED = 2**32
"""Outside the range of `data.seed`, so that test is drawn independently of every sample."""


@dataclass(frozen=True)
class StratifiedSampler:
    """Samples the rows of one split. `label_ids` and `sentence_ids` have shape [rows] and start at 0."""

    label_ids: IntArray
    sentence_ids: IntArray

    def shuffle_rows(self, row_indices: RowIndices, seed: int) -> RowIndices:
        """Order `row_indices` by `seed` so that every prefix and suffix is stratified.

        The prefixes are the nested samples. A sentence's pairs stay adjacent, in the stratum of their
        rarest label. The i-th of a stratum's m sentences has the position (i + 1/2) / m, except that the
        first has position 0, so that a short prefix contains every label.
        """
        label_ids = self.label_ids[row_indices]
        _, sentence_ids = np.unique(self.sentence_ids[row_indices], return_inverse=True)
        frequency_ranks = np.argsort(np.argsort(np.bincount(label_ids), kind="stable"))
        strata = np.full(sentence_ids.max(initial=-1) + 1, len(frequency_ranks))
        np.minimum.at(strata, sentence_ids, frequency_ranks[label_ids])
        random_keys = np.random.default_rng(seed).permutation(len(strata))
        ranks = _rank_within_groups(strata, random_keys)
        positions = np.where(ranks == 0, 0, (ranks + 0.5) / np.bincount(strata)[strata])
        sort_keys = (frequency_ranks[label_ids], random_keys[sentence_ids], positions[sentence_ids])
        return row_indices[np.lexsort(sort_keys)]

    def take_per_label(self, order: RowIndices, count: int) -> RowIndices:
        """Return the first `count` rows of each label in `order`."""
        return order[_rank_within_groups(self.label_ids[order], np.arange(len(order))) < count]

    def hold_out_suffix(self, order: RowIndices, size: int) -> tuple[RowIndices, RowIndices]:
        """Return (remaining rows, held-out rows): the last `size` of `order` and their sentences' other rows.

        The first sentence of `order` is never held out.
        """
        sentence_ids = self.sentence_ids[order]
        is_in_suffix = np.isin(sentence_ids, sentence_ids[len(order) - size :])
        is_held_out = is_in_suffix & (sentence_ids != sentence_ids[0])
        return order[~is_held_out], order[is_held_out]

    def hold_out_dev(self, order: RowIndices, sample: RowIndices) -> tuple[RowIndices, RowIndices]:
        """Return (train rows, dev rows), with no sentence in both, for a `sample` drawn from `order`.

        Dev has a third of the sample's size and at least `MIN_DEV_SIZE` rows, from unused sentences. If
        those are too few, rows move from the sample until dev is a quarter of `order` (or `MIN_DEV_SIZE`,
        up to a third of `order`).
        """
        is_used = np.isin(self.sentence_ids[order], self.sentence_ids[sample])
        unused_indices = order[~is_used]
        max_size = max(len(unused_indices), len(order) // 4, min(MIN_DEV_SIZE, len(order) // 3), 1)
        size = min(max(MIN_DEV_SIZE, round(len(sample) / 3)), max_size)
        if size <= len(unused_indices):
            return sample, unused_indices[-size:]
        remaining_indices, dev_indices = self.hold_out_suffix(
            np.concatenate([order[is_used], unused_indices]), size
        )
        return sample[np.isin(sample, remaining_indices)], dev_indices


def _rank_within_groups(group_ids: IntArray, keys: IntArray) -> IntArray:
    """Return each item's rank by `keys` among the items of its group."""
    order = np.lexsort((keys, group_ids))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(group_ids[order], group_ids[order])
    return ranks
