"""From the log probabilities of generator and retriever to one label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..metrics import compute_micro_scores
from ..networks.device import Array

PRIOR_STRENGTH = 10.0
"""The penalty on the weights' distance from uniform, which a dev set of a hundred examples needs."""


@dataclass(frozen=True)
class Calibration:
    """Its fields are the stored keys of `fitted` in model.json."""

    weights: list[float]
    """The mix is softmax(Σ weight × a source's log probabilities)."""
    threshold: float | None = None
    """The likeliest relation is chosen if it is more probable than this. None takes the likeliest label."""

    @classmethod
    def create_uniform(cls, source_count: int) -> Self:
        return cls([1 / source_count] * source_count)

    @classmethod
    def fit(cls, log_probs: Array, allowed: Array, gold_ids: Array, negative_id: int | None) -> Self:
        """Fit on dev. `log_probs` is [sources, examples, labels]; a gold id of -1 is an unknown label.

        The weights maximize likelihood, which is smooth and calibrates the mix. With calibrated
        probabilities, predicting a relation raises micro F exactly when its probability exceeds F / 2
        (Lipton et al., 2014). So the threshold needs no search, which would overfit a small dev set.
        """
        rows = np.flatnonzero((gold_ids >= 0) & allowed[np.arange(len(gold_ids)), gold_ids])
        weights = _fit_weights(*map(torch.from_numpy, (log_probs[:, rows], allowed[rows], gold_ids[rows])))
        if negative_id is None:
            return cls(weights)
        label_ids, _ = cls(weights).choose_labels(log_probs, allowed, negative_id)
        return cls(weights, compute_micro_scores(gold_ids, label_ids, negative_id)[2] / 2)

    def choose_labels(self, log_probs: Array, allowed: Array, negative_id: int | None) -> tuple[Array, Array]:
        """Return each example's label id, and that label's probability."""
        mixed = _mix_log_probs(*map(torch.from_numpy, (np.array(self.weights), log_probs, allowed)))
        probabilities = mixed.exp().numpy()
        ranking = probabilities.copy()
        if self.threshold is not None:
            ranking[:, negative_id] = max(self.threshold, 1e-9)
        label_ids = ranking.argmax(-1)
        return label_ids, probabilities[np.arange(len(label_ids)), label_ids]


def _mix_log_probs(weights: Tensor, log_probs: Tensor, allowed: Tensor) -> Tensor:
    return torch.einsum("s,sel->el", weights, log_probs).masked_fill(~allowed, -torch.inf).log_softmax(-1)


@torch.enable_grad()
def _fit_weights(log_probs: Tensor, allowed: Tensor, gold_ids: Tensor) -> list[float]:
    uniform = torch.tensor(Calibration.create_uniform(len(log_probs)).weights, dtype=log_probs.dtype)
    log_weights = uniform.log().requires_grad_()  # so that the weights stay positive
    optimizer = torch.optim.LBFGS([log_weights], max_iter=50, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = F.nll_loss(_mix_log_probs(log_weights.exp(), log_probs, allowed), gold_ids, reduction="sum")
        loss = loss + PRIOR_STRENGTH * (log_weights.exp() - uniform).square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return log_weights.detach().exp().tolist()
