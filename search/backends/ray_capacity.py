"""The resources of one trial, and the number of trials that a Ray cluster can run."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ray
from ruamel.yaml import YAML

from ...spaces.errors import InputError
from ...spaces.space import Resources
from .ray_connection import LAUNCHER_CONFIG_FILE

logger = logging.getLogger(__name__)
HEAD_RESOURCE = "node:__internal_head__"
MAX_DEFAULT_CPUS = 4
NodeResources = dict[str, float]


def _read_launcher_config() -> dict[str, Any]:
    file = Path.home() / LAUNCHER_CONFIG_FILE
    config = YAML(typ="safe").load(file) if file.exists() else {}
    return {key: config.get(key) for key in ("available_node_types", "max_workers")}


def _fetch_launcher_config() -> Any:
    """Reads the file on the head, since the driver may run on another node."""
    return ray.get(ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(_read_launcher_config).remote())


def _list_live_nodes() -> list[NodeResources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _wait_for_representative_node() -> NodeResources:
    """Returns the resources to assume for listed machines, which declare none: those of the first to join.

    A head without a GPU does not count, since trials would then train on CPUs.
    """

    def list_candidates() -> list[NodeResources]:
        return [node for node in _list_live_nodes() if HEAD_RESOURCE not in node or node.get("GPU")]

    if not list_candidates():
        logger.info("Waiting for the first worker to join the Ray cluster; `ray status` shows its progress.")
    while not (nodes := list_candidates()):
        time.sleep(1)
    return min(nodes, key=lambda node: (HEAD_RESOURCE in node, not node.get("GPU")))


def _list_autoscaler_nodes() -> tuple[list[NodeResources], int]:
    """Returns the workers that the autoscaler may start, and the maximum number that run at once."""
    config = _fetch_launcher_config()
    max_workers, nodes = config["max_workers"] or 0, []
    for node_type in (config["available_node_types"] or {}).values():
        if count := min(node_type.get("max_workers", max_workers), max_workers):
            resources = node_type.get("resources") or {}
            nodes += [resources if "CPU" in resources else _wait_for_representative_node()] * count
    return nodes, max_workers


@dataclass(frozen=True)
class Capacity:
    """The CPUs and GPUs of one trial, and the nodes that the autoscaler may start."""

    cpu_count: float
    gpu_count: float
    autoscaler_nodes: list[NodeResources]
    max_workers: int

    @classmethod
    def from_cluster(cls, requested: Resources, is_private: bool) -> Self:
        """Completes the `requested` resources from the connected cluster. A private Ray has no autoscaler.

        Raises:
            InputError: No current or future node can run a trial.
        """
        autoscaler_nodes, max_workers = ([], 0) if is_private else _list_autoscaler_nodes()
        nodes = [node for node in _list_live_nodes() + autoscaler_nodes if node.get("CPU")]
        gpu_count = float(any(node.get("GPU") for node in nodes)) if requested.gpu is None else requested.gpu
        cpu_shares = [
            node["CPU"] * gpu_count / node["GPU"] for node in nodes if gpu_count and node.get("GPU")
        ]
        cpu_share = min(cpu_shares or [max(1, node["CPU"] // 2) for node in nodes], default=1)
        cpu_count = requested.cpu or min(int(cpu_share), MAX_DEFAULT_CPUS) or int(cpu_share * 100) / 100
        capacity = cls(cpu_count, gpu_count, autoscaler_nodes, max_workers)
        if not capacity.count_slots():
            sizes = {f"{node['CPU']:g} CPU and {node.get('GPU', 0):g} GPU" for node in nodes} or {"no CPU"}
            raise InputError(
                f"resources: a trial asks for {capacity}, but the machines have {'; '.join(sorted(sizes))}"
            )
        return capacity

    def count_live_slots(self) -> int:
        """Returns the number of trials that the running nodes can hold."""
        return sum(map(self._count_node_slots, _list_live_nodes()))

    def count_slots(self) -> int:
        """Also counts the nodes that the autoscaler may start, which it does only for pending trials."""
        live_nodes = _list_live_nodes()
        head_slots = sum(self._count_node_slots(node) for node in live_nodes if HEAD_RESOURCE in node)
        worker_slots = sorted(map(self._count_node_slots, self.autoscaler_nodes), reverse=True)
        live_slots = sum(map(self._count_node_slots, live_nodes))
        return max(live_slots, head_slots + sum(worker_slots[: self.max_workers]))

    def _count_node_slots(self, node: NodeResources) -> int:
        requested = {"CPU": self.cpu_count, "GPU": self.gpu_count}
        return int(min(node.get(name, 0) / amount for name, amount in requested.items() if amount) + 1e-9)

    def __str__(self) -> str:
        return f"{self.cpu_count:g} CPU" + (f" and {self.gpu_count:g} GPU" if self.gpu_count else "")
