"""Each fast path against a reference implementation on the forward passes of transformers and peft."""

import dataclasses

import numpy as np
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from knntune.trainables.networks import attention, capacities, dropout, lora, pretrained
from knntune.trainables.networks.capacities import Capacities
from knntune.trainables.networks.device import DeviceConfig
from knntune.trainables.networks.encoder import Encoder, EncoderInput, collate_encoder_inputs
from knntune.trainables.networks.lora import LoraConfig
from knntune.trainables.networks.packing import build_packing
from knntune.trainables.networks.source import Source
from knntune.trainables.relation.example import Example, from_table
from knntune.trainables.relation.trie import build_trie
from tests.model.training import randomize_adapters
from tests.tiny import NAMES, write_generator, write_retriever

CPU = DeviceConfig(torch.device("cpu"), torch.float32)


def load_with_peft(backbone, directory):
    """Return the library's model with the backbone's saved adapters, and those by the backbone's names."""
    backbone.snapshot_adapters("adapters")(directory)
    model = getattr(transformers, backbone.model_class_name).from_pretrained(backbone.source.name)
    model = peft.PeftModel.from_pretrained(model, directory / "adapters", is_trainable=True).base_model.model
    names = backbone.adapters.name_factors(backbone.adapters.factors)
    return model.eval(), [model.get_parameter(f"{name}.default.weight") for name in names]


def assert_same_values_and_gradients(backbone, actual, expected, expected_weights, inputs=()):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)
    direction = torch.randn_like(expected)
    weights = [weight for weight in backbone.parameters() if weight.requires_grad]
    gradients = list(torch.autograd.grad((actual * direction).sum(), [*inputs, *weights]))
    if backbone.adapters:
        gradients += backbone.adapters.name_factors(gradients.pop()).values()
    expected_gradients = torch.autograd.grad((expected * direction).sum(), [*inputs, *expected_weights])
    assert any(gradient.abs().max() > 1e-3 for gradient in expected_gradients)
    torch.testing.assert_close(gradients, list(expected_gradients), atol=5e-4, rtol=2e-3)


@pytest.fixture(params=["one group", "many groups", "fused"])
def layout(request, monkeypatch):
    monkeypatch.setattr(capacities, "GROUP_COST", 0 if request.param == "many groups" else 10**9)
    monkeypatch.setattr(attention, "uses_fused_attention", lambda x: request.param == "fused")
    monkeypatch.setattr(pretrained, "uses_fused_weights", lambda weight: request.param == "fused")


@pytest.mark.parametrize("model_type", ["bert", "roberta", "mpnet"])
@pytest.mark.parametrize("train_all", [False, True])
def test_encoder_matches_library(tmp_path, layout, model_type, train_all):
    source = Source(write_retriever(tmp_path, model_type))
    encoder = Encoder(source, CPU, None if train_all else LoraConfig(2, 4), 0.1, train_all)
    encoder = randomize_adapters(encoder).eval()
    if train_all:
        reference = encoder.model
        weights = [weight for weight in reference.parameters() if weight.requires_grad]
    else:
        reference, weights = load_with_peft(encoder, tmp_path)
    sequences = [np.random.default_rng(length).integers(5, 90, length) for length in (7, 3, 19, 7, 12)]
    inputs = [EncoderInput(ids, np.eye(len(ids), 19, dtype=np.float32)) for ids in sequences]
    batch = CPU.to_device(collate_encoder_inputs(inputs, Capacities(CPU)))
    states = [reference(torch.tensor(ids)[None]).last_hidden_state[0] for ids in sequences]
    expected = torch.nn.utils.rnn.pad_sequence(states, batch_first=True)
    with torch.no_grad():
        torch.testing.assert_close(encoder(batch), expected, atol=1e-4, rtol=1e-4)
    assert_same_values_and_gradients(encoder, encoder(batch), expected, weights)


def embed_with_prompt(model, token_ids, prompt):
    embeddings = model.shared(torch.tensor(token_ids))
    return torch.cat([embeddings[:1], prompt, embeddings[1:]])[None]


def score_each_branch(model, generator, examples, prompts):
    """Reruns the library's T5 at every branch of every template."""
    rows, sources = [], generator.tokenizer.tokenize_sources(examples)
    for example, token_ids, prompt in zip(examples, sources, prompts, strict=True):
        templates, log_probs = list(generator.tokenizer.tokenize_templates(example).values()), []
        for tokens in templates:
            total = -torch.tensor(float(templates.count(tokens))).log()
            for depth, token in enumerate(tokens):
                children = sorted({other[depth] for other in templates if other[:depth] == tokens[:depth]})
                if len(children) > 1:
                    embeddings = embed_with_prompt(model, token_ids, prompt)
                    output = model(
                        inputs_embeds=embeddings, decoder_input_ids=torch.tensor([[0, *tokens[:depth]]])
                    )
                    total = total + output.logits[0, -1, children].log_softmax(-1)[children.index(token)]
            log_probs.append(total)
        rows.append(torch.stack(log_probs))
    return torch.stack(rows)


TEMPLATES = {
    "founded": "{head} founded {tail}",
    "works_for": "{tail} founded {head}",
    "located_in": "{head} founded {tail}'s long ago",
    "no_relation": "has {head} no relation to {tail}",
}
EQUAL_MENTIONS = Example("Ada saw Ada", (0, 3), (8, 11), "founded")


@pytest.fixture(params=["flan", "original"])
def t5(request, tmp_path):
    original = {"feed_forward_proj": "relu", "tie_word_embeddings": True}
    return write_generator(tmp_path, **original if request.param == "original" else {})


@pytest.fixture(scope="module")
def create_generator(create_trainer, dataset):
    data = dataclasses.replace(dataset, info=dataset.info | {"templates": TEMPLATES})
    return lambda **settings: randomize_adapters(create_trainer(data, **settings).model.generator).eval()


def build_batch(generator, examples, prompt_length, for_training=False):
    inputs = generator.tokenizer.tokenize(examples, for_training)
    return CPU.to_device(generator.collate(inputs, prompt_length, Capacities(CPU)))


def test_trie_pass_matches_one_pass_for_each_branch(create_generator, dataset, t5, layout, tmp_path):
    generator, examples = create_generator(generator=t5), [*from_table(dataset.train)[:3], EQUAL_MENTIONS]
    (reference, weights), prompts = (
        load_with_peft(generator.t5, tmp_path),
        torch.randn(4, 3, 32, requires_grad=True),
    )
    expected, batch = (
        score_each_branch(reference, generator, examples, prompts),
        build_batch(generator, examples, 3),
    )
    torch.testing.assert_close(expected.exp().sum(-1), torch.ones(4))
    with torch.no_grad():
        torch.testing.assert_close(generator(batch, prompts), expected, atol=2e-4, rtol=2e-4)
    label_ids = torch.tensor([generator.tokenizer.label_ids[example.label] for example in examples])
    loss = generator.compute_loss(build_batch(generator, examples, 3, for_training=True), prompts, label_ids)
    actual = torch.cat([generator(batch, prompts).flatten(), loss[None]])
    expected = torch.cat([expected.flatten(), -expected[range(4), label_ids].sum()[None]])
    assert_same_values_and_gradients(generator.t5, actual, expected, weights, [prompts])


def test_token_loss_matches_library(create_generator, dataset, t5, tmp_path):
    generator, examples = (
        create_generator(generator=t5, generator_loss="tokens"),
        from_table(dataset.train)[:3],
    )
    (reference, weights), prompts = (
        load_with_peft(generator.t5, tmp_path),
        torch.randn(3, 2, 32, requires_grad=True),
    )
    expected = sum(
        reference(
            inputs_embeds=embed_with_prompt(reference, token_ids, prompt), labels=torch.tensor(targets)[None]
        ).loss
        for (token_ids, _, targets), prompt in zip(
            generator.tokenizer.tokenize(examples, True), prompts, strict=True
        )
    )
    actual = generator.compute_loss(build_batch(generator, examples, 2, for_training=True), prompts, None)
    assert_same_values_and_gradients(generator.t5, actual, expected, weights, [prompts])


def test_templates_tokenize_as_whole_sentences(create_generator):
    generator, example = create_generator(), Example("Elm Works saw Bo  Lin", (0, 9), (14, 21))
    for label, template in TEMPLATES.items():
        expected = generator.t5.tokenizer.encode(template.format(head="Elm Works", tail="Bo  Lin")).ids
        assert (
            generator.tokenizer.tokenize_templates(example)[generator.tokenizer.label_ids[label]] == expected
        )


@pytest.fixture(scope="module")
def tokenizer(create_generator):
    return create_generator().tokenizer


mentions = st.lists(st.sampled_from([*NAMES[:3], "has", "founded", "xq", "xr"]), min_size=1, max_size=3).map(
    " ".join
)


@given(mentions, mentions, st.booleans())
def test_shared_trie_matches_trie_built_for_example(tokenizer, head, tail, for_training):
    example = Example(f"{head} {tail}", (0, len(head)), (len(head) + 1, len(head) + 1 + len(tail)), "founded")
    only_label_id = tokenizer.label_ids["founded"] if for_training else None
    expected = build_trie(tokenizer.tokenize_templates(example), 4, 0, only_label_id)
    np.testing.assert_equal(tokenizer.tokenize([example], for_training)[0].trie, expected)


def test_adapter_dropout_matches_peft_with_same_masks(tiny, tmp_path, monkeypatch):
    encoder = randomize_adapters(Encoder(Source(tiny.retriever), CPU, LoraConfig(2, 4, 0.5), 0)).train()
    reference, weights = load_with_peft(encoder, tmp_path)
    x = torch.randn(5, 24, requires_grad=True)
    masks = dropout.create_dropout_mask(torch.empty(5, 3, 24), 0.5)
    remaining_masks = iter(masks.unbind(1))
    monkeypatch.setattr(lora, "create_dropout_mask", lambda like, probability: masks)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *options: x * next(remaining_masks))
    actual = encoder.get_projections()[encoder.model.encoder.layer[0].attention.self.query](x)
    layer = reference.train().encoder.layer[0].attention.self
    expected = torch.cat([layer.query(x), layer.key(x), layer.value(x)], 1) + 0 * sum(map(torch.sum, weights))
    assert_same_values_and_gradients(encoder, actual, expected, weights, [x])


@pytest.mark.parametrize("is_attention", [False, True])
def test_dropout_has_expected_probability_and_mean_and_follows_seed(is_attention):
    packing = CPU.to_device(build_packing("test", np.full(50, 63), [np.arange(50)], Capacities(CPU)))

    def create_mask(seed):
        torch.manual_seed(seed)
        if is_attention:
            return dropout.create_attention_masks(torch.ones(1), packing, packing, 3, 0.1)[0]
        return dropout.apply_dropout(torch.ones(999, 501), 0.1)

    assert (create_mask(0) == 0).float().mean() == pytest.approx(0.1, abs=0.004 if is_attention else 0.002)
    assert create_mask(0).mean() == pytest.approx(1, abs=0.004 if is_attention else 0.002)
    assert torch.equal(create_mask(0), create_mask(0)) and not torch.equal(create_mask(0), create_mask(1))
    assert len(create_mask(0).flatten(0, -2)[:60].unique(dim=0)) > 55


def test_real_flan_t5_matches_library_in_both_precisions(create_generator, dataset, tmp_path):
    examples, generator = from_table(dataset.train)[:2], create_generator(generator="google/flan-t5-small")
    bf16_generator = create_generator(generator="google/flan-t5-small", precision="bf16")
    bf16_generator.load_state_dict(generator.state_dict())
    reference, batch = load_with_peft(generator.t5, tmp_path)[0], build_batch(generator, examples, 0)
    with torch.no_grad():
        expected = score_each_branch(reference, generator, examples, torch.zeros(2, 0, 512))
        torch.testing.assert_close(generator(batch, None), expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(bf16_generator(batch, None).exp(), expected.exp(), atol=0.05, rtol=0)
