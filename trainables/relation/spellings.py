"""Merges labels and entity types that differ only in case, Unicode form or word separators."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

TYPE_COLUMNS = ("head_type", "tail_type")
WORD_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")
"""Only between letters, so that `1` and `-1`, or `1-2` and `12`, stay distinct."""


@lru_cache(maxsize=8192)
def normalize_name(name: str) -> str:
    """Return the key that all spellings of the label or entity type `name` share."""
    key = WORD_SEPARATOR.sub("", unicodedata.normalize("NFKC", name).casefold())
    return "na" if key == "n/a" else key


@dataclass(frozen=True)
class Spellings:
    """Maps variant spellings to canonical ones. Canonical spellings have no entry."""

    labels: dict[str, str]
    types: dict[str, str]

    @classmethod
    def from_tables(
        cls, tables: Collection[pa.Table], known_labels: Collection[str], known_types: Collection[str] = ()
    ) -> Self:
        """Find the variants in `tables`, which have the example schema.

        `known_labels` and `known_types` are canonical and are never renamed. For other names, the canonical
        spelling is the most frequent one in the first table that has any.
        """
        return cls(
            _map_variants(_rank_names(tables, ("label",)), known_labels),
            _map_variants(_rank_names(tables, TYPE_COLUMNS), known_types),
        )

    @classmethod
    def from_model_types(cls, table: pa.Table, known_types: Collection[str]) -> Self:
        """Find only the variants of `known_types` in `table`, so that no row affects another's spelling."""
        variants = _map_variants(_rank_names([table], TYPE_COLUMNS), known_types)
        return cls({}, {variant: name for variant, name in variants.items() if name in known_types})

    def rename_values(self, table: pa.Table) -> pa.Table:
        """Return `table` with canonical labels and entity types."""
        for column in TYPE_COLUMNS:
            table = replace_values(table, column, self.types)
        return replace_values(table, "label", self.labels)

    def format_warnings(self) -> list[str]:
        """Return one message for the renamed labels and one for the renamed types, if there are any."""
        return [
            f"{kind} read with another spelling: "
            + ", ".join(f"'{variant}' as '{canonical}'" for variant, canonical in sorted(variants.items()))
            + "."
            for kind, variants in (("Labels", self.labels), ("Entity types", self.types))
            if variants
        ]


def list_entity_types(type_pairs: Iterable[str]) -> list[str]:
    """Return the sorted entity types in `type_pairs`, whose items are `head_type<TAB>tail_type`."""
    return sorted({name for pair in type_pairs for name in pair.split("\t")})


def replace_values(table: pa.Table, column: str, replacements: Mapping[str, str]) -> pa.Table:
    """Return `table` with each value of `column` that is a key of `replacements` replaced."""
    if not replacements:
        return table
    indices = pc.index_in(table[column], pa.array(list(replacements)))
    values = pc.coalesce(pc.take(pa.array(list(replacements.values())), indices), table[column])
    return table.set_column(table.schema.get_field_index(column), column, values)


def _rank_names(tables: Iterable[pa.Table], columns: Collection[str]) -> list[str]:
    """Return the distinct values of `columns`: by first table, then by frequency, then alphabetically."""
    names: list[str] = []
    for table in tables:
        counts: Counter[str] = Counter()
        for column in columns:
            for entry in pc.value_counts(table[column].drop_null()).to_pylist():
                counts[entry["values"]] += entry["counts"]
        names += sorted(counts, key=lambda name: (-counts[name], name))
    return list(dict.fromkeys(names))


def _map_variants(ranked_names: Iterable[str], known_names: Collection[str]) -> dict[str, str]:
    groups = defaultdict(list)
    for name in (*known_names, *ranked_names):
        groups[normalize_name(name)].append(name)
    return {
        variant: canonical
        for canonical, *variants in groups.values()
        for variant in variants
        if variant not in known_names
    }
