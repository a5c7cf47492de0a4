"""Bayesian optimization of the trials' ranks, with a penalty on training time."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from ..schedulers.base import TrialProgress
from .base import CandidateSampler
from .encoding import FloatArray
from .gaussian_process import KernelInputs, compute_expected_improvement, compute_posterior

MAX_OBSERVED_TRIALS = 96
"""The maximum number of trials of one search that the surrogate is fitted to."""
MAX_PENDING_TRIALS = 64
CANDIDATE_COUNT = 192
"""The number of candidates sampled from the whole space, and the number mutated from the best trials."""
PARENT_COUNT = 4
"""The number of best trials of each search that are mutated."""
INITIAL_CANDIDATE_COUNT = 32
"""Until two trials have a score, this many samples are ranked by their distance from the trials."""
MIN_EXPLOITATION_TRIALS, INCUMBENT_RANK_DIVISOR = 48, 12
"""From 48 observed trials, every second suggestion uses the trial at rank n / 12 as the incumbent."""
LOG_TIME_PENALTY = 0.3
"""The utility, in standard deviations, that compensates for multiplying the training time by e."""
MIN_LENGTH_SCALE, LENGTH_SCALE_STEPS = 0.5, 3.0
"""A length scale is half the range plus three steps: a short list fits a trend, and a fine range a peak."""
ONE_HOT_SCALE = 1 / 4 / np.sqrt(2)
"""Makes the distance between two categories equal to that between the values of a numeric list of two."""


class GaussianProcessSampler(CandidateSampler):
    """Ranks candidates by their expected improvement under a Gaussian process."""

    def propose_candidates(
        self, trials: Sequence[TrialProgress], rng: np.random.Generator
    ) -> Iterable[FloatArray]:
        """Return candidate codes, of shape [candidates, settings], by descending expected improvement."""
        if self.encoder.configuration_count <= 1:
            return ()
        observed, prior = select_observed_trials(trials), select_observed_trials(self.problem.prior_trials)
        if len(observed) < 2 and len(prior) < 2:
            return self._propose_initial_candidates(trials, rng)
        parents = [*observed[:PARENT_COUNT], *prior[:PARENT_COUNT]]
        codes = np.vstack(
            [self.encoder.sample_codes(CANDIDATE_COUNT, rng), self._mutate_trials(parents, rng)]
        )
        candidates = KernelInputs(self._compute_features(codes), np.zeros(len(codes)))

        observed_inputs, utilities = self._build_inputs(observed), _compute_utilities(observed)
        pending = [trial for trial in trials if not trial.curve and trial.state in ("running", "paused")]
        mean, std = compute_posterior(
            observed=observed_inputs + self._build_inputs(prior, search_id=1),
            targets=np.r_[utilities, _compute_utilities(prior)],
            pending=self._build_inputs(pending[-MAX_PENDING_TRIALS:]),
            queries=candidates,
        )
        log_time_ratios = _predict_log_time_ratios(observed, observed_inputs.features, candidates.features)
        mean -= LOG_TIME_PENALTY * log_time_ratios

        # A lower incumbent favors a high mean over a high variance, so candidates near the best trials.
        exploit = len(observed) >= MIN_EXPLOITATION_TRIALS and len(trials) % 2 == 1
        incumbent_index = len(observed) // INCUMBENT_RANK_DIVISOR if exploit else 0
        incumbent = utilities[incumbent_index] if len(observed) >= 2 else mean.max()
        improvement = compute_expected_improvement(mean, std, incumbent)
        return np.asarray(codes[np.lexsort((-mean, -improvement))])

    def _propose_initial_candidates(
        self, trials: Sequence[TrialProgress], rng: np.random.Generator
    ) -> FloatArray:
        """Return random codes by descending distance to the nearest of `trials`."""
        codes = self.encoder.sample_codes(INITIAL_CANDIDATE_COUNT, rng)
        if not trials:
            return codes
        trial_features = self._build_inputs(trials[-MAX_PENDING_TRIALS:]).features
        distances = cdist(self._compute_features(codes), trial_features, "cityblock")
        return np.asarray(codes[np.argsort(-distances.min(1), kind="stable")])

    def _mutate_trials(self, parents: Sequence[TrialProgress], rng: np.random.Generator) -> FloatArray:
        """Return codes near `parents`: 1.5 settings on average are resampled, and ordered ones get noise."""
        encoder = self.encoder
        parent_codes = encoder.encode_configurations(trial.params for trial in parents)
        quantiles = encoder.codes_to_quantiles(parent_codes)[rng.integers(len(parents), size=CANDIDATE_COUNT)]
        ordered = np.array([dimension.ordered for dimension in encoder.dimensions.values()])
        noise = rng.normal(size=quantiles.shape) * rng.choice([0, 0.03, 0.1], size=(CANDIDATE_COUNT, 1))
        quantiles += noise * ordered
        resample = np.isnan(quantiles) | (rng.random(quantiles.shape) * len(encoder.dimensions) < 1.5)
        return encoder.quantiles_to_codes(
            np.where(resample, rng.random(quantiles.shape), quantiles.clip(0, 1))
        )

    def _build_inputs(self, trials: Sequence[TrialProgress], search_id: int = 0) -> KernelInputs:
        codes = self.encoder.encode_configurations(trial.params for trial in trials)
        return KernelInputs(self._compute_features(codes), np.full(len(trials), search_id, dtype=float))

    def _compute_features(self, codes: FloatArray) -> FloatArray:
        """Return [configurations, features] in units of the length scale. A NaN code maps to the center."""
        columns = [np.zeros((len(codes), 0))]
        for dimension, column in zip(self.encoder.dimensions.values(), codes.T, strict=True):
            if dimension.ordered:
                length_scale = MIN_LENGTH_SCALE + LENGTH_SCALE_STEPS / dimension.value_count
                columns.append(
                    np.nan_to_num(dimension.codes_to_quantiles(column[:, None]) - 0.5) / length_scale
                )
            else:
                one_hot = column[:, None] == np.arange(dimension.value_count)
                missing = np.isnan(column[:, None])
                columns.append(np.where(missing, 1 / dimension.value_count, one_hot) * ONE_HOT_SCALE)
        return np.hstack(columns)


def select_observed_trials(trials: Sequence[TrialProgress]) -> list[TrialProgress]:
    """Return the scored and failed `trials` that the surrogate is fitted to, best first.

    Above `MAX_OBSERVED_TRIALS`, half of the result are the best trials, and half are evenly spaced in the
    ranking of the others.
    """
    observed = [trial for trial in trials if trial.curve or trial.state == "failed"]
    ranked = sorted(observed, key=lambda trial: -trial.best_score)
    if len(ranked) <= MAX_OBSERVED_TRIALS:
        return ranked
    half = MAX_OBSERVED_TRIALS // 2
    return ranked[:half] + [ranked[round(index)] for index in np.linspace(half, len(ranked) - 1, half)]


def _compute_utilities(trials: Sequence[TrialProgress]) -> FloatArray:
    """Return the standardized negative log of each trial's rank quantile.

    Ranks bound the influence of a diverged trial. The logarithm emphasizes differences among the best.
    """
    if not trials:
        return np.zeros(0)
    ranks = rankdata(np.nan_to_num([-trial.best_score for trial in trials], nan=np.inf))
    utilities = -np.log((ranks - 0.5) / len(trials))
    return np.asarray((utilities - utilities.mean()) / max(utilities.std(), 1e-9))


def _predict_log_time_ratios(
    trials: Sequence[TrialProgress], trial_features: FloatArray, candidate_features: FloatArray
) -> FloatArray:
    """Return the log of each candidate's training time over that of `trials[0]`, by ridge regression.

    The curve length is an almost unpenalized covariate, so that a configuration does not appear expensive
    because its trial passed more rungs.
    """
    timed_indices = [
        index
        for index, trial in enumerate(trials)
        if trial.curve and trial.seconds > 0 and trial.state != "failed"
    ]
    if len(timed_indices) < 3:
        return np.zeros(len(candidate_features))
    timed_trials = [trials[index] for index in timed_indices]
    log_lengths, log_seconds = np.log([(len(trial.curve), trial.seconds) for trial in timed_trials]).T
    design = np.column_stack([np.ones(len(timed_indices)), log_lengths, trial_features[timed_indices]])
    penalty = np.diag(np.r_[1e-6, 1e-3, np.full(trial_features.shape[1], 0.1)])
    coefficients = np.linalg.solve(design.T @ design + penalty, design.T @ (log_seconds - log_lengths))
    return np.asarray((candidate_features - trial_features[0]) @ coefficients[2:])
