"""The MLflow runs of a study, in a real MLflow store. The filters are read from the docs."""

import logging
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlparse

import pytest
from mlflow import MlflowClient

from knntune.results.report.table_renderers import render_csv
from knntune.results.tables import build_study_tables
from knntune.results.tracking.environment import ENVIRONMENT_DEFAULTS, LOG_LEVEL_VARIABLE, configure_mlflow
from knntune.results.tracking.local_store import prepare_local_store
from knntune.results.tracking.synchronizer import MlflowSynchronizer
from knntune.results.trial_store import open_run
from tests.results.runs import make_search, make_study

DOCS_PAGE = Path(__file__).parents[2] / "docs" / "studies.md"


def search_mlflow_runs(run, query=""):
    """Return the MLflow runs of `run` that match `query`, by name."""
    client = MlflowClient(run.tracking_uri)
    experiment_id = client.get_experiment_by_name(run.manifest.name).experiment_id
    return {match.info.run_name: match for match in client.search_runs([experiment_id], query)}


def read_documented_filter(title):
    return re.search(rf"^\| {title}.*?`(tags.*?)`", DOCS_PAGE.read_text(), re.M).group(1)


def get_artifact_directory(mlflow_run):
    return Path(urlparse(mlflow_run.info.artifact_uri).path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A study that is first synchronized without the reference's second seed, so cells must be updated."""
    variants = {"full": 0.0, "no-retriever": -0.4}
    run = make_study(tmp_path_factory.mktemp("tracked") / "study", (0.05, 1.0), variants, (1,), seed_count=2)
    earlier_trials = [replace(trial, test=None) if trial.number == 5 else trial for trial in run.trials]
    MlflowSynchronizer(replace(run, trials=earlier_trials, is_active=True)).synchronize()
    MlflowSynchronizer(run).synchronize()
    return run


@pytest.fixture
def moved_run(run, tmp_path):
    return open_run(shutil.copytree(run.directory, tmp_path / "moved"))


@pytest.fixture
def clean_environment(monkeypatch):
    """Unset the variables that knntune sets. Telemetry stays disabled, because the tests use MLflow too."""
    for name in {*ENVIRONMENT_DEFAULTS, LOG_LEVEL_VARIABLE} - {"MLFLOW_DISABLE_TELEMETRY"}:
        monkeypatch.delenv(name, raising=False)


def test_documented_filter_reproduces_table_1(run):
    cells = search_mlflow_runs(run, read_documented_filter("Table 1"))
    assert set(cells) == {"full at 5%", "full at 100%"}
    for fraction, train_count, _, seed_count, precision, recall, f, interval in build_study_tables(run)[
        0
    ].rows:
        metrics = cells[f"full at {fraction}"].data.metrics
        assert (metrics["train_examples"], metrics["test_seeds"]) == (train_count.values[""], seed_count)
        actual = [100 * metrics[f"test_{name}"] for name in ("precision", "recall", "f", "f_sd", "f_low")]
        assert actual == pytest.approx(
            [precision.values[""], recall.values[""], f.values[""], f.values[" sd"], interval.values[" low"]]
        )


def test_documented_filter_reproduces_table_2(run):
    cells = search_mlflow_runs(run, read_documented_filter("Table 2"))
    assert set(cells) == {"full at 5%", "no-retriever at 5%"}
    *_, difference, interval, verdict = build_study_tables(run)[2].rows[1]
    data = cells["no-retriever at 5%"].data
    assert data.tags["verdict"] == verdict == "worse"
    assert [100 * data.metrics[f"diff_f{suffix}"] for suffix in ("", "_low", "_high")] == pytest.approx(
        [difference.values[""], *interval.values.values()]
    )


def test_documented_filter_selects_sweep(run):
    cells = search_mlflow_runs(run, read_documented_filter("Figure 2"))
    assert [cell.data.params["k"] for cell in cells.values()] == ["1"]


def test_synchronizer_nests_seeds_in_cells_in_study(run):
    (study,) = search_mlflow_runs(run, "tags.level = 'study'").values()
    cells = search_mlflow_runs(run, f"tags.mlflow.parentRunId = '{study.info.run_id}'")
    seeds = search_mlflow_runs(run, f"tags.mlflow.parentRunId = '{cells['full at 5%'].info.run_id}'")
    assert (len(cells), set(seeds)) == (5, {"seed-0", "seed-1"})
    assert {mlflow_run.info.status for mlflow_run in (study, *cells.values(), *seeds.values())} == {
        "FINISHED"
    }
    seed = seeds["seed-1"]
    assert seed.data.metrics["test_f"] == run.trials[5].test["f"]
    assert seed.inputs.dataset_inputs[0].dataset.digest == run.trials[5].fingerprint
    file_names = {path.name for path in get_artifact_directory(seed).iterdir()}
    assert file_names == {"settings.yaml", "labels.csv", "confusion.csv"}


def test_artifacts_contain_tables_and_figures_but_no_example_text(run):
    directory = get_artifact_directory(search_mlflow_runs(run, "tags.level = 'study'")["study"])
    for table in build_study_tables(run):
        assert (directory / "tables" / f"{table.name}.csv").read_bytes().decode() == render_csv(table)
    figure_names = {path.stem for path in (directory / "figures").iterdir()}
    assert {"fractions", "ablations-0.05", "sweep-k-full-0.05"} <= figure_names
    assert not any("Sentence" in path.read_text() for path in (run.directory / "mlartifacts").rglob("*.*"))


def test_synchronizer_does_not_recreate_deleted_run(moved_run):
    client = MlflowClient(moved_run.tracking_uri)
    client.delete_run(search_mlflow_runs(moved_run, "tags.level = 'study'")["study"].info.run_id)
    MlflowSynchronizer(replace(moved_run, is_active=True)).synchronize()
    assert search_mlflow_runs(moved_run, "tags.level = 'study'") == {}


def test_local_store_relocates_artifacts_of_moved_run(moved_run):
    """Fails if MLflow changes the columns that `local_store` updates."""
    prepare_local_store(moved_run.directory)
    client, expected_root = (
        MlflowClient(moved_run.tracking_uri),
        moved_run.directory.resolve() / "mlartifacts",
    )
    assert client.get_experiment_by_name("study").artifact_location == expected_root.as_uri()
    study = search_mlflow_runs(moved_run, "tags.level = 'study'")["study"]
    assert get_artifact_directory(study).is_relative_to(expected_root)
    assert "space.yaml" in {artifact.path for artifact in client.list_artifacts(study.info.run_id)}


def test_local_store_creates_only_the_database(tmp_path, monkeypatch):
    """Fails if MLflow changes the store class that `local_store` instantiates."""
    monkeypatch.chdir(tmp_path)
    with configure_mlflow():
        prepare_local_store(tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["mlflow.db"]
    (experiment,) = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").search_experiments()
    assert experiment.artifact_location.startswith((tmp_path.resolve() / "mlartifacts").as_uri())


@pytest.mark.usefixtures("clean_environment")
def test_configure_mlflow_keeps_caller_values_and_restores_state(monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "7")
    caplog.set_level(logging.DEBUG, "mlflow")
    environment, mlflow_logger = dict(os.environ), logging.getLogger("mlflow")
    with pytest.raises(KeyboardInterrupt), configure_mlflow():
        assert os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "7"
        assert (os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"], mlflow_logger.level) == ("0", logging.ERROR)
        raise KeyboardInterrupt
    assert (dict(os.environ), mlflow_logger.level) == (environment, logging.DEBUG)


@pytest.mark.usefixtures("clean_environment")
def test_configure_mlflow_restores_state_after_last_overlapping_block():
    first, second = configure_mlflow(), configure_mlflow()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "0"
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


@pytest.mark.usefixtures("clean_environment")
def test_synchronizer_thread_is_silent_and_restores_state_in_new_process(tmp_path):
    run = make_search(tmp_path / "search", trials=1, finished=False)
    script = """import logging, os, sys
from knntune.results.trial_store import open_run
from knntune.results.tracking.synchronizer import MlflowSynchronizer
environment = dict(os.environ)
with MlflowSynchronizer(open_run(sys.argv[1])):
    pass
print(environment.items() ^ os.environ.items(), logging.getLevelName(logging.getLogger("mlflow").level))"""
    process = subprocess.run([sys.executable, "-c", script, run.directory], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("set() INFO\n", "")
    assert set(search_mlflow_runs(run)) == {"search", "trial-0"}
