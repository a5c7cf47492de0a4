"""A run in memory: its manifest and its trials. `trial_store.open_run` reads one from its directory."""

import json
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from ..spaces.errors import InputError
from ..spaces.registry import TASKS
from ..spaces.settings import Params
from ..trainables.job import PREDICTIONS_FILE, get_predictions_key
from .formatting import format_sample_size
from .migrations import remove_legacy_settings
from .schema import Cell, Manifest, Trial, TrialState

if TYPE_CHECKING:
    import pyarrow as pa


def compute_replicate_id(task: str, settings: Params, fingerprint: str) -> str:
    """Returns a hash that is equal for trials with equal results, whichever version stored them."""
    values = remove_legacy_settings(task, settings)
    values.pop("device", None)
    return sha256(json.dumps([values, fingerprint], sort_keys=True).encode()).hexdigest()[:16]


@dataclass
class Run:
    """A search or a study."""

    directory: Path
    manifest: Manifest
    trials: list[Trial]
    """Indexed by trial number."""
    is_active: bool = False
    """Whether a driver holds the run's lock."""

    @property
    def task(self) -> str:
        """The name of the task."""
        return str(self.manifest.space["task"])

    @property
    def metric(self) -> str:
        """The name of the dev score that selects checkpoints and trials."""
        return str(self.manifest.space["metric"])

    @property
    def fractions(self) -> list[float]:
        """The data fractions, in ascending order."""
        return sorted(
            {cell.fraction for cell in self.manifest.cells} or self.manifest.space["data"]["fraction"]
        )

    @property
    def elapsed_seconds(self) -> float:
        """The wall-clock seconds over all invocations."""
        return max(
            (max(trial.run_seconds, (trial.test or {}).get("clock", 0)) for trial in self.trials), default=0.0
        )

    @property
    def tracking_uri(self) -> str:
        """The URI of the MLflow store, without credentials."""
        return self.manifest.tracking_uri or f"sqlite:///{self.directory.resolve() / 'mlflow.db'}"

    def format_sample_size(self, fraction: float, population: str = "") -> str:
        """Describes the training sample at `fraction`, as `formatting.format_sample_size` does."""
        data_settings = TASKS[self.task].data_class(**self.manifest.space["data"] | {"fraction": fraction})
        return format_sample_size(fraction, data_settings.get_examples_per_label(), population)

    def get_trial_state(self, trial: Trial) -> TrialState:
        """Returns the state of `trial`. A running trial counts as paused if the run has no driver."""
        return "paused" if trial.state == "running" and not self.is_active else trial.state

    def get_cell_trials(self) -> list[tuple[Cell, list[Trial]]]:
        """Returns each cell of a study with its latest trial for each seed, in seed order."""
        if not self.manifest.cells:
            return []
        latest_trials = {
            compute_replicate_id(self.task, trial.settings, trial.fingerprint): trial for trial in self.trials
        }
        return [
            (cell, [latest_trials[key] for key in cell.replicate_ids if key in latest_trials])
            for cell in self.manifest.cells
        ]

    def download_artifact(self, key: str) -> Path:
        """Returns the local directory of the storage `key`, which is downloaded if it is missing.

        Raises:
            InputError: Neither the run directory nor the storage holds `key`.
        """
        from ..trainables.storage import Storage

        if not (self.directory / key).exists():
            try:
                Storage(self.manifest.storage or str(self.directory)).download(key, self.directory / key)
            except OSError as error:
                raise InputError(
                    f"{self.directory}: {key} is neither here nor in the storage ({error})"
                ) from error
        return self.directory / key

    def read_predictions(self, trial: Trial) -> pa.Table:
        """Returns the test predictions of `trial`, with the columns of `Model.predict_test_split`.

        Raises:
            InputError: The trial has no stored predictions.
        """
        import pyarrow.parquet as pq

        directory = self.download_artifact(get_predictions_key(trial.number, trial.best_step or 0))
        return pq.ParquetFile(directory / PREDICTIONS_FILE).read()
