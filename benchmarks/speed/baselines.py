"""The baselines. Each replaces our forward passes with those of transformers and peft, and shares the rest.

So they have our models, data, loss, candidate pool, optimizer, cached tokens and frozen weights, and
tests/model/test_device.py requires our values of them.
"""

import copy
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import peft
import torch
import torch.nn.functional as F
from torch import nn

from knntune.trainables import trainer
from knntune.trainables.networks.capacities import FixedCapacities
from knntune.trainables.networks.device import DeviceConfig
from knntune.trainables.relation import task
from knntune.trainables.relation.generator import Generator
from knntune.trainables.relation.generator_inputs import GeneratorInput, GeneratorTokenizer
from knntune.trainables.relation.model import RelationModel
from knntune.trainables.relation.retriever import Retriever
from knntune.trainables.relation.trie import IMPOSSIBLE


def autocast(device_config):
    is_bf16 = device_config.dtype == torch.bfloat16
    return torch.autocast(device_config.device.type, torch.bfloat16, is_bf16, cache_enabled=False)


def pad_sequences(sequences, dimension, capacities, fill_value=0):
    """Return [sequences, length, ...] and its attention mask."""
    lengths = np.array(list(map(len, sequences)))
    mask = np.arange(capacities.get_count(dimension, int(lengths.max()))) < lengths[:, None]
    values = np.concatenate(sequences)
    padded = np.full((*mask.shape, *values.shape[1:]), fill_value, values.dtype)
    padded[mask] = values
    return padded, mask.astype(np.int64)


def create_peft_model(backbone, settings):
    """Return a copy of the library's modules with peft's adapters, on the backbone's frozen weights."""
    shared = {id(weight): weight for weight in backbone.model.parameters() if weight.ndim > 1}
    model = copy.deepcopy(backbone.model, shared).to(backbone.device_config.dtype)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = settings.dropout
        if isinstance(getattr(module, "dropout", None), float):
            module.dropout = settings.dropout
    config = peft.LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        lora_dropout=settings.lora_dropout,
        target_modules="all-linear",
    )
    peft.inject_adapter_in_model(config, model)
    for module in model.modules():
        module.cast_input_dtype_enabled = False  # or peft would take each input through fp32
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    return model


class StockRetriever(Retriever):
    def __init__(self, encoder, settings):
        super().__init__(encoder, settings)
        self.peft_model = create_peft_model(encoder, settings)

    def collate(self, inputs, capacities):
        token_ids, weights, _ = zip(*inputs, strict=True)
        padded = pad_sequences(token_ids, "encoder_length", capacities, self.encoder.config.pad_token_id)
        return *padded, pad_sequences(weights, "encoder_length", capacities)[0]

    def forward(self, batch):
        token_ids, mask, pooling_weights = batch
        with autocast(self.encoder.device_config):
            states = self.peft_model(input_ids=token_ids, attention_mask=mask).last_hidden_state
        return pooling_weights.mT @ states.float()


class StockTokenizer(GeneratorTokenizer):
    def tokenize(self, examples, for_training=False):
        """In place of a trie: by label, its tokens and, at each branch, (depth, the options, the choice)."""
        inputs = []
        for example, token_ids in zip(examples, self.tokenize_sources(examples), strict=True):
            templates, children, paths = self.tokenize_templates(example), {}, {}
            for tokens in templates.values():
                for depth, token in enumerate(tokens):
                    children.setdefault(tuple(tokens[:depth]), {})[token] = None
            for label_id in [self.label_ids[example.label]] if for_training else templates:
                tokens = templates[label_id]
                branches = [
                    (depth, list(options), list(options).index(token))
                    for depth, token in enumerate(tokens)
                    if len(options := children[tuple(tokens[:depth])]) > 1
                ]
                paths[label_id] = tokens, branches
            inputs.append(GeneratorInput(token_ids, paths))
        return inputs


class StockBatch(NamedTuple):
    """Each template of each example is one decoder sequence, called a path."""

    token_ids: object
    mask: object
    path_examples: object
    path_label_ids: object
    decoder_ids: object
    branches: object
    """[4, branches]: path, depth, chosen option, and weight, which is 0 for padding."""
    options: object


class StockGenerator(Generator):
    def __init__(self, t5, settings, info):
        super().__init__(t5, settings, info)
        self.tokenizer, self.peft_model = StockTokenizer(t5, settings, info), create_peft_model(t5, settings)

    def collate(self, inputs, prompt_length, capacities):
        size = 64 if self.t5.device_config.is_cuda else 8
        size = size if len(inputs[0].trie) > 1 else len(inputs)  # scoring decodes all templates at once
        return tuple(
            self._collate(inputs[start : start + size], capacities) for start in range(0, len(inputs), size)
        )

    def _collate(self, inputs, capacities):
        examples, label_ids, tokens, branches_by_path = zip(
            *(
                (row, label_id, *path)
                for row, (_, paths, _) in enumerate(inputs)
                for label_id, path in paths.items()
            ),
            strict=True,
        )
        rows = [
            ((path, depth, choice, 1), options)
            for path, branches in enumerate(branches_by_path)
            for depth, options, choice in branches
        ]
        rows += [((0, 0, 0, 0), [0])] * (capacities.get_count("branches", len(rows)) - len(rows))
        return StockBatch(
            *pad_sequences([row.token_ids for row in inputs], "source_length", capacities),
            np.array(examples),
            np.array(label_ids),
            pad_sequences([[0, *path[:-1]] for path in tokens], "target_length", capacities)[0],
            np.array([branch for branch, _ in rows]).T,
            pad_sequences([options for _, options in rows], "options", capacities, -1)[0],
        )

    def _embed(self, token_ids, prompts):
        embeddings = self.peft_model.shared(token_ids)
        if prompts is None:
            return embeddings
        return torch.cat([embeddings[:, :1], prompts.to(embeddings.dtype), embeddings[:, 1:]], 1)

    def _score_paths(self, batch, prompts):
        embeddings = self._embed(batch.token_ids, prompts)
        mask = F.pad(batch.mask, (embeddings.shape[1] - batch.mask.shape[1], 0), value=1)
        with autocast(self.t5.device_config):
            memory = self.peft_model.encoder(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
            if len(batch.path_examples) > len(memory):
                memory, mask = memory[batch.path_examples], mask[batch.path_examples]
            logits = self.peft_model(
                encoder_outputs=(memory,),
                attention_mask=mask,
                decoder_input_ids=batch.decoder_ids,
                use_cache=False,
            ).logits
        paths, depths, choices, weights = batch.branches
        option_logits = logits[paths[:, None], depths[:, None], batch.options].float()
        losses = F.cross_entropy(
            option_logits.masked_fill(batch.options < 0, -1e9), choices, reduction="none"
        )
        return losses.new_zeros(len(batch.path_examples)).index_add(0, paths, -losses * weights)

    def compute_loss(self, batches, prompts, label_ids):
        return -self._score_paths(batches[0], prompts).sum()

    def forward(self, batches, prompts):
        results, start = [], 0
        for batch in batches:
            end = start + len(batch.token_ids)
            path_log_probs = self._score_paths(batch, None if prompts is None else prompts[start:end])
            results.append(path_log_probs.new_full((end - start, len(self.tokenizer.label_ids)), IMPOSSIBLE))
            results[-1][batch.path_examples, batch.path_label_ids], start = path_log_probs, end
        return torch.cat(results)


class PaperGenerator(StockGenerator):
    def collate(self, inputs, prompt_length, capacities):
        return super().collate(inputs, prompt_length, capacities) if self.training else tuple(inputs)

    def forward(self, inputs, prompts):
        """The whole model again at each branch."""
        device = self.t5.device_config.device
        log_probs = torch.full((len(inputs), len(self.tokenizer.label_ids)), IMPOSSIBLE, device=device)
        for row, (token_ids, paths, _) in enumerate(inputs):
            embeddings = self._embed(token_ids[None], None if prompts is None else prompts[row : row + 1])
            log_probs_by_prefix = {}
            for label_id, (tokens, branches) in paths.items():
                log_probs[row, label_id] = 0
                for depth, options, choice in branches:
                    if (prefix := (0, *tokens[:depth])) not in log_probs_by_prefix:
                        with autocast(self.t5.device_config):
                            decoder_ids = torch.tensor([prefix], device=device)
                            output = self.peft_model(
                                inputs_embeds=embeddings, decoder_input_ids=decoder_ids, use_cache=False
                            )
                        log_probs_by_prefix[prefix] = output.logits[0, -1, options].float().log_softmax(-1)
                    log_probs[row, label_id] += log_probs_by_prefix[prefix][choice]
        return log_probs


class StockModel(RelationModel):
    generator_class = StockGenerator

    def create_retriever(self, lora_config):
        return StockRetriever(super().create_retriever(None).encoder, self.settings)

    def create_generator(self, lora_config):
        return self.generator_class(super().create_generator(None).t5, self.settings, self.info)


class PaperModel(StockModel):
    generator_class = PaperGenerator

    def build_batch(self, request):
        """One example at a time, each with new candidates."""
        build_batch = super().build_batch
        return [build_batch(replace(request, row_indices=rows))[0] for rows in request.row_indices[:, None]]

    def compute_loss(self, batch):
        return super().compute_loss(batch) / self.settings.batch_size


class MaximumCapacities(FixedCapacities):
    """The tightest static shapes: the maximum over the sampled steps, without any margin."""

    margin_deviations = 0


@contextmanager
def select_side(side):
    """Within the block, trainers are built and run as `side`: ours, stock, stock_graph or paper."""
    if side == "ours":
        yield
        return
    has_cudnn_attention = torch.backends.cuda.cudnn_sdp_enabled()
    # cuDNN's attention builds a plan for each new shape, so it only suits static ones.
    torch.backends.cuda.enable_cudnn_sdp(side == "stock_graph")
    with (
        patch.object(task, "get_model_class", lambda: PaperModel if side == "paper" else StockModel),
        patch.object(DeviceConfig, "has_fixed_capacities", side == "stock_graph"),
        patch.object(trainer, "FixedCapacities", MaximumCapacities),
        patch.object(trainer, "CAPACITY_SAMPLE_STEPS", 150),
    ):
        try:
            yield
        finally:
            torch.backends.cuda.enable_cudnn_sdp(has_cudnn_attention)
