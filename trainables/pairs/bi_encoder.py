"""A vector for each record, so that n records cost n passes and not n²."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ...spaces.pairs import PairsSettings
from ..array_cache import ArrayCache
from ..networks.device import Array
from ..networks.dropout import apply_dropout
from ..networks.encoder import EncoderBatch
from .record_cache import RecordCache
from .record_encoder import RecordEncoder
from .tables import Fields

COSINE_SCALE = 10.0
"""Weights on cosines are stored divided by this, so that one learning rate suits them and the projections."""
SHARD_SIZE = 256


@lru_cache(maxsize=4)
def get_frozen_vectors(identity: Hashable) -> RecordCache[Array]:
    """A frozen encoder gives every trial in a process the same vectors."""
    return RecordCache()


class BiEncoder(nn.Module):
    """logit(a, b) = w · uₐ·u_b + (P uₐ)·(P u_b) + q·uₐ + q·u_b, for centred unit vectors u.

    The last two terms are there because some kinds of paper share references with almost any other.
    """

    centre: Tensor

    def __init__(self, record_encoder: RecordEncoder, settings: PairsSettings):
        super().__init__()
        self.record_encoder, width = record_encoder, record_encoder.backbone.width
        self.vector_cache: RecordCache[Array] = (
            get_frozen_vectors(record_encoder.identity) if record_encoder.is_frozen else RecordCache()
        )
        self._dropout_probability = settings.head_dropout
        self.head = nn.Linear(width, 1 + settings.head_size)
        self.weight = nn.Parameter(torch.tensor(0.2))
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("centre", torch.zeros(width))

    def train(self, mode: bool = True) -> Self:
        if not self.record_encoder.is_frozen:
            self.vector_cache.clear()
        return super().train(mode)

    def get_vectors(self, records: Sequence[Fields], shared_cache: ArrayCache | None = None) -> Array:
        """Return [records, width] on the host. Only a frozen encoder may pass `shared_cache`."""
        return np.stack(
            self.vector_cache.get_or_compute(records, lambda missing: self._encode(missing, shared_cache))
        )

    def _encode(self, records: list[Fields], shared_cache: ArrayCache | None) -> Array:
        shards = [records[start : start + SHARD_SIZE] for start in range(0, len(records), SHARD_SIZE)]

        def encode_shard(index: int) -> Array:
            return self.record_encoder.encode([(record,) for record in shards[index]]).cpu().numpy()

        if shared_cache is None:
            return np.concatenate([encode_shard(index) for index in range(len(shards))])
        keys = [sha256(ascii((self.record_encoder.identity, shard)).encode()).hexdigest() for shard in shards]
        return np.concatenate(shared_cache.get_arrays(keys, encode_shard))

    def encode_micro_batches(self, batches: Sequence[EncoderBatch]) -> Tensor:
        """The loss ties all records together, so the backward pass recomputes one micro-batch at a time."""
        if len(batches) == 1:
            vectors: Tensor = self.record_encoder(batches[0])
            return vectors
        return torch.cat([checkpoint(self.record_encoder, batch, use_reentrant=False) for batch in batches])

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the logits [left, right] of two sets of vectors."""
        a, b = (F.normalize(vectors - self.centre) for vectors in (left, right))
        p, q = (self.head(apply_dropout(u, self._dropout_probability * self.training)) for u in (a, b))
        logits: Tensor = COSINE_SCALE * self.weight * (a @ b.T) + p[:, 1:] @ q[:, 1:].T + (p[:, :1] + q[:, 0])
        return logits
