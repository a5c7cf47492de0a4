"""Which trials the schedulers continue, pause, resume and prune."""

from copy import deepcopy

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knntune.search.schedulers.asha import AshaScheduler
from knntune.search.schedulers.base import TrialProgress
from knntune.search.schedulers.fifo import FifoScheduler
from knntune.search.schedulers.successive_halving import MAX_PAUSED_TRIALS, SuccessiveHalvingScheduler

HALVING = SuccessiveHalvingScheduler()


def build_trials(*curves, state="paused"):
    return [TrialProgress(number, {}, state, list(curve)) for number, curve in enumerate(curves)]


def get_decision(curve, other_trials, exploration_finished=False):
    trial = TrialProgress(len(other_trials), {}, "running", curve)
    return HALVING.on_trial_result(trial, [*other_trials, trial], exploration_finished=exploration_finished)


FIRST_RUNG_TRIALS = build_trials([0.1], [0.2], [0.3], [0.4], [0.5])
TOP_TRIALS = build_trials(*[[0.8, 0.85, 0.9]] * 6, state="complete")


def test_halving_continues_better_half_and_pauses_others():
    assert get_decision([0.35], FIRST_RUNG_TRIALS) == "running"
    assert get_decision([0.25], FIRST_RUNG_TRIALS) == "paused"
    assert get_decision([0.1, 0.2], TOP_TRIALS) == "running"
    assert get_decision([0.1, 0.2, 0.3], TOP_TRIALS) == "paused"


def test_halving_resumes_paused_trial_when_later_trials_are_worse():
    trials = build_trials([0.5], [0.6], [0.7], [0.8], [0.9], [0.4], state="pruned")
    trials[5].state = "paused"
    assert HALVING.get_trial_to_resume(trials, exploration_finished=False) is None
    worse_trials = build_trials(*[[0.1]] * 6, state="pruned")
    assert HALVING.get_trial_to_resume(trials + worse_trials, exploration_finished=False) is trials[5]


def test_halving_requires_minimum_trial_count_until_exploration_finishes():
    default_trials = build_trials([0.1, 0.7, 0.8, 0.9], state="complete")
    assert get_decision([0.2], default_trials) == "paused"
    assert get_decision([0.2], default_trials, exploration_finished=True) == "running"


def test_halving_requires_two_trials_at_later_rungs():
    assert get_decision([0.6, 0.7, 0.8], FIRST_RUNG_TRIALS) == "paused"
    peaked_trials = build_trials([0.6, 0.5], state="pruned")
    assert get_decision([0.6, 0.7, 0.8], FIRST_RUNG_TRIALS + peaked_trials) == "running"


def test_halving_ignores_trials_in_warmup():
    assert get_decision([0.25], FIRST_RUNG_TRIALS + build_trials(*[[]] * 9, state="running")) == "paused"


def test_halving_prunes_peaked_curve_but_not_flat_curve():
    assert get_decision([0.5, 0.4], TOP_TRIALS) == "pruned"
    assert get_decision([0.0, 0.0], TOP_TRIALS) == "running"


def test_halving_pauses_peaked_top_trial_until_exploration_finishes():
    assert get_decision([0.95, 0.94], TOP_TRIALS) == "paused"
    trials = [*TOP_TRIALS, TrialProgress(6, {}, "paused", [0.95, 0.94])]
    assert HALVING.get_trial_to_resume(trials, exploration_finished=False) is None
    assert HALVING.get_trials_to_prune(trials, exploration_finished=False) == []
    assert HALVING.get_trial_to_resume(trials, exploration_finished=True) is trials[6]
    assert get_decision([0.95, 0.94, 0.1], TOP_TRIALS, exploration_finished=True) == "running"


def test_halving_sets_first_rung_to_sixth_of_default_curve():
    other_trials = build_trials(*[[0.9] * 24] * 6, state="complete")
    other_trials[0].protected = True
    decisions = [get_decision([0.1] * point_count, other_trials) for point_count in (1, 3, 4)]
    assert decisions == ["running", "running", "paused"]


def test_halving_prunes_worst_paused_trials_above_limit():
    trials = build_trials(*[[number] for number in range(MAX_PAUSED_TRIALS + 3)])
    pruned_trials = HALVING.get_trials_to_prune(trials, exploration_finished=False)
    assert sorted(trial.number for trial in pruned_trials) == [0, 1, 2]


def test_fifo_resumes_paused_trials_in_order_and_prunes_none():
    trials = build_trials([0.5], [0.1], [0.9])
    trials[0].state = "complete"
    assert FifoScheduler().get_trial_to_resume(trials, exploration_finished=False) is trials[1]
    assert FifoScheduler().get_trials_to_prune(trials, exploration_finished=True) == []


@pytest.mark.parametrize(
    "scheduler", [HALVING, AshaScheduler(), FifoScheduler()], ids=lambda scheduler: type(scheduler).__name__
)
@pytest.mark.parametrize("exploration_finished", [False, True])
def test_scheduler_modifies_neither_itself_nor_trials(scheduler, exploration_finished):
    trials = build_trials([0.1], [0.5, 0.4], [0.9, 0.8], [0.2, 0.3], [0.7], [0.3, 0.1])
    trials[-1].state = "running"
    expected = deepcopy((trials, vars(scheduler)))
    scheduler.on_trial_result(trials[-1], trials, exploration_finished=exploration_finished)
    scheduler.get_trial_to_resume(trials, exploration_finished=exploration_finished)
    scheduler.get_trials_to_prune(trials, exploration_finished=exploration_finished)
    assert (trials, vars(scheduler)) == expected


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=8), max_size=12))
def test_asha_matches_optuna_pruner(curves):
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    scheduler, trials = AshaScheduler(), []
    for curve in curves:
        optuna_trial, trial = study.ask(), TrialProgress(len(trials), {})
        trials.append(trial)
        for score in curve:
            trial.curve.append(score)
            optuna_trial.report(score, len(trial.curve))
            trial.state = scheduler.on_trial_result(trial, trials, exploration_finished=True)
            assert (trial.state == "pruned") == optuna_trial.should_prune()
            if trial.state == "pruned":
                break
