import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from knntune import InputError
from knntune.spaces.loader import PRESETS_DIRECTORY, load_space, parse_assignments
from knntune.spaces.ranges import Choice, Interval, deserialize_range

HEADER = "task: relation\ndata: {path: corpus}\n"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, *assignments):
        (tmp_path / "corpus").mkdir(exist_ok=True)
        (tmp_path / "space.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_space(tmp_path / "space.yaml", parse_assignments(assignments))

    return load_text


def test_load_space_coerces_case_percentages_and_strings(load_text, tmp_path):
    text = "\ufeffTask: Relation\r\ndata:\r\n  path: corpus\r\n  fraction: 5%\r\n  negative: no\r\n\r\n"
    space = load_text(text + "fixed:\r\n  Learning_Rate: 1e-4\r\n  vote: no\r\n  k: '3'\r\n  max_steps: auto")
    assert (space.data.path, space.data.fraction, space.data.negative) == (
        str(tmp_path / "corpus"),
        0.05,
        "no",
    )
    assert space.fixed == {"learning_rate": 1e-4, "vote": False, "k": 3, "max_steps": None}
    assert "k" not in space.ranges and "lora_rank" in space.ranges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fixed: {lora_rnak: 8}", "fixed.lora_rnak: unknown setting 'lora_rnak'; did you mean 'lora_rank'?"),
        ("serach: {}", "unknown section 'serach'; did you mean 'search'?"),
        ("search: {k: {low: 5, high: 2}}", "search.k: the range is empty: low (5) is above high (2)"),
        ("search: {k: []}", "search.k: the list of values is empty"),
        ("search: {k: 4}", "a single value belongs under `fixed`"),
        ("search: {k: {low: 1, hihg: 2}}", "did you mean 'high'?"),
        ("search: {k: {low: 1, high: 4, step: 0.5}}", "search.k.step: 0.5 is not a positive integer"),
        ("search: {warmup_steps: {low: 0, high: 9, log: true}}", "a log range needs low above 0"),
        ("search: {slots: {low: cls, high: entities}}", "slots is not a number"),
        ("search: {k: [40, 50], subset_size: [8, 32]}", "no configuration is possible: k (40) must be below"),
        ("fixed: {k: 0}", "fixed.k: 0 is invalid: input should be greater than or equal to 1"),
        ("fixed: {k: 2.5}", "fixed.k: 2.5 is invalid"),
        ("fixed: {k: true}", "fixed.k: True is invalid"),
        ("fixed: {learning_rate: .inf}", "it must be finite"),
        ("fixed: {k: 2}\nsearch: {k: [1, 2]}", "k is under both"),
        ("fixed:\n  k: 2\n  k: 3", 'line 5: found duplicate key "k"'),
        ("fixed: [k]", "fixed: expected `name: value` lines"),
        ("fixed: " + "[" * 500 + "]" * 500, "depth"),
        ("metric: f1", "did you mean 'f'?"),
        ("variants: {mine: {kk: 1}}", "variants.mine: unknown setting 'kk'"),
        ("#" * 1_000_001, "not a space file"),
    ],
    ids=lambda parameter: parameter[:30],
)
def test_load_space_reports_location_and_cause(load_text, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as exception_info:
        load_text(HEADER + text)
    assert "space.yaml" in str(exception_info.value)


def test_load_space_rejects_utf_16(load_text):
    with pytest.raises(InputError, match="UTF-8"):
        load_text(HEADER.encode("utf-16"))


def test_overrides_apply_to_fixed_search_and_other_sections(load_text):
    assignments = "k=3", "search.dropout=[0, 0.2]", "data.fraction=[10%, 0.01]", "budget.hours=2"
    space = load_text(HEADER + "fixed: {dropout: 0.1}\nsearch: {k: {low: 1, high: 9}}", *assignments)
    assert (space.fixed, space.ranges) == ({"k": 3}, {"dropout": Choice((0.0, 0.2))})
    assert (space.fractions, space.budget.hours, space.budget.trials) == ((0.01, 0.1), 2, None)


@pytest.mark.parametrize("name", [path.stem for path in PRESETS_DIRECTORY.glob("*.yaml")])
def test_preset_document_round_trips(name):
    space = load_space(name)
    assert load_space(space.to_document()).to_document() == space.to_document()


def test_deserialize_range_restores_stored_ranges():
    space = load_space("tacred")
    assert {
        name: deserialize_range(stored) for name, stored in space.to_document()["search"].items()
    } == space.ranges


def test_load_space_parses_percentages_only_in_float_keys():
    data = {"ids": {"1%": {"train": "train.txt"}}, "templates": {"5%": "{head} and {tail}"}}
    space = load_space({"task": "relation", "data": data})
    assert (list(space.data.ids), list(space.data.templates)) == ([0.01], ["5%"])


def test_load_space_without_task_lists_registered_tasks():
    with pytest.raises(InputError, match="task is missing; add the line `task: relation` or `task: pairs`"):
        load_space({})


def test_tacred_defaults_match_paper():
    space = load_space("tacred")
    settings = space.build_settings(space.get_default_params(3407))
    assert (
        settings.k,
        settings.subset_size,
        settings.warmup_steps,
        settings.lora_rank,
        settings.lora_alpha,
    ) == (
        10,
        32,
        300,
        32,
        16,
    )
    assert (settings.batch_size, settings.learning_rate, settings.temperature, settings.eval_every) == (
        64,
        5e-4,
        1,
        100,
    )
    assert (settings.generator, settings.retriever) == ("google/flan-t5-large", "FacebookAI/roberta-base")


def test_variants_combine_with_plus(load_text):
    space = load_text(HEADER + "variants: {wide: {k: 9}}")
    assert space.resolve_variant("cls+wide+no-warmup") == {"slots": "cls", "k": 9, "warmup_steps": 0}


@given(st.integers(1, 40), st.integers(0, 40), st.integers(1, 7), st.lists(st.integers(2, 60), min_size=1))
def test_default_params_are_in_range_and_feasible(low, width, step, sizes):
    search = {"k": {"low": low, "high": low + width, "step": step}, "subset_size": sizes}
    try:
        space = load_space({"task": "relation", "search": search})
    except InputError:
        assert low >= max(sizes)
    else:
        defaults = space.get_default_params(100)
        assert isinstance(space.ranges["k"], Interval)
        assert defaults["k"] in range(low, low + width + 1, step)
        assert defaults["k"] < defaults["subset_size"] in sizes
