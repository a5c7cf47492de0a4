import pytest

from knntune.spaces.errors import InputError
from knntune.spaces.relation import RelationData
from knntune.trainables.relation import task
from knntune.trainables.relation.example import from_table
from tests.data.fixtures import build_doccano_record, build_marked_records, read_corpus, read_triples

INFO = {
    "labels": ["Other", "works_for"],
    "negative": "Other",
    "allowed": {"PER\tORG": ["Other", "works_for"]},
}


def build_document(head_type, tail_type, *labels):
    spans = [(0, 3, head_type), (9, 12, tail_type)]
    return build_doccano_record("Ada left Ark", spans, [(0, 1, label) for label in labels])


def get_labels(corpus):
    return [row["label"] for row in corpus.rows()]


def test_corpus_merges_label_variants_into_most_frequent_train_spelling():
    train = ["No_Relation", "no_relation", "no_relation", "works for"]
    corpus = read_corpus(
        {"train": build_marked_records(train), "test": build_marked_records(["WorksFor"] * 3, 4)}
    )
    assert get_labels(corpus) == ["no_relation"] * 3 + ["works for"] * 4
    assert corpus.notes() == [
        "Labels read with another spelling: 'No_Relation' as 'no_relation', 'WorksFor' as 'works for'."
    ]


def test_corpus_with_variants_has_fingerprint_of_clean_corpus():
    clean, variant = (
        read_corpus(build_marked_records(["NA", "a", negative, "a", "NA", label] * 20)).sample(RelationData())
        for negative, label in (("NA", "a"), ("n/a", "A"))
    )
    assert variant.fingerprint == clean.fingerprint


@pytest.mark.parametrize("labels", [["1", "-1"], ["1-2", "12"], ["up+", "up-"], ["a(e1,e2)", "a(e2,e1)"]])
def test_corpus_keeps_distinct_labels(labels):
    assert get_labels(read_corpus(build_marked_records(labels))) == labels


def test_corpus_merges_unicode_forms():
    labels = ["créé", "créé", "cre\u0301e\u0301", "NA", "NA", "ＮＡ"]
    assert get_labels(read_corpus(build_marked_records(labels))) == ["créé"] * 3 + ["NA"] * 3


def test_configured_spellings_are_canonical_and_stay_distinct():
    templates = {"Bank": "{head} lends to {tail}", "bank": "{head} borders {tail}"}
    corpus = read_corpus(
        build_marked_records(["NIL", "NIL", "Bank", "bank"]), negative="nil", templates=templates
    )
    assert get_labels(corpus) == ["nil", "nil", "Bank", "bank"]


def test_notes_report_second_negative_name():
    records = build_marked_records(["no_relation", "NA", "a"])
    assert "although their names suggest none: NA." in read_corpus(records).notes()[-1]
    assert not any("suggest" in note for note in read_corpus(records, negative="no_relation").notes())


def test_document_pair_with_two_spellings_gives_one_example():
    assert len(read_triples([build_document("PER", "ORG", "works_for", "Works_For")])) == 2


def test_corpus_merges_entity_type_variants():
    corpus = read_corpus([build_document(name, "ORG", "r") for name in ("per", "PER", "PER")])
    assert corpus.summary().facts["entity types"] == "ORG, PER"
    assert "Entity types read with another spelling: 'per' as 'PER'." in corpus.notes()


def test_inputs_use_model_spelling_of_entity_types(monkeypatch):
    monkeypatch.setattr(task.logger, "warning", (messages := []).append)
    (table,) = task.read_inputs([build_document("per", "Org")], RelationData(), INFO)
    assert [(example.head_type, example.tail_type) for example in from_table(table)] == [("PER", "ORG")]
    assert messages[0] == "Entity types read with another spelling: 'Org' as 'ORG', 'per' as 'PER'."


def test_inputs_error_names_unknown_entity_types():
    with pytest.raises(InputError, match="not trained on: PERSON; its types are ORG, PER"):
        list(task.read_inputs([build_document("PERSON", "org")], RelationData(), INFO))


def test_evaluation_uses_model_spellings():
    records = [build_document("per", "org", label) for label in ("Works For", "OTHER", "N/A", "na")]
    test = task.read_evaluation_dataset(records, RelationData(), INFO).test
    assert test["label"].to_pylist() == ["works_for"] + ["Other"] * 7
    assert set(test["head_type"].to_pylist()) == {"PER", "ORG"}
