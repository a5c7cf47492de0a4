"""FewRel: one object that maps each relation to its instances."""

from collections.abc import Iterator
from typing import Any

from ....data.values import annotate_errors, parse_name
from ...example import Example
from ..spans import TokenizedText


def _is_instance(record: Any) -> bool:
    return isinstance(record, dict) and "tokens" in record and isinstance(record.get("h"), list)


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` is one instance, or maps relations to lists of instances."""
    first_items = (value[0] for value in record.values() if isinstance(value, list) and value)
    return _is_instance(record) or any(map(_is_instance, first_items))


def parse_record(record: dict[str, Any]) -> Iterator[Example]:
    """Yield an example for each instance in `record`, using the first mention of each entity."""
    if _is_instance(record):
        yield _parse_instance(record, record.get("relation"))
        return
    for label, instances in record.items():
        for instance_number, instance in enumerate(instances, 1):
            with annotate_errors(f"instance {instance_number} of {label}"):
                example = _parse_instance(instance, label)
            yield example


def _parse_instance(instance: dict[str, Any], label: Any) -> Example:
    tokens = TokenizedText(instance["tokens"])
    mentions = (instance[role][2][0] for role in "ht")
    head, tail = (tokens.to_span(min(mention), max(mention), inclusive=True) for mention in mentions)
    return Example(tokens.text, head, tail, parse_name(label))
