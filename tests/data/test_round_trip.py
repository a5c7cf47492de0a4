"""Random examples, written in every format, are read with the same spans."""

import csv
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.fixtures import build_doccano_record, read_corpus, write_jsonl, write_text


class Case(NamedTuple):
    tokens: list[str]
    head: tuple[int, int]
    tail: tuple[int, int]
    label: str

    @property
    def text(self):
        return " ".join(self.tokens)

    @property
    def spans(self):
        """The character spans of head and tail."""
        return [
            [len(" ".join([*self.tokens[:start], ""])), len(" ".join(self.tokens[:end]))]
            for start, end in (self.head, self.tail)
        ]

    @property
    def marked_text(self):
        tokens = list(self.tokens)
        for tag, (start, end) in (("e1", self.head), ("e2", self.tail)):
            tokens[start] = f"<{tag}>{tokens[start]}"
            tokens[end - 1] += f"</{tag}>"
        return " ".join(tokens)

    @property
    def inclusive_spans(self):
        return [[start, end - 1] for start, end in (self.head, self.tail)]


@st.composite
def generate_cases(draw):
    tokens = draw(st.lists(st.text("abZ1éß東ж🙂\"',;.\\{[|", min_size=1, max_size=5), min_size=2, max_size=9))
    spans = [(start, end) for end in range(len(tokens) + 1) for start in range(end)]
    head, tail = draw(st.lists(st.sampled_from(spans), min_size=2, max_size=2, unique=True))
    return Case(
        tokens, head, tail, draw(st.sampled_from(["NA", "None", "7", "org:founded_by", "A-B(e2,e1)", "原因"]))
    )


def to_tacred(case):
    offsets = dict(
        zip(
            ("subj_start", "subj_end", "obj_start", "obj_end"),
            [*case.inclusive_spans[0], *case.inclusive_spans[1]],
            strict=True,
        )
    )
    return {"token": case.tokens, "relation": case.label, **offsets}


def to_opennre_tokens(case):
    return {"token": case.tokens, "h": {"pos": case.head}, "t": {"pos": case.tail}, "relation": case.label}


def to_opennre_text(case):
    return {
        "text": case.text,
        "h": {"pos": case.spans[0]},
        "t": {"pos": case.spans[1]},
        "relation": case.label,
    }


def to_fewrel(case):
    head, tail = (["name", "Q1", [list(range(*span))]] for span in (case.head, case.tail))
    return {case.label: [{"tokens": case.tokens, "h": head, "t": tail}]}


def to_spert(case):
    entities = [{"type": "X", "start": start, "end": end} for start, end in (case.tail, case.head)]
    return {
        "tokens": case.tokens,
        "entities": entities,
        "relations": [{"type": case.label, "head": 1, "tail": 0}],
    }


def to_dygie(case):
    head, tail = ([offset + 2 for offset in span] for span in case.inclusive_spans)
    return {
        "sentences": [["Before", "."], case.tokens],
        "ner": [[], [[*head, "X"], [*tail, "X"]]],
        "relations": [[], [[*head, *tail, case.label]]],
    }


def to_crossre(case):
    head, tail = case.inclusive_spans
    relation = [*head, *tail, case.label, "", False, False]
    return {"sentence": case.tokens, "ner": [[*head, "X"], [*tail, "X"]], "relations": [relation]}


def to_doccano_utf16(case):
    spans = [[len(case.text[:offset].encode("utf-16-le")) // 2 for offset in span] for span in case.spans]
    return build_doccano_record(case.text, [(*span, "X") for span in spans], [(0, 1, case.label)])


def to_label_studio(case):
    regions = [
        {"id": key, "type": "labels", "value": {"start": start, "end": end, "text": case.text[start:end]}}
        for key, (start, end) in zip("ht", case.spans, strict=True)
    ]
    relation = {"type": "relation", "from_id": "h", "to_id": "t", "labels": [case.label]}
    return {"data": {"text": case.text}, "annotations": [{"result": [*regions, relation]}]}


def to_span_row(case):
    return {"text": case.text, "head": case.spans[0], "tail": case.spans[1], "label": case.label}


def build_jsonl_writer(converter):
    return lambda directory, batch: write_jsonl(directory / "data.jsonl", *map(converter, batch))


def build_json_writer(converter):
    return lambda directory, batch: write_text(
        directory / "data.json", json.dumps(list(map(converter, batch)), indent=1, ensure_ascii=False)
    )


def write_semeval(directory, batch):
    records = (
        f'{index}\t"{case.marked_text}"\r\n{case.label}\r\nComment:\r\n\r\n'
        for index, case in enumerate(batch)
    )
    write_text(directory / "data.txt", "".join(records))


def write_brat(directory, batch):
    for case_index, case in enumerate(batch):
        lines = [
            f"T{index}\tX {start} {end}\t{case.text[start:end]}\n"
            for index, (start, end) in enumerate(case.spans)
        ]
        write_text(directory / f"{case_index}.txt", case.text)
        write_text(directory / f"{case_index}.ann", "".join(lines) + f"R1\t{case.label} Arg1:T0 Arg2:T1\n")


def build_delimited_writer(delimiter):
    def write_delimited(directory, batch):
        with (directory / "data.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [("text", "label"), *((case.marked_text, case.label) for case in batch)]
            csv.writer(file, delimiter=delimiter).writerows(rows)

    return write_delimited


def write_parquet(directory, batch):
    pq.write_table(pa.Table.from_pylist(list(map(to_span_row, batch))), directory / "data.parquet")


WRITERS = {
    **{
        converter.__name__: build_json_writer(converter)
        for converter in (to_tacred, to_spert, to_label_studio)
    },
    **{
        converter.__name__: build_jsonl_writer(converter)
        for converter in (
            to_opennre_tokens,
            to_opennre_text,
            to_fewrel,
            to_dygie,
            to_crossre,
            to_doccano_utf16,
            to_span_row,
        )
    },
    "semeval": write_semeval,
    "brat": write_brat,
    "csv": build_delimited_writer(","),
    "semicolons": build_delimited_writer(";"),
    "tsv": build_delimited_writer("\t"),
    "parquet": write_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(batch=st.lists(generate_cases(), min_size=1, max_size=4))
def test_reader_preserves_spans_in_round_trip(name, batch):
    with TemporaryDirectory() as directory:
        WRITERS[name](Path(directory), batch)
        rows = [row for row in read_corpus(directory).rows() if row["label"] != "no_relation"]
    assert [{key: row[key] for key in ("text", "head", "tail", "label")} for row in rows] == list(
        map(to_span_row, batch)
    )
