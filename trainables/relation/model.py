"""The relation model: the neighbours prompt Flan-T5, and their vote is mixed with its probabilities."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..dataset import Dataset
from ..metrics import compute_micro_scores
from ..model import Snapshot
from ..networks.device import Array
from .calibration import Calibration
from .example import Example, from_table
from .inference import DISPLAYED_NEIGHBOURS, Scores, embed_candidates, score_split
from .joint_model import JointModel
from .passages import format_with_tags
from .retrieval_index import RetrievalIndex

TEST_CHUNK_SIZE = 4096


class RelationModel(JointModel):
    index: RetrievalIndex | None = None

    def _stack_log_probs(self, scores: Scores) -> Array:
        sources = sorted(scores.log_probs) if self.settings.vote else ["generator"]
        return np.stack([scores.log_probs[source] for source in sources])

    def _choose_labels(self, scores: Scores) -> tuple[list[str], Array]:
        label_ids, probabilities = Calibration(**self.calibration).choose_labels(
            self._stack_log_probs(scores), scores.allowed_labels, self.negative_id
        )
        return [self.labels[label_id] for label_id in label_ids], probabilities

    def calibrate(self, dataset: Dataset) -> tuple[pa.Table, dict[str, float]]:
        database_label_ids, gold_ids = (
            self.train_split.label_ids[self.database_rows],
            self.dev_split.label_ids,
        )
        if self.retriever:
            self.index = RetrievalIndex(
                dataset.train.take(self.database_rows),
                embed_candidates(self, self.train_split, self.database_rows),
                self.device_config.to_device(database_label_ids),
            )
        scores = score_split(self, self.index, self.dev_split)
        stacked_log_probs = self._stack_log_probs(scores)
        self.calibration = asdict(
            Calibration.fit(stacked_log_probs, scores.allowed_labels, gold_ids, self.negative_id)
            if self.settings.calibrate
            else Calibration.create_uniform(len(stacked_log_probs))
        )
        diagnostics = {}
        for source, log_probs in scores.log_probs.items():
            predicted_ids = np.where(scores.allowed_labels, log_probs, -np.inf).argmax(-1).tolist()
            diagnostics[f"{source}_f"] = compute_micro_scores(
                gold_ids.tolist(), predicted_ids, self.negative_id
            )[2]
        if self.retriever:
            neighbour_label_ids = database_label_ids[scores.neighbour_rows[:, : self.settings.k]]
            diagnostics["top_neighbour_weight"] = float(scores.neighbour_weights[:, 0].mean())
            diagnostics["neighbour_label_share"] = float((neighbour_label_ids == gold_ids[:, None]).mean())
        return pa.table({"gold": dataset.dev["label"], "label": self._choose_labels(scores)[0]}), diagnostics

    def predict(self, inputs: pa.Table) -> list[dict[str, Any]]:
        if not len(inputs):
            return []
        split = self.tokenize_table(inputs)
        scores = score_split(self, self.index, split)
        return [
            {
                "label": label,
                "score": float(probability),
                **{name: value for name, value in example._asdict().items() if value and name != "label"},
                "neighbours": neighbours,
            }
            for example, label, probability, neighbours in zip(
                split.examples, *self._choose_labels(scores), self._describe_neighbours(scores), strict=True
            )
        ]

    def _describe_neighbours(self, scores: Scores) -> list[list[dict[str, Any]]]:
        rows = scores.neighbour_rows[:, :DISPLAYED_NEIGHBOURS]
        distinct_rows = np.unique(rows)
        examples = from_table(self.index.examples.take(distinct_rows)) if self.index else []
        descriptions = {
            row: {"text": format_with_tags(example), "label": example.label}
            for row, example in zip(distinct_rows.tolist(), examples, strict=True)
        }
        return [
            [descriptions[row] | {"weight": weight} for row, weight in zip(query_rows, weights, strict=False)]
            for query_rows, weights in zip(rows.tolist(), scores.neighbour_weights.tolist(), strict=True)
        ]

    def predict_test_split(self, dataset: Dataset) -> pa.Table:
        rows = [
            {
                "label": row["label"],
                "score": row["score"],
                "text": format_with_tags(Example(row["text"], row["head"], row["tail"])),
                "neighbours": [
                    f"{neighbour['text']} → {neighbour['label']}" for neighbour in row["neighbours"]
                ],
            }
            for start in range(0, len(dataset.test), TEST_CHUNK_SIZE)
            for row in self.predict(dataset.test.slice(start, TEST_CHUNK_SIZE))
        ]
        sentence_ids = dataset.test["text"].combine_chunks().dictionary_encode().indices
        return (
            pa.Table.from_pylist(rows)
            .append_column("gold", dataset.test["label"])
            .append_column("units", pa.FixedSizeListArray.from_arrays(sentence_ids, 1))
        )

    def get_training_data(self) -> pa.Table | None:
        return self.index.examples if self.index else None

    def create_snapshot(self) -> Snapshot:
        snapshot = super().create_snapshot()
        if self.index:
            snapshot.writers.append(self.index.save)
        return snapshot

    def load(self, directory: Path) -> None:
        super().load(directory)
        if self.retriever:
            self.index = RetrievalIndex.load(directory, self.device_config.device)
