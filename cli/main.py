"""The commands. Each converts its arguments to a call of the Python API, and renders the result."""

import atexit
import gc
import io
import json
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .. import operations as api
from ..results.types import RunStatus
from ..spaces.errors import InputError, KnntuneError

app = typer.Typer(
    help="Hyperparameter search for low-resource relation extraction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Space = Annotated[str, Argument(help="A space file, or a preset: demo, semeval, tacred, pairs, pairs-demo.")]
RunDirectory = Annotated[Path, Argument(metavar="DIR", help="The directory of a search or a study.")]
Model = Annotated[Path, Argument(help="A directory written by export or train.")]
Out = Annotated[Path, Option(help="The directory to write. A run in it is resumed or extended.")]
Data = Annotated[str | None, Option(help="A file, a directory or hf://OWNER/NAME. It replaces the space's.")]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="Fix a setting; data.fraction=0.05 addresses another section."
    ),
]
Trials = Annotated[int | None, Option(help="Total trials for each fraction.")]
Hours = Annotated[float | None, Option(help="Total wall-clock hours.")]
Address = Annotated[str | None, Option(help="A Ray cluster to join. By default this machine's, if any.")]
Storage = Annotated[str | None, Option(help="A shared directory or S3 URI for checkpoints.")]
TrackingUri = Annotated[str | None, Option(help="An MLflow server. By default a store in the run directory.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Format = Annotated[str | None, Option("--format", help="The data's format, if it cannot be detected.")]
OPTION_NAMES = {"settings": "--set"}
"""The options whose names do not follow from those of their API parameters."""


def format_option(parameter: str, value: object) -> str:
    """Spells the API `parameter`, with its `value` unless that is None, as a command-line option."""
    option = OPTION_NAMES.get(parameter, f"--{parameter.replace('_', '-')}")
    return option if value is None else f"{option} {value}"


def _parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    from ..spaces.loader import parse_assignments

    return parse_assignments(assignments or [])


def _split_list(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def _print_run(run_status: RunStatus, run_directory: Path) -> None:
    from .output import print_status

    has_tables = run_status["kind"] == "study" and any(trial["test"] for trial in run_status["trials"])
    print_status(run_status, api.build_tables(run_directory) if has_tables else [], run_directory)


def _print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


@app.command()
def data(
    path: Annotated[str, Argument(help="A file, a directory, hf://OWNER/NAME, or a space file.")],
    jsonl: Annotated[bool, Option("--jsonl", help="Print every example as it was read.")] = False,
    task: Annotated[str, Option(help="relation or pairs.")] = "relation",
    format_: Format = None,
    assignments: Assignments = None,
) -> None:
    """Show how a corpus is parsed."""
    corpus = api.read_data(
        path, task=task, settings=_parse_settings(assignments) | ({"data.format": format_} if format_ else {})
    )
    if jsonl:
        for row in corpus.rows():
            _print_json(row)
    else:
        from .output import print_corpus_summary

        print_corpus_summary(corpus.summary())
    for note in corpus.notes():
        print(f"Note: {note}", file=sys.stderr if jsonl else sys.stdout)


@app.command()
def plan(
    space: Space,
    data: Data = None,
    assignments: Assignments = None,
    trials: Trials = None,
    hours: Hours = None,
    price: Annotated[float | None, Option(min=0, help="What a GPU hour costs.")] = None,
    address: Address = None,
    storage: Storage = None,
    tracking_uri: Annotated[str | None, Option(help="Accepted as in search; a plan logs nothing.")] = None,
    as_json: Json = False,
) -> None:
    """Measure a few steps, then estimate a search's time, memory and cost."""
    from .output import print_plan

    estimate = api.plan(
        space,
        data=data,
        settings=_parse_settings(assignments),
        trials=trials,
        hours=hours,
        price=price,
        address=address,
        storage=storage,
    )
    (_print_json if as_json else print_plan)(estimate)


@app.command()
def search(
    space: Space,
    out: Out,
    data: Data = None,
    trials: Trials = None,
    hours: Hours = None,
    assignments: Assignments = None,
    warm_start: Annotated[Path | None, Option(help="An earlier search to learn from.")] = None,
    address: Address = None,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run, resume or extend a search."""
    from .progress import show_progress

    with show_progress() as watch:
        run_status = api.run_search(
            space,
            out,
            data=data,
            settings=_parse_settings(assignments),
            trials=trials,
            hours=hours,
            warm_start=warm_start,
            address=address,
            storage=storage,
            tracking_uri=tracking_uri,
            watch=watch,
        )
    _print_run(run_status, out)


@app.command()
def study(
    source: Annotated[str, Argument(metavar="SPACE_OR_DIR", help="A finished search, or a space.")],
    out: Out,
    fractions: Annotated[str | None, Option(help="By default 0.01,0.05,0.1,1.")] = None,
    variants: Annotated[
        str | None, Option(help="Such as full,cls+no-warmup. By default the ablations.")
    ] = None,
    sweep: Annotated[list[str] | None, Option(metavar="NAME=A,B,…", help="Vary one setting.")] = None,
    seeds: Annotated[int, Option(help="Replicates of each cell.")] = 3,
    data: Data = None,
    assignments: Assignments = None,
    address: Address = None,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run fractions × variants × seeds, for tables that can be published."""
    from .progress import show_progress

    sweep_parts = (assignment.partition("=") for assignment in sweep or [])
    swept_values = {name.strip(): _split_list(values) for name, _, values in sweep_parts}
    if not all(swept_values.values()):
        raise InputError("expected NAME=A,B,…, such as k=1,2,5", parameter="sweep")
    with show_progress() as watch:
        run_status = api.run_study(
            source,
            out,
            data=data,
            settings=_parse_settings(assignments),
            fractions=_split_list(fractions),
            variants=_split_list(variants),
            sweep=swept_values,
            seeds=seeds,
            address=address,
            storage=storage,
            tracking_uri=tracking_uri,
            watch=watch,
        )
    _print_run(run_status, out)


@app.command()
def train(
    space: Space,
    out: Annotated[Path, Option(help="The new model directory.")],
    data: Data = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Train one configuration, without Ray."""
    from .output import print_training_result

    scores = api.train(space, out, data=data, settings=_parse_settings(assignments))
    _print_json(scores) if as_json else print_training_result(scores, out)


@app.command()
def status(run: RunDirectory, as_json: Json = False) -> None:
    """Show a run's trials and its best so far."""
    run_status = api.status(run)
    _print_json(run_status) if as_json else _print_run(run_status, run)


@app.command()
def ui(run: RunDirectory, port: Annotated[int, Option(help="On 127.0.0.1.")] = 5000) -> None:
    """Compare a run's trials in MLflow."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with api.ui(run, port) as address:
        print(f"MLflow is at {address} (Ctrl-C ends this command)", flush=True)
        while True:
            signal.pause()


@app.command()
def report(run: RunDirectory) -> None:
    """Write one HTML page, and the tables as CSV, Markdown and LaTeX."""
    print(api.report(run))


@app.command()
def export(
    run: RunDirectory,
    to: Annotated[Path, Option(help="The new directory.")],
    fraction: Annotated[float | None, Option(help="Which one, if the run has several.")] = None,
    top: Annotated[int, Option(help="Export this many configurations, each in its own directory.")] = 1,
    config_only: Annotated[bool, Option("--config-only", help="Omit the weights.")] = False,
) -> None:
    """Write the winner's config.yaml and trained model."""
    from ..results.model_card import TRAINING_DATA_WARNING

    numbers = api.export(run, to, fraction=fraction, top=top, config_only=config_only)
    print(f"Exported trial{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))} to {to}.")
    if not config_only:
        print(
            f"{TRAINING_DATA_WARNING}\n"
            f"Next: knntune predict {shlex.quote(str(to / '1' if top > 1 else to))} FILE"
        )


@app.command()
def fetch(
    storage: Annotated[str, Argument(help="The run's --storage.")],
    out: Annotated[Path, Option(help="The new run directory.")],
) -> None:
    """Rebuild a run directory from its storage."""
    print(f"Recovered {len(api.fetch(storage, out)['trials'])} trials into {out}.")


@app.command()
def predict(
    model: Model,
    path: Annotated[
        str, Argument(help="A file, a sentence marked with <e1> and <e2>, or - for standard input.")
    ] = "-",
    format_: Format = None,
) -> None:
    """Print a label, a score and neighbours for each input, as JSON Lines."""
    for row in api.load_model(model).stream(path, **({"format": format_} if format_ else {})):
        _print_json(row)


@app.command()
def evaluate(
    model: Model,
    path: Annotated[str, Argument(help="A labelled file, or a corpus directory: its test split.")],
    format_: Format = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data."""
    from .output import print_scores

    scores = api.load_model(model).evaluate(path, **({"format": format_} if format_ else {}))
    (_print_json if as_json else print_scores)(scores)


@app.command()
def references(
    records: Annotated[str, Argument(help="The records: a file, a directory or hf://OWNER/NAME.")],
    out: Annotated[
        Path | None, Option(help="The file to append to. By default references.jsonl beside the records.")
    ] = None,
    url: Annotated[str, Option(help="The address of the Graph API.")] = api.GRAPH_API_URL,
    interval: Annotated[float, Option(min=0, help="Seconds between requests.")] = 1.0,
    retry: Annotated[bool, Option("--retry", help="Also request the records that were unknown.")] = False,
    id_column: Annotated[str | None, Option(help="The column that identifies a record.")] = None,
    paper_column: Annotated[str | None, Option(help="The column that identifies its paper.")] = None,
) -> None:
    """Fetch each record's references from Semantic Scholar. Run it again to resume.

    The API key is read from SEMANTIC_SCHOLAR_API_KEY.
    """
    from .output import print_references_result
    from .progress import show_progress_bar

    with show_progress_bar("Fetching") as watch:
        result = api.fetch_references(
            records,
            out=out,
            url=url,
            interval=interval,
            retry=retry,
            id_column=id_column,
            paper_column=paper_column,
            watch=watch,
        )
    print_references_result(result)


def _skip_final_collection() -> None:
    """The last exit handler. It also closes stderr, where Triton would list the uncollected objects."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    """Runs a command. Exits with 2 for invalid input, 1 for a failed run and 130 for an interrupted one."""
    # The libraries' imports create millions of objects, and scanning them for garbage takes seconds.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # `ray job submit` quotes its command, and a directory named ~ would be deleted with the job's upload.
    sys.argv[1:] = [
        f"{Path.home()}{argument[1:]}" if argument.startswith("~/") else argument for argument in sys.argv[1:]
    ]
    try:
        app()
    except KnntuneError as error:
        print(f"error: {error.format_message(format_option)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
