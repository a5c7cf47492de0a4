"""A whole search, ours and the stock stack's, with the same four configurations, steps and evaluations."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from .workloads import get_corpus_path

GRID = {"k": [2, 8], "lora_rank": [16, 32]}
TRIAL_COUNT = 4
STEP_COUNTS = {"warmup_steps": 12, "max_steps": 25, "eval_every": 25}
"""The `semeval` preset also evaluates every 25 steps, in trials six times as long."""


def record_event(directory, event):
    with Path(directory, f"events-{os.getpid()}").open("a") as file:
        print(event, time.time(), file=file)


def build_space(fixed):
    return {
        "task": "relation",
        "data": {"path": get_corpus_path("semeval2010"), "fraction": 0.05, "test_size": 1},
        "fixed": fixed,
        "search": GRID,
        "budget": {"trials": TRIAL_COUNT, "policy": "random", "confirm": False},
    }


def instrument_trainable(trainable, directory):
    """Returns a subclass of `trainable` that records the start of each interval and the end of each trial."""

    class InstrumentedTrainable(trainable):
        def step(self):
            from knntune.trainables.trainer import Trainer

            advance, reports = Trainer.advance, []

            def record_and_advance(trainer):
                record_event(directory, "start")
                reports.append(advance(trainer))
                return reports[0]

            with patch.object(Trainer, "advance", record_and_advance):
                result = super().step()
            if reports and reports[0].finished:
                record_event(directory, "end")
            return result

    return InstrumentedTrainable


def run_ours(directory, fixed):
    """Runs the `search` command, as users do."""
    from knntune.cli.main import main
    from knntune.search.backends.ray_backend import RayBackend

    def load_trainable(backend):
        from knntune.trainables.trainable import Trainable

        return instrument_trainable(Trainable, directory)

    (file := Path(directory, "space.yaml")).write_text(json.dumps(build_space(fixed)))
    sys.argv[1:] = ["search", str(file), "--out", f"{directory}/run", "--address", "local"]
    with patch.object(RayBackend, "load_trainable", load_trainable):
        main()


def run_stock(directory, fixed):
    from knntune.search.backends.ray_connection import connect_to_ray
    from knntune.search.dataset_cache import DatasetCache
    from knntune.spaces.loader import load_space
    from knntune.spaces.relation import RelationSettings

    dataset = DatasetCache.from_space(load_space(build_space(fixed))).get_dataset(0.05)
    with connect_to_ray("local"):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        class StockTrainable(tune.Trainable):
            def setup(self, config, dataset):
                self.dataset = dataset
                self.reset_config(config)

            def reset_config(self, config):
                from knntune.trainables.trainer import Trainer

                from .baselines import select_side

                with select_side("stock"):
                    self.trainer = Trainer("relation", RelationSettings(**fixed | config), self.dataset)
                return True

            def step(self):
                from .baselines import select_side

                with select_side("stock"):
                    report = self.trainer.advance()
                return {"f": 0.0, **report.metrics, "done": report.finished}

            def save_checkpoint(self, checkpoint_directory):
                self.trainer.save(Path(checkpoint_directory, "state"))

        points = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
        tune.Tuner(
            tune.with_parameters(instrument_trainable(StockTrainable, directory), dataset=dataset),
            param_space={name: tune.choice(values) for name, values in GRID.items()},
            tune_config=tune.TuneConfig(
                "max",
                "f",
                OptunaSearch(points_to_evaluate=points),
                num_samples=TRIAL_COUNT,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=directory,
                verbose=0,
                callbacks=[MLflowLoggerCallback(f"sqlite:///{directory}/mlflow.db", experiment_name="stock")],
                checkpoint_config=tune.CheckpointConfig(num_to_keep=1, checkpoint_frequency=1),
            ),
        ).fit()


def measure_side(side, fixed):
    """Times the search of `side`, "ours" or "stock", from the start of a new process to its exit."""
    with TemporaryDirectory() as directory:
        script = f"import sys, {__name__} as module; module.run_{side}(sys.argv[1], {fixed!r})"
        start_time, environment = time.time(), os.environ | {"PYTHONPATH": str(Path.cwd())}
        command = [sys.executable, "-c", script, directory]
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment, cwd=directory)
        seconds = time.time() - start_time
        logs = [
            [line.split() for line in file.read_text().splitlines()]
            for file in Path(directory).glob("events-*")
        ]
    if sum(event == "end" for log in logs for event, _ in log) != TRIAL_COUNT:
        raise RuntimeError(f"{side}: not every trial finished: {json.dumps(logs)}")
    gaps = [
        float(next_time) - float(event_time)
        for log in logs
        for (event, event_time), (_, next_time) in itertools.pairwise(log)
        if event == "end"
    ]
    return {
        f"{side}_s": seconds,
        f"{side}_start_up_s": min(float(log[0][1]) for log in logs) - start_time,
        f"{side}_between_trials_s": max(gaps, default=None),
    }


def compare_searches(settings):
    result = measure_side("ours", settings | STEP_COUNTS) | measure_side("stock", settings | STEP_COUNTS)
    return result | {"vs_stock": result["stock_s"] / result["ours_s"]}
