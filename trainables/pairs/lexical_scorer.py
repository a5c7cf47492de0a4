"""The part of a pair's logit that needs no encoder: shared words, and likely shared references."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...spaces.pairs import PairsSettings
from ..networks.device import BatchArray
from .bi_encoder import COSINE_SCALE
from .coupling import Sparse
from .reference_predictor import MAX_RECORDS, ReferencePredictor
from .tables import Fields
from .tfidf import Tfidf, fit_tfidf

STORED_KEYS = ("duals", "left_out")


class LexicalFeatures(NamedTuple):
    """Of two sets of records. A feature that the settings turn off is None."""

    cosines: BatchArray | None
    """[left, right]"""
    left_references: BatchArray | None
    right_references: BatchArray | None
    """[records, reference_rank]"""


class LexicalScorer(nn.Module):
    """logit(a, b) = w₀ + w₁ cos(xₐ, x_b) + w₂ cₐ·c_b + w₃ cos(cₐ, c_b), for TF-IDF x and references c."""

    def __init__(self, settings: PairsSettings):
        super().__init__()
        self.settings = settings
        self.weights = nn.Parameter(torch.tensor([0.0, 0.5, 0.1, 0.1]))
        self.reference_predictor: ReferencePredictor | None = None

    def set_training_records(self, records: Sequence[Fields]) -> None:
        self._training_records = tuple(records)
        self._regressed_rows = np.sort(np.random.default_rng(0).permutation(len(records))[:MAX_RECORDS])
        self._regressed_records = [records[row] for row in self._regressed_rows.tolist()]
        self.__dict__.pop("tfidf", None)

    @cached_property
    def tfidf(self) -> Tfidf:
        return fit_tfidf(self._training_records)

    def fit(self, references: Sparse, prior: float) -> None:
        """Regress the training records' `references`, and start the bias at `prior`, a probability."""
        self.weights.data[0] = float(np.log(prior / (1 - prior))) / COSINE_SCALE
        if rank := self.settings.reference_rank:
            self.reference_predictor = ReferencePredictor.fit(
                self.tfidf,
                self._regressed_records,
                references[self._regressed_rows],
                rank,
                self.settings.ridge,
            )

    def get_stored_tensors(self) -> dict[str, Tensor]:
        predictor = self.reference_predictor
        return {key: torch.from_numpy(getattr(predictor, key)) for key in STORED_KEYS if predictor}

    def load_stored_tensors(self, stored: dict[str, Tensor]) -> None:
        if self.settings.reference_rank:
            duals, left_out = (stored[key].numpy() for key in STORED_KEYS)
            self.reference_predictor = ReferencePredictor(
                self.tfidf, self._regressed_records, duals, left_out
            )

    def compute_features(self, left: Sequence[Fields], right: Sequence[Fields]) -> LexicalFeatures:
        """On the host."""
        predictor = self.reference_predictor
        cosines = self.tfidf.compute_similarities(left, right) if self.settings.lexical else None
        return LexicalFeatures(cosines, *(predictor(side) if predictor else None for side in (left, right)))

    def forward(self, features: LexicalFeatures) -> Tensor:
        """Return logits that broadcast to [left, right]."""
        (cosines, a, b), weights = features, COSINE_SCALE * self.weights
        logits = weights[0]
        if cosines is not None:
            logits = logits + weights[1] * cosines
        if a is not None and b is not None:
            logits = logits + weights[2] * (a @ b.T) + weights[3] * (F.normalize(a) @ F.normalize(b).T)
        return logits
