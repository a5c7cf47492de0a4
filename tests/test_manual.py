"""The commands that the docs show. Those of cluster.md are run by the cluster test."""

import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import typer.main
from markdown_it import MarkdownIt

from knntune.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SERVERS = ("knntune ui", "mlflow models serve")
SHORTENING_OPTIONS = {
    "search": "--trials 2 --set max_steps=2 --set data.test_size=8",
    "study": "--seeds 1 --fractions 1 --variants full --set subset_size=24 --set max_steps=1",
}
"""Added to these commands. A later option wins."""


def read_code_blocks(page, language):
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [
        token.content for token in tokens if token.type in ("fence", "code_block") and token.info in language
    ]


def read_commands(page):
    lines = "".join(read_code_blocks(page, ("", "sh"))).replace("\\\n", " ").splitlines()
    stripped_lines = (re.sub(r"\s+#.*", "", line).strip() for line in lines)
    return [line for line in stripped_lines if line.startswith(("knntune ", "mlflow ", "curl ", "echo "))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_commands_parse_and_links_resolve(page):
    cli_commands = typer.main.get_command(app).commands
    for line in read_commands(page):
        program, name, *arguments = shlex.split(line)
        if program == "knntune":
            cli_commands[name].make_context(name, arguments)
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_settings_tables_are_current():
    generator = runpy.run_path(ROOT / "docs" / "settings.py")
    assert generator["PAGE"].read_text("utf-8") == generator["render_page"](), "run `make docs`"


@contextmanager
def run_server(line, ready_pattern, **options):
    with (log := options["cwd"] / "server.log").open("w") as output:
        server = subprocess.Popen(line, stdout=output, stderr=output, start_new_session=True, **options)
    try:
        while not re.search(ready_pattern, log.read_text()):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def run_commands(lines, directory):
    """Runs `lines` in `directory`, and returns the output of each command by its name."""
    path, outputs = f"{Path(sys.executable).parent}:{os.environ['PATH']}", {}
    options = {"shell": True, "cwd": directory, "env": os.environ | {"PATH": path, "NO_PROXY": "localhost"}}
    with ExitStack() as servers:
        for line in lines:
            if line.startswith(SERVERS):
                servers.enter_context(run_server(line, "MLflow is at|Uvicorn running", **options))
                continue
            extra_options = SHORTENING_OPTIONS.get(line.split()[1], "")
            result = subprocess.run(
                f"{line} {extra_options}", capture_output=True, text=True, check=False, **options
            )
            assert result.returncode == 0, (line, result.stderr)
            outputs[" ".join(line.split()[:2])] = result.stdout
    return outputs


@pytest.mark.manual
def test_data_search_and_study_commands_succeed(space, corpus, tmp_path):
    shutil.copy(space, tmp_path)
    shutil.copy(corpus / "test.jsonl", tmp_path / "new.jsonl")
    for name in ("corpus", "my-corpus"):
        shutil.copytree(corpus, tmp_path / name)
    pages = (ROOT / "docs" / f"{name}.md" for name in ("data", "searching", "studies"))
    outputs = run_commands([line for page in pages for line in read_commands(page)], tmp_path)
    assert '"neighbours"' in outputs["knntune predict"]
    assert '"neighbours"' in outputs["curl localhost:5001/invocations"]
    assert (tmp_path / outputs["knntune report"].strip()).exists()


@pytest.mark.manual
def test_pairs_commands_succeed(tmp_path):
    """The page's further commands need a catalogue of the user's, and the references service."""
    assert (
        '"neighbours"'
        in run_commands(read_commands(ROOT / "docs" / "pairs.md")[:4], tmp_path)["knntune predict"]
    )


@pytest.mark.manual
def test_api_example_predicts(tmp_path):
    (script,) = read_code_blocks(ROOT / "docs" / "api.md", ("python",))
    assert "'neighbours'" in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
