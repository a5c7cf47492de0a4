"""The pairs model: an encoder's logit plus that of `LexicalScorer`, and a threshold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save_file
from scipy.special import expit

from ..dataset import Dataset
from ..model import Snapshot, check_finite_scores
from ..networks.device import Array
from .bi_encoder import BiEncoder
from .coupling import BLOCK_CELLS, group_pairs_into_blocks
from .cross_encoder import CrossEncoder
from .joint_model import JointModel
from .metrics import find_best_threshold
from .record_cache import RecordCache
from .record_index import RecordIndex
from .tables import NEGATIVE, RELEVANT, Fields, build_label_column, get_pair_indices, get_records

RELATED_COUNT = 10
SHORTLIST_SIZE = 50
"""A cross-encoder scores this many candidates for a record, the nearest by TF-IDF."""
FITTED_FILE = "fitted.safetensors"


class PairsModel(JointModel):
    @torch.no_grad()
    def _compute_logit_matrix(self, left: Sequence[Fields], right: Sequence[Fields]) -> Array:
        """[left, right]: all of the logit but a cross-encoder's part."""
        to_device = self.device_config.to_device
        logits = self.lexical_scorer(to_device(self.lexical_scorer.compute_features(left, right)))
        if isinstance(self.encoder, BiEncoder):
            logits = logits + self.encoder(*to_device(tuple(map(self.encoder.get_vectors, (left, right)))))
        return np.broadcast_to(logits.cpu().numpy(), (len(left), len(right)))

    @torch.no_grad()
    def score_pairs(self, records: Sequence[Fields], pairs: Array) -> Array:
        """Return the probability that each of `pairs` is relevant. It is exactly symmetric."""
        rows = np.array(sorted(np.unique(pairs), key=records.__getitem__))
        ranks = np.zeros(len(records), np.int64)
        ranks[rows] = np.arange(len(rows))
        records, pairs = [records[row] for row in rows], np.sort(ranks[pairs], axis=1)
        if isinstance(self.encoder, BiEncoder):
            self.encoder.get_vectors(records)
        right_rows, columns = np.unique(pairs[:, 1], return_inverse=True)
        right, logits = [records[row] for row in right_rows], np.empty(len(pairs), np.float32)
        for left_rows, matrix_rows, pair_indices in group_pairs_into_blocks(pairs[:, 0], len(right)):
            matrix = self._compute_logit_matrix([records[row] for row in left_rows], right)
            logits[pair_indices] = matrix[matrix_rows, columns[pair_indices]]
        if isinstance(self.encoder, CrossEncoder):
            logits += self.encoder(records, pairs).cpu().numpy()
        return _to_probabilities(logits)

    def _build_prediction_columns(self, split: pa.Table, scores: Array) -> dict[str, Any]:
        gold, predicted = split["relevant"].to_numpy(), scores >= self.calibration["threshold"]
        return {"gold": build_label_column(gold), "label": build_label_column(predicted), "score": scores}

    def calibrate(self, dataset: Dataset) -> tuple[pa.Table, dict[str, float]]:
        scores = self.score_pairs(self.record_index.records, get_pair_indices(dataset.dev))
        gold = dataset.dev["relevant"].to_numpy()
        self.calibration = {
            "threshold": find_best_threshold(gold, scores) if self.settings.calibrate else 0.5
        }
        return pa.table(self._build_prediction_columns(dataset.dev, scores)), dict(self.calibration)

    def predict_test_split(self, dataset: Dataset) -> pa.Table:
        """`text` is a pair's first record, and its one neighbour is the second."""
        record_index = RecordIndex(get_records(dataset), dataset.info["fields"], self.field_names)
        pairs = get_pair_indices(dataset.test)
        rows, indices = np.unique(pairs, return_inverse=True)
        captions = pa.array([record_index.describe_record(row)["text"] for row in rows])
        first, second = (
            pa.DictionaryArray.from_arrays(side.astype(np.int32), captions) for side in indices.T
        )
        return pa.table(
            {
                **self._build_prediction_columns(dataset.test, self.score_pairs(record_index.records, pairs)),
                "text": first,
                "neighbours": pa.ListArray.from_arrays(np.arange(len(pairs) + 1, dtype=np.int32), second),
                "units": pa.FixedSizeListArray.from_arrays(pairs.ravel(), 2),
            }
        )

    def _classify_score(self, score: float) -> dict[str, Any]:
        return {
            "label": RELEVANT if score >= self.calibration["threshold"] else NEGATIVE,
            "score": float(score),
        }

    def _find_related(
        self, records: Sequence[Fields], ids: Sequence[str | None]
    ) -> list[list[dict[str, Any]]]:
        """For each record, the best of the record index, except the one that has its id."""
        record_index, candidates, results = self.record_index, self.record_index.records, []
        is_cross_encoder = isinstance(self.encoder, CrossEncoder)
        compute_matrix = (
            self.lexical_scorer.tfidf.compute_similarities if is_cross_encoder else self._compute_logit_matrix
        )
        block_size = max(1, BLOCK_CELLS // len(candidates))
        for start in range(0, len(records), block_size):
            block = records[start : start + block_size]
            matrix = compute_matrix(block, candidates)
            for record, record_id, similarities in zip(block, ids[start:], matrix, strict=False):
                rows = np.argsort(-similarities, kind="stable")
                rows = rows[rows != record_index.index_by_id.get(record_id or "", -1)][:SHORTLIST_SIZE]
                if is_cross_encoder:
                    pairs = np.column_stack([np.zeros_like(rows), 1 + np.arange(len(rows))])
                    scores = self.score_pairs([record, *(candidates[row] for row in rows)], pairs)
                else:
                    scores = _to_probabilities(similarities[rows])
                top_indices = np.argsort(-scores, kind="stable")[:RELATED_COUNT]
                results.append(
                    [
                        record_index.describe_record(rows[index]) | self._classify_score(scores[index])
                        for index in top_indices
                    ]
                )
        return results

    def predict(self, inputs: pa.Table) -> list[dict[str, Any]]:
        queries = inputs.to_pylist()
        records = [
            [self.record_index.resolve_record(side, query["location"]) for side in query["records"]]
            for query in queries
        ]
        ids = [[side["id"] for side in query["records"]] for query in queries]
        results: dict[int, dict[str, Any]] = {}
        if pair_rows := [row for row, sides in enumerate(records) if len(sides) == 2]:
            sides = [record for row in pair_rows for record in records[row]]
            scores = self.score_pairs(sides, np.arange(len(sides)).reshape(-1, 2))
            for row, score in zip(pair_rows, scores, strict=True):
                pair_ids = {"first": ids[row][0], "second": ids[row][1]}
                results[row] = {**self._classify_score(score), **pair_ids, "neighbours": []}
        single_rows = [row for row, sides in enumerate(records) if len(sides) == 1]
        related = self._find_related(
            [records[row][0] for row in single_rows], [ids[row][0] for row in single_rows]
        )
        for row, neighbours in zip(single_rows, related, strict=True):
            results[row] = {
                **self._classify_score(neighbours[0]["score"]),
                "id": ids[row][0],
                "neighbours": neighbours,
            }
        self._evict_query_records()
        return [results[row] for row in range(len(queries))]

    def _evict_query_records(self) -> None:
        """So that memory does not grow with the length of `predict`'s input."""
        self.lexical_scorer.tfidf.cache.retain_records(self.record_index.records)
        if isinstance(self.encoder, BiEncoder):
            self.encoder.vector_cache.retain_records(self.record_index.records)

    def get_training_data(self) -> pa.Table:
        return self.record_index.table

    def create_snapshot(self) -> Snapshot:
        snapshot = super().create_snapshot()
        snapshot.writers.extend([self.record_index.save, self._save_fitted_tensors])
        return snapshot

    def _save_fitted_tensors(self, directory: Path) -> None:
        """Training changes none of them. `predict` computes a trained encoder's vectors itself."""
        stored = self.lexical_scorer.get_stored_tensors()
        if isinstance(self.encoder, BiEncoder):
            stored["centre"] = self.encoder.centre
            if self.encoder.record_encoder.is_frozen:
                stored["vectors"] = torch.from_numpy(self.encoder.get_vectors(self.record_index.records))
        save_file({key: tensor.contiguous() for key, tensor in stored.items()}, directory / FITTED_FILE)

    def load(self, directory: Path) -> None:
        super().load(directory)
        self.set_records(RecordIndex.load(directory, self.info["fields"], self.field_names))
        stored = load_file(directory / FITTED_FILE)
        self.lexical_scorer.load_stored_tensors(stored)
        if isinstance(self.encoder, BiEncoder):
            self.encoder.centre.copy_(stored["centre"])
            if "vectors" in stored:
                vectors = stored["vectors"].numpy()
                self.encoder.vector_cache = RecordCache(zip(self.record_index.records, vectors, strict=True))


def _to_probabilities(logits: Array) -> Array:
    check_finite_scores(logits)
    return np.asarray(expit(logits.astype(np.float64)))
