"""Temporary changes to process-wide state, so that an API call leaves its caller's process as it found it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def override_environment(**values: str | None) -> Iterator[None]:
    """Sets the environment variables in `values` for the duration of the block. None unsets one."""
    previous_values = {name: os.environ.get(name) for name in values}
    _update_environment(values)
    try:
        yield
    finally:
        _update_environment(previous_values)


def _update_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def override_log_level(logger_name: str, level: int | str) -> Iterator[None]:
    """Sets the `level` of the logger `logger_name` for the duration of the block."""
    logger = logging.getLogger(logger_name)
    previous_level = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
