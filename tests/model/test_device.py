"""The GPU's tests, which `make gpu` runs. Those that need no GPU also run on a CPU. No fixture is shared."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.speed.baselines import select_side
from benchmarks.speed.workloads import Workload, write_random_models
from knntune.spaces.pairs import PAIRS
from knntune.spaces.relation import RELATION
from knntune.trainables.networks.capacities import Capacities
from tests.model.training import run_trial
from tests.pairs import tiny_corpus
from tests.tiny import write_retriever

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
requires_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
SHORT = {"batch_size": 6, "warmup_steps": 5, "max_steps": 8, "eval_every": 4, "lora_rank": 8}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_random_models(tmp_path_factory.mktemp("random"), "tiny")


@pytest.fixture(scope="module")
def create_trainer(models):
    workload = Workload(
        "random", settings=models | {"batch_size": 6, "database_size": 40, "blank_start": False}
    )
    dataset = workload.load_dataset()
    dataset = replace(dataset, dev=dataset.dev.slice(0, 8), test=dataset.test.slice(0, 3))
    return lambda side="ours", **settings: workload.override(**settings).create_trainer(side, dataset)


def get_views(trainer, get_tensor):
    """By stored key, which is also peft's name in the baselines."""
    return {
        key.replace("peft_model", "t5.model" if key.startswith("generator") else "encoder.model"): view
        for name, weight in trainer.model.get_trained_parameters().items()
        for key, view in trainer.model.get_stored_views(name, get_tensor(weight)).items()
    }


def copy_random_weights(source, target):
    """New adapters are zero, which would hide them."""
    target_weights = get_views(target, torch.Tensor.detach)
    for key, weight in get_views(source, torch.Tensor.detach).items():
        target_weights[key].copy_(weight.normal_(std=0.02) if "lora_B" in key else weight)


def compute_gradient(trainer):
    batch, _ = trainer.build_batch(0, Capacities(trainer.device_config))
    trainer.model.train().compute_loss(*trainer.device_config.to_device(batch.micro_batches)).backward()
    return torch.cat(
        [view.flatten().cpu() for _, view in sorted(get_views(trainer, lambda w: w.grad).items())]
    )


def predict_scores(trainer):
    trainer.model.eval().calibrate(trainer.dataset)
    return [row["score"] for row in trainer.model.predict(trainer.dataset.test)]


def collect_losses(trainer):
    return [report.metrics["loss"] for report in run_trial(trainer)]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.15)])
def test_device_matches_stock_libraries_on_cpu(create_trainer, precision, tolerance):
    reference = create_trainer("stock", device="cpu", precision="fp32", dropout=0.0, lora_alpha=48.0)
    trainer = create_trainer(device=DEVICE, precision=precision, dropout=0.0, lora_alpha=48.0)
    copy_random_weights(reference, trainer)
    expected = compute_gradient(reference)
    assert (compute_gradient(trainer) - expected).norm() < tolerance * expected.norm()
    assert predict_scores(trainer) == pytest.approx(predict_scores(reference), rel=tolerance)


def test_paper_style_baseline_predicts_same_scores(create_trainer):
    baseline, trainer = (create_trainer(side, precision="fp32") for side in ("paper", "ours"))
    copy_random_weights(baseline, trainer)
    assert predict_scores(baseline) == pytest.approx(predict_scores(trainer), rel=1e-3)
    assert baseline.train_steps(1).isfinite()


def test_stock_baseline_has_same_losses_at_fixed_shapes(create_trainer):
    losses = {}
    for side in ("stock", "stock_graph"):
        with select_side(side):
            losses[side] = create_trainer(side, precision="fp32", dropout=0.0).train_steps(4).tolist()
    assert losses["stock_graph"] == pytest.approx(losses["stock"], rel=1e-3)


def assert_graph_matches_eager(graphed, eager):
    eager.step_runner.create_capture = None
    assert collect_losses(graphed) == pytest.approx(collect_losses(eager), rel=1e-3)
    assert graphed.step_runner.create_capture and graphed.step_runner.replay_count >= 3


@requires_gpu
@pytest.mark.parametrize("variant", RELATION.variants)
def test_relation_graph_matches_eager_steps(create_trainer, variant):
    settings = RELATION.variants[variant] | SHORT | {"precision": "fp32"}
    assert_graph_matches_eager(create_trainer(**settings), create_trainer(**settings))


@requires_gpu
@pytest.mark.parametrize("variant", PAIRS.variants)
def test_pairs_graph_matches_eager_steps(tmp_path, variant):
    encoder, dataset = write_retriever(tmp_path), tiny_corpus.sample_dataset(tiny_corpus.create_records())
    settings = PAIRS.variants[variant] | SHORT | {"device": "cuda"}
    assert_graph_matches_eager(*(tiny_corpus.create_trainer(encoder, dataset, **settings) for _ in range(2)))


@requires_gpu
def test_checkpoint_resumes_on_gpu(create_trainer, tmp_path):
    whole, resumed = (create_trainer(**SHORT, precision="fp32") for _ in range(2))
    for _ in range(3):
        whole.advance()
    whole.save(tmp_path / "checkpoint")
    resumed.load(tmp_path / "checkpoint")
    assert collect_losses(resumed) == pytest.approx(collect_losses(whole), rel=1e-3)


@requires_gpu
def test_train_step_does_not_synchronize(create_trainer):
    trainer = create_trainer(lora_dropout=0.1)
    trainer.train_steps(3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.train_steps(2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.is_cuda and losses.isfinite().all() and trainer.step_runner.replay_count


@requires_gpu
def test_finished_trials_free_gpu_memory(create_trainer):
    allocated = []
    for _ in range(3):
        collect_losses(create_trainer(**SHORT))
        torch.cuda.empty_cache()
        allocated.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    assert np.all(np.array(allocated[2]) <= allocated[1])


@requires_gpu
def test_micro_batches_train_as_whole_batch_on_gpu(create_trainer):
    whole, split = (create_trainer(**SHORT, precision="fp32", dropout=0.0) for _ in range(2))
    split.micro_batch_size = 2
    assert collect_losses(split) == pytest.approx(collect_losses(whole), rel=1e-3)


@requires_gpu
def test_failed_capture_continues_eagerly(create_trainer, monkeypatch, caplog):
    failing, eager, later = (create_trainer(**SHORT, precision="fp32") for _ in range(3))
    compute_loss, eager.step_runner.create_capture = failing.model.compute_loss, None
    monkeypatch.setattr(
        failing.model, "compute_loss", lambda batch: (loss := compute_loss(batch)) + 0 * loss.item()
    )
    expected = collect_losses(eager)
    assert collect_losses(failing) == pytest.approx(expected, rel=1e-3)
    assert caplog.text.count("steps run eagerly") == 1 and not failing.step_runner.replay_count
    assert collect_losses(later) == pytest.approx(expected, rel=1e-3) and later.step_runner.replay_count
