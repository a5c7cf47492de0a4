"""Times a few real steps and an evaluation, to estimate a whole trial."""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

from ..spaces.settings import Settings
from .dataset import Dataset

SETUP_STEPS = 2
"""The first steps of each phase, which allocate memory and capture a CUDA graph."""
TIMED_STEPS = 6
MAX_DEV_ROWS = 512
MAX_TEST_ROWS = 128


@dataclass(frozen=True)
class TrialEstimate:
    """The fields are keys of a plan's `corners`."""

    start_seconds: float
    """Imports and model loading, which happen once per actor."""
    trial_seconds: float
    test_seconds: float
    peak_bytes: int
    memory_bytes: int
    """The trial's share of the memory of its GPU or its machine."""
    micro_batch: int


def profile_trial(
    task: str,
    settings: Settings,
    dataset: Dataset,
    revisions: dict[str, str | None],
    cpu_count: float,
    gpu_count: float,
) -> TrialEstimate:
    """Estimates a trial with `cpu_count` CPUs and `gpu_count` GPUs. The other arguments are the `Trainer`'s.

    Call it in a new process, because it reads the process's peak memory.
    """
    start_time = time.perf_counter()
    import torch

    from .trainer import Trainer

    torch.set_num_threads(max(1, int(cpu_count)))
    subset = replace(
        dataset, dev=dataset.dev.slice(0, MAX_DEV_ROWS), test=dataset.test.slice(0, MAX_TEST_ROWS)
    )
    trainer = Trainer(task, settings, subset, revisions=revisions)
    model, start_seconds = trainer.model, time.perf_counter() - start_time

    def measure_seconds(function: Callable[[], object]) -> float:
        call_time = time.perf_counter()
        function()
        if model.device_config.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - call_time

    seconds = 0.0
    for first_step, step_count in ((-trainer.warmup_steps, trainer.warmup_steps), (0, trainer.max_steps)):
        if step_count:
            trainer.progress.step = first_step
            seconds += measure_seconds(partial(trainer.train_steps, min(SETUP_STEPS, step_count)))
        if (remaining_count := step_count - SETUP_STEPS) > 0:
            timed_count = min(TIMED_STEPS, remaining_count)
            seconds += (
                remaining_count * measure_seconds(partial(trainer.train_steps, timed_count)) / timed_count
            )
    model.eval()
    with torch.no_grad(), TemporaryDirectory() as directory:
        evaluation_seconds = measure_seconds(lambda: model.calibrate(subset))
        row_seconds = measure_seconds(lambda: model.predict_test_split(subset)) / len(subset.test)
        seconds += measure_seconds(lambda: model.create_snapshot().save(Path(directory)))
    evaluation_seconds += row_seconds * (len(dataset.dev) - len(subset.dev))
    seconds += ceil(trainer.max_steps / trainer.eval_every) * evaluation_seconds

    if model.device_config.is_cuda:
        peak_bytes, memory_bytes = torch.cuda.max_memory_reserved(), torch.cuda.mem_get_info()[1] * gpu_count
    else:
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        machine_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        memory_bytes = machine_bytes * min(1, cpu_count / (os.cpu_count() or 1))
    test_seconds = row_seconds * len(dataset.test)
    return TrialEstimate(
        start_seconds, seconds, test_seconds, peak_bytes, int(memory_bytes), trainer.micro_batch_size
    )
