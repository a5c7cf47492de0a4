"""The commands and the API, from a real search to predictions."""

import json
import logging
import os
import shutil
import socket
from pathlib import Path

import httpx
import mlflow.pyfunc
import pandas as pd
import pytest
from filelock import FileLock

import knntune
from knntune import InputError
from knntune.results.selection import select_best_trial
from knntune.results.trial_store import open_run
from knntune.results.types import CornerEstimate
from tests.search.assertions import assert_curve_is_reproducible, assert_stores_agree, search_mlflow_runs

SENTENCE = "<e1>Ada</e1> founded <e2>Elm Works</e2> ."


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get_process_state():
    log_levels = {name: logging.getLogger(name).level for name in ("ray", "optuna", "mlflow", "alembic", "")}
    return dict(os.environ), log_levels


def test_search_prints_winner_and_next_commands(finished_search):
    best = finished_search.status["best"]
    assert len(finished_search.status["trials"]) == 6 and best["final"]
    first_line, second_line, *other_lines = finished_search.stderr.splitlines()
    assert first_line.startswith("Starting Ray") and second_line.startswith("Trials run on this machine")
    assert all(line.startswith(("Data", "trial")) for line in other_lines)
    assert f"F {best['test']['f'] * 100:.1f}" in finished_search.stdout
    assert f"knntune export '{finished_search.directory}'" in finished_search.stdout
    assert_stores_agree(finished_search.directory)


def test_status_has_keys_of_its_types(finished_search):
    status = finished_search.status
    assert status.keys() == knntune.RunStatus.__required_keys__
    assert status["trials"][0].keys() == knntune.TrialStatus.__required_keys__
    assert status["best"].keys() == knntune.BestTrialStatus.__annotations__.keys()


def test_search_tests_only_winner_and_defaults(finished_search):
    trials, best = finished_search.status["trials"], finished_search.status["best"]
    expected = [trial["number"] for trial in trials if trial["configuration"] in (0, best["configuration"])]
    assert [trial["number"] for trial in trials if trial["test"]] == expected


def test_reused_actor_matches_new_process(finished_search, corpus):
    for trial in open_run(finished_search.directory).trials[2:]:
        assert_curve_is_reproducible(trial, corpus)


def test_mlflow_has_params_metrics_and_dataset(finished_search):
    mlflow_runs = search_mlflow_runs(finished_search.status["tracking_uri"], "first run")
    (first,) = [mlflow_run for mlflow_run in mlflow_runs if mlflow_run.data.tags.get("number") == "0"]
    assert {"k", "subset_size", "warmup_steps", "lora_rank", "fraction", "seed"} <= first.data.params.keys()
    expected_metrics = {"dev_precision", "dev_recall", "dev_top_neighbour_weight", "test_f", "loss"}
    assert expected_metrics <= first.data.metrics.keys()
    assert first.inputs.dataset_inputs[0].dataset.digest == first.data.params["fingerprint"]
    assert first.data.tags["version.mlflow"] == mlflow.__version__


@pytest.fixture(scope="module")
def export_directory(finished_search, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    knntune.export(finished_search.directory, directory / "best")
    return (directory / "best").rename(directory / "moved away")


def test_moved_export_repeats_predictions_in_new_process(
    finished_search, export_directory, corpus, run_command
):
    run = open_run(finished_search.directory)
    expected_rows = run.read_predictions(select_best_trial(run, 1.0)).to_pylist()
    result = run_command("predict", export_directory, corpus / "test.jsonl")
    assert result.stderr == ""
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(row["label"], row["score"]) for row in rows] == [
        (row["label"], row["score"]) for row in expected_rows
    ]
    assert all(len(row["neighbours"]) == 3 for row in rows)
    scores = knntune.load_model(export_directory).evaluate(corpus)
    assert scores["f"] == finished_search.status["best"]["test"]["f"]


def test_exported_config_reproduces_result(finished_search, export_directory, tmp_path):
    best = finished_search.status["best"]
    scores = knntune.train(export_directory / "config.yaml", tmp_path / "again")
    assert (scores["dev"]["f"], scores["test"]["f"]) == (best["value"], best["test"]["f"])
    expected_predictions = knntune.load_model(export_directory).predict(SENTENCE)
    assert knntune.load_model(tmp_path / "again").predict(SENTENCE) == expected_predictions
    card = (export_directory / "README.md").read_text()
    assert "training data" in card and open_run(finished_search.directory).trials[0].fingerprint in card


def test_export_loads_as_mlflow_model(export_directory, corpus):
    mlflow_model = mlflow.pyfunc.load_model(str(export_directory))
    (expected,) = knntune.load_model(export_directory).predict(SENTENCE)
    record = {"text": "Ada founded Elm Works .", "head": [0, 3], "tail": [12, 21]}
    for inputs in ([SENTENCE], pd.DataFrame({"text": [SENTENCE]}), pd.DataFrame([record])):
        assert [row["score"] for row in mlflow_model.predict(inputs)] == [expected["score"]]
    with pytest.raises(InputError):
        mlflow_model.predict(str(corpus / "test.jsonl"))


def test_export_writes_several_configurations(finished_search, tmp_path):
    trial_numbers = knntune.export(finished_search.directory, tmp_path / "top", top=2, config_only=True)
    assert trial_numbers[0] == finished_search.status["best"]["number"]
    paths = sorted(str(path.relative_to(tmp_path / "top")) for path in tmp_path.rglob("*.*"))
    assert paths == ["1/config.yaml", "2/config.yaml"]


def test_moved_run_is_extended_and_served(finished_search, space, tmp_path):
    directory = Path(shutil.copytree(finished_search.directory, tmp_path / "moved"))
    earlier_trials = open_run(directory).trials
    assert knntune.run_search(space, directory)["trials"] == finished_search.status["trials"]
    status = knntune.run_search(space, directory, trials=7)
    assert len(status["trials"]) == 7 and status["best"]["final"]
    assert [trial.curve for trial in open_run(directory).trials[:6]] == [
        trial.curve for trial in earlier_trials
    ]
    assert_stores_agree(directory)
    with knntune.ui(directory, find_free_port()) as url:
        assert "MLflow" in httpx.get(url, timeout=60).text
        mlflow_runs = search_mlflow_runs(url.split("/#")[0], "first run")
        assert len(mlflow_runs) == 8
        assert all(mlflow_run.info.artifact_uri.startswith(directory.as_uri()) for mlflow_run in mlflow_runs)


def test_study_of_winner_shares_identical_cells_and_restores_process_state(
    finished_search, run_command, tmp_path
):
    import ray.tune  # noqa: F401  (a library's first import configures its own loggers)

    options = {"fractions": [0.5], "variants": ["full", "no-retriever"], "seeds": 2}
    k, expected_state = finished_search.status["best"]["params"]["k"], get_process_state()
    status = knntune.run_study(finished_search.directory, tmp_path / "study", sweep={"k": [k]}, **options)
    assert get_process_state() == expected_state
    cells = [(cell["variant"], cell["seeds"]) for cell in status["cells"]]
    assert cells == [("full", 2), ("no-retriever", 2), ("full", 2)]
    assert status["cells"][0].keys() == knntune.CellStatus.__required_keys__
    trials = open_run(tmp_path / "study").trials
    seeds = [(trial.data_seed, trial.settings["seed"], trial.settings["k"]) for trial in trials]
    assert seeds == [(0, 0, k)] * 2 + [(1, 1, k)] * 2
    assert status["cells"][0]["f"] == pytest.approx((trials[0].test["f"] + trials[2].test["f"]) / 2)
    assert f"{status['cells'][1]['f'] * 100:.1f}±" in run_command("status", tmp_path / "study").stdout


def test_plan_measures_corners(space):
    plan = knntune.plan(space, price=2.0)
    corners = plan["corners"]
    assert corners["cheapest"]["params"] == {"k": 1, "subset_size": 8, "warmup_steps": 0, "lora_rank": 2}
    assert corners["dearest"]["params"] == {"k": 9, "subset_size": 16, "warmup_steps": 6, "lora_rank": 4}
    assert corners["defaults"].keys() == CornerEstimate.__required_keys__
    assert plan["fits"] and plan["trials"] == 6 and plan["seconds"] > plan["trial_seconds"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.fraction": 0.5}, r"data.fraction was \[1.0\] and is now \[0.5\]"),
        ({"dropout": 0.3}, "fixed.dropout was 0.1 and is now 0.3"),
        ({"metric": "macro_f"}, "metric was f and is now macro_f"),
    ],
)
def test_resume_rejects_incomparable_settings(finished_search, space, settings, message):
    with pytest.raises(InputError, match=message):
        knntune.run_search(space, finished_search.directory, settings=settings)


def test_errors_name_parameters_in_api_and_options_in_cli(finished_search, space, run_command):
    with pytest.raises(knntune.KnntuneError, match=r"^`out` \(.*first run\): .*`warm_start`") as caught:
        knntune.run_search(space, finished_search.directory, settings={"dropout": 0.3})
    assert caught.value.parameter == "out" and "--" not in str(caught.value)
    stderr = run_command("search", space, "--out", finished_search.directory, "--set", "dropout=0.3").stderr
    assert stderr.startswith(f"error: --out {finished_search.directory}: ") and "--warm-start" in stderr


def test_resume_rejects_other_data(finished_search, space, corpus, tmp_path):
    other_corpus = Path(shutil.copytree(corpus, tmp_path / "other"))
    (other_corpus / "dev.jsonl").write_text((other_corpus / "dev.jsonl").read_text().replace("Ada", "Eve"))
    with pytest.raises(InputError, match="is not the data that it was run on"):
        knntune.run_search(space, finished_search.directory, data=other_corpus)


def test_lock_rejects_second_driver(finished_search, space):
    with FileLock(finished_search.directory / ".lock"), pytest.raises(InputError, match="another driver"):
        knntune.run_search(space, finished_search.directory)


def test_commands_do_not_overwrite_directory(finished_search, space, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    for function in (knntune.run_search, knntune.train):
        with pytest.raises(InputError, match="choose a new directory"):
            function(space, tmp_path)
    with pytest.raises(InputError, match="choose a new directory"):
        knntune.export(finished_search.directory, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=kk=3", "--set kk: unknown setting 'kk'; did you mean 'k'?"),
        ("--set=search.k=[]", "empty"),
        ("--data=nowhere.jsonl", "nowhere.jsonl"),
        ("--data=bad.jsonl", "line 1"),
        ("--set=generator=/no/such/model", "neither a model"),
    ],
)
def test_invalid_input_prints_one_line_and_creates_nothing(space, run_command, tmp_path, option, message):
    (tmp_path / "bad.jsonl").write_text('{"text": "a b", "head": [0, 1], "tail": [2, 9], "label": "x"}\n')
    result = run_command("search", space, "--out", "run", option, cwd=tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr and not (tmp_path / "run").exists()


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"format 99.*upgrade knntune"):
        knntune.status(tmp_path)
    (tmp_path / "run.json").unlink()
    with pytest.raises(InputError, match=r"format 99.*upgrade knntune"):
        knntune.load_model(tmp_path)


def test_unknown_record_field_is_rejected_before_run_starts(tmp_path):
    with pytest.raises(InputError, match="unknown field 'nmae'"):
        knntune.run_search("pairs-demo", tmp_path / "run", settings={"search.fields": ["all", "nmae"]})
    assert not (tmp_path / "run").exists()


def test_worker_warning_is_logged_once_on_driver(space, tmp_path, monkeypatch, capsys):
    from knntune.search.backends.ray_backend import RayBackend
    from knntune.trainables.job import Failure
    from knntune.trainables.trainable import Trainable

    class WarningTrainable(Trainable):
        def _execute(self, request):
            logging.getLogger("knntune.trainables.step_runner").warning("steps run eagerly")
            return Failure("diverged")

    monkeypatch.setattr(RayBackend, "load_trainable", lambda backend: WarningTrainable)
    with pytest.raises(knntune.RunError, match="diverged"):
        knntune.run_search(space, tmp_path / "run", trials=2)
    assert capsys.readouterr().err.count(f" on {socket.gethostname()}: steps run eagerly") == 1
