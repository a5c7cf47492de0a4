"""Measures the cluster size that one driver can serve, with real components and sleeping trials.

python -m benchmarks.driver [--only busy|growth]
"""

import argparse
import json
import logging
import random
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil

from knntune.search.backends.ray_backend import RayBackend
from knntune.search.backends.ray_connection import connect_to_ray
from knntune.search.runner import ExecutionOptions, run_search
from knntune.spaces.loader import load_space
from knntune.trainables.job import Report, StoreResult
from tests import tiny

EVALUATION_COUNT = 6


def create_sleeping_trainable(interval_seconds, slot_count):
    """Returns a trainable that sleeps for each interval, and confirms each request without writing."""
    from knntune.trainables.trainable import Trainable

    class SleepingTrainable(Trainable):
        def reset_config(self, new_config):
            self.current_step = new_config["job"].step or 0
            return super().reset_config(new_config)

        def _execute(self, request):
            if request:
                return StoreResult(0.0)
            job = self.worker.job
            rng = random.Random(job.trial_number * 100 + self.current_step)
            # The first trials start together, so a shorter first interval spreads their reports.
            is_first_interval = job.trial_number < slot_count and not self.current_step
            seconds = interval_seconds * (rng.random() if is_first_interval else 1)
            time.sleep(seconds)
            self.current_step += 1
            score = 0.8 - abs(job.settings["k"] - 5) / 50 - 0.3 / self.current_step + rng.gauss(0, 0.02)
            metrics = {"loss": 1.0, "precision": score, "recall": score, "f": score}
            return Report(self.current_step, seconds, metrics, True, self.current_step == EVALUATION_COUNT)

    return SleepingTrainable


def run_search_until(should_stop, slot_count, interval_seconds):
    """Runs a search on `slot_count` slots until `should_stop(run)` returns true."""

    def on_progress(run, remaining_seconds):
        if should_stop(run):
            raise KeyboardInterrupt

    with (
        TemporaryDirectory() as directory,
        connect_to_ray("local", num_cpus=slot_count),
        suppress(KeyboardInterrupt),
    ):
        models = {"generator": "google/flan-t5-small", "retriever": "sentence-transformers/all-MiniLM-L6-v2"}
        space = {
            "task": "relation",
            "data": str(tiny.write_corpus(Path(directory, "corpus"))),
            "fixed": models | {"max_steps": EVALUATION_COUNT, "eval_every": 1},
            "resources": {"cpu": 1},
            "budget": {"trials": 5000},
        }
        trainable = create_sleeping_trainable(interval_seconds, slot_count)
        options = ExecutionOptions(on_progress=on_progress)
        with patch.object(RayBackend, "load_trainable", return_value=trainable):
            run_search(load_space(space), Path(directory, "run"), options)


def measure_utilization(slot_count=64, interval_seconds=30.0, window_seconds=150.0):
    """Returns the fraction of slot time spent in trials, in a window from when every slot has reported."""
    intervals, start_time = {}, None

    def record_intervals(run):
        nonlocal start_time
        for trial in run.trials:
            if trial.curve:
                key = trial.number, len(trial.curve)
                intervals.setdefault(key, (trial.update_time - trial.curve[-1]["seconds"], trial.update_time))
        if start_time is None and sum(bool(trial.curve) for trial in run.trials[:slot_count]) == slot_count:
            start_time = time.time()
        return start_time is not None and time.time() > start_time + window_seconds + interval_seconds + 5

    run_search_until(record_intervals, slot_count, interval_seconds)
    end_time = start_time + window_seconds
    busy_seconds = sum(
        max(0, min(end_time, end) - max(start_time, start)) for start, end in intervals.values()
    )
    utilization = busy_seconds / (slot_count * window_seconds)
    return {"slots": slot_count, "seconds_between_reports": interval_seconds, "busy": utilization}


def measure_growth(trial_counts=(100, 500, 1000, 2000)):
    """Returns the driver's CPU time, including MLflow's thread, and its memory, when trials take no time."""
    rows, previous = [], {}

    def record_costs(run):
        report_count = sum(len(trial.curve) for trial in run.trials)
        current = {"trial": len(run.trials), "report": report_count, "cpu": time.process_time()}
        if not previous and current["trial"] >= 20:
            previous.update(current)
        if current["trial"] >= trial_counts[len(rows)]:
            cpu_ms = (current["cpu"] - previous["cpu"]) * 1e3
            costs = {
                f"cpu_ms_per_{unit}": cpu_ms / (current[unit] - previous[unit])
                for unit in ("trial", "report")
            }
            rows.append(
                {
                    "trials": current["trial"],
                    **costs,
                    "memory_mib": psutil.Process().memory_info().rss / 2**20,
                }
            )
            previous.update(current)
        return len(rows) == len(trial_counts)

    run_search_until(record_costs, 4, 0.0)
    return rows


if __name__ == "__main__":
    measurements = {"busy": measure_utilization, "growth": measure_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measurements)
    only = parser.parse_args().only
    logging.getLogger("knntune.search.driver").setLevel(logging.WARNING)
    for name in [only] if only else measurements:
        print(json.dumps({name: measurements[name]()}), flush=True)
