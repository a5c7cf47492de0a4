"""What is timed: models, sentences, labels and settings."""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from knntune.spaces.relation import RelationData, RelationSettings
from knntune.trainables.dataset import Dataset
from knntune.trainables.relation import task
from knntune.trainables.relation.example import Example, to_table
from knntune.trainables.relation.templates import BUILTIN_TEMPLATES, NEGATIVE_TEMPLATE
from knntune.trainables.trainer import Trainer
from tests import tiny

from .baselines import select_side

SMALL = {"generator": "google/flan-t5-small", "retriever": "sentence-transformers/all-MiniLM-L6-v2"}
BASE = {"generator": "google/flan-t5-base", "retriever": "FacebookAI/roberta-base"}
TACRED_TEMPLATES = {"no_relation": NEGATIVE_TEMPLATE} | {
    label: template for label, template in BUILTIN_TEMPLATES.items() if label.startswith(("org:", "per:"))
}
SEMEVAL_TEMPLATES = {"no_relation": NEGATIVE_TEMPLATE} | {
    label: template for label, template in BUILTIN_TEMPLATES.items() if "(e" in label
}
RANDOM_WORDS = [f"w{index}" for index in range(500)]
SHAPES = {
    "tiny": ({}, {}),
    "deep": (
        {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 24, "num_heads": 1},
        {"hidden_size": 8, "num_hidden_layers": 12, "num_attention_heads": 1, "intermediate_size": 8},
    ),
    "paper": (
        {"d_model": 1024, "d_kv": 64, "d_ff": 2816, "num_layers": 24, "num_heads": 16, "vocab_size": 32128},
        {
            "hidden_size": 768,
            "num_hidden_layers": 12,
            "num_attention_heads": 12,
            "intermediate_size": 3072,
            "vocab_size": 50265,
            "initializer_range": 0.02,
        },
    ),
}
"""`paper` has the shapes of Flan-T5-large and RoBERTa-base, and `deep` their depth at width 8."""


def get_corpus_path(name):
    if not os.environ.get("KNNTUNE_CORPORA"):
        raise SystemExit("set KNNTUNE_CORPORA to a directory with semeval2010/ and fewrel/, or use --random")
    return str(Path(os.environ["KNNTUNE_CORPORA"], name).resolve())


def assign_labels(dataset, templates):
    """Give the sentences these labels in turn. There are no entity types, so every label is scored."""
    labels = sorted(templates)
    splits = (
        table.set_column(3, "label", pa.array([labels[row % len(labels)] for row in range(len(table))]))
        for table in (dataset.train, dataset.dev, dataset.test)
    )
    return Dataset(
        *splits, {"labels": labels, "negative": "no_relation", "templates": templates, "allowed": {}}
    )


@cache
def create_random_dataset(median_words, templates_name):
    """400 training and 133 dev sentences, as 5% of SemEval has, with log-normal lengths."""
    rng, examples = np.random.default_rng(0), []
    for length in rng.lognormal(np.log(median_words), 0.38, 533 + 8192).clip(6, 120).astype(int):
        words = [RANDOM_WORDS[index] for index in rng.integers(len(RANDOM_WORDS), size=length)]
        starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
        spans = [
            (starts[first], starts[first + 1 + (rng.random() < 0.4)] - 1)
            for first in 2 * rng.choice(length // 2, 2, replace=False)
        ]
        examples.append(Example(" ".join(words), *spans))
    table = to_table(examples)
    templates = {"semeval": SEMEVAL_TEMPLATES, "tacred": TACRED_TEMPLATES}[templates_name]
    return assign_labels(Dataset(table.slice(0, 400), table.slice(400, 133), table.slice(533), {}), templates)


def write_random_models(directory, shapes):
    """Return the settings `generator` and `retriever`, for random weights of `SHAPES[shapes]`."""
    generator_shape, retriever_shape = SHAPES[shapes]
    generator, retriever = (Path(directory, f"{name}-{shapes}") for name in ("t5", "roberta"))
    templates = [*TACRED_TEMPLATES.values(), *SEMEVAL_TEMPLATES.values()]
    words = sorted({word for text in templates for word in text.split() if "{" not in word}) + RANDOM_WORDS
    if not retriever.exists():
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            tiny.write_generator(generator, words, **generator_shape)
            tiny.write_retriever(retriever, "roberta", words, **retriever_shape)
    return {"generator": str(generator), "retriever": str(retriever)}


@dataclass(frozen=True)
class Workload:
    corpus: str = "semeval2010"
    """A directory in KNNTUNE_CORPORA, or `random`."""
    has_42_labels: bool = False
    settings: dict = field(default_factory=lambda: SMALL)

    def override(self, **settings):
        return replace(self, settings=self.settings | settings)

    def load_dataset(self):
        if self.corpus == "random":
            return create_random_dataset(*(36, "tacred") if self.has_42_labels else (18, "semeval"))
        data = RelationData(get_corpus_path(self.corpus), fraction=0.05, test_size=1000)
        dataset = task.read_corpus(data).sample(data)
        order = np.random.default_rng(0).permutation(len(dataset.test))
        dataset = replace(dataset, test=dataset.test.take(order))
        return assign_labels(dataset, TACRED_TEMPLATES) if self.has_42_labels else dataset

    def create_trainer(self, side, dataset):
        """Return a trainer whose steps are all joint ones. Run it inside `select_side(side)`."""
        with select_side(side):
            settings = RelationSettings(**{"warmup_steps": 0, "max_steps": 10_000} | self.settings)
            return Trainer("relation", settings, dataset)
