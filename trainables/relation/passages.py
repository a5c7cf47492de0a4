"""From examples to token ids: entity markers, the entities' tokens, and truncation around them."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from ...spaces.errors import InputError
from ..networks.device import Array
from .example import Example, Span


class Passage(NamedTuple):
    """A text and its spans of interest. The first two are head and tail."""

    text: str
    spans: Sequence[Span]


class TokenizedPassages(NamedTuple):
    """The tokens of several passages, concatenated."""

    token_ids: Array
    span_masks: Array
    """[tokens, spans]: whether the token overlaps that span of its passage."""
    lengths: Array

    def split(self, values: Array) -> list[Array]:
        """Return each passage's part of `values`, which has one entry for each token."""
        return [values[start:end] for start, end in pairwise([0, *self.lengths.cumsum().tolist()])]


def get_mentions(example: Example) -> tuple[str, str]:
    """Return the texts of head and tail."""
    return example.text[slice(*example.head)], example.text[slice(*example.tail)]


def fill_template(template: str, head: str, tail: str) -> str:
    """Substitute the mentions in one pass, so that a mention which itself reads "{tail}" stays text."""
    return re.sub(r"\{(head|tail)\}", lambda match: head if match[1] == "head" else tail, template)


def format_entity_type(name: str) -> str:
    return name.replace("_", " ").lower()


def _wrap_entities(example: Example, head_marks: tuple[str, str], tail_marks: tuple[str, str]) -> Passage:
    """Insert text before and after each entity. Entities may nest or overlap."""
    insertions = []
    for entity, ((start, end), marks) in enumerate(((example.head, head_marks), (example.tail, tail_marks))):
        insertions += [(start, 1, -end, entity, marks[0]), (end, 0, -start, -entity, marks[1])]
    text, position, spans = "", 0, [[0, 0], [0, 0]]
    for offset, is_opening, _, entity, mark in sorted(insertions):
        text, position = text + example.text[position:offset], offset
        spans[abs(entity)][1 - is_opening] = len(text) + len(mark) * is_opening
        text += mark
    return Passage(text + example.text[position:], [(start, end) for start, end in spans])


def build_passage(example: Example, markers: bool) -> Passage:
    """With `markers`, entities read `@ * type * head @` and `# ^ type ^ tail #` (Zhou and Chen, 2022)."""
    if not markers:
        return Passage(example.text, [example.head, example.tail])
    head_type = f"* {format_entity_type(example.head_type)} * " if example.head_type else ""
    tail_type = f"^ {format_entity_type(example.tail_type)} ^ " if example.tail_type else ""
    return _wrap_entities(example, (f"@ {head_type}", " @"), (f"# {tail_type}", " #"))


def format_with_tags(example: Example) -> str:
    """Return the sentence with `<e1>` and `<e2>` tags, for display."""
    return _wrap_entities(example, ("<e1>", "</e1>"), ("<e2>", "</e2>")).text


def _concatenate(rows: Iterable[Iterable[int]]) -> Array:
    return np.fromiter(chain.from_iterable(rows), np.int64)


def tokenize_passages(
    tokenizer: Tokenizer, passages: Sequence[Passage], max_length: int, model_limit: int
) -> TokenizedPassages:
    """Past `max_length`, a passage keeps its spans, special tokens and the tokens nearest to the entities.

    Raises `InputError` if the spans alone exceed `model_limit` tokens.
    """
    encodings = tokenizer.encode_batch([passage.text for passage in passages])
    lengths, max_length = np.array(list(map(len, encodings))), min(max_length, model_limit)
    token_ids = _concatenate(encoding.ids for encoding in encodings)
    is_special = _concatenate(encoding.special_tokens_mask for encoding in encodings) > 0
    offsets = _concatenate(chain.from_iterable(encoding.offsets for encoding in encodings)).reshape(-1, 2)
    spans = np.repeat([passage.spans for passage in passages], lengths, axis=0)
    # [tokens, spans]: the characters between a token and a span, which is negative where they overlap
    gaps = np.maximum(spans[..., 0] - offsets[:, 1:], offsets[:, :1] - spans[..., 1])
    span_masks = (gaps < 0) & ~is_special[:, None]
    is_retained, first_tokens = np.ones(len(token_ids), bool), lengths.cumsum() - lengths
    for index in np.flatnonzero(lengths > max_length).tolist():
        tokens = slice(first_tokens[index], first_tokens[index] + lengths[index])
        is_required = span_masks[tokens].any(1) | is_special[tokens]
        if is_required.sum() > model_limit:
            raise InputError(
                f"the entities in '{passages[index].text[:60]}…' take {is_required.sum()} tokens; "
                f"the model reads {model_limit}"
            )
        order = np.argsort(np.where(is_required, -1, gaps[tokens, :2].clip(0).min(1)), kind="stable")
        lengths[index] = max(max_length, is_required.sum())
        is_retained[tokens][order[lengths[index] :]] = False
    return TokenizedPassages(token_ids[is_retained], span_masks[is_retained], lengths)
