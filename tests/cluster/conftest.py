import json
import random
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyarrow import fs

KEY, SECRET = "knntunetestkey", "not/a+real/secret"


def find_free_ports(count):
    """Returns `count` unused ports below the ephemeral range."""
    ports = []
    for port in random.SystemRandom().sample(range(20000, 32000), 100):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                ports.append(port)
    return ports[:count]


@pytest.fixture(scope="session")
def s3():
    """SeaweedFS on loopback. `.build_uri(path)` carries credentials, and `.build_uri(path, "")` does not."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH: `make s3-server test`")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    endpoint = f"127.0.0.1:{ports['s3.port']}"
    with tempfile.TemporaryDirectory() as directory:
        user = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        Path(directory, "s3.json").write_text(json.dumps({"identities": [user]}))
        options = ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.raftHashicorp": "true",  # it elects a lone master at once
            "master.electionTimeout": "1s",
            "volume.max": 20,
            "volume.minFreeSpace": 0,
            "filer.localSocket": f"{directory}/filer.sock",
            "s3": "true",
            "s3.config": f"{directory}/s3.json",
            "s3.localSocket": f"{directory}/s3.sock",
            "s3.port.iceberg": 0,
        }
        with (log := Path(directory, "log")).open("w") as output:
            command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
            server = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 300
            while not try_create_bucket(endpoint):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.3)

            def build_uri(path, credentials=f"{KEY}:{SECRET}@"):
                return f"s3://{credentials}{path}?endpoint_override={endpoint}&scheme=http&region=us-east-1"

            yield SimpleNamespace(build_uri=build_uri, key=KEY, secret=SECRET, pid=server.pid)
        finally:
            server.kill()
            server.wait()


def try_create_bucket(endpoint):
    options = {"endpoint_override": endpoint, "scheme": "http", "region": "us-east-1"}
    try:
        fs.S3FileSystem(access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **options).create_dir(
            "runs"
        )
    except OSError:
        return False
    return True
