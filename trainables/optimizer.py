"""One training step on the device: forward, backward, clipping and AdamW, with its learning rate schedule."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .model import Model


class StepBatch(NamedTuple):
    is_warmup: bool
    micro_batches: tuple[Any, ...]


class Optimizer:
    """The learning rates and the step counts are tensors, so that a CUDA graph can hold the update."""

    def __init__(self, model: Model[Any]):
        self._model, settings, device_config = model, model.settings, model.device_config
        self._groups = [group for group in model.get_parameter_groups() if group.parameters]
        self._learning_rates = [torch.zeros((), device=device_config.device) for _ in self._groups]
        has_warmup = any(group.trains_in_warmup for group in self._groups)
        self.warmup_steps: int = (settings.warmup_steps or 0) if has_warmup else 0
        self.adamw = torch.optim.AdamW(
            [
                {
                    "params": [weight for weight in group.parameters if (weight.ndim > 1) == is_matrix],
                    "weight_decay": settings.weight_decay * is_matrix,
                    "lr": learning_rate,
                }
                for group, learning_rate in zip(self._groups, self._learning_rates, strict=True)
                for is_matrix in (True, False)
            ],
            fused=True,
        )

    def schedule_learning_rates(self, step: int) -> None:
        """Set the learning rates for `step`, which is negative during the warm-up."""
        settings = self._model.settings
        for group, learning_rate in zip(self._groups, self._learning_rates, strict=True):
            first_step = -self.warmup_steps if group.trains_in_warmup else 0
            elapsed, total = step - first_step, settings.max_steps - first_step
            ramp = math.ceil(total / 10)
            factor = max(0.0, min((elapsed + 1) / ramp, (total - elapsed) / (total - ramp + 1)))
            learning_rate.fill_(group.learning_rate * (1.0 if settings.schedule == "constant" else factor))

    def run_step(self, batch: StepBatch) -> Tensor:
        """Update the weights on `batch`, which is on the device, and return its loss."""
        groups = [group for group in self._groups if group.trains_in_warmup or not batch.is_warmup]
        parameters = [weight for group in groups for weight in group.parameters]
        model, losses = self._model, []
        try:
            for micro_batch in batch.micro_batches:
                loss = model.compute_loss(micro_batch)
                loss.backward(inputs=parameters)
                losses.append(loss.detach())
            for group in groups if model.settings.clip_norm else ():
                torch.nn.utils.clip_grad_norm_(group.parameters, model.settings.clip_norm, foreach=True)
            for options in self.adamw.param_groups:  # torch warns of `capturable` outside a capture
                options["capturable"] = (
                    model.device_config.is_cuda and torch.cuda.is_current_stream_capturing()
                )
            self.adamw.step()
        finally:
            self.adamw.zero_grad()
        return torch.stack(losses).sum()

    def get_state(self) -> dict[str, list[Tensor]]:
        """Return the tensors that `run_step` has written to so far, by kind: `weight`, or AdamW's key."""
        state: dict[str, list[Tensor]] = {}
        for weight in filter(self.adamw.state.__contains__, self._model.parameters()):
            for kind, tensor in {"weight": weight.data, **self.adamw.state[weight]}.items():
                state.setdefault(kind, []).append(tensor)
        return state
