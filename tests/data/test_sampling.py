from collections import Counter

import pytest

from knntune.spaces.errors import InputError
from knntune.spaces.relation import RelationData
from tests.data.fixtures import build_marked_records, read_corpus, write_text

LABELS = ["Other"] * 2400 + ["a"] * 1200 + ["b"] * 399 + ["rare"]


@pytest.fixture(scope="module")
def corpus():
    return read_corpus(
        {"train": build_marked_records(LABELS), "test": build_marked_records(LABELS[::8], start=4000)}
    )


def sample_dataset(corpus, **settings):
    return corpus.sample(RelationData(**settings))


def get_column(table, column="id"):
    return table[column].to_pylist()


def test_fractions_are_exact_stratified_and_nested(corpus):
    small, middle, large = (
        sample_dataset(corpus, fraction=fraction, seed=3).train for fraction in (0.01, 0.05, 0.1)
    )
    assert [len(small), len(middle), len(large)] == [40, 200, 400]
    assert set(get_column(small)) < set(get_column(middle)) < set(get_column(large))
    assert Counter(get_column(large, "label")) == {"Other": 239, "a": 120, "b": 40, "rare": 1}


def test_seed_changes_train_but_not_test(corpus):
    first, repeated, other = (
        sample_dataset(corpus, fraction=0.05, seed=seed, test_size=50) for seed in (1, 1, 2)
    )
    assert first.fingerprint == repeated.fingerprint
    assert len(set(get_column(first.train)) & set(get_column(other.train))) < 30
    assert first.test == other.test
    assert Counter(get_column(first.test, "label")) == {"Other": 30, "a": 15, "b": 5}


@pytest.mark.parametrize(
    ("fraction", "train", "dev"), [(0.01, 40, 100), (0.15, 600, 200), (0.75, 3000, 1000), (1, 3000, 1000)]
)
def test_dev_uses_unused_rows_before_sampled_rows(corpus, fraction, train, dev):
    dataset = sample_dataset(corpus, fraction=fraction)
    assert dataset.counts == {"train": train, "dev": dev, "test": 500}
    assert not set(get_column(dataset.train)) & set(get_column(dataset.dev))
    assert get_column(dataset.dev, "label").count("Other") == pytest.approx(0.6 * dev, abs=1)


@pytest.mark.parametrize(("fraction", "dev"), [(0.01, 100), (0.5, 200), (1, 400)])
def test_dev_split_scales_with_fraction(fraction, dev):
    corpus = read_corpus(
        {
            "train": build_marked_records("ab" * 100),
            "validation": build_marked_records("ab" * 200),
            "test": build_marked_records("ab"),
        }
    )
    assert sample_dataset(corpus, fraction=fraction).counts == {
        "train": 200 * fraction,
        "dev": dev,
        "test": 2,
    }


@pytest.mark.parametrize("settings", [{"fraction": 0.1}, {"fraction": 0.7}, {"seed": 5}, {"per_label": 30}])
def test_pairs_of_one_sentence_share_split(settings):
    corpus = read_corpus(
        [record | {"label": label} for record in build_marked_records("x" * 150) for label in "abcdefg"]
    )
    dataset = sample_dataset(corpus, **settings)
    train, dev, test = (
        set(get_column(table, "text")) for table in (dataset.train, dataset.dev, dataset.test)
    )
    assert len(train | dev | test) == len(train) + len(dev) + len(test)
    assert dataset.test == sample_dataset(corpus).test
    assert "There is no test split, so 210 examples are held out as test." in corpus.notes()


def test_per_label_caps_each_label(corpus):
    assert Counter(get_column(sample_dataset(corpus, per_label=8).train, "label")) == {
        "Other": 8,
        "a": 8,
        "b": 8,
        "rare": 1,
    }


def test_id_lists_select_train_and_dev(tmp_path):
    corpus = read_corpus(
        {
            "train": build_marked_records("abab"),
            "dev": build_marked_records("abab", start=4),
            "test": build_marked_records("ab", start=8),
        }
    )
    ids = {
        0.5: {"train": write_text(tmp_path / "t", "3\r\n\r\n0\r\n"), "dev": write_text(tmp_path / "d", "5")}
    }
    dataset = sample_dataset(corpus, fraction=0.5, ids=ids)
    assert (get_column(dataset.train), get_column(dataset.dev)) == (["0", "3"], ["5"])
    assert len(sample_dataset(corpus, ids=ids).train) == 4
    with pytest.raises(InputError, match=r"no lists for the fraction 0\.25, only for 0\.5"):
        sample_dataset(corpus, fraction=0.25, ids=ids)
    write_text(tmp_path / "t", "3\n9\n")
    with pytest.raises(InputError, match="line 2: no example in that split has the id '9'"):
        sample_dataset(corpus, fraction=0.5, ids=ids)


def test_info_has_all_labels_and_only_sampled_types():
    typed_records = [
        record | {"head_type": record["label"].upper(), "tail_type": "T"}
        for record in build_marked_records("ab" * 9)
    ]
    info = sample_dataset(
        read_corpus({"train": typed_records, "dev": typed_records, "test": build_marked_records(["NA"])}),
        fraction=0.05,
    ).info
    assert (info["labels"], info["negative"]) == (["NA", "a", "b"], "NA")
    assert info["allowed"] in ({"A\tT": ["NA", "a"]}, {"B\tT": ["NA", "b"]})


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ("ab", {}, "too few distinct sentences"),
        ("a" * 9, {}, "only the label 'a'"),
        ("ab" * 9, {"fraction": 0.01}, "rounds to zero"),
    ],
)
def test_sample_rejects_untrainable_data(labels, settings, message):
    with pytest.raises(InputError, match=message):
        sample_dataset(read_corpus(build_marked_records(labels)), **settings)
