"""Writes the scenario archive of a stored format.

Usage: python -m tests.stored.write_scenarios tests/stored/scenarios-N.zip

The archive holds searches with a resumable checkpoint, a study and exports of the pairs task.
`expected.json` holds the results that the writing version computed from them.
"""

import json
import os
import shutil
import sys
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests import tiny
from tests.stored.write import REVISION

COMMON_SETTINGS = {"device": "cpu", "precision": "fp32", "dropout": 0.0, "eval_every": 3, "lora_rank": 2}
RELATION_SPACE = {
    "task": "relation",
    "data": {"path": "corpus"},
    "fixed": COMMON_SETTINGS
    | {"generator": "tiny/t5", "retriever": "tiny/bert", "max_steps": 9, "warmup_steps": 6}
    | {"batch_size": 8, "subset_size": 8},
    "search": {"k": {"low": 1, "high": 4}},
    "budget": {"trials": 1},
}
PAIRS_SPACE = {
    "task": "pairs",
    "data": {"path": "records.jsonl"},
    "fixed": COMMON_SETTINGS
    | {"encoder": "tiny/bert", "tuning": "lora", "max_steps": 9, "batch_size": 12, "reference_rank": 8}
    | {"learning_rate": 1e-3, "head_dropout": 0.0},
    "search": {"ridge": [1.0, 2.0]},
    "budget": {"trials": 1},
}
PAIRS_EXPORTS = {
    "pairs-frozen": {"tuning": "frozen"},
    "pairs-lora": {},
    "pairs-full": {"tuning": "full"},
    "pairs-cross": {"architecture": "cross-encoder"},
}
PAIRS_QUERIES = [{"name": "fresh", "text": "elm works saw far"}, {"name": "n3", "text": "fenn gale ago"}]
STUDY_OPTIONS = {"fractions": [0.5], "variants": ["full", "no-retriever"], "seeds": 1}


def write_inputs():
    from tests.pairs.tiny_corpus import create_records

    for name, write_model in (("t5", tiny.write_generator), ("bert", tiny.write_retriever)):
        model_directory = Path("hub", f"models--tiny--{name}")
        write_model(model_directory / "snapshots" / REVISION)
        (model_directory / "refs").mkdir()
        (model_directory / "refs" / "main").write_text(REVISION)
    tiny.write_corpus(Path("corpus"))
    for name, rows in (("records.jsonl", create_records()), ("queries.jsonl", PAIRS_QUERIES)):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name, space in (("relation.yaml", RELATION_SPACE), ("pairs.yaml", PAIRS_SPACE)):
        Path(name).write_text(json.dumps(space, indent=1))


def write_interrupted_search(space, run_directory):
    """Interrupts the search as soon as its first checkpoint is in the trial store."""
    import knntune
    from knntune.search.checkpoint_manager import CheckpointManager
    from knntune.search.driver import Driver

    on_worker_result = Driver.on_worker_result

    def request_checkpoint(driver, trial_number, result, *arguments):
        result = replace(result, checkpoint_due=True) if hasattr(result, "checkpoint_due") else result
        return on_worker_result(driver, trial_number, result, *arguments)

    with (
        patch.object(Driver, "on_worker_result", request_checkpoint),
        patch.object(CheckpointManager, "on_trial_committed", side_effect=KeyboardInterrupt),
        suppress(KeyboardInterrupt),
    ):
        knntune.run_search(space, run_directory)


def write_scenarios():
    import knntune
    from knntune.results.trial_store import open_run
    from knntune.search.backends.ray_connection import connect_to_ray

    write_inputs()
    expected = {"curves": {}, "predictions": {}}
    with connect_to_ray():
        for task in ("relation", "pairs"):
            knntune.run_search(f"{task}.yaml", f"{task}-uninterrupted")
            expected["curves"][task] = open_run(f"{task}-uninterrupted").trials[0].curve
            shutil.rmtree(f"{task}-uninterrupted")
            knntune.run_search(f"{task}.yaml", f"{task}-paused", hours=1e-6)
        expected["study"] = knntune.run_study("relation.yaml", "study", **STUDY_OPTIONS)
        del expected["study"]["tracking_uri"]
        write_interrupted_search("relation.yaml", "relation-warmup")
    for name, settings in PAIRS_EXPORTS.items():
        knntune.train("pairs.yaml", name, settings=settings)
        expected["predictions"][name] = knntune.load_model(name).predict("queries.jsonl")
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    # The MLflow store holds absolute paths, and knntune rebuilds it from the trial store.
    for path in list(Path().glob("*/mlartifacts")):
        shutil.rmtree(path)
    for path in list(Path().glob("*/mlflow.db*")):
        path.unlink()


def make_paths_relative(directory):
    for file in [*directory.glob("*/run.json"), *directory.glob("*/config.yaml")]:
        file.write_text(file.read_text().replace(f"{directory.resolve()}/", ""))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve().with_suffix("")
    with TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        os.environ.update(HF_HUB_CACHE=f"{temporary_directory}/hub", HF_HUB_OFFLINE="1")
        write_scenarios()
        make_paths_relative(Path(temporary_directory))
        shutil.make_archive(str(archive), "zip", temporary_directory)
