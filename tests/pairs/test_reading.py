import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knntune.spaces.errors import InputError
from knntune.spaces.loader import PRESETS_DIRECTORY, load_space
from knntune.spaces.pairs import PairsData
from knntune.trainables.pairs import task
from knntune.trainables.pairs.fields import select_fields
from knntune.trainables.pairs.papers import Paper
from tests.pairs.tiny_corpus import create_records, write_records

TWO_RECORDS = [{"id": "a", "title": "One"}, {"id": "b", "title": "Two"}]


def read_corpus(source, **data):
    return task.read_corpus(PairsData(**data), source)


def build_dump_entry(name, paper):
    return {
        "url": f"https://example.org/dataset/{name}",
        "name": name,
        "full_name": "",
        "description": "Pictures of\r\nowls.",
        "paper": paper,
        "modalities": ["Images", "Texts"],
        "tasks": [{"task": "Counting", "url": "https://example.org/task/counting"}],
        "num_papers": 3,
    }


def test_papers_with_code_dump_gives_five_fields_and_notes(tmp_path):
    paper = {"title": "Owls", "url": "https://arxiv.org/abs/2101.00001v2"}
    entries = [build_dump_entry("A", paper), build_dump_entry("B", paper), build_dump_entry("C", None)]
    (tmp_path / "datasets.json").write_text(json.dumps(entries, indent=1))
    lists = [{"id": paper["url"], "references": ["x", None]}, {"id": "stray", "references": []}]
    write_records(tmp_path / "references.jsonl", lists)
    corpus = read_corpus(tmp_path)
    assert corpus.records[0].fields == {
        "name": "A",
        "full_name": "",
        "modalities": "Images, Texts",
        "tasks": "Counting",
        "description": "Pictures of owls.",
    }
    assert [row["references"] for row in corpus.rows()] == [["x"], ["x"], None]
    assert corpus.notes() == [
        "Skipped, because their references are unknown: 1 record (https://example.org/dataset/C).",
        "Skipped, because no record has their id: 1 reference list (stray).",
        "References skipped, because they have no id: 1.",
        "Columns that are not read as text: num_papers.",
    ]


def test_fingerprint_is_independent_of_format_and_order(tmp_path):
    rows = create_records()
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        lines = [["My catalogue"], ["ID", "Name", "Text", "References"], *(row.values() for row in rows)]
        csv.writer(file, delimiter=";").writerows(lines)
    sources = [rows, rows[::-1], pa.Table.from_pylist(rows), tmp_path / "a.parquet", tmp_path / "a.csv"]
    assert len({read_corpus(source).sample(PairsData()).fingerprint for source in sources}) == 1


@pytest.mark.parametrize(
    ("intent", "expected"),
    [("any", ["10.1000/x", "y", "z"]), ("background", ["10.1000/x", "y"]), ("methodology", ["y"])],
)
def test_intent_filters_references_in_each_layout(tmp_path, intent, expected):
    references = [
        {"id": "10.1000/X", "intents": ["background"]},
        {"citedPaper": {"paperId": "y"}, "intents": ["background", "methodology"]},
        {"citedPaper": {"paperId": None}, "intents": ["background"]},
        "z",
    ]
    wide = write_records(
        tmp_path / "wide.jsonl", [{"id": "a", "references": references}, {"id": "b", "references": []}]
    )
    long = tmp_path / "long.csv"
    long.write_text(
        'id,reference,intents\na,10.1000/X,Background\na,y,"background, methodology"\na,z,\nb,w,\n'
    )
    for file in (wide, long):
        assert (
            next(read_corpus(TWO_RECORDS, references=str(file), intent=intent).rows())["references"]
            == expected
        )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"id": "a", "title": "x"}, r"line 2: the id 'a' is already used at .*line 1"),
        ({"title": "x"}, "line 2: the record has no id"),
        ({"id": "b", "title": " "}, "line 2: the record has no text"),
        ({"id": "b", "title": "x", "Title": "y"}, "line 2: two columns differ only in case"),
        ({"id": "b", "title": "x", "references": "p;q"}, "line 2: expected a list of references"),
        ({"id": "b", "title": "x", "references": [{"title": "p"}]}, "line 2: a reference needs an `id`"),
        (
            {"id": "b", "title": "x", "references": [{"id": "p", "intents": ["fun"]}]},
            "line 2: the intent 'fun'",
        ),
        ({"id": "b", "title": "x", "split": "spare"}, "line 2: the split is 'spare'"),
        ({"id": "b", "title": "x", "references": None}, "1 of 2 records have known references"),
    ],
)
def test_invalid_record_error_reports_location(tmp_path, second, message):
    file = write_records(tmp_path / "records.jsonl", [{"id": "a", "title": "x", "references": ["p"]}, second])
    with pytest.raises(InputError, match=f"records.jsonl.*{message}"):
        read_corpus(file)


def test_corpus_error_names_missing_input(tmp_path):
    with pytest.raises(InputError, match="expected one file of records"):
        read_corpus(tmp_path)
    with pytest.raises(InputError, match="knntune references"):
        read_corpus(write_records(tmp_path / "records.jsonl", TWO_RECORDS))
    with pytest.raises(InputError, match="cannot be read"):
        read_corpus(tmp_path / "nothing" / "here.csv")
    with pytest.raises(InputError, match="no reference has the intent 'methodology'"):
        read_corpus(create_records(), intent="methodology")
    with pytest.raises(InputError, match="did you mean 'name'"):
        read_corpus(create_records(), id_column="nme")
    with pytest.raises(InputError, match="dev has 1 records"):
        read_corpus(create_records(12)).sample(PairsData())


@pytest.mark.parametrize(
    ("value", "identifier"),
    [
        ("https://arxiv.org/pdf/2101.00001v3.pdf", "ARXIV:2101.00001"),
        ("arXiv:cs/0112017", "ARXIV:cs/0112017"),
        ("https://doi.org/10.1000/A%3CB", "DOI:10.1000/a<b"),
        ("10.1000/1234.56789", "DOI:10.1000/1234.56789"),
        ("https://example.org/paper/owls", None),
    ],
)
def test_paper_identifier_is_parsed(value, identifier):
    assert Paper.from_value(value) == (value, identifier, None)


def test_field_expression_selects_fields():
    available = ["name", "full_name", "tasks"]
    assert select_fields("all", available) == available
    assert select_fields("tasks + Full Name", available) == ["full_name", "tasks"]
    assert select_fields("-name-tasks", available) == ["full_name"]
    with pytest.raises(InputError, match="did you mean 'tasks'"):
        select_fields("task", available)
    with pytest.raises(InputError, match="selects none"):
        select_fields("name-name", available)


@pytest.mark.parametrize("intent", ["any", "background", "methodology"])
def test_demo_corpus_supports_each_intent(intent):
    data = load_space("pairs-demo", {"data.intent": intent}).data
    assert task.read_corpus(data).sample(data).counts == {"train": 12403, "dev": 171, "test": 210}
    assert load_space("pairs", {"data.path": PRESETS_DIRECTORY / "pairs-demo"}).task == "pairs"


def test_coupling_corpus_has_expected_counts(corpora):
    corpus = read_corpus(corpora / "coupling")
    assert corpus.fields == ["title", "keywords", "venue", "year", "abstract"]
    assert ((corpus.matrix @ corpus.matrix.T).nnz - 3556) // 2 == 320_435
    assert corpus.sample(PairsData()).counts == {"train": 404_275, "dev": 20_000, "test": 63_546}


def test_notes_list_unread_files(tmp_path):
    write_records(tmp_path / "records.jsonl", create_records())
    for name in ("test.csv", "references.xlsx", "README.md"):
        (tmp_path / name).touch()
    assert read_corpus(tmp_path).notes() == [
        "Files not read, because a corpus has one file of records: references.xlsx, test.csv."
    ]


def test_corpus_error_names_spreadsheet(tmp_path):
    (tmp_path / "records.xlsx").touch()
    with pytest.raises(InputError, match=r"records\.xlsx: .* export it as UTF-8 CSV"):
        read_corpus(tmp_path)


def test_evaluation_skips_train_and_dev_records(monkeypatch):
    monkeypatch.setattr(task.logger, "warning", (messages := []).append)
    dataset = read_corpus(create_records()).sample(PairsData())
    split_by_id = {record["id"]: record["split"] for record in dataset.shared.to_pylist()}
    evaluated = task.read_evaluation_dataset(create_records(), PairsData(), dataset.info, dataset.shared)
    assert [split_by_id[record_id] for record_id in evaluated.shared["id"].to_pylist()] == ["test"] * 10
    assert evaluated.test["relevant"] == dataset.test["relevant"]
    assert messages == ["Records skipped, because they are in the model's train or dev: 90."]
    training_records = [record for record in create_records() if split_by_id[record["id"]] == "train"]
    with pytest.raises(InputError, match="no two records that the model was not trained on"):
        task.read_evaluation_dataset(training_records, PairsData(), dataset.info, dataset.shared)
