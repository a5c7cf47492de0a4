"""The soft prompt: a query and its neighbours, as input embeddings of the generator."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...spaces.relation import RelationSettings
from ..networks.device import Array
from ..networks.t5 import T5
from .knn import compute_soft_knn


class Retrieval(NamedTuple):
    queries: Tensor
    """[queries, slots, width]"""
    distances: Tensor
    """[queries, candidates]"""
    allowed: Tensor | None
    """[queries, candidates], or None for all."""
    candidates: Tensor
    """[candidates, slots, width]"""
    candidate_label_ids: Tensor


class Prompt(nn.Module):
    def __init__(self, width: int, slot_count: int, t5: T5, settings: RelationSettings, templates: list[str]):
        """With `database_text=sentence`, a neighbour has a label slot too, initialized from `templates`."""
        super().__init__()
        self.settings = settings

        def embed_tokens(token_ids: Iterable[int]) -> Tensor:
            return t5.embed_tokens(t5.device_config.to_device(np.array(token_ids)))

        # T5's embeddings are an order of magnitude larger than the outputs of a new linear layer.
        self.scale = float(embed_tokens(range(min(1024, t5.config.vocab_size))).std())
        self.linear = nn.Linear(width, t5.config.d_model)
        if settings.blank_start:
            self.linear.weight.data.zero_()
            self.linear.bias.data.copy_(embed_tokens([t5.config.pad_token_id])[0] / self.scale)
        self.labels = None
        if settings.database_text == "sentence":
            texts = (template.replace("{head}", "").replace("{tail}", "").strip() for template in templates)
            means = [embed_tokens(t5.tokenizer.encode(text).ids).mean(0) for text in texts]
            self.labels = nn.Parameter(torch.stack(means) / self.scale)
        neighbour_count = 0 if settings.neighbours == "none" else settings.k
        self.length = slot_count + neighbour_count * (slot_count + (self.labels is not None))

    def draw_random_distances(self, seeds: Iterable[int], candidate_count: int) -> Array | None:
        """With `neighbours=random`, return [seeds, candidate_count] on the host. Otherwise return None."""
        if self.settings.neighbours != "random":
            return None
        return np.stack([np.random.default_rng(seed).random(candidate_count, np.float32) for seed in seeds])

    def forward(self, retrieval: Retrieval, random_distances: Tensor | None = None) -> Tensor:
        """Return [queries, `length`, generator's width]."""
        queries, distances, allowed, candidates, label_ids = retrieval
        prompts: Tensor = self.linear(queries)
        if self.settings.neighbours == "none":
            return prompts * self.scale
        if random_distances is None:
            w = compute_soft_knn(distances, self.settings.k, self.settings.temperature, allowed)
        else:
            w = compute_soft_knn(random_distances, self.settings.k, 1e-9, allowed)
        neighbours = self.linear((w @ candidates.flatten(1)).unflatten(-1, candidates.shape[1:]))
        if self.labels is not None:
            label_weights = w.new_zeros(*w.shape[:2], len(self.labels)).index_add(2, label_ids, w)
            neighbours = torch.cat([neighbours, (label_weights @ self.labels)[:, :, None]], dim=2)
        return torch.cat([prompts, neighbours.flatten(1, 2)], dim=1) * self.scale
