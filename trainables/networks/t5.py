"""T5 on packed sequences, with a decoder that reads one tree of tokens for each source sequence."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .attention import MASKED, Attention, create_padding_biases
from .backbone import Backbone, Projections
from .device import BatchArray
from .dropout import apply_dropout
from .packing import Packing, apply_function


class TreeBatch(NamedTuple):
    """Trees with their nodes in preorder. The arrays have one entry for each packed row.

    A node attends to its ancestors and its position is its depth, so its state is the one that it would have
    in a plain sequence from the root to itself.
    """

    packing: Packing
    """With the same groups as the source sequences."""
    token_ids: BatchArray
    depths: BatchArray
    subtree_ends: BatchArray
    """The index, within its tree, after the last node of each node's subtree."""


class T5(Backbone):
    model_class_name = "T5ForConditionalGeneration"

    def forward(self, input_embeddings: Tensor, source_packing: Packing, trees: TreeBatch) -> Tensor:
        """Return the decoder's states [packed nodes, width] for `input_embeddings` [packed rows, width]."""
        projections = self.get_projections()
        padding_biases = create_padding_biases(source_packing, self.device_config.dtype)
        memory = self._encode(input_embeddings, source_packing, padding_biases, projections)
        attend_to_source = self._create_attention(trees.packing, source_packing, padding_biases)
        return self._decode(trees, memory, attend_to_source, projections)

    def _create_attention(self, queries: Packing, keys: Packing, biases: list[Tensor]) -> Attention:
        return Attention(queries, keys, biases, self.config.num_heads, 1.0, self.dropout_probability)

    def _encode(
        self, x: Tensor, packing: Packing, padding_biases: list[Tensor], projections: Projections
    ) -> Tensor:
        stack = self.model.encoder
        table = _compute_position_bias(stack, packing.max_length)
        biases = [bias + table[:, : bias.shape[-1], : bias.shape[-1]] for bias in padding_biases]
        attend = self._create_attention(packing, packing, biases)
        x = apply_dropout(x, self.dropout_probability)
        for block in stack.block:
            x = self._run_self_attention(block.layer[0], x, attend, projections)
            x = self._run_feed_forward(block.layer[-1], x, projections)
        return apply_dropout(self._normalize(stack.final_layer_norm, x), self.dropout_probability)

    def _decode(
        self, trees: TreeBatch, memory: Tensor, attend_to_source: Attention, projections: Projections
    ) -> Tensor:
        stack, packing = self.model.decoder, trees.packing
        table, biases = _compute_position_bias(stack, packing.max_length), []
        for depths, ends in zip(packing.pad(trees.depths), packing.pad(trees.subtree_ends), strict=True):
            nodes = torch.arange(depths.shape[1], device=depths.device)
            # Padding attends to the root too: a row without any key has no finite gradient.
            is_ancestor = (nodes <= nodes[:, None]) & (nodes[:, None] < ends[:, None]) | (nodes == 0)
            bias = table[:, depths[:, :, None], depths[:, None]].transpose(0, 1)
            biases.append(bias.masked_fill(~is_ancestor[:, None], MASKED).contiguous())
        attend = self._create_attention(packing, packing, biases)
        x = apply_dropout(self.embed_tokens(trees.token_ids), self.dropout_probability)
        for block in stack.block:
            x = self._run_self_attention(block.layer[0], x, attend, projections)
            attention = block.layer[1].EncDecAttention
            q = projections[attention.q](self._normalize(block.layer[1].layer_norm, x))
            y = attend_to_source(q, projections[attention.k](memory))
            x = self._add_residual(x, projections[attention.o](y))
            x = self._run_feed_forward(block.layer[-1], x, projections)
        x = apply_dropout(self._normalize(stack.final_layer_norm, x), self.dropout_probability)
        return x * self.config.d_model**-0.5 if self.config.scale_decoder_outputs else x

    def _run_self_attention(
        self, layer: Any, x: Tensor, attend: Attention, projections: Projections
    ) -> Tensor:
        y = attend(projections[layer.SelfAttention.q](self._normalize(layer.layer_norm, x)))
        return self._add_residual(x, projections[layer.SelfAttention.o](y))

    def _run_feed_forward(self, layer: Any, x: Tensor, projections: Projections) -> Tensor:
        dense, is_gated = layer.DenseReluDense, self.config.is_gated_act
        y = projections[dense.wi_0 if is_gated else dense.wi](self._normalize(layer.layer_norm, x))
        y, gate = y.chunk(2, 1) if is_gated else (y, None)
        y = F.gelu(y, approximate="tanh") if self.config.dense_act_fn == "gelu_new" else dense.act(y)
        y = apply_dropout(y if gate is None else y * gate, self.dropout_probability)
        return self._add_residual(x, projections[dense.wo](y))

    def _add_residual(self, x: Tensor, y: Tensor) -> Tensor:
        """The residual stream stays in fp32: T5's grows too large for bf16 to hold small updates."""
        return x + apply_dropout(y, self.dropout_probability)

    def _normalize(self, norm: Any, x: Tensor) -> Tensor:
        if x.is_cuda:
            y = F.rms_norm(x, norm.weight.shape, norm.weight, norm.variance_epsilon)
        else:
            y = apply_function(_RmsNorm, x, norm.weight, norm.variance_epsilon)
        return y.to(self.device_config.dtype)


def _compute_position_bias(stack: Any, length: int) -> Tensor:
    """[heads, query position, key position]"""
    bias: Tensor = stack.block[0].layer[0].SelfAttention.compute_bias(length, length)[0]
    return bias.contiguous()


class _RmsNorm(torch.autograd.Function):
    """weight · x / rms(x) with a frozen weight. `F.rms_norm` has no fused kernel for a CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Any:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = torch.addcmul(torch.tensor(epsilon), norm, norm, value=1 / len(weight)).rsqrt_()
        normalized = x * scale
        ctx.save_for_backward(normalized, weight, scale)
        return normalized * weight

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        normalized, weight, scale = ctx.saved_tensors
        dy = gradients[0] * weight
        dot_products = torch.bmm(dy[:, None], normalized[:, :, None])[:, 0]
        return dy.addcmul_(normalized, dot_products, value=-1 / len(weight)).mul_(scale), None, None
