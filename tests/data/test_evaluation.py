import datasets
import pytest

from knntune.spaces.errors import InputError
from knntune.spaces.relation import RelationData
from knntune.trainables.relation import evaluation, task
from tests.data.fixtures import build_doccano_record, build_marked_records, read_corpus, write_jsonl

LABELS = ["Other", "a", "Other", "b", "Other"] * 40
RECORDS = build_marked_records(LABELS)


@pytest.fixture
def dataset():
    return read_corpus(RECORDS).sample(RelationData(fraction=0.25))


@pytest.fixture
def messages(monkeypatch):
    monkeypatch.setattr(evaluation.logger, "warning", (messages := []).append)
    return messages


def read_test(source, dataset, training_data=None):
    return task.read_evaluation_dataset(source, RelationData(), dataset.info, training_data).test


@pytest.mark.parametrize("name", ["all.jsonl", "train.jsonl"])
def test_evaluation_of_directory_without_test_scores_held_out_rows(tmp_path, dataset, messages, name):
    write_jsonl(tmp_path / "test-project" / name, *RECORDS)
    assert read_test(tmp_path / "test-project", dataset) == dataset.test
    assert "only the 40 of 200 examples that training holds out" in messages[0]


def test_evaluation_of_documents_with_label_variants_scores_held_out_rows(tmp_path):
    records = [
        build_doccano_record(f"Ada left Ark {index}", [(0, 3, "X"), (9, 12, "Y")], [(0, 1, label)])
        for index, label in enumerate(["a", "A", "a", "b", "No Relation"] * 20)
    ]
    directory = write_jsonl(tmp_path / "corpus" / "all.jsonl", *records).parent
    dataset = read_corpus(directory).sample(RelationData())
    assert read_test(directory, dataset) == read_test(records, dataset, dataset.train) == dataset.test


def test_evaluation_of_data_set_without_test_scores_held_out_rows(tmp_path, dataset):
    hub_dataset = datasets.Dataset.from_list(RECORDS)
    hub_dataset.save_to_disk(tmp_path / "corpus")
    for source in (tmp_path / "corpus", datasets.DatasetDict(train=hub_dataset), {"train": iter(RECORDS)}):
        assert read_test(source, dataset) == dataset.test
    assert len(read_test(datasets.DatasetDict(test=hub_dataset), dataset)) == len(RECORDS)


@pytest.mark.parametrize("name", ["corpus/test.jsonl", "corpus/dev.jsonl", "test/a.jsonl"])
def test_evaluation_scores_all_of_directory_named_as_evaluation_data(tmp_path, dataset, name):
    assert len(read_test(write_jsonl(tmp_path / name, *RECORDS).parent, dataset)) == len(RECORDS)


def test_evaluation_of_file_with_train_and_dev_rows_scores_held_out_rows(tmp_path):
    records = [record | {"split": "dev" if index < 50 else "train"} for index, record in enumerate(RECORDS)]
    path = write_jsonl(tmp_path / "all.jsonl", *records)
    dataset = read_corpus(path).sample(RelationData())
    assert read_test(path, dataset) == dataset.test


def test_evaluation_of_training_file_scores_held_out_rows(tmp_path, dataset):
    assert read_test(write_jsonl(tmp_path / "all.jsonl", *RECORDS), dataset, dataset.train) == dataset.test


def test_evaluation_of_new_data_scores_all_but_training_examples(tmp_path, dataset, messages):
    duplicate = RECORDS[int(dataset.train["id"][0].as_py())]
    write_jsonl(tmp_path / "corpus" / "new.jsonl", duplicate, *build_marked_records(LABELS, start=200))
    test = read_test(tmp_path / "corpus", dataset, dataset.train)
    assert test["id"].to_pylist() == list(map(str, range(200, 400)))
    assert messages[0].startswith("Examples skipped, because the model was trained on them: 1.")


def test_evaluation_of_extended_corpus_excludes_training_examples(dataset):
    test = read_test(build_marked_records("ab" * 10, start=200) + RECORDS, dataset, dataset.train)
    assert len(test) == 220 - len(dataset.train)
    assert not set(test["id"].to_pylist()) & set(dataset.train["id"].to_pylist())


def test_evaluation_rejects_data_with_only_training_examples(dataset):
    with pytest.raises(InputError, match="trained on all 40 examples"):
        read_test({"test": dataset.train}, dataset, dataset.train)


def test_evaluation_rejects_corpus_too_small_to_hold_out(dataset):
    with pytest.raises(InputError, match="too few sentences"):
        read_test({"train": RECORDS[:1]}, dataset)
