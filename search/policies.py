"""The registry of search policies, which maps each value of `budget.policy` to a sampler and a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass

from ..spaces.errors import build_unknown_name_error
from .samplers.base import BaseSampler, SamplingProblem
from .samplers.gp_sampler import GaussianProcessSampler
from .samplers.optuna_adapter import create_tpe_sampler
from .samplers.random import RandomSampler
from .schedulers.asha import AshaScheduler
from .schedulers.base import BaseScheduler
from .schedulers.fifo import FifoScheduler
from .schedulers.successive_halving import SuccessiveHalvingScheduler


@dataclass(frozen=True)
class SearchPolicy:
    """A sampler factory and a scheduler. Any sampler works with any scheduler."""

    create_sampler: Callable[[SamplingProblem], BaseSampler]
    scheduler: BaseScheduler


DEFAULT_POLICY = "halving-gp"
POLICIES: dict[str, SearchPolicy] = {
    DEFAULT_POLICY: SearchPolicy(GaussianProcessSampler, SuccessiveHalvingScheduler()),
    "tpe-asha": SearchPolicy(create_tpe_sampler, AshaScheduler()),
    "random": SearchPolicy(RandomSampler, FifoScheduler()),
}


def get_policy(name: str) -> SearchPolicy:
    """Return the policy registered as `name`.

    Raises:
        InputError: If `name` is not in `POLICIES`.
    """
    if name not in POLICIES:
        raise build_unknown_name_error("policy", "policy", name, POLICIES)
    return POLICIES[name]
