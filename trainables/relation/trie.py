"""The token trie of one example's templates, reduced to the nodes that a label's probability depends on."""

from collections.abc import Mapping, Sequence
from math import log
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..networks.attention import MASKED
from ..networks.capacities import Capacities
from ..networks.device import Array, BatchArray
from ..networks.packing import Packing

IMPOSSIBLE = -1e4
"""The log probability of a label that the entities' types exclude."""


class Trie(NamedTuple):
    """Nodes in preorder, as in `TreeBatch`. An edge leads from a branching node to one of its children."""

    token_ids: Array
    depths: Array
    subtree_ends: Array
    edge_nodes: Array
    edge_slots: Array
    """The child's index among its siblings."""
    edge_token_ids: Array
    path_label_ids: Array
    path_edges: Array
    """With `path_label_ids`, the pairs of a label and an edge on its path."""
    label_log_fractions: Array
    """[labels]: the log of each label's fraction of its leaf. Templates that tokenize alike share a leaf."""


def build_trie(
    templates: Mapping[int, Sequence[int]], label_count: int, start_id: int, only_label_id: int | None = None
) -> Trie:
    """`templates` maps label ids to tokens that end in EOS. With `only_label_id`, only its path is kept.

    Nothing after a path's last branch changes its probability, so it is omitted.
    """
    nodes: list[list[int]] = []
    edges: list[tuple[int, int, int]] = []
    paths: list[tuple[int, int]] = []
    log_fractions = np.full(label_count, IMPOSSIBLE, np.float32)

    def add_subtree(token_id: int, depth: int, label_ids: list[int]) -> None:
        if depth and all(templates[label_id] == templates[label_ids[0]] for label_id in label_ids):
            log_fractions[label_ids] = -log(len(label_ids))
            return
        node = len(nodes)
        nodes.append([token_id, depth])
        children: dict[int, list[int]] = {}
        for label_id in label_ids:
            children.setdefault(templates[label_id][depth], []).append(label_id)
        for slot, (child_id, child_label_ids) in enumerate(children.items()):
            retained_ids = [label_id for label_id in child_label_ids if only_label_id in (None, label_id)]
            if len(children) > 1:
                paths.extend((label_id, len(edges)) for label_id in retained_ids)
                edges.append((node, slot, child_id))
            if retained_ids:
                add_subtree(child_id, depth + 1, child_label_ids)
        nodes[node].append(len(nodes))

    add_subtree(start_id, 0, list(templates))
    tables = (
        np.array(nodes),
        np.array(edges, np.int64).reshape(-1, 3),
        np.array(paths, np.int64).reshape(-1, 2),
    )
    return Trie._make([*(column for table in tables for column in table.T), log_fractions])


class BranchBatch(NamedTuple):
    """The edges of a batch of tries. A cell is an entry of the table [packed nodes, `width`] of logits."""

    width: int
    edge_cells: BatchArray
    edge_token_ids: BatchArray
    path_cells: BatchArray
    path_targets: BatchArray
    """For each of `path_cells`, its index in the flattened result. Padding has the index after the last."""
    label_log_fractions: BatchArray


def _pad_to(values: Array, size: int, fill_value: int) -> Array:
    return np.concatenate([values, np.full(size - len(values), fill_value)])


def collate_branches(tries: Sequence[Trie], packing: Packing, capacities: Capacities) -> BranchBatch:
    """Concatenate the edges and paths of `tries`, whose nodes are laid out by `packing`."""
    columns = Trie._make(zip(*tries, strict=True))
    node_counts, edge_counts, path_counts = (
        np.array(list(map(len, column)))
        for column in (columns.depths, columns.edge_nodes, columns.path_edges)
    )
    slots, log_fractions = np.concatenate(columns.edge_slots), np.array(columns.label_log_fractions)
    width = capacities.get_count("trie_width", int(slots.max(initial=0)) + 1)
    nodes = np.concatenate(columns.edge_nodes) + np.repeat(node_counts.cumsum() - node_counts, edge_counts)
    edges = np.concatenate(columns.path_edges) + np.repeat(edge_counts.cumsum() - edge_counts, path_counts)
    first_targets = np.repeat(np.arange(len(tries)) * log_fractions.shape[1], path_counts)
    cells, filler_cell = nodes * width + slots, (len(packing.row_cells) - 1) * width
    edge_capacity = capacities.get_count("trie_edges", len(cells))
    path_capacity = capacities.get_count("trie_paths", len(edges))
    return BranchBatch(
        width,
        _pad_to(cells, edge_capacity, filler_cell),
        _pad_to(np.concatenate(columns.edge_token_ids), edge_capacity, 0),
        _pad_to(cells[edges], path_capacity, filler_cell),
        _pad_to(np.concatenate(columns.path_label_ids) + first_targets, path_capacity, log_fractions.size),
        log_fractions,
    )


def compute_label_log_probs(branches: BranchBatch, states: Tensor, output_embeddings: Tensor) -> Tensor:
    """Return [tries, labels] from `states` [packed nodes, width]. A branch is a softmax over its children."""
    edge_states = states.float().index_select(0, branches.edge_cells // branches.width)
    logits = (edge_states * output_embeddings.index_select(0, branches.edge_token_ids).float()).sum(-1)
    table = logits.new_full((len(states) * branches.width,), MASKED).index_copy(
        0, branches.edge_cells, logits
    )
    path_log_probs = (
        table.view(len(states), -1).log_softmax(-1).flatten().index_select(0, branches.path_cells)
    )
    log_fractions: Tensor = branches.label_log_fractions
    sums = logits.new_zeros(log_fractions.numel() + 1).index_add(0, branches.path_targets, path_log_probs)
    return log_fractions + sums[:-1].view_as(log_fractions)
