"""The worker's checkpoint policy, on tiny models and without Ray."""

import subprocess
import sys
import weakref
from dataclasses import asdict, replace

import pytest

from knntune.spaces.relation import RelationData, RelationSettings
from knntune.trainables import worker as worker_module
from knntune.trainables.job import Failure, Job, StoreRequest
from knntune.trainables.relation import task
from knntune.trainables.storage import Storage
from knntune.trainables.worker import Worker, WorkerContext


@pytest.fixture(scope="module")
def dataset(corpus):
    data_settings = RelationData(str(corpus))
    return task.read_corpus(data_settings).sample(data_settings)


@pytest.fixture
def job(tiny, dataset):
    lengths = {"warmup_steps": 3, "max_steps": 9, "eval_every": 3, "batch_size": 8, "subset_size": 8}
    settings = RelationSettings(**vars(tiny), **lengths, lora_rank=2, device="cpu")
    return Job(0, asdict(settings), dataset.fingerprint)


@pytest.fixture
def worker(dataset, tmp_path):
    storage = Storage(str(tmp_path))
    return Worker(WorkerContext("relation", "f", {}, storage, None, {dataset.fingerprint: dataset}))


def run_to_end(worker):
    reports = [worker.run_interval()]
    while not reports[-1].finished:
        reports.append(worker.run_interval())
    return reports


def extract_curve(reports):
    return [(report.step, report.metrics["loss"], report.metrics.get("f")) for report in reports]


def test_training_writes_nothing_until_requested(worker, job, tmp_path):
    worker.start_job(job)
    reports = run_to_end(worker)
    assert list(tmp_path.iterdir()) == [] and worker.storage_seconds == 0
    result = worker.store(StoreRequest(checkpoint=False, model=True))
    best_step = max(report.step for report in reports if report.improved)
    assert [path.name for path in tmp_path.glob("trials/0/*")] == [f"model{best_step}"]
    assert worker.storage_seconds == result.seconds > 0


@pytest.mark.parametrize("interval_count", [1, 2])
def test_resumed_job_repeats_uninterrupted_job(worker, job, tmp_path, interval_count):
    worker.start_job(job)
    expected_reports = run_to_end(worker)
    worker.start_job(job)
    reports = [worker.run_interval() for _ in range(interval_count)]
    worker.store(StoreRequest(checkpoint=True, model=reports[-1].improved))
    worker.start_job(replace(job, step=reports[-1].step))
    assert extract_curve(reports + run_to_end(worker)) == extract_curve(expected_reports)


def test_stored_model_is_the_best_and_not_the_last(worker, job, dataset):
    dev_as_test = replace(dataset, test=dataset.dev)
    worker.context.datasets["dev"] = dev_as_test
    worker.start_job(replace(job, settings=job.settings | {"max_steps": 60, "patience": 2}))
    reports = run_to_end(worker)
    best_report = [report for report in reports if report.improved][-1]
    assert best_report.step < reports[-1].step
    worker.store(StoreRequest(checkpoint=False, model=True))
    worker.start_job(replace(job, fingerprint="dev", step=best_report.step, is_test=True))
    assert worker.run_interval().metrics["f"] == best_report.metrics["f"]


def test_checkpoint_is_due_by_training_time(worker, job, monkeypatch):
    worker.start_job(job)
    monkeypatch.setattr(worker_module, "CHECKPOINT_INTERVAL_RATIO", 1e9)
    assert not worker.run_interval().checkpoint_due
    monkeypatch.setattr(worker_module, "CHECKPOINT_INTERVAL_RATIO", 1e-9)
    assert [report.checkpoint_due for report in run_to_end(worker)] == [True, True, False]


def test_start_job_releases_previous_model(worker, job):
    worker.start_job(job)
    worker.run_interval()
    model_reference = weakref.ref(worker._trainer.model)
    worker.start_job(job)
    assert model_reference() is None


def test_missing_marker_is_a_node_error(worker, job):
    isolated_worker = Worker(replace(worker.context, marker_key="owner/other"))
    isolated_worker.start_job(job)
    failure = isolated_worker.execute()
    assert isinstance(failure, Failure) and failure.is_node_error and "cannot see" in failure.reason


def test_worker_imports_no_search_library():
    script = """import sys, knntune.trainables.worker
print(*{'torch', 'ray', 'optuna', 'mlflow', 'pydantic', 'datasets'} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
