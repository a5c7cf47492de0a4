"""Writes the archive of a new stored format: python -m tests.stored.write tests/stored/format-N.zip

It holds a run, its export, their corpus, and a model cache with the two tiny base models.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from tests import tiny

REVISION = "0" * 40


def run_command(directory, *arguments):
    """Runs a command in `directory`, with its model cache and no network, and returns what it printed."""
    environment = os.environ | {"HF_HUB_CACHE": str(directory / "hub"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-P", "-m", "knntune", *arguments]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


def write_archive(directory):
    for name, write_model in (("t5", tiny.write_generator), ("bert", tiny.write_retriever)):
        model_directory = directory / "hub" / f"models--tiny--{name}"
        write_model(model_directory / "snapshots" / REVISION)
        (model_directory / "refs").mkdir()
        (model_directory / "refs" / "main").write_text(REVISION)
    tiny.write_corpus(directory / "corpus")
    tiny.write_space(
        directory / "space.yaml", SimpleNamespace(generator="tiny/t5", retriever="tiny/bert"), "corpus"
    )
    run_command(directory, "search", "space.yaml", "--out", "run", "--trials", "2", "--set", "precision=fp32")
    run_command(directory, "export", "run", "--to", "best")
    (directory / "status.json").write_text(run_command(directory, "status", "run", "--json"))
    (directory / "predictions.jsonl").write_text(
        run_command(directory, "predict", "best", "corpus/test.jsonl")
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        write_archive(Path(temporary_directory))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", temporary_directory)
