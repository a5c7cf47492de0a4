import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knntune.spaces.errors import InputError
from tests.data.fixtures import (
    SAMPLES,
    build_doccano_record,
    read_corpus,
    read_triples,
    write_jsonl,
    write_text,
)

RELATIONS = [
    ("Zoë Marsh founded Lumen .", [18, 23], [0, 9], "founded_by"),
    ("Tarn Labs hired Ivo .", [16, 19], [0, 9], "works_for"),
]
PAIR_FORMATS = {
    "semeval.txt": "semeval",
    "kbp37.txt": "semeval",
    "tacred.json": "tacred",
    "opennre.txt": "opennre",
    "fewrel.json": "fewrel",
    "marked.csv": "table",
    "mentions.tsv": "table",
    "offsets.csv": "table",
    "spans.jsonl": "table",
}
DOCUMENT_FORMATS = {
    "spert.json": "spert",
    "dygie.json": "dygie",
    "crossre.json": "crossre",
    "doccano.jsonl": "doccano",
    "label_studio.json": "label-studio",
    "brat": "brat",
}
FILES = [name for name in PAIR_FORMATS | DOCUMENT_FORMATS if name != "brat"]


def read_examples(source):
    return [(row["text"], row["head"], row["tail"], row["label"]) for row in read_corpus(source).rows()]


@pytest.mark.parametrize(("name", "format_name"), PAIR_FORMATS.items())
def test_pair_format_is_detected_and_parsed(name, format_name):
    assert read_examples(SAMPLES / name) == RELATIONS
    assert read_corpus(SAMPLES / name).summary().facts["format"] == format_name


@pytest.mark.parametrize(("name", "format_name"), DOCUMENT_FORMATS.items())
def test_document_format_adds_negatives(name, format_name):
    corpus = read_corpus(SAMPLES / name)
    assert read_examples(SAMPLES / name) == [
        example
        for text, head, tail, label in RELATIONS
        for example in [(text, tail, head, "no_relation"), (text, head, tail, label)]
    ]
    assert [row["head_type"] for row in corpus.rows()] == ["PER", "ORG", "ORG", "PER"]
    assert corpus.summary().facts["format"] == format_name


@pytest.mark.parametrize("name", FILES)
def test_reader_ignores_bom_crlf_and_gzip(name, tmp_path):
    text = (SAMPLES / name).read_text("utf-8")
    windows_file = write_text(
        tmp_path / "my data" / name, "\ufeff\r\n" + text.strip().replace("\n", "\r\n\r\n")
    )
    gzipped_file = tmp_path / f"{name}.gz"
    gzipped_file.write_bytes(gzip.compress(text.encode()))
    assert read_examples(windows_file) == read_examples(gzipped_file) == read_examples(SAMPLES / name)


TACRED = {
    "token": ["Ada", "-LRB-", "Ark", "-RRB-"],
    "subj_start": 0,
    "subj_end": 1,
    "obj_start": 2,
    "obj_end": 3,
}


def test_tacred_has_inclusive_ends_and_unescaped_brackets():
    assert read_triples([TACRED | {"relation": "r"}]) == [("Ada (", "Ark )", "r")]


def test_tacred_has_exclusive_ends_with_integer_labels_or_format():
    assert read_triples([TACRED | {"relation": 7}]) == [("Ada", "Ark", "7")]
    assert read_triples([TACRED | {"relation": "r"}], format="tacred-exclusive") == [("Ada", "Ark", "r")]


def test_opennre_counts_characters_without_tokens():
    record = {
        "text": "Ada left Ark",
        "h": {"name": "x", "pos": [0, 3]},
        "t": {"pos": [9, 12]},
        "relation": "NA",
    }
    assert read_triples([record]) == [("Ada", "Ark", "NA")]


def test_fewrel_uses_first_mention_and_label_names(tmp_path):
    tokens = ["Ada", " ", "saw", "Ark", "and", "Ada"]
    instance = {"tokens": tokens, "h": ["ada", "Q1", [[0, 1], [5]]], "t": ["ark", "Q2", [[3]]]}
    path = write_jsonl(tmp_path / "val.json", {"P177": [instance]})
    write_jsonl(tmp_path / "pid2name.json", {"P177": ["crosses", "goes over"]})
    assert read_examples(path) == [("Ada   saw Ark and Ada", [0, 3], [10, 13], "P177")]
    assert read_corpus(tmp_path).summary().tables["Labels"][0]["template"] == "{head} crosses {tail}"


def test_multi_label_pair_gives_one_example_per_label():
    relations = [[0, 0, 2, 2, label, "", False, False] for label in ("role", "origin", "role")]
    record = {"sentence": ["Ada", "of", "Ark"], "ner": [[0, 0, "a"], [2, 2, "b"]], "relations": relations}
    assert read_triples([record]) == [
        ("Ada", "Ark", "role"),
        ("Ada", "Ark", "origin"),
        ("Ark", "Ada", "no_relation"),
    ]
    assert "Pairs with multiple labels, which give one example per label: 1." in read_corpus([record]).notes()


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("🙂🙂 Ada left Ark today", [(5, 8), (14, 17)]),
        ("🙂🙂 Ada left Ark today", [(3, 6), (12, 15)]),
        ("Hi\r\nAda left\r\nArk today", [(3, 6), (12, 15)]),
        ("Hi\r\nAda left\r\nArk today", [(4, 7), (14, 17)]),
        ("Hi Ada left Ark today", [(2, 7), (12, 16)]),
    ],
)
def test_doccano_detects_offset_convention(text, spans):
    assert read_triples([build_doccano_record(text, [(*span, "X") for span in spans], [(0, 1, "r")])])[0] == (
        "Ada",
        "Ark",
        "r",
    )


def test_doccano_prefers_utf16_without_word_boundaries():
    assert read_triples(
        [build_doccano_record("🙂山田は東京に住む", [(2, 4, "X"), (5, 7, "X")], [(0, 1, "r")])]
    )[0][:2] == (
        "山田",
        "東京",
    )


def test_doccano_accepts_older_keys():
    record = build_doccano_record("Ada left Ark", [(0, 3, "X"), (9, 12, "X")], [(0, 1, "r")])
    assert read_triples([{"data": record.pop("text"), "label": record}])[0] == ("Ada", "Ark", "r")


def build_annotation(shift=0, **relation):
    regions = [
        {
            "id": text,
            "type": "labels",
            "value": {"start": start + shift, "end": start + shift + 3, "text": text},
        }
        for start, text in ((2, "Ada"), (11, "Ark"))
    ]
    return {"result": [*regions, {"type": "relation", "from_id": "Ada", "to_id": "Ark", **relation}]}


def build_task(*annotations):
    return {"data": {"source": "web", "body": "🙂 Ada left Ark"}, "annotations": list(annotations)}


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(
    ("relation", "labels"),
    [
        ({"direction": "right", "labels": ["r"]}, ["r", "no_relation"]),
        ({"direction": "left", "labels": ["r"]}, ["no_relation", "r"]),
        ({"direction": "bi", "labels": ["r"]}, ["r", "r"]),
        ({"labels": []}, ["related", "no_relation"]),
    ],
)
def test_label_studio_applies_direction_and_aligns_offsets(shift, relation, labels):
    actual = read_triples([build_task(build_annotation(shift, **relation))])
    assert actual == [("Ada", "Ark", labels[0]), ("Ark", "Ada", labels[1])]


def test_label_studio_selects_one_annotation_and_warns():
    first, second = build_annotation(labels=["first"]), build_annotation(labels=["second"])
    tasks = [
        build_task(first, second),
        build_task(first | {"ground_truth": True}, second),
        build_task(first, second | {"was_cancelled": True}),
        build_task(first | {"was_cancelled": True}),
        build_task() | {"predictions": [second]},
    ]
    assert [label for head, _, label in read_triples(tasks) if head == "Ada"] == ["second", "first", "first"]
    assert (
        "Tasks skipped, because their annotations are missing or cancelled: 2." in read_corpus(tasks).notes()
    )


@pytest.mark.parametrize(
    ("start", "shift"), [("Hi\r\n", 4), ("Hi\r\n", 3), ("\ufeff", 1), ("\ufeff", 0), ("🙂 ", 2)]
)
def test_brat_detects_offset_convention(tmp_path, start, shift):
    text = write_text(tmp_path / "a.txt", f"{start}Ada left Ark")
    entities = f"T1\tX {shift} {shift + 3}\tAda\r\nT2\tX {shift + 9} {shift + 12}\tArk\r\n"
    write_text(tmp_path / "a.ann", "R1\tr Arg2:T2 Arg1:T1\r\n" + entities)
    assert read_triples(text)[0] == ("Ada", "Ark", "r")


def test_brat_parses_discontinuous_entities_and_events(tmp_path):
    write_text(tmp_path / "a.txt", "left and right knee pain")
    lines = [
        "T1\tPart 0 4;15 19\tleft knee",
        "T2\tSign 20 24\tpain",
        "E1\tSign:T2 Site:T1",
        "A1\tNegated E1",
        "N1\tReference T1 Wiki:1\tKnee",
        "*\tEquiv T1 T2",
        "R1\tat Arg1:E1 Arg2:T1",
    ]
    write_text(tmp_path / "a.ann", "\n".join(lines))
    assert read_triples(tmp_path)[1] == ("pain", "left and right knee", "at")
    assert read_corpus(tmp_path).notes()[-1].endswith("which are not read as relations: 2.")


@pytest.mark.parametrize(
    "text",
    [
        'May;;\n\n Sentence ;Head Type; RELATION ;x\n"<e1>Ada</e1>; <e2>Ark</e2>";X; NA ;\n;;;\n',
        "sep=|\ntext|label\n<e1>Ada</e1>, <e2>Ark</e2>|NA",
        'text\tlabel\n"Go," said <e1>Ada</e1> to <e2>Ark</e2>\tNA\n',
        'text,label\n"<e1>Ada</e1>\nleft ""<e2>Ark</e2>""",NA\n',
        "text,head,tail,label\nAdam's Ada left Ark,Ada,ark,NA\n",
        "text,head,head_start,tail,label\nAda and Ada left Ark,Ada,8.0,Ark,NA\n",
        'text,head,tail,label\nAda left Ark,"[0, 3]","(9, 12)",NA\n',
        "NA\t<e1>Ada</e1> left <e2>Ark</e2>\n",
        '{"Text": "Ada left Ark", "head": {"start": 0, "end": 3}, "tail": {"text": "Ark"}, "label": ["NA"]}',
        '{"text": "<e1>Ada</e1> left <e2>Ark</e2>", "label": "NA", "data": {}, "entities": []}',
    ],
)
def test_table_accepts_layout_variants(tmp_path, text):
    assert read_triples(write_text(tmp_path / "a.csv", text)) == [("Ada", "Ark", "NA")]


def test_table_applies_column_mapping(tmp_path):
    path = write_text(tmp_path / "a.csv", "Title\nSatz,Wer,Wo,Art,relation\nAda left Ark,Ada,Ark,1,other\n")
    columns = {"text": "satz", "head": "Wer", "tail": "Wo", "label": "Art"}
    assert read_triples(path, columns=columns) == [("Ada", "Ark", "1")]
    with pytest.raises(InputError, match="unknown column 'txet'; did you mean 'text'"):
        read_corpus(path, columns={"txet": "Satz"})
    with pytest.raises(InputError, match=r"data\.columns names 'Artt'"):
        read_corpus(path, columns=columns | {"label": "Artt"})


def test_markers_may_be_nested():
    assert read_triples([{"text": "<e1>Bank of <e2>Ark</e2></e1>", "label": 3.0}]) == [
        ("Bank of Ark", "Ark", "3")
    ]


def test_parquet_converts_class_labels_to_names(tmp_path):
    features = {"relation": {"names": ["Cause-Effect(e1,e2)", "Other"], "_type": "ClassLabel"}}
    table = pa.table({"sentence": ["<e1>Ada</e1> left <e2>Ark</e2>"], "relation": [1]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert read_triples(tmp_path / "a.parquet") == [("Ada", "Ark", "Other")]


def test_notes_report_offsets_inside_words_and_unused_columns():
    record = {"text": "Ada left Ark", "head": [0, 2], "tail": [9, 11], "label": "NA"}
    assert read_corpus([record], columns={"label": "kind"}).notes()[1:] == [
        "Examples in which an entity starts or ends inside a word (are the end offsets exclusive?): 1.",
        "Records that have none of the columns in data.columns: 1.",
    ]
