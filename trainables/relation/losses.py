"""The retriever's own loss, and the limit on the generator's gradient relative to it."""

import torch
from torch import Tensor

from .knn import compute_soft_knn
from .prompt import Retrieval


def compute_neighbour_loss(retrieval: Retrieval, label_ids: Tensor, temperature: float) -> Tensor:
    """Return the mean of -log(weight on candidates with the query's label); 0 for a query without any."""
    assert retrieval.allowed is not None
    is_match = (label_ids[:, None] == retrieval.candidate_label_ids) & retrieval.allowed
    weights = compute_soft_knn(retrieval.distances, 1, temperature, retrieval.allowed)[:, 0]
    return -(torch.log((weights * is_match).sum(-1) + 1e-9) * is_match.any(-1)).mean()


def limit_prompt_gradient(prompts: Tensor, vectors: Tensor, retrieval_loss: Tensor, limit: float) -> Tensor:
    """Return `prompts`, with a gradient that is scaled down in the backward pass where necessary.

    Its norm on the retriever's `vectors` is at most `limit` times that of `retrieval_loss`.
    """
    max_norm = limit * torch.autograd.grad(retrieval_loss, vectors, retain_graph=True)[0].norm()

    def scale_gradient(gradient: Tensor) -> Tensor:
        norm = torch.autograd.grad(prompts, vectors, gradient, retain_graph=True)[0].norm()
        return gradient * torch.clamp(max_norm / (norm + 1e-12), max=1)

    limited_prompts = prompts.view_as(prompts)
    limited_prompts.register_hook(scale_gradient)
    return limited_prompts
