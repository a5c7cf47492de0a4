"""Copies a run to MLflow. Data flows one way, so the MLflow store may lag and can be rebuilt."""

import json
import logging
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from ...trainables.redaction import redact_credentials
from ..run import Run
from .environment import configure_mlflow, mlflow_environment
from .local_store import get_artifact_root, prepare_local_store
from .run_specs import RunData, RunSpec, build_run_specs

if TYPE_CHECKING:
    from mlflow import MlflowClient

logger = logging.getLogger(__name__)

RUN_TAG = "knntune.run"
KEY_TAG = "knntune.key"
VERSION_TAG = "knntune.version"
POLL_INTERVAL_SECONDS = 2.0
RETRY_INTERVAL_SECONDS = 30.0
INTERRUPT_TIMEOUT_SECONDS = 3.0


@dataclass
class _LoggedRun:
    run_id: str
    version: str | None = None
    """The value of `VERSION_TAG`. None until the run has been logged completely once."""
    is_deleted: bool = False


class _ExperimentWriter:
    """Writes run specs to the MLflow experiment of `run`, and caches the versions that it contains."""

    def __init__(self, client: MlflowClient, run: Run):
        self._client, self._owner_id = client, run.manifest.id
        self._experiment_id = self._get_or_create_experiment(run)
        self._logged_runs = self._fetch_logged_runs()

    def write_spec(self, spec: RunSpec, include_artifacts: bool) -> None:
        """Log `spec` unless it is current or was deleted. Idempotent, because the version is written last."""
        logged = self._logged_runs.get(spec.key) or self._create_run(spec)
        version = f"{spec.status}/{spec.version}"
        if logged.is_deleted or logged.version == version:
            return
        data, start_ms = spec.build_data(), int(spec.start_time * 1000)
        self._log_data(logged, data, start_ms)
        if spec.status != "RUNNING":
            self._client.set_terminated(logged.run_id, spec.status, max(start_ms, int(spec.end_time * 1000)))
        elif logged.version and not logged.version.startswith("RUNNING"):
            self._client.update_run(logged.run_id, spec.status)
        if data.write_artifacts:
            if not include_artifacts:
                return
            with TemporaryDirectory() as staging_directory:
                data.write_artifacts(Path(staging_directory))
                self._client.log_artifacts(logged.run_id, staging_directory)
        self._client.set_tag(logged.run_id, VERSION_TAG, version)
        logged.version = version

    def _get_or_create_experiment(self, run: Run) -> str:
        if experiment := self._client.get_experiment_by_name(run.manifest.name):
            return str(experiment.experiment_id)
        is_remote = self._client.tracking_uri.startswith(("http", "databricks"))
        artifact_root = None if is_remote else get_artifact_root(run.directory)
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self._client.create_experiment(run.manifest.name, artifact_root, tags)

    def _fetch_logged_runs(self) -> dict[str, _LoggedRun]:
        from mlflow.entities import ViewType

        logged_runs, page_token = {}, None
        query = f"tags.`{RUN_TAG}` = '{self._owner_id}'"
        while True:
            page = self._client.search_runs([self._experiment_id], query, ViewType.ALL, page_token=page_token)
            for mlflow_run in page:
                info, tags = mlflow_run.info, mlflow_run.data.tags
                is_deleted = info.lifecycle_stage != "active"
                logged_runs[tags[KEY_TAG]] = _LoggedRun(info.run_id, tags.get(VERSION_TAG), is_deleted)
            if not (page_token := page.token):
                return logged_runs

    def _create_run(self, spec: RunSpec) -> _LoggedRun:
        tags = {RUN_TAG: self._owner_id, KEY_TAG: spec.key}
        if spec.parent_key:
            tags["mlflow.parentRunId"] = self._logged_runs[spec.parent_key].run_id
        mlflow_run = self._client.create_run(
            self._experiment_id, int(spec.start_time * 1000), tags, spec.name
        )
        self._logged_runs[spec.key] = _LoggedRun(mlflow_run.info.run_id)
        return self._logged_runs[spec.key]

    def _log_data(self, logged: _LoggedRun, data: RunData, start_ms: int) -> None:
        from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

        is_new = logged.version is None
        self._client.log_batch(
            logged.run_id,
            [Metric(name, value, start_ms + step, step) for name, value, step in data.metrics],
            [Param(name, str(value)) for name, value in data.params.items()] if is_new else [],
            [RunTag(name, str(value)) for name, value in data.tags.items()],
        )
        if is_new and (sample := data.dataset):
            source, profile = json.dumps({"uri": sample.path}), json.dumps(sample.counts)
            dataset = Dataset(Path(sample.path).name, sample.fingerprint, "local", source, None, profile)
            self._client.log_inputs(logged.run_id, [DatasetInput(dataset)])


class MlflowSynchronizer:
    """Keeps the MLflow store of a run up to date.

    As a context manager, it synchronizes from a background thread, so that an outage never blocks training.

    Args:
        run: The run to copy. It may change while the thread is running.
        tracking_uri: Overrides the run's stored URI, which never contains credentials.
    """

    def __init__(self, run: Run, tracking_uri: str | None = None):
        self._run, self._tracking_uri = run, tracking_uri or run.tracking_uri
        self._writer: _ExperimentWriter | None = None
        self._stop_event = threading.Event()
        self._exited_with_error = False
        self._exit_stack = ExitStack()
        self._thread = threading.Thread(target=self._poll_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        # Entered on the calling thread, so that it nests with the caller's own environment changes.
        with ExitStack() as stack:
            stack.enter_context(mlflow_environment)
            self._thread.start()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *exception_info: object) -> None:
        with self._exit_stack:
            self._exited_with_error = exception_type is not None
            self._stop_event.set()
            self._thread.join(INTERRUPT_TIMEOUT_SECONDS if exception_type is KeyboardInterrupt else None)

    def synchronize(self, include_artifacts: bool = True) -> None:
        """Log everything that changed since the last synchronization.

        Args:
            include_artifacts: If false, MLflow runs with artifacts stay outdated until a later call.

        Raises:
            MlflowException: If the store is unreachable or rejects a request.
            OSError: If the local store or an artifact cannot be written.
        """
        with configure_mlflow():
            self._writer = self._writer or self._connect()
            for spec in build_run_specs(self._run):
                self._writer.write_spec(spec, include_artifacts)

    def _connect(self) -> _ExperimentWriter:
        from mlflow import MlflowClient

        if self._run.manifest.tracking_uri is None:
            prepare_local_store(self._run.directory)
        return _ExperimentWriter(MlflowClient(self._tracking_uri), self._run)

    def _poll_until_stopped(self) -> None:
        is_failing = False
        while True:
            is_final = self._stop_event.is_set()
            try:
                self.synchronize(include_artifacts=not (is_final and self._exited_with_error))
                is_failing = False
            except Exception as error:
                # A failed request may have been applied, so the next attempt fetches the logged runs again.
                self._writer = None
                if is_final or not is_failing:
                    self._log_failure(error, is_final)
                is_failing = True
            if is_final:
                return
            self._stop_event.wait(RETRY_INTERVAL_SECONDS if is_failing else POLL_INTERVAL_SECONDS)

    def _log_failure(self, error: Exception, is_final: bool) -> None:
        remedy = (
            f"`knntune ui {self._run.directory}` synchronizes it" if is_final else "logging will be retried"
        )
        cause = (str(error) or repr(error)).splitlines()[0][:200]
        logger.warning(
            redact_credentials(f"MLflow is behind the trial store; no data is lost, and {remedy} ({cause})")
        )
