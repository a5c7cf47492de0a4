"""Static steps without a GPU: a recorded list of operators takes the place of a CUDA graph."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from benchmarks.speed.overhead import count_operators
from benchmarks.speed.workloads import Workload, write_random_models
from knntune.spaces.pairs import PAIRS
from knntune.spaces.relation import RELATION
from knntune.trainables.networks import attention, dropout, lora
from knntune.trainables.networks.capacities import Capacities, FixedCapacities
from knntune.trainables.networks.device import FIXED_CAPACITIES_VARIABLE, DeviceConfig
from knntune.trainables.networks.packing import build_packing
from tests.model.training import compute_gradients, randomize_adapters, run_trial
from tests.pairs import tiny_corpus

CPU = DeviceConfig(torch.device("cpu"), torch.float32)
SHORT = {"batch_size": 6, "warmup_steps": 5, "max_steps": 8, "eval_every": 3, "lora_rank": 2}
VARIANTS = [("relation", name) for name in RELATION.variants] + [("pairs", name) for name in PAIRS.variants]
PAIRS_TUNINGS = {
    "full-bi-encoder": {"tuning": "full"},
    "lora-cross-encoder": {"architecture": "cross-encoder", "tuning": "lora"},
}
VARIANTS += [("pairs", name) for name in PAIRS_TUNINGS]
FORBIDDEN_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_integer_indexing = operator is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype == torch.int64 for index in args[1]
        )
        assert is_integer_indexing or not FORBIDDEN_TAGS & set(operator.tags), (
            f"{operator} reads tensor values"
        )
        outputs = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, outputs))
        return outputs


def capture_operators(step):
    """As in a CUDA graph, every Python value is frozen and no Python code of the step runs again."""
    with OperatorRecorder() as recorder:
        loss = step()

    @torch.no_grad()
    def replay():
        tensors = {}

        def get_current(value):
            return tensors.get(id(value), value)

        for operator, args, kwargs, recorded in recorder.calls:
            args, kwargs = tree_map(get_current, (args, kwargs))
            outputs = zip(tree_leaves(recorded), tree_leaves(operator(*args, **kwargs)), strict=True)
            tensors.update({id(old): new for old, new in outputs if isinstance(old, torch.Tensor)})
        return tensors[id(loss)]

    return replay


@pytest.fixture
def gpu_code_path(monkeypatch):
    """Fixed capacities, fused attention, and dropout from torch's own operators."""
    monkeypatch.setenv(FIXED_CAPACITIES_VARIABLE, "1")
    monkeypatch.setattr(attention, "uses_fused_attention", lambda x: True)
    for module in (dropout, lora):
        monkeypatch.setattr(
            module,
            "create_dropout_mask",
            lambda like, p: torch.nn.functional.dropout(like.new_ones(like.shape), p),
        )


@pytest.fixture
def create_variant(create_trainer, tiny):
    def create(task, variant, **settings):
        if task == "relation":
            trainer = create_trainer(
                **RELATION.variants[variant] | SHORT | {"k": 2, "subset_size": 10} | settings
            )
        else:
            settings = (PAIRS.variants | PAIRS_TUNINGS)[variant] | SHORT | settings
            trainer = tiny_corpus.create_trainer(
                tiny.retriever, tiny_corpus.sample_dataset(tiny_corpus.create_records()), **settings
            )
        randomize_adapters(trainer.model)
        return trainer

    return create


def assert_same_trial(actual, expected):
    losses, expected_losses = (
        [report.metrics["loss"] for report in run_trial(side)] for side in (actual, expected)
    )
    assert losses == expected_losses
    torch.testing.assert_close(actual.optimizer.get_state(), expected.optimizer.get_state(), atol=0, rtol=0)


@pytest.mark.parametrize(("task", "variant"), VARIANTS)
def test_replay_matches_eager_steps(create_variant, gpu_code_path, task, variant):
    replayed, eager = create_variant(task, variant), create_variant(task, variant)
    replayed.step_runner.create_capture = lambda: capture_operators
    assert_same_trial(replayed, eager)
    assert replayed.step_runner.create_capture and replayed.step_runner.replay_count >= 6


def raise_capture_error(step):
    step()
    raise RuntimeError("operation not permitted when stream is capturing")


def capture_without_update(step):
    loss = step()
    return lambda: loss


def capture_with_other_dropout(step):
    replay = capture_operators(step)
    return lambda: torch.manual_seed(1) and replay()


@pytest.mark.parametrize("capture", [raise_capture_error, capture_without_update, capture_with_other_dropout])
def test_faulty_graph_falls_back_to_eager_steps(create_variant, gpu_code_path, caplog, capture):
    faulty, eager = create_variant("relation", "full"), create_variant("relation", "full")
    faulty.step_runner.create_capture = lambda: capture
    assert_same_trial(faulty, eager)
    assert caplog.text.count("steps run eagerly") == 1 and not faulty.step_runner.replay_count


def test_out_of_memory_releases_graphs_before_it_splits_batch(create_variant, gpu_code_path, monkeypatch):
    trainer, eager = create_variant("relation", "full"), create_variant("relation", "full")
    trainer.step_runner.create_capture, run = (lambda: capture_operators), trainer.step_runner.run
    failing_steps = {4}

    def run_with_limited_memory(batch, seed):
        if trainer.progress.step in failing_steps:
            failing_steps.clear()
            raise torch.OutOfMemoryError
        return run(batch, seed)

    monkeypatch.setattr(trainer.step_runner, "run", run_with_limited_memory)
    assert_same_trial(trainer, eager)
    assert trainer.micro_batch_size == 6 and not failing_steps


class OversizedCapacities(Capacities):
    def get_count(self, dimension, count):
        return count + 5

    def get_aligned_size(self, dimension, size):
        return size + 21

    def group_sequences(self, lengths):
        return [np.arange(len(lengths))]


@pytest.mark.parametrize(("task", "variant"), VARIANTS)
@pytest.mark.parametrize("step", [-1, 0])
def test_padding_changes_neither_loss_nor_gradient(create_variant, monkeypatch, task, variant, step):
    """With dropout too, and against a layout of many groups."""
    monkeypatch.setattr("knntune.trainables.networks.capacities.GROUP_COST", 0)
    trainer = create_variant(task, variant, **{"blank_start": False} if task == "relation" else {})
    step = max(step, -trainer.warmup_steps)
    expected = compute_gradients(trainer, step=step)
    torch.testing.assert_close(
        compute_gradients(trainer, OversizedCapacities(CPU), step), expected, atol=2e-5, rtol=1e-3
    )


def test_trial_at_fixed_capacities_resumes_exactly(create_variant, monkeypatch, tmp_path):
    monkeypatch.setenv(FIXED_CAPACITIES_VARIABLE, "1")
    whole, resumed = create_variant("relation", "full"), create_variant("relation", "full")
    for _ in range(3):
        whole.advance()
    whole.save(tmp_path / "checkpoint")
    resumed.load(tmp_path / "checkpoint")
    assert_same_trial(resumed, whole)


@given(st.lists(st.integers(1, 2000), min_size=1, max_size=30), st.integers(1, 10_000))
def test_fixed_capacity_is_shared_by_sample_and_covers_outliers(sample, size):
    capacities = FixedCapacities(CPU, lambda sampled: [sampled.get_aligned_size("tokens", n) for n in sample])
    (base,) = {capacities.get_aligned_size("tokens", sampled_size) for sampled_size in sample}
    capacity = capacities.get_aligned_size("tokens", size)
    assert size <= capacity <= max(base, 1.25 * size + 16) and capacity % 16 == 0
    assert capacities.get_aligned_size("tokens", sample[0]) == base


@given(st.lists(st.integers(1, 200), min_size=1, max_size=12).map(np.array))
def test_unpad_inverts_pad_and_padding_reads_filler_rows(lengths):
    capacities = Capacities(CPU)
    packing = build_packing("test", lengths, capacities.group_sequences(lengths), capacities)
    packed = torch.from_numpy(packing.pack([np.arange(1, lengths.sum() + 1)]))
    packing = CPU.to_device(packing)
    groups = packing.pad(packed)
    assert all(
        torch.equal(group == 0, mask) for group, mask in zip(groups, packing.padding_masks, strict=True)
    )
    assert torch.equal(packing.unpad(groups), packed)


def test_step_dispatches_at_most_6000_operators(tmp_path):
    assert count_operators(Workload("random", settings=write_random_models(tmp_path, "deep")), "ours") <= 6000
