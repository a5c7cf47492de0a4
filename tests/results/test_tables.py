import csv
import io
import re
import shutil
import subprocess
import sys
from html import escape
from statistics import fmean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from knntune.cli.output import build_table
from knntune.results.report.table_renderers import render_csv, render_latex, render_markdown
from knntune.results.tables import Table, build_study_tables, format_mean_and_sd, format_score
from knntune.results.trial_store import open_run
from tests.results.runs import SPECIAL_STRINGS, make_study

texts = st.sampled_from(SPECIAL_STRINGS) | st.text("ab1 =+-@<>&|\\`*_[]()~$#%^{}!;,\"'\n\t", min_size=1)


def build_tables_by_name(run):
    return {table.name: table for table in build_study_tables(run)}


def get_rows(table):
    return {str(row[0]): dict(zip(table.columns, map(str, row), strict=True)) for row in table.rows}


def get_scores(run, fraction, variant, score="f"):
    (trials,) = (
        trials for cell, trials in run.get_cell_trials() if (cell.fraction, cell.name) == (fraction, variant)
    )
    return [100 * trial.test[score] for trial in trials]


def test_fraction_table_shows_counts_and_mean_scores(study_run):
    tables, f = build_tables_by_name(study_run), get_scores(study_run, 0.1, "full")
    row, variants = get_rows(tables["fractions"])["10%"], get_rows(tables["variants"])
    assert (row["train"], row["dev"], row["seeds"], row["F"]) == (
        "800",
        "100",
        "3",
        f"{fmean(f):.1f}±{stdev(f):.1f}",
    )
    assert variants["full"]["10%"] == row["F"]
    assert variants["(train examples)"]["1%"] == "80"


def test_ablation_table_shows_differences_and_verdicts(study_run):
    table = build_tables_by_name(study_run)["ablations-0.01"]
    rows, recall = get_rows(table), get_scores(study_run, 0.01, "no-retriever", "recall")
    difference = fmean(get_scores(study_run, 0.01, "no-retriever")) - fmean(
        get_scores(study_run, 0.01, "full")
    )
    assert [row["verdict"] for row in rows.values()] == ["", "worse", "within noise"]
    assert rows["no-retriever"]["diff"] == f"{difference:+.1f}"
    assert rows["no-retriever"]["R"] == f"{fmean(recall):.1f}±{stdev(recall):.1f}"
    assert "3 seeds; 80 train, 100 dev, 600 test examples" in table.note


def test_sweep_table_is_sorted_and_names_its_reference(study_run):
    table = build_tables_by_name(study_run)["sweep-k-full-0.01"]
    assert list(get_rows(table)) == ["1", "2", "10"]
    assert get_rows(table)["2"]["verdict"] == "identical"
    assert "full (k=2)" in table.note


def test_ablation_table_of_unfinished_study_uses_shared_seeds(tmp_path):
    run = make_study(tmp_path / "run", (0.1,), sweep=(), max_trial_count=4)
    table = build_tables_by_name(run)["ablations-0.1"]
    row = get_rows(table)["no-retriever*"]
    assert row["diff"] == f"{get_scores(run, 0.1, 'no-retriever')[0] - get_scores(run, 0.1, 'full')[0]:+.1f}"
    assert row["verdict"] == "needs seeds"
    assert "full 2, no-retriever 1, random-neighbours 1" in table.note


def test_reference_defaults_to_first_variant_without_full(tmp_path):
    run = make_study(tmp_path / "run", (0.1,), {"cls": -0.3, "no-warmup": 0.0}, sweep=())
    assert get_rows(build_tables_by_name(run)["ablations-0.1"])["no-warmup"]["verdict"] == "better"


def test_tables_without_predictions_omit_only_intervals(study_run, tmp_path):
    shutil.copytree(
        study_run.directory, tmp_path / "run", ignore=shutil.ignore_patterns("predictions", "ml*")
    )
    row, original_row = (
        get_rows(build_tables_by_name(run)["fractions"])["1%"]
        for run in (open_run(tmp_path / "run"), study_run)
    )
    assert row == original_row | {"95% interval": ""}


def test_tables_fit_in_80_columns(study_run):
    for table in build_study_tables(study_run):
        console = Console(width=80, file=io.StringIO())
        console.print(build_table(table.columns, table.rows))
        assert len(console.file.getvalue().splitlines()) == len(table.rows) + 2


def test_tables_do_not_import_heavy_libraries(study_run):
    script = (
        "import sys; from knntune.results import tables, trial_store;"
        "tables.build_study_tables(trial_store.open_run(sys.argv[1]));"
        "print({'scipy', 'pandas', 'matplotlib', 'torch', 'mlflow', 'optuna'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, study_run.directory], text=True) == "set()\n"
    )


def test_render_csv_writes_unrounded_numbers():
    table = Table(
        "t",
        "T",
        ["name", "F", "diff"],
        [["=1+1", format_mean_and_sd([0.5, 0.6, 0.7]), format_score(-0.01234)]],
    )
    assert render_csv(table) == "name,F,F sd,diff\r\n'=1+1,60,10,-1.234\r\n"


@given(texts)
def test_render_csv_escapes_formulas(text):
    for (field,) in csv.reader(io.StringIO(render_csv(Table("t", "T", [text], [[text]])))):
        assert field in (text, f"'{text}")
        assert not field.lstrip().startswith(tuple("=+-@"))


@given(texts)
def test_render_markdown_escapes_markup(text):
    page = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(render_markdown(Table("t", "T", ["a"], [[text]])))
    )
    expected = escape(re.sub(r"\s", " ", text).strip(), quote=False).replace('"', "&quot;")
    assert re.findall("<td>(.*)</td>", page) == [expected]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a_b & 5%", r"a\_b \& 5\%"),
        ("<script>", r"\textless{}script\textgreater{}"),
        ("[1] \\input{x}", r"{[}1{]} \textbackslash{}input\{x\}"),
        (format_score(-0.012), "$-$1.2"),
        (format_mean_and_sd([0.5, 0.6, 0.7]), r"60.0$\pm$10.0"),
    ],
)
def test_render_latex_escapes_special_characters(value, expected):
    assert f"\\midrule\n{expected} \\\\\n" in render_latex(Table("t", "T", ["a"], [[value]]))


def test_tables_show_per_label_count_instead_of_fraction(tmp_path):
    run = make_study(tmp_path / "study", fractions=(1.0,), sweep=(), seed_count=1)
    assert build_tables_by_name(run)["ablations-1"].title == "Ablations at 100% of the data"
    run.manifest.space["data"]["per_label"] = 10
    assert build_tables_by_name(run)["ablations-1"].title == "Ablations at 10 per label"
    assert list(get_rows(build_tables_by_name(run)["fractions"])) == ["10 per label"]
