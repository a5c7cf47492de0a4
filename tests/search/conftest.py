import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import psutil
import pytest

import knntune
from knntune.search import runner
from tests.search.simulation import Simulation

COMMAND = [sys.executable, "-P", "-m", "knntune"]


@pytest.fixture(scope="session")
def run_command():
    def run_process(*arguments, **options):
        return subprocess.run(
            [*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options
        )

    return run_process


@pytest.fixture
def start_command():
    """Starts a command whose progress lines can be read from `.stderr`."""
    processes = []

    def start_process(*arguments):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        processes.append(psutil.Popen([*COMMAND, *map(str, arguments)], text=True, **pipes))
        return processes[-1]

    yield start_process
    for process in processes:
        if process.poll() is None:
            process.terminate()
        process.communicate()


@pytest.fixture(scope="session")
def finished_search(tmp_path_factory, space, run_command):
    """A real search of six trials. Copy its directory before changing it."""
    directory = tmp_path_factory.mktemp("runs") / "first run"
    result = run_command("search", space, "--out", directory)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(
        directory=directory, stdout=result.stdout, stderr=result.stderr, status=knntune.status(directory)
    )


@pytest.fixture
def simulation(space, tmp_path, monkeypatch):
    """Simulated invocations on one run directory, without MLflow."""
    monkeypatch.setattr(runner, "MlflowSynchronizer", lambda run, tracking_uri: nullcontext())
    return Simulation(space, tmp_path / "run")
