import pytest

from knntune.spaces.errors import InputError
from tests.data.fixtures import build_marked_records, read_corpus, write_jsonl, write_text


def get_split_sizes(directory):
    return {name: len(split.table) for name, split in read_corpus(directory).splits.items()}


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("test.xlsx", "export it as UTF-8 CSV"), ("dev/a.ODS", "export it"), ("test.jsonl.bz2", "extract it")],
)
def test_directory_rejects_split_that_is_only_spreadsheet_or_archive(tmp_path, name, remedy):
    write_jsonl(tmp_path / "train.jsonl", *build_marked_records("ab"))
    path = write_text(tmp_path / name, "binary")
    for source in (tmp_path, path):
        with pytest.raises(InputError, match=f"{name}: .* files are not supported; {remedy}"):
            read_corpus(source)


def test_directory_without_data_files_names_spreadsheet(tmp_path):
    write_text(tmp_path / "annotations.xlsx", "binary")
    with pytest.raises(InputError, match=r"annotations\.xlsx: .* export it"):
        read_corpus(tmp_path)


def test_notes_list_every_unread_file_except_documentation_and_code(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", *build_marked_records(["a", "NA"]))
    write_jsonl(tmp_path / "test.jsonl", *build_marked_records("a", start=2))
    for name in (
        "test.xlsx",
        "dev.conll",
        "extra/more.csv",
        "train.py",
        "LICENSE",
        "SOURCE.md",
        "~$dev.xlsx",
    ):
        write_text(tmp_path / name, "not read")
    corpus = read_corpus(tmp_path)
    assert corpus.notes() == [
        "Files not read, because their names identify no single split: extra/more.csv.",
        "Files not read, because their file types are not supported: dev.conll, test.xlsx.",
    ]
    assert corpus.summary().facts["files not read"] == "extra/more.csv, dev.conll, test.xlsx"


def test_directory_reads_split_files_named_like_documentation(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", *build_marked_records("ab"))
    write_jsonl(tmp_path / "licenses_test.jsonl", *build_marked_records("a"))
    assert get_split_sizes(tmp_path) == {"train": 2, "test": 1}


def test_directory_follows_symbolic_links_once(tmp_path):
    corpus = tmp_path / "corpus"
    write_jsonl(corpus / "train" / "a.jsonl", *build_marked_records("ab"))
    write_jsonl(tmp_path / "external" / "a.jsonl", *build_marked_records("a"))
    for name, target in {"test": "../external", "train/loop": "..", "parent": "..", "dev": "train"}.items():
        (corpus / name).symlink_to(target)
    assert get_split_sizes(corpus) == {"train": 2, "test": 1}
