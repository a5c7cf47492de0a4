"""The relation model's forward pass on any number of examples, against the whole retrieval index."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..model import check_finite_scores
from ..networks.capacities import Capacities, split_by_length
from ..networks.device import Array
from .joint_model import JointModel
from .knn import compute_soft_knn, normalize_slots
from .prompt import Retrieval
from .retrieval_index import RetrievalIndex
from .tokenized_split import TokenizedSplit

DISPLAYED_NEIGHBOURS = 3
VOTE_FLOOR = 1e-3
"""Added to each label's fraction of the vote, so that the vote alone never excludes a label."""
WINDOW_SIZE = 512
"""Examples that are sorted by length together. The host tokenizes a window while a GPU scores the last."""


@dataclass(frozen=True)
class Scores:
    log_probs: dict[str, Array]
    """[examples, labels] by their source: `generator`, `vote`, `classifier`."""
    allowed_labels: Array
    neighbour_rows: Array
    """[examples, neighbours]: rows of the retrieval index, the nearest first."""
    neighbour_weights: Array
    """[examples, neighbours]: their fraction of the vote."""


@torch.no_grad()
def embed_candidates(model: JointModel, split: TokenizedSplit, row_indices: Array) -> Tensor:
    """Return the vectors [rows, slots, width] of these rows as database examples."""
    assert model.retriever
    device_config, inputs = model.device_config, split.get_candidates(row_indices)
    shape = len(inputs), model.retriever.slot_count, model.retriever.encoder.width
    vectors = torch.empty(shape, device=device_config.device)
    for indices in split_by_length([len(row.token_ids) for row in inputs], device_config.max_batch_tokens):
        batch = model.retriever.collate([inputs[index] for index in indices], Capacities(device_config))
        vectors[device_config.to_device(indices)] = model.retriever(device_config.to_device(batch))
    return vectors


@torch.no_grad()
def score_split(model: JointModel, index: RetrievalIndex | None, split: TokenizedSplit) -> Scores:
    """Score every example of `split`, which is not empty. Raises `Diverged`."""
    batches, outputs = [], defaultdict(list)
    for row_indices in _iterate_batches(model, split):
        batches.append(row_indices)
        for name, output in _score_batch(model, index, split, row_indices).items():
            outputs[name].append(output)
    order = np.concatenate(batches).argsort()
    arrays = {name: torch.cat(parts).cpu().numpy()[order] for name, parts in outputs.items()}
    rows, weights = (arrays.pop(name, np.empty((len(order), 0), np.int64)) for name in ("rows", "weights"))
    for log_probs in arrays.values():
        check_finite_scores(log_probs)
    return Scores(
        {name: array.astype(np.float64) for name, array in arrays.items()},
        split.allowed_labels,
        rows,
        weights,
    )


def _iterate_batches(model: JointModel, split: TokenizedSplit) -> Iterator[Array]:
    for start in range(0, len(split.examples), WINDOW_SIZE):
        window = np.arange(start, min(start + WINDOW_SIZE, len(split.examples)))
        inputs = split.get_generator_inputs(window) if model.generator else split.get_queries(window)
        for indices in split_by_length(
            [len(row.token_ids) for row in inputs], model.device_config.max_batch_tokens
        ):
            yield window[indices]


def _score_batch(
    model: JointModel, index: RetrievalIndex | None, split: TokenizedSplit, row_indices: Array
) -> dict[str, Tensor]:
    to_device, capacities = model.device_config.to_device, Capacities(model.device_config)
    outputs, prompts = {}, None
    if model.retriever and index:
        queries = model.retriever(
            to_device(model.retriever.collate(split.get_queries(row_indices), capacities))
        )
        distances = 1 - normalize_slots(queries) @ index.unit_vectors.T
        weights = compute_soft_knn(distances, 1, model.settings.temperature)[:, 0]
        votes = weights.new_zeros(len(weights), len(model.labels)).index_add_(1, index.label_ids, weights)
        outputs["vote"] = torch.log(votes + VOTE_FLOOR)
        if model.classifier:
            outputs["classifier"] = model.classifier(queries).log_softmax(-1)
        neighbour_count = min(max(model.settings.k, DISPLAYED_NEIGHBOURS), len(index.vectors))
        outputs["rows"] = distances.topk(neighbour_count, largest=False).indices
        outputs["weights"] = weights.gather(1, outputs["rows"])
        if model.prompt:
            seeds = (zlib.crc32(repr(split.examples[row][:3]).encode()) for row in row_indices)
            random_distances = to_device(model.prompt.draw_random_distances(seeds, len(index.vectors)))
            prompts = model.prompt(
                Retrieval(queries, distances, None, index.vectors, index.label_ids), random_distances
            )
    if model.generator:
        prompt_length = model.prompt.length if model.prompt else 0
        batch = model.generator.collate(split.get_generator_inputs(row_indices), prompt_length, capacities)
        outputs["generator"] = model.generator(to_device(batch), prompts)
    return outputs
