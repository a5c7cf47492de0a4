"""Soft k nearest neighbours: Algorithm 1 of Makino, Miwa and Sasaki (2024), after Plötz and Roth (2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor

SELECTED_LOGIT = -1e20
EXCLUDED_LOGIT = -1e30


def normalize_slots(vectors: Tensor) -> Tensor:
    """Map [examples, L, d] to [examples, L × d], so that a dot product is the mean cosine over slots."""
    unit_vectors: Tensor = F.normalize(vectors.float(), dim=-1).flatten(1) * vectors.shape[1] ** -0.5
    return unit_vectors


def compute_soft_knn(s: Tensor, k: int, temperature: float, allowed: Tensor | None = None) -> Tensor:
    """Return the weights w [queries, k, candidates] for distances s [queries, candidates].

    Neighbour j of a query is Σᵢ w[j, i] · Eᵢ. As the temperature falls, w[j] becomes the one-hot vector
    of the j-th nearest candidate. Candidates that are not `allowed` get no weight.
    """
    logits = -s / temperature
    if allowed is not None:
        logits = logits.masked_fill(~allowed, EXCLUDED_LOGIT)
    weights = [logits.softmax(-1)]
    for _ in range(k - 1):
        logits = logits + _compute_log_complement(weights[-1])  # suppresses what was already selected
        weights.append(logits.softmax(-1))
    w = torch.stack(weights, dim=1)
    return w if allowed is None else w * allowed[:, None]


def _compute_log_complement(w: Tensor) -> Tensor:
    """log(1 - w), kept finite.

    A weight of 1 must rank its candidate below all others. Clamping 1 - w would lower it by a few dozen at
    most, and a softmax at a low temperature would select it again.
    """
    is_selected = w >= 1
    return torch.log1p(-w.masked_fill(is_selected, 0)).masked_fill(is_selected, SELECTED_LOGIT)
