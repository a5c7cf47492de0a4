"""Exports trials: a configuration that reproduces one, its weights, a model card and an MLflow model file."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..spaces.errors import InputError
from ..spaces.loader import write_yaml
from ..spaces.registry import TASKS
from ..trainables.job import get_model_key
from ..trainables.manifest import MODEL_FILE
from .model_card import build_model_card
from .run import Run
from .schema import Trial
from .selection import select_top_trials

MLFLOW_LOADER_MODULE = "knntune.results.serving"
"""Every export stores this name, so the module cannot move."""


@contextmanager
def create_output_directory(directory: Path, parameter: str) -> Iterator[Path]:
    """Yields a staging directory, which is renamed to `directory` if the block succeeds.

    Raises:
        InputError: `directory` exists and is not empty, or cannot be created. The error names `parameter`.
    """
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise InputError("it exists already; choose a new directory", parameter=parameter, value=directory)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = TemporaryDirectory(dir=directory.resolve().parent, prefix=".partial")
    except OSError as error:
        raise InputError(str(error.strerror), parameter=parameter, value=directory) from error
    with temporary_directory:
        (staging_directory := Path(temporary_directory.name, "output")).mkdir()
        yield staging_directory
        staging_directory.rename(directory.resolve())


def write_export_metadata(
    directory: Path, space: dict[str, Any], trial: Trial, replicates: list[Trial]
) -> None:
    """Writes `config.yaml` to `directory` and, if it holds a model, the model card and `MLmodel`.

    Args:
        space: The space document of the trial's run.
        replicates: All scored trials of the configuration of `trial`.
    """
    data = space["data"] | {"fraction": trial.fraction, "seed": trial.data_seed}
    data = {name: value for name, value in data.items() if value is not None}
    config = {
        "task": space["task"],
        "data": data,
        "metric": space["metric"],
        "fixed": trial.settings,
        "search": {},
    }
    write_yaml(config, directory / "config.yaml")
    if not (directory / MODEL_FILE).exists():
        return
    manifest = json.loads((directory / MODEL_FILE).read_bytes())
    data_fields = fields(TASKS[space["task"]].data_class)
    inference_names = [field.name for field in data_fields if not field.metadata["is_training_only"]]
    manifest["data"] = {name: data[name] for name in inference_names if name in data}
    (directory / MODEL_FILE).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    model_card = build_model_card(manifest["task"], manifest["revisions"], trial, replicates)
    (directory / "README.md").write_text(model_card, encoding="utf-8")
    write_yaml(
        {"flavors": {"python_function": {"loader_module": MLFLOW_LOADER_MODULE}}}, directory / "MLmodel"
    )


def export_trials(
    run: Run, directory: Path, fraction: float | None, top: int, config_only: bool
) -> list[Trial]:
    """Exports the best trial of each of the `top` configurations at `fraction`, and returns those trials.

    With `top` above 1, each gets a numbered subdirectory of `directory`. `config_only` omits the models.

    Raises:
        InputError: An argument is invalid, no trial has a score, or a model was not retained.
    """
    if top < 1:
        raise InputError("it must be at least 1", parameter="top", value=top)
    if (fraction is None and len(run.fractions) > 1) or fraction not in (None, *run.fractions):
        raise InputError(
            f"choose one of this run's: {', '.join(map(str, run.fractions))}", parameter="fraction"
        )
    top_trials = select_top_trials(run, fraction or run.fractions[0], top)
    if not top_trials:
        raise InputError(f"{run.directory}: no trial has a score yet; see `knntune status {run.directory}`")
    with create_output_directory(directory, "to") as staging_directory:
        for rank, (trial, replicates) in enumerate(top_trials, 1):
            trial_directory = staging_directory / str(rank) if top > 1 else staging_directory
            trial_directory.mkdir(exist_ok=True)
            if not config_only:
                shutil.copytree(_download_model(run, trial), trial_directory, dirs_exist_ok=True)
            write_export_metadata(trial_directory, run.manifest.space, trial, replicates)
    return [trial for trial, _ in top_trials]


def _download_model(run: Run, trial: Trial) -> Path:
    try:
        return run.download_artifact(get_model_key(trial.number, trial.best_step or 0))
    except InputError as error:
        message = f"{error}. Only the top trials keep their weights: try `config_only`"
        raise InputError(message, remedy_parameter="config_only") from None
