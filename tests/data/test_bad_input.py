import csv
import json
import re

import pytest

from knntune.spaces.errors import InputError
from knntune.trainables.data import json_values, text
from knntune.trainables.data.rows import read_rows
from tests.data.fixtures import (
    build_doccano_record,
    build_marked_records,
    read_corpus,
    write_jsonl,
    write_text,
)

VALID_RECORD = '{"text": "<e1>a</e1> <e2>b</e2>", "label": "r"}\n'
SENTENCE = '1\t"<e1>a</e1> <e2>b</e2>"\n'
TACRED = (
    '{"token": ["a", "b"], "subj_start": 0, "subj_end": 0, "obj_start": 1, "obj_end": %s, "relation": "r"}'
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": no examples"),
        ("text,label\n", ": no examples"),
        (VALID_RECORD + '{"text": "a",\n' + VALID_RECORD, ", line 2: not valid JSON"),
        (VALID_RECORD + '\n{"text": "a', ", line 3: not valid JSON: Unterminated string"),
        ("[" + VALID_RECORD, ", line 2: not valid JSON: the file is truncated"),
        ("[" * 100_000, ", line 1: not valid JSON: nested too deeply"),
        (VALID_RECORD + "3\n", ", line 2: expected a JSON object, found 3"),
        (VALID_RECORD + '{"text": "<e1>a</e1> b", "label": "r"}', ", line 2: no <e2>"),
        (
            VALID_RECORD + '{"text": "<e1>a</e1> <e1>b</e1>", "label": "r"}',
            ", line 2: the marker <e1> occurs twice",
        ),
        (VALID_RECORD + '{"text": "<e1>a</e1> <e2>b</e2>"}', ", line 2: no label"),
        (VALID_RECORD + '{"label": "r"}', ", line 2: the field 'text' is missing"),
        (
            VALID_RECORD.replace("</e2>", "</e2>\\ud83d"),
            ", line 1: 'a b\\ud83d' contains a NUL or a lone surrogate",
        ),
        (
            '{"text": "a b", "head": [0, 1], "tail": [2, 9], "label": "r"}',
            ", line 1: the span [2, 9) is empty or",
        ),
        (
            '{"text": "a b", "head": [0, 1.5], "tail": [2, 3], "label": "r"}',
            ", line 1: expected an integer offset",
        ),
        (f"[{TACRED % 1},\n{TACRED % 2}]", ", line 2, record 2: the token span [1, 2] is empty or outside"),
        ('{"P1": [{"tokens": ["a"], "h": ["a", "Q", [[0]]]}]}', ", line 1: instance 1 of P1: the field 't'"),
        (
            json.dumps(build_doccano_record("a b", [(0, 1, "X")], [(0, 5, "r")])),
            ", line 1: a relation refers to the entity '5'",
        ),
        (json.dumps(build_doccano_record("a b", [(0, 1, "X")])), ": no examples. Texts that give no example"),
        ("phrase,kind\na,b\n", ", line 2: no known format has the fields ['phrase', 'kind']"),
        ("text,head,tail,label\na b a,a,b,r\n", ", line 2: the head 'a' occurs more than once"),
        ("text,head,tail,label\na b,a,c,r\n", ", line 2: the tail 'c' is not in the text"),
        (
            "text,head,head_start,tail,label\nan ox,ox,2,an,r\n",
            ", line 2: the head is 'ox', but its offsets select",
        ),
        ("text,label\n<e1>a</e1>, <e2>b</e2>,r\n", ", line 2: 3 cells under a header of 2"),
        ('text,label\n"<e1>a</e1> <e2>b</e2>,r\nmore,r\n', ", line 2: a quote is not closed"),
        ("text,label,label\n", ", line 1: two columns are named 'label'"),
        (SENTENCE + "r\n\n" + SENTENCE + "Comment:\n", ", line 4: no label"),
        (SENTENCE + 'r\n\n2\t"a b"\nr\n', ", line 4: expected a sentence with <e1>"),
    ],
    ids=lambda value: value[:30],
)
def test_reader_error_reports_file_line_and_cause(tmp_path, content, message):
    path = write_text(tmp_path / "data.txt", content)
    with pytest.raises(InputError, match=re.escape(f"{path}{message}")):
        read_corpus(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nok,r\nZoë,r\n".encode("cp1252"), "line 3: not UTF-8"),
        ("a.csv", "text,label\n".encode("utf-16"), "line 1: not UTF-8"),
        ("a.json", b"// exported today\n[]", "line 1: not valid JSON"),
        ("a.csv.gz", b"text,label\n", "cannot be read: Not a gzipped file"),
        ("a.parquet", b"text,label\n", "cannot be read as Parquet"),
    ],
)
def test_reader_rejects_invalid_encoding_or_container(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_corpus(tmp_path / name)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("T2\tX 4 8\tArk", "the entity is 'Ark', but its offsets select 'left'"),
        ("T1\tX 9 12\tArk", "T1 is defined twice"),
        ("R1\tr Arg1:T1 Arg2:T9", "a relation refers to the entity 'T9'"),
        ("T2\tX nine\tArk", "not a brat annotation"),
    ],
)
def test_brat_error_reports_annotation_line(tmp_path, line, message):
    write_text(tmp_path / "a.txt", "Ada left Ark")
    write_text(tmp_path / "a.ann", f"T1\tX 0 3\tAda\n{line}\n")
    with pytest.raises(InputError, match=re.escape(f"a.ann, line 2: {message}")):
        read_corpus(tmp_path)


def test_reader_rejects_missing_paths_and_unknown_names(tmp_path):
    with pytest.raises(InputError, match="no such file or directory"):
        read_corpus(tmp_path / "absent.json")
    with pytest.raises(InputError, match="contains no data files"):
        read_corpus(tmp_path)
    with pytest.raises(InputError, match="did you mean 'tacred'"):
        read_corpus(tmp_path, format="tacrd")
    with pytest.raises(InputError, match="5,001 labels exceed the limit"):
        read_corpus(build_marked_records(map(str, range(5001))))


@pytest.mark.parametrize("start", ['{"text": "', "text,label\n"])
def test_reader_rejects_record_over_length_limit(tmp_path, monkeypatch, start):
    for module in (text, json_values):
        monkeypatch.setattr(module, "MAX_RECORD_LENGTH", 1000)
        monkeypatch.setattr(module, "BLOCK_SIZE", 100)
    with pytest.raises(InputError, match="exceeds the limit of 1,000 characters"):
        read_corpus(write_text(tmp_path / "a.txt", start + "a" * 10_000))


@pytest.mark.parametrize("block_size", [1, 2, 7, 64])
def test_rows_are_independent_of_block_boundaries(tmp_path, monkeypatch, block_size):
    for module in (text, json_values):
        monkeypatch.setattr(module, "BLOCK_SIZE", block_size)
    records = [{"a": "é🙂\n" * repeat_count, "b": [True, None, -1.5e10]} for repeat_count in range(9)]
    path = write_jsonl(tmp_path / "a.jsonl", *records)
    values = json_values.read_json_values(text.read_blocks(path), "a")
    assert list(values) == [(line, None, record) for line, record in enumerate(records, 1)]
    table = write_text(tmp_path / "a.csv", 'a,b\r\n"1\r\n2",3\r\n4,5\r\n')
    assert [(row.line_number, row.values) for row in read_rows(table)] == [
        (2, {"a": "1\r\n2", "b": "3"}),
        (4, {"a": "4", "b": "5"}),
    ]


def test_read_rows_accepts_long_cell_and_restores_csv_limit(tmp_path):
    limit = csv.field_size_limit()
    (row,) = read_rows(write_text(tmp_path / "a.csv", f"a,b\n{'x' * (limit + 1)},1\n"))
    assert len(row.values["a"]) == limit + 1
    assert csv.field_size_limit() == limit
