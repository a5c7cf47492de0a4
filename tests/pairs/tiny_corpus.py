"""A small corpus of records that tiny models can learn, and functions that train on it."""

import json
import random

from knntune.spaces.pairs import PairsData, PairsSettings
from knntune.trainables.pairs import task

TOPICS = ["ada lin", "cato dara", "elm works", "fenn gale", "hux bay"]
NOISE = ["saw", "wrote", "heard", "joined", "started", "year", "ago", "far"]


def create_records(count=100):
    rng = random.Random(0)
    return [
        {
            "id": f"r{index}",
            "name": f"n{index}",
            "text": " ".join([TOPICS[index % 5], *rng.sample(NOISE, rng.randint(1, 4))]),
            "references": [f"topic{index % 5}", f"own{index}"],
        }
        for index in range(count)
    ]


def write_records(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return file


def sample_dataset(rows, **data):
    return task.read_corpus(PairsData(**data), rows).sample(PairsData(**data))


def create_trainer(encoder, dataset, **settings):
    from knntune.trainables.trainer import Trainer

    defaults = {"batch_size": 12, "max_steps": 6, "eval_every": 3, "reference_rank": 8, "learning_rate": 1e-3}
    defaults |= {"encoder": encoder, "device": "cpu", "precision": "fp32", "lora_rank": 2}
    return Trainer("pairs", PairsSettings(**defaults | settings), dataset, "macro_f")


def predict_rows(model, rows):
    return [
        result for chunk in task.read_inputs(rows, PairsData(), model.info) for result in model.predict(chunk)
    ]
