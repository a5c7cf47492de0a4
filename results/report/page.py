"""Writes the report: a self-contained HTML page, plus its tables and figures as separate files."""

import shutil
from base64 import b64encode
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from ...spaces.errors import InputError
from ..formatting import format_value
from ..run import Run
from ..tables import Table
from .analysis import RunAnalysis
from .figures import Chart
from .sections import Block, build_sections
from .summary import build_summary
from .table_renderers import find_numeric_columns, sanitize_file_name, write_tables
from .trial_table import build_trial_table

PAGE_FILE = "report.html"
TRIALS_FILE = "trials.parquet"
TABLES_DIRECTORY = "tables"
FIGURES_DIRECTORY = "figures"


def write_blocks(blocks: Iterable[Block], output_directory: Path) -> dict[str, bytes]:
    """Replace the tables and figures in `output_directory` with `blocks`. Return the SVGs by name."""
    blocks = list(blocks)
    svgs = {block.name: block.render_svg() for block in blocks if isinstance(block, Chart)}
    for directory in (output_directory / TABLES_DIRECTORY, output_directory / FIGURES_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True, exist_ok=True)
    write_tables([block for block in blocks if isinstance(block, Table)], output_directory / TABLES_DIRECTORY)
    for name, svg in svgs.items():
        (output_directory / FIGURES_DIRECTORY / f"{sanitize_file_name(name)}.svg").write_bytes(svg)
    return svgs


def _load_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"find_numeric_columns": find_numeric_columns, "format_value": format_value}
    return environment.get_template("page.html")


def write_report(run: Run, output_directory: Path) -> Path:
    """Write the report of `run` to `output_directory`, and return the path of the page.

    An earlier report is replaced. Other files in the directory are preserved.

    Raises:
        InputError: If `output_directory` cannot be written.
    """
    analysis, manifest = RunAnalysis(run), run.manifest
    sections = build_sections(analysis)
    try:
        svgs = write_blocks((block for section in sections for block in section.blocks), output_directory)
        html = _load_template().render(
            manifest=manifest,
            data_name=Path(manifest.space["data"]["path"] or "data in memory").name,
            date=f"{datetime.fromtimestamp(manifest.creation_time, UTC):%Y-%m-%d}",
            summary=build_summary(analysis),
            analysis=analysis,
            sections=sections,
            images={name: b64encode(svg).decode() for name, svg in svgs.items()},
            misclassifications=analysis.errors.find_misclassifications() if analysis.errors else [],
            failed_trials=[trial for trial in run.trials if trial.error],
            top_trial=analysis.best_trial or next(iter(analysis.primary_trials), None),
        )
        pq.write_table(build_trial_table(run), output_directory / TRIALS_FILE)
        (output_directory / PAGE_FILE).write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{output_directory}: the report cannot be written there ({error})") from error
    return output_directory / PAGE_FILE
