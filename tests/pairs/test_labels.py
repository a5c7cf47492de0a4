import tracemalloc
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knntune.spaces.errors import InputError
from knntune.spaces.pairs import PairsData
from knntune.trainables.pairs import coupling, task
from knntune.trainables.pairs.corpus import count_sampled_pairs
from knntune.trainables.pairs.sampling import count_pairs, sample_pairs, split_records
from knntune.trainables.pairs.tables import get_pair_indices
from tests.pairs.tiny_corpus import create_records, sample_dataset


@given(
    st.lists(st.sets(st.integers(0, 12), max_size=4), min_size=2, max_size=30),
    st.integers(1, 99),
    st.integers(1, 200),
)
def test_are_coupled_matches_reference_loop(reference_lists, block_cells, sample_size):
    first, second = sample_pairs(len(reference_lists), sample_size, 0)
    with patch.object(coupling, "BLOCK_CELLS", block_cells):
        actual = coupling.are_coupled(coupling.build_incidence_matrix(reference_lists), first, second)
    assert actual.tolist() == [
        bool(reference_lists[a] & reference_lists[b]) for a, b in zip(first, second, strict=True)
    ]


@given(st.integers(0, 40), st.integers(1, 900), st.integers(0, 9))
def test_sample_pairs_returns_distinct_pairs(record_count, sample_size, seed):
    pairs = list(zip(*sample_pairs(record_count, sample_size, seed), strict=True))
    assert len(set(pairs)) == len(pairs) == min(sample_size, count_pairs(record_count))
    assert set(pairs) <= set(combinations(range(record_count), 2))


@given(st.lists(st.sampled_from("abcdefghijklmnopqrstuvwxyz"), min_size=1, max_size=60))
def test_split_records_keeps_each_paper_in_one_split(paper_keys):
    splits = split_records(paper_keys)
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(paper_keys)))
    assert sum(len({paper_keys[row] for row in rows}) for rows in splits.values()) == len(set(paper_keys))


def test_split_sizes_match_paper():
    sizes = {split: len(rows) for split, rows in split_records(list(map(str, range(7972)))).items()}
    assert sizes == {"train": 6377, "dev": 797, "test": 798}
    assert [count_sampled_pairs(split, size, PairsData()) for split, size in sizes.items()] == [
        2_032_988,
        31_721,
        318_003,
    ]


def test_are_coupled_has_bounded_memory():
    record_count = 80_000
    references = coupling.build_incidence_matrix([(row % 400, 400 + row) for row in range(record_count)])
    tracemalloc.start()
    first, second = sample_pairs(record_count, 100_000, 0)
    actual = coupling.are_coupled(references, first, second)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (actual == (first % 400 == second % 400)).all()
    assert peak < 100e6


def test_dataset_has_pairs_within_splits_and_only_train_references():
    dataset = sample_dataset(create_records(), min_pairs=1)
    shared = dataset.shared.to_pylist()
    assert dataset.counts == {"train": 316, "dev": 4, "test": 45}
    for split in ("train", "dev", "test"):
        table = getattr(dataset, split)
        for pair, relevant in zip(get_pair_indices(table), table["relevant"].to_pylist(), strict=True):
            assert {shared[row]["split"] for row in pair} == {split}
            assert relevant == (len({int(shared[row]["id"][1:]) % 5 for row in pair}) == 1)
    assert all((record["references"] is None) == (record["split"] != "train") for record in shared)


def test_fractions_are_nested_and_keep_test():
    def get_ids(split, **data):
        return {
            record["id"]
            for record in sample_dataset(create_records(), **data).shared.to_pylist()
            if record["split"] == split
        }

    assert len(get_ids("train", fraction=0.25)) == 20
    assert (
        get_ids("train", fraction=0.25)
        < get_ids("train", fraction=0.5)
        != get_ids("train", fraction=0.5, seed=1)
    )
    assert get_ids("test") == get_ids("test", fraction=0.25, seed=1)
    assert sample_dataset(create_records(), test_size=7).counts["test"] == 7


def test_split_column_is_used_and_shared_paper_is_reported():
    names = ["train", "train", "validation", "test"]
    rows = [
        row | {"split": names[index % 4], "paper": f"Paper {index // 3}"}
        for index, row in enumerate(create_records(40))
    ]
    corpus = task.read_corpus(PairsData(), rows)
    assert corpus.sample(PairsData()).counts == {"train": 190, "dev": 45, "test": 45}
    assert corpus.notes() == ["The `split` column puts records of one paper in different splits."]
    assert corpus.summary().tables["Splits"][2]["relevant"] == 5
    del rows[3]["split"]
    with pytest.raises(InputError, match="record 4: `split` is empty"):
        sample_dataset(rows)
