"""Runs and exports of earlier versions open completely. The archives are never rewritten."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

from knntune.results.run import compute_replicate_id
from knntune.results.schema import RUN_FORMAT
from knntune.results.trial_store import open_run
from knntune.spaces.loader import load_space
from knntune.spaces.registry import TASKS
from knntune.spaces.settings import get_legacy_values
from knntune.trainables.manifest import MODEL_FORMAT
from tests.search.assertions import assert_stores_agree
from tests.stored.write import run_command

ARCHIVE_DIRECTORY = Path(__file__).parent
ARCHIVES = sorted(ARCHIVE_DIRECTORY.glob("format-*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def directory(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_current_format_has_archives():
    for name in ("format", "scenarios"):
        assert (ARCHIVE_DIRECTORY / f"{name}-{max(RUN_FORMAT, MODEL_FORMAT)}.zip").exists()


@pytest.mark.parametrize(
    ("task", "archive", "run_name"),
    [("relation", "format-1", "run"), ("pairs", "scenarios-2", "pairs-paused")],
)
def test_every_added_setting_declares_legacy_value(tmp_path, task, archive, run_name):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"{archive}.zip", tmp_path)
    space = json.loads((tmp_path / run_name / "run.json").read_text())["space"]
    sections = [
        (TASKS[task].settings_class, space["fixed"] | space["search"]),
        (TASKS[task].data_class, space["data"]),
    ]
    for settings_class, stored_values in sections:
        added_names = {field.name for field in fields(settings_class)} - stored_values.keys()
        assert added_names == get_legacy_values(settings_class).keys()


def test_export_repeats_recorded_predictions(directory):
    expected_rows = map(json.loads, (directory / "predictions.jsonl").read_text().splitlines())
    rows = map(json.loads, run_command(directory, "predict", "best", "corpus/test.jsonl").splitlines())
    for expected, row in zip(expected_rows, rows, strict=True):
        assert (row["label"], row["score"]) == (expected["label"], pytest.approx(expected["score"], abs=1e-4))


def test_format_1_trial_keeps_its_settings_and_replicate_id(tmp_path):
    shutil.unpack_archive(ARCHIVES[0], tmp_path)
    run = open_run(tmp_path / "run")
    settings, fingerprint = run.trials[0].settings, run.trials[0].fingerprint
    assert settings["pull_limit"] == run.manifest.space["fixed"]["pull_limit"] == 0
    assert compute_replicate_id("relation", settings, fingerprint) == "6d20898a82606028"
    assert compute_replicate_id("relation", settings | {"pull_limit": 1.0}, fingerprint) != "6d20898a82606028"


def test_exported_config_loads_as_settings_of_its_trial(directory):
    best_number = json.loads((directory / "status.json").read_text())["best"]["number"]
    settings = load_space(directory / "best" / "config.yaml").build_settings({})
    assert vars(settings) == open_run(directory / "run").trials[best_number].settings


def test_run_resumes_reports_exports_and_extends_without_extra_options(directory):
    run_command(directory, "search", "space.yaml", "--out", "run", "--trials", "2")
    expected = json.loads((directory / "status.json").read_text())
    status = json.loads(run_command(directory, "status", "run", "--json"))
    trial_pairs = zip(
        [expected["best"], *expected["trials"]], [status["best"], *status["trials"]], strict=True
    )
    assert all(expected_trial.items() <= trial.items() for expected_trial, trial in trial_pairs)
    assert_stores_agree(directory / "run")
    page = directory / run_command(directory, "report", "run").strip()
    assert "most confident errors" in page.read_text("utf-8")
    run_command(directory, "export", "run", "--to", "again")
    for file in (directory / "best").rglob("*.safetensors"):
        assert (directory / "again" / file.relative_to(directory / "best")).read_bytes() == file.read_bytes()

    run_command(directory, "search", "space.yaml", "--out", "run", "--trials", "3")
    first_trial, _, new_trial = open_run(directory / "run").trials
    assert new_trial.has_score and new_trial.settings == first_trial.settings | new_trial.params
