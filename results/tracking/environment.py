"""Temporarily configures MLflow's environment variables and log levels."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module

ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
LOG_LEVEL_VARIABLE = "MLFLOW_LOGGING_LEVEL"
_LOGGER_NAMES = ("mlflow", "alembic")


class _SharedOverride:
    """Reference-counts an override of process-wide state, so that overlapping threads can each enter it."""

    def __init__(self, override: Callable[[], AbstractContextManager[None]]):
        self._override = override
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._reference_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._stack.enter_context(self._override())
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._stack.close()


@contextmanager
def _set_environment_defaults() -> Iterator[None]:
    missing = {name: value for name, value in ENVIRONMENT_DEFAULTS.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


@contextmanager
def _raise_log_levels() -> Iterator[None]:
    loggers = [] if LOG_LEVEL_VARIABLE in os.environ else [logging.getLogger(name) for name in _LOGGER_NAMES]
    previous_levels = {logger: logger.level for logger in loggers}
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in previous_levels.items():
            logger.setLevel(level)


mlflow_environment = _SharedOverride(_set_environment_defaults)
"""A context manager that sets the variables of `ENVIRONMENT_DEFAULTS` that the caller has not set."""
_mlflow_log_levels = _SharedOverride(_raise_log_levels)


@contextmanager
def configure_mlflow() -> Iterator[None]:
    """Import MLflow and, inside the block, disable its telemetry, retries and log messages below ERROR.

    MLflow variables that the caller has set take precedence. Variables and log levels are restored on exit.
    """
    with mlflow_environment:
        # The import reads the telemetry variable and sets MLflow's log levels, so it goes between the two.
        import_module("mlflow")
        with _mlflow_log_levels:
            yield
