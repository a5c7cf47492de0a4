"""Each command, and the API call under it, on a small and a large input.

    python -m benchmarks.commands MODEL [--only runs|data|models]

MODEL is an export of the demo. A command is timed from the start of its process to its end. A call is
timed in this process, with its imports done. Searches are timed by benchmarks.speed and benchmarks.driver.
"""

import argparse
import json
import logging
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import knntune
from tests.results.runs import make_search

COMMAND = [sys.executable, "-P", "-m", "knntune"]
MAX_REPEATED_SECONDS = 60
"""A command that takes longer is nearly all its call, which is then not timed again."""


def measure_command(*arguments, stop_text=None, expected_code=0):
    """Returns seconds and peak memory. The command is terminated at the first line with `stop_text`."""
    start_time = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        peak, last_line = PeakMemory(process.pid), ""
        for last_line in process.stdout:
            peak.update()
            if stop_text and stop_text in last_line:
                break
        seconds = time.perf_counter() - start_time
        if stop_text:
            process.terminate()
    if process.returncode != expected_code:
        raise RuntimeError(f"{arguments}: {last_line}")
    return {"command_s": seconds, "peak_mib": peak.mib}


class PeakMemory:
    """A child's own high-water mark. `getrusage` would count this process's memory at the fork."""

    def __init__(self, pid):
        self.file, self.mib = Path(f"/proc/{pid}/status"), None

    def update(self):
        with suppress(OSError, IndexError):
            self.mib = int(self.file.read_text().split("VmHWM:")[1].split()[0]) / 1024


def print_measurement(name, size, measurement, call=None):
    if call and measurement["command_s"] < MAX_REPEATED_SECONDS:
        start_time = time.perf_counter()
        call()
        measurement["call_s"] = time.perf_counter() - start_time
    rounded = {key: value and round(value, 2) for key, value in measurement.items()}
    print(json.dumps({"name": name, "size": size, **rounded}), flush=True)


def measure_runs(directory, model):
    """On runs with synthetic curves and no weights."""
    print_measurement("--help", None, measure_command("--help"))
    (space := directory / "space.yaml").write_text("task: relation\ndata: x\nfixed: {kk: 3}\n")
    print_measurement(
        "an invalid space",
        None,
        measure_command("search", space, "--out", directory / "refused", expected_code=2),
    )
    knntune.report(make_search(directory / "imports", trials=12).directory)
    for trials in (10, 2000):
        run = make_search(directory / f"run{trials}", trials=trials - 2).directory
        print_measurement("status", trials, measure_command("status", run), partial(knntune.status, run))
        print_measurement("report", trials, measure_command("report", run), partial(knntune.report, run))
        export = partial(knntune.export, run, run / "called", config_only=True)
        print_measurement(
            "export", trials, measure_command("export", run, "--to", run / "best", "--config-only"), export
        )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    for name in ("ui, which must rebuild the MLflow store", "ui"):
        print_measurement(
            name, 10, measure_command("ui", directory / "run10", "--port", port, stop_text="MLflow is at")
        )


def write_sentences(directory, count):
    lines = (files("knntune.spaces") / "presets/demo/train.jsonl").read_text("utf-8").splitlines()
    (file := directory / f"{count}.jsonl").write_text("\n".join(islice(cycle(lines), count)), "utf-8")
    return file


def measure_data(directory, model):
    knntune.read_data(write_sentences(directory, 100)).summary()
    for count in (100, 10_000):
        file = write_sentences(directory, count)
        print_measurement(
            "data", count, measure_command("data", file), lambda file=file: knntune.read_data(file).summary()
        )


def measure_models(directory, model):
    predictor = knntune.load_model(model)
    predictor.predict(write_sentences(directory, 2))
    for name, count in (("predict", 1), ("evaluate", 100), ("predict", 1000), ("predict", 10_000)):
        file = write_sentences(directory, count)
        print_measurement(
            name, count, measure_command(name, model, file), partial(getattr(predictor, name), file)
        )


def main():
    measurements = {"runs": measure_runs, "data": measure_data, "models": measure_models}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--only", choices=measurements)
    args = parser.parse_args()
    logging.getLogger("knntune").setLevel(logging.WARNING)
    with TemporaryDirectory() as directory:
        for name in [args.only] if args.only else measurements:
            measurements[name](Path(directory), args.model)


if __name__ == "__main__":
    main()
