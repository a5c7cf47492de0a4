"""Describes a relation corpus: warnings, statistics and sample examples."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from ..task import Summary
from .contents import CorpusContents
from .example import from_table
from .labels import list_negative_candidates
from .readers.warnings import ReadWarning, format_names, format_warnings

SAMPLE_EXAMPLE_COUNT = 5
MIN_INSIDE_WORDS_FRACTION = 0.02
"""A few entities inside words are normal, as in `<e1>dog</e1>s`. Many indicate another offset convention."""


def generate_notes(contents: CorpusContents) -> Iterator[str]:
    """Yield the warnings about `contents` that a user should see before training."""
    splits = contents.splits
    if "train" not in splits:
        yield "There is no training split, so this data cannot be trained on."
    elif "test" not in splits:
        _, test_indices = splits["train"].test_partition
        yield f"There is no test split, so {len(test_indices):,} examples are held out as test."
    for split in splits:
        if len(files := _list_files(contents, split)) > 1 and "brat" not in contents.formats:
            yield f"{len(files):,} files are read together as {split}: {format_names(files)}."
    yield from contents.source.format_warnings()
    yield from contents.spellings.format_warnings()
    if contents.data.format not in (None, *contents.formats):
        yield f"The data does not have the structure of data.format, {contents.data.format}."
    if contents.negative is None and contents.data.negative is None:
        yield "No negative label was found, so every label is scored. If there is one, set data.negative."
    candidates = [label for label in list_negative_candidates(contents.labels) if label != contents.negative]
    if candidates and contents.data.negative is None:
        yield (
            f"Only '{contents.negative}' is the negative label. Labels that are scored as relations although "
            f"their names suggest none: {format_names(candidates)}. Relabel them, or set data.negative."
        )
    for split in ("dev", "test"):
        if overlap_count := _count_overlap(contents, split):
            yield f"Sentences that are in both train and {split}: {overlap_count:,}."
    if unseen_labels := _find_unseen_labels(contents):
        yield f"Labels that train lacks, and that cannot be predicted: {format_names(unseen_labels)}."
    warning_counts = contents.warning_counts.copy()
    if warning_counts[ReadWarning.INSIDE_WORDS] < MIN_INSIDE_WORDS_FRACTION * _count_examples(contents):
        del warning_counts[ReadWarning.INSIDE_WORDS]
    yield from format_warnings(warning_counts)


def build_summary(contents: CorpusContents, templates: Mapping[str, str]) -> Summary:
    """Summarise `contents`. `templates` maps each label that a model can predict to its template."""
    splits = contents.splits
    sizes = [f"{name} {len(split.table):,}" for name, split in splits.items()]
    if "train" in splits:
        sizes += [f"{name} is drawn from train" for name in ("dev", "test") if name not in splits]
    facts = {
        "format": ", ".join(sorted(contents.formats)),
        "examples": f"{_count_examples(contents):,} ({'; '.join(sizes)})",
        "labels": str(len(contents.labels)),
        "negative label": contents.negative or "none",
        "entity types": format_names(_list_entity_types(contents), 20) or "none",
        "sentences in both train and test": f"{_count_overlap(contents, 'test'):,}",
        "labels unseen in train": format_names(_find_unseen_labels(contents)) or "none",
    }
    if paths := contents.source.unassigned_files + contents.source.unsupported_files:
        facts["files not read"] = format_names(contents.source.get_relative_names(paths), 3)
    label_counts = {name: Counter(split.table["label"].to_pylist()) for name, split in splits.items()}
    label_rows: list[dict[str, str | int | float]] = [
        {
            "label": label,
            **{name: label_counts[name][label] for name in splits},
            "template": templates.get(label, ""),
        }
        for label in contents.labels
    ]
    first_split = next(iter(splits.values()))
    row_indices = first_split.sampler.take_per_label(first_split.row_indices, 1)[:SAMPLE_EXAMPLE_COUNT]
    examples = from_table(first_split.table.take(row_indices))
    return Summary(
        facts,
        {"Splits": [_describe_split(contents, name) for name in splits], "Labels": label_rows},
        [(example.text, (example.head, example.tail), example.label or "") for example in examples],
    )


def _list_files(contents: CorpusContents, split: str) -> list[str]:
    return [file.removeprefix(f"{contents.source.name}/") for file in contents.source.splits[split]]


def _count_examples(contents: CorpusContents) -> int:
    return sum(len(split.table) for split in contents.splits.values())


def _count_overlap(contents: CorpusContents, split: str) -> int:
    """Count the distinct sentences of `split` that also occur in train."""
    if not {"train", split} <= contents.splits.keys():
        return 0
    texts, train_texts = (contents.splits[name].table["text"].unique() for name in (split, "train"))
    return len(texts.filter(pc.is_in(texts, train_texts)))


def _find_unseen_labels(contents: CorpusContents) -> list[str]:
    return sorted(set(contents.labels) - set(contents.model_labels))


def _list_entity_types(contents: CorpusContents) -> list[str]:
    columns = (split.table[name] for split in contents.splits.values() for name in ("head_type", "tail_type"))
    return sorted({name for column in columns for name in column.drop_null().unique().to_pylist()})


def _describe_split(contents: CorpusContents, split: str) -> dict[str, str | int | float]:
    texts = contents.splits[split].table["text"]
    word_counts = pc.count_substring(texts, " ").to_numpy() + 1
    return {
        "split": split,
        "examples": len(texts),
        "sentences": len(texts.unique()),
        "median words": int(np.median(word_counts)),
        "most words": int(word_counts.max()),
        "from": format_names([Path(file).name for file in _list_files(contents, split)], 2),
    }
