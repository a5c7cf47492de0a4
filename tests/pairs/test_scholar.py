"""Tests the client against a loopback server that paginates, throttles and withholds like the Graph API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
import typer
from typer.testing import CliRunner

from knntune.cli.main import references
from knntune.spaces.errors import InputError, RunError
from knntune.spaces.pairs import PairsData
from knntune.trainables.pairs import task
from knntune.trainables.pairs.papers import Paper
from knntune.trainables.pairs.semantic_scholar import API_KEY_VARIABLE, SemanticScholarClient
from tests.pairs.tiny_corpus import write_records

KEY = "made-up-key"
REFERENCE_LISTS = {
    "ARXIV:2101.00001": [f"p{index}" for index in range(2300)],
    "DOI:10.1000/a#b": ["p1", None],
    "DOI:10.1000/withheld": None,
    "owls": ["q", None],
}
PAPERS = {
    "long": {"title": "Long", "url": "https://arxiv.org/abs/2101.00001v2"},
    "duplicate": {"title": "Long", "url": "https://arxiv.org/abs/2101.00001v1"},
    "doi": "10.1000/a#b",
    "withheld": "10.1000/withheld",
    "titled": {"title": "Counting owls.", "url": "https://arxiv.org/abs/2101.99999"},
    "near": "Counting voles",
    "lost": "Nothing like it",
    "orphan": None,
}


class GraphApi(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_paths.append(self.path)
        status, body = (
            self.server.queued_responses.pop(0) if self.server.queued_responses else None
        ) or self.build_response()
        self.send_response(status)
        if status == 503:
            self.send_header("Retry-After", "30")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def build_response(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path).removeprefix("/graph/v1/paper/"), dict(parse_qsl(url.query))
        if self.headers["x-api-key"] != KEY:
            return 403, {}
        if path == "search/match":
            is_match = query["query"].startswith("Counting")
            return (200, {"data": [{"paperId": "owls", "title": "Counting Owls"}]}) if is_match else (404, {})
        if (paper := path.removesuffix("/references")) not in REFERENCE_LISTS:
            return 404, {}
        if REFERENCE_LISTS[paper] is None:
            return 200, {"data": None}
        start, end = int(query["offset"]), int(query["offset"]) + int(query["limit"])
        if end - start > 1000 or query["fields"] != "intents":
            return 400, {}
        data = [
            {"citedPaper": {"paperId": paper_id}, "intents": ["background"]}
            for paper_id in REFERENCE_LISTS[paper][start:end]
        ]
        return 200, {"data": data} | ({"next": end} if end < len(REFERENCE_LISTS[paper]) else {})

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(API_KEY_VARIABLE, KEY)
    with HTTPServer(("127.0.0.1", 0), GraphApi) as server:
        server.request_paths, server.queued_responses, server.url = (
            [],
            [],
            f"http://127.0.0.1:{server.server_port}/graph/v1",
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_command(server, tmp_path):
    write_records(
        tmp_path / "records.jsonl", [{"id": name, "name": name, "paper": PAPERS[name]} for name in PAPERS]
    )
    app = typer.Typer()
    app.command()(references)
    arguments = [str(tmp_path), "--url", server.url, "--interval", "0"]
    return lambda *extra_arguments: CliRunner().invoke(
        app, [*arguments, *extra_arguments], catch_exceptions=False
    )


def test_fetched_references_label_records(run_command, server, tmp_path):
    server.queued_responses = [None, (429, {}), (429, {})]
    result = run_command()
    assert "references of 4 of 8 records" in result.stdout
    assert "unknown, withheld: 1" in result.stdout
    assert "unknown, only another title was found: 1" in result.stdout
    assert KEY not in result.output + (tmp_path / "references.jsonl").read_text()
    assert sum("2101.00001" in path for path in server.request_paths) == 3 + 2
    corpus = task.read_corpus(PairsData(intent="background"), tmp_path)
    counts = {row["id"]: len(row["references"]) for row in corpus.rows() if row["references"] is not None}
    assert counts == {"long": 2300, "duplicate": 2300, "doi": 1, "titled": 1}


def test_fetch_resumes_after_failure_and_uses_cache(run_command, server, tmp_path):
    file = tmp_path / "references.jsonl"
    server.queued_responses = [None] * 3 + [(500, {})] * 8
    with pytest.raises(RunError, match=r"HTTP 500.*rerun the command"):
        run_command()
    with file.open("a") as stream:
        stream.write('{"id": "doi", "refer')
    server.request_paths.clear()
    run_command()
    assert not any("2101.00001" in path for path in server.request_paths)
    assert [json.loads(line)["id"] for line in file.read_text().splitlines()] == list(PAPERS)
    server.request_paths.clear()
    assert "4 of 8" in run_command().stdout
    assert server.request_paths == []
    run_command("--retry")
    assert len(server.request_paths) == 3


def test_client_applies_interval_and_backoff(server, monkeypatch):
    monkeypatch.setattr("knntune.trainables.pairs.semantic_scholar.monotonic", lambda: 0.0)
    delays = []
    server.queued_responses = [(429, {}), (429, {}), (503, {})]
    assert (
        len(
            SemanticScholarClient(server.url, KEY, 1.0, delays.append).fetch_references(
                Paper.from_value("2101.00001")
            )
        )
        == 2300
    )
    assert delays == [0, 2, 4, 30, 1, 1]


@pytest.mark.parametrize("key", ["wrong-secret", "wrong\nsecret"])
def test_error_does_not_contain_api_key(run_command, monkeypatch, key):
    monkeypatch.setenv(API_KEY_VARIABLE, key)
    with pytest.raises(InputError, match=API_KEY_VARIABLE) as error_info:
        run_command()
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("body", ["a web page", {"data": [], "next": 0}, {"data": [7]}])
def test_invalid_response_is_not_stored(run_command, server, tmp_path, body):
    server.queued_responses = [(200, body)]
    with pytest.raises(RunError):
        run_command()
    assert (tmp_path / "references.jsonl").read_text() == ""


def test_fetch_does_not_overwrite_other_file(run_command, tmp_path):
    with pytest.raises(InputError, match="line 1: not a list of references"):
        run_command("--out", str(tmp_path / "records.jsonl"))


def test_client_error_names_url_parameter():
    with pytest.raises(InputError, match="starts with https://") as error_info:
        SemanticScholarClient("localhost/graph", None)
    assert (error_info.value.parameter, error_info.value.value) == ("url", "localhost/graph")
