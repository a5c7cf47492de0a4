"""The device and the precision of a model, and the transfer of host arrays to that device."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ...spaces.errors import InputError
from ...spaces.settings import Settings

Array = NDArray[Any]
BatchArray = Any
"""A NumPy array while a batch is on the host, and a tensor once `DeviceConfig.to_device` has copied it."""

FIXED_CAPACITIES_VARIABLE = "KNNTUNE_FIXED_CAPACITIES"


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply `function` to each array or tensor in nested tuples. Any other value is returned as it is."""
    if isinstance(batch, np.ndarray | torch.Tensor):
        return function(batch)
    if not isinstance(batch, tuple):
        return batch
    fields = (map_arrays(function, field) for field in batch)
    return type(batch)(*fields) if hasattr(batch, "_fields") else tuple(fields)


@dataclass(frozen=True)
class DeviceConfig:
    """Where a model runs. `dtype` is that of frozen weights and matrix products; T5 overflows in fp16."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Resolve `device` and `precision`. Raises `InputError` for `device=cuda` without a GPU."""
        is_cuda = settings.device != "cpu" and torch.cuda.is_available()
        if settings.device == "cuda" and not is_cuda:
            raise InputError(
                "device: torch sees no GPU here; install a CUDA build of torch, or set device=cpu"
            )
        if is_cuda:
            has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            has_native_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        use_bf16 = has_native_bf16 if settings.precision == "auto" else settings.precision == "bf16"
        return cls(torch.device("cuda" if is_cuda else "cpu"), torch.bfloat16 if use_bf16 else torch.float32)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def has_fixed_capacities(self) -> bool:
        """Whether training batches are padded to static shapes, which a CUDA graph requires."""
        return os.environ.get(FIXED_CAPACITIES_VARIABLE, str(int(self.is_cuda))) == "1"

    @property
    def max_batch_tokens(self) -> int:
        """Tokens in one forward pass: enough to saturate a GPU, few enough for a CPU's cache."""
        return 32768 if self.is_cuda else 2048

    def to_device(self, batch: Any) -> Any:
        """Convert an array, or nested tuples of arrays, to tensors on the device without synchronizing."""
        return map_arrays(lambda array: self.stage(array).to(self.device, non_blocking=True), batch)

    def stage(self, array: Array) -> torch.Tensor:
        """Return `array` as a host tensor from which the device can copy asynchronously."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return tensor.pin_memory() if self.is_cuda else tensor

    def __str__(self) -> str:
        return f"{self.device.type}, {'bf16' if self.dtype == torch.bfloat16 else 'fp32'}"
