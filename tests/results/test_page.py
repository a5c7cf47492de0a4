import csv
import json
import os
import re
import shutil
import subprocess
from html import escape, unescape
from statistics import fmean
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import confusion_matrix, f1_score

from knntune.results.report.error_analysis import ErrorAnalysis
from knntune.results.report.figures import Chart
from knntune.results.report.importance import compute_importances
from knntune.results.report.page import write_report
from knntune.results.selection import get_default_trials, rank_configurations, select_best_trial
from knntune.spaces.errors import InputError
from knntune.spaces.registry import TASKS
from tests.results.runs import LABELS, SPECIAL_STRINGS, make_pair_predictions, make_search, make_study

CHROMIUM_OPTIONS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
MEASUREMENT_SCRIPT = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    headlineBottom: page.querySelector("h1").getBoundingClientRect().bottom,
    imagesLoaded: [...page.images].map(image => image.naturalWidth > 0),
    scripts: page.scripts.length,
    text: page.body.innerText,
  })))</script>"""


def read_headline(page):
    return unescape(re.search("<h1>(.*)</h1>", page.read_text()).group(1))


def read_table(page, name):
    with (page.parent / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def skip_figure_rendering(monkeypatch):
    monkeypatch.setattr(Chart, "render_svg", lambda self: b"<svg/>")


def test_search_report_starts_with_summary(search_run, search_page):
    winner, text = rank_configurations(search_run, 1.0)[0], search_page.read_text()
    f = 100 * fmean(trial.test["f"] for trial in winner)
    assert (
        read_headline(search_page)
        == f"Trial {winner[0].number} wins at 100% of the data, with test F {f:.1f}."
    )
    header = text.partition("<main>")[0]
    assert (
        f"<b>{f - 100 * get_default_trials(search_run, 1.0)[0].test['f']:+.1f}</b>95% interval [+" in header
    )
    assert "Gain over the defaults: better" in header
    assert "<b>32 min</b>" in header
    assert [row["fraction"] for row in read_table(search_page, "gain")] == ["5%", "100%"]


def test_study_report_starts_with_summary(study_page):
    f = float(read_table(study_page, "fractions")[1]["F"])
    assert read_headline(study_page) == f"At 10% of the data, full has test F {f:.1f}."
    assert (
        "At 1%, against full. Within noise: random-neighbours. Worse: no-retriever." in study_page.read_text()
    )


def test_report_page_is_self_contained(search_page, study_page):
    for page in (search_page, study_page):
        assert all(
            url.startswith(("data:", "#")) for url in re.findall('(?:src|href)="(.*?)"', page.read_text())
        )
        assert "<script" not in page.read_text()
        for file in (page.parent / "figures").iterdir():
            assert ElementTree.parse(file).getroot().tag.endswith("svg")


def test_label_and_confusion_tables_match_scikit_learn(search_run, search_page):
    predictions, labels = search_run.read_predictions(select_best_trial(search_run, 1.0)), sorted(LABELS)
    gold, label = predictions["gold"].to_pylist(), predictions["label"].to_pylist()
    f_scores = [float(row["F"]) / 100 for row in read_table(search_page, "labels")]
    assert f_scores == pytest.approx(f1_score(gold, label, labels=labels, average=None))
    counts = [
        [int(count) for count in list(row.values())[1:]] for row in read_table(search_page, "confusion")
    ]
    assert counts == confusion_matrix(gold, label, labels=labels).tolist()


def test_report_lists_most_confident_error_first(search_run, search_page):
    rows = search_run.read_predictions(select_best_trial(search_run, 1.0)).to_pylist()
    most_confident = max((row for row in rows if row["gold"] != row["label"]), key=lambda row: row["score"])
    first = search_page.read_text().split("<article>")[1]
    assert escape(most_confident["text"]) in first
    assert escape(most_confident["neighbours"][0]) in first


def test_misclassification_confidence_of_false_negative_pair_is_one_minus_score():
    predictions = make_pair_predictions(0.7, np.random.default_rng(0))
    false_negative_scores = [
        row["score"] for row in predictions.to_pylist() if (row["gold"], row["label"]) == ("relevant", "none")
    ]
    errors = ErrorAnalysis(predictions, TASKS["pairs"], "none").find_misclassifications()
    confidences = [error.confidence for error in errors if error.predicted_label == "none"]
    assert confidences == pytest.approx([1 - score for score in sorted(false_negative_scores)[:6]])


def test_trial_table_contains_all_trials(search_run, search_page, study_page):
    rows = pq.read_table(search_page.parent / "trials.parquet").to_pylist()
    assert [(row["state"], row["value"], row["settings.batch_size"], row["test.f"]) for row in rows] == [
        (trial.state, trial.value, trial.settings["batch_size"], trial.test and trial.test["f"])
        for trial in search_run.trials
    ]
    assert rows[0]["curve"][-1]["f"] == search_run.trials[0].curve[-1]["f"]
    assert pq.read_table(study_page.parent / "trials.parquet")["cells"][0].as_py() == ["full", "full, k=2"]


def test_importance_detects_peak_and_choice_but_not_noise():
    rng, trials = np.random.default_rng(0), []
    for peak, irrelevant, choice in rng.random((60, 3)).tolist():
        params = {"irrelevant": irrelevant, "choice": "a" if choice < 0.5 else None, "peak": peak}
        value = -4 * (peak - 0.5) ** 2 + 0.3 * (choice < 0.5) + rng.normal(0, 0.05)
        trials.append(SimpleNamespace(params=params, value=value))
    importances = compute_importances(trials)
    assert list(importances) == ["peak", "choice", "irrelevant"]
    assert importances["peak"] > 0.5 and importances["choice"] > 0.1 and importances["irrelevant"] < 0.02
    assert compute_importances(trials[:9]) == {}


@pytest.mark.parametrize(
    ("make_run", "options", "expected"),
    [
        (make_search, {"trials": 0, "finished": False}, "No trial has a dev score yet."),
        (make_search, {"trials": 3, "finished": False}, "This search is not finished."),
        (make_search, {"trials": 1}, "The default settings win at 5% of the data"),
        (make_search, {"trials": 3, "task": "pairs"}, "tfidf baseline"),
        (make_study, {"max_trial_count": 0}, "0 of 24 trials have a test score"),
        (make_study, {"max_trial_count": 2}, "Needs seeds: no-retriever."),
    ],
)
def test_write_report_supports_every_stage_of_a_run(tmp_path, make_run, options, expected):
    assert expected in write_report(make_run(tmp_path / "run", **options), tmp_path / "report").read_text()


def test_write_report_replaces_previous_report(study_run, search_page, tmp_path, skip_figure_rendering):
    directory = shutil.copytree(search_page.parent, tmp_path / "report")
    (directory / "notes.txt").write_text("user content")
    assert read_headline(write_report(study_run, directory)).startswith("At 10%")
    assert not list(directory.glob("*/gain.*")) + list(directory.glob("*/progress*"))
    assert (directory / "notes.txt").read_text() == "user content"


def test_write_report_rejects_unwritable_directory(study_run, tmp_path, skip_figure_rendering):
    (tmp_path / "report").touch()
    with pytest.raises(InputError, match="the report cannot be written there"):
        write_report(study_run, tmp_path / "report")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_report_page_renders_in_wide_and_narrow_browser(search_page, study_page, tmp_path):
    """Iframes have exact widths, and the parent page can measure their contents."""
    views = [(page, width) for page in (search_page, study_page) for width in (1280, 360)]
    frames = "".join(
        f'<iframe src="{page.as_uri()}" width={width} height=700></iframe>' for page, width in views
    )
    (tmp_path / "frames.html").write_text(f"<meta charset=utf-8>{MEASUREMENT_SCRIPT}{frames}")
    command = [shutil.which("chromium"), *CHROMIUM_OPTIONS, f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--allow-file-access-from-files", "--dump-dom", (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    measurements = json.loads(unescape(re.search("<body>(.*)</body>", dom, re.S).group(1)))
    for (page, _), measurement in zip(views, measurements, strict=True):
        assert (measurement["overflow"], measurement["scripts"]) == (0, 0)
        assert measurement["headlineBottom"] < 300
        assert measurement["imagesLoaded"] == [True] * len(list((page.parent / "figures").iterdir()))
        assert all(text in measurement["text"] for text in [*SPECIAL_STRINGS, "<img src=x>"])
