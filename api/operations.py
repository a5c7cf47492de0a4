"""The Python API. Each function imports what it needs when it is called, so importing this module is cheap.

These parameters have the same meaning in every function:

- `space`: a preset's name, a space file, or a dictionary with the contents of one.
- `data`: a path, or a data set in memory. It replaces the space's `data.path`.
- `settings`: overrides of the space, such as `{"k": 5, "data.fraction": 0.05}`.
- `trials`, `hours`: overrides of the space's budget.
- `address`: the Ray cluster to join. By default the current one, or else a private Ray.
- `storage`: a shared directory or S3 URI for checkpoints. By default the run directory.
- `tracking_uri`: an MLflow server. By default a store in the run directory.
- `watch`: called about once a second with the run's status and an estimate of the remaining seconds.

Every function raises `InputError` for invalid input. Those that train raise `RunError` if the run fails.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .results.types import PlanResult, ReferencesResult, RunStatus, TableResult, TrainResult
from .spaces.errors import InputError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from .search.dataset_cache import DatasetCache
    from .search.runner import ExecutionOptions
    from .spaces.loader import SpaceSource
    from .spaces.space import Space
    from .trainables.predictor import Predictor
    from .trainables.task import Corpus

Directory = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None
ProgressCallback = Callable[[RunStatus, float | None], None]
GRAPH_API_URL = "https://api.semanticscholar.org/graph/v1"


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the CLI's live table replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


_package_logger = logging.getLogger("knntune")
_package_logger.addHandler(_StderrHandler())
_package_logger.setLevel(logging.INFO)
_package_logger.propagate = False


def _merge_overrides(settings: Overrides, data: object, others: Mapping[str, Any]) -> dict[str, Any]:
    values = {**others, "data.path": data if isinstance(data, str | os.PathLike) else None}
    return dict(settings or {}) | {name: value for name, value in values.items() if value is not None}


def _get_in_memory_data(data: object) -> object:
    return None if isinstance(data, str | os.PathLike) else data


def _load_space(
    source: SpaceSource,
    data: object,
    settings: Overrides,
    trials: int | None = None,
    hours: float | None = None,
) -> Space:
    from .spaces.loader import load_space

    return load_space(
        source, _merge_overrides(settings, data, {"budget.trials": trials, "budget.hours": hours})
    )


def _read_datasets(space: Space, data: object) -> DatasetCache:
    from .search.dataset_cache import DatasetCache

    return DatasetCache.from_space(space, _get_in_memory_data(data))


def _build_options(
    address: str | None,
    storage: str | None,
    tracking_uri: str | None,
    watch: ProgressCallback | None,
    start_time: float,
) -> ExecutionOptions:
    from .results.status import build_status
    from .search.runner import ExecutionOptions

    on_progress = (lambda run, seconds: watch(build_status(run), seconds)) if watch else None
    return ExecutionOptions(address, storage, tracking_uri, on_progress, start_time)


def run_search(
    space: SpaceSource,
    out: Directory,
    *,
    data: object = None,
    settings: Overrides = None,
    trials: int | None = None,
    hours: float | None = None,
    warm_start: Directory | None = None,
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    watch: ProgressCallback | None = None,
) -> RunStatus:
    """Runs a search in the directory `out`, or resumes or extends the one there, and returns its status.

    Args:
        warm_start: The directory of an earlier search to learn from.
    """
    start_time = time.monotonic()
    loaded_space = _load_space(space, data, settings, trials, hours)
    from .search import runner

    options = _build_options(address, storage, tracking_uri, watch, start_time)
    prior_directory = Path(warm_start) if warm_start else None
    runner.run_search(loaded_space, Path(out), options, _get_in_memory_data(data), prior_directory)
    return status(out)


def run_study(
    source: SpaceSource,
    out: Directory,
    *,
    data: object = None,
    settings: Overrides = None,
    fractions: Sequence[float | str] | None = None,
    variants: Sequence[str] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    watch: ProgressCallback | None = None,
) -> RunStatus:
    """Runs fractions × variants × seeds in the directory `out`, or resumes or extends the study there.

    Args:
        source: A finished search, whose winner is studied, or a space, whose defaults are.
        fractions: The fractions of the training split.
        variants: By default the task's ablations.
        sweep: Values to try for the first variant, by setting.
        seeds: The number of replicates of each cell.
    """
    start_time = time.monotonic()
    from .search import runner
    from .search.experiments.study_design import load_study_source

    overrides = _merge_overrides(settings, data, {"data.fraction": list(fractions) if fractions else None})
    space, winning_params = load_study_source(source, overrides)
    runner.run_study(
        space,
        Path(out),
        _build_options(address, storage, tracking_uri, watch, start_time),
        _get_in_memory_data(data),
        winning_params=winning_params,
        has_fractions="data.fraction" in overrides,
        variants=variants,
        sweep=sweep or {},
        seed_count=seeds,
    )
    return status(out)


def train(
    space: SpaceSource, out: Directory, *, data: object = None, settings: Overrides = None
) -> TrainResult:
    """Trains the space's defaults in this process, writes the model to `out`, and returns its scores."""
    datasets = _read_datasets(_load_space(space, data, settings), data)
    from .search.single_trial import train_single_trial

    return train_single_trial(datasets, Path(out))


def plan(
    space: SpaceSource,
    *,
    data: object = None,
    settings: Overrides = None,
    trials: int | None = None,
    hours: float | None = None,
    price: float | None = None,
    address: str | None = None,
    storage: str | None = None,
) -> PlanResult:
    """Times a few steps where the trials would run, and estimates the search. `price` is per GPU hour."""
    datasets = _read_datasets(_load_space(space, data, settings, trials, hours), data)
    from .search.plan import plan_search

    return plan_search(datasets, address, storage, price)


def status(run: Directory) -> RunStatus:
    """Returns the trials and the best trial of the search or study in the directory `run`."""
    from .results.status import build_status
    from .results.trial_store import open_run

    return build_status(open_run(run))


def build_tables(run: Directory) -> list[TableResult]:
    """Returns the tables of the study in the directory `run`, with their confidence intervals, as text."""
    from .results.tables import build_study_tables
    from .results.trial_store import open_run

    return [
        {
            "title": table.title,
            "columns": table.columns,
            "rows": [[str(field) for field in row] for row in table.rows],
            "note": table.note,
        }
        for table in build_study_tables(open_run(run))
    ]


def export(
    run: Directory, to: Directory, *, fraction: float | None = None, top: int = 1, config_only: bool = False
) -> list[int]:
    """Writes the best trial of `run` to the new directory `to`, and returns the exported trial numbers.

    Args:
        fraction: Required if the run has several.
        top: The number of configurations. Above 1, each gets a numbered subdirectory.
        config_only: Omits the weights.
    """
    from .results.export import export_trials
    from .results.trial_store import open_run

    return [trial.number for trial in export_trials(open_run(run), Path(to), fraction, top, config_only)]


def report(run: Directory) -> Path:
    """Writes the report and its tables into the directory `run`, and returns the path of the page."""
    from .results.report.page import write_report
    from .results.trial_store import open_run

    return write_report(open_run(run), Path(run, "report"))


def fetch(storage: str, out: Directory) -> RunStatus:
    """Rebuilds a lost run directory in `out` from the run's `storage`, and returns its status."""
    from .search.backups import fetch_run

    fetch_run(storage, Path(out))
    return status(out)


def ui(run: Directory, port: int = 5000) -> AbstractContextManager[str]:
    """Serves MLflow's UI for `run` on the loopback `port` during a `with` block, which gets its URL."""
    from .results.tracking.server import serve_ui
    from .results.trial_store import open_run

    return serve_ui(open_run(run), port)


def load_model(folder: Directory, device: str = "auto") -> Predictor:
    """Loads the exported or trained model in `folder` onto `device`: "auto", "cpu" or "cuda"."""
    from .trainables.predictor import Predictor

    return Predictor(folder, device)


def read_data(data: object, *, task: str = "relation", settings: Overrides = None) -> Corpus:
    """Reads a corpus for `task`, with `summary()`, `notes()` and `rows()`. `data` may be a space file."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix in (".yaml", ".yml"):
        return _read_datasets(_load_space(data, None, settings), None).corpus
    return _read_datasets(_load_space({"task": task}, data, settings), data).corpus


def fetch_references(
    records: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    url: str = GRAPH_API_URL,
    interval: float = 1.0,
    retry: bool = False,
    id_column: str | None = None,
    paper_column: str | None = None,
    watch: Callable[[int, int], None] | None = None,
) -> ReferencesResult:
    """Fetches each record's references from Semantic Scholar, for the pairs task. A later call resumes.

    The API key is read from the environment variable `SEMANTIC_SCHOLAR_API_KEY`.

    Args:
        records: A file, a directory or hf://OWNER/NAME.
        out: The file to append to. By default `references.jsonl` beside the records.
        url: The address of the Graph API.
        interval: The seconds between requests.
        retry: Also requests the records whose references were unknown.
        id_column: The column that identifies a record.
        paper_column: The column that identifies its paper.
        watch: Called after each record with the processed and the total record count.
    """
    from .spaces.pairs import PairsData
    from .trainables.pairs.fetch import fetch_reference_lists
    from .trainables.pairs.files import get_source_directory
    from .trainables.pairs.records import read_records
    from .trainables.pairs.semantic_scholar import API_KEY_VARIABLE, SemanticScholarClient

    source = os.fspath(records)
    if out is None:
        if not (directory := get_source_directory(source)):
            message = f"{source}: not in a local directory; name the file for its references with `out`"
            raise InputError(message, remedy_parameter="out")
        out = directory / "references.jsonl"
    all_records = read_records(source, PairsData(id_column=id_column, paper_column=paper_column))
    client, unknown_counts = (
        SemanticScholarClient(url, os.environ.get(API_KEY_VARIABLE), interval),
        Counter[str](),
    )
    with client.http:
        for processed_count, entry in enumerate(
            fetch_reference_lists(all_records, Path(out), client, retry), 1
        ):
            if entry["references"] is None:
                unknown_counts[entry.get("unknown", "no reason given")] += 1
            if watch:
                watch(processed_count, len(all_records))
    return {
        "file": os.fspath(out),
        "records": len(all_records),
        "found": len(all_records) - unknown_counts.total(),
        "unknown": dict(unknown_counts.most_common()),
    }
