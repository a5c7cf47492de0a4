"""What the trainer requires of a task's model, and how a model is stored."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..spaces.errors import RunError
from ..spaces.settings import Settings
from .array_cache import ArrayCache
from .dataset import Dataset, Info
from .manifest import MODEL_FILE, MODEL_FORMAT
from .networks.backbone import Backbone
from .networks.capacities import Capacities
from .networks.device import Array, DeviceConfig
from .networks.source import Source, resolve_source

WEIGHTS_FILE = "weights.safetensors"
ADAPTERS_SUFFIX = ".adapters.factors"

Writer = Callable[[Path], None]
"""Writes some of a model's files into a directory."""


class Diverged(RunError):
    """The loss or the scores are not finite."""


def check_finite_scores(scores: Array) -> None:
    """Raise `Diverged` unless all of `scores` are finite."""
    if not np.isfinite(scores).all():
        raise Diverged("diverged: the model's scores are not finite; lower the learning rate")


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that share a learning rate and are clipped together."""

    parameters: list[nn.Parameter]
    learning_rate: float
    trains_in_warmup: bool = True


@dataclass(frozen=True)
class StepRequest:
    """What `Model.build_batch` builds a batch from."""

    row_indices: Array
    """Of the training split."""
    rng: np.random.Generator
    is_warmup: bool
    micro_batch_size: int
    """Bounds the memory of a step. The gradient must not depend on it."""
    capacities: Capacities


@dataclass(frozen=True)
class Snapshot:
    """A copy in memory of everything that `Model.predict` needs. Further training does not change it."""

    writers: list[Writer]

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for write in self.writers:
            write(directory)


class Model[S: Settings](nn.Module, ABC):
    task: ClassVar[str]
    stored_prefixes: ClassVar[dict[str, str]] = {}
    """The stored form of a module path, where it differs from the attribute names."""

    def __init__(self, settings: S, info: Info, revisions: dict[str, str | None] | None = None):
        """`revisions` pins pretrained models, by name, to those of a search or a saved model."""
        super().__init__()
        self.settings, self.info, self.device_config = settings, info, DeviceConfig.from_settings(settings)
        self.sources = {
            setting: Source(name, revisions[name])
            if revisions and name in revisions
            else resolve_source(settings, setting)
            for setting, name in settings.get_pretrained_models().items()
        }
        self.calibration: dict[str, Any] = {}
        """What `calibrate` fitted on dev, as JSON."""

    @abstractmethod
    def attach(self, dataset: Dataset, shared_cache: ArrayCache | None = None) -> None:
        """Prepare to train on `dataset`. `shared_cache` holds results for the run's other trials."""

    @abstractmethod
    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return every trained parameter in exactly one group."""

    @abstractmethod
    def build_batch(self, request: StepRequest) -> Sequence[Any]:
        """On the host, build one step's micro-batches, whose losses add up to the step's loss.

        Each is nested tuples of arrays, with every variable dimension sized by `request.capacities`. Any
        other value in it is static: batches that differ in one do not share a CUDA graph.
        """

    @abstractmethod
    def compute_loss(self, batch: Any) -> Tensor:
        """Return the scalar loss of one micro-batch on the device.

        No shape or branch may depend on the values of a tensor, because a CUDA graph replays the operators.
        """

    @abstractmethod
    def calibrate(self, dataset: Dataset) -> tuple[pa.Table, dict[str, float]]:
        """Prepare to predict with the present weights. Returns the predictions on dev, and diagnostics."""

    @abstractmethod
    def predict_test_split(self, dataset: Dataset) -> pa.Table:
        """Return the predictions on test, a row for each of its rows.

        Columns: `gold`, `label`, `score`; `text` and `neighbours` (a list of texts) for display; and `units`,
        the ids of the independent units that the row belongs to, which confidence intervals resample.
        """

    @abstractmethod
    def predict(self, inputs: pa.Table) -> list[dict[str, Any]]:
        """For each row of a chunk of the task's inputs, return `label`, `score`, `neighbours` and more."""

    @abstractmethod
    def get_training_data(self) -> pa.Table | None:
        """Return the training data that the model stores, which an evaluation must exclude."""

    def get_trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def partition_parameters(self, prefix: str) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Return the trained parameters whose names start with `prefix`, and the others."""
        parameters = self.get_trained_parameters()
        matching = [parameters.pop(name) for name in list(parameters) if name.startswith(prefix)]
        return matching, list(parameters.values())

    def get_stored_views(self, name: str, tensor: Tensor) -> dict[str, Tensor]:
        """Return views of `tensor`, which has the shape of the parameter `name`, by their stored keys."""
        key = name
        for prefix, stored_prefix in self.stored_prefixes.items():
            key = stored_prefix + key.removeprefix(prefix) if key.startswith(prefix) else key
        if not name.endswith(ADAPTERS_SUFFIX):
            return {key: tensor}
        adapters = self._get_adapted_backbones()[name.removesuffix(ADAPTERS_SUFFIX)].adapters
        assert adapters
        return {
            f"{key.removesuffix(ADAPTERS_SUFFIX)}.model.{path}.default.weight": view
            for path, view in adapters.name_factors(tensor).items()
        }

    def _get_adapted_backbones(self) -> dict[str, Backbone]:
        modules = self.named_modules()
        return {name: module for name, module in modules if isinstance(module, Backbone) and module.adapters}

    def _get_other_weights(self) -> dict[str, Tensor]:
        return {
            key: view
            for name, weight in self.get_trained_parameters().items()
            if not name.endswith(ADAPTERS_SUFFIX)
            for key, view in self.get_stored_views(name, weight.data).items()
        }

    def create_snapshot(self) -> Snapshot:
        """Copy the present model. A task appends the writers of its own files."""
        weights = {key: weight.clone() for key, weight in self._get_other_weights().items()}
        manifest = {
            "format": MODEL_FORMAT,
            "task": self.task,
            "settings": asdict(self.settings),
            "revisions": {source.name: source.revision for source in self.sources.values()},
            "info": self.info,
            "fitted": self.calibration,
        }

        def write_weights_and_manifest(directory: Path) -> None:
            save_file(weights, directory / WEIGHTS_FILE)
            (directory / MODEL_FILE).write_text(json.dumps(manifest, indent=1), encoding="utf-8")

        backbones = self._get_adapted_backbones().items()
        adapter_writers = [backbone.snapshot_adapters(name.split(".")[0]) for name, backbone in backbones]
        return Snapshot([*adapter_writers, write_weights_and_manifest])

    @torch.no_grad()
    def load(self, directory: Path) -> None:
        """Read a saved `Snapshot`, and switch to inference."""
        for name, backbone in self._get_adapted_backbones().items():
            backbone.load_adapters(directory / name.split(".")[0])
        stored = load_file(directory / WEIGHTS_FILE)
        for key, weight in self._get_other_weights().items():
            weight.copy_(stored[key])
        self.calibration = json.loads((directory / MODEL_FILE).read_bytes())["fitted"]
        self.eval()
