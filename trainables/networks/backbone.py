"""A pretrained network with the weights that one trial trains."""

import copy
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from .device import DeviceConfig
from .lora import LoraAdapters, LoraConfig, Projection
from .pretrained import load_pretrained
from .source import Source

ADAPTER_FILE = "adapter_model.safetensors"
ADAPTER_CONFIG_FILE = "adapter_config.json"

Projections = Mapping[nn.Module, Projection]
"""By the library's module of the first part."""


class Backbone(nn.Module):
    """Trains LoRA adapters, all weights or nothing. Frozen weights are shared with every other trial."""

    model_class_name: ClassVar[str]
    model: Any

    def __init__(
        self,
        source: Source,
        device_config: DeviceConfig,
        lora_config: LoraConfig | None,
        dropout_probability: float,
        train_all: bool = False,
    ):
        """With `train_all`, every weight but the word embeddings is trained, on fp32 copies."""
        super().__init__()
        model, self.tokenizer, self._linears, self.is_packed = load_pretrained(
            self.model_class_name, source, device_config
        )
        self.source, self.device_config, self.config = source, device_config, model.config
        self._dropout_probability, self._train_all = dropout_probability, train_all
        self.adapters = LoraAdapters(self._linears, lora_config) if lora_config else None
        self._merged_projections: Projections | None = None
        if train_all or not self.is_packed:
            self.model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        else:
            self.__dict__["model"] = model  # not a submodule: `train` and `to` must not reach a shared model
        self._layers = [[self.model.get_submodule(name) for name in linear.names] for linear in self._linears]
        for module in self.model.modules() if train_all else ():
            for name, weight in list(module.named_parameters(recurse=False)):
                if module is not self.model.get_input_embeddings():
                    setattr(module, name, nn.Parameter(weight.to(torch.float32, copy=True)))

    @property
    def dropout_probability(self) -> float:
        return self._dropout_probability if self.training else 0.0

    def train(self, mode: bool = True) -> Self:
        self._merged_projections = None
        return super().train(mode)

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Return the fp32 input embeddings [tokens, width] of `token_ids`."""
        embeddings: Tensor = self.model.get_input_embeddings()(token_ids)
        return embeddings.float()

    def get_projections(self) -> Projections:
        """Return the linear layers for one forward pass. Inference caches them until `train` or `eval`."""
        if self.training or torch.is_grad_enabled():
            return self._create_projections()
        if self._merged_projections is None:
            self._merged_projections = {
                layer: projection.merge_adapter() for layer, projection in self._create_projections().items()
            }
        return self._merged_projections

    def _create_projections(self) -> Projections:
        dtype = self.device_config.dtype

        def concatenate(tensors: list[Tensor]) -> Tensor:
            return (torch.cat(tensors) if len(tensors) > 1 else tensors[0]).to(dtype)

        if self.adapters:
            projections = self.adapters.create_projections(dtype)
        elif self._train_all:
            projections = [
                Projection(
                    (concatenate([part.weight for part in parts]),),
                    concatenate([part.bias for part in parts]),
                )
                for parts in self._layers
            ]
        else:
            projections = [Projection(linear.weights, linear.bias) for linear in self._linears]
        return {parts[0]: projection for parts, projection in zip(self._layers, projections, strict=True)}

    def snapshot_adapters(self, directory_name: str) -> Callable[[Path], None]:
        """Copy the adapters, and return a function that writes them in peft's format under a directory."""
        adapters, source = self.adapters, self.source
        assert adapters
        factors = adapters.factors.detach().clone()
        config = {
            "peft_type": "LORA",
            "r": adapters.config.rank,
            "lora_alpha": adapters.config.alpha,
            "lora_dropout": adapters.config.dropout_probability,
            "target_modules": sorted(
                {".".join(name.split(".")[-2:]) for linear in self._linears for name in linear.names}
            ),
            "base_model_name_or_path": source.name,
            "revision": source.revision,
        }

        def write_adapters(model_directory: Path) -> None:
            (directory := model_directory / directory_name).mkdir(exist_ok=True)
            (directory / ADAPTER_CONFIG_FILE).write_text(json.dumps(config, indent=1), encoding="utf-8")
            save_file(_name_for_peft(adapters, factors.cpu()), directory / ADAPTER_FILE)

        return write_adapters

    def load_adapters(self, directory: Path) -> None:
        """Read what `snapshot_adapters` wrote."""
        assert self.adapters
        stored = load_file(directory / ADAPTER_FILE)
        for name, factor in _name_for_peft(self.adapters, self.adapters.factors.data).items():
            factor.copy_(stored[name])
        self._merged_projections = None


def _name_for_peft(adapters: LoraAdapters, factors: Tensor) -> dict[str, Tensor]:
    return {f"base_model.model.{name}.weight": view for name, view in adapters.name_factors(factors).items()}
