"""Writes the MLflow artifacts of a run and of its tested trials. They contain no text from the examples."""

from pathlib import Path

from ...spaces.loader import write_yaml
from ..report.error_analysis import analyse_errors
from ..report.table_renderers import write_tables
from ..run import Run
from ..schema import Trial
from ..tables import Table


def write_trial_artifacts(run: Run, trial: Trial, output_directory: Path) -> None:
    """Write the settings, per-label scores and confusion matrix of `trial` in `run` to `output_directory`."""
    write_yaml(trial.settings, output_directory / "settings.yaml")
    if errors := analyse_errors(run, trial):
        write_tables([errors.build_label_table(), errors.build_confusion_table()], output_directory, ["csv"])


def write_run_artifacts(run: Run, output_directory: Path) -> None:
    """Write the space, tables and figures of `run` to `output_directory`.

    A search waits for this before it exits, so per-fraction figures are drawn for the largest fraction only.
    """
    from ..report.analysis import RunAnalysis
    from ..report.page import write_blocks
    from ..report.sections import build_sections

    write_yaml(run.manifest.space, output_directory / "space.yaml")
    analysis = RunAnalysis(run)
    blocks = [
        block
        for section in build_sections(analysis)
        for block in section.blocks
        if isinstance(block, Table) or section.fraction in (None, analysis.primary_fraction)
    ]
    write_blocks(blocks, output_directory)
