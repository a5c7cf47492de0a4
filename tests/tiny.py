"""Tiny random models, and a corpus that they can learn, made without a network."""

import json
import random
import string
from types import SimpleNamespace

CUES = {
    "founded": ["founded", "started", "set up"],
    "works_for": ["works for", "joined", "is employed by"],
    "located_in": ["lies in", "is based in", "sits in"],
    "no_relation": ["saw", "wrote about", "and"],
}
NAMES = ["Ada", "Bo Lin", "Cato", "Dara", "Elm Works", "Fenn", "Gale", "Hux Bay", "Ivo", "Juno"]
FILLERS = ["", "Last year ", "As we heard , ", "Some say that , long ago and far from here , "]


def generate_examples(count, seed=0):
    rng = random.Random(seed)
    for index in range(count):
        label = list(CUES)[index % len(CUES)]
        prefix, (head, tail) = rng.choice(FILLERS), rng.sample(NAMES, 2)
        before_tail = f"{prefix}{head} {rng.choice(CUES[label if rng.random() < 0.85 else 'no_relation'])} "
        yield {
            "text": f"{before_tail}{tail} in {seed}{index} .",
            "head": [len(prefix), len(prefix) + len(head)],
            "tail": [len(before_tail), len(before_tail) + len(tail)],
            "label": label,
        }


def write_corpus(directory):
    directory.mkdir(exist_ok=True)
    for seed, (split, count) in enumerate({"train": 80, "dev": 24, "test": 32}.items()):
        lines = (json.dumps(example) + "\n" for example in generate_examples(count, seed))
        (directory / f"{split}.jsonl").write_text("".join(lines))
    return directory


def _build_vocabulary(extra_words):
    text = " ".join([*NAMES, *FILLERS, *(cue for cues in CUES.values() for cue in cues)])
    words = f"{text} The head tail entity is has no relation to type of".split()
    return sorted({*words, *extra_words}), string.ascii_letters + string.digits + string.punctuation


def create_generator_tokenizer(extra_words):
    import transformers

    words, letters = _build_vocabulary(extra_words)
    pieces = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")] + [(f"▁{word}", -1.0) for word in words]
    return transformers.T5Tokenizer(vocab=pieces + [(letter, -9.0) for letter in "▁" + letters], extra_ids=0)


def create_retriever_tokenizer(extra_words):
    import transformers

    words, letters = _build_vocabulary(extra_words)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    pieces = dict.fromkeys([*pieces, *(word.lower() for word in words)])
    return transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})


def write_generator(directory, words=(), **shape):
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = create_generator_tokenizer(words)
    default_shape = {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 3,
        "vocab_size": len(tokenizer),
    }
    flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "decoder_start_token_id": 0}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**default_shape | flan | shape))
    if not model.config.scale_decoder_outputs:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.2)
    return _save_model(directory, model, tokenizer)


def write_retriever(directory, model_type="bert", words=(), **shape):
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = create_retriever_tokenizer(words)
    default_shape = {
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 40,
    }
    config = transformers.AutoConfig.for_model(
        model_type, **default_shape | {"vocab_size": len(tokenizer), "initializer_range": 0.1} | shape
    )
    return _save_model(directory, transformers.AutoModel.from_config(config), tokenizer)


def _save_model(directory, model, tokenizer):
    import torch

    for name, weight in model.named_parameters():
        if weight.ndim == 1 and "norm" in name.lower():  # all ones would hide a norm that is left out
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def write_models(directory):
    return SimpleNamespace(
        generator=write_generator(directory / "t5"), retriever=write_retriever(directory / "bert")
    )


def write_space(file, models, corpus):
    file.write_text(f"""\
task: relation
data: {{path: {corpus}}}
fixed:
  generator: {models.generator}
  retriever: {models.retriever}
  max_steps: 12
  eval_every: 3
  batch_size: 8
  retriever_learning_rate: 1e-2
  device: cpu
search:
  k: {{low: 1, high: 9}}
  subset_size: [8, 16]
  warmup_steps: {{low: 0, high: 6, step: 3}}
  lora_rank: [2, 4]
budget: {{trials: 6, confirm: true}}
""")
    return file
