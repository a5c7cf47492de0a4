"""Serves MLflow's UI for a run directory."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from ...spaces.errors import InputError, RunError
from ...trainables.redaction import redact_credentials
from ..run import Run
from ..schema import LOCK_FILE
from .environment import ENVIRONMENT_DEFAULTS, LOG_LEVEL_VARIABLE, configure_mlflow
from .local_store import get_artifact_root
from .synchronizer import MlflowSynchronizer

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
LOG_FILE = "ui.log"
_SERVER_ENVIRONMENT = {LOG_LEVEL_VARIABLE: "ERROR", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def synchronize_inactive_run(run: Run) -> None:
    """Update the MLflow store of `run`, unless a driver is running and does so itself.

    Raises:
        RunError: If the MLflow store cannot be written.
    """
    if run.is_active:
        return
    try:
        with FileLock(run.directory / LOCK_FILE, timeout=1):
            MlflowSynchronizer(run).synchronize()
    except Exception as error:
        raise RunError(redact_credentials(f"cannot write to MLflow at {run.tracking_uri}: {error}")) from None


@contextmanager
def serve_ui(run: Run, port: int) -> Iterator[str]:
    """Serve MLflow's UI for `run` on the loopback `port`, and yield the URL of the run's experiment.

    If the run is logged to a tracking server, no server is started and the URL points to that one.

    Raises:
        InputError: If `port` cannot be bound.
        RunError: If the MLflow store cannot be written, or the server exits during startup.
    """
    logger.info("Starting MLflow…")
    synchronize_inactive_run(run)
    if run.tracking_uri.startswith("http"):
        yield f"{run.tracking_uri.rstrip('/')}/{_get_experiment_fragment(run)}"
        return
    server = _start_server(run, port)
    try:
        while not _is_listening(port):
            if server.poll() is not None:
                raise RunError(f"MLflow's server did not start; see {run.directory / LOG_FILE}")
            time.sleep(0.2)
        yield f"http://{HOST}:{port}/{_get_experiment_fragment(run)}"
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _start_server(run: Run, port: int) -> subprocess.Popen[bytes]:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            "the port is in use or not permitted; choose another", parameter="port", value=port
        ) from error
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", run.tracking_uri]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", get_artifact_root(run.directory)]
    with (run.directory / LOG_FILE).open("w") as log_file:
        return subprocess.Popen(
            command,
            env=os.environ | ENVIRONMENT_DEFAULTS | _SERVER_ENVIRONMENT,
            cwd=run.directory,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )


def _get_experiment_fragment(run: Run) -> str:
    """Return the URL fragment of the experiment's run table. MLflow's home page shows traces instead."""
    with configure_mlflow():
        from mlflow import MlflowClient

        experiment = MlflowClient(run.tracking_uri).get_experiment_by_name(run.manifest.name)
    if experiment is None:
        return ""
    return f"#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"


def _is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((HOST, port)) == 0
