"""The networks of the relation model, and the loss of one training step through all of them."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ...spaces.relation import RelationSettings
from ..array_cache import ArrayCache
from ..dataset import Dataset, Info
from ..model import Model, ParameterGroup, StepRequest
from ..networks.device import BatchArray
from ..networks.encoder import Encoder, EncoderBatch
from ..networks.lora import LoraConfig
from ..networks.t5 import T5
from .candidate_pool import sample_candidate_pool
from .generator import Generator, GeneratorBatch
from .knn import normalize_slots
from .losses import compute_neighbour_loss, limit_prompt_gradient
from .prompt import Prompt, Retrieval
from .retriever import Retriever
from .tokenized_split import TokenizedSplit

TOKENIZATION_SETTINGS = ("markers", "max_length", "slots", "database_text", "generator_loss")


class RetrievalBatch(NamedTuple):
    sequences: EncoderBatch
    """Starts with the queries, the step's examples first, and ends with the candidates. They may overlap."""
    allowed: BatchArray
    """[queries, candidates]"""
    query_label_ids: BatchArray
    candidate_label_ids: BatchArray
    random_distances: BatchArray | None
    is_swapped: BatchArray
    """[examples]: whether the example gets the prompt of the one before it."""


class RelationBatch(NamedTuple):
    label_ids: BatchArray
    retrieval: RetrievalBatch | None
    generator_batches: tuple[GeneratorBatch, ...]
    """Consecutive examples, `micro_batch_size` at a time. Empty if the step does not run the generator."""
    micro_batch_size: int


@lru_cache(maxsize=2)
def _get_tokenized_splits(key: Hashable) -> dict[str, TokenizedSplit]:
    """The trials of a process that agree on `key` share their tokens."""
    return {}


class JointModel(Model[RelationSettings]):
    task = "relation"

    def __init__(
        self, settings: RelationSettings, info: Info, revisions: dict[str, str | None] | None = None
    ):
        super().__init__(settings, info, revisions)
        self.labels: list[str] = info["labels"]
        self.negative_id = self.labels.index(info["negative"]) if info["negative"] in self.labels else None
        lora_config = LoraConfig(settings.lora_rank, settings.lora_alpha, settings.lora_dropout)
        retriever_lora_config = lora_config if settings.train_retriever else None
        self.retriever = self.create_retriever(retriever_lora_config) if settings.use_retriever else None
        self.generator = self.create_generator(lora_config) if settings.use_generator else None
        self.classifier: nn.Module | None = None
        self.prompt: Prompt | None = None
        if self.retriever:
            width, slot_count = self.retriever.encoder.width, self.retriever.slot_count
            if settings.retrieval_loss:
                self.classifier = nn.Sequential(
                    nn.Flatten(),
                    nn.Linear(slot_count * width, width),
                    nn.ReLU(),
                    nn.Linear(width, len(self.labels)),
                )
            if self.generator:
                templates = [info["templates"][label] for label in self.labels]
                self.prompt = Prompt(width, slot_count, self.generator.t5, settings, templates)
        self.to(self.device_config.device)

    def create_retriever(self, lora_config: LoraConfig | None) -> Retriever:
        encoder = Encoder(self.sources["retriever"], self.device_config, lora_config, self.settings.dropout)
        return Retriever(encoder, self.settings)

    def create_generator(self, lora_config: LoraConfig | None) -> Generator:
        t5 = T5(self.sources["generator"], self.device_config, lora_config, self.settings.dropout)
        return Generator(t5, self.settings, self.info)

    def tokenize_table(self, table: pa.Table, for_training: bool = False) -> TokenizedSplit:
        retriever_tokenizer = self.retriever.tokenizer if self.retriever else None
        generator_tokenizer = self.generator.tokenizer if self.generator else None
        return TokenizedSplit(table, self.info, retriever_tokenizer, generator_tokenizer, for_training)

    def attach(self, dataset: Dataset, shared_cache: ArrayCache | None = None) -> None:
        options = [getattr(self.settings, name) for name in TOKENIZATION_SETTINGS]
        splits = _get_tokenized_splits((type(self), dataset.fingerprint, *self.sources.items(), *options))
        if not splits:
            splits |= {
                "train": self.tokenize_table(dataset.train, True),
                "dev": self.tokenize_table(dataset.dev),
            }
        self.train_split, self.dev_split = splits["train"], splits["dev"]
        shuffled_rows = np.random.default_rng([self.settings.seed, 2]).permutation(len(dataset.train))
        self.database_rows = np.sort(shuffled_rows[: self.settings.database_size])

    def get_parameter_groups(self) -> list[ParameterGroup]:
        generator_parameters, other_parameters = self.partition_parameters("generator.")
        return [
            ParameterGroup(generator_parameters, self.settings.learning_rate, trains_in_warmup=False),
            ParameterGroup(other_parameters, self.settings.retriever_learning_rate),
        ]

    def build_batch(self, request: StepRequest) -> list[RelationBatch]:
        """The retriever ties all examples together, so only the generator runs in micro-batches."""
        rows, size, generator_batches = request.row_indices, request.micro_batch_size, []
        if self.generator and not (request.is_warmup and self.settings.retrieval_loss):
            inputs = self.train_split.get_generator_inputs(rows)
            prompt_length = self.prompt.length if self.prompt else 0
            generator_batches = [
                self.generator.collate(inputs[start : start + size], prompt_length, request.capacities)
                for start in range(0, len(rows), size)
            ]
        retrieval = self._build_retrieval_batch(request, self.retriever) if self.retriever else None
        return [RelationBatch(self.train_split.label_ids[rows], retrieval, tuple(generator_batches), size)]

    def _build_retrieval_batch(self, request: StepRequest, retriever: Retriever) -> RetrievalBatch:
        settings, split, rows, rng = self.settings, self.train_split, request.row_indices, request.rng
        is_symmetric = settings.database_text == "sentence"
        candidate_rows, allowed = sample_candidate_pool(
            rows, self.database_rows, split.duplicate_ids, settings.subset_size, rng, is_symmetric
        )
        inputs = ([] if is_symmetric else split.get_queries(rows)) + split.get_candidates(candidate_rows)
        seeds = rng.integers(2**32, size=len(rows))
        return RetrievalBatch(
            retriever.collate(inputs, request.capacities),
            allowed,
            split.label_ids[candidate_rows if is_symmetric else rows],
            split.label_ids[candidate_rows],
            self.prompt.draw_random_distances(seeds, len(candidate_rows)) if self.prompt else None,
            rng.random(len(rows)) < settings.prompt_noise,
        )

    def compute_loss(self, batch: RelationBatch) -> Tensor:
        loss, prompts = torch.zeros((), device=self.device_config.device), None
        if batch.retrieval:
            loss, prompts = self._retrieve(batch.retrieval, needs_prompts=bool(batch.generator_batches))
        for index, generator_batch in enumerate(batch.generator_batches):
            assert self.generator
            examples = slice(index * batch.micro_batch_size, (index + 1) * batch.micro_batch_size)
            arguments = (
                generator_batch,
                None if prompts is None else prompts[examples],
                batch.label_ids[examples],
            )
            if len(batch.generator_batches) == 1:
                generator_loss = self.generator.compute_loss(*arguments)
            else:  # the backward pass recomputes the activations, one micro-batch at a time
                generator_loss = checkpoint(self.generator.compute_loss, *arguments, use_reentrant=False)
            loss = loss + generator_loss / len(batch.label_ids)
        return loss

    def _retrieve(self, batch: RetrievalBatch, needs_prompts: bool) -> tuple[Tensor, Tensor | None]:
        """Return the retriever's own loss, and the prompts of the step's examples."""
        assert self.retriever
        settings, (query_count, candidate_count) = self.settings, batch.allowed.shape
        vectors = self.retriever(batch.sequences)
        queries, candidates = vectors[:query_count], vectors[-candidate_count:]
        distances = 1 - normalize_slots(queries) @ normalize_slots(candidates).T
        retrieval = Retrieval(queries, distances, batch.allowed, candidates, batch.candidate_label_ids)
        loss = vectors.new_zeros(())
        if self.classifier:
            loss = compute_neighbour_loss(retrieval, batch.query_label_ids, settings.temperature)
            loss = settings.retrieval_loss * (
                loss + F.cross_entropy(self.classifier(queries), batch.query_label_ids)
            )
        if not (needs_prompts and self.prompt):
            return loss, None
        examples = slice(len(batch.is_swapped))
        retrieval = retrieval._replace(
            queries=queries[examples], distances=distances[examples], allowed=batch.allowed[examples]
        )
        prompts = self.prompt(retrieval, batch.random_distances)
        # The retriever is nearly always correct on its own training set, so the generator would learn to copy
        # it, and add nothing. Some examples get another's prompt instead.
        prompts = torch.where(batch.is_swapped[:, None, None], prompts.detach().roll(1, 0), prompts)
        if settings.pull_limit and self.classifier and vectors.requires_grad:
            prompts = limit_prompt_gradient(prompts, vectors, loss, settings.pull_limit)
        return loss, prompts
