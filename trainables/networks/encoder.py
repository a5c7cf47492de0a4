"""A text encoder on packed sequences, which returns weighted sums of each sequence's last states."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention, create_padding_biases
from .backbone import Backbone
from .capacities import Capacities
from .device import Array, BatchArray
from .dropout import apply_dropout
from .lora import Projection
from .packing import Packing, build_packing


class EncoderInput(NamedTuple):
    """One sequence, on the host."""

    token_ids: Array
    pooling_weights: Array
    """[tokens, slots] in fp32: each token's weight in each of the sequence's output vectors."""
    segment_ids: Array | None = None


class EncoderBatch(NamedTuple):
    """The arrays have one entry for each packed row."""

    packing: Packing
    token_ids: BatchArray
    positions: BatchArray
    segment_ids: BatchArray | None
    sequence_indices: BatchArray
    pooling_weights: BatchArray


def collate_encoder_inputs(inputs: Sequence[EncoderInput], capacities: Capacities) -> EncoderBatch:
    """Pack `inputs` into one batch on the host."""
    token_ids, pooling_weights, segment_ids = zip(*inputs, strict=True)
    lengths = np.array(list(map(len, token_ids)))
    packing = build_packing("encoder", lengths, capacities.group_sequences(lengths), capacities)
    positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return EncoderBatch(
        packing,
        packing.pack(token_ids),
        packing.pack([positions]),
        None if segment_ids[0] is None else packing.pack(segment_ids),
        packing.pack([np.repeat(np.arange(len(inputs)), lengths)]),
        packing.pack(pooling_weights),
    )


class Encoder(Backbone):
    model_class_name = "AutoModel"

    @property
    def width(self) -> int:
        return int(self.config.hidden_size)

    @property
    def first_position(self) -> int:
        """RoBERTa and its derivatives count positions from their padding id plus one."""
        return int(getattr(self.model.embeddings, "padding_idx", -1)) + 1

    @property
    def max_tokens(self) -> int:
        return int(self.config.max_position_embeddings) - self.first_position

    def forward(self, batch: EncoderBatch, input_embeddings: Tensor | None = None) -> Tensor:
        """Return [sequences, slots, width]. `input_embeddings` replaces those of `batch.token_ids`."""
        x = self.embed_tokens(batch.token_ids) if input_embeddings is None else input_embeddings
        states = self._run_packed(x, batch) if self.is_packed else self._run_library_model(x, batch.packing)
        weighted_states = batch.pooling_weights[:, :, None] * states[:, None]
        sequence_count = sum(map(len, batch.packing.padding_masks))
        vectors: Tensor = states.new_zeros(sequence_count, *weighted_states.shape[1:])
        return vectors.index_add(0, batch.sequence_indices, weighted_states)

    def _run_packed(self, x: Tensor, batch: EncoderBatch) -> Tensor:
        embeddings, dtype, packing = self.model.embeddings, self.device_config.dtype, batch.packing
        projections, probability = self.get_projections(), self.dropout_probability
        head_count, biases = self.config.num_attention_heads, create_padding_biases(packing, dtype)
        attend = Attention(
            packing, packing, biases, head_count, (self.width // head_count) ** -0.5, probability
        )
        segments = embeddings.token_type_embeddings.weight
        x = x + (segments[0] if batch.segment_ids is None else segments.index_select(0, batch.segment_ids))
        x = x + embeddings.position_embeddings.weight.index_select(0, batch.positions + self.first_position)
        x = apply_dropout(embeddings.LayerNorm(x), probability)
        for layer in self.model.encoder.layer:
            attention, intermediate = layer.attention, layer.intermediate
            y = projections[attention.output.dense](attend(projections[attention.self.query](x.to(dtype))))
            x = attention.output.LayerNorm(x + apply_dropout(y, probability))
            y = intermediate.intermediate_act_fn(projections[intermediate.dense](x.to(dtype)))
            x = layer.output.LayerNorm(x + apply_dropout(projections[layer.output.dense](y), probability))
        return x

    def _run_library_model(self, x: Tensor, packing: Packing) -> Tensor:
        """Any other layout runs the library's forward pass, on this trial's own copy of the modules."""
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = self._dropout_probability
        projections = self.get_projections() if self.adapters else {}
        device, dtype, outputs = self.device_config.device, self.device_config.dtype, []
        try:
            for layer, projection in projections.items():
                layer.forward = partial(_project_padded, projection)
            for group, is_padding in zip(packing.pad(x), packing.padding_masks, strict=True):
                mask = ~is_padding[:, : self.max_tokens]
                inputs = group[:, : self.max_tokens] * mask[..., None]
                with torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16, False):
                    states = self.model(inputs_embeds=inputs, attention_mask=mask.long()).last_hidden_state
                outputs.append(F.pad(states.float(), (0, 0, 0, group.shape[1] - mask.shape[1])))
        finally:
            for layer in projections:
                layer.__dict__.pop("forward", None)
        return packing.unpad(outputs)


def _project_padded(projection: Projection, x: Tensor) -> Any:
    return projection(x.flatten(0, -2).to(projection.weights[0].dtype)).unflatten(0, x.shape[:-1])
