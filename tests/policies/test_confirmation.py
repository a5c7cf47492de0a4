from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.confirmation import measure_regrets, simulate_confirmation
from benchmarks.synthetic_curves import SyntheticTask
from knntune.results.selection import select_winner
from knntune.search.experiments.confirmation import count_reserved_reruns, select_next_rerun

SCORES = st.dictionaries(st.integers(0, 30), st.lists(st.floats(0, 1), min_size=1, max_size=4), min_size=1)


@given(st.integers(0, 5000))
def test_count_reserved_reruns_is_monotonic_and_bounded(trial_budget):
    rerun_count = count_reserved_reruns(trial_budget)
    assert rerun_count <= count_reserved_reruns(trial_budget + 1)
    assert rerun_count == 0 if trial_budget <= 4 else 2 <= rerun_count < trial_budget / 2


def test_select_winner_ranks_by_mean_then_trial_number():
    assert select_winner({1: [0.75, 0.25], 2: [0.625, 0.625]}) == 2
    assert select_winner({7: [0.75, 0.25], 3: [0.5, 0.5]}) == 3
    assert select_winner({4: [0.5], 5: [0.6], 6: []}) == 5
    with pytest.raises(ValueError, match="no configuration"):
        select_winner({})


def test_select_winner_requires_single_score_to_exceed_first_scores():
    rerun_scores = {1: [0.70, 0.60], 2: [0.69, 0.63]}
    assert select_winner({**rerun_scores, 3: [0.68]}) == 2
    assert select_winner({**rerun_scores, 3: [0.71]}) == 3


def test_select_next_rerun_counts_pending_reruns():
    scores = {1: [0.7], 2: [0.8], 3: [0.1]}
    assert select_next_rerun(scores, {}, 2) == 2
    assert select_next_rerun(scores, {2: 1}, 1) == 1
    assert select_next_rerun(scores, {}, 0) is None
    assert select_next_rerun({}, {}, 3) is None


@given(SCORES, st.integers(1, 40))
def test_confirmation_ignores_order_of_scores(scores, remaining_reruns):
    reversed_scores = dict(reversed(scores.items()))
    assert select_winner(scores) == select_winner(reversed_scores) in scores
    next_rerun = select_next_rerun(scores, {}, remaining_reruns)
    assert next_rerun == select_next_rerun(reversed_scores, {}, remaining_reruns) in scores


def test_confirmation_outperforms_twice_as_many_extra_trials_under_high_noise():
    rng, gains = np.random.default_rng(0), []
    for _ in range(600):
        true_scores = rng.normal(size=120)
        observed_scores = true_scores + rng.normal(size=120)
        first_scores = {number: observed_scores[number] for number in np.argsort(-observed_scores[:100])[:8]}
        winner = simulate_confirmation(
            first_scores, 10, lambda number, true_scores=true_scores: true_scores[number] + rng.normal()
        )
        gains.append(true_scores[winner] - true_scores[observed_scores.argmax()])
    assert fmean(gains) > 3 * np.std(gains) / np.sqrt(len(gains))


def test_confirmation_keeps_winner_without_noise():
    unconfirmed, confirmed, continued = measure_regrets(SyntheticTask(0, 6, 0.0), [(8, 2)])[8, 2]
    assert continued <= unconfirmed == pytest.approx(confirmed)
