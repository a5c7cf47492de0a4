"""Adapts any `optuna.samplers.BaseSampler` to the sampler interface."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import isnan

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from ...spaces.settings import Params, Value
from ..schedulers.base import TrialProgress
from .base import CandidateSampler, SamplingProblem
from .encoding import FloatArray

MAX_HISTORY_TRIALS = 200
CANDIDATE_COUNT = 3
"""The number of `study.ask` calls before a suggestion falls back to a random configuration."""


class OptunaSampler(CandidateSampler):
    """Asks an Optuna sampler through an in-memory study that is rebuilt for each suggestion.

    Args:
        problem: The ranges, constraint, seed and prior trials.
        create_sampler: Returns a new Optuna sampler for a seed.
        stateful: Set this for a sampler that accumulates state between trials, such as the generation of
            `NSGAIISampler` or the sequence index of `QMCSampler`. It always receives `problem.seed`, and
            all trials are replayed through it, at the cost of one sampler call each. Otherwise the seed
            differs for each suggestion, and the study holds at most `MAX_HISTORY_TRIALS` trials. Leave it
            unset for a sampler that calls `Study.stop`, such as `GridSampler`: Optuna allows that call only
            in `Study.optimize`.
    """

    def __init__(
        self,
        problem: SamplingProblem,
        create_sampler: Callable[[int], optuna.samplers.BaseSampler],
        *,
        stateful: bool = False,
    ) -> None:
        super().__init__(problem)
        self._create_sampler = create_sampler
        self._stateful = stateful

    def propose_candidates(
        self, trials: Sequence[TrialProgress], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        """Yield the codes of the Optuna sampler's suggestions, given the prior trials and `trials`."""
        history = [*self.problem.prior_trials, *trials]
        if self._stateful:
            study = _replay_trials(self._create_sampler(self.problem.seed), self._convert_trials(history))
            # Rejected candidates are not replayed, so the sampler may first repeat tried configurations.
            candidate_count = CANDIDATE_COUNT + len(trials)
        else:
            study = create_in_memory_study(self._create_sampler(int(rng.integers(2**32))))
            study.add_trials(self._convert_trials(_truncate_history(history)))
            candidate_count = CANDIDATE_COUNT
        for _ in range(candidate_count):
            yield self.encoder.encode_configurations([study.ask(self.encoder.distributions).params])[0]

    def _convert_trials(self, trials: Sequence[TrialProgress]) -> Iterator[FrozenTrial]:
        """Yield `trials` as Optuna trials, skipping those whose params cannot be encoded."""
        trial_codes = self.encoder.encode_configurations(trial.params for trial in trials)
        for trial, codes in zip(trials, trial_codes, strict=True):
            if np.isnan(codes).any():
                continue
            # TPE ignores FAIL trials, but ranks last a PRUNED trial without intermediate values.
            # Optuna rejects a COMPLETE trial whose value is NaN, so that counts as a failure too.
            failed = trial.state == "failed" or (trial.state == "complete" and isnan(trial.best_score))
            curve = [] if failed else trial.curve
            if trial.state == "complete" and curve:
                state = TrialState.COMPLETE
            else:
                state = TrialState.RUNNING if trial.state == "running" else TrialState.PRUNED
            yield optuna.trial.create_trial(
                state=state,
                value=max(curve) if state == TrialState.COMPLETE else None,
                params=self.encoder.decode_configuration(codes),
                distributions=self.encoder.distributions,
                intermediate_values={len(curve): curve[-1]} if curve else {},
            )


def create_tpe_sampler(problem: SamplingProblem) -> OptunaSampler:
    """Return Optuna's TPE for `problem`, with the constant liar heuristic for running trials."""
    return OptunaSampler(problem, lambda seed: optuna.samplers.TPESampler(seed=seed, constant_liar=True))


def create_in_memory_study(
    sampler: optuna.samplers.BaseSampler, pruner: optuna.pruners.BasePruner | None = None
) -> optuna.Study:
    """Return a maximizing study with `sampler` and `pruner`, suppressing Optuna's creation message."""
    optuna_logger = logging.getLogger("optuna")
    previous_level = optuna_logger.level
    optuna_logger.setLevel(logging.ERROR)
    try:
        return optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    finally:
        optuna_logger.setLevel(previous_level)


def _truncate_history(trials: Sequence[TrialProgress]) -> list[TrialProgress]:
    """Return at most `MAX_HISTORY_TRIALS` trials: half are the latest, and half the best of the others."""
    half = MAX_HISTORY_TRIALS // 2
    older_trials = sorted(trials[:-half], key=lambda trial: trial.best_score)
    return [*older_trials[-half:], *trials[-half:]]


def _replay_trials(
    sampler: optuna.samplers.BaseSampler, frozen_trials: Iterable[FrozenTrial]
) -> optuna.Study:
    """Return a study of `frozen_trials`, added through ask and tell so that `sampler` updates its state."""
    replay_sampler = _ReplaySampler(sampler)
    study = create_in_memory_study(replay_sampler)
    for frozen_trial in frozen_trials:
        replay_sampler.params = frozen_trial.params
        trial = study.ask(frozen_trial.distributions)
        for step, score in frozen_trial.intermediate_values.items():
            trial.report(score, step)
        if frozen_trial.state.is_finished():
            study.tell(trial, frozen_trial.value, frozen_trial.state)
    study.sampler = sampler
    return study


class _ReplaySampler(optuna.samplers.BaseSampler):
    """Forwards each call to `sampler`, and replaces the sampled values with `params`.

    `Study.enqueue_trial` is no substitute: enqueued values bypass the sampler, which leaves its state stale.
    """

    def __init__(self, sampler: optuna.samplers.BaseSampler) -> None:
        self._sampler = sampler
        self.params: Params = {}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._sampler.before_trial(study, trial)

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Params:
        return {name: self.params[name] for name in self._sampler.sample_relative(study, trial, search_space)}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Value:
        self._sampler.sample_independent(study, trial, param_name, param_distribution)
        return self.params[param_name]

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._sampler.after_trial(study, trial, state, values)
