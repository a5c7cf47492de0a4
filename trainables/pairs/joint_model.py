"""The networks of the pairs model, and the loss of one training step through them."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...spaces.pairs import PairsSettings
from ..array_cache import ArrayCache
from ..dataset import Dataset, Info
from ..model import Model, ParameterGroup, StepRequest
from ..networks.device import Array, BatchArray
from ..networks.encoder import EncoderBatch
from .bi_encoder import BiEncoder
from .coupling import build_incidence_matrix, compute_coupling_matrix
from .cross_encoder import CrossEncoder
from .fields import select_fields
from .lexical_scorer import LexicalFeatures, LexicalScorer
from .record_encoder import RecordEncoder
from .record_index import RecordIndex
from .tables import Fields, get_pair_indices, get_records

CENTRE_SAMPLE_SIZE = 128


class BiEncoderBatch(NamedTuple):
    """Scores every pair of the step's records."""

    features: LexicalFeatures
    targets: BatchArray
    weights: BatchArray
    """[records, records], as `targets`: each pair's weight in the loss."""
    vectors: BatchArray | None
    """[records, width], if the step does not train the encoder."""
    sequences: tuple[EncoderBatch, ...]
    """Otherwise the records, in micro-batches."""


class CrossEncoderBatch(NamedTuple):
    features: LexicalFeatures
    """Of the pairs' first and second records, so only the diagonal is used."""
    targets: BatchArray
    weights: BatchArray
    sequences: EncoderBatch
    trains_encoder: bool


class JointModel(Model[PairsSettings]):
    task = "pairs"
    stored_prefixes: ClassVar[dict[str, str]] = {
        "encoder.record_encoder.backbone.": "encoder.reading.network.",
        "encoder.record_encoder.": "encoder.reading.",
        "lexical_scorer.": "overlap.",
    }

    def __init__(self, settings: PairsSettings, info: Info, revisions: dict[str, str | None] | None = None):
        super().__init__(settings, info, revisions)
        self.field_names = select_fields(settings.fields, info["fields"])
        record_encoder = RecordEncoder(
            self.sources["encoder"], self.device_config, settings, self.field_names
        )
        self.encoder = (
            CrossEncoder(record_encoder, settings)
            if settings.is_cross_encoder
            else BiEncoder(record_encoder, settings)
        )
        self.lexical_scorer = LexicalScorer(settings)
        self.to(self.device_config.device)

    def set_records(self, record_index: RecordIndex) -> list[Fields]:
        """Keep the records that `predict` searches, and return those of the training split."""
        self.record_index = record_index
        training_records = [record_index.records[row] for row in record_index.training_indices]
        self.lexical_scorer.set_training_records(training_records)
        return training_records

    def attach(self, dataset: Dataset, shared_cache: ArrayCache | None = None) -> None:
        table = get_records(dataset)
        records = self.set_records(RecordIndex(table, self.info["fields"], self.field_names))
        self._pairs, self._is_relevant = get_pair_indices(dataset.train), dataset.train["relevant"].to_numpy()
        self._references = build_incidence_matrix(
            [references or () for references in table["references"].to_pylist()]
        )
        prior = (self._is_relevant.sum() + 1) / (len(self._is_relevant) + 2)
        self.lexical_scorer.fit(self._references[self.record_index.training_indices], prior)
        if isinstance(self.encoder, BiEncoder):
            if self.encoder.record_encoder.is_frozen:
                self.encoder.get_vectors(self.record_index.records, shared_cache)
            else:
                records = records[:: -(-len(records) // CENTRE_SAMPLE_SIZE)]
            self.encoder.centre.copy_(torch.from_numpy(self.encoder.get_vectors(records)).mean(0))

    def get_parameter_groups(self) -> list[ParameterGroup]:
        encoder_parameters, other_parameters = self.partition_parameters("encoder.record_encoder.")
        return [
            ParameterGroup(encoder_parameters, self.settings.learning_rate, trains_in_warmup=False),
            ParameterGroup(other_parameters, self.settings.head_learning_rate),
        ]

    def build_batch(self, request: StepRequest) -> list[BiEncoderBatch] | list[CrossEncoderBatch]:
        pairs = request.rng.permuted(self._pairs[request.row_indices], axis=1)
        trains_encoder = not (request.is_warmup or self.encoder.record_encoder.is_frozen)
        if isinstance(self.encoder, BiEncoder):
            return [self._build_bi_encoder_batch(request, pairs, self.encoder, trains_encoder)]
        sequences = [[self.record_index.records[row] for row in pair] for pair in pairs]
        targets = self._is_relevant[request.row_indices].astype(np.float32)
        return [
            CrossEncoderBatch(
                self.lexical_scorer.compute_features(
                    *zip(*(sequences[index] for index in indices), strict=True)
                ),
                targets[indices],
                np.full(len(indices), 1 / len(pairs), np.float32),
                batch,
                trains_encoder,
            )
            for indices, batch in self.encoder.record_encoder.collate_micro_batches(
                sequences, request.micro_batch_size, request.capacities
            )
        ]

    def _build_bi_encoder_batch(
        self, request: StepRequest, pairs: Array, encoder: BiEncoder, trains_encoder: bool
    ) -> BiEncoderBatch:
        """Records are repeated up to their capacity, with no weight in the loss."""
        rows, pair_indices = np.unique(pairs, return_inverse=True)
        record_count, capacity = len(rows), request.capacities.get_count("records", len(rows))
        rows = np.resize(rows, capacity)
        targets, weights = np.zeros((2, capacity, capacity), np.float32)
        if self.settings.in_batch:
            targets[:] = compute_coupling_matrix(self._references, rows)
            weights[:record_count, :record_count] = 1 / (record_count * (record_count - 1))
            np.fill_diagonal(weights, 0)
        else:
            targets[*pair_indices.T] = self._is_relevant[request.row_indices]
            np.add.at(weights, tuple(pair_indices.T), 1 / len(pairs))
        records = [self.record_index.records[row] for row in rows]
        if not trains_encoder:
            features = self.lexical_scorer.compute_features(records, records)
            return BiEncoderBatch(features, targets, weights, encoder.get_vectors(records), ())
        micro_batches = encoder.record_encoder.collate_micro_batches(
            [(record,) for record in records], request.micro_batch_size, request.capacities
        )
        order = np.concatenate([indices for indices, _ in micro_batches])
        records, cells = [records[index] for index in order], np.ix_(order, order)
        features = self.lexical_scorer.compute_features(records, records)
        return BiEncoderBatch(
            features, targets[cells], weights[cells], None, tuple(batch for _, batch in micro_batches)
        )

    def compute_loss(self, batch: BiEncoderBatch | CrossEncoderBatch) -> Tensor:
        lexical_logits = self.lexical_scorer(batch.features)
        if isinstance(batch, CrossEncoderBatch):
            with torch.set_grad_enabled(batch.trains_encoder):
                states = self.encoder.record_encoder(batch.sequences)
            logits = (
                self.encoder.head(states)[:, 0] + lexical_logits.expand(len(states), len(states)).diagonal()
            )
        else:
            assert isinstance(self.encoder, BiEncoder)
            vectors = self.encoder.encode_micro_batches(batch.sequences) if batch.sequences else batch.vectors
            logits = lexical_logits + self.encoder(vectors, vectors)
        return F.binary_cross_entropy_with_logits(logits, batch.targets, batch.weights, reduction="sum")
