"""Training and scoring rates. The sides alternate, so that a drift of the machine affects all alike."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import torch

from knntune.trainables.networks.capacities import Capacities
from knntune.trainables.networks.lora import Projection

from .baselines import select_side

ROUND_COUNT = 3


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def compare_rates(rates):
    """`rates` holds each side's examples a second by round. A ratio is the median of the rounds' ratios."""
    ratios = {
        f"vs_{side}": median(ours / theirs for ours, theirs in zip(rates["ours"], side_rates, strict=True))
        for side, side_rates in rates.items()
        if side != "ours"
    }
    return {side: median(side_rates) for side, side_rates in rates.items()} | ratios


def measure_training(workload, sides, step_count):
    """All sides take the same batches, after a round to warm up. Paper-style takes one step a round."""
    dataset = workload.load_dataset()
    trainers = {side: workload.create_trainer(side, dataset) for side in sides}
    rates, batch_size = {side: [] for side in sides}, trainers["ours"].settings.batch_size
    for _ in range(1 + ROUND_COUNT):
        for side, trainer in trainers.items():
            count = 1 if side == "paper" else step_count
            with select_side(side):
                rates[side].append(count * batch_size / measure_seconds(trainer.train_steps, count))
    result = compare_rates({side: side_rates[1:] for side, side_rates in rates.items()})
    device_config = trainers["ours"].device_config
    flops = count_projection_flops(trainers["ours"], min(step_count, 6)) * result["ours"] / batch_size
    return result | {
        "step_ms": {side: 1e3 * batch_size / result[side] for side in sides},
        "replayed_steps": {side: trainer.step_runner.replay_count for side, trainer in trainers.items()},
        "gflops": flops / 1e9,
        "fraction_of_peak": flops / measure_peak_flops(device_config),
        "device": str(device_config),
    }


def create_calibrated_model(workload, side, dataset):
    dataset = replace(dataset, dev=dataset.dev.slice(0, 2), test=dataset.test.slice(0, 0))
    model = workload.create_trainer(side, dataset).model.eval()
    with select_side(side):
        model.calibrate(dataset)
    return model


def measure_scoring(workload, sides, example_count):
    """`predict` from raw text, on new sentences each round. Paper-style takes a sixteenth of them."""
    dataset = workload.load_dataset()
    models = {side: create_calibrated_model(workload, side, dataset) for side in sides}
    rates = {side: [] for side in sides}
    for round_index in range(1 + ROUND_COUNT):
        for side, model in models.items():
            count = max(1, example_count // 16) if side == "paper" else example_count
            inputs = dataset.test.slice(round_index * example_count, count)
            with select_side(side):
                rates[side].append(len(inputs) / measure_seconds(model.predict, inputs))
    return compare_rates({side: side_rates[1:] for side, side_rates in rates.items()})


def count_projection_flops(trainer, step_count):
    """Of a step: the projections' products on real tokens. Without attention, it is a lower bound."""
    total, project = 0, Projection.__call__

    def count_and_project(projection, x):
        nonlocal total
        adapter_size = projection.lora_a.numel() + projection.lora_b.numel()
        total += len(x) * (
            (4 if x.requires_grad else 2) * sum(map(torch.numel, projection.weights)) + 6 * adapter_size
        )
        return project(projection, x)

    capacities = Capacities(trainer.device_config)
    capacities.get_aligned_size = capacities.get_count
    with patch.object(Projection, "__call__", count_and_project):
        for step in range(step_count):
            batch, _ = trainer.build_batch(step, capacities)
            trainer.optimizer.run_step(trainer.device_config.to_device(batch))
    return total / step_count


def measure_peak_flops(device_config):
    size = 8192 if device_config.is_cuda else 2048
    matrix = torch.randn(size, size, device=device_config.device).to(device_config.dtype)
    return 2 * size**3 / min(measure_seconds(torch.mm, matrix, matrix) for _ in range(6))


def _measure_peak_bytes(workload, side, thread_count):
    torch.set_num_threads(thread_count)
    trainer = workload.override(eval_every=6).create_trainer(side, workload.load_dataset())
    with select_side(side):
        trainer.advance()
    if trainer.device_config.is_cuda:
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_memory(workload):
    """The peak of six steps and an evaluation, each side in its own process."""
    peaks = {}
    for side in ("ours", "stock"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            peaks[side] = pool.submit(_measure_peak_bytes, workload, side, torch.get_num_threads()).result()
    return {f"{side}_gib": peak / 2**30 for side, peak in peaks.items()} | {
        "of_stock": peaks["ours"] / peaks["stock"]
    }


def measure_with_memory_limit(workload, limit_gib):
    """Train and evaluate with torch's allocator limited to `limit_gib` of the GPU."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(min(1.0, limit_gib * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        trainer = workload.override(eval_every=6).create_trainer("ours", workload.load_dataset())
        trainer.advance()
        step_seconds = measure_seconds(trainer.train_steps, 10) / 10
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    return {
        "limit_gib": limit_gib,
        "peak_allocated_gib": torch.cuda.max_memory_allocated() / 2**30,
        "peak_reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
        "micro_batch_size": trainer.micro_batch_size,
        "replayed_steps": trainer.step_runner.replay_count,
        "step_ms": 1e3 * step_seconds,
    }
