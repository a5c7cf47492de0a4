from collections import Counter
from importlib.resources import files

from knntune.spaces.relation import RelationData
from tests.data.fixtures import read_corpus


def test_semeval_has_published_counts(corpora):
    corpus = read_corpus(corpora / "semeval2010")
    rows = list(corpus.rows())
    assert Counter(row["split"] for row in rows) == {"train": 8000, "test": 2717}
    assert Counter(row["split"] for row in rows if row["label"] == "Other") == {"train": 1410, "test": 454}
    dataset = corpus.sample(RelationData(fraction=0.05))
    assert dataset.counts == {"train": 400, "dev": 133, "test": 2717}
    assert len(dataset.info["labels"]) == len(dataset.train["label"].unique()) == 19


def test_fewrel_has_published_counts_and_label_names(corpora):
    corpus = read_corpus(corpora / "fewrel")
    assert list(Counter(row["label"] for row in corpus.rows()).values()) == [700] * 16
    info = corpus.sample(RelationData()).info
    assert (info["negative"], info["templates"]["P177"]) == (None, "{head} crosses {tail}")


def test_demo_corpus_has_distinct_sentences_and_no_notes():
    corpus = read_corpus(files("knntune.spaces") / "presets" / "demo")
    dataset = corpus.sample(RelationData())
    assert dataset.counts == {"train": 200, "dev": 80, "test": 120}
    assert (len(dataset.info["labels"]), dataset.info["negative"]) == (9, "no_relation")
    assert len({row["text"] for row in corpus.rows()}) == 400
    assert corpus.notes() == []
