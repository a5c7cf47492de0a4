"""The stored schema, and its agreement with Optuna's public API."""

import json
from dataclasses import fields

import optuna
import pytest

from knntune.results import schema
from knntune.results.trial_store import read_user_attributes


@pytest.mark.parametrize(
    ("stored_type", "keys"),
    [
        (schema.Trial, schema.TRIAL_KEYS),
        (schema.Cell, schema.CELL_KEYS),
        (schema.Manifest, schema.MANIFEST_KEYS),
    ],
)
def test_every_field_has_a_distinct_stored_key(stored_type, keys):
    assert [field.name for field in fields(stored_type)] == list(keys)
    assert len(set(keys.values())) == len(keys)


def test_serialization_round_trips(simulation):
    run = simulation.run_study({"data.fraction": 0.5})
    for value in (run.manifest, run.trials[0]):
        assert type(value).deserialize(json.loads(json.dumps(value.serialize()))) == value


def test_sql_reader_matches_optuna_api(simulation):
    """Fails if a release of Optuna changes the tables that `read_user_attributes` queries."""
    file = simulation.run_search().directory / schema.DATABASE_FILE
    uri = f"sqlite:///{file}"
    studies = [optuna.load_study(study_name=name, storage=uri) for name in optuna.get_all_study_names(uri)]
    expected_documents = [trial.user_attrs["trial"] for study in studies for trial in study.trials]
    expected_scores = {key: value for study in studies for key, value in study.user_attrs.items()}
    documents, scores = read_user_attributes(file)
    assert len(documents) == 6 and all(document in documents for document in expected_documents)
    assert scores == expected_scores != {}


def test_optuna_columns_hold_every_evaluation(simulation):
    run = simulation.run_search({"budget.trials": 1})
    study = optuna.load_study(study_name="fraction-1.0", storage=f"sqlite:///{run.directory}/record.db")
    expected = {point["step"]: point["f"] for point in run.trials[0].curve if "f" in point}
    assert study.trials[0].intermediate_values == expected and len(expected) == 4
