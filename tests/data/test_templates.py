import pytest

from knntune.spaces.errors import InputError
from knntune.trainables.relation.labels import find_negative_label
from knntune.trainables.relation.templates import BUILTIN_TEMPLATES, build_templates, normalize_template


@pytest.mark.parametrize(
    ("label", "phrase"),
    [
        ("org:founded_by", "was started by"),
        ("org:founded_by(e1,e2)", "was started by"),
        ("USED-FOR", "is used for"),
        ("ComponentOf", "is component of"),
        ("works_for", "works for"),
        ("Work_For", "works for"),
        ("OrgBased_In", "is org based in"),
        ("treats", "treats"),
        ("acquired", "acquired"),
        ("hasPart", "has part"),
        ("/people/person/place_of_birth", "has place of birth"),
        ("employé", "has employe"),
        ("P177", "crosses"),
        ("3", "has relation 3 to"),
        ("Other", "has no relation to"),
    ],
)
def test_template_is_derived_from_label(label, phrase):
    assert build_templates([label], "Other", {"P177": "crosses"}, {}) == {
        label: f"{{head}} {phrase} {{tail}}"
    }


def test_template_preserves_direction():
    assert build_templates(["treats(e2,e1)"], None, {}, {}) == {
        "treats(e2,e1)": "{head} is what {tail} treats"
    }


def test_similar_labels_get_distinct_templates():
    labels = [
        "原因",
        "結果",
        "part_of",
        "PART-OF",
        "a:owner",
        "b:owner",
        "<",
        ">",
        "1",
        "none",
        "has_no_relation_to",
    ]
    templates = build_templates(labels, "none", {}, {"<": "{head} has relation number 1 to {tail}"})
    assert len(set(map(normalize_template, templates.values()))) == len(labels)
    assert all(template.isascii() and template.startswith("{head} ") for template in templates.values())
    assert templates["b:owner"] == "{head} has b owner {tail}"
    assert templates["none"] == "{head} has no relation to {tail}"


def test_builtin_templates_cover_semeval_and_tacred():
    assert sum("(" in label for label in BUILTIN_TEMPLATES) == 18
    assert sum(":" in label for label in BUILTIN_TEMPLATES) == 41 + 4  # Re-TACRED adds four.
    assert len(set(BUILTIN_TEMPLATES.values())) == len(BUILTIN_TEMPLATES)


def test_custom_templates_are_validated():
    assert build_templates(["a"], None, {}, {"a": "{tail} likes {head}"}) == {"a": "{tail} likes {head}"}
    with pytest.raises(InputError, match="'a' needs both"):
        build_templates(["a"], None, {}, {"a": "{head} sings"})
    with pytest.raises(InputError, match="'a' and 'b' are identical"):
        build_templates(["a", "b"], None, {}, {"a": "{head} 原因 {tail}", "b": "{head} 結果 {tail}"})


@pytest.mark.parametrize(
    ("labels", "configured_label", "negative"),
    [
        (["a", "Other"], None, "Other"),
        (["a", "N/A"], None, "N/A"),
        (["Other", "No Relation"], None, "No Relation"),
        (["a", "per:other_family"], None, None),
        (["0", "Other"], "0", "0"),
        (["a", "Other"], "", None),
    ],
)
def test_find_negative_label_detects_or_uses_configured_label(labels, configured_label, negative):
    assert find_negative_label(labels, configured_label) == negative


def test_find_negative_label_suggests_nearest_label():
    with pytest.raises(InputError, match="did you mean 'nothing'"):
        find_negative_label(["a", "nothing"], "nothng")
