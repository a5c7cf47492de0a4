"""Assertions that hold for every run directory."""

import time

import optuna
import psutil
from mlflow import MlflowClient

import knntune
from knntune.results.tracking.run_specs import MLFLOW_STATUS_BY_STATE
from knntune.results.trial_store import open_run
from knntune.spaces.relation import RelationData, RelationSettings
from knntune.trainables.relation import task
from knntune.trainables.trainer import Trainer

EXIT_TIMEOUT_SECONDS = 120
"""After SIGKILL, two of Ray's agents spend a minute on reporting it before they exit."""


def search_mlflow_runs(tracking_uri, experiment_name):
    client = MlflowClient(tracking_uri)
    return client.search_runs(
        [client.get_experiment_by_name(experiment_name).experiment_id], max_results=5000
    )


def assert_stores_agree(run_directory):
    """Compares Optuna's own columns, the status and the MLflow store of a finished search."""
    run, status = open_run(run_directory), knntune.status(run_directory)
    assert [trial["number"] for trial in status["trials"]] == list(range(len(run.trials)))
    uri = f"sqlite:///{run_directory}/record.db"
    optuna_rows = sorted(
        (trial.user_attrs["trial"]["number"], trial.state.name.lower(), trial.value)
        for name in optuna.get_all_study_names(uri)
        for trial in optuna.load_study(study_name=name, storage=uri).trials
    )
    assert optuna_rows == [(trial["number"], trial["state"], trial["value"]) for trial in status["trials"]]

    client = MlflowClient(status["tracking_uri"])
    mlflow_runs = search_mlflow_runs(status["tracking_uri"], run.manifest.name)
    (parent,) = [mlflow_run for mlflow_run in mlflow_runs if "mlflow.parentRunId" not in mlflow_run.data.tags]
    children = [mlflow_run for mlflow_run in mlflow_runs if mlflow_run is not parent]
    children.sort(key=lambda child: int(child.data.tags["number"]))
    assert parent.info.status == "FINISHED"
    for trial, child in zip(run.trials, children, strict=True):
        assert child.info.status == MLFLOW_STATUS_BY_STATE[trial.state]
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.data.metrics["best_dev_f"] == trial.value
        assert child.data.metrics.get("test_f") == (trial.test or {}).get("f")
        history = sorted(
            (metric.step, metric.value) for metric in client.get_metric_history(child.info.run_id, "dev_f")
        )
        assert history == [(point["step"], point["f"]) for point in trial.curve if "f" in point]


def assert_curve_is_reproducible(trial, corpus):
    """A new trainer repeats the curve, whatever the trial's actor ran before and however often it resumed."""
    data_settings = RelationData(str(corpus))
    dataset = task.read_corpus(data_settings).sample(data_settings)
    trainer = Trainer("relation", RelationSettings(**trial.settings), dataset)
    for point in trial.curve:
        report = trainer.advance()
        expected = point["step"], point["loss"], point.get("f")
        assert (report.step, report.metrics["loss"], report.metrics.get("f")) == expected


def assert_processes_exit(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while survivors := list(filter(is_alive, processes)):
        assert time.monotonic() < deadline, [process.cmdline()[:2] for process in survivors]
        time.sleep(0.1)
