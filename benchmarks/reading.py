"""Time and memory to read and validate generated corpora, at TACRED's size and at ten times that.

    python -m benchmarks.reading [--formats tacred,csv] [--sizes 106000,1060000]

Each corpus is read in a fresh process. Other load inflates wall time, so CPU time is reported too.
"""

import argparse
import csv
import json
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from knntune.spaces.relation import RelationData
from knntune.trainables.relation import task

SENTENCE_TOKEN_COUNT = 36
"""About TACRED's mean."""


def generate_sentences(count):
    """Yield `count` distinct token lists with labels, 80% of them negative."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghij", k=rng.randint(2, 7))) for _ in range(5000)]
    for _ in range(count):
        label = f"relation_{rng.randrange(41)}" if rng.random() < 0.2 else "no_relation"
        yield rng.choices(words, k=SENTENCE_TOKEN_COUNT), label


def write_tacred(file, size):
    """Write `size` examples as a one-line JSON array, with the four parser columns of the real files."""
    parser_columns = {
        "stanford_pos": "NNP",
        "stanford_ner": "O",
        "stanford_head": 12,
        "stanford_deprel": "nmod",
    }
    constant_fields = {column: [value] * SENTENCE_TOKEN_COUNT for column, value in parser_columns.items()}
    constant_fields |= {
        "subj_start": 3,
        "subj_end": 4,
        "obj_start": 20,
        "obj_end": 20,
        "subj_type": "A",
        "obj_type": "B",
    }
    for index, (tokens, label) in enumerate(generate_sentences(size)):
        record = {"id": f"{index:020x}", "token": tokens, "relation": label} | constant_fields
        file.write((", " if index else "[") + json.dumps(record))
    file.write("]")


def write_csv(file, size):
    """Write `size` examples as a CSV with entity markers."""
    writer = csv.writer(file)
    writer.writerow(["text", "label"])
    for tokens, label in generate_sentences(size):
        tokens[3], tokens[20] = f"<e1>{tokens[3]}</e1>", f"<e2>{tokens[20]}</e2>"
        writer.writerow([" ".join(tokens), label])


def write_document(file, size):
    """Write one doccano document of `size` pairs. Each sentence has three entities, so six ordered pairs."""
    texts, entities, relations, start = [], [], [], 0
    for tokens, label in generate_sentences(size // 6):
        relations.append({"from_id": len(entities), "to_id": len(entities) + 1, "type": label})
        for token_index in (3, 10, 20):
            entity_start = start + len(" ".join(tokens[:token_index])) + 1
            span = {"start_offset": entity_start, "end_offset": entity_start + len(tokens[token_index])}
            entities.append({"id": len(entities), "label": "A"} | span)
        texts.append(" ".join(tokens).capitalize() + " ends. ")
        start += len(texts[-1])
    json.dump({"text": "".join(texts), "entities": entities, "relations": relations}, file)


WRITERS = {"tacred": write_tacred, "csv": write_csv, "document": write_document}


def measure_reading(path):
    """Read and sample `path`. Return the example count, CPU seconds, wall seconds and peak megabytes."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    data = RelationData(path=str(path), fraction=0.05)
    corpus = task.read_corpus(data)
    corpus.notes()
    corpus.sample(data)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        len(corpus.splits["train"].table),
        time.process_time() - cpu_start,
        time.perf_counter() - wall_start,
        peak_megabytes,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", default=",".join(WRITERS))
    parser.add_argument("--sizes", default="106000,1060000")
    arguments = parser.parse_args()
    print("| corpus | examples | file MB | CPU s | wall s | peak MB |\n" + "| --- " * 6 + "|")
    for name in arguments.formats.split(","):
        for size in map(int, arguments.sizes.split(",")):
            with TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as executor:
                path = Path(directory) / "corpus.txt"
                with path.open("w", encoding="utf-8", newline="") as file:
                    WRITERS[name](file, size)
                example_count, cpu_seconds, wall_seconds, peak_megabytes = executor.submit(
                    measure_reading, path
                ).result()
                megabytes = path.stat().st_size / 2**20
            cells = f"{example_count:,} | {megabytes:,.0f} | {cpu_seconds:.1f} | {wall_seconds:.1f}"
            print(f"| {name} | {cells} | {peak_megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
