"""The resources of a trial and the slot count, on mocked clusters."""

from types import SimpleNamespace

import pytest

from knntune.search.backends import ray_capacity
from knntune.search.backends.ray_capacity import HEAD_RESOURCE, Capacity
from knntune.spaces.errors import InputError
from knntune.spaces.space import Resources
from tests.cluster.test_files import read_merged_config

CPU_HEAD, GPU_WORKER = {HEAD_RESOURCE: 1, "CPU": 8}, {"CPU": 6, "GPU": 2}


@pytest.fixture
def cluster(monkeypatch):
    """`live` nodes are up. One of `joining` is added each time that the search has waited."""
    state = SimpleNamespace(
        live=[CPU_HEAD], joining=[], config={"max_workers": 0, "available_node_types": {}}
    )
    monkeypatch.setattr(ray_capacity, "_list_live_nodes", lambda: list(state.live))
    monkeypatch.setattr(ray_capacity, "_fetch_launcher_config", lambda: state.config)
    monkeypatch.setattr(
        ray_capacity, "time", SimpleNamespace(sleep=lambda _: state.live.append(state.joining.pop()))
    )
    return state


def measure_capacity(**requested):
    capacity = Capacity.from_cluster(Resources(**requested), is_private=False)
    return str(capacity), capacity.count_slots(), capacity.count_live_slots()


def test_capacity_counts_autoscaler_gpu_workers(cluster):
    cluster.config = read_merged_config("cluster.yaml")
    assert measure_capacity() == ("4 CPU and 1 GPU", 4, 0)
    assert measure_capacity(gpu=0.5) == ("4 CPU and 0.5 GPU", 8, 0)
    cluster.live.append({"CPU": 8, "GPU": 1})
    assert measure_capacity() == ("4 CPU and 1 GPU", 4, 1)
    cluster.config["max_workers"] = 2
    assert measure_capacity() == ("4 CPU and 1 GPU", 2, 1)


def test_capacity_assumes_listed_machines_match_first_worker(cluster):
    cluster.config, cluster.joining = read_merged_config("cluster-local.yaml"), [GPU_WORKER]
    assert measure_capacity() == ("3 CPU and 1 GPU", 4, 2)


def test_capacity_prefers_gpu_worker(cluster):
    cluster.config, cluster.live = (
        read_merged_config("cluster-local.yaml"),
        [CPU_HEAD, {"CPU": 16}, GPU_WORKER],
    )
    assert measure_capacity() == ("3 CPU and 1 GPU", 4, 2)


def test_capacity_uses_gpu_head_without_waiting(cluster):
    cluster.config, cluster.live = read_merged_config("cluster-local.yaml"), [GPU_WORKER | {HEAD_RESOURCE: 1}]
    assert measure_capacity() == ("3 CPU and 1 GPU", 6, 2)


def test_capacity_falls_back_to_cpus(cluster):
    cluster.live.append({"CPU": 4})
    assert measure_capacity() == ("2 CPU", 6, 6)


def test_capacity_rejects_unavailable_gpu(cluster):
    with pytest.raises(InputError, match="asks for 4 CPU and 1 GPU, but the machines have 8 CPU and 0 GPU"):
        measure_capacity(gpu=1)


def test_capacity_rejects_more_cpus_than_any_node(cluster):
    cluster.config, cluster.live = read_merged_config("cluster.yaml"), [{HEAD_RESOURCE: 1}]
    with pytest.raises(InputError, match="asks for 9 CPU and 1 GPU, but the machines have 8 CPU and 1 GPU"):
        measure_capacity(cpu=9)
