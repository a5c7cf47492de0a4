"""Builds and reads small corpora for the reader tests."""

import json
from pathlib import Path

from knntune.spaces.relation import RelationData
from knntune.trainables.relation import task

SAMPLES = Path(__file__).parent / "samples"


def read_corpus(source, **settings):
    return task.read_corpus(RelationData(**settings), source)


def read_triples(source, **settings):
    """Return the head text, tail text and label of each example."""
    return [
        (row["text"][slice(*row["head"])], row["text"][slice(*row["tail"])], row["label"])
        for row in read_corpus(source, **settings).rows()
    ]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_jsonl(path, *records):
    return write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def build_doccano_record(text, spans, relations=()):
    return {
        "text": text,
        "entities": [
            {"id": index, "start_offset": start, "end_offset": end, "label": entity_type}
            for index, (start, end, entity_type) in enumerate(spans)
        ],
        "relations": [{"from_id": head, "to_id": tail, "type": label} for head, tail, label in relations],
    }


def build_marked_records(labels, start=0):
    """Return one record with a distinct sentence for each of `labels`."""
    return [
        {"text": f"<e1>a{index}</e1> and <e2>b</e2>", "label": label, "id": str(index)}
        for index, label in enumerate(labels, start)
    ]
