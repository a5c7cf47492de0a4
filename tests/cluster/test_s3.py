"""`--storage s3://…` against a real server."""

import shutil
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import quote

import psutil
import pytest

from knntune import operations as api
from knntune.results.selection import select_best_trial
from knntune.results.trial_store import open_run
from knntune.spaces.errors import InputError
from knntune.trainables.storage import Storage


@pytest.fixture(scope="module")
def finished_search(s3, space, tmp_path_factory):
    """A finished search whose run directory has been moved."""
    directory = tmp_path_factory.mktemp("s3")
    command = [
        "search",
        space,
        "--out",
        directory / "a",
        "--trials",
        "2",
        "--storage",
        s3.build_uri("runs/a"),
    ]
    result = subprocess.run([sys.executable, "-m", "knntune", *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(
        run=open_run(shutil.move(directory / "a", directory / "lost")), output=result.stdout + result.stderr
    )


def export_weights(run, to):
    api.export(run, to)
    return {path.name: path.read_bytes() for path in to.rglob("*.safetensors")}


def test_server_listens_only_on_loopback(s3):
    sockets = psutil.Process(s3.pid).net_connections()
    assert {
        address.ip for connection in sockets for address in (connection.laddr, connection.raddr) if address
    } == {"127.0.0.1"}


def test_storage_accepts_escaped_and_unescaped_secret(s3):
    escaped = s3.build_uri("runs/x", f"{s3.key}:{quote(s3.secret, safe='')}@")
    assert Storage(escaped).name == Storage(s3.build_uri("runs/x")).name == s3.build_uri("runs/x", "")


@pytest.mark.parametrize(
    ("bucket", "secret", "cause"), [("runs", "wrong/secret", "ACCESS_DENIED"), ("nothing", None, "no bucket")]
)
def test_search_rejects_unusable_storage_before_starting(s3, space, tmp_path, bucket, secret, cause):
    secret = secret or s3.secret
    with pytest.raises(InputError, match=cause) as caught:
        api.run_search(space, tmp_path / "a", storage=s3.build_uri(f"{bucket}/b", f"{s3.key}:{secret}@"))
    assert (caught.value.parameter, caught.value.value) == ("storage", s3.build_uri(f"{bucket}/b", ""))
    assert "secret" not in str(caught.value)
    assert not (tmp_path / "a").exists()


def test_credentials_are_neither_stored_nor_printed(s3, finished_search):
    assert finished_search.run.manifest.storage == s3.build_uri("runs/a", "")
    with Storage(s3.build_uri("runs/a")).open_for_reading("") as stored:
        files = [
            path
            for directory in (stored, finished_search.run.directory)
            for path in directory.rglob("*")
            if path.is_file()
        ]
        contents = b"".join(path.read_bytes() for path in files) + finished_search.output.encode()
    assert {"record.db", "run.json", "mlflow.db"} <= {path.name for path in files}
    for text in (s3.key, s3.secret, quote(s3.secret, safe="")):
        assert text.encode() not in contents


def test_storage_keeps_only_latest_backup_and_best_model(s3, finished_search):
    storage = Storage(s3.build_uri("runs/a"))
    assert len(storage.list_names("record")) == 1
    best = select_best_trial(finished_search.run, 1.0)
    assert storage.list_names(f"trials/{best.number}") == [f"model{best.best_step}"]


def test_fetch_rebuilds_run(s3, finished_search, tmp_path):
    api.fetch(s3.build_uri("runs/a"), tmp_path / "a")
    run = open_run(tmp_path / "a")
    assert (run.trials, run.manifest) == (finished_search.run.trials, finished_search.run.manifest)
    assert run.read_predictions(select_best_trial(run, 1.0)).num_rows == 32
    assert (
        export_weights(run.directory, tmp_path / "new")
        == export_weights(finished_search.run.directory, tmp_path / "old")
        != {}
    )


def test_fetch_rejects_storage_without_run(s3, tmp_path):
    with pytest.raises(InputError, match="no run has kept its files there"):
        api.fetch(s3.build_uri("runs/empty"), tmp_path / "a")
    assert list(tmp_path.iterdir()) == []


def test_search_resumes_from_storage_backup(s3, finished_search, space, tmp_path, monkeypatch):
    """On a copy, and with credentials from the environment, as on a node."""
    with (
        Storage(s3.build_uri("runs/a")).open_for_reading("") as stored,
        Storage(s3.build_uri("runs/copy")).open_for_writing("") as copy,
    ):
        shutil.copytree(stored, copy, dirs_exist_ok=True)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.secret)
    api.run_search(space, tmp_path / "a", trials=3, storage=s3.build_uri("runs/copy", ""))
    run = open_run(tmp_path / "a")
    assert run.manifest.id == finished_search.run.manifest.id
    assert len(run.trials) == 3
    for before, after in zip(finished_search.run.trials, run.trials, strict=False):
        assert after.curve[: len(before.curve)] == before.curve
    assert export_weights(run.directory, tmp_path / "best")


def test_storage_writes_reads_and_deletes_directories(s3, tmp_path):
    storage = Storage(s3.build_uri("runs/plain/"))
    for key in ("trials/1/model3", "trials/10/model3"):
        with storage.open_for_writing(key) as directory:
            (directory / "inner").mkdir()
            (directory / "inner/weights").write_text(key)
    storage.delete("trials/1")
    storage.delete("trials/2")
    assert (storage.list_names("trials"), storage.list_names("trials/1")) == (["10"], [])
    with storage.open_for_reading("trials/10/model3") as directory:
        assert (directory / "inner/weights").read_text() == "trials/10/model3"
    with pytest.raises(OSError):
        storage.download("trials/1/model3", tmp_path / "gone")
    assert not (tmp_path / "gone").exists()
