"""The kernel's thread pool. No result depends on the partition, so all thread counts give bit-identical results."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise

from numba import config

MIN_FLOPS_PER_THREAD = 8_000_000  # waking a thread takes about as long as this many floating-point operations

max_thread_count: int = config.NUMBA_NUM_THREADS
_active_trainings: list[None] = []


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. Each process needs its own, because threads do not survive a fork."""
    return ThreadPoolExecutor(config.NUMBA_NUM_THREADS, thread_name_prefix="kernel")


@contextmanager
def share_threads() -> Iterator[None]:
    """Register a running training, so that concurrent trainings in one process divide the cores between them."""
    _active_trainings.append(None)
    try:
        yield
    finally:
        _active_trainings.pop()


def run_in_parallel(run_chunk: Callable[[int, int], None], item_count: int, block_size: int, flop_count: int) -> None:
    """Call `run_chunk(start, stop)` on chunks of `range(item_count)`, each starting at a multiple of `block_size`.

    `flop_count` is the cost of all items. Waiting threads sleep and never spin, and the calling thread runs any chunk
    that has not started. Both keep a busy machine from stalling the step.
    """
    block_count = -(-item_count // block_size)
    available_thread_count = max_thread_count // max(1, len(_active_trainings))
    chunk_count = max(1, min(available_thread_count, block_count, flop_count // MIN_FLOPS_PER_THREAD))
    # Rounding up makes the calling thread's chunk the largest, since it starts first.
    bounds = [min(item_count, -(-block_count * index // chunk_count) * block_size) for index in range(chunk_count + 1)]
    jobs = [(_get_thread_pool(os.getpid()).submit(run_chunk, *chunk), chunk) for chunk in pairwise(bounds[1:])]
    run_chunk(bounds[0], bounds[1])
    for future, chunk in reversed(jobs):
        if future.cancel():
            run_chunk(*chunk)
        else:
            future.result()
