"""The baselines that are reported with a test score."""

import numpy as np

from ..dataset import Dataset
from .coupling import Array, compute_dot_products
from .metrics import compute_metrics, compute_random_metrics, find_best_threshold
from .tables import get_pair_indices, get_records, get_training_indices
from .tfidf import fit_tfidf


def compute_baselines(gold: Array, pairs: Array, dataset: Dataset) -> dict[str, dict[str, float]]:
    """Return each baseline's metrics on `pairs` [pairs, 2] of the records in `dataset`, against `gold`.

    Term weights and the class prior come from train, and the threshold from dev. A single file has
    neither, so they come from the scored pairs, which favours the baselines.
    """
    records = get_records(dataset)
    texts = list(map(tuple, records["fields"].to_pylist()))
    training_texts = tuple(texts[index] for index in get_training_indices(records))
    vectors = fit_tfidf(training_texts or tuple(texts))(texts)
    similarities = compute_dot_products(vectors, *pairs.T)
    if len(dev := dataset.dev):
        threshold = find_best_threshold(
            dev["relevant"].to_numpy(), compute_dot_products(vectors, *get_pair_indices(dev).T)
        )
    else:
        threshold = find_best_threshold(gold, similarities)
    prior_labels = dataset.train["relevant"].to_numpy() if len(dataset.train) else gold
    return {
        "tfidf": compute_metrics(gold, similarities, similarities.astype(np.float64) >= threshold),
        "always_negative": compute_random_metrics(gold, 0.0),
        "random_even": compute_random_metrics(gold, 0.5),
        "random_prior": compute_random_metrics(gold, float(prior_labels.mean())),
    }
