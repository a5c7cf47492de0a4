"""What the generator reads for an example, and the templates that it may write, as token ids."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...spaces.relation import RelationSettings
from ..dataset import Info
from ..networks.device import Array
from ..networks.t5 import T5
from .example import Example
from .passages import (
    Passage,
    build_passage,
    fill_template,
    format_entity_type,
    get_mentions,
    tokenize_passages,
)
from .trie import Trie, build_trie

MAX_TOKENS = 4096
Words = tuple[tuple[int, ...], ...]


class GeneratorInput(NamedTuple):
    token_ids: Array
    trie: Trie
    target_ids: Array | None = None
    """With the `tokens` loss, the token that follows each node."""


def get_allowed_labels(example: Example, info: Info) -> Sequence[str]:
    """Return the labels seen in training with this pair of entity types. An unseen pair allows all."""
    labels: Sequence[str] = info["allowed"].get(f"{example.head_type}\t{example.tail_type}", info["labels"])
    return labels


def _build_source_passage(example: Example, markers: bool) -> Passage:
    head, tail = get_mentions(example)
    prefix = f"The head entity is {head}. The tail entity is {tail}. "
    for mention, entity_type in ((head, example.head_type), (tail, example.tail_type)):
        prefix += f"The type of {mention} is {format_entity_type(entity_type)}. " if entity_type else ""
    text, spans = build_passage(example._replace(head_type=None, tail_type=None), markers)
    shifted_spans = [(len(prefix) + start, len(prefix) + end) for start, end in spans]
    return Passage(prefix + text, [*shifted_spans, (0, len(prefix))])


class GeneratorTokenizer:
    """Holds no weights, so its results can serve many trials. T5 tokenizes word by word."""

    def __init__(self, t5: T5, settings: RelationSettings, info: Info):
        self._tokenizer, self._settings, self._info = t5.tokenizer, settings, info
        self._start_id, self._eos_id = t5.config.decoder_start_token_id, t5.config.eos_token_id
        self._unknown_id = t5.tokenizer.token_to_id("<unk>") or 0
        self.label_ids = {label: label_id for label_id, label in enumerate(info["labels"])}
        self._template_words = {label: template.split() for label, template in info["templates"].items()}
        words = set(chain.from_iterable(self._template_words.values()))
        self._entity_words = sorted(word for word in words if "{" in word)
        constant_words = sorted(words.difference(self._entity_words))
        self._constant_words = dict(zip(constant_words, self._encode_words(constant_words), strict=True))
        self._constant_ids = {self._eos_id, *chain.from_iterable(self._constant_words.values())}
        self._get_pattern_trie = lru_cache(4096)(self._build_pattern_trie)

    def _encode_words(self, words: list[str]) -> list[tuple[int, ...]]:
        """T5's vocabulary matches a "</s>" inside a text, which must not end it."""
        return [
            tuple(self._unknown_id if token_id == self._eos_id else token_id for token_id in encoding.ids)
            for encoding in self._tokenizer.encode_batch_fast(words, add_special_tokens=False)
        ]

    def _encode_entity_words(self, examples: Sequence[Example]) -> list[Words]:
        """For each example, the tokens of each template word that holds a placeholder."""
        mentions, count = map(get_mentions, examples), len(self._entity_words)
        words = self._encode_words(
            [fill_template(word, *pair) for pair in mentions for word in self._entity_words]
        )
        return [tuple(words[index * count : (index + 1) * count]) for index in range(len(examples))]

    def _join_words(self, entity_words: Words, labels: Sequence[str]) -> dict[int, list[int]]:
        words = self._constant_words | dict(zip(self._entity_words, entity_words, strict=True))
        return {
            self.label_ids[label]: [
                *chain(*(words[word] for word in self._template_words[label])),
                self._eos_id,
            ]
            for label in labels
        }

    def tokenize_templates(self, example: Example) -> dict[int, list[int]]:
        """Return the token ids of each template that the entities' types allow, by label id."""
        (entity_words,) = self._encode_entity_words([example])
        return self._join_words(entity_words, get_allowed_labels(example, self._info))

    def tokenize_sources(self, examples: Sequence[Example]) -> list[Array]:
        """Return the token ids that the encoder reads, without the prompt."""
        passages = [_build_source_passage(example, self._settings.markers) for example in examples]
        tokens = tokenize_passages(self._tokenizer, passages, self._settings.max_length, MAX_TOKENS)
        token_ids = np.where(tokens.token_ids == self._eos_id, self._unknown_id, tokens.token_ids)
        token_ids[tokens.lengths.cumsum() - 1] = self._eos_id
        return tokens.split(token_ids)

    def tokenize(self, examples: Sequence[Example], for_training: bool = False) -> list[GeneratorInput]:
        """With `for_training`, a trie holds the gold label's path only."""
        inputs, sources = [], self.tokenize_sources(examples)
        for example, token_ids, words in zip(
            examples, sources, self._encode_entity_words(examples), strict=True
        ):
            gold_id = self.label_ids[example.label or ""] if for_training else None
            if gold_id is not None and self._settings.generator_loss == "tokens":
                target_ids = self.tokenize_templates(example)[gold_id]
                trie, count = build_trie({0: target_ids}, 1, self._start_id), len(target_ids)
                nodes = np.array([self._start_id, *target_ids[:-1]]), np.arange(count), np.full(count, count)
                inputs.append(GeneratorInput(token_ids, Trie._make(nodes + trie[3:]), np.array(target_ids)))
            else:
                inputs.append(GeneratorInput(token_ids, self._get_trie(example, words, gold_id)))
        return inputs

    def _get_trie(self, example: Example, entity_words: Words, gold_id: int | None) -> Trie:
        """A trie's structure depends only on which tokens are equal, so examples share it.

        In the pattern, the entities' tokens that occur in no template are numbered -1, -2 and so on.
        """
        variables: dict[int, int] = {}
        pattern = tuple(
            tuple(
                token if token in self._constant_ids else variables.setdefault(token, -1 - len(variables))
                for token in word
            )
            for word in entity_words
        )
        trie = self._get_pattern_trie(pattern, tuple(get_allowed_labels(example, self._info)), gold_id)
        values = np.array([0, *reversed(variables)])
        node_ids, edge_ids = (
            np.where(ids < 0, values[np.minimum(ids, 0)], ids)
            for ids in (trie.token_ids, trie.edge_token_ids)
        )
        return trie._replace(token_ids=node_ids, edge_token_ids=edge_ids)

    def _build_pattern_trie(self, pattern: Words, labels: tuple[str, ...], gold_id: int | None) -> Trie:
        return build_trie(self._join_words(pattern, labels), len(self.label_ids), self._start_id, gold_id)
