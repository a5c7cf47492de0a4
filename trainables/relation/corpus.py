"""A relation corpus, and the samples that trials train on."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...spaces.errors import InputError, build_unknown_name_error
from ...spaces.relation import RelationData
from ..dataset import Dataset, Info
from ..task import Summary
from .contents import CorpusContents
from .sampling import MIN_DEV_SIZE, TEST_SEED, RowIndices
from .summary import build_summary, generate_notes
from .templates import build_templates


class RelationCorpus:
    """Implements the `Corpus` protocol for `contents`."""

    def __init__(self, contents: CorpusContents) -> None:
        self.contents = contents
        self.name, self.splits = contents.source.name, contents.splits

    @cached_property
    def _train_and_test_indices(self) -> tuple[RowIndices, RowIndices]:
        """The rows of train that samples draw from, and those held out if there is no test split."""
        if "train" not in self.splits:
            raise InputError(f"{self.name}: no training split; put `train` in the name of its file")
        train = self.splits["train"]
        if "test" in self.splits:
            return train.row_indices, train.row_indices[:0]
        return train.test_partition

    def sample(self, data: RelationData) -> Dataset:
        """Draw train, dev and test for the fraction, seed and sizes in `data`.

        Raises:
            InputError: A split would be empty, train has one label, or `data.ids` or `data.templates` is
                invalid.
        """
        train, dev = self._sample_train_and_dev(data)
        test = self._sample_test(data.test_size)
        if not (len(train) and len(dev) and len(test)):
            raise InputError(f"{self.name}: too few distinct sentences to fill train, dev and test")
        if len(labels := self.contents.model_labels) < 2:
            raise InputError(f"{self.name}: train has only the label '{labels[0]}'; it needs at least two")
        return Dataset(train, dev, test, self._build_info(train, data))

    def _sample_test(self, size: int | None) -> pa.Table:
        if test := self.splits.get("test"):
            return test.sample_rows(test.row_indices, size, TEST_SEED)
        _, test_indices = self._train_and_test_indices
        return self.splits["train"].sample_rows(test_indices, size, TEST_SEED)

    def _sample_train_and_dev(self, data: RelationData) -> tuple[pa.Table, pa.Table]:
        available_indices, _ = self._train_and_test_indices
        train, dev = self.splits["train"], self.splits.get("dev")
        order = train.sampler.shuffle_rows(available_indices, data.seed)
        id_files = _get_id_files(data)
        if id_files and "test" not in self.splits:
            raise InputError("data.ids: id lists require a corpus that has its own test split")
        if "train" in id_files:
            train_indices = train.find_listed_rows(id_files["train"])
        elif data.per_label:
            train_indices = train.sampler.take_per_label(order, data.per_label)
        else:
            train_indices = order[: round(data.fraction * len(order))]
        if not len(train_indices):
            raise InputError(f"data.fraction: {data.fraction:g} of {len(order)} examples rounds to zero")
        if "dev" in id_files:
            dev_indices = (dev or train).find_listed_rows(id_files["dev"])
            if not dev and np.isin(dev_indices, train_indices).any():
                raise InputError(f"{id_files['dev']}: lists examples that are also in the training sample")
            return train.take_rows(train_indices), (dev or train).take_rows(dev_indices)
        if dev:
            fraction = len(train_indices) / len(order) if id_files or data.per_label else data.fraction
            dev_size = max(MIN_DEV_SIZE, round(fraction * len(dev.table)))
            return train.take_rows(train_indices), dev.sample_rows(dev.row_indices, dev_size, data.seed)
        train_indices, dev_indices = train.sampler.hold_out_dev(order, train_indices)
        return train.take_rows(train_indices), train.take_rows(dev_indices)

    def _build_templates(self, data: RelationData) -> dict[str, str]:
        contents = self.contents
        for label in data.templates or ():
            if label not in contents.labels:
                raise build_unknown_name_error("data.templates", "label", label, contents.labels)
        return build_templates(
            contents.model_labels, contents.negative, contents.source.label_names, data.templates or {}
        )

    def _build_info(self, train: pa.Table, data: RelationData) -> Info:
        negative = self.contents.negative
        allowed_labels: dict[str, set[str]] = defaultdict(lambda: {negative} if negative else set())
        combinations = train.group_by(["head_type", "tail_type", "label"]).aggregate([]).drop_null()
        for row in combinations.to_pylist():
            allowed_labels[f"{row['head_type']}\t{row['tail_type']}"].add(row["label"])
        return {
            "labels": self.contents.model_labels,
            "negative": negative,
            "templates": self._build_templates(data),
            "allowed": {types: sorted(allowed_labels[types]) for types in sorted(allowed_labels)},
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield every example as it was read, with its `split` if the corpus has more than one."""
        for name, split in self.splits.items():
            split_field = {"split": name} if len(self.splits) > 1 else {}
            for batch in split.table.to_batches():
                for row in batch.to_pylist():
                    yield {key: value for key, value in row.items() if value is not None} | split_field

    def notes(self) -> list[str]:
        """Return the warnings to show before training."""
        return list(generate_notes(self.contents))

    def summary(self) -> Summary:
        """Return the statistics, tables and examples that `knntune data` shows."""
        return build_summary(self.contents, self._build_templates(self.contents.data))


def _get_id_files(data: RelationData) -> dict[str, Path]:
    """Return, by split, the files that list the example ids for `data.fraction`."""
    if not data.ids or (data.fraction == 1 and 1 not in data.ids):
        return {}
    if data.fraction not in data.ids:
        fractions = ", ".join(f"{fraction:g}" for fraction in data.ids)
        raise InputError(f"data.ids: no lists for the fraction {data.fraction:g}, only for {fractions}")
    for split in data.ids[data.fraction]:
        if split not in ("train", "dev"):
            raise build_unknown_name_error("data.ids", "split", split, ("train", "dev"))
    return {split: Path(file) for split, file in data.ids[data.fraction].items()}
