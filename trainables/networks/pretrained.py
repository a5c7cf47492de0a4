"""Wraps transformers: loads a frozen model and its tokenizer once in a process."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn

from ...spaces.errors import InputError
from .device import DeviceConfig
from .lora import FusedLinear
from .source import Source

BERT_LAYOUT = ("bert", "roberta", "xlm-roberta", "camembert")
FUSED_PARTS: Mapping[str, tuple[str, ...]] = {
    "SelfAttention": ("q", "k", "v"),
    "EncDecAttention": ("k", "v"),
    "DenseReluDense": ("wi_0", "wi_1"),
    "self": ("query", "key", "value"),
}
"""In T5 and in BERT's layout, the linear layers that share an input, by the name of their parent module."""


class Pretrained(NamedTuple):
    """Shared by all trials of a process, and never written to."""

    model: Any
    tokenizer: Tokenizer
    linears: list[FusedLinear]
    """Every linear layer that takes an adapter."""
    is_packed: bool
    """Whether knntune has its own forward pass for the model's layout."""


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Its load report warns of heads that are left out on purpose."""
    logging = transformers.logging
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


def uses_fused_weights(weight: Tensor) -> bool:
    """In fp32, a CPU reads the weights from their mapped file, which all workers share. Fusing copies."""
    return weight.is_cuda or weight.dtype != torch.float32


def _concatenate(parameters: list[Tensor]) -> Tensor:
    """Each parameter becomes a view of the result, so that no weight is held twice."""
    if len(parameters) == 1:
        return parameters[0]
    fused = torch.cat(parameters)
    for parameter, view in zip(parameters, fused.chunk(len(parameters)), strict=True):
        parameter.data = view
    return fused


def _fuse_linears(model: nn.Module, fused_parts: Mapping[str, tuple[str, ...]]) -> list[FusedLinear]:
    layers = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    layers.pop("lm_head", None)
    linears = []
    for name in layers:
        parent, _, part = name.rpartition(".")
        parts = fused_parts.get(parent.rpartition(".")[2], ())
        if part not in parts[1:]:
            names = tuple(f"{parent}.{sibling}" for sibling in parts) if part in parts else (name,)
            weights: list[Tensor] = [layers[path].weight for path in names]
            if uses_fused_weights(weights[0]):
                weights = [_concatenate(weights)]
            bias = None if layers[name].bias is None else _concatenate([layers[path].bias for path in names])
            linears.append(FusedLinear(names, tuple(weights), bias))
    return linears


def _check_completeness(source: Source, missing_keys: Iterable[str], tokenizer: Tokenizer) -> None:
    """transformers replaces missing weights with random ones, and a missing vocabulary with an empty one."""
    if missing_weights := sorted(key for key in missing_keys if not key.startswith("pooler.")):
        raise InputError(
            f"{source.name}: the checkpoint lacks {len(missing_weights)} of the weights in its config.json, "
            f"such as {missing_weights[0]}; save or download the model again"
        )
    if tokenizer.get_vocab_size() - len(tokenizer.get_added_tokens_decoder()) <= 1:
        raise InputError(
            f"{source.name}: the tokenizer has no vocabulary; save its files, such as tokenizer.json, "
            "beside the model"
        )


@lru_cache(maxsize=3)
def load_pretrained(class_name: str, source: Source, device_config: DeviceConfig) -> Pretrained:
    """Load `source` with the transformers class `class_name`. A reused actor gets the cached result.

    Raises `InputError` if weights or tokenizer files are missing.
    """
    options: dict[str, Any] = {"revision": source.revision}
    with _silence_transformers():
        model_class = getattr(transformers, class_name)
        model, loading_info = model_class.from_pretrained(
            source.name, dtype=device_config.dtype, output_loading_info=True, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, **options).backend_tokenizer
    _check_completeness(source, loading_info["missing_keys"], tokenizer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "</s>" in a user's sentence is text
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    model.requires_grad_(False).to(device_config.device)
    is_packed = model.config.model_type in ("t5", *BERT_LAYOUT)
    for name, parameter in model.named_parameters():
        if is_packed and "norm" in name.lower():  # the residual stream is in fp32
            parameter.data = parameter.data.float()
    return Pretrained(model, tokenizer, _fuse_linears(model, FUSED_PARTS if is_packed else {}), is_packed)
