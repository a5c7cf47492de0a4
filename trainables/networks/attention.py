"""Multi-head attention on packed sequences."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .dropout import create_attention_masks
from .packing import Packing

MASKED = -1e9
BACKENDS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
"""Without cuDNN, which builds a plan for each new shape."""


def uses_fused_attention(x: Tensor) -> bool:
    """On a CPU, explicit products are faster than the fused kernel at the length of a sentence."""
    return x.is_cuda


def create_padding_biases(keys: Packing, dtype: torch.dtype) -> list[Tensor]:
    """Return [sequences, 1, 1, length] for each group: the bias that excludes its padding."""
    return [mask[:, None, None].to(dtype) * MASKED for mask in keys.padding_masks]


class Attention(NamedTuple):
    """softmax(scale · q kᵀ + bias) v, with dropout on the weights. All layers of a stack share one."""

    queries: Packing
    keys: Packing
    biases: Sequence[Tensor]
    """For each group, broadcastable to [sequences, heads, query length, key length]."""
    head_count: int
    scale: float
    dropout_probability: float

    def __call__(self, x: Tensor, keys_and_values: Tensor | None = None) -> Tensor:
        """Return [query rows, width], from q, k and v concatenated in `x`, or from q alone in `x`."""
        if keys_and_values is None:
            groups = self._split_heads(x, self.queries, 3)
        else:
            q, kv = self._split_heads(x, self.queries, 1), self._split_heads(keys_and_values, self.keys, 2)
            groups = [group_q + group_kv for group_q, group_kv in zip(q, kv, strict=True)]
        outputs = self._attend_fused(groups) if uses_fused_attention(x) else self._attend_explicitly(groups)
        return self.queries.unpad([output.transpose(1, 2).flatten(2) for output in outputs])

    def _split_heads(self, x: Tensor, packing: Packing, part_count: int) -> list[list[Tensor]]:
        """For each group, `part_count` views [sequences, heads, length, head width]."""
        groups = (group.unflatten(2, (part_count, self.head_count, -1)) for group in packing.pad(x))
        return [
            [part.transpose(1, 2) for part in (group.unbind(2) if part_count > 1 else [group.squeeze(2)])]
            for group in groups
        ]

    def _attend_fused(self, groups: list[list[Tensor]]) -> list[Tensor]:
        with sdpa_kernel(BACKENDS):
            return [
                F.scaled_dot_product_attention(q, k, v, bias, self.dropout_probability, scale=self.scale)
                for (q, k, v), bias in zip(groups, self.biases, strict=True)
            ]

    def _attend_explicitly(self, groups: list[list[Tensor]]) -> list[Tensor]:
        weights = [
            torch.add(bias, q.contiguous() @ k.contiguous().mT, alpha=self.scale).softmax(-1)
            for (q, k, _), bias in zip(groups, self.biases, strict=True)
        ]
        if probability := self.dropout_probability:
            masks = create_attention_masks(weights[0], self.queries, self.keys, self.head_count, probability)
            weights = [group_weights * mask for group_weights, mask in zip(weights, masks, strict=True)]
        return [group_weights @ v for group_weights, (_, _, v) in zip(weights, groups, strict=True)]
