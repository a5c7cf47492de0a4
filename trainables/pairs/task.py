"""Implements the `Task` protocol for pairs of records."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...spaces.errors import InputError
from ...spaces.pairs import PairsData, PairsSettings
from ..dataset import Dataset, Info
from .baselines import compute_baselines
from .corpus import PairsCorpus
from .fields import project_fields, select_fields
from .files import get_local_path
from .metrics import compute_metrics
from .queries import read_queries
from .tables import RELEVANT

if TYPE_CHECKING:
    from ..model import Model

logger = logging.getLogger(__name__)


def read_corpus(data: PairsData, source: object = None) -> PairsCorpus:
    """Read the corpus in `source`, or at `data.path` if `source` is None.

    Raises:
        InputError: Neither is set, or the data is invalid.
    """
    source = data.path if source is None else source
    if source is None:
        raise InputError("data.path: not set; set it to the file or directory of the corpus")
    return PairsCorpus(source, data)


def validate_settings(settings: PairsSettings, info: Info) -> None:
    """Validate `settings.fields` against the fields in `info`.

    Raises:
        InputError: It names an unknown field or selects none.
    """
    select_fields(settings.fields, info["fields"])


def read_inputs(source: object, data: PairsData, info: Info) -> Iterator[pa.Table]:
    """Stream the queries in `source` with the fields in `info` and the id column in `data`.

    Raises:
        InputError: A query is invalid.
    """
    return read_queries(source, data, info["fields"])


def read_evaluation_dataset(
    source: object, data: PairsData, info: Info, training_data: pa.Table | None = None
) -> Dataset:
    """Read the pairs to evaluate: the test split if `source` is a directory, or else all of its records.

    `training_data` is the model's record table, with the fields in `info`. Records that have the text of
    one of its train or dev records are skipped.

    Raises:
        InputError: The data is invalid under `data`, has none of the fields in `info`, or has no test pair.
    """
    corpus, path = read_corpus(data, source), get_local_path(source)
    if not set(corpus.fields) & set(info["fields"]):
        raise InputError(f"{corpus.name}: has none of the model's fields ({', '.join(info['fields'])})")
    splits = corpus.splits if path and path.is_dir() else {"test": np.arange(len(corpus.records))}
    if len(test_indices := splits["test"]) < 2:
        raise InputError(
            f"{corpus.name}: its test split has no pair; pass a file to score all of its records"
        )
    if training_data is not None:
        fitted_records = training_data.filter(pc.not_equal(training_data["split"], "test"))
        fitted_texts = set(map(tuple, fitted_records["fields"].to_pylist()))
        test_records = (list(corpus.records[index].fields.values()) for index in test_indices)
        texts = project_fields(test_records, corpus.fields, info["fields"])
        splits = splits | {"test": test_indices[[text not in fitted_texts for text in texts]]}
        if len(splits["test"]) < 2:
            raise InputError(f"{corpus.name}: has no two records that the model was not trained on")
        if skipped_count := len(test_indices) - len(splits["test"]):
            logger.warning(
                f"Records skipped, because they are in the model's train or dev: {skipped_count:,}."
            )
    return corpus.build_dataset(splits, data)


def compute_scores(predictions: pa.Table, dataset: Dataset) -> dict[str, float]:
    """Score `predictions` on `dataset`. Test predictions, which have `units`, also get baselines."""
    gold, predicted = (pc.equal(predictions[column], RELEVANT).to_numpy() for column in ("gold", "label"))
    metrics = compute_metrics(gold, predictions["score"].to_numpy(), predicted)
    if "units" in predictions.column_names:
        pairs = pc.list_flatten(predictions["units"]).to_numpy().reshape(-1, 2)
        for baseline, values in compute_baselines(gold, pairs, dataset).items():
            metrics |= {f"baselines.{baseline}.{name}": value for name, value in values.items()}
    return metrics


def get_model_class() -> "type[Model[Any]]":
    """Return the model class, importing torch."""
    from .model import PairsModel

    return PairsModel
