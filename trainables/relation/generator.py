"""The generator: Flan-T5 reads a soft prompt and a sentence, and scores each label's template."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from ...spaces.relation import RelationSettings
from ..dataset import Info
from ..networks.capacities import Capacities
from ..networks.device import BatchArray
from ..networks.packing import Packing, build_packing
from ..networks.t5 import T5, TreeBatch
from .generator_inputs import GeneratorInput, GeneratorTokenizer
from .trie import BranchBatch, collate_branches, compute_label_log_probs


class TargetBatch(NamedTuple):
    """For the `tokens` loss, with one entry for each packed node."""

    token_ids: BatchArray
    weights: BatchArray


class GeneratorBatch(NamedTuple):
    packing: Packing
    token_ids: BatchArray
    prompt_rows: BatchArray
    """[examples × prompt length]: the packed rows of the prompts, which follow each example's first token."""
    trees: TreeBatch
    outputs: BranchBatch | TargetBatch


class Generator(nn.Module):
    def __init__(self, t5: T5, settings: RelationSettings, info: Info):
        super().__init__()
        self.t5, self.tokenizer = t5, GeneratorTokenizer(t5, settings, info)

    def collate(
        self, inputs: Sequence[GeneratorInput], prompt_length: int, capacities: Capacities
    ) -> GeneratorBatch:
        """Pack `inputs` into one batch on the host, with `prompt_length` rows reserved in each."""
        sources, tries, target_ids = zip(*inputs, strict=True)
        source_lengths = np.array(list(map(len, sources)))
        lengths, node_counts = source_lengths + prompt_length, np.array([len(trie.depths) for trie in tries])
        groups = capacities.group_sequences(lengths)
        packing = build_packing("source", lengths, groups, capacities)
        tree_packing = build_packing("tree", node_counts, groups, capacities)
        second_tokens = np.repeat(source_lengths.cumsum() - source_lengths + 1, prompt_length)
        token_ids = packing.pack([np.insert(np.concatenate(sources), second_tokens, 0)])
        trees = TreeBatch(
            tree_packing, *map(tree_packing.pack, zip(*(trie[:3] for trie in tries), strict=True))
        )
        outputs: BranchBatch | TargetBatch
        if target_ids[0] is None:
            outputs = collate_branches(tries, tree_packing, capacities)
        else:
            weights = np.repeat(1 / node_counts, node_counts).astype(np.float32)
            outputs = TargetBatch(tree_packing.pack(target_ids), tree_packing.pack([weights]))
        return GeneratorBatch(
            packing, token_ids, second_tokens + np.arange(len(second_tokens)), trees, outputs
        )

    def forward(self, batch: GeneratorBatch, prompts: Tensor | None) -> Tensor:
        """Return log probabilities [examples, labels], for `prompts` [examples, prompt length, width]."""
        assert isinstance(batch.outputs, BranchBatch)
        return compute_label_log_probs(
            batch.outputs, self._decode(batch, prompts), self.t5.model.lm_head.weight
        )

    def compute_loss(self, batch: GeneratorBatch, prompts: Tensor | None, label_ids: Tensor) -> Tensor:
        """Return the sum of the examples' losses, for the gold `label_ids` [examples]."""
        if isinstance(batch.outputs, BranchBatch):
            return F.nll_loss(self(batch, prompts), label_ids, reduction="sum")
        logits = F.linear(self._decode(batch, prompts), self.t5.model.lm_head.weight).float()
        loss: Tensor = (
            F.cross_entropy(logits, batch.outputs.token_ids, reduction="none") @ batch.outputs.weights
        )
        return loss

    def _decode(self, batch: GeneratorBatch, prompts: Tensor | None) -> Tensor:
        embeddings = self.t5.embed_tokens(batch.token_ids)
        if prompts is not None:
            embeddings = embeddings.index_copy(0, batch.prompt_rows, prompts.flatten(0, 1))
        states: Tensor = self.t5(embeddings, batch.packing, batch.trees)
        return states
