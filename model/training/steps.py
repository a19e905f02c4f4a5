"""One optimisation step. On a GPU it is captured once as a CUDA graph, and then replayed."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from .adam import Adam
from .objective import Batch

LossFunction = Callable[..., Tensor]  # its arguments are the tensors of a batch
WARM_UP_STEP_COUNT = 2  # eager steps before a capture, which compile the kernels and let cuBLAS allocate

# A capture starts by synchronising the GPU, which would invalidate a concurrent capture. Destroying a graph changes
# state in torch that a capture changes too.
_graph_lock = threading.RLock()


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector. If it frees an earlier training's graph during a capture, the capture fails."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class EagerStep:
    slow_step_count = 1  # the first step allocates

    def __init__(self, compute_loss: LossFunction, adam: Adam) -> None:
        self.compute_loss = compute_loss
        self.adam = adam

    def __call__(self, batch: Batch, learning_rate: float) -> Tensor:
        """Update the weights on `batch`, and return the loss before the update."""
        return self._update_weights([torch.from_numpy(indices) for indices in batch], learning_rate)

    def close(self) -> None:
        """Release the step's device resources. On a CPU there are none."""

    def _update_weights(self, batch: list[Tensor], learning_rate: float | Tensor) -> Tensor:
        loss = self.compute_loss(*batch)
        self.adam.apply_gradients(loss, learning_rate)
        return loss.detach()


@dataclass
class _GraphState:
    """The CUDA graph for one batch shape."""

    batch: list[Tensor]  # the graph's input buffers
    step_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    loss: Tensor | None = None  # its output buffer


class CapturedStep(EagerStep):
    """A step that never waits for the GPU. It needs `devices.use_device`, as the default stream cannot be captured.

    The warm-up steps of each batch shape update the weights too, so no step is repeated.
    """

    slow_step_count = WARM_UP_STEP_COUNT + 1

    def __init__(self, compute_loss: LossFunction, adam: Adam) -> None:
        super().__init__(compute_loss, adam)
        self.learning_rate = adam.step_counts.new_zeros(())
        self.stream = torch.cuda.current_stream()
        self.graphs_by_shape: dict[tuple[tuple[int, ...], ...], _GraphState] = {}

    def __call__(self, batch: Batch, learning_rate: float) -> Tensor:
        shape, host_batch = tuple(indices.shape for indices in batch), [torch.from_numpy(indices) for indices in batch]
        if shape not in self.graphs_by_shape:
            buffers = [torch.empty_like(indices, device=self.learning_rate.device) for indices in host_batch]
            self.graphs_by_shape[shape] = _GraphState(buffers)
        state = self.graphs_by_shape[shape]
        for buffer, indices in zip(state.batch, host_batch, strict=True):
            buffer.copy_(indices, non_blocking=True)
        self.learning_rate.fill_(learning_rate)
        state.step_count += 1
        if state.step_count <= WARM_UP_STEP_COUNT:
            return self._update_weights(state.batch, self.learning_rate)
        return self._replay_graph(state)

    def close(self) -> None:
        """Wait for the graphs and destroy them, before another training can use the stream."""
        self.stream.synchronize()
        with _graph_lock:
            for state in self.graphs_by_shape.values():
                state.graph = None
        self.graphs_by_shape = {}

    def _replay_graph(self, state: _GraphState) -> Tensor:
        if state.graph is None:
            state.graph = torch.cuda.CUDAGraph()
            capture = torch.cuda.graph(state.graph, stream=self.stream, capture_error_mode="thread_local")
            with _graph_lock, _pause_garbage_collection(), capture:
                state.loss = self._update_weights(state.batch, self.learning_rate)
        state.graph.replay()
        assert state.loss is not None
        return state.loss.clone()


def create_step(compute_loss: LossFunction, adam: Adam) -> EagerStep:
    return (CapturedStep if adam.step_counts.is_cuda else EagerStep)(compute_loss, adam)
