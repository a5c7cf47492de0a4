"""A launcher, a head and two workers on one machine, each in namespaces of its own.

They share a bridge that has no default route, so nothing that they send can leave.
"""

import json
import os
import shutil
import signal
import subprocess
import time
import venv
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import yaml

CHECKOUT = Path(__file__).parents[2]
WHEELHOUSE = CHECKOUT / "build/wheelhouse"
CONFIG = yaml.safe_load((CHECKOUT / "cluster-local.yaml").read_text())
USER, HOME = CONFIG["auth"]["ssh_user"], "/mnt/home"
ADDRESSES = {
    "launcher": "192.0.2.1",
    "head": CONFIG["provider"]["head_ip"],
    **{f"worker{n}": address for n, address in enumerate(CONFIG["provider"]["worker_ips"], 1)},
}
RESOURCES = {"head": {"CPU": 1}, "worker1": {"CPU": 1, "GPU": 1}, "worker2": {"CPU": 2, "GPU": 2}}
PATH = f"{HOME}/knntune-env/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OFFLINE_ENVIRONMENT = {
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/mnt/wheelhouse",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_CACHE": "/mnt/models",
}
TIMEOUT_SECONDS = 600


def wait_until(condition, description, poll_seconds=0.5):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(poll_seconds)
    return result


class Machine:
    def __init__(self, name, directory, mounts):
        self.name, self.address, self.directory, self.home = (
            name,
            ADDRESSES[name],
            directory,
            directory / "home",
        )
        self._write_system_files()
        self._write_environment()
        namespaces = ["--net", "--pid", "--mount", "--uts", "--ipc", "--mount-proc", "--fork", "--kill-child"]
        script = [Path(__file__).with_name("machine.sh"), name, directory, *sum(mounts.items(), ())]
        self.process = subprocess.Popen(
            ["unshare", *namespaces, "bash", *script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/"
        )
        assert self.process.stdout.readline() == b"up\n", "making namespaces needs root on Linux"

    def _write_system_files(self):
        for name in ("etc", "tmp", "home/.ssh"):
            (self.directory / name).mkdir(parents=True)
        hosts = {"localhost": "127.0.0.1"} | ADDRESSES
        settings = OFFLINE_ENVIRONMENT | {"RAY_OVERRIDE_RESOURCES": json.dumps(RESOURCES.get(self.name, {}))}
        files = {
            "etc/hosts": "".join(f"{address} {name}\n" for name, address in hosts.items()),
            "etc/passwd": f"{USER}:*:0:0::{HOME}:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n",
            "etc/resolv.conf": "",
            "home/.ssh/config": "StrictHostKeyChecking accept-new\n",
            "home/.bashrc": "".join(f"export {name}='{value}'\n" for name, value in settings.items()),
        }
        for name, text in files.items():
            (self.directory / name).write_text(text)

    def _write_environment(self):
        """Creates an environment with the tests' libraries, so that the setup installs only knntune."""
        environment = self.home / "knntune-env"
        venv.create(environment, symlinks=True)
        (next(environment.glob("lib/*/site-packages")) / "libraries.pth").write_text("/mnt/libraries\n")
        ray = environment / "bin/ray"
        ray.write_text(f"#!{HOME}/knntune-env/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
        ray.chmod(0o755)

    def _popen(self, command, **streams):
        namespace_directory = f"/proc/{self.process.pid}/ns"
        options = [f"--target={self.process.pid}", "--net", "--mount", "--uts", "--ipc"]
        return subprocess.Popen(
            [
                "nsenter",
                *options,
                f"--pid={namespace_directory}/pid_for_children",
                "bash",
                "--norc",
                "-ec",
                f"cd; {command}",
            ],
            env={"HOME": HOME, "USER": USER, "PATH": PATH, "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
            | OFFLINE_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            text=True,
            **streams,
        )

    def run(self, command, expected_code=0):
        """Returns the standard output. The streams are files, since a leftover ssh would keep pipes open."""
        print(f"{time.strftime('%X')} {self.name}$ {command.splitlines()[-1]}", flush=True)
        out, err = (self.directory / f"{time.monotonic_ns()}.{suffix}" for suffix in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            code = self._popen(command, stdout=stdout, stderr=stderr).wait(TIMEOUT_SECONDS)
        assert code == expected_code, f"{command}\n{out.read_text()[-4000:]}\n{err.read_text()[-4000:]}"
        return out.read_text()

    @contextmanager
    def run_in_terminal(self, command, port):
        """Runs `command`, yields its log once `port` is open, and sends SIGHUP on exit."""
        log = self.directory / f"terminal-{port}.log"
        with log.open("w") as output:
            process = self._popen(command, stdout=output, stderr=output)
        try:
            wait_until(lambda: process.poll() is not None or port in self.list_ports().values(), command)
            assert process.poll() is None, log.read_text()
            yield log
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGHUP)
                process.wait()

    def list_ports(self):
        """Returns each listening TCP port, by "address:port"."""
        table = self._popen("ss -Hltn", stdout=subprocess.PIPE).communicate()[0]
        addresses = [line.split()[3] for line in table.splitlines()]
        return {address: int(address.rpartition(":")[2]) for address in addresses}

    def connect_to(self, launcher):
        link_arguments = (
            f"name {self.name} netns {launcher.process.pid} type veth peer name eth0 netns {self.process.pid}"
        )
        subprocess.run(
            [
                "nsenter",
                f"--target={launcher.process.pid}",
                "--net",
                "ip",
                "link",
                "add",
                *link_arguments.split(),
            ],
            check=True,
        )
        launcher.run(f"ip link set dev {self.name} master bridge0 up")
        self.run(f"ip address add {self.address}/24 dev eth0; ip link set dev eth0 up")
        shutil.copy(launcher.home / ".ssh/knntune.pub", self.home / ".ssh/authorized_keys")

    def start_ssh_server(self):
        self.run(
            "ssh-keygen -q -t ed25519 -N '' -f /mnt/etc/host_key; "
            "$(which sshd) -f /dev/null -h /mnt/etc/host_key "
            "-o AuthenticationMethods=publickey -o StrictModes=no"
        )

    def power_off(self):
        """With a PID namespace's first process gone, the kernel kills all the others."""
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()


def _write_model_cache(directory, models):
    for name, model in models.items():
        model_directory, commit = directory / f"models--{name.replace('/', '--')}", "0" * 40
        shutil.copytree(model, model_directory / "snapshots" / commit)
        (model_directory / "refs").mkdir()
        (model_directory / "refs/main").write_text(commit)


def _copy_checkout(directory):
    directory.mkdir()
    for name in [*CONFIG["file_mounts"].values(), "cluster-local.yaml"]:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, directory / name)


@contextmanager
def build_cluster(directory, models):
    """Yields the machines, without SSH servers. `models` holds directories by their hub names."""
    assert WHEELHOUSE.exists(), "run this test with `make test-cluster`"
    _write_model_cache(directory / "models", models)
    (directory / "shared").mkdir()
    mounts = {
        "shared": directory / "shared",
        "models": directory / "models",
        "wheelhouse": WHEELHOUSE,
        "libraries": Path(yaml.__file__).parents[1],
    }
    with ExitStack() as stack:
        machines = {}
        for name in ADDRESSES:
            machines[name] = Machine(name, directory / name, mounts)
            stack.callback(machines[name].power_off)
        launcher, *nodes = machines.values()
        launcher.run(
            f"ip link add name bridge0 type bridge; ip address add {launcher.address}/24 dev bridge0; "
            "ip link set dev bridge0 up; ssh-keygen -q -t ed25519 -N '' -f .ssh/knntune"
        )
        for node in nodes:
            node.connect_to(launcher)
        for machine in machines.values():
            assert machine.run("ip route show default; ip -6 route show default") == ""
        _copy_checkout(launcher.home / "checkout")
        launcher.run("bash checkout/cluster-setup.sh")
        yield SimpleNamespace(**machines)
