"""Dropout that follows torch's seed.

On a CPU torch draws a double for each element, where 16 bits are enough and much faster. The masks drawn here
also do not depend on padding, so that a trial is the same at exact shapes and at fixed capacities.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .packing import Packing

WINDOW_COUNT = 1 << 16


def _draw_uint16(count: int) -> Tensor:
    """A larger `count` extends the same stream."""
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(count // 4 + 1)
    return torch.from_numpy(bits.view(np.uint16)[:count])


def create_dropout_mask(like: Tensor, probability: float) -> Tensor:
    """Return a tensor with the shape of `like`: 0 with `probability`, else 1 / (1 - probability)."""
    if like.is_cuda:
        return F.dropout(like.new_ones(like.shape), probability)
    keep = _draw_uint16(like.numel()).numpy() >= round(probability * 65536)
    return torch.from_numpy(keep.view(np.uint8)).view(like.shape).to(like.dtype).mul_(1 / (1 - probability))


def apply_dropout(x: Tensor, probability: float) -> Tensor:
    """Apply dropout to `x`, whose first dimension may end in padding."""
    if not probability:
        return x
    return F.dropout(x, probability) if x.is_cuda else x * create_dropout_mask(x, probability)


def create_attention_masks(
    like: Tensor, queries: Packing, keys: Packing, head_count: int, probability: float
) -> list[Tensor]:
    """Return a dropout mask [sequences, heads, query length, key length] for each group, on a CPU.

    Each query and head reads one mask from a random offset, so grouping does not change what it gets.
    """
    mask = create_dropout_mask(like.new_empty(WINDOW_COUNT + keys.max_length), probability)
    offsets = _draw_uint16(len(queries.row_cells) * head_count).long().view(-1, head_count)
    return [
        F.embedding(group_offsets.mT.contiguous(), mask.unfold(0, key_mask.shape[1], 1))
        for group_offsets, key_mask in zip(queries.pad(offsets), keys.padding_masks, strict=True)
    ]
