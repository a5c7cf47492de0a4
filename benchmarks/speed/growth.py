"""How prediction time grows with the database. `benchmarks.commands` grows the input."""

import numpy as np

from knntune.trainables.relation.retrieval_index import RetrievalIndex

from .engine import create_calibrated_model, measure_seconds


def measure_growth(workload):
    dataset = workload.load_dataset()
    model = create_calibrated_model(workload, "ours", dataset)
    index, inputs, result = model.index, dataset.test.slice(0, 100), {}
    model.predict(inputs)
    for size in (5000, 50_000):
        rows = np.arange(size) % len(index.examples)
        model.index = RetrievalIndex(index.examples.take(rows), index.vectors[rows], index.label_ids[rows])
        result[f"database_{size}"] = {
            "seconds_for_100": measure_seconds(model.predict, inputs),
            "seconds_for_1": measure_seconds(model.predict, inputs.slice(0, 1)),
        }
    return result
