import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score

from knntune.results.selection import get_default_trials, rank_configurations
from knntune.results.statistics import (
    IntervalEstimator,
    ScoreEstimate,
    compute_difference_interval,
    compute_score_interval,
    get_t_quantile,
)
from tests.results.runs import make_search
from tests.results.simulation import simulate_coverage

label_arrays = st.lists(st.integers(0, 2), min_size=12, max_size=12).map(np.array)
UNIT_IDS = np.arange(12)[:, None]


def compute_weighted_f(gold, predicted, weights):
    true_positives = weights @ ((gold == predicted) & (gold != 0))
    return 2 * true_positives / (weights @ (gold != 0) + weights @ (predicted != 0))


@pytest.mark.parametrize("degrees_of_freedom", [*range(1, 15), 100, 2000])
def test_t_quantile_matches_scipy(degrees_of_freedom):
    assert get_t_quantile(degrees_of_freedom) == pytest.approx(
        stats.t.ppf(0.975, degrees_of_freedom), rel=1e-12
    )


@pytest.mark.parametrize("pairs", [False, True])
def test_score_interval_matches_bootstrap_over_units(pairs):
    rng, unit_count = np.random.default_rng(0), 80 if pairs else 800
    unit_ids = (
        np.column_stack(np.triu_indices(unit_count, 1))
        if pairs
        else rng.permutation(np.arange(1600) // 2)[:, None]
    )
    gold = rng.integers(3, size=len(unit_ids))
    predicted = np.where(
        rng.random(len(unit_ids)) < rng.random(unit_count)[unit_ids].mean(1),
        gold,
        rng.integers(3, size=len(unit_ids)),
    )
    weights = rng.multinomial(unit_count, np.ones(unit_count) / unit_count, 1000)[:, unit_ids].prod(-1)
    low, high = np.quantile(compute_weighted_f(gold, predicted, weights), [0.025, 0.975])
    interval = compute_score_interval([ScoreEstimate.from_labels(gold, predicted, unit_ids, 0)])
    assert interval.value == pytest.approx(f1_score(gold, predicted, labels=[1, 2], average="micro"))
    assert (interval.low, interval.high) == pytest.approx((low, high), abs=0.08 * (high - low))


def test_difference_interval_without_test_variance_matches_paired_t_test():
    candidate, reference = [0.70, 0.76, 0.81], [0.66, 0.73, 0.76]
    interval = compute_difference_interval(
        *([ScoreEstimate(f, np.zeros(9)) for f in side] for side in (candidate, reference))
    )
    assert (interval.low, interval.high) == pytest.approx(
        stats.ttest_rel(candidate, reference).confidence_interval(), rel=1e-4
    )
    assert interval.verdict == "better"


def test_unpaired_difference_interval_matches_pooled_t_test():
    candidate, reference = [0.70, 0.76, 0.81], [0.66, 0.73]
    interval = compute_difference_interval(
        *([ScoreEstimate(f, np.zeros(9)) for f in side] for side in (candidate, reference)), False
    )
    assert (interval.low, interval.high) == pytest.approx(
        stats.ttest_ind(candidate, reference).confidence_interval(), rel=1e-4
    )
    assert interval.verdict == "within noise"


def test_verdict_with_one_seed_is_needs_seeds():
    interval = compute_difference_interval(
        [ScoreEstimate(0.9, np.full(9, 0.001))], [ScoreEstimate(0.5, np.zeros(9))]
    )
    assert interval.low > 0.39
    assert interval.verdict == "needs seeds"


def test_score_interval_of_perfect_score_matches_wilson():
    gold = np.ones(12, int)
    interval = compute_score_interval([ScoreEstimate.from_labels(gold, gold, UNIT_IDS, 0)])
    expected = stats.binomtest(12, 12).proportion_ci(method="wilson")
    assert (interval.low, interval.high) == pytest.approx(expected)


@given(label_arrays, st.lists(st.tuples(label_arrays, label_arrays), min_size=1, max_size=3))
def test_intervals_contain_estimate_and_are_antisymmetric(gold, seeds):
    candidate, reference = (
        [ScoreEstimate.from_labels(gold, predicted, UNIT_IDS, 0) for predicted in side]
        for side in zip(*seeds, strict=True)
    )
    score, forward, backward = (
        compute_score_interval(candidate),
        compute_difference_interval(candidate, reference),
        compute_difference_interval(reference, candidate),
    )
    assert 0 <= score.low <= score.value <= score.high <= 1
    assert (forward.low, forward.high) == pytest.approx((-backward.high, -backward.low))
    assert compute_difference_interval(candidate, candidate).verdict == "within noise"


@pytest.mark.parametrize(
    "design",
    [
        {"seed_count": 1, "seed_sd": 0.0},
        {"seed_count": 2, "seed_sd": 0.03},
        {"seed_count": 3, "seed_sd": 0.01},
        {"seed_count": 3, "seed_sd": 0.03, "paired": False},
        {"seed_count": 3, "seed_sd": 0.01, "unit_count": 40, "pairs": True},
    ],
    ids=str,
)
def test_intervals_reach_nominal_coverage(design):
    assert all(0.92 <= fraction < 1 for fraction in simulate_coverage(**design))


def test_intervals_with_one_seed_exclude_seed_variance():
    assert all(fraction < 0.85 for fraction in simulate_coverage(seed_count=1, seed_sd=0.03))


def test_interval_estimator_matches_stored_scores(search_run, tmp_path):
    for run in (search_run, make_search(tmp_path / "pairs", "pairs", trials=8)):
        winner, default_trials = rank_configurations(run, 0.05)[0], get_default_trials(run, 0.05)
        means = [np.mean([trial.test["f"] for trial in side]) for side in (winner, default_trials)]
        assert (len(winner), len(default_trials)) == (3, 1)
        assert IntervalEstimator(run).estimate_score(winner).value == pytest.approx(means[0])
        assert IntervalEstimator(run).estimate_difference(winner, default_trials).value == pytest.approx(
            means[0] - means[1]
        )
