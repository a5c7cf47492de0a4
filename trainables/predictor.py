"""Loads a trained model from its directory, and predicts with it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ..spaces.errors import InputError
from ..spaces.registry import TASKS
from ..spaces.settings import DataSettings, get_legacy_values
from .manifest import MODEL_FILE, MODEL_FORMAT, read_manifest
from .metrics import nest_scores
from .task import get_task


class Predictor:
    """The model in `directory`, on `device`.

    In every method, `source` is a path, "-" for standard input, a marked sentence, or a list of sentences or
    records. `data_settings` are settings of a space's `data` section, such as `format`.

    Raises:
        InputError: `directory` holds no loadable model, or a method's `source` is invalid.
    """

    def __init__(self, directory: str | os.PathLike[str], device: str = "auto"):
        directory = Path(directory)
        if (directory / "run.json").exists():
            command = f"knntune export {directory} --to DIRECTORY"
            raise InputError(f"{directory}: a run, not a model; first run `{command}`")
        manifest = read_manifest(directory / MODEL_FILE, "model", MODEL_FORMAT)
        self._task, task_settings = get_task(manifest["task"]), TASKS[manifest["task"]]
        self._data_class = task_settings.data_class
        self._data_values: dict[str, Any] = get_legacy_values(self._data_class) | manifest.get("data", {})
        values: dict[str, Any] = get_legacy_values(task_settings.settings_class) | manifest["settings"]
        values["device"] = device
        settings = task_settings.settings_class(**values)
        try:
            self.model = self._task.get_model_class()(settings, manifest["info"], manifest["revisions"])
            self.model.load(directory)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{directory}: the model cannot be loaded: {error}") from error

    def stream(self, source: object, **data_settings: Any) -> Iterator[dict[str, Any]]:
        """Yields `label`, `score` and `neighbours` for each input of `source`, in order."""
        for chunk in self._task.read_inputs(
            source, self._build_data_settings(data_settings), self.model.info
        ):
            yield from self.model.predict(chunk)

    def predict(self, source: object, **data_settings: Any) -> list[dict[str, Any]]:
        """Returns the results of `stream` as a list."""
        return list(self.stream(source, **data_settings))

    def evaluate(self, source: object, **data_settings: Any) -> dict[str, Any]:
        """Returns the scores and the count of `examples` of `source`, a labelled file or a corpus."""
        dataset = self._task.read_evaluation_dataset(
            source, self._build_data_settings(data_settings), self.model.info, self.model.get_training_data()
        )
        scores = self._task.compute_scores(self.model.predict_test_split(dataset), dataset)
        return nest_scores(scores) | {"examples": len(dataset.test)}

    def _build_data_settings(self, overrides: dict[str, Any]) -> DataSettings:
        return self._data_class(**self._data_values | overrides)
