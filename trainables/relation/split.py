"""One split of a corpus: an Arrow table and its sampler."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ...spaces.errors import InputError
from ..data.text import read_stripped_lines
from .example import Example, to_tables
from .readers.reader import Reader, RowsByFile
from .sampling import TEST_FRACTION, TEST_SEED, IntArray, RowIndices, StratifiedSampler


def _factorize_values(values: pa.Array) -> IntArray:
    """Assign equal ids to equal `values`, in order of first appearance."""
    return np.asarray(values.dictionary_encode().indices, np.int64)


@dataclass(frozen=True)
class Split:
    """The examples of one split, and the id of each row's sentence."""

    table: pa.Table
    sentence_ids: IntArray

    @classmethod
    def from_rows(cls, rows_by_file: RowsByFile, reader: Reader) -> Self:
        """Read `rows_by_file` with `reader`. Raises as `Reader.read_examples`."""
        sentence_hashes = array("q")

        def generate_examples() -> Iterator[Example]:
            for example, sentence_hash in reader.read_examples(rows_by_file):
                sentence_hashes.append(sentence_hash)
                yield example

        table = pa.concat_tables(to_tables(generate_examples()))
        return cls(table, _factorize_values(pa.array(np.asarray(sentence_hashes))))

    @cached_property
    def sampler(self) -> StratifiedSampler:
        """The sampler of this split's rows."""
        return StratifiedSampler(_factorize_values(self.table["label"].combine_chunks()), self.sentence_ids)

    @cached_property
    def labels(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted(self.table["label"].unique().to_pylist())

    @property
    def row_indices(self) -> RowIndices:
        """The indices of all rows."""
        return np.arange(len(self.table))

    @cached_property
    def test_partition(self) -> tuple[RowIndices, RowIndices]:
        """(remaining rows, test rows), both sorted, for a corpus that has no test split."""
        size = max(1, round(TEST_FRACTION * len(self.table)))
        order = self.sampler.shuffle_rows(self.row_indices, TEST_SEED)
        remaining_indices, test_indices = self.sampler.hold_out_suffix(order, size)
        return np.sort(remaining_indices), np.sort(test_indices)

    def take_rows(self, row_indices: RowIndices) -> pa.Table:
        """Return the rows at `row_indices`, in file order."""
        return self.table.take(np.sort(row_indices))

    def sample_rows(self, row_indices: RowIndices, size: int | None, seed: int) -> pa.Table:
        """Return a stratified sample of `size` of `row_indices`, drawn with `seed`; all if `size` is None."""
        return self.take_rows(self.sampler.shuffle_rows(row_indices, seed)[:size])

    def find_listed_rows(self, id_file: Path) -> RowIndices:
        """Return the rows whose ids are in `id_file`, which has one id per line.

        Raises:
            InputError: The file cannot be read, is empty, or lists an id that this split lacks.
        """
        rows_by_id = defaultdict(list)
        for row_index, example_id in enumerate(self.table["id"].to_pylist()):
            rows_by_id[example_id].append(row_index)
        selected_rows: set[int] = set()
        for line_number, example_id in read_stripped_lines(id_file):
            if example_id not in rows_by_id:
                raise InputError(
                    f"{id_file}, line {line_number}: no example in that split has the id '{example_id}'"
                )
            selected_rows.update(rows_by_id[example_id])
        if not selected_rows:
            raise InputError(f"{id_file}: lists no ids")
        return np.array(sorted(selected_rows))
