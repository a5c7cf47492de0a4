"""The cluster files, as Ray's launcher sees them once it has merged its defaults."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.resource_demand_scheduler import (
    _resource_based_utilization_scorer,
    get_nodes_for,
)
from ray.autoscaler._private.util import prepare_config, validate_config

CHECKOUT = Path(__file__).parents[2]
FILES = ["cluster.yaml", "cluster-local.yaml"]


def read_config(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


def read_merged_config(name):
    return prepare_config(read_config(name))


@pytest.mark.parametrize("name", FILES)
def test_config_matches_ray_schema(name):
    validate_config(read_merged_config(name))


def test_configs_share_setup_and_start_commands():
    cloud, local = map(read_config, FILES)
    shared = local.keys() - {"provider", "auth"}
    assert {"file_mounts", "setup_commands", "head_start_ray_commands", "worker_start_ray_commands"} < shared
    assert {key: cloud[key] for key in shared} == {key: local[key] for key in shared}


def test_mounts_include_every_installed_path():
    mounts = read_config(FILES[0])["file_mounts"]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    required_paths = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    assert required_paths | {
        "pyproject.toml",
        "constraints.txt",
        "cluster-setup.sh",
        ".python-version",
    } <= set(mounts.values())
    assert all(
        remote_path == f"~/knntune/{local_path}" and (CHECKOUT / local_path).exists()
        for remote_path, local_path in mounts.items()
    )


@pytest.mark.parametrize("name", FILES)
def test_commands_are_explicit_and_safe(name):
    config = read_merged_config(name)
    commands = {key: value for key, value in config.items() if key.endswith("_commands")}
    declared_commands = [command for key in commands for command in read_config(name).get(key, [])]
    assert {command for value in commands.values() for command in value} == set(declared_commands)
    assert not re.search(r"0\.0\.0\.0|https://|latest", " ".join(declared_commands))
    assert config["auth_mode"] == "token"
    assert {
        "RAY_enable_autoscaler_v2=0",
        "RAY_USAGE_STATS_ENABLED=0",
        "RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/",
        "--dashboard-host=127.0.0.1",
    } < set(config["head_start_ray_commands"][-1].split())


def test_aws_config_overrides_launcher_defaults():
    """Where one of these is missing, the launcher fills in an old image, open SSH, or no role at all."""
    config = read_merged_config("cluster.yaml")
    assert config["provider"]["cache_stopped_nodes"] is False
    assert list(config["available_node_types"]) == ["head", "gpu"]
    for node_type in config["available_node_types"].values():
        assert all(
            node_type["node_config"][key] for key in ("ImageId", "SecurityGroupIds", "IamInstanceProfile")
        )
        assert node_type["node_config"]["MetadataOptions"] == {"HttpTokens": "required"}


def test_autoscaler_starts_gpu_workers_for_pending_trials():
    config = read_merged_config("cluster.yaml")
    node_types, trials = config["available_node_types"], [{"CPU": 4, "GPU": 1}] * 3
    assert (node_types["head"]["resources"], node_types["gpu"]["min_workers"]) == ({"CPU": 0}, 0)

    def score_node(node, demands, node_type):
        return _resource_based_utilization_scorer(node, demands, node_availability_summary=None)

    started, unmet = get_nodes_for(node_types, {"head": 1}, "head", config["max_workers"], trials, score_node)
    assert (dict(started), unmet) == ({"gpu": 3}, [])
