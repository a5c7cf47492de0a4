"""Joins a Ray cluster, or starts a private Ray that opens no connection beyond this machine."""

import gc
import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ...results.process_state import override_environment, override_log_level
from ...spaces.errors import InputError

logger = logging.getLogger(__name__)
LAUNCHER_CONFIG_FILE = "ray_bootstrap_config.yaml"
"""`ray up` writes the cluster's configuration to this file in the head's home directory."""

RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # hides all GPUs from a trial that requested none
    "RAY_worker_niceness": "0",  # by default any other process has priority over the trials
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
VARIABLES_SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE")


def describe_cluster(address: str | None) -> str:
    """Returns a phrase for the `address` that `connect_to_ray` yields."""
    return f"the Ray cluster at {address}" if address else "this machine"


@contextmanager
def connect_to_ray(address: str | None = None, **init_options: Any) -> Iterator[str | None]:
    """Yields the address of the cluster, or None for a private Ray. A Ray that is running stays running.

    Args:
        address: HOST:PORT, "auto" or "local". By default `RAY_ADDRESS` or this machine's cluster, if any.
        init_options: Arguments of `ray.init` for a private Ray.

    Raises:
        InputError: No cluster answers at `address`, or it rejects this machine's token.
    """
    with ExitStack() as stack:
        stack.enter_context(override_environment(**RAY_ENVIRONMENT))
        if "ray" in sys.modules and (ray := sys.modules["ray"]).is_initialized():
            yield ray.get_runtime_context().gcs_address
            return
        stack.enter_context(
            override_environment(**{name: os.environ.get(name) for name in VARIABLES_SET_BY_RAY})
        )
        address = address or os.environ.get("RAY_ADDRESS") or _find_local_cluster()
        if address in (None, "local"):
            logger.info("Starting Ray on this machine…")
            _start_private_ray(stack, init_options)
            yield None
        else:
            yield _join_cluster(stack, str(address))


def _initialize_ray(stack: ExitStack, address: str, **options: Any) -> None:
    import ray

    stack.enter_context(override_log_level("ray", "ERROR"))
    stack.callback(_shut_down_ray)
    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)


def _shut_down_ray() -> None:
    """Disables the collector meanwhile: Ray aborts if another thread frees one of its objects then."""
    import ray

    was_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_enabled:
            gc.enable()


def _is_reachable(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
    except OSError, ValueError:
        return False
    return True


def _find_local_cluster() -> str | None:
    """Returns the address of the cluster that this machine joined with `ray start`, if it is still up."""
    file = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray", "ray_current_cluster")
    return address if file.is_file() and _is_reachable(address := file.read_text().strip()) else None


def _join_cluster(stack: ExitStack, address: str) -> str:
    resolved_address = _find_local_cluster() if address == "auto" else address
    if not resolved_address or not _is_reachable(resolved_address):
        raise InputError(
            "no Ray cluster answers there. Give the head's HOST:6379 from one of the cluster's machines, "
            "or run this command through `ray job submit`",
            parameter="address",
            value=address,
        )
    from ray.exceptions import AuthenticationError

    # A cluster's workers do not inherit this environment. An enclosing job keeps its other settings.
    with override_environment(RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
        try:
            _initialize_ray(stack, resolved_address, runtime_env={"env_vars": RAY_ENVIRONMENT})
        except AuthenticationError:
            raise InputError(
                "the cluster refuses this machine's token. Put what `ray get-auth-token` prints on its head "
                "into ~/.ray/auth_token or RAY_AUTH_TOKEN",
                parameter="address",
                value=address,
            ) from None
    return resolved_address


@cache
def _load_auth_token() -> str:
    """Returns the token that a plain `ray.init()` would use, and creates its file as that call would.

    Ray reads the token once per process, so any other token would break the caller's next `ray.init()`.
    """
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token
    file, token = (
        Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token"),
        secrets.token_hex(32),
    )
    with suppress(OSError):  # the file exists, or the directory is read-only
        file.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as partial_file:
            partial_file.write(token)
            partial_file.flush()
            os.link(partial_file.name, file)
    with suppress(OSError):
        token = file.read_text().strip() or token
    return token


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    """Makes Ray listen on 127.0.0.1 only.

    Ray reads the variable into a private constant on import, which may have happened. This is the only use
    of Ray's private API, and a test checks the addresses.
    """
    from ray._private import ray_constants

    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with override_environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def _start_private_ray(stack: ExitStack, init_options: dict[str, Any]) -> None:
    """Starts Ray on loopback, with token authentication.

    Even without usage statistics, a head queries the cloud metadata addresses unless its home directory
    has a launcher configuration. So it starts with a temporary home directory that has one.
    """
    stack.enter_context(override_environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_load_auth_token()))
    stack.enter_context(_restrict_to_loopback())
    home_directory = tempfile.mkdtemp(prefix="knn", dir="/tmp")  # a short path, since it holds Unix sockets
    stack.callback(shutil.rmtree, home_directory, ignore_errors=True)
    Path(home_directory, LAUNCHER_CONFIG_FILE).write_text("{}")
    runtime_env = {"env_vars": {"HOME": str(Path.home())}}
    with override_environment(HOME=home_directory):
        _initialize_ray(
            stack,
            "local",
            include_dashboard=False,
            runtime_env=runtime_env,
            _temp_dir=home_directory,
            **init_options,
        )
