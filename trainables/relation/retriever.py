"""The retriever: an example as a few vectors, its slots, each a mean over some of its tokens."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from ...spaces.relation import RelationSettings
from ..networks.capacities import Capacities
from ..networks.device import Array
from ..networks.encoder import Encoder, EncoderBatch, EncoderInput, collate_encoder_inputs
from .example import Example
from .passages import (
    Passage,
    TokenizedPassages,
    build_passage,
    fill_template,
    get_mentions,
    tokenize_passages,
)


class RetrieverTokenizer:
    """Holds no weights, so its results can serve many trials."""

    def __init__(self, encoder: Encoder, settings: RelationSettings):
        self._tokenizer, self._max_tokens, self.settings = encoder.tokenizer, encoder.max_tokens, settings

    def tokenize(
        self, examples: Sequence[Example], templates: dict[str, str] | None = None
    ) -> list[EncoderInput]:
        """With `templates`, by label, each example's gold template follows its sentence."""
        passages = [build_passage(example, self.settings.markers) for example in examples]
        if templates:
            for index, (example, (text, spans)) in enumerate(zip(examples, passages, strict=True)):
                extended = f"{text} {fill_template(templates[example.label or ''], *get_mentions(example))}"
                passages[index] = Passage(extended, [*spans, (len(text) + 1, len(extended))])
        tokens = tokenize_passages(self._tokenizer, passages, self.settings.max_length, self._max_tokens)
        slot_masks = self._get_slot_masks(tokens)
        weights = (slot_masks / _count_in_passage(slot_masks, tokens.lengths).clip(1)).astype(np.float32)
        return list(map(EncoderInput, tokens.split(tokens.token_ids), tokens.split(weights)))

    def _get_slot_masks(self, tokens: TokenizedPassages) -> Array:
        """[tokens, slots]. Without a template, the third is the tokens between the entities, or the last."""
        (_, span_masks, lengths), ends = tokens, tokens.lengths.cumsum()
        mask = np.zeros(len(span_masks), bool)
        if self.settings.slots == "cls":
            mask[ends - lengths] = True
            return mask[:, None]
        if span_masks.shape[1] == 3:
            return span_masks
        if self.settings.database_text == "sentence":
            is_entity = span_masks.any(1)
            preceding = is_entity.cumsum() - is_entity
            preceding -= np.repeat(preceding[ends - lengths], lengths)
            mask = ~is_entity & (preceding > 0) & (preceding < _count_in_passage(is_entity, lengths))
        mask[ends - 1] = _count_in_passage(mask, lengths)[ends - 1] == 0
        return np.column_stack([span_masks, mask])


def _count_in_passage(mask: Array, lengths: Array) -> Array:
    """For each token, the sum of `mask` [tokens, ...] over its passage."""
    return np.repeat(np.add.reduceat(mask, lengths.cumsum() - lengths, dtype=np.int64), lengths, axis=0)


class Retriever(nn.Module):
    def __init__(self, encoder: Encoder, settings: RelationSettings):
        super().__init__()
        self.encoder, self.tokenizer = encoder, RetrieverTokenizer(encoder, settings)
        self.slot_count = 3 if settings.slots == "entities" else 1

    def collate(self, inputs: Sequence[EncoderInput], capacities: Capacities) -> EncoderBatch:
        """Pack `inputs` into one batch on the host."""
        return collate_encoder_inputs(inputs, capacities)

    def forward(self, batch: EncoderBatch) -> Tensor:
        """Return [examples, slots, width]."""
        vectors: Tensor = self.encoder(batch)
        return vectors
