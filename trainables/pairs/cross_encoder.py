"""The paper's model: both records in one sequence, and a linear layer on its first token."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...spaces.pairs import PairsSettings
from ..networks.device import Array
from .record_encoder import RecordEncoder
from .tables import Fields

CHUNK_SIZE = 4096
"""Pairs that are held as tokens at once."""


class CrossEncoder(nn.Module):
    """One logit with a sigmoid equals the paper's two with a softmax: only their difference matters."""

    def __init__(self, record_encoder: RecordEncoder, settings: PairsSettings):
        super().__init__()
        self.record_encoder = record_encoder
        self.head = nn.Sequential(
            nn.Dropout(settings.head_dropout), nn.Linear(record_encoder.backbone.width, 1)
        )

    def forward(self, records: Sequence[Fields], pairs: Array) -> Tensor:
        """Return the logits of `pairs` [pairs, 2]. A pair is always read in the order of its texts."""
        logits = []
        for start in range(0, len(pairs), CHUNK_SIZE):
            sequences = [sorted((records[a], records[b])) for a, b in pairs[start : start + CHUNK_SIZE]]
            logits.append(self.head(self.record_encoder.encode(sequences))[:, 0])
        return torch.cat(logits)
