import dataclasses
import gc
import subprocess
import sys
import weakref

import numpy as np
import pyarrow as pa
import pytest
import torch

from knntune.spaces.errors import InputError
from knntune.spaces.relation import PAPER, RELATION
from knntune.trainables.model import Diverged
from knntune.trainables.predictor import Predictor
from knntune.trainables.relation import generator_inputs, retriever
from knntune.trainables.relation.calibration import Calibration
from knntune.trainables.relation.prompt import Retrieval
from tests.model.training import compute_gradients, run_trial

SHORT = {"batch_size": 6, "warmup_steps": 2, "eval_every": 2, "k": 2, "subset_size": 10, "lora_rank": 2}


def copy_weights(trainer, prefix=""):
    parameters = trainer.model.get_trained_parameters().items()
    return torch.cat([weight.detach().flatten() for name, weight in parameters if name.startswith(prefix)])


def test_generator_loss_alone_reaches_retriever(create_trainer):
    trainer = create_trainer(**PAPER | SHORT)
    gradient = compute_gradients(trainer)[1]["retriever.encoder.adapters.factors"]
    factors = trainer.model.retriever.encoder.adapters.name_factors(gradient)
    gradients = [factor for name, factor in factors.items() if name.endswith("lora_B")]
    assert len(gradients) == 12 and all(gradient.abs().max() > 0 for gradient in gradients)


def test_prompt_starts_as_padding_and_is_trained(create_trainer):
    trainer = create_trainer(neighbours="none")
    prompt, t5 = trainer.model.prompt, trainer.model.generator.t5
    retrieval = Retrieval(torch.randn(2, 3, prompt.linear.in_features), None, None, None, None)
    assert torch.allclose(
        prompt(retrieval), t5.embed_tokens(torch.tensor([t5.config.pad_token_id])), atol=1e-2
    )
    run_trial(trainer)
    assert not torch.equal(*prompt(retrieval))


def test_pull_limit_bounds_generator_gradient_on_retriever(create_trainer):
    def compute_vector_gradient(scale, **settings):
        trainer, gradients = create_trainer(prompt_noise=0.0, blank_start=False, **settings), []
        compute_loss = trainer.model.generator.compute_loss
        trainer.model.generator.compute_loss = lambda *arguments: scale * compute_loss(*arguments)
        trainer.model.retriever.register_forward_hook(
            lambda _, __, vectors: vectors.register_hook(gradients.append) and None
        )
        compute_gradients(trainer)
        return gradients[-1]

    base = compute_vector_gradient(0)
    assert (compute_vector_gradient(1e5, pull_limit=0.0) - base).norm() > 100 * base.norm()
    for limit in (1.0, 3.0):
        added = compute_vector_gradient(1e5, pull_limit=limit) - base
        assert float(added.norm() / base.norm()) == pytest.approx(limit, rel=1e-3)
    assert torch.equal(compute_vector_gradient(1e-3), compute_vector_gradient(1e-3, pull_limit=0.0))


@pytest.mark.parametrize("recipe", [{}, PAPER | SHORT])
def test_warmup_does_not_update_generator(create_trainer, recipe):
    trainer = create_trainer(**recipe)
    generator_weights, retriever_weights = (
        copy_weights(trainer, "generator"),
        copy_weights(trainer, "retriever"),
    )
    assert trainer.advance().step == 0
    assert torch.equal(generator_weights, copy_weights(trainer, "generator"))
    assert not torch.equal(retriever_weights, copy_weights(trainer, "retriever"))
    for weight in trainer.model.generator.parameters():
        assert weight.grad is None and weight not in trainer.optimizer.adamw.state
    trainer.advance()
    assert not torch.equal(generator_weights, copy_weights(trainer, "generator"))


@pytest.mark.parametrize("variant", RELATION.variants)
def test_variant_trains_and_predicts_same_after_loading(create_trainer, dataset, tmp_path, variant):
    settings = RELATION.variants[variant] | (SHORT if variant == "paper" else {})
    trainer, loaded = create_trainer(**settings), create_trainer(**settings).model
    assert run_trial(trainer)[-1].step == 4
    trainer.model.create_snapshot().save(tmp_path)
    loaded.load(tmp_path)
    predictions = trainer.model.predict(dataset.test)
    assert loaded.predict(dataset.test) == predictions
    assert loaded.predict(dataset.test.slice(5, 1))[0]["score"] == pytest.approx(
        predictions[5]["score"], abs=1e-4
    )


def test_best_model_is_unchanged_by_later_training(create_trainer, dataset, tmp_path):
    trainer = create_trainer(warmup_steps=0)
    assert trainer.advance().improved
    expected = trainer.model.predict(dataset.test)
    trainer.progress.best_score = 2.0
    assert not trainer.advance().improved and trainer.model.predict(dataset.test) != expected
    trainer.save_best_model(tmp_path)
    trainer.model.load(tmp_path)
    assert trainer.model.predict(dataset.test) == expected


def test_model_learns_and_retrieves_same_label(create_trainer):
    """One trial's F on 24 dev examples varies by 0.1, so the thresholds apply to the mean of three."""
    settings = {"warmup_steps": 120, "max_steps": 20, "eval_every": 20, "retriever_learning_rate": 3e-3}
    settings |= {"lora_rank": 8, "batch_size": 16, "dropout": 0.0}
    results = [run_trial(create_trainer(**settings, seed=seed))[-1].metrics for seed in range(3)]
    metrics = {name: np.mean([result[name] for result in results]) for name in results[0]}
    assert metrics["f"] > 0.6 and metrics["vote_f"] > 0.5
    assert metrics["top_neighbour_weight"] > 1 / 80 and metrics["neighbour_label_share"] > 0.5


@pytest.mark.parametrize("interval_count", [1, 2])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resumed_trial_is_identical(create_trainer, tmp_path, interval_count, precision):
    whole, paused, resumed = (create_trainer(lora_dropout=0.1, precision=precision) for _ in range(3))
    run_trial(whole)
    for _ in range(interval_count):
        paused.advance()
    paused.save(tmp_path / "checkpoint")
    resumed.load(tmp_path / "checkpoint")
    run_trial(resumed)
    assert torch.equal(copy_weights(whole), copy_weights(resumed)) and whole.progress == resumed.progress


def test_out_of_memory_halves_micro_batch_and_keeps_gradient(create_trainer, monkeypatch):
    unlimited, limited = (create_trainer(dropout=0, warmup_steps=0, blank_start=False) for _ in range(2))
    compute_loss = limited.model.generator.compute_loss

    def compute_loss_with_limited_memory(batch, prompts, label_ids):
        if len(label_ids) > 2:
            raise torch.OutOfMemoryError
        return compute_loss(batch, prompts, label_ids)

    monkeypatch.setattr(limited.model.generator, "compute_loss", compute_loss_with_limited_memory)
    torch.testing.assert_close(limited.train_steps(1), unlimited.train_steps(1))
    assert limited.micro_batch_size == 2
    moments = (trainer.optimizer.get_state()["exp_avg"] for trainer in (limited, unlimited))
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-3)


def test_early_stopping_counts_from_end_of_warmup(create_trainer):
    rates = {"learning_rate": 1e-12, "retriever_learning_rate": 1e-12}
    reports = run_trial(create_trainer(warmup_steps=6, max_steps=50, eval_every=1, patience=2, **rates))
    assert [report.step for report in reports if "f" in report.metrics] == [1, 2, 3]


def test_divergence_raises_with_remedy(create_trainer):
    with pytest.raises(Diverged, match="lower the learning rate"):
        run_trial(create_trainer(retriever_learning_rate=1e30))


def test_database_size_bounds_retrieval_index(create_trainer):
    trainer = create_trainer(database_size=7)
    run_trial(trainer)
    assert trainer.model.index.vectors.shape == (7, 3, 24)


def test_entity_types_exclude_labels_and_unseen_pair_allows_all(create_trainer, dataset):
    trainer = create_trainer(
        dataclasses.replace(dataset, info=dataset.info | {"allowed": {"A\tB": ["founded"]}})
    )
    run_trial(trainer)

    def predict_with_types(head_type):
        table = dataset.test.set_column(4, "head_type", pa.array([head_type] * 32))
        return trainer.model.predict(table.set_column(5, "tail_type", pa.array(["B"] * 32)))

    assert {(row["label"], row["score"]) for row in predict_with_types("A")} == {("founded", 1.0)}
    assert all(row["score"] < 1 for row in predict_with_types("C"))


def test_trials_share_tokens_unless_tokenization_differs(create_trainer, monkeypatch):
    run_trial(create_trainer(max_steps=14, eval_every=14))
    for module in (generator_inputs, retriever):
        monkeypatch.setattr(module, "tokenize_passages", lambda *arguments: pytest.fail("tokenized again"))
    run_trial(create_trainer(k=3, lora_rank=4, seed=1))
    with pytest.raises(pytest.fail.Exception, match="tokenized again"):
        run_trial(create_trainer(max_length=17))


def test_trial_leaves_random_state_and_is_freed_without_collector(create_trainer):
    state = torch.get_rng_state()
    gc.disable()
    try:
        run_trial(trainer := create_trainer())
        references = [weakref.ref(weight) for weight in trainer.model.parameters()]
        del trainer
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()
    assert torch.equal(torch.get_rng_state(), state)


def test_calibration_weights_better_source_higher():
    rng = np.random.default_rng(0)
    gold_ids, allowed = rng.integers(0, 4, 500), np.ones((500, 4), bool)
    log_probs = np.stack([rng.normal(size=(500, 4)) + 2 * np.eye(4)[gold_ids], rng.normal(size=(500, 4))])
    calibration = Calibration.fit(log_probs, allowed, gold_ids, negative_id=0)
    assert (
        calibration.weights[0] > 1.4 and calibration.weights[1] < 0.2 and 0.35 < calibration.threshold < 0.5
    )


def test_engine_imports_without_search_stack():
    blocked = "ray", "optuna", "mlflow", "datasets", "pydantic", "ruamel", "scipy", "sklearn", "peft"
    script = f"""import sys
sys.modules.update(dict.fromkeys({blocked}))
import knntune.trainables.trainer, knntune.trainables.predictor, knntune.trainables.relation.task
import knntune.trainables.relation.model"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_evaluation_excludes_training_examples(create_trainer, corpus, tmp_path):
    run_trial(trainer := create_trainer())
    trainer.save_best_model(tmp_path / "model")
    train_lines, test_lines = (
        (corpus / f"{name}.jsonl").read_text().splitlines() for name in ("train", "test")
    )
    (tmp_path / "mixed.jsonl").write_text("\n".join(train_lines[:10] + test_lines))
    predictor = Predictor(tmp_path / "model")
    assert predictor.evaluate(tmp_path / "mixed.jsonl") == predictor.evaluate(corpus / "test.jsonl")
    with pytest.raises(InputError, match="trained on all 80 examples"):
        predictor.evaluate(corpus / "train.jsonl")
