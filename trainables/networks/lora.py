"""LoRA (Hu et al., 2021) on frozen linear layers, several of which may share one input and one product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dropout import create_dropout_mask
from .packing import apply_function


@dataclass(frozen=True)
class LoraConfig:
    rank: int
    alpha: float
    dropout_probability: float = 0.0


class FusedLinear(NamedTuple):
    """Linear layers of equal shape that share an input. They are called its parts."""

    names: tuple[str, ...]
    """Module paths in the pretrained model."""
    weights: tuple[Tensor, ...]
    """[parts × outputs, inputs] as one tensor, or as one for each part."""
    bias: Tensor | None


class Projection(NamedTuple):
    """y = x Wᵀ + bias + dropout(x) Aᵀ Bᵀ, with the outputs of the parts concatenated."""

    weights: tuple[Tensor, ...]
    bias: Tensor | None
    lora_a: Tensor | None = None
    """[parts, rank, inputs]"""
    lora_b: Tensor | None = None
    """[parts, outputs, rank]. The product of both includes the scale alpha / rank."""
    dropout_probability: float = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        """Map [tokens, inputs] to [tokens, parts × outputs]."""
        if self.lora_a is None:
            return _apply_linear(x, self.weights, self.bias)
        mask = None
        if self.dropout_probability:
            parts = x[:, None].expand(-1, len(self.lora_a), -1)
            mask = create_dropout_mask(parts, self.dropout_probability).transpose(0, 1)
        return apply_function(_LoraLinear, x, self.weights, self.bias, self.lora_a, self.lora_b, mask)

    def merge_adapter(self) -> "Projection":
        """Return the projection for inference, with B A added to a copy of the weight."""
        if self.lora_a is None or self.lora_b is None:
            return self
        weight = torch.cat(self.weights)
        weight.unflatten(0, (len(self.lora_a), -1)).baddbmm_(self.lora_b, self.lora_a)
        return Projection((weight,), self.bias)


def _apply_linear(x: Tensor, weights: tuple[Tensor, ...], bias: Tensor | None) -> Tensor:
    if len(weights) == 1:
        return F.linear(x, weights[0], bias)
    y = x.new_empty(len(x), sum(map(len, weights)))
    for weight, part in zip(weights, y.chunk(len(weights), 1), strict=True):
        torch.mm(x, weight.T, out=part)
    return y if bias is None else y.add_(bias)


def _split_parts(x: Tensor, part_count: int) -> Tensor:
    """View [tokens, parts × width] as [parts, tokens, width]."""
    return torch.unflatten(x, 1, (part_count, -1)).transpose(0, 1)


class _LoraLinear(torch.autograd.Function):
    """On one fused weight: three products forward and five backward. Sums are accumulated in place."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: tuple[Tensor, ...],
        bias: Tensor | None,
        a: Tensor,
        b: Tensor,
        mask: Tensor | None,
    ) -> Any:
        low_rank = _split_parts(F.linear(x, a.flatten(0, 1)), len(a)) if mask is None else (x * mask) @ a.mT
        y = _apply_linear(x, weights, bias)
        _split_parts(y, len(a)).baddbmm_(low_rank, b.mT)
        ctx.save_for_backward(x, a, b, low_rank, mask, *weights)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (x, a, b, low_rank, mask, *weights), dy, dx = ctx.saved_tensors, gradients[0], None
        dy_parts = _split_parts(dy, len(a))
        dlow_parts = torch.bmm(dy_parts, b)
        dlow = dlow_parts.transpose(0, 1).flatten(1)
        da = (dlow.T @ x).view_as(a) if mask is None else torch.bmm(dlow_parts.mT, x * mask)
        if ctx.needs_input_grad[0]:
            dx = dlow @ a.flatten(0, 1) if mask is None else torch.bmm(dlow_parts, a).mul_(mask).sum(0)
            for weight, dy_part in zip(weights, dy.chunk(len(weights), 1), strict=True):
                dx.addmm_(dy_part, weight)
        return dx, None, None, da, torch.bmm(dy_parts.mT, low_rank), None


class LoraAdapters(nn.Module):
    """All factors of one backbone in one parameter, so that a step casts, clips and updates them at once."""

    def __init__(self, linears: Sequence[FusedLinear], config: LoraConfig):
        super().__init__()
        self.linears, self.config = linears, config
        self._shapes: list[tuple[int, int, int]] = []
        for names, weights, _ in linears:
            output_width, input_width = sum(map(len, weights)) // len(names), weights[0].shape[1]
            self._shapes += [(len(names), config.rank, input_width), (len(names), output_width, config.rank)]
        # Two dimensions, because weight decay applies to matrices only.
        factors = torch.zeros(1, sum(map(prod, self._shapes)), device=linears[0].weights[0].device)
        for a, _ in self._split_factors(factors):
            a.uniform_(-(a.shape[2] ** -0.5), a.shape[2] ** -0.5)
        self.factors = nn.Parameter(factors)

    def _split_factors(self, factors: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        chunks = factors.view(-1).split(list(map(prod, self._shapes)))
        views = [chunk.view(shape) for chunk, shape in zip(chunks, self._shapes, strict=True)]
        return zip(views[::2], views[1::2], strict=True)

    def create_projections(self, dtype: torch.dtype) -> list[Projection]:
        """Return a differentiable projection in `dtype` for each of `linears`."""
        scale = self.config.alpha / self.config.rank
        factors = (self.factors if scale == 1 else self.factors * scale**0.5).to(dtype)
        dropout_probability = self.config.dropout_probability * self.training
        return [
            Projection(linear.weights, linear.bias, a, b, dropout_probability)
            for linear, (a, b) in zip(self.linears, self._split_factors(factors), strict=True)
        ]

    def name_factors(self, factors: Tensor) -> dict[str, Tensor]:
        """Return views of a tensor with the layout of `self.factors`, as `PATH.lora_A` and `PATH.lora_B`."""
        return {
            f"{name}.{side}": part
            for linear, pair in zip(self.linears, self._split_factors(factors), strict=True)
            for side, parts in zip(("lora_A", "lora_B"), pair, strict=True)
            for name, part in zip(linear.names, parts, strict=True)
        }
