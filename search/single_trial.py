"""Trains one configuration in this process, without Ray."""

import logging
from dataclasses import asdict
from pathlib import Path

from ..results.export import create_output_directory, write_export_metadata
from ..results.schema import Trial
from ..results.types import TrainResult
from ..spaces.errors import InputError
from ..trainables.metrics import nest_scores
from .dataset_cache import DatasetCache

logger = logging.getLogger(__name__)


def train_single_trial(datasets: DatasetCache, output_directory: Path) -> TrainResult:
    """Trains the default configuration of the space of `datasets`, and exports it to `output_directory`.

    Raises:
        InputError: The space has several fractions, or `output_directory` exists.
        RunError: The training diverged.
    """
    space = datasets.space
    if len(space.fractions) > 1:
        message = "data.fraction: `train` takes one fraction; choose it with `settings`"
        raise InputError(message, remedy_parameter="settings")
    dataset = datasets.get_dataset(space.data.fraction)
    params = space.get_default_params(len(dataset.train))
    settings = space.build_settings(params).resolve_step_counts(len(dataset.train))
    revisions = datasets.resolve_revisions([settings])
    trial = Trial(
        number=0,
        role="search",
        fraction=space.data.fraction,
        data_seed=space.data.seed,
        params=params,
        settings=asdict(settings),
        fingerprint=dataset.fingerprint,
        counts=dataset.counts,
        configuration=0,
    )
    with create_output_directory(output_directory, "out") as directory:
        datasets.log_summary()
        logger.info("Loading the models…")
        from ..trainables.trainer import Trainer

        trainer = Trainer(space.task, settings, dataset, space.metric, revisions)
        logger.info(
            f"Training here ({trainer.device_config}): "
            f"{trainer.warmup_steps} warm-up steps, then {settings.max_steps}."
        )
        while trial.state == "running":
            report = trainer.advance()
            trial.add_report(report, space.metric)
            trial.state = "complete" if report.finished else "running"
            suffix = (
                f", dev {space.metric} {report.metrics[space.metric]:.4f}"
                if report.step > 0
                else " (warm-up)"
            )
            logger.info(f"step {report.step}: loss {report.metrics['loss']:.3f}{suffix}")
        logger.info("Scoring the best checkpoint on test…")
        trainer.save_best_model(directory)
        trainer.model.load(directory)
        trial.test = trainer.task.compute_scores(trainer.model.predict_test_split(dataset), dataset)
        write_export_metadata(directory, space.to_document(), trial, [trial])
    return {
        "dev": nest_scores(trial.dev),
        "test": nest_scores(trial.test),
        "counts": trial.counts,
        "seconds": trial.seconds,
    }
