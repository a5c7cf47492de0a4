"""The one training loop, for every task and every command."""

import math
import time
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from ..spaces.settings import Settings
from .array_cache import ArrayCache
from .checkpoint import TrainingProgress, load_checkpoint, save_checkpoint
from .dataset import Dataset
from .job import Report
from .model import Diverged, Snapshot, StepRequest
from .networks.capacities import Capacities, FixedCapacities
from .networks.device import Array, DeviceConfig
from .optimizer import Optimizer, StepBatch
from .step_runner import StepRunner, seed_generators
from .task import get_task

CAPACITY_SAMPLE_STEPS = 24


@lru_cache(maxsize=2)
def _shuffle_epoch(seed: int, epoch: int, example_count: int) -> Array:
    return np.random.default_rng([seed, 0, epoch]).permutation(example_count)


def _fork_generators(device_config: DeviceConfig) -> AbstractContextManager[None]:
    """Restores torch's random state, which a caller of the API may rely on."""
    return torch.random.fork_rng([device_config.device] if device_config.is_cuda else [], device_type="cuda")


class Trainer:
    """Data order, dropout and learning rate are functions of the seed and the step.

    So a checkpoint needs no random state, and on a CPU a resumed trial repeats an uninterrupted one exactly.
    """

    def __init__(
        self,
        task: str,
        settings: Settings,
        dataset: Dataset,
        metric: str = "f",
        revisions: dict[str, str | None] | None = None,
        shared_cache: ArrayCache | None = None,
    ):
        """Build the model of `task`. `metric` ranks its evaluations; `revisions` pins pretrained models."""
        self.settings = settings = settings.resolve_step_counts(len(dataset.train))
        self.task, self.dataset, self.metric = get_task(task), dataset, metric
        self.device_config = DeviceConfig.from_settings(settings)
        with _fork_generators(self.device_config):
            seed_generators(settings.seed, self.device_config)
            self.model = self.task.get_model_class()(settings, dataset.info, revisions)
        self.model.attach(dataset, shared_cache)
        self.optimizer = Optimizer(self.model)
        self.step_runner = StepRunner(self.optimizer, self.device_config)
        self.warmup_steps, self.max_steps = self.optimizer.warmup_steps, settings.max_steps or 0
        self.eval_every = settings.eval_every or 1
        self.progress = TrainingProgress(-self.warmup_steps)
        self.micro_batch_size = settings.batch_size
        self._capacities: dict[tuple[bool, int], Capacities] = {}
        self._best_snapshot: Snapshot | None = None

    def advance(self) -> Report:
        """Train for one evaluation interval and, after the warm-up, evaluate on dev. Raises `Diverged`."""
        start_time, progress = time.perf_counter(), self.progress
        is_warmup = progress.step < 0
        end_step = min(progress.step + self.eval_every, 0 if is_warmup else self.max_steps)
        loss = float(self.train_steps(end_step - progress.step).mean())
        if not math.isfinite(loss):
            raise Diverged(f"diverged: the loss was {loss} by step {progress.step}; lower the learning rate")
        if is_warmup:
            return Report(progress.step, time.perf_counter() - start_time, {"loss": loss})

        metrics = {"loss": loss, **self._evaluate()}
        improved = progress.best_score is None or metrics[self.metric] > progress.best_score
        progress.evaluations_since_best = 0 if improved else progress.evaluations_since_best + 1
        if improved:
            progress.best_score, self._best_snapshot = metrics[self.metric], None
            self._best_snapshot = self.model.create_snapshot()
        finished = (
            progress.step >= self.max_steps or progress.evaluations_since_best >= self.settings.patience
        )
        if finished:
            self.step_runner.release_graphs()
        return Report(progress.step, time.perf_counter() - start_time, metrics, improved, finished)

    def train_steps(self, step_count: int) -> torch.Tensor:
        """Return the losses [step_count]. Nothing synchronizes, so the host builds batches ahead of a GPU."""
        self.model.train()
        with _fork_generators(self.device_config):
            return torch.stack([self._train_step() for _ in range(step_count)])

    def _train_step(self) -> torch.Tensor:
        """Out of memory repeats the step: first without the graphs' memory, then in smaller micro-batches."""
        step = self.progress.step
        if step == 0:
            self.step_runner.release_graphs()
        self.optimizer.schedule_learning_rates(step)
        while True:
            try:
                loss = self.step_runner.run(*self.build_batch(step, self._get_capacities(step < 0)))
                self.progress.step += 1
                return loss
            except torch.OutOfMemoryError:
                if not self.step_runner.release_graphs():
                    if self.micro_batch_size == 1:
                        raise
                    self.micro_batch_size = (self.micro_batch_size + 1) // 2
            torch.cuda.empty_cache()

    def build_batch(self, step: int, capacities: Capacities) -> tuple[StepBatch, int]:
        """Return the batch of `step` on the host, and the seed of its dropout."""
        step_index = step + self.warmup_steps
        rng = np.random.default_rng([self.settings.seed, 1, step_index])
        seed = int(rng.integers(2**62))
        request = StepRequest(self._select_rows(step_index), rng, step < 0, self.micro_batch_size, capacities)
        return StepBatch(step < 0, tuple(self.model.build_batch(request))), seed

    def _get_capacities(self, is_warmup: bool) -> Capacities:
        if not self.device_config.has_fixed_capacities:
            return Capacities(self.device_config)
        if (key := (is_warmup, self.micro_batch_size)) not in self._capacities:
            steps = (range(-self.warmup_steps, 0) if is_warmup else range(self.max_steps))[
                :CAPACITY_SAMPLE_STEPS
            ]
            self._capacities[key] = FixedCapacities(
                self.device_config, lambda capacities: [self.build_batch(step, capacities) for step in steps]
            )
        return self._capacities[key]

    def _select_rows(self, step_index: int) -> Array:
        """One batch of an endless sequence of shuffled epochs."""
        example_count, seed = len(self.dataset.train), self.settings.seed
        size = min(self.settings.batch_size, example_count)
        epoch, start = divmod(step_index * size, example_count)
        rows = _shuffle_epoch(seed, epoch, example_count)[start : start + size]
        if len(rows) < size:
            rows = np.concatenate([rows, _shuffle_epoch(seed, epoch + 1, example_count)[: size - len(rows)]])
        return rows

    @torch.no_grad()
    def _evaluate(self) -> dict[str, float]:
        start_time = time.perf_counter()
        self.model.eval()
        try:
            result = self.model.calibrate(self.dataset)
        except torch.OutOfMemoryError:
            if not self.step_runner.release_graphs():
                raise
            result = None
        predictions, diagnostics = result or self.model.calibrate(self.dataset)
        scores = self.task.compute_scores(predictions, self.dataset)
        return {**scores, **diagnostics, "evaluation_seconds": time.perf_counter() - start_time}

    def save_best_model(self, directory: Path) -> None:
        """Write the model of the latest `Report` of this trainer that had `improved` set."""
        assert self._best_snapshot
        self._best_snapshot.save(directory)

    def save(self, file: Path) -> None:
        """Write a checkpoint from which `load` continues the trial."""
        save_checkpoint(file, self.model, self.optimizer.adamw, self.progress)

    def load(self, file: Path) -> None:
        """Continue from the checkpoint in `file`."""
        self.step_runner.release_graphs()
        self.progress = load_checkpoint(file, self.model, self.optimizer.adamw)
