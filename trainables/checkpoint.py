"""A checkpoint file: the trained weights, AdamW's state and the progress of a trial."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from .model import Model


@dataclass
class TrainingProgress:
    step: int
    """Counted from the end of the warm-up, so it starts negative."""
    best_score: float | None = None
    evaluations_since_best: int = 0


def save_checkpoint(
    file: Path, model: Model[Any], adamw: torch.optim.AdamW, progress: TrainingProgress
) -> None:
    """Write one tensor for each `KIND/KEY`: KIND is `weight` or AdamW's, and KEY the weight's stored key."""
    tensors: dict[str, torch.Tensor] = {}
    for name, weight in model.get_trained_parameters().items():
        state = dict(adamw.state.get(weight, {}))
        step_count = state.pop("step").cpu() if state else None
        for kind, tensor in {"weight": weight.data, **state}.items():
            views = model.get_stored_views(name, tensor.cpu())
            tensors |= {f"{kind}/{key}": view for key, view in views.items()}
        if step_count is not None:
            tensors |= {f"step/{key}": step_count.clone() for key in views}
    position = {"step": progress.step, "best": progress.best_score, "stale": progress.evaluations_since_best}
    save_file(tensors, file, {"position": json.dumps(position)})


def load_checkpoint(file: Path, model: Model[Any], adamw: torch.optim.AdamW) -> TrainingProgress:
    """Read `file` into `model` and `adamw`, and return its progress."""
    with safe_open(file, "pt") as stored:
        stored_keys = set(stored.keys())

        def read_tensor(kind: str, name: str, weight: torch.Tensor) -> torch.Tensor:
            tensor = torch.empty_like(weight, device="cpu", requires_grad=False)
            for key, view in model.get_stored_views(name, tensor).items():
                view.copy_(stored.get_tensor(f"{kind}/{key}"))
            return tensor.to(weight.device)

        for name, weight in model.get_trained_parameters().items():
            weight.data.copy_(read_tensor("weight", name, weight))
            step_key = f"step/{next(iter(model.get_stored_views(name, weight.data)))}"
            if step_key in stored_keys:
                moments = {kind: read_tensor(kind, name, weight) for kind in ("exp_avg", "exp_avg_sq")}
                adamw.state[weight] = {
                    "step": stored.get_tensor(step_key).to(weight.device, copy=True),
                    **moments,
                }
        position = json.loads(stored.metadata()["position"])
    return TrainingProgress(position["step"], position["best"], position["stale"])
