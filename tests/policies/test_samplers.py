"""The contract of all samplers, and the behavior of the Gaussian process sampler and the Optuna adapter."""

import logging
from copy import deepcopy
from functools import partial
from itertools import combinations, product
from statistics import fmean

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knntune.search.samplers.base import SamplingProblem
from knntune.search.samplers.distributions import build_distributions
from knntune.search.samplers.gaussian_process import (
    NOISE_VARIANCE,
    KernelInputs,
    compute_kernel,
    compute_posterior,
)
from knntune.search.samplers.gp_sampler import (
    MAX_OBSERVED_TRIALS,
    GaussianProcessSampler,
    select_observed_trials,
)
from knntune.search.samplers.optuna_adapter import OptunaSampler, create_tpe_sampler
from knntune.search.samplers.random import RandomSampler
from knntune.search.schedulers.base import TrialProgress
from knntune.spaces.ranges import Choice, Interval


def create_nsga_sampler(problem):
    return OptunaSampler(
        problem, lambda seed: optuna.samplers.NSGAIISampler(population_size=4, seed=seed), stateful=True
    )


SAMPLER_FACTORIES = {
    "gaussian-process": GaussianProcessSampler,
    "tpe": create_tpe_sampler,
    "random": RandomSampler,
    "optuna-random": partial(OptunaSampler, create_sampler=optuna.samplers.RandomSampler),
    "optuna-nsga": create_nsga_sampler,
}
parametrize_samplers = pytest.mark.parametrize(
    "create_sampler", SAMPLER_FACTORIES.values(), ids=SAMPLER_FACTORIES
)
UNIT_INTERVAL = Interval(0.0, 1.0)
UNIT_SQUARE = {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL}
RANGES = st.sampled_from(
    [
        UNIT_INTERVAL,
        Interval(1e-5, 3e-3, log=True),
        Interval(1, 20),
        Interval(1, 64, log=True),
        Interval(0, 610, step=50),
        Interval(0, 2**32 - 1),
        Interval(0.1, 0.75, step=0.1),
        Interval(0, 1, step=0.25),
        Interval(3, 3),
        Interval(0.5, 0.5),
        Choice((64, 8, 16)),
        Choice(("linear", "constant")),
        Choice((None, 100)),
        Choice((True, False)),
        Choice(("only",)),
    ]
)
OUTCOMES = st.tuples(
    st.sampled_from(["running", "paused", "complete", "pruned", "failed"]),
    st.lists(st.sampled_from([0.0, 0.3, 0.5, -1e12, float("nan")]), max_size=3),
)


def run_trials(sampler, trial_count, objective, get_seconds=lambda params: 1.0):
    """Return sequential trials of one point each. A trial fails if `objective` returns None."""
    trials = []
    while len(trials) < trial_count and (params := sampler.suggest_params(trials)) is not None:
        score = objective(params)
        outcome = ("failed", []) if score is None else ("complete", [score])
        trials.append(TrialProgress(len(trials), params, *outcome, get_seconds(params)))
    return trials


def run_searches(create_sampler, trial_count, objective, get_seconds=lambda params: 1.0, prior_trials=()):
    """Return the trials of a search of the unit square for each of six seeds."""
    problems = [SamplingProblem(UNIT_SQUARE, seed=seed, prior_trials=prior_trials) for seed in range(6)]
    return [run_trials(create_sampler(problem), trial_count, objective, get_seconds) for problem in problems]


def compute_mean_best_score(searches):
    return fmean(max(trial.best_score for trial in trials) for trials in searches)


def score_quadratic(params):
    return -((params["x"] - 0.7) ** 2) - (params["y"] - 0.3) ** 2


@parametrize_samplers
@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from("abc"), RANGES), st.lists(OUTCOMES, max_size=14), st.integers(0, 99))
def test_sampler_suggestions_are_in_range_untried_and_deterministic(create_sampler, ranges, outcomes, seed):
    problem = SamplingProblem(ranges, seed=seed)
    sampler, trials = create_sampler(problem), []
    for state, curve in outcomes:
        if (params := sampler.suggest_params(trials)) is None:
            break
        assert params.keys() == ranges.keys()
        assert params not in [trial.params for trial in trials]
        # Raises ValueError if a value is outside its distribution.
        optuna.trial.create_trial(value=0.0, params=params, distributions=build_distributions(ranges))
        for name, value_range in ranges.items():
            assert value_range.get_nearest_value(params[name]) == pytest.approx(params[name])
        trials.append(TrialProgress(len(trials), params, state, curve, float(len(curve))))
    assert create_sampler(problem).suggest_params(trials) == sampler.suggest_params(trials)


@parametrize_samplers
def test_sampler_has_no_side_effects(create_sampler):
    sampler = create_sampler(SamplingProblem(UNIT_SQUARE))
    trials = run_trials(sampler, 12, score_quadratic)
    expected_trials = deepcopy(trials)
    assert sampler.suggest_params(trials) == sampler.suggest_params(trials)
    assert trials == expected_trials


@parametrize_samplers
def test_sampler_exhausts_small_space_without_repeats(create_sampler):
    ranges = {"k": Interval(1, 6), "subset": Choice((2, 4, 8)), "schedule": Choice(("a", "b"))}
    sampler = create_sampler(SamplingProblem(ranges, lambda params: params["k"] < params["subset"]))
    actual = [tuple(trial.params.values()) for trial in run_trials(sampler, 99, lambda params: params["k"])]
    expected = [values for values in product(range(1, 7), (2, 4, 8), "ab") if values[0] < values[1]]
    assert sorted(actual) == expected


@parametrize_samplers
def test_sampler_finds_only_feasible_configuration(create_sampler):
    expected = {"a": 17, "b": 83}
    problem = SamplingProblem({"a": Interval(0, 99), "b": Interval(0, 99)}, lambda params: params == expected)
    assert [trial.params for trial in run_trials(create_sampler(problem), 3, lambda _: 0.0)] == [expected]


@parametrize_samplers
def test_sampler_suggests_one_configuration_for_empty_ranges(create_sampler):
    trials = run_trials(create_sampler(SamplingProblem({})), 3, lambda _: 0.0)
    assert [trial.params for trial in trials] == [{}]


@parametrize_samplers
def test_sampler_recognizes_tried_value_despite_rounding_error(create_sampler):
    sampler = create_sampler(SamplingProblem({"x": Interval(0.1, 0.3, step=0.2)}))
    assert sampler.suggest_params([TrialProgress(0, {"x": 0.1 + 0.2}), TrialProgress(1, {"x": 0.1})]) is None


@parametrize_samplers
def test_sampler_accepts_prior_with_missing_or_out_of_range_values(create_sampler):
    prior_params = [{}, {"x": 7.5, "kind": "removed"}, {"x": None, "other": 1}, {"x": 0.2, "kind": "a"}]
    prior_trials = [
        TrialProgress(number, params, "complete", [number]) for number, params in enumerate(prior_params)
    ]
    problem = SamplingProblem({"x": UNIT_INTERVAL, "kind": Choice(("a", "b"))}, prior_trials=prior_trials)
    trials = run_trials(create_sampler(problem), 5, lambda params: params["x"])
    assert len(trials) == 5
    assert all(0 <= trial.params["x"] <= 1 for trial in trials)


@parametrize_samplers
def test_sampler_accepts_complete_trial_with_nan_score(create_sampler):
    assert len(run_trials(create_sampler(SamplingProblem(UNIT_SQUARE)), 4, lambda _: float("nan"))) == 4


@pytest.mark.parametrize("create_sampler", [GaussianProcessSampler, create_tpe_sampler])
def test_model_based_sampler_avoids_failing_region(create_sampler):
    searches = run_searches(create_sampler, 20, lambda params: None if params["x"] > 0.5 else params["y"])
    assert fmean(trial.state == "failed" for trials in searches for trial in trials[10:]) < 0.3


def test_gp_sampler_finds_interior_optimum_faster_than_random():
    gp_score = compute_mean_best_score(run_searches(GaussianProcessSampler, 20, score_quadratic))
    assert gp_score > compute_mean_best_score(run_searches(RandomSampler, 20, score_quadratic)) / 2


def test_gp_sampler_uses_prior_for_first_trials():
    prior_trials = run_searches(RandomSampler, 30, score_quadratic)[0]
    warm_searches = run_searches(GaussianProcessSampler, 2, score_quadratic, prior_trials=prior_trials)
    cold_searches = run_searches(GaussianProcessSampler, 2, score_quadratic)
    assert compute_mean_best_score(warm_searches) > compute_mean_best_score(cold_searches) / 4


def test_gp_sampler_avoids_expensive_setting_unless_it_improves_score():
    def score_x(params):
        return -abs(params["x"] - 0.6)

    def get_seconds_from_y(params):
        return 20 ** params["y"]

    def measure_mean_y(get_seconds):
        searches = run_searches(GaussianProcessSampler, 16, score_x, get_seconds)
        return fmean(trial.params["y"] for trials in searches for trial in trials[4:])

    assert measure_mean_y(get_seconds_from_y) < measure_mean_y(lambda params: 1.0) - 0.1
    searches = run_searches(
        GaussianProcessSampler, 16, lambda params: score_x(params) + params["y"], get_seconds_from_y
    )
    assert compute_mean_best_score(searches) > 0.95


def test_gp_sampler_diversifies_parallel_suggestions():
    sampler = GaussianProcessSampler(SamplingProblem(UNIT_SQUARE))
    trials = run_trials(sampler, 8, score_quadratic)
    for _ in range(8):
        trials.append(TrialProgress(len(trials), sampler.suggest_params(trials)))
    points = [np.array(list(trial.params.values())) for trial in trials[8:]]
    assert fmean(np.linalg.norm(left - right) for left, right in combinations(points, 2)) > 0.2


def test_select_observed_trials_limits_count_and_retains_best_and_worst():
    selected = select_observed_trials(
        [TrialProgress(number, {}, "pruned", [number]) for number in range(2000)]
    )
    assert len({trial.number for trial in selected}) == len(selected) == MAX_OBSERVED_TRIALS
    assert [trial.number for trial in (*selected[:3], selected[-1])] == [1999, 1998, 1997, 0]


def test_compute_posterior_matches_closed_form():
    rng = np.random.default_rng(0)
    observed, pending, queries = (
        KernelInputs(rng.random((count, 3)), rng.integers(2, size=count) * 1.0) for count in (9, 3, 5)
    )
    targets = rng.normal(size=9)

    def compute_weights(inputs):
        noisy_kernel = compute_kernel(inputs, inputs) + NOISE_VARIANCE * np.eye(len(inputs))
        return compute_kernel(queries, inputs) @ np.linalg.inv(noisy_kernel)

    mean, std = compute_posterior(observed, targets, pending, queries)
    inputs = observed + pending
    covariance = compute_kernel(queries, queries) - compute_weights(inputs) @ compute_kernel(inputs, queries)
    assert mean == pytest.approx(compute_weights(observed) @ targets)
    assert std**2 == pytest.approx(covariance.diagonal())


class IncrementBestSampler(optuna.samplers.BaseSampler):
    """A user-defined sampler: starts at 10, then adds 1 to the value of the best complete trial."""

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, param_name, param_distribution):
        has_result = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        return study.best_params[param_name] + 1 if has_result else 10


@pytest.mark.parametrize("stateful", [False, True])
def test_optuna_adapter_passes_results_to_user_defined_sampler(stateful):
    problem = SamplingProblem({"k": Interval(0, 1000)})
    sampler = OptunaSampler(problem, lambda seed: IncrementBestSampler(), stateful=stateful)
    trials = run_trials(sampler, 4, lambda params: params["k"])
    assert [trial.params["k"] for trial in trials] == [10, 11, 12, 13]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize(
    "create_optuna_sampler",
    [
        lambda seed: optuna.samplers.QMCSampler(scramble=True, seed=seed),
        lambda seed: optuna.samplers.NSGAIISampler(population_size=4, mutation_prob=0.5, seed=seed),
    ],
    ids=["qmc", "nsga"],
)
def test_optuna_adapter_restores_state_of_stateful_sampler(create_optuna_sampler):
    study = optuna.create_study(direction="maximize", sampler=create_optuna_sampler(7))
    for _ in range(12):
        optuna_trial = study.ask(build_distributions(UNIT_SQUARE))
        study.tell(optuna_trial, score_quadratic(optuna_trial.params))
    sampler = OptunaSampler(SamplingProblem(UNIT_SQUARE, seed=7), create_optuna_sampler, stateful=True)
    trials = run_trials(sampler, 12, score_quadratic)
    assert [trial.params for trial in trials] == [trial.params for trial in study.trials]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_optuna_adapter_continues_sequence_after_infeasible_candidates():
    def run_halton_search(problem, trial_count):
        sampler = OptunaSampler(
            problem, lambda seed: optuna.samplers.QMCSampler(qmc_type="halton", seed=seed), stateful=True
        )
        return [trial.params for trial in run_trials(sampler, trial_count, score_quadratic)]

    sequence = run_halton_search(SamplingProblem(UNIT_SQUARE), 24)
    expected = [params for params in sequence if params["x"] < 0.75]
    problem = SamplingProblem(UNIT_SQUARE, lambda params: params["x"] < 0.75)
    assert len(expected) < 21
    assert run_halton_search(problem, len(expected)) == expected


@pytest.mark.parametrize("level", [logging.NOTSET, logging.INFO])
def test_optuna_adapter_logs_nothing_and_restores_log_level(level, caplog, monkeypatch):
    optuna_logger = logging.getLogger("optuna")
    monkeypatch.setattr(optuna_logger, "propagate", True)
    with caplog.at_level(level, "optuna"):
        run_trials(create_tpe_sampler(SamplingProblem(UNIT_SQUARE)), 12, score_quadratic)
        assert optuna_logger.level == level
    assert caplog.messages == []
