"""Real searches that are killed, interrupted or disconnected from MLflow.

KNNTUNE_KILLS sets the number of times that the driver is killed: 3 by default, 20 for the full test.
"""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from itertools import islice

import pytest

import knntune
from knntune.results.tracking.server import synchronize_inactive_run
from knntune.results.trial_store import open_run
from tests.search.assertions import (
    assert_curve_is_reproducible,
    assert_processes_exit,
    assert_stores_agree,
    search_mlflow_runs,
)

KILL_COUNT = int(os.environ.get("KNNTUNE_KILLS", 3))


def wait_for_output(process, text, count=1):
    assert len(list(islice((line for line in process.stderr if text in line), count))) == count


def get_finished_results(run):
    return {trial.number: (trial.state, trial.curve) for trial in run.trials if trial.is_finished}


def test_sigkill_at_random_times_loses_and_repeats_no_trial(
    space, corpus, start_command, run_command, tmp_path
):
    directory, rng, trial_count = tmp_path / "run", random.Random(0), 5 + 2 * KILL_COUNT
    command, children, results = ("search", space, "--out", directory, "--trials", trial_count), [], {}
    for kill_index in range(KILL_COUNT):
        driver = start_command(*command)
        if kill_index % 4 == 0:
            time.sleep(rng.uniform(1, 8))  # during the setup of the run directory, Ray and MLflow
        else:
            wait_for_output(driver, " step ", rng.randint(1, 7))
            time.sleep(rng.uniform(0, 0.3))
        children += driver.children(recursive=True)
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
        if (directory / "run.json").exists():
            earlier_results, results = results, get_finished_results(open_run(directory))
            assert earlier_results.items() <= results.items()
            assert not any(trial["state"] == "running" for trial in knntune.status(directory)["trials"])
    result = run_command(*command)
    assert result.returncode == 0, result.stderr
    run = open_run(directory)
    assert len(run.trials) == trial_count
    assert results.items() <= get_finished_results(run).items()
    configurations = [tuple(trial.params.items()) for trial in run.trials if trial.role == "search"]
    assert len(set(configurations)) == len(configurations)
    assert_stores_agree(directory)
    for trial in run.trials:
        assert_curve_is_reproducible(trial, corpus)
    assert_processes_exit(children)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_all_processes_and_explains_resuming(space, start_command, tmp_path, signal_number):
    options = "--set", "max_steps=9000", "--set", "patience=9000"
    driver = start_command("search", space, "--out", tmp_path / "run", *options)
    wait_for_output(driver, " step ")
    children = driver.children(recursive=True)
    driver.send_signal(signal_number)
    stderr = driver.communicate(timeout=120)[1]
    assert driver.returncode == 130 and "run the same command again" in stderr and "Traceback" not in stderr
    assert_processes_exit(children)
    synchronize_inactive_run(run := open_run(tmp_path / "run"))
    statuses = {mlflow_run.info.status for mlflow_run in search_mlflow_runs(run.tracking_uri, "run")}
    assert statuses == {"KILLED", "SCHEDULED"}


def test_search_survives_killed_worker_and_mlflow_outage(space, corpus, start_command, tmp_path):
    directory = tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    options = "--trials", 1, "--set", "max_steps=300", "--set", "patience=999"
    tracking_uri = f"http://me@example.org:hunter2@127.0.0.1:{port}"
    driver = start_command("search", space, "--out", directory, *options, "--tracking-uri", tracking_uri)
    wait_for_output(driver, " step ")
    (worker,) = [
        child
        for child in driver.children(recursive=True)
        if "Trainable" in "".join(child.cmdline()[:1]) or "_Inner" in "".join(child.cmdline()[:1])
    ]
    worker.kill()
    stderr = driver.communicate(timeout=600)[1]
    assert driver.returncode == 0 and "lost its worker" in stderr and "MLflow is behind" in stderr
    assert "hunter2" not in stderr
    assert not any(b"hunter2" in path.read_bytes() for path in directory.rglob("*") if path.is_file())
    assert_curve_is_reproducible(open_run(directory).trials[0], corpus)

    options = "--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--workers", "1", "--port", str(port)
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options],
        cwd=tmp_path,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )
    try:
        for _ in range(300):
            try:
                synchronize_inactive_run(open_run(directory))
                break
            except knntune.RunError:
                time.sleep(0.5)
        synchronize_inactive_run(open_run(directory))
        assert_stores_agree(directory)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def test_identical_failures_end_search(space, run_command, tmp_path):
    options = "--set", "retriever_learning_rate=1e30", "--trials", 30
    result = run_command("search", space, "--out", tmp_path / "run", *options)
    assert result.returncode == 1 and "the first 3 trials failed with one cause: diverged" in result.stderr
    assert sum(trial["state"] == "failed" for trial in knntune.status(tmp_path / "run")["trials"]) == 3
