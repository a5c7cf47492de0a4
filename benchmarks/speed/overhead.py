"""What a trial costs beside its arithmetic, and the time of a whole trial."""

import time
from dataclasses import asdict
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from torch.utils._python_dispatch import TorchDispatchMode

from knntune.spaces.relation import RelationSettings
from knntune.trainables.job import Job, StoreRequest
from knntune.trainables.networks import attention, backbone, pretrained
from knntune.trainables.networks.device import DeviceConfig
from knntune.trainables.storage import Storage
from knntune.trainables.worker import Worker, WorkerContext

from .baselines import select_side
from .engine import measure_seconds


class OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += not operator.is_view
        return operator(*args, **(kwargs or {}))


def count_operators(workload, side):
    """Of a joint step without views or dropout: a GPU's shapes, weights and attention on a CPU in fp32."""
    workload = workload.override(dropout=0.0, device="cpu", precision="fp32")
    with (
        patch.object(pretrained, "uses_fused_weights", lambda weight: True),
        patch.object(backbone, "load_pretrained", pretrained.load_pretrained.__wrapped__),
    ):
        trainer = workload.create_trainer(side, workload.load_dataset())
    with (
        select_side(side),
        patch.object(DeviceConfig, "has_fixed_capacities", True),
        patch.object(attention, "uses_fused_attention", lambda x: True),
    ):
        trainer.train_steps(1)
        with OperatorCounter() as counter:
            trainer.train_steps(1)
    return counter.count


def measure_construction(workload):
    """The seconds to build a trainer in a process that has built one before."""
    dataset = workload.load_dataset()
    return median([measure_seconds(workload.create_trainer, "ours", dataset) for _ in range(4)][1:])


def measure_trial(workload, side):
    """A whole trial through the worker, from its construction to its stored model, on loaded weights."""
    dataset = workload.load_dataset()
    workload.create_trainer(side, dataset)
    with TemporaryDirectory() as directory, select_side(side):
        worker = Worker(WorkerContext("relation", "f", {}, Storage(directory), None, {"data": dataset}))
        start_time, reports, has_new_model = time.perf_counter(), [], False
        worker.start_job(Job(0, asdict(RelationSettings(**workload.settings, patience=6)), "data"))
        while not (reports and reports[-1].finished):
            reports.append(report := worker.run_interval())
            has_new_model |= report.improved
            if report.checkpoint_due or report.finished:
                worker.store(StoreRequest(checkpoint=not report.finished, model=has_new_model))
                has_new_model = False
        return {
            "seconds": time.perf_counter() - start_time,
            "evaluation_seconds": sum(report.metrics.get("evaluation_seconds", 0) for report in reports),
            "storage_seconds": worker.storage_seconds,
        }


def compare_trials(workload):
    """Both sides have the same checkpoint policy."""
    results = {side: measure_trial(workload, side) for side in ("ours", "stock")}
    return results | {"vs_stock": results["stock"]["seconds"] / results["ours"]["seconds"]}


def measure_overhead(deep_workload, workload):
    """Operators are counted on `deep_workload`, and times are taken on `workload`."""
    construction_seconds, trial = measure_construction(workload), measure_trial(workload, "ours")
    return {
        "operators_per_step": count_operators(deep_workload, "ours"),
        "stock_operators_per_step": count_operators(deep_workload, "stock"),
        "construction_seconds": construction_seconds,
        "storage_time_fraction": trial["storage_seconds"] / trial["seconds"],
        "trial_seconds": trial["seconds"],
    }
