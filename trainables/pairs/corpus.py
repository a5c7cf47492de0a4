"""A corpus of records, and the pairs that trials train on."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ...spaces.errors import InputError
from ...spaces.pairs import PairsData
from ..dataset import Dataset, Info
from ..task import Summary
from .coupling import Array, are_coupled, build_incidence_matrix
from .files import get_source_name, list_unread_files
from .records import RESERVED_COLUMNS, read_records
from .references import ReferenceLists
from .sampling import MIN_DEV_RECORDS, count_pairs, sample_pairs, shuffle_by_key, split_records
from .tables import NEGATIVE, RELEVANT, build_pair_table, format_caption

TEST_SEED = 0


class PairsCorpus:
    """Reads `source` with the settings `data`, and implements the `Corpus` protocol.

    Raises:
        InputError: The data is invalid, or fewer than two records have known references.
    """

    def __init__(self, source: object, data: PairsData):
        self.name, self.data = get_source_name(source), data
        self.all_records = read_records(source, data)
        self._unread_files = list_unread_files(source, data.references)
        self.references = ReferenceLists.from_source(self.all_records, source, data)
        self.records = sorted(
            filter(self.references.find_key, self.all_records), key=lambda record: record.id
        )
        """The records with known references. The pairs of the others cannot be labelled."""
        if len(self.records) < 2:
            raise InputError(
                f"{self.name}: {len(self.records)} of {len(self.all_records)} records have known references, "
                "and a pair needs two; the ids of the reference lists must be those of the records or of "
                "their papers"
            )
        self.fields = list(self.records[0].fields)
        self._list_keys = [self.references.find_key(record) or "" for record in self.records]
        self.matrix = build_incidence_matrix([sorted(self.references.lists[key]) for key in self._list_keys])
        self._paper_keys = [record.paper.key if record.paper else record.id for record in self.records]

    @cached_property
    def splits(self) -> dict[str, Array]:
        """The record indices of each split: from the `split` column if there is one, or else 8:1:1."""
        if not any(record.split for record in self.records):
            return split_records(self._paper_keys)
        for record in self.records:
            if not record.split:
                raise InputError(f"{record.row.location}: `split` is empty, although other records have one")
        split_names = np.array([record.split for record in self.records])
        return {split: np.flatnonzero(split_names == split) for split in ("train", "dev", "test")}

    def sample(self, data: PairsData) -> Dataset:
        """Draw the pairs of train, dev and test for the fraction, seed and sizes in `data`.

        Raises:
            InputError: Train or dev has only one class, or test has no pair.
        """
        indices_by_split = dict(self.splits)
        for split, min_count in (("train", 0), ("dev", MIN_DEV_RECORDS)):
            indices = indices_by_split[split]
            order = shuffle_by_key([self._paper_keys[index] for index in indices], data.seed)
            record_count = max(min_count, round(data.fraction * len(indices)))
            indices_by_split[split] = np.sort(indices[order[:record_count]])
        dataset = self.build_dataset(indices_by_split, data)
        for split in ("train", "dev"):
            relevant = getattr(dataset, split)["relevant"].to_numpy()
            if relevant.all() or not relevant.any():
                raise InputError(
                    f"{self.name}: {split} has {len(indices_by_split[split])} records, and {relevant.sum()} "
                    f"of its {len(relevant)} pairs are relevant; it needs both classes, so add records"
                    + (" or a larger data.fraction" if data.fraction < 1 else "")
                )
        if not len(dataset.test):
            raise InputError(
                f"{self.name}: test has {len(indices_by_split['test'])} records, too few for a pair"
            )
        return dataset

    def build_dataset(self, indices_by_split: Mapping[str, Array], data: PairsData) -> Dataset:
        """Sample and label the pairs among the records in `indices_by_split`, as `data` specifies."""
        tables, offset = dict.fromkeys(("train", "dev", "test"), build_pair_table([], [], [])), 0
        for split, indices in indices_by_split.items():
            seed = TEST_SEED if split == "test" else data.seed
            first, second = sample_pairs(len(indices), count_sampled_pairs(split, len(indices), data), seed)
            relevant = are_coupled(self.matrix[indices], first, second)
            tables[split] = build_pair_table(first + offset, second + offset, relevant)
            offset += len(indices)
        members = [(split, index) for split, indices in indices_by_split.items() for index in indices]
        record_columns = {
            "id": [self.records[index].id for _, index in members],
            "fields": [list(self.records[index].fields.values()) for _, index in members],
            "split": [split for split, _ in members],
            # The references of dev and test determine their labels, so the model never receives them.
            "references": pa.array(
                [self._get_reference_ids(index) if split == "train" else None for split, index in members],
                pa.list_(pa.int32()),
            ),
        }
        return Dataset(
            tables["train"], tables["dev"], tables["test"], self._build_info(), pa.table(record_columns)
        )

    def _get_reference_ids(self, record_index: int) -> Array:
        start, end = self.matrix.indptr[record_index], self.matrix.indptr[record_index + 1]
        reference_ids: Array = self.matrix.indices[start:end]
        return np.sort(reference_ids)

    def _build_info(self) -> Info:
        return {
            "labels": [NEGATIVE, RELEVANT],
            "negative": NEGATIVE,
            "fields": self.fields,
            "intent": self.data.intent,
        }

    def notes(self) -> list[str]:
        """Return the warnings to show before training."""
        skipped_ids = [record.id for record in self.all_records if not self.references.find_key(record)]
        unmatched_keys = sorted(self.references.lists.keys() - set(self._list_keys))
        columns = dict.fromkeys(column for record in self.all_records for column in record.row.values)
        used_columns = {*self.fields, *RESERVED_COLUMNS, self.data.id_column, self.data.paper_column}
        notes = []
        if self._unread_files:
            names = ", ".join(path.name for path in self._unread_files)
            notes.append(f"Files not read, because a corpus has one file of records: {names}.")
        if skipped_ids:
            notes.append(
                f"Skipped, because their references are unknown: {_format_ids(skipped_ids, 'record')}."
            )
        if unmatched_keys:
            notes.append(
                f"Skipped, because no record has their id: {_format_ids(unmatched_keys, 'reference list')}."
            )
        if missing_id_count := self.references.missing_id_count:
            notes.append(f"References skipped, because they have no id: {missing_id_count:,}.")
        if unused_columns := [column for column in columns if column not in used_columns]:
            notes.append(f"Columns that are not read as text: {', '.join(unused_columns)}.")
        paper_splits = {
            (self._paper_keys[index], split) for split, indices in self.splits.items() for index in indices
        }
        if len(paper_splits) > len(set(self._paper_keys)):
            notes.append("The `split` column puts records of one paper in different splits.")
        for split, indices in self.splits.items():
            max_pairs, pair_count = self.data.max_pairs, count_pairs(len(indices))
            if count_sampled_pairs(split, len(indices), self.data) == max_pairs < pair_count:
                notes.append(f"data.max_pairs keeps {max_pairs:,} of {pair_count:,} pairs in {split}.")
        return notes

    def summary(self) -> Summary:
        """Return the statistics, tables and examples that `knntune data` shows."""
        dataset = self.build_dataset(self.splits, self.data)
        split_rows: list[dict[str, str | int | float]] = []
        for split, indices in self.splits.items():
            relevant = getattr(dataset, split)["relevant"].to_numpy()
            counts = {"records": len(indices), "pairs": len(relevant), "relevant": int(relevant.sum())}
            split_rows.append(
                {"split": split, **counts, "share": f"{relevant.sum() / max(1, len(relevant)):.2%}"}
            )
        field_rows: list[dict[str, str | int | float]] = [
            {"field": name, "filled": sum(bool(record.fields[name]) for record in self.records)}
            for name in self.fields
        ]
        facts = {
            "records": f"{len(self.all_records):,}",
            "with known references": f"{len(self.records):,}",
            "intent": self.data.intent,
            "median references": f"{np.median(np.diff(self.matrix.indptr)):g}",
        }
        examples: list[Any] = [
            (format_caption(list(record.fields.values())), (), record.id) for record in self.records[:3]
        ]
        return Summary(facts, {"Splits": split_rows, "Fields": field_rows}, examples)

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield every record as it was read. `references` is None where they are unknown."""
        for record in self.all_records:
            list_key = self.references.find_key(record)
            optional_fields = {"paper": record.paper and record.paper.name, "split": record.split}
            yield {
                "id": record.id,
                **record.fields,
                **{key: value for key, value in optional_fields.items() if value},
                "references": sorted(self.references.lists[list_key]) if list_key else None,
            }


def count_sampled_pairs(split: str, record_count: int, data: PairsData) -> int:
    """Return how many pairs `split` samples from `record_count` records under the settings `data`."""
    pair_count = count_pairs(record_count)
    if split == "test":
        requested_count = data.test_size or pair_count
    else:
        requested_count = max(data.min_pairs, round(data.pair_share * pair_count))
    return min(requested_count, pair_count, data.max_pairs)


def _format_ids(ids: list[str], noun: str) -> str:
    return f"{len(ids):,} {noun}{'s' * (len(ids) > 1)} ({', '.join(ids[:3])}{', …' * (len(ids) > 3)})"
