"""The machine's GPUs. A small training occupies a fraction of one, so several run at once, each on a CUDA stream."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch

from ..errors import UserError

STREAMS_PER_GPU = 4
MAX_SHARED_STATE_COUNT = 2**23  # just above the paper's largest network

_condition = threading.Condition()
_queue_lock = threading.Lock()  # held while waiting, so that small reservations cannot starve a large one
_reserved_streams: set[tuple[int, int]] = set()  # the GPU index and stream index of each reservation
_previous_matmul_precisions: list[str] = []  # one for each training that is on a GPU


def check_cuda_available() -> None:
    if not torch.cuda.is_available():
        raise UserError("PyTorch finds no CUDA device here. Set --device to cpu, or install a CUDA build of torch.")
    if not find_spec("triton"):
        raise UserError("--device cuda needs Triton, which torch's CUDA builds for Linux include. Install `triton`.")


@cache
def _get_stream(gpu_index: int, stream_index: int) -> torch.cuda.Stream:
    """Return the same stream each time. torch's pool repeats after 32, and two trainings must never share one."""
    return torch.cuda.Stream(gpu_index)


@contextmanager
def reserve_streams(gpu_count: int, stream_count: int) -> Iterator[tuple[int, int]]:
    """Wait until the least busy GPU has `stream_count` free streams. Yield its index and that of the first of them."""

    def list_free_streams() -> list[tuple[int, int]]:
        free_streams_by_gpu = (
            {(gpu, stream) for stream in range(STREAMS_PER_GPU)} - _reserved_streams for gpu in range(gpu_count)
        )
        free_streams = max(free_streams_by_gpu, key=len)
        return sorted(free_streams)

    with _queue_lock, _condition:
        _condition.wait_for(lambda: len(list_free_streams()) >= stream_count)
        streams = list_free_streams()[:stream_count]
        _reserved_streams.update(streams)
    try:
        yield streams[0]
    finally:
        with _condition:
            _reserved_streams.difference_update(streams)
            _condition.notify_all()


@contextmanager
def _enable_tf32() -> Iterator[None]:
    """Enable TF32, as cuDNN's LSTM does. It is a process-wide setting, which the last training to end restores."""
    matmul = torch.backends.cuda.matmul
    with _condition:
        _previous_matmul_precisions.append(matmul.fp32_precision)
        matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        with _condition:
            matmul.fp32_precision = _previous_matmul_precisions.pop()


@contextmanager
def use_device(device: str, state_count: int = 0) -> Iterator[None]:
    """Wait for a free stream, and make it and its GPU this thread's current ones. For "cpu", do nothing.

    A training whose `state_count` exceeds MAX_SHARED_STATE_COUNT gets a whole GPU, so that it has all of its memory.
    """
    if device != "cuda":
        yield
        return
    check_cuda_available()
    stream_count = 1 if state_count <= MAX_SHARED_STATE_COUNT else STREAMS_PER_GPU
    with (
        reserve_streams(torch.cuda.device_count(), stream_count) as (gpu_index, stream_index),
        _enable_tf32(),
        torch.cuda.device(gpu_index),
        torch.cuda.stream(_get_stream(gpu_index, stream_index)),
        torch.autograd.set_multithreading_enabled(False),  # or all trainings' backward passes share one thread
    ):
        try:
            yield
        except torch.OutOfMemoryError as error:
            traceback.clear_frames(error.__traceback__)  # they hold tensors, and a sweep keeps its failures
            raise UserError(
                "The GPU's memory is too small for this training. Use a smaller --batch, --window or --hidden, "
                "close other programs that use the GPU, or use --device cpu."
            ) from None
