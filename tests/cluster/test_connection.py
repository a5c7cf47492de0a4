"""A private Ray whose launcher configuration declares GPU workers that never start."""

import json
import logging
import socket
import subprocess
import sys
from ipaddress import ip_address

import psutil
import pytest
import ray

from knntune import operations as api
from knntune.results.process_state import override_environment
from knntune.search.backends.ray_connection import LAUNCHER_CONFIG_FILE, connect_to_ray
from knntune.spaces.errors import InputError
from tests.cluster.test_files import read_merged_config


def test_connect_rejects_unreachable_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with (
            pytest.raises(InputError, match=rf"{address}\): no Ray cluster answers"),
            connect_to_ray(address),
        ):
            pass


@pytest.fixture(scope="module")
def earlier_sockets():
    """Another test may have left a connection to the model hub open."""
    return {connection.laddr for connection in psutil.Process().net_connections()}


@pytest.fixture(scope="module")
def list_processes(tmp_path_factory, earlier_sockets):
    """Returns this process and those that Ray has started."""
    home, current_process = tmp_path_factory.mktemp("home"), psutil.Process()
    (home / LAUNCHER_CONFIG_FILE).write_text(json.dumps(read_merged_config("cluster.yaml")))
    earlier_children = current_process.children(recursive=True)
    with override_environment(HOME=str(home)), connect_to_ray("local", num_cpus=1, num_gpus=0):
        yield lambda: [
            current_process,
            *(child for child in current_process.children(recursive=True) if child not in earlier_children),
        ]


def test_private_ray_uses_only_loopback(list_processes, earlier_sockets):
    assert ray.get(ray.remote(lambda: "a worker is up").remote()) == "a worker is up"
    pids = {process.pid: process for process in list_processes()}
    sockets = [
        connection
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.laddr not in earlier_sockets
    ]
    assert {"gcs_server", "raylet"} < {
        pids[connection.pid].name() for connection in sockets if connection.status == "LISTEN"
    }
    addresses = {
        ip_address(endpoint.ip)
        for connection in sockets
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    }
    assert [
        address for address in addresses if not (getattr(address, "ipv4_mapped", None) or address).is_loopback
    ] == []


def test_private_ray_rejects_other_token(list_processes):
    address = ray.get_runtime_context().gcs_address
    script = f"""from knntune.search.backends.ray_connection import connect_to_ray
with connect_to_ray("{address}"): pass"""
    with override_environment(RAY_AUTH_TOKEN="another"):
        joined = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"InputError: `address` ({address}): the cluster refuses this machine's token" in joined.stderr


def test_trials_wait_for_gpu_workers_instead_of_using_head(
    list_processes, space, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("knntune"), "propagate", True)
    snapshots = []

    def record_placement_groups(status, remaining_seconds):
        snapshots.append(
            [(group["state"], group["bundles"]) for group in ray.util.placement_group_table().values()]
        )
        if len(snapshots[-1]) == 4 or len(snapshots) == 120:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.run_search(space, tmp_path / "a", watch=record_placement_groups)
    assert snapshots[-1] == [("PENDING", {0: {"CPU": 4, "GPU": 1}})] * 4
    assert "up to 4 at a time, each with 4 CPU and 1 GPU" in caplog.text
    assert "Waiting for the autoscaler" in caplog.text
    assert [trial["step"] for trial in api.status(tmp_path / "a")["trials"]] == [None] * 4


GARBAGE_SCRIPT = """
import threading
from knntune.search.backends.ray_connection import connect_to_ray

def create_garbage(references):
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        cycle = [[] for _ in range(3000)]

with connect_to_ray("local"):
    import ray
    thread = threading.Thread(target=create_garbage, args=([ray.put(0) for _ in range(3000)],))
    thread.start()
thread.join()
print("survived")
"""


def test_shutdown_survives_garbage_collection_in_other_thread():
    assert (
        subprocess.check_output([sys.executable, "-P", "-c", GARBAGE_SCRIPT], text=True).strip() == "survived"
    )
