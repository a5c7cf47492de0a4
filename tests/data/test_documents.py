import re

from tests.data.fixtures import build_doccano_record, read_corpus, read_triples

FILLER = "Nothing else of any note happened on that day. " * 8


def build_document(text, relations=()):
    """Return a doccano record in which every word such as X1 is an entity."""
    return build_doccano_record(
        text, [(*match.span(), "T") for match in re.finditer(r"X\d+", text)], relations
    )


def test_document_pairs_stay_within_window_and_others_are_counted():
    corpus = read_corpus(
        [
            build_document(
                f"X0 met Dr. X1 there. Then X2 left X3. {FILLER}X4 slept.", [(0, 1, "met"), (1, 2, "saw")]
            )
        ]
    )
    assert [(row["text"], row["label"]) for row in corpus.rows()] == [
        ("X0 met Dr. X1 there.", "met"),
        ("X0 met Dr. X1 there.", "no_relation"),
        ("X0 met Dr. X1 there. Then X2 left X3.", "saw"),
        ("Then X2 left X3.", "no_relation"),
        ("Then X2 left X3.", "no_relation"),
    ]
    assert corpus.notes()[-3:] == [
        "Pairs with no annotated relation, labelled as negatives: 3.",
        "Unrelated pairs skipped, because they are outside data.window: 15.",
        "Annotated relations outside data.window, which are kept although `predict` skips them: 1.",
    ]


def test_document_pairs_use_configured_window_and_negative():
    record = build_document(f"X0 sat.\n\nX1 ran. X2 hid. {FILLER}", [(0, 1, "r")])
    assert read_triples([record], window=2, negative="nil") == [
        ("X0", "X1", "r"),
        ("X1", "X0", "nil"),
        ("X1", "X2", "nil"),
        ("X2", "X1", "nil"),
    ]


def test_sentence_boundary_is_never_inside_entity():
    record = build_doccano_record(
        f"Ada saw Help! The Film today. {FILLER}", [(0, 3, "T"), (8, 22, "T")], [(0, 1, "saw")]
    )
    assert read_triples([record]) == [
        ("Ada", "Help! The Film", "saw"),
        ("Help! The Film", "Ada", "no_relation"),
    ]


def test_pair_count_is_linear_without_sentence_boundaries():
    sizes = [
        len(read_triples([build_document(" ".join(f"X{index}" for index in range(count)))]))
        for count in (100, 200, 300)
    ]
    assert sizes == [6360, 14360, 22360]


def test_long_text_is_truncated_around_whole_entities():
    text = f"{FILLER * 5}<e2>Ark Ltd</e2> {FILLER * 20}<e1>Ada Byrne</e1> {FILLER * 5}"
    records = [{"text": text, "label": "r"}]
    (row,) = read_corpus(records).rows()
    assert read_triples(records) == [("Ada Byrne", "Ark Ltd", "r")]
    assert 1000 < len(row["text"]) < 1300
    assert set(row["text"].split()) == {*FILLER.split(), "Ada", "Byrne", "Ark", "Ltd", "..."}
    assert "Long texts truncated to the entities and their context: 1." in read_corpus(records).notes()
