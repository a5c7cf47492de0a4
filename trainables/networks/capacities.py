"""The sizes to which the variable dimensions of a batch are padded."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import ceil

import numpy as np

from .device import Array, DeviceConfig

GPU_ALIGNMENT = 16
"""Fused attention copies its bias unless the sequence length is aligned."""
GROWTH_FACTOR = 1.25
GROUP_COST = 6000
"""On a CPU, one more attention group costs about as much as this many more query-key pairs."""


def _round_up(size: float, multiple: int) -> int:
    return ceil(size / multiple) * multiple


def split_by_length(lengths: Sequence[int] | Array, max_tokens: int) -> Iterator[Array]:
    """Yield the indices of `lengths` in batches of similar length and about `max_tokens` tokens."""
    order = np.argsort(lengths, kind="stable")
    batch_indices = (np.cumsum(np.asarray(lengths)[order]) - 1) // max_tokens
    if len(order):
        yield from np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1)


def _group_by_length(order: Array, lengths: Array) -> list[Array]:
    """Split `order`, shortest first, wherever that saves more padding than `GROUP_COST`."""
    squares = lengths[order] ** 2
    savings = np.arange(1, len(order) + 1) * (squares[-1] - squares)
    cut = int(savings.argmax()) + 1
    if savings[cut - 1] <= GROUP_COST:
        return [order]
    return _group_by_length(order[:cut], lengths) + _group_by_length(order[cut:], lengths)


class Capacities:
    """Exact shapes: each batch is padded by no more than its kernels need."""

    def __init__(self, device_config: DeviceConfig):
        self._is_cuda = device_config.is_cuda

    def get_count(self, dimension: str, count: int) -> int:
        """Return the capacity, at least `count`, of the dimension with this name."""
        return count

    def get_aligned_size(self, dimension: str, size: int) -> int:
        """As `get_count`, for a dimension of a matrix product. A CPU compiles a kernel for each new size."""
        multiple = GPU_ALIGNMENT if self._is_cuda else min(64, max(4, 1 << max(0, size.bit_length() - 5)))
        return _round_up(size, multiple)

    def group_sequences(self, lengths: Array) -> list[Array]:
        """Return the indices of the sequences that attention pads to a common length, for each group."""
        if self._is_cuda:
            return [np.arange(len(lengths))]
        return _group_by_length(np.argsort(lengths, kind="stable"), lengths)

    def split_micro_batches(self, lengths: Array, max_tokens: int) -> list[Array]:
        """Return the indices of the sequences in each micro-batch of about `max_tokens` tokens."""
        return [np.sort(indices) for indices in split_by_length(lengths, max_tokens)]


class FixedCapacities(Capacities):
    """Static shapes: nearly all batches of a trial get the same one, and an outlier gets a larger bucket.

    A batch's shape depends on that batch and on the sample alone, so it is the same after a resume.
    """

    margin_deviations = 3
    """A capacity covers the sample, and its mean plus this many standard deviations."""

    def __init__(self, device_config: DeviceConfig, build_sample: Callable[[Capacities], object]):
        """`build_sample` builds a few representative batches with the capacities that it is passed."""
        super().__init__(device_config)
        self._sampled_counts: defaultdict[str, list[int]] | None = defaultdict(list)
        self._base_capacities: dict[str, int] = {}
        build_sample(self)
        self._base_capacities = {
            dimension: ceil(max(*counts, np.mean(counts) + self.margin_deviations * np.std(counts)))
            for dimension, counts in self._sampled_counts.items()
        }
        self._sampled_counts = None

    def _get_capacity(self, dimension: str, count: int, multiple: int) -> int:
        if self._sampled_counts is not None:
            self._sampled_counts[dimension].append(count)
        capacity = _round_up(self._base_capacities.get(dimension, count) or 1, multiple)
        while capacity < count:
            capacity = _round_up(capacity * GROWTH_FACTOR, multiple)
        return capacity

    def get_count(self, dimension: str, count: int) -> int:
        return self._get_capacity(dimension, count, 1)

    def get_aligned_size(self, dimension: str, size: int) -> int:
        return self._get_capacity(dimension, size, GPU_ALIGNMENT)

    def group_sequences(self, lengths: Array) -> list[Array]:
        return [np.arange(len(lengths))]

    def split_micro_batches(self, lengths: Array, max_tokens: int) -> list[Array]:
        """Sequences are assigned in turn, so that the micro-batches have about equal token counts."""
        token_count = self.get_count("step_tokens", int(lengths.sum()))
        micro_batch_count = min(len(lengths), ceil(token_count / max_tokens))
        order = np.argsort(lengths, kind="stable")
        return [np.sort(order[start::micro_batch_count]) for start in range(micro_batch_count)]
