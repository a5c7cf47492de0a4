"""docs/cluster.md, command by command, on the test cluster."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from knntune.results.selection import select_best_trial
from knntune.results.trial_store import open_run
from tests.cluster.namespaces import CHECKOUT, build_cluster, wait_until
from tests.tiny import CUES, write_space

pytestmark = pytest.mark.cluster
HUB = SimpleNamespace(generator="tiny/t5", retriever="tiny/bert")
TRIAL_COUNT = 4


class Manual:
    """Returns the page's commands in order, each preceded by the page's `export` lines."""

    def __init__(self):
        blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/cluster.md").read_text(), re.DOTALL)
        lines = "".join(blocks).replace("\\\n", "").splitlines()
        self.exports = [line for line in lines if line.startswith("export ")]
        self.remaining_commands = [line for line in lines if line not in self.exports]

    def prepend_exports(self, command):
        return "\n".join(["cd checkout", *self.exports, command])

    def take_command(self, expected):
        assert expected in self.remaining_commands[0]
        return self.prepend_exports(self.remaining_commands.pop(0))


@pytest.fixture
def cluster(tmp_path, tiny, corpus):
    with build_cluster(tmp_path, {HUB.generator: tiny.generator, HUB.retriever: tiny.retriever}) as cluster:
        project = cluster.launcher.home / "project"
        shutil.copytree(corpus, project / "corpus")
        space = write_space(project / "space.yaml", HUB, "corpus")
        # The trials must be long enough to write a periodic checkpoint before they finish.
        changes = {"max_steps": 600, "eval_every": 150, "trials": TRIAL_COUNT}
        space.write_text(
            re.sub(
                rf"({'|'.join(changes)}): \d+",
                lambda match: f"{match[1]}: {changes[match[1]]}",
                space.read_text(),
            )
        )
        yield cluster


def test_manual_commands_run_from_ray_up_to_predictions(cluster):
    manual = Manual()
    cluster.head.start_ssh_server()
    cluster.launcher.run(manual.take_command("ray up"))
    tunnel = manual.take_command("ray dashboard")
    with cluster.launcher.run_in_terminal(tunnel, 8265):
        cluster.launcher.run(manual.take_command("knntune search"))
    interrupted_trial = power_off_worker(cluster)
    with cluster.launcher.run_in_terminal(tunnel, 8265):
        search = check_search_result(cluster, manual, interrupted_trial)
        inspect_search(cluster, manual, search)
        check_study(cluster, manual)
        check_misconfigured_node(cluster, manual)
    stop_cluster(cluster, manual)
    cluster.launcher.run("mount -t tmpfs nothing /mnt/shared")
    check_downloaded_run(cluster, manual, search)
    cluster.launcher.run("umount /mnt/shared")
    cluster.launcher.run(manual.take_command("knntune fetch"))
    assert open_run(cluster.launcher.home / "checkout/runs/a-recovered").trials == search.trials
    assert manual.remaining_commands == []


def power_off_worker(cluster):
    """The workers only become reachable once the search waits for them. Returns the interrupted trial."""
    file = next(cluster.head.directory.glob("tmp/ray/session_2*")) / "logs/job-driver-a.log"

    def read_log():
        text = file.read_text() if file.exists() else ""
        assert not re.search("Traceback|error:", text), text
        return text

    def list_checkpointed_trials():
        read_log()
        trials = open_run(cluster.head.home / "runs/a").trials
        return [trial for trial in trials if trial.state == "running" and trial.curve]

    wait_until(lambda: "Waiting for the first worker" in read_log(), "the search to wait")
    assert not any(trial.curve for trial in open_run(cluster.head.home / "runs/a").trials)
    cluster.worker1.start_ssh_server()
    wait_until(lambda: "each with 1 CPU and 1 GPU" in read_log(), "the first worker")
    cluster.worker2.start_ssh_server()
    trial = wait_until(
        lambda: [trial for trial in list_checkpointed_trials() if trial.nodes == ["worker1"]],
        "a checkpoint",
        0.05,
    )[0]
    cluster.worker1.power_off()
    return trial


def check_search_result(cluster, manual, interrupted_trial):
    log = cluster.launcher.run(manual.take_command("ray job logs"))
    assert "Job 'a' succeeded" in log
    assert f"trial {interrupted_trial.number} lost its worker" in log
    search = open_run(cluster.head.home / "runs/a")
    assert sum(trial.role == "search" for trial in search.trials) == TRIAL_COUNT
    assert {trial.state for trial in search.trials} <= {"complete", "pruned", "paused"}
    assert {node for trial in search.trials for node in trial.nodes} == {"worker1", "worker2"}
    assert {trial.gpu_count for trial in search.trials} == {1}
    resumed_trial = search.trials[interrupted_trial.number]
    assert resumed_trial.nodes == ["worker1", "worker2"]
    assert resumed_trial.curve[: len(interrupted_trial.curve)] == interrupted_trial.curve
    steps = [point["step"] for point in resumed_trial.curve]
    assert steps == sorted(set(steps))
    return search


def inspect_search(cluster, manual, search):
    assert (
        f"trial {select_best_trial(search, 1.0).number}"
        in cluster.launcher.run(manual.take_command("knntune status")).lower()
    )
    assert "Active:\n 2 local.cluster.node" in cluster.launcher.run(manual.take_command("ray status"))
    with cluster.launcher.run_in_terminal(manual.take_command("knntune ui"), 5001) as log:
        wait_until(lambda: "MLflow is at" in log.read_text(), "MLflow on the head")
        check_mlflow(cluster.launcher, 5001, search)
        check_ports(cluster)
    wait_until(lambda: 5001 not in cluster.head.list_ports().values(), "MLflow to end with its tunnel")


def check_mlflow(machine, port, search):
    script = f"""
import json, requests
api = "http://127.0.0.1:{port}/api/2.0/mlflow"
assert "<html" in requests.get("http://127.0.0.1:{port}").text
experiment = requests.get(api + "/experiments/get-by-name?experiment_name=a").json()["experiment"]
print(requests.post(api + "/runs/search", json=dict(experiment_ids=[experiment["experiment_id"]])).text)"""
    runs = json.loads(machine.run(f"python -c '{script}'"))["runs"]
    assert len(runs) == len(search.trials) + 1
    assert "RUNNING" not in {run["info"]["status"] for run in runs}


def check_ports(cluster):
    def list_exposed_ports(machine):
        loopback = ("127.", "[::1]", "[::ffff:127.")
        return {port for address, port in machine.list_ports().items() if not address.startswith(loopback)}

    assert list_exposed_ports(cluster.launcher) == set()
    addresses = [
        f"{node.address}:{port}"
        for node in (cluster.head, cluster.worker2)
        for port in list_exposed_ports(node) - {22}
    ]
    shutil.copy(Path(__file__).with_name("probe_ports.py"), cluster.launcher.home)
    answers = json.loads(cluster.launcher.run(f"python probe_ports.py {' '.join(addresses)}"))
    assert answers[f"{cluster.head.address}:6379"] == ["UNAUTHENTICATED"]
    refusals = (["401"], ["UNAUTHENTICATED"], ["UNAVAILABLE"])  # the last: an idle worker has just ended
    assert {address: answer for address, answer in answers.items() if answer not in refusals} == {}
    assert not {8265, 5001} & list_exposed_ports(cluster.head)


def check_study(cluster, manual):
    assert "Job 'a-study' succeeded" in cluster.launcher.run(manual.take_command("knntune study"))
    study = open_run(cluster.head.home / "runs/a-study")
    assert [(cell.fraction, len(trials)) for cell, trials in study.get_cell_trials()] == [(0.5, 2), (1.0, 2)]
    assert all(trial.test and trial.nodes == ["worker2"] and trial.gpu_count == 1 for trial in study.trials)


def check_misconfigured_node(cluster, manual):
    """Neither a missing storage nor a missing model fails a trial."""
    submit = "ray job submit --working-dir ~/project -- knntune search space.yaml --out '~/b' --trials 1"
    assert "on worker2: this node cannot see" in cluster.launcher.run(
        manual.prepend_exports(submit), expected_code=1
    )
    cluster.worker2.run("mount -t tmpfs nothing /mnt/models")
    log = cluster.launcher.run(manual.prepend_exports(f"{submit} --storage $STORAGE/b"), expected_code=1)
    assert "trial 0 cannot continue: on worker2: " in log
    assert "cannot see" not in log
    assert [(trial.error, trial.curve) for trial in open_run(cluster.head.home / "b").trials] == [(None, [])]


def stop_cluster(cluster, manual):
    for expected in ("ray rsync-down", "ray down", "ray stop", "rm ray_bootstrap_key.pem"):
        # As in a terminal, the loop goes on past the stopped worker.
        cluster.launcher.run("set +e\n" + manual.take_command(expected))
    for node in (cluster.head, cluster.worker2):
        wait_until(lambda node=node: set(node.list_ports().values()) == {22}, f"Ray to end on {node.name}")
        node.power_off()
    assert not (cluster.head.home / "ray_bootstrap_key.pem").exists()


def check_downloaded_run(cluster, manual, search):
    home = cluster.launcher.home / "checkout"
    with cluster.launcher.run_in_terminal(manual.take_command("knntune ui"), 5000):
        check_mlflow(cluster.launcher, 5000, search)
    page = home / cluster.launcher.run(manual.take_command("knntune report")).strip().removeprefix(
        "/mnt/home/checkout/"
    )
    assert "<html" in page.read_text()
    assert f"Exported trial {select_best_trial(search, 1.0).number} " in cluster.launcher.run(
        manual.take_command("knntune export")
    )
    labels = [
        json.loads(line)["label"]
        for line in cluster.launcher.run(manual.take_command("predict")).splitlines()
    ]
    assert len(labels) == 32
    assert set(labels) <= set(CUES)
    assert len(open_run(home / "runs/a-study").trials) == 4
