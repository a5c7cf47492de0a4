"""Predicts the references of a record's paper from the record's text.

A pair's label is one bit, but a training record's whole reference list is known. So the lists R are
compressed to U = R V by SVD, which keeps R Rᵀ ≈ U Uᵀ, and U is regressed on the TF-IDF rows X:

    G = (X Xᵀ + ridge · I)⁻¹,    A = G U,    the prediction for a new record x is x Xᵀ A.

The prediction for training record i is Uᵢ - Aᵢ / Gᵢᵢ, its exact leave-one-out value. Otherwise the model
would train on predictions that are far more accurate than those for new records.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from .coupling import Array, Sparse
from .tables import Fields
from .tfidf import Tfidf

MAX_RECORDS = 8000
"""The regression's memory is quadratic in its record count, so at most this many records are used."""


def compress_references(references: Sparse, rank: int) -> Array:
    """Return U [records, rank] for `references` (R), ignoring papers that only one record cites."""
    from sklearn.utils.extmath import randomized_svd

    shared_references = references[:, np.flatnonzero(references.sum(0) > 1)]
    embeddings = np.zeros((references.shape[0], rank), np.float32)
    if component_count := min(rank, *shared_references.shape):
        singular_vectors, singular_values, _ = randomized_svd(
            shared_references, component_count, random_state=0
        )
        embeddings[:, :component_count] = singular_vectors * singular_values
    return embeddings


@dataclass(frozen=True)
class ReferencePredictor:
    """The fitted regression. The field names `duals` and `left_out` are stored tensor keys."""

    tfidf: Tfidf
    records: Sequence[Fields]
    duals: Array
    """A [records, rank], scaled so that a prediction's norm is about 1."""
    left_out: Array
    """The leave-one-out predictions [records, rank], with the same scale."""

    @classmethod
    def fit(
        cls, tfidf: Tfidf, records: Sequence[Fields], references: Sparse, rank: int, ridge: float
    ) -> Self:
        """Regress `references`, compressed to `rank`, on the `tfidf` of `records`, with penalty `ridge`."""
        kernel = torch.from_numpy(tfidf.compute_similarities(records, records))
        kernel.diagonal().add_(ridge)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel)).numpy()
        targets = compress_references(references, rank)
        duals = inverse @ targets
        left_out = targets - duals / inverse.diagonal()[:, None]
        scale = max(float(np.sqrt(np.square(left_out).sum(1).mean())), 1e-3)
        return cls(tfidf, records, duals / scale, left_out / scale)

    @cached_property
    def _weights(self) -> Array:
        return np.asarray(self.tfidf(self.records).T @ self.duals)

    @cached_property
    def _index_by_record(self) -> dict[Fields, int]:
        return {record: index for index, record in enumerate(self.records)}

    def __call__(self, records: Sequence[Fields]) -> Array:
        """Return the predictions [records, rank] for `records`."""
        training_indices = np.array([self._index_by_record.get(record, -1) for record in records])
        predictions: Array = self.left_out[training_indices]
        if len(new_indices := np.flatnonzero(training_indices < 0)):
            new_records = [records[index] for index in new_indices.tolist()]
            predictions[new_indices] = self.tfidf(new_records) @ self._weights
        return predictions
