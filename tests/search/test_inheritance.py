"""A stored run keeps its settings and ranges when the defaults change."""

import json
from dataclasses import dataclass, replace

import pytest

from knntune import InputError
from knntune.spaces import loader
from knntune.spaces.registry import TASKS
from knntune.spaces.relation import RELATION, RelationData, RelationSettings
from knntune.spaces.settings import inherit_setting, setting


@dataclass(frozen=True)
class NextSettings(RelationSettings):
    dropout: float = inherit_setting(RelationSettings, "dropout", 0.3)
    k: int = inherit_setting(RelationSettings, "k", 3)
    smoothing: float = setting(0.2, "A new setting.", legacy=0.0)


@dataclass(frozen=True)
class NextData(RelationData):
    seed: int = inherit_setting(RelationData, "seed", 7)


RANGES = {"k": {"low": 1, "high": 8}, "lora_rank": [2, 4, 8]}
NEXT_VERSION = replace(
    RELATION,
    settings_class=NextSettings,
    data_class=NextData,
    metrics=("macro_f", "f"),
    default_ranges={"k": {"low": 2, "high": 4}, "smoothing": [0.1, 0.2]},
    variants=RELATION.variants | {"cls": {"slots": "cls", "smoothing": 0.5}},
)


@pytest.fixture
def simulation(simulation, tiny, corpus, monkeypatch):
    """Its space leaves the ranges and the metric to the defaults."""
    monkeypatch.setitem(TASKS, "relation", replace(RELATION, default_ranges=RANGES))
    fixed = vars(tiny) | {"max_steps": 12, "eval_every": 3, "warmup_steps": 0}
    simulation.space = {"task": "relation", "data": str(corpus), "fixed": fixed, "budget": {"trials": 2}}
    return simulation


def test_search_keeps_settings_ranges_and_metric(simulation, monkeypatch):
    stored_space = simulation.run_search().manifest.space
    monkeypatch.setitem(TASKS, "relation", NEXT_VERSION)
    run = simulation.run_search({"budget.trials": 5})
    assert (run.manifest.space["search"], run.metric) == (stored_space["search"], "f")
    values = [
        (trial.settings["dropout"], trial.settings["smoothing"], trial.data_seed) for trial in run.trials
    ]
    assert values == [(0.1, 0.0, 0)] * 5


def test_search_keeps_values_of_changed_preset(simulation, monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "PRESETS_DIRECTORY", tmp_path)
    document, simulation.space = simulation.space | {"search": RANGES}, "preset"
    (tmp_path / "preset.yaml").write_text(json.dumps(document))
    stored_space = simulation.run_search().manifest.space
    changes = {"fixed": document["fixed"] | {"max_steps": 6, "k": 2}, "search": {"dropout": [0.0, 0.2]}}
    (tmp_path / "preset.yaml").write_text(json.dumps(document | changes))
    run = simulation.run_search({"budget.trials": 3})
    assert len(run.trials) == 3
    assert all(
        run.manifest.space[section] == stored_space[section] for section in ("data", "fixed", "search")
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"smoothing": 0.2}, "fixed.smoothing was 0.0 and is now 0.2"),
        ({"k": 3}, "fixed.k was not set and is now 3"),
        ({"search.lora_rank": [2, 4]}, r"search.lora_rank was \[2, 4, 8\] and is now \[2, 4\]"),
        ({"data.seed": 7}, "data.seed was 0 and is now 7"),
        ({"defaults": "cls"}, "fixed.slots was entities and is now cls"),
    ],
)
def test_search_rejects_explicit_change(simulation, monkeypatch, overrides, message):
    simulation.run_search()
    monkeypatch.setitem(TASKS, "relation", NEXT_VERSION)
    with pytest.raises(InputError, match=message):
        simulation.run_search(overrides)


def test_search_rejects_range_removed_from_space_file(simulation):
    simulation.space["search"] = RANGES
    simulation.run_search()
    simulation.space["search"] = {"k": RANGES["k"]}
    with pytest.raises(InputError, match=r"search.lora_rank was \[2, 4, 8\] and is now not set"):
        simulation.run_search()


def test_study_keeps_settings_and_variants_in_new_seeds_and_fractions(simulation, monkeypatch):
    simulation.run_study({"data.fraction": 0.5}, ["full", "cls"])
    monkeypatch.setitem(TASKS, "relation", NEXT_VERSION)
    simulation.run_study({"data.fraction": 0.5}, ["full", "cls"], seed_count=2)
    run = simulation.run_study({"data.fraction": 1}, ["full"])
    assert [len(trials) for _, trials in run.get_cell_trials()] == [2, 2, 1] and len(run.trials) == 5
    values = {tuple(trial.settings[name] for name in ("k", "dropout", "smoothing")) for trial in run.trials}
    assert values == {(2, 0.1, 0.0)}
    with pytest.raises(InputError, match=r"at fraction 0.5, fixed.dropout was 0.1 and is now 0.3"):
        simulation.run_study({"data.fraction": 0.5, "dropout": 0.3})
