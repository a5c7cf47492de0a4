import json
from itertools import product

import pytest

from benchmarks import replay
from benchmarks.curve_table import CurveTable, read_tables
from benchmarks.simulated_search import apply_early_stopping
from knntune.search.policies import get_policy
from knntune.search.samplers.base import SamplingProblem
from knntune.spaces.ranges import Interval


def write_curves(path, runs, direction="min"):
    rows = [
        {"task": "toy", "hyperparameters": params, "direction": direction, "curve": curve}
        for params, curve in runs
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def curves_path(tmp_path):
    runs = [
        ({"k": k, "rate": learning_rate, "kind": kind}, [9 + k, 5 + k, k + learning_rate + (kind == "a") / 2])
        for k, learning_rate, kind in product(range(5), (1e-4, 1e-3), ("a", "b"))
    ]
    return write_curves(tmp_path / "toy.jsonl", runs)


def run_replay(capsys, *arguments):
    replay.main([*map(str, arguments), "--seeds", "3", "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("options", ["", "--workers 8", "--resume-cost 2 --protect-first"])
def test_replay_prints_cost_of_each_policy_and_target(curves_path, capsys, options):
    costs = run_replay(capsys, curves_path, *options.split())
    assert {name: list(cell) for name, cell in costs["toy"].items()} == {
        "top5": ["ours", "stock"],
        "top1": ["ours", "stock"],
    }
    assert costs["toy"]["top1"]["ours"] >= 3
    assert costs == run_replay(capsys, curves_path, *options.split())


def test_replay_compares_warm_start_with_cold_baseline(curves_path, capsys):
    cell = run_replay(capsys, curves_path, "--warm-start", curves_path, "--against", "random")["toy"]["top5"]
    assert cell["ours"] < cell["random"]


def test_replay_prints_null_for_target_after_early_stopping(tmp_path, capsys):
    path = write_curves(tmp_path / "late.jsonl", [({"k": k}, [5, 6, 6, 6, 6, 6, k]) for k in range(3)])
    assert run_replay(capsys, path)["toy"]["top5"] == {"ours": None, "stock": None}
    assert run_replay(capsys, path, "--patience", 6)["toy"]["top1"]["ours"] >= 7


def test_replay_reports_location_of_invalid_line(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        replay.main([str(write_curves(tmp_path / "bad.jsonl", [({}, [1]), ({}, [])]))])
    assert "bad.jsonl:2" in capsys.readouterr().err


def test_compute_target_score_applies_rank_fraction_and_minimum_rank():
    table = CurveTable([{"k": k} for k in range(100)], [[-200, -k] for k in range(100)])
    assert (table.compute_target_score("top5"), table.compute_target_score("top1")) == (-4, -1)


def test_nearest_row_lookup_returns_each_row_once_including_duplicates(tmp_path):
    runs = [({"k": k}, [index]) for index, k in enumerate((8, 1, 1, 2))]
    path = write_curves(tmp_path / "duplicates.jsonl", runs, "max")
    lookup_curve = replay.create_nearest_row_lookup(read_tables([path])["toy"], 0)
    results = [lookup_curve({"k": 1}) for _ in range(4)]
    assert [tuple(params.values()) for params, _ in results] == [(1, 0), (1, 1), (2, 0), (8, 0)]
    assert sorted(curve for _, curve in results) == [[0], [1], [2], [3]]


def test_early_stopping_counts_points_since_best_score():
    assert apply_early_stopping([1, 2, 2, 1, 3, 0, 0, 9], patience=3) == [1, 2, 2, 1, 3, 0, 0, 9]
    assert apply_early_stopping([1, 2, 2, 1, 3], patience=2) == [1, 2, 2, 1]


def test_simulated_search_charges_resume_cost():
    def measure_cost(resume_cost):
        search = replay.SimulatedSearch(
            get_policy("halving-gp"),
            SamplingProblem({"x": Interval(0.0, 1.0)}),
            lambda params: (params, [params["x"], 2]),
            trial_budget=6,
            options=replay.SimulationOptions(resume_cost=resume_cost),
        )
        return search.run_to_completion().cost

    # Three trials pass the rung. Each resumes from a pause, unless it was the last to start.
    assert (measure_cost(10) - measure_cost(0)) in (20, 30)


def test_format_summary_excludes_targets_unreached_by_baseline():
    cells = {"top5": {"ours": 10, "stock": 80}, "top1": {"ours": 10, "stock": 20}}
    text = replay.format_summary({"a": cells, "b": {"top5": {"ours": 1, "stock": float("inf")}}})
    assert text.startswith("gain: 4.00× over 2 cells")
    assert text.endswith("never reaches 1 more, of which ours reaches 1")


def test_default_policy_costs_less_than_baseline_on_recorded_curves(corpora):
    (table,) = read_tables([corpora / "curves" / "scratch-material-so-en.jsonl"]).values()
    default_costs, baseline_costs = (
        replay.measure_median_costs(table, policy_name, range(7), replay.SimulationOptions())
        for policy_name in ("halving-gp", "stock")
    )
    assert (
        default_costs["top5"] * default_costs["top1"] * 2**2 < baseline_costs["top5"] * baseline_costs["top1"]
    )
