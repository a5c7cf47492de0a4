"""Packed sequences: tokens are concatenated, so that no matrix product is spent on padding.

Only attention needs rectangles, which one gather produces. The packed form ends in at least one filler row,
and the padded form has at least one padding cell. Each is gathered from the other: their values are finite
and never read, and their gradients are zero.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .capacities import Capacities
from .device import Array, BatchArray


def apply_function(function: Any, *arguments: Any) -> Tensor:
    """Apply an autograd function, for which torch has no type annotations."""
    output: Tensor = function.apply(*arguments)
    return output


class Packing(NamedTuple):
    """Maps states between [packed rows, ...] and groups of [sequences, length, ...]."""

    cell_rows: BatchArray
    """[cells of all groups]: the packed row that each cell is gathered from."""
    row_cells: BatchArray
    """[packed rows]: the inverse."""
    padding_masks: tuple[BatchArray, ...]
    """For each group, [sequences, length]: whether a cell is padding."""

    @property
    def max_length(self) -> int:
        return int(max(mask.shape[1] for mask in self.padding_masks))

    def pack(self, values: Sequence[Array], fill_value: int = 0) -> Array:
        """On the host, concatenate per-token `values` and append `fill_value` for the filler rows."""
        concatenated = np.concatenate(values)
        packed = np.full((len(self.row_cells), *concatenated.shape[1:]), fill_value, concatenated.dtype)
        packed[: len(concatenated)] = concatenated
        return packed

    def pad(self, packed: Tensor) -> list[Tensor]:
        """Convert [packed rows, ...] to [sequences, length, ...] for each group."""
        cells = apply_function(_Gather, packed, self.cell_rows, self.row_cells)
        masks = self.padding_masks
        groups = cells.split([mask.numel() for mask in masks]) if len(masks) > 1 else [cells]
        return [group.unflatten(0, mask.shape) for group, mask in zip(groups, masks, strict=True)]

    def unpad(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of `pad`."""
        flattened = [group.flatten(0, 1) for group in groups]
        cells = torch.cat(flattened) if len(flattened) > 1 else flattened[0]
        return apply_function(_Gather, cells, self.row_cells, self.cell_rows)


def build_packing(name: str, lengths: Array, groups: Sequence[Array], capacities: Capacities) -> Packing:
    """Lay out sequences of these `lengths`, in `groups` from `Capacities.group_sequences`.

    `name` prefixes the dimensions whose capacities are requested.
    """
    token_count, starts = int(lengths.sum()), np.cumsum(lengths) - lengths
    masks, cell_rows_by_group = [], []
    for group in groups:
        min_length = int(lengths[group].max()) + (group is groups[-1])
        positions = np.arange(capacities.get_aligned_size(f"{name}_length", min_length))
        masks.append(positions >= lengths[group, None])
        cell_rows_by_group.append(np.where(masks[-1], token_count, starts[group, None] + positions).ravel())
    cell_rows = np.concatenate(cell_rows_by_group)
    row_cells = np.full(capacities.get_aligned_size(f"{name}_tokens", token_count + 1), len(cell_rows) - 1)
    token_cells = np.flatnonzero(cell_rows < token_count)
    row_cells[cell_rows[token_cells]] = token_cells
    return Packing(cell_rows, row_cells, tuple(masks))


class _Gather(torch.autograd.Function):
    """Padding and unpadding are each other's transpose, so neither gradient needs a scatter-add."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, indices: Tensor, inverse_indices: Tensor) -> Any:
        ctx.save_for_backward(inverse_indices)
        return x.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return gradients[0].index_select(0, ctx.saved_tensors[0]), None, None
