"""A synthetic task with known true scores, and curves as short and noisy as those of a live search."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from knntune.search.policies import SearchPolicy
from knntune.search.samplers.base import SamplingProblem
from knntune.search.schedulers.base import TrialProgress
from knntune.spaces.ranges import Interval
from knntune.spaces.settings import Params

from .simulated_search import SimulatedSearch, SimulationOptions

RANGES = {name: Interval(0.0, 1.0) for name in ("rate", "size", "a", "b", "idle")}
"""`rate` is a learning rate, `size` is a model size, and `idle` has no effect on the score."""
OPTIMAL_SCORE = 0.7
SETTING_WEIGHTS = np.array([0.8, 0.2, 0.2, 0.1, 0.0])


@dataclass(frozen=True)
class SyntheticTask:
    """The true score decreases with the distance from a random optimum.

    A low `rate` or a large `size` converges slowly.
    """

    seed: int
    point_count: int
    noise_std: float
    """The standard deviation of a run around its true score, and of each point around its run."""

    @cached_property
    def _optimum(self) -> NDArray[np.float64]:
        return np.random.default_rng([self.seed, 0, 1]).uniform(0.1, 0.9, len(RANGES))

    def compute_true_score(self, params: Params) -> float:
        """Return the noise-free final score of `params`."""
        differences = np.array([params[name] for name in RANGES], dtype=float) - self._optimum
        return float(OPTIMAL_SCORE * np.exp(-SETTING_WEIGHTS @ differences**2 / OPTIMAL_SCORE))

    def sample_curve(self, params: Params, rng: np.random.Generator) -> list[float]:
        """Return a curve of `point_count` scores for `params`, with noise from `rng`."""
        learning_rate, model_size = np.array([params["rate"], params["size"]], dtype=float)
        elapsed_fraction = np.arange(1, self.point_count + 1) / self.point_count
        # The normalized integral of a learning rate that decays linearly to zero.
        schedule_integral = 1 - (1 - elapsed_fraction) ** 2
        convergence = 1 - np.exp(-schedule_integral * (2 + 4 * learning_rate - model_size))
        final_score = self.compute_true_score(params) + rng.normal(0, self.noise_std)
        scores = final_score * convergence / convergence[-1] + rng.normal(0, self.noise_std, self.point_count)
        return [float(score) for score in scores]

    def create_search(self, policy: SearchPolicy, trial_budget: int) -> SimulatedSearch:
        """Return an unstarted search of `trial_budget` trials under `policy`. Trial 0 is protected."""
        rng = np.random.default_rng([self.seed, 0, 2])
        return SimulatedSearch(
            policy,
            SamplingProblem(RANGES, seed=self.seed),
            lambda params: (params, self.sample_curve(params, rng)),
            trial_budget,
            SimulationOptions(protect_first=True),
        )

    def compute_regret(self, trial: TrialProgress) -> float:
        """Return the optimal score minus the true score of `trial`, in points of F."""
        return 100 * (OPTIMAL_SCORE - self.compute_true_score(trial.params))
