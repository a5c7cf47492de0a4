"""Random search."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..schedulers.base import TrialProgress
from .base import CandidateSampler
from .encoding import FloatArray


class RandomSampler(CandidateSampler):
    """Samples feasible configurations without replacement, regardless of scores."""

    def propose_candidates(
        self, trials: Sequence[TrialProgress], rng: np.random.Generator
    ) -> Iterable[FloatArray]:
        """Return no candidates, so that every suggestion is a random sample."""
        return ()
