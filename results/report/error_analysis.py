"""Analyses the test predictions of one trial: per-label scores, confusion matrix and misclassifications."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...spaces.registry import TASKS
from ...spaces.settings import TaskSettings
from ...trainables.metrics import compute_label_scores
from ..run import Run
from ..schema import Trial
from ..statistics import encode_labels, read_predictions
from ..tables import Field, Table, format_score

if TYPE_CHECKING:
    import pyarrow as pa

MAX_MISCLASSIFICATIONS = 12
MAX_PER_LABEL_PAIR = 6
MAX_NEIGHBOURS = 3
MAX_CONFUSION_LABELS = 100


@dataclass(frozen=True)
class Misclassification:
    """A test example whose predicted label differs from its gold label."""

    text: str
    gold_label: str
    predicted_label: str
    confidence: float
    neighbours: list[str]


class ErrorAnalysis:
    """Tables and examples derived from one trial's test predictions.

    Args:
        predictions: The columns `gold`, `label`, `score`, `text` and `neighbours`.
        task: Declares the meaning of `score` and `neighbours`.
        negative_label: The label of the negative class, if there is one.
    """

    def __init__(self, predictions: pa.Table, task: TaskSettings, negative_label: str | None):
        self.task, self._predictions, self._negative_label = task, predictions, negative_label
        self._labels, self._gold_ids, self._predicted_ids = encode_labels(predictions)

    def build_label_table(self, note: str = "") -> Table:
        """Build the table of precision, recall, F and support by label, with `note` below it."""
        labels = np.array(self._labels, object)
        rows: list[list[Field]] = [
            [score.label, *map(format_score, (score.precision, score.recall, score.f)), score.support]
            for score in compute_label_scores(
                labels[self._gold_ids].tolist(), labels[self._predicted_ids].tolist()
            )
        ]
        return Table("labels", "Test scores by label", ["label", "P", "R", "F", "examples"], rows, note)

    def build_confusion_table(self) -> Table:
        """Build the confusion matrix of the `MAX_CONFUSION_LABELS` most frequent labels."""
        label_count = len(self._labels)
        frequencies = np.bincount(
            np.concatenate([self._gold_ids, self._predicted_ids]), minlength=label_count
        )
        limit = min(MAX_CONFUSION_LABELS, np.count_nonzero(frequencies))
        label_ids = sorted(np.argsort(-frequencies, kind="stable")[:limit])
        pair_counts = np.bincount(
            self._gold_ids * label_count + self._predicted_ids, minlength=label_count**2
        )
        matrix = pair_counts.reshape(label_count, label_count)
        note = "A row for each gold label, and a column for each predicted one."
        if label_count > MAX_CONFUSION_LABELS:
            note += f" Only the {MAX_CONFUSION_LABELS} most frequent labels."
        return Table(
            "confusion",
            "Confusion matrix",
            ["gold", *(self._labels[label_id] for label_id in label_ids)],
            [[self._labels[label_id], *matrix[label_id, label_ids].tolist()] for label_id in label_ids],
            note,
        )

    def find_misclassifications(self) -> list[Misclassification]:
        """Return the most confident errors, at most `MAX_PER_LABEL_PAIR` per gold and predicted label."""
        confidences = self._predictions["score"].to_numpy().astype(float)
        if self.task.score_is_positive_probability:
            is_negative = np.array(self._labels)[self._predicted_ids] == self._negative_label
            confidences = np.where(is_negative, 1 - confidences, confidences)
        error_indices = np.flatnonzero(self._gold_ids != self._predicted_ids)
        pair_counts = Counter[tuple[str, str]]()
        misclassifications: list[Misclassification] = []
        for index in error_indices[np.argsort(-confidences[error_indices], kind="stable")].tolist():
            label_pair = self._labels[self._gold_ids[index]], self._labels[self._predicted_ids[index]]
            pair_counts[label_pair] += 1
            if pair_counts[label_pair] <= MAX_PER_LABEL_PAIR:
                text = self._predictions["text"][index].as_py()
                neighbours = self._predictions["neighbours"][index].as_py()[:MAX_NEIGHBOURS]
                confidence = float(confidences[index])
                misclassifications.append(Misclassification(text, *label_pair, confidence, neighbours))
            if len(misclassifications) == MAX_MISCLASSIFICATIONS:
                break
        return misclassifications


def analyse_errors(run: Run, trial: Trial) -> ErrorAnalysis | None:
    """Return the error analysis of `trial` in `run`, or None if it has no readable test predictions."""
    if (predictions := read_predictions(run, trial)) is None:
        return None
    return ErrorAnalysis(predictions, TASKS[run.task], run.manifest.negative_label)
