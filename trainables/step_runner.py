"""Runs a training step eagerly, or replays the CUDA graph of its batch's shape."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .networks.device import DeviceConfig, map_arrays
from .optimizer import Optimizer, StepBatch

logger = logging.getLogger(__name__)

MAX_GRAPH_COUNT = 8
REPLAY_TOLERANCE = 0.2
"""Relative error of a step's change to the state. Atomic additions make bf16 gradients vary between runs."""

Step = Callable[[], Tensor]
Capture = Callable[[Step], Step]
"""Records the operators of a step, and returns a function that replays them on the same tensors."""


def seed_generators(seed: int, device_config: DeviceConfig) -> None:
    """Seed torch on the host and on the model's device."""
    torch.default_generator.manual_seed(seed)
    if device_config.is_cuda:
        torch.cuda.manual_seed(seed)


@cache
def _get_capture_stream() -> torch.cuda.Stream:
    """One for the process, with its cuBLAS workspaces allocated outside any graph's memory pool."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        matrix = torch.ones(16, 16, device="cuda", requires_grad=True)
        torch.addmm(matrix[0], matrix, matrix).sum().backward()
    return stream


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Makes torch raise before an operator that reads a tensor's values can invalidate the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode misses some operators
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


class CudaGraphCapture:
    """The graphs of one instance share a memory pool: nothing in it outlives a replay but the loss."""

    def __init__(self) -> None:
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __call__(self, step: Step) -> Step:
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream()
        pool = self._graphs[0].pool() if self._graphs else None
        try:
            with (
                torch.cuda.stream(stream),  # restores the stream even if ending the capture raises
                torch.cuda.graph(graph, pool, stream, "thread_local"),
                _forbid_synchronization(),
            ):
                loss = step()
        except RuntimeError:
            # An invalidated capture leaves the random generator in capture mode until another one ends.
            with torch.cuda.graph(torch.cuda.CUDAGraph(), None, stream, "thread_local"):
                torch.zeros(1, device="cuda")
            raise
        self._graphs.append(graph)

        def replay() -> Tensor:
            graph.replay()
            return loss

        return replay


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Step


def _list_arrays(batch: StepBatch) -> list[Any]:
    arrays: list[Any] = []
    map_arrays(arrays.append, batch)
    return arrays


def _clone_state(state: dict[str, list[Tensor]]) -> dict[str, list[Tensor]]:
    return {kind: [tensor.clone() for tensor in tensors] for kind, tensors in state.items()}


def _copy_state(target: dict[str, list[Tensor]], source: dict[str, list[Tensor]]) -> None:
    for kind, tensors in target.items():
        for tensor, value in zip(tensors, source[kind], strict=True):
            tensor.copy_(value)


def _compute_distance(left: list[Tensor], right: list[Tensor]) -> float:
    return float(torch.stack([torch.dist(*pair) for pair in zip(left, right, strict=True)]).norm())


class StepRunner:
    """A shape is captured at its second step: the first creates AdamW's state, and may be its only one."""

    def __init__(self, optimizer: Optimizer, device_config: DeviceConfig):
        self._optimizer, self._device_config = optimizer, device_config
        uses_graphs = device_config.is_cuda and device_config.has_fixed_capacities
        self.create_capture: Callable[[], Capture] | None = CudaGraphCapture if uses_graphs else None
        """None for eager steps."""
        self.replay_count = 0
        self._step_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        self._capture: Capture | None = None

    def release_graphs(self) -> bool:
        """Free the graphs and their memory pool. Returns whether there were any."""
        had_graphs = bool(self._graphs)
        self._graphs, self._capture = {}, None
        return had_graphs

    def run(self, batch: StepBatch, seed: int) -> Tensor:
        """Run one step on `batch`, which is on the host, with dropout from `seed`. Returns the loss."""
        signature = map_arrays(lambda array: (array.shape, array.dtype), batch)
        seed_generators(seed, self._device_config)
        if graph := self._graphs.get(signature):
            for tensor, array in zip(graph.inputs, _list_arrays(batch), strict=True):
                tensor.copy_(self._device_config.stage(array), non_blocking=True)
            self.replay_count += 1
            return graph.replay().clone()
        if self.create_capture:
            self._step_counts[signature] += 1
            if self._step_counts[signature] > 1 and len(self._graphs) < MAX_GRAPH_COUNT:
                self._capture = self._capture or self.create_capture()
                return self._run_and_capture(batch, seed, signature)
        return self._optimizer.run_step(self._device_config.to_device(batch))

    def _run_and_capture(self, batch: StepBatch, seed: int, signature: Hashable) -> Tensor:
        """Run the step eagerly, then from the same state as a graph. The eager result is the one kept."""
        assert self._capture
        inputs = map_arrays(torch.clone, self._device_config.to_device(batch))
        state = self._optimizer.get_state()
        initial_state = _clone_state(state)
        expected_loss = self._optimizer.run_step(inputs)
        expected_state = state
        try:
            expected_state = _clone_state(state)
            replay = self._capture(lambda: self._optimizer.run_step(inputs))
            _copy_state(state, initial_state)
            seed_generators(seed, self._device_config)
            loss = replay()
            if not torch.isclose(loss, expected_loss, rtol=0.01, atol=1e-4):
                raise RuntimeError(f"its loss is {loss:.6g}, and the eager loss is {expected_loss:.6g}")
            for kind, expected in expected_state.items():
                error, change = (_compute_distance(side[kind], expected) for side in (state, initial_state))
                if not error <= REPLAY_TOLERANCE * change:
                    raise RuntimeError(
                        f"its {kind} is {error:.3g} from that of an eager step of {change:.3g}"
                    )
            self._graphs[signature] = _Graph(_list_arrays(inputs), replay)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            logger.warning(f"The CUDA graph of the training step is unusable, so steps run eagerly: {cause}")
            self.create_capture = None
            self.release_graphs()
        _copy_state(state, expected_state)
        return expected_loss
