"""A table of examples as the two networks read it. A row is tokenized when it is first needed, once."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ..dataset import Info
from ..networks.device import Array
from ..networks.encoder import EncoderInput
from .example import Example, from_table
from .generator_inputs import GeneratorInput, GeneratorTokenizer, get_allowed_labels
from .retriever import RetrieverTokenizer


class TokenizedSplit:
    def __init__(
        self,
        table: pa.Table,
        info: Info,
        retriever_tokenizer: RetrieverTokenizer | None,
        generator_tokenizer: GeneratorTokenizer | None,
        for_training: bool = False,
    ):
        self.examples, self._info, self._for_training = from_table(table), info, for_training
        self._retriever_tokenizer, self._generator_tokenizer = retriever_tokenizer, generator_tokenizer
        self._ids_by_label = {label: label_id for label_id, label in enumerate(info["labels"])}
        self.label_ids = np.array([self._ids_by_label.get(example.label, -1) for example in self.examples])
        """-1 for no label, or for one that training did not see."""
        self._queries: dict[int, EncoderInput] = {}
        self._candidates: dict[int, EncoderInput] = {}
        self._generator_inputs: dict[int, GeneratorInput] = {}

    @cached_property
    def allowed_labels(self) -> Array:
        """[examples, labels]: what the entities' types allow."""
        allowed = np.zeros((len(self.examples), len(self._ids_by_label)), bool)
        for row, example in enumerate(self.examples):
            allowed[row, [self._ids_by_label[label] for label in get_allowed_labels(example, self._info)]] = (
                True
            )
        return allowed

    @cached_property
    def duplicate_ids(self) -> Array:
        """[examples]: equal for examples with the same text and entities."""
        ids: dict[object, int] = {}
        return np.array([ids.setdefault(example[:3], len(ids)) for example in self.examples])

    def get_queries(self, row_indices: Array) -> list[EncoderInput]:
        assert self._retriever_tokenizer
        return self._get_cached(self._queries, row_indices, self._retriever_tokenizer.tokenize)

    def get_candidates(self, row_indices: Array) -> list[EncoderInput]:
        """Return the rows as database examples."""
        assert self._retriever_tokenizer
        if self._retriever_tokenizer.settings.database_text == "sentence":
            return self.get_queries(row_indices)
        tokenize = partial(self._retriever_tokenizer.tokenize, templates=self._info["templates"])
        return self._get_cached(self._candidates, row_indices, tokenize)

    def get_generator_inputs(self, row_indices: Array) -> list[GeneratorInput]:
        assert self._generator_tokenizer
        tokenize = partial(self._generator_tokenizer.tokenize, for_training=self._for_training)
        return self._get_cached(self._generator_inputs, row_indices, tokenize)

    def _get_cached[T](
        self, cache: dict[int, T], row_indices: Array, tokenize: Callable[[Sequence[Example]], list[T]]
    ) -> list[T]:
        if missing_rows := [row for row in row_indices.tolist() if row not in cache]:
            cache.update(
                zip(missing_rows, tokenize([self.examples[row] for row in missing_rows]), strict=True)
            )
        return [cache[row] for row in row_indices.tolist()]
