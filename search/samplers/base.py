"""The sampler interface, and the filter that restricts suggestions to feasible, untried configurations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ...spaces.ranges import Range
from ...spaces.settings import Params
from ..schedulers.base import TrialProgress
from .encoding import ConfigurationEncoder, FloatArray

FALLBACK_SAMPLE_COUNT = 512
MAX_ENUMERATED_CONFIGURATIONS = 100_000
"""A space up to this size is enumerated before it counts as exhausted. Larger ones get as many samples."""


@dataclass(frozen=True)
class SamplingProblem:
    """The inputs of a sampler that are constant during a search."""

    ranges: Mapping[str, Range]
    is_feasible: Callable[[Params], bool] = lambda params: True
    seed: int = 0
    prior_trials: Sequence[TrialProgress] = ()
    """The trials of a previous search. Their params may lack settings or lie outside `ranges`."""


class BaseSampler(ABC):
    """Suggests the configuration of each new trial."""

    @abstractmethod
    def suggest_params(self, trials: Sequence[TrialProgress]) -> Params | None:
        """Return the next configuration, or None if the space is exhausted.

        Args:
            trials: All trials of the search, in the order of their creation. They are not modified.
        """


class CandidateSampler(BaseSampler):
    """Suggests the first feasible, untried candidate that a subclass proposes for `problem`.

    A suggestion depends only on `problem` and the trials, so a resumed search needs no sampler state.
    """

    def __init__(self, problem: SamplingProblem) -> None:
        self.problem = problem
        self.encoder = ConfigurationEncoder(problem.ranges)

    @abstractmethod
    def propose_candidates(
        self, trials: Sequence[TrialProgress], rng: np.random.Generator
    ) -> Iterable[FloatArray]:
        """Return candidate codes, each of shape [settings], best first. They may be infeasible or tried.

        Args:
            trials: All trials of the search, in the order of their creation.
            rng: The only source of randomness, seeded by `problem.seed` and the number of trials.
        """

    def suggest_params(self, trials: Sequence[TrialProgress]) -> Params | None:
        """Return a feasible configuration that is not in `trials`, or None if the space is exhausted.

        If no candidate qualifies, the result is a random configuration that does.
        """
        rng = np.random.default_rng([self.problem.seed, len(trials)])
        trial_codes = self.encoder.encode_configurations(trial.params for trial in trials)
        tried_codes = set(map(tuple, trial_codes.tolist()))
        for codes in chain(self.propose_candidates(trials, rng), self._generate_fallback_candidates(rng)):
            if tuple(codes.tolist()) not in tried_codes:
                params = self.encoder.decode_configuration(codes)
                if self.problem.is_feasible(params):
                    return params
        return None

    def _generate_fallback_candidates(self, rng: np.random.Generator) -> Iterator[FloatArray]:
        """Yield random samples, then the shuffled space if it can be enumerated, or else more samples."""
        encoder = self.encoder
        yield from encoder.sample_codes(FALLBACK_SAMPLE_COUNT, rng)
        if encoder.configuration_count > MAX_ENUMERATED_CONFIGURATIONS:
            yield from encoder.sample_codes(MAX_ENUMERATED_CONFIGURATIONS, rng)
        elif encoder.dimensions:
            shape = [int(dimension.value_count) for dimension in encoder.dimensions.values()]
            flat_indices = rng.permutation(int(encoder.configuration_count))
            yield from np.column_stack(np.unravel_index(flat_indices, shape)).astype(float)
