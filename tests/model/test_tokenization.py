import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from knntune import InputError
from knntune.trainables.relation.example import Example
from knntune.trainables.relation.passages import Passage, build_passage, fill_template, tokenize_passages
from knntune.trainables.relation.trie import build_trie

TEXT = "Last year Bo Lin founded Elm Works , far from here ."
EXAMPLE = Example(TEXT, (10, 16), (25, 34), "founded", "PERSON", "ORG")


def decode_slots(retriever, tokens):
    decode = retriever.encoder.tokenizer.id_to_token
    return [
        " ".join(decode(token_id) for token_id in tokens.token_ids[weights > 0])
        for weights in tokens.pooling_weights.T
    ]


@pytest.mark.parametrize("swap", [False, True])
def test_slots_cover_exactly_the_entities(create_trainer, swap):
    retriever = create_trainer().model.retriever
    example = Example(TEXT, *[(10, 16), (25, 34)][:: -1 if swap else 1])
    head, tail, between = decode_slots(retriever, retriever.tokenizer.tokenize([example])[0])
    assert [head, tail] == ["bo lin", "elm works"][:: -1 if swap else 1]
    assert between == ("# founded @" if swap else "@ founded #")


def test_paper_slots_cover_entities_and_template(create_trainer):
    retriever = create_trainer(markers=False, database_text="template").model.retriever
    assert decode_slots(retriever, retriever.tokenizer.tokenize([EXAMPLE])[0]) == [
        "bo lin",
        "elm works",
        "[SEP]",
    ]
    entry = retriever.tokenizer.tokenize([EXAMPLE], {"founded": "{head} started {tail}"})[0]
    assert decode_slots(retriever, entry) == ["bo lin", "elm works", "bo lin started elm works"]


@pytest.mark.parametrize("markers", [False, True])
def test_slots_cover_exactly_the_entities_with_robertas_tokenizer(markers):
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base").backend_tokenizer
    example = Example(
        "😀 Then Zoë Ångström (a chemist) left Quuxly-Labs.", (7, 19), (37, 48), None, "PER", "ORG"
    )
    ids, spans, _ = tokenize_passages(tokenizer, [build_passage(example, markers)], 128, 512)
    assert [tokenizer.decode(ids[mask].tolist()).strip() for mask in spans.T] == [
        "Zoë Ångström",
        "Quuxly-Labs",
    ]


def test_truncation_keeps_both_entities_and_nearest_tokens(create_trainer):
    retriever = create_trainer(max_length=24).model.retriever
    text = "far " * 900 + "Ada joined" + " here" * 900 + " saw Cato" + " ago" * 900
    example = Example(
        text, (text.index("Ada"), text.index("Ada") + 3), (text.index("Cato"), text.index("Cato") + 4)
    )
    (tokens,) = retriever.tokenizer.tokenize([example])
    head, tail, between = decode_slots(retriever, tokens)
    assert (len(tokens.token_ids), head, tail) == (24, "ada", "cato")
    assert between.startswith("@ joined") and between.endswith("saw #")


def test_entity_past_model_limit_is_refused(create_trainer):
    tokenizer = create_trainer().model.retriever.encoder.tokenizer
    with pytest.raises(InputError, match="the model reads 50"):
        tokenize_passages(tokenizer, [Passage("far " * 100, [(0, 3), (4, 399)])], 20, 50)


def test_special_tokens_and_placeholders_in_a_sentence_stay_text(create_trainer):
    generator = create_trainer().model.generator
    (inputs,) = generator.tokenizer.tokenize([Example("Ada </s> saw Cato", (0, 3), (13, 17))])
    assert np.flatnonzero(inputs.token_ids == 1).tolist() == [len(inputs.token_ids) - 1]
    assert fill_template("{head} saw {tail}", "{tail}", "b") == "{tail} saw b"


spans = st.tuples(st.integers(0, 11), st.integers(1, 6)).map(lambda pair: (pair[0], min(12, sum(pair))))


@given(spans, spans)
def test_markers_keep_each_entity_however_they_overlap(head, tail):
    text, (new_head, new_tail) = build_passage(Example("abcdefghijkl", head, tail), markers=True)
    for old, new, mark in ((head, new_head, "@"), (tail, new_tail, "#")):
        assert "".join(filter(str.isalpha, text[slice(*new)])) == "abcdefghijkl"[slice(*old)]
        assert (text[new[0] - 2], text[new[1] + 1]) == (mark, mark)


@given(st.lists(st.lists(st.integers(2, 4), max_size=5), min_size=1, max_size=8))
def test_trie_probabilities_sum_to_one(sequences):
    trie = build_trie(
        {label_id: [*tokens, 1] for label_id, tokens in enumerate(sequences)}, len(sequences), 0
    )
    child_counts, log_probs = (
        np.bincount(trie.edge_nodes, minlength=1),
        trie.label_log_fractions.astype(float),
    )
    np.subtract.at(log_probs, trie.path_label_ids, np.log(child_counts[trie.edge_nodes[trie.path_edges]]))
    assert log_probs.min() > -100 and np.exp(log_probs).sum() == pytest.approx(1)


@given(st.lists(st.tuples(st.integers(0, 30), spans, spans), min_size=1, max_size=5))
def test_passages_tokenize_together_as_they_do_alone(truncating_model, rows):
    examples = [
        Example(
            "far " * count + "a b c d e f ", *((4 * count + start, 4 * count + end) for start, end in pair)
        )
        for count, *pair in rows
    ]
    for tokenizer in (truncating_model.retriever.tokenizer, truncating_model.generator.tokenizer):
        np.testing.assert_equal(
            tokenizer.tokenize(examples), [tokenizer.tokenize([example])[0] for example in examples]
        )


@pytest.fixture(scope="module")
def truncating_model(create_trainer):
    return create_trainer(max_length=20).model
