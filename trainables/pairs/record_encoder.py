"""An encoder of records, with a trainable token such as [FULL NAME] before each field."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from ...spaces.errors import InputError
from ...spaces.pairs import PairsSettings
from ..networks.capacities import Capacities, split_by_length
from ..networks.device import Array, DeviceConfig
from ..networks.encoder import Encoder, EncoderBatch, EncoderInput, collate_encoder_inputs
from ..networks.lora import LoraConfig
from ..networks.source import Source
from .tables import Fields

MAX_TOKEN_CHARACTERS = 32
"""No more of a field is tokenized than could fit."""


def truncate_lengths(lengths: Array, max_total: int) -> Array:
    """Return `lengths` with the longest cut first, so that they add up to `max_total` at most."""
    ascending = np.sort(lengths)
    limits = (max_total - np.cumsum(ascending) + ascending) // np.arange(len(lengths), 0, -1)
    return lengths if lengths.sum() <= max_total else np.minimum(lengths, limits.max())


class RecordEncoder(nn.Module):
    """Returns the first token's state of a pair for a cross-encoder, and else a record's mean state."""

    def __init__(
        self, source: Source, device_config: DeviceConfig, settings: PairsSettings, field_names: Sequence[str]
    ):
        super().__init__()
        self.device_config, self._settings, tuning = device_config, settings, settings.resolved_tuning
        self.is_frozen = tuning == "frozen"
        self.identity = (source, device_config, tuple(field_names), settings.max_length)
        """Everything that determines a frozen encoder's vectors."""
        lora_config = LoraConfig(settings.lora_rank, settings.lora_rank) if tuning == "lora" else None
        dropout_probability = 0.0 if self.is_frozen else settings.dropout
        self.backbone = Encoder(source, device_config, lora_config, dropout_probability, tuning == "full")
        tokenizer = self.backbone.tokenizer
        sample = tokenizer.encode("a", "a" if settings.is_cross_encoder else None)
        self._template = [
            (side, *np.array([token[1:] for token in run]).T)
            for side, run in groupby(
                zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True), lambda token: token[0]
            )
        ]
        """Runs of (the record's index, or None for the model's special tokens; their ids; their segments)."""
        self._has_segments = getattr(self.backbone.config, "type_vocab_size", 0) > max(sample.type_ids)
        model_limit = (self.backbone.max_tokens - sample.sequence_ids.count(None)) // (
            1 + settings.is_cross_encoder
        )
        max_length = min(settings.max_length, model_limit)
        self._max_text_tokens = max_length - len(field_names)
        if self._max_text_tokens < len(field_names):
            raise InputError(
                f"max_length: {max_length} tokens cannot hold {len(field_names)} fields; "
                "choose fewer `fields`"
            )
        embeddings = self.backbone.model.get_input_embeddings().weight
        names = (tokenizer.encode(name.replace("_", " "), add_special_tokens=False) for name in field_names)
        initial_tokens = torch.stack([embeddings[name.ids].float().mean(0) for name in names])
        self.field_tokens = nn.Parameter(initial_tokens, requires_grad=not self.is_frozen)

    def _tokenize_record(self, record: Fields) -> Array:
        """The token of field f has the id -1 - f."""
        texts = (text[: self._max_text_tokens * MAX_TOKEN_CHARACTERS] for text in record)
        fields = [self.backbone.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        lengths = truncate_lengths(np.array(list(map(len, fields))), self._max_text_tokens)
        return np.array([token for f, field in enumerate(fields) for token in (-1 - f, *field[: lengths[f]])])

    def tokenize(self, sequences: Sequence[Sequence[Fields]]) -> list[EncoderInput]:
        """Each of `sequences` is one record, or two for a cross-encoder."""
        distinct_records = {record for records in sequences for record in records}
        token_ids = {record: self._tokenize_record(record) for record in distinct_records}
        inputs = []
        for records in sequences:
            runs = [ids if side is None else token_ids[records[side]] for side, ids, _ in self._template]
            segment_ids = np.repeat([segments[0] for *_, segments in self._template], list(map(len, runs)))
            length = len(segment_ids)
            weights = (
                np.eye(length, 1) if self._settings.is_cross_encoder else np.full((length, 1), 1 / length)
            )
            inputs.append(
                EncoderInput(
                    np.concatenate(runs),
                    weights.astype(np.float32),
                    segment_ids if self._has_segments else None,
                )
            )
        return inputs

    def collate_micro_batches(
        self, sequences: Sequence[Sequence[Fields]], micro_batch_size: int, capacities: Capacities
    ) -> list[tuple[Array, EncoderBatch]]:
        """Return micro-batches on the host, each with its indices in `sequences`."""
        inputs = self.tokenize(sequences)
        max_tokens = max(
            1, self.device_config.max_batch_tokens * micro_batch_size // self._settings.batch_size
        )
        return [
            (indices, collate_encoder_inputs([inputs[index] for index in indices], capacities))
            for indices in capacities.split_micro_batches(
                np.array([len(row.token_ids) for row in inputs]), max_tokens
            )
        ]

    def forward(self, batch: EncoderBatch) -> Tensor:
        """Return [sequences, width]."""
        token_ids = batch.token_ids[:, None]
        is_field = token_ids == -1 - torch.arange(len(self.field_tokens), device=token_ids.device)
        word_embeddings = self.backbone.embed_tokens(batch.token_ids.clamp(min=0))
        embeddings = torch.where(token_ids < 0, is_field.float() @ self.field_tokens, word_embeddings)
        vectors: Tensor = self.backbone(batch, embeddings)
        return vectors[:, 0]

    @torch.no_grad()
    def encode(self, sequences: Sequence[Sequence[Fields]]) -> Tensor:
        """Return [sequences, width] for any number of them, without a gradient and without dropout."""
        device_config, inputs, was_training = (
            self.device_config,
            self.tokenize(sequences),
            self.backbone.training,
        )
        vectors = self.field_tokens.new_empty(len(inputs), self.backbone.width)
        self.backbone.eval()
        for indices in split_by_length(
            [len(row.token_ids) for row in inputs], device_config.max_batch_tokens
        ):
            batch = collate_encoder_inputs([inputs[index] for index in indices], Capacities(device_config))
            vectors[device_config.to_device(indices)] = self(device_config.to_device(batch))
        self.backbone.train(was_training)
        return vectors
