"""Builds each label's template: the sentence about head and tail that the generator is trained to produce.

Templates start with the head and diverge early, because the decoder runs only up to their last branch.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files

from ...spaces.errors import InputError
from .labels import parse_direction

BUILTIN_TEMPLATES: dict[str, str] = json.loads((files(__package__) / "templates.json").read_text("utf-8"))
NEGATIVE_TEMPLATE = "{head} has no relation to {tail}"
AUXILIARIES = {"is", "are", "was", "were", "has", "have", "had", "does", "can", "may"}
PREPOSITIONS = {"of", "by", "in", "at", "on", "to", "for", "from", "with", "as", "into", "after", "about"}
ACTIVE_PAST_VERBS = {"lived", "worked", "died", "studied", "graduated", "belonged", "moved", "participated"}


def build_templates(
    labels: Sequence[str],
    negative: str | None,
    label_names: Mapping[str, str],
    custom_templates: Mapping[str, str],
) -> dict[str, str]:
    """Return a template for each label, such that no two are identical after tokenisation.

    Args:
        labels: The labels, in the order of the result.
        negative: The negative label, if there is one.
        label_names: Readable names for labels that are codes.
        custom_templates: The user's templates, which take precedence.

    Raises:
        InputError: A custom template lacks `{head}` or `{tail}`, or duplicates another.
    """
    templates = {
        label: _validate_template(label, custom_templates[label])
        for label in labels
        if label in custom_templates
    }
    labels_by_key: dict[str, str] = {}
    for label, template in templates.items():
        if (other_label := labels_by_key.setdefault(normalize_template(template), label)) != label:
            raise InputError(
                f"data.templates: '{other_label}' and '{label}' are identical to the model, whose vocabulary "
                "has only Latin letters, digits and basic punctuation; reword one"
            )
    candidates = {
        label: [NEGATIVE_TEMPLATE] if label == negative else _propose_templates(label, label_names.get(label))
        for label in labels
        if label not in custom_templates
    }
    usage_counts = Counter(template for proposals in candidates.values() for template in set(proposals))
    for relation_number, label in enumerate(labels, 1):
        if label in custom_templates:
            continue
        unique = (
            template for template in candidates[label] if usage_counts[template] == 1 or label == negative
        )
        template = next(unique, "")
        while not template or normalize_template(template) in labels_by_key:
            template = f"{{head}} has relation number {relation_number} to {{tail}}"
            relation_number += len(labels)
        templates[label] = template
        labels_by_key[normalize_template(template)] = label
    return {label: templates[label] for label in labels}


def _validate_template(label: str, template: str) -> str:
    if "{head}" not in template or "{tail}" not in template:
        raise InputError(f"data.templates: '{label}' needs both {{head}} and {{tail}}, but is '{template}'")
    return template


def normalize_template(template: str) -> str:
    """Return `template` without the characters that T5's vocabulary may lack."""
    tokens = re.findall(r"\{head\}|\{tail\}|[A-Za-z0-9]+|[.,;:!?()'/+-]", _strip_accents(template))
    return " ".join(tokens)


def _strip_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def _propose_templates(label: str, label_name: str | None) -> list[str]:
    """Return candidate templates for `label`, in order of preference."""
    if label in BUILTIN_TEMPLATES:
        return [BUILTIN_TEMPLATES[label]]
    relation, is_reversed = parse_direction(label)
    if relation in BUILTIN_TEMPLATES:
        phrases = [BUILTIN_TEMPLATES[relation].removeprefix("{head} ").removesuffix(" {tail}")]
    else:
        names = [label_name] if label_name else [re.split(r"[:/]", relation)[-1], relation]
        phrases = [_build_verb_phrase(words) for words in map(_split_words, names) if words]
    pattern = "{{head}} is what {{tail}} {}" if is_reversed else "{{head}} {} {{tail}}"
    return [pattern.format(phrase) for phrase in phrases]


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", _strip_accents(name))]


def _build_verb_phrase(words: list[str]) -> str:
    """Convert the words of a label to a verb phrase, such as `works for`, `is part of` or `has spouse`."""
    first, text = words[0], " ".join(words)
    if words[-1].isdigit():
        return f"has relation {text} to"
    if first in AUXILIARIES | ACTIVE_PAST_VERBS or re.search(r"[^sui]s$", first):
        return text
    if words[-1] in PREPOSITIONS or (first.endswith("ed") and PREPOSITIONS.intersection(words)):
        return f"{first}s {words[1]}" if first in ("work", "live") and len(words) == 2 else f"is {text}"
    return text if len(words) == 1 and re.search(r"[^e]ed$", first) else f"has {text}"
