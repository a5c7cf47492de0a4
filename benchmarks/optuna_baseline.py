"""The baseline policy: one Optuna study with `TPESampler` and `SuccessiveHalvingPruner`."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from knntune.search.policies import SearchPolicy
from knntune.search.samplers.base import BaseSampler
from knntune.search.samplers.optuna_adapter import create_in_memory_study
from knntune.search.schedulers.base import SchedulerDecision, TrialProgress
from knntune.search.schedulers.fifo import FifoScheduler
from knntune.spaces.settings import Params

from .curve_table import DUPLICATE_INDEX, CurveTable


class OptunaBaseline(BaseSampler, FifoScheduler):
    """A sampler and scheduler that share one persistent study, so an instance serves only one search.

    Numeric hyperparameters are searched as indices into their values, so that TPE can use their order.
    """

    def __init__(self, table: CurveTable, seed: int) -> None:
        self._values = {
            name: choice.values for name, choice in table.ranges.items() if name != DUPLICATE_INDEX
        }
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1)
            if table.is_numeric(name)
            else CategoricalDistribution(range(len(values)))
            for name, values in self._values.items()
        }
        self._study = create_in_memory_study(
            optuna.samplers.TPESampler(seed=seed),
            optuna.pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=3),
        )
        self._running_trials: dict[int, optuna.Trial] = {}

    def suggest_params(self, trials: Sequence[TrialProgress]) -> Params:
        """Tell the study the results of the finished `trials`, and ask it for a configuration."""
        for number in [number for number in self._running_trials if trials[number].state != "running"]:
            if trials[number].state == "complete":
                self._study.tell(self._running_trials.pop(number), max(trials[number].curve))
            else:
                self._study.tell(self._running_trials.pop(number), state=TrialState.PRUNED)
        optuna_trial = self._running_trials[len(trials)] = self._study.ask(self._distributions)
        return {name: self._values[name][index] for name, index in optuna_trial.params.items()}

    def on_trial_result(
        self, trial: TrialProgress, trials: Sequence[TrialProgress], *, exploration_finished: bool
    ) -> SchedulerDecision:
        """Report the last score of `trial` to the study, and return the pruner's decision."""
        optuna_trial = self._running_trials[trial.number]
        optuna_trial.report(trial.curve[-1], len(trial.curve))
        return "pruned" if optuna_trial.should_prune() and not trial.protected else "running"


def create_baseline_policy(table: CurveTable, seed: int) -> SearchPolicy:
    """Return the baseline policy for one search of `table`, with TPE seeded by `seed`."""
    baseline = OptunaBaseline(table, seed)
    return SearchPolicy(lambda problem: baseline, baseline)
