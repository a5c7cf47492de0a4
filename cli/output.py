"""Renders the API's results for a terminal. Text from the user's data is never interpreted as markup."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..results.formatting import (
    format_duration,
    format_params,
    format_single_line,
    format_split_counts,
    format_value,
)
from ..results.status import SCORE_NAMES
from ..results.types import (
    CORNER_DESCRIPTIONS,
    BestTrialStatus,
    PlanResult,
    ReferencesResult,
    RunStatus,
    TableResult,
    TrainResult,
    TrialStatus,
)

if TYPE_CHECKING:
    from ..trainables.task import Summary

MAX_TRIAL_ROWS = 20
MAX_ERROR_LINES = 3
console = Console(markup=False, highlight=False, emoji=False)


def _format_cell(value: object) -> str:
    return format_single_line(format_value(value) if isinstance(value, float | None) else value)


def _format_points(score: float | None) -> str:
    return "" if score is None else f"{score * 100:.1f}"


def _format_scores(scores: Mapping[str, Any]) -> str:
    return "  ".join(f"{name[0].upper()} {_format_points(scores[name])}" for name in SCORE_NAMES)


def _format_gibibytes(byte_count: int) -> str:
    return f"{byte_count / 2**30:.1f} GiB"


def _format_step(trial: TrialStatus) -> str:
    if trial["step"] is None:
        return ""
    return "warm-up" if trial["step"] <= 0 else f"{trial['step']}/{trial['max_steps']}"


def _print_line(line: str = "") -> None:
    console.print(line, soft_wrap=True)


def build_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    """Returns a table of `rows` under `columns`, whose text is not interpreted as markup."""
    table = Table(
        box=box.SIMPLE_HEAD, title=title and Text(title), title_justify="left", show_edge=False, padding=0
    )
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(value)) for value in row))
    return table


def build_trial_table(status: RunStatus, max_rows: int) -> Table:
    """Returns a table of the running trials and the top others, `max_rows` in all, by trial number."""
    trials = sorted(status["trials"], key=lambda trial: (trial["state"] != "running", -(trial["value"] or 0)))
    is_study, has_several_fractions = status["kind"] == "study", len(status["fractions"]) > 1
    cell_names = {
        number: cell["name"] for cell in reversed(status.get("cells", [])) for number in cell["trials"]
    }
    param_names = list(trials[0]["params"]) if trials and not is_study else []

    def build_row(trial: TrialStatus) -> list[object]:
        number = trial["number"]
        return [
            f"{number}={trial['configuration']}" if trial["role"] == "rerun" else number,
            trial["state"],
            _format_step(trial),
            _format_points(trial["value"]),
            format_duration(trial["seconds"]),
            *[trial["fraction"]] * has_several_fractions,
            *[cell_names.get(number, ""), trial["data_seed"]] * is_study,
            *(trial["params"][name] for name in param_names),
        ]

    columns = ["trial", "state", "step", f"dev {status['metric']}", "time"]
    columns += ["fraction"] * has_several_fractions + ["variant", "seed"] * is_study
    columns += [name.replace("_", "\n") for name in param_names]
    return build_table(columns, map(build_row, sorted(trials[:max_rows], key=lambda trial: trial["number"])))


def format_headline(status: RunStatus, remaining_seconds: float | None = None) -> str:
    """Returns one line with the trial counts, the best score, and the remaining or else the elapsed time."""
    state_counts = Counter(trial["state"] for trial in status["trials"])
    parts = [
        ", ".join(f"{count} {state}" for state, count in sorted(state_counts.items())) or "no trials yet"
    ]
    if status["kind"] == "search" and (best := status["best"]):
        parts.append(f"best dev {status['metric']} {_format_points(best['value'])} (trial {best['number']})")
    if remaining_seconds:
        return "; ".join([*parts, f"about {format_duration(remaining_seconds)} left"])
    return "; ".join([*parts, f"{format_duration(status['seconds'])} so far"])


def _print_best_trial(status: RunStatus, best: BestTrialStatus) -> None:
    title, sample_size = (
        "Winner" if best["final"] else "Best so far",
        status["sample_sizes"][str(best["fraction"])],
    )
    _print_line(f"\n{title} at {sample_size} ({format_split_counts(best['counts'])}):")
    console.print(f"trial {best['number']}: {format_params(best['params'])}")
    dev_mean = f"   ({best['dev_seeds']} seeds: mean {status['metric']} {_format_points(best['dev_mean'])})"
    _print_line(f"  dev   {_format_scores(best['dev'])}" + dev_mean * (best["dev_seeds"] > 1))
    if not best["test"]:
        return
    means, default_means = best["test_mean"], best["defaults_test_mean"]
    test_mean = f"   ({means['seeds']} seeds: mean f {_format_points(means['f'])})"
    _print_line(f"  test  {_format_scores(best['test'])}" + test_mean * (means["seeds"] > 1))
    first_trial = next(trial for trial in status["trials"] if trial["fraction"] == best["fraction"])
    if default_means["seeds"] and best["configuration"] != first_trial["number"]:
        _print_line(f"  test  {_format_scores(default_means)}   (the default settings)")


def print_status(status: RunStatus, tables: Sequence[TableResult], run_directory: Path) -> None:
    """Prints `tables` or else the trials, then the best trials and the commands for `run_directory`."""
    for table in tables:
        console.print(build_table(table["columns"], table["rows"], table["title"]))
        console.print(f"{table['note']}\n")
    if not tables:
        console.print(build_trial_table(status, MAX_TRIAL_ROWS))
    _print_line(format_headline(status))
    for trial in [trial for trial in status["trials"] if trial["error"]][:MAX_ERROR_LINES]:
        _print_line(f"trial {trial['number']} failed: {_format_cell((trial['error'] or '').splitlines()[0])}")
    candidates = status["best_by_fraction"].values() if "best_by_fraction" in status else [status["best"]]
    best_trials = [best for best in candidates if best and status["kind"] == "search"]
    for best in best_trials:
        _print_best_trial(status, best)
    name = shlex.quote(str(run_directory))
    fraction_option = f" --fraction {status['fractions'][-1]}" * (len(status["fractions"]) > 1)
    _print_line(f"\nNext:\n  knntune ui {name}\n  knntune report {name}")
    _print_line(f"  knntune export {name} --to best{fraction_option}")
    if any(best["final"] for best in best_trials):
        _print_line(f"  knntune study {name} --out {shlex.quote(f'{run_directory}-study')}")


def print_training_result(result: TrainResult, model_directory: Path) -> None:
    """Prints the scores in `result`, and the command that uses the model in `model_directory`."""
    _print_line(format_split_counts(result["counts"]))
    _print_line(f"  dev   {_format_scores(result['dev'])}\n  test  {_format_scores(result['test'])}")
    _print_line(f"Next: knntune predict {shlex.quote(str(model_directory))} FILE")


def print_scores(scores: Mapping[str, Any], indent: str = "") -> None:
    """Prints the nested `scores`, one per line, each after `indent`."""
    for name, value in scores.items():
        if isinstance(value, dict):
            _print_line(f"{indent}{name}")
            print_scores(value, indent + "  ")
        else:
            _print_line(
                f"{indent + name:24}{_format_points(value) if isinstance(value, float) else value:>7}"
            )


def print_corpus_summary(summary: Summary) -> None:
    """Prints the facts, the tables and the highlighted examples of `summary`."""
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    for name, fact in summary.facts.items():
        facts.add_row(Text(_format_cell(name)), Text(_format_cell(fact)))
    console.print(facts)
    for title, rows in summary.tables.items():
        if rows:
            console.print()
            console.print(build_table(list(rows[0]), [list(row.values()) for row in rows], title))
    for sentence, spans, label in summary.examples:
        text, mentions = Text(_format_cell(sentence)), ""
        for (start, end), role, style in zip(
            spans, ("head", "tail"), ("bold cyan", "bold magenta"), strict=False
        ):
            text.stylize(style, start, end)
            mentions += f"  {role}: {text.plain[start:end]}"
        console.print(Text.assemble("\n", text, "\n  ", (_format_cell(label), "bold"), mentions))


def print_plan(plan: PlanResult) -> None:
    """Prints the measurements and the estimates in `plan`."""
    _print_line(
        f"Trials would run on {plan['place']}: {plan['slots']} at a time, each with {plan['resources']}."
    )
    rows = [
        [
            CORNER_DESCRIPTIONS[name],
            format_duration(corner["trial_seconds"]),
            _format_gibibytes(corner["peak_bytes"]),
            corner["micro_batch"],
        ]
        for name, corner in plan["corners"].items()
    ]
    console.print(build_table(["configuration", "full trial", "peak memory", "micro-batch"], rows))
    verdict = "fits" if plan["fits"] else "does NOT fit"
    _print_line(f"Memory: it {verdict} in a slot's {_format_gibibytes(plan['memory_bytes'])}.")
    _print_line(
        f"The budget allows {plan['trials']} full-length trials in about {format_duration(plan['seconds'])}."
    )
    _print_line("Early stopping shortens the search, or allows more trials.")
    if plan["cost"] is not None:
        cost = f"Cost: about {plan['cost']:,.2f}, for {plan['gpu_hours']:.1f} GPU hours."
        _print_line(cost if plan["gpu_hours"] else "Cost: no GPU hours, since these trials run on CPUs.")


def print_references_result(result: ReferencesResult) -> None:
    """Prints how many records in `result` have references, and why the others have none."""
    print(f"{result['file']}: references of {result['found']:,} of {result['records']:,} records")
    for reason, count in result["unknown"].items():
        print(f"unknown, {reason}: {count:,}")
