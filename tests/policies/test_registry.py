"""The registered policies, and complete simulated searches under each of them."""

import subprocess
import sys
from typing import get_args, get_type_hints

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulated_search import SimulatedSearch, SimulationOptions, apply_early_stopping
from knntune.search.policies import DEFAULT_POLICY, POLICIES, get_policy
from knntune.search.samplers.base import SamplingProblem
from knntune.search.schedulers.successive_halving import MAX_PAUSED_TRIALS
from knntune.spaces.errors import InputError
from knntune.spaces.ranges import Interval
from knntune.spaces.space import Budget


def test_registry_matches_budget_policy_setting():
    assert set(POLICIES) == set(get_args(get_type_hints(Budget)["policy"]))
    assert Budget().policy == DEFAULT_POLICY


def test_get_policy_suggests_nearest_name():
    with pytest.raises(InputError, match="did you mean 'tpe-asha'"):
        get_policy("tpe_asha")


def test_policies_import_neither_torch_nor_ray():
    code = "import sys, knntune.search.policies; assert not {'torch', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("policy_name", POLICIES)
@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([1, 3, 16]), st.integers(1, 14))
def test_policy_maintains_invariants_during_search(
    policy_name, seed, trial_budget, worker_count, point_count
):
    rng, curves = np.random.default_rng(seed), []

    def lookup_curve(params):
        curves.append(
            list((np.linspace(0, params["x"], point_count) + rng.normal(0, 0.1, point_count)).round(1))
        )
        return params, curves[-1]

    problem = SamplingProblem({"x": Interval(0.0, 1.0)}, seed=seed)
    options = SimulationOptions(workers=worker_count, protect_first=True)
    search = SimulatedSearch(get_policy(policy_name), problem, lookup_curve, trial_budget, options)
    for _ in search.iterate_scores():
        assert sum(trial.state == "paused" for trial in search.trials) <= MAX_PAUSED_TRIALS
    assert len(search.trials) == trial_budget
    assert search.trials[0].curve == apply_early_stopping(curves[0])
    assert search.cost == sum(len(trial.curve) for trial in search.trials)
    if policy_name == "random":
        assert all(trial.state == "complete" for trial in search.trials)
    if policy_name == "halving-gp":
        best_score = max(trial.best_score for trial in search.trials)
        assert any(trial.best_score == best_score and trial.state == "complete" for trial in search.trials)
