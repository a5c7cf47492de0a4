import io
import itertools
import shutil
import sys

import datasets
import pyarrow as pa
import pytest

from knntune.spaces.errors import InputError
from knntune.spaces.relation import RelationData
from knntune.trainables.relation import evaluation, task
from knntune.trainables.relation.example import SCHEMA, Example, from_table
from knntune.trainables.relation.readers.warnings import ReadWarning
from tests.data.fixtures import (
    SAMPLES,
    build_doccano_record,
    build_marked_records,
    read_corpus,
    read_triples,
    write_jsonl,
    write_text,
)

INFO = {"labels": ["Other", "r"], "negative": "Other", "allowed": {}}
SENTENCE = "<e1>Ada</e1> left <e2>Ark</e2>"
EXAMPLE = Example("Ada left Ark", (0, 3), (9, 12))


def read_input_examples(source, info=INFO, **settings):
    return [
        example
        for table in task.read_inputs(source, RelationData(**settings), info)
        for example in from_table(table)
    ]


@pytest.mark.parametrize(
    "names",
    [
        ("TRAIN_FILE.TXT", "Dev.jsonl", "TEST_FILE_FULL.TXT"),
        ("ai-train.json", "ai-valid.json", "ai-test.json"),
        ("wiki80_train.txt", "wiki80_val.txt", "myTestSet2.txt"),
        ("data/train-00000.json", "data/validation-00000.json", "data/test-00000.json"),
        ("training/test_results.json", "devel/a.json", "testing/a.json"),
    ],
)
def test_directory_splits_are_found_by_name(tmp_path, names):
    for name, label in zip(names, "abc", strict=True):
        write_jsonl(tmp_path / name, *build_marked_records(label))
    for metadata_file in (
        "README.txt",
        "train_rel2id.json",
        "conll04_types.json",
        ".train.json",
        "latest.txt",
    ):
        write_text(tmp_path / metadata_file, "no examples here")
    assert [(row["split"], row["label"]) for row in read_corpus(tmp_path).rows()] == [
        ("train", "a"),
        ("dev", "b"),
        ("test", "c"),
    ]


def test_directory_notes_report_merged_and_unread_files(tmp_path):
    write_jsonl(tmp_path / "a_train.json", *build_marked_records("ab"))
    write_jsonl(tmp_path / "b_train.json", *build_marked_records("ab", start=2))
    write_jsonl(tmp_path / "train_dev.json", *build_marked_records("ab"))
    write_jsonl(tmp_path / "test.json", *build_marked_records(["c", "NA"], start=3))
    corpus = read_corpus(tmp_path)
    assert corpus.notes() == [
        "2 files are read together as train: a_train.json, b_train.json.",
        "Files not read, because their names identify no single split: train_dev.json.",
        "Sentences that are in both train and test: 1.",
        "Labels that train lacks, and that cannot be predicted: c.",
    ]
    summary = corpus.summary()
    assert summary.facts["negative label"] == "NA"
    assert summary.tables["Labels"][1] == {
        "label": "a",
        "train": 2,
        "test": 0,
        "template": "{head} has a {tail}",
    }
    assert summary.examples[0] == ("a0 and b", ((0, 2), (7, 8)), "a")


def test_directory_rejects_one_file_in_two_formats(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", *build_marked_records("ab"))
    write_text(tmp_path / "train.csv", "text,label\n")
    with pytest.raises(InputError, match="one file in two formats"):
        read_corpus(tmp_path)


def test_sample_rejects_directory_without_train(tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", *build_marked_records("ab"))
    write_jsonl(tmp_path / "test.jsonl", *build_marked_records("ab"))
    with pytest.raises(InputError, match="no training split"):
        read_corpus(tmp_path).sample(RelationData())


@pytest.fixture
def hub_semeval():
    names = datasets.ClassLabel(names=["Cause-Effect(e1,e2)", "Other"])
    features = datasets.Features({"sentence": datasets.Value("string"), "relation": names})
    data = datasets.Dataset.from_dict({"sentence": [SENTENCE] * 3, "relation": [0, 1, 0]}, features)
    return datasets.DatasetDict(train=data.select([1, 0]), test=data.select([2]))


def test_reader_accepts_hugging_face_data_sets(hub_semeval, tmp_path, monkeypatch):
    hub = {"owner/semeval": hub_semeval}
    monkeypatch.setattr(datasets, "load_dataset", hub.__getitem__)
    hub_semeval.save_to_disk(tmp_path)
    for source in (hub_semeval, tmp_path, "hf://owner/semeval"):
        assert [(row["split"], row["label"]) for row in read_corpus(source).rows()] == [
            ("train", "Other"),
            ("train", "Cause-Effect(e1,e2)"),
            ("test", "Cause-Effect(e1,e2)"),
        ]
    for source in (tmp_path / "test", hub_semeval["test"].to_iterable_dataset()):
        assert read_triples(source) == [("Ada", "Ark", "Cause-Effect(e1,e2)")]
    with pytest.raises(InputError, match="hf://owner/absent: cannot be loaded"):
        read_corpus("hf://owner/absent")


def test_hub_tacred_has_exclusive_ends():
    record = {"token": ["Ada", "left", "Ark"], "subj_start": 0, "subj_end": 1, "obj_start": 2, "obj_end": 3}
    data = datasets.Dataset.from_list([record | {"relation": "no_relation"}]).class_encode_column("relation")
    assert read_triples(data) == [("Ada", "Ark", "no_relation")]


@pytest.mark.parametrize(
    "source",
    [
        SENTENCE,
        [SENTENCE],
        EXAMPLE,
        [EXAMPLE],
        {"text": SENTENCE},
        [{"text": "Ada left Ark", "head": "Ada", "tail": (9, 12)}],
        pa.table({"text": [SENTENCE]}),
        pa.table({"text": [SENTENCE], "label": [float("nan")]}).to_pandas(),
    ],
)
def test_inputs_accept_python_objects(source):
    assert read_input_examples(source, format="tacred", columns={"text": "phrase"}) == [EXAMPLE]


def test_inputs_accept_mixed_item_types():
    assert read_input_examples([SENTENCE, {"text": SENTENCE}, EXAMPLE, SENTENCE]) == [EXAMPLE] * 4


@pytest.mark.parametrize("line", [SENTENCE, f'{{"text": "{SENTENCE}"}}', "[E1]Ada[/E1] left [E2]Ark[/E2]"])
def test_inputs_accept_standard_input(line, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{line}\n\n{line}".encode())))
    assert read_input_examples("-") == [EXAMPLE, EXAMPLE]


def test_inputs_are_streamed_in_bounded_chunks():
    first = next(task.read_inputs(itertools.repeat(SENTENCE), RelationData(), INFO))
    assert (len(first), first.schema) == (1000, SCHEMA)


def test_inputs_keep_only_training_type_pairs():
    record = build_doccano_record("Ada left Ark today", [(0, 3, "PER"), (9, 12, "ORG"), (13, 18, "DATE")])
    assert read_input_examples([record], INFO | {"allowed": {"PER\tORG": ["Other", "r"]}}) == [
        Example("Ada left Ark today", (0, 3), (9, 12), None, "PER", "ORG")
    ]
    assert len(read_input_examples([record])) == 6
    with pytest.raises(InputError, match="does not occur in training: 6"):
        read_input_examples([record], INFO | {"allowed": {"GENE\tGENE": ["r"]}})


def test_inputs_and_evaluation_log_read_warnings(monkeypatch):
    monkeypatch.setattr(task.logger, "warning", (notes := []).append)
    monkeypatch.setattr(evaluation.logger, "warning", notes.append)
    read_input_examples(SENTENCE)
    assert notes == []
    record = build_doccano_record("Ada left Ark today", [(0, 3, "PER"), (9, 12, "ORG"), (13, 18, "DATE")])
    read_input_examples([record], INFO | {"allowed": {"PER\tORG": ["Other", "r"]}})
    task.read_evaluation_dataset(SAMPLES / "brat", RelationData(), INFO)
    assert notes[:3] == [
        "Pairs skipped, because their pair of entity types does not occur in training: 5.",
        "Entity types that the model was not trained on: DATE; its types are ORG, PER.",
        "Pairs with no annotated relation, labelled as negatives: 2.",
    ]


def test_evaluation_of_held_out_rows_logs_read_warnings(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation.logger, "warning", (notes := []).append)
    rows = [
        {"text": f"Ada left Ark {row}", "head": [0, 2], "tail": [9, 12], "label": "r"} for row in range(20)
    ]
    write_jsonl(tmp_path / "train.jsonl", *rows[:15])
    write_jsonl(tmp_path / "dev.jsonl", *rows[15:])
    assert len(task.read_evaluation_dataset(tmp_path, RelationData(), INFO).test) == 3
    read_warning, partition_warning = notes
    assert read_warning == f"{ReadWarning.INSIDE_WORDS.value}: 15."
    assert "only the 3 of 15 examples" in partition_warning


def test_evaluation_reads_file_or_test_split_with_model_negative(tmp_path):
    def read_gold_labels(source):
        return task.read_evaluation_dataset(source, RelationData(), INFO).test["label"].to_pylist()

    write_text(tmp_path / "train.jsonl", "never read")
    test = write_jsonl(tmp_path / "test.jsonl", *build_marked_records(["r", "NA", "new"]))
    assert read_gold_labels(tmp_path) == read_gold_labels(test) == ["r", "Other", "new"]
    assert read_gold_labels(shutil.copytree(SAMPLES / "brat", tmp_path / "test")) == [
        "Other",
        "founded_by",
        "Other",
        "works_for",
    ]


def write_split_column(tmp_path, cells):
    rows = (f"<e1>a{row}</e1> and <e2>b</e2>,x{row},{cell}\n" for row, cell in enumerate(cells))
    return write_text(tmp_path / "all.csv", "text,label, Split\n" + "".join(rows))


def test_split_column_assigns_rows(tmp_path):
    path = write_split_column(tmp_path, ["Test", "train", "validation", "training"])
    for source in (path, tmp_path):
        actual = [(row["split"], row["label"]) for row in read_corpus(source).rows()]
        assert actual == [("train", "x1"), ("train", "x3"), ("dev", "x2"), ("test", "x0")]
    info = {"allowed": {}, "labels": ["x0"], "negative": None}
    assert task.read_evaluation_dataset(path, RelationData(), info).test["label"].to_pylist() == ["x0"]
    assert sum(map(len, task.read_inputs(path, RelationData(), info))) == 4


@pytest.mark.parametrize("cells", [["1", "2"], ["test", "test"]])
def test_split_column_is_ignored_without_split_names(tmp_path, cells):
    assert read_corpus(write_split_column(tmp_path, cells)).splits.keys() == {"train"}


@pytest.mark.parametrize("cell", ["", "tset"])
def test_split_column_rejects_unknown_value(tmp_path, cell):
    with pytest.raises(InputError, match=r"all\.csv, line 3.*split"):
        read_corpus(write_split_column(tmp_path, ["train", cell, "test"]))
