"""Checkpoints, studies and pairs exports of earlier versions load and give their recorded results."""

import json
import shutil
from pathlib import Path

import pytest

from knntune.results.trial_store import open_run
from tests.stored.write import run_command

ARCHIVES = sorted(Path(__file__).parent.glob("scenarios-*.zip"))
TOLERANCE = 1e-3
"""Allows for kernels that round differently. The archived trials use fp32 and no dropout."""


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def directory(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.fixture
def expected(directory):
    return json.loads((directory / "expected.json").read_text())


@pytest.mark.parametrize(
    ("task", "run_name", "checkpoint_step"),
    [("relation", "relation-warmup", -3), ("relation", "relation-paused", 3), ("pairs", "pairs-paused", 3)],
)
def test_checkpoint_resumes_to_uninterrupted_curve(directory, expected, task, run_name, checkpoint_step):
    (paused_trial,) = open_run(directory / run_name).trials
    assert paused_trial.step == checkpoint_step
    run_command(directory, "search", f"{task}.yaml", "--out", run_name)
    (trial,) = open_run(directory / run_name).trials
    assert trial.state == "complete" and trial.test["step"] == trial.best_step
    assert trial.curve[: len(paused_trial.curve)] == paused_trial.curve
    for point, expected_point in zip(trial.curve, expected["curves"][task], strict=True):
        for name in {"step", "loss", "f"} & expected_point.keys():
            assert point[name] == pytest.approx(expected_point[name], abs=TOLERANCE), (name, point["step"])


def test_study_opens_and_extends(directory, expected):
    status = json.loads(run_command(directory, "status", "study", "--json"))
    assert_contains(status, expected["study"])
    options = "--fractions", "0.5", "--variants", "full,no-retriever", "--seeds", "2"
    run_command(directory, "study", "relation.yaml", "--out", "study", *options)
    status = json.loads(run_command(directory, "status", "study", "--json"))
    assert_contains(status["trials"][:2], expected["study"]["trials"])
    assert [cell["seeds"] for cell in status["cells"]] == [2, 2] and len(status["trials"]) == 4


@pytest.mark.parametrize("export_name", ["pairs-frozen", "pairs-lora", "pairs-full", "pairs-cross"])
def test_pairs_export_repeats_recorded_predictions(directory, expected, export_name):
    lines = run_command(directory, "predict", export_name, "queries.jsonl").splitlines()
    assert build_approximation(expected["predictions"][export_name]) == [json.loads(line) for line in lines]


def assert_contains(value, expected):
    """Asserts that the JSON `value` equals `expected`, except that its objects may have additional keys."""
    if isinstance(expected, dict):
        for key in expected:
            assert_contains(value[key], expected[key])
    elif isinstance(expected, list):
        for item, expected_item in zip(value, expected, strict=True):
            assert_contains(item, expected_item)
    else:
        assert value == expected


def build_approximation(value):
    """Returns a copy of the JSON `value` in which each float is compared with `TOLERANCE`."""
    if isinstance(value, dict):
        return {key: build_approximation(item) for key, item in value.items()}
    if isinstance(value, list):
        return [build_approximation(item) for item in value]
    return pytest.approx(value, abs=TOLERANCE) if isinstance(value, float) else value
