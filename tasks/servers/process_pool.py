"""Worker processes for the work on each of many tickers. Most of it is Python code, which threads do not speed up."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
lazy import loky
lazy from threadpoolctl import ThreadpoolController

from model.errors import UserError

from ..records.failures import capture_user_error
from ..storage.settings import get_settings

MIN_ITEMS_PER_WORKER = 40  # they take about as long as a worker's start
MAX_WORKER_COUNT = 7  # each takes several hundred MB
MAX_PENDING_PER_WORKER = 3  # so that a worker stays busy while this process handles an item itself
IDLE_TIMEOUT_SECONDS = 30
PARENT_POLL_SECONDS = 0.5
LARGE_BLOCK_BYTES = 2**24
_WORKER_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
_WORKER_VARIABLES["LOKY_MAX_MEMORY_LEAK_SIZE"] = "2e9"  # bytes; by default, loky takes the lazy imports for a leak

type Arguments = tuple[object, ...]


def count_workers(item_count: int) -> int:
    """Return the number of workers for `item_count` items. Other threads get none, as a sweep's use every core."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if item_count < MIN_ITEMS_PER_WORKER or not is_main_thread or multiprocessing.current_process().daemon:
        return 0
    return min(item_count // MIN_ITEMS_PER_WORKER, loky.cpu_count() - 1, MAX_WORKER_COUNT)


def _retain_freed_memory() -> None:
    """Free one large block. glibc then keeps twice that much free memory, and does not remap it for each ticker."""
    np.empty(LARGE_BLOCK_BYTES, np.uint8)


def _initialize_worker(parent_id: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    _retain_freed_memory()


def _prepare_worker(module_name: str) -> None:
    import_module(module_name)


def _start_workers(worker_count: int, module_name: str) -> tuple[Executor, list[Future[None]]]:
    """Return an executor, and for each worker a future of its import of `module_name`."""
    # A change of these variables replaces the workers.
    environment = {name: value for name, value in os.environ.items() if name.startswith("NEXTBAR_")}
    environment |= {"NEXTBAR_HOME": str(get_settings().home)} | _WORKER_VARIABLES
    executor = loky.get_reusable_executor(
        worker_count, timeout=IDLE_TIMEOUT_SECONDS, env=environment, initializer=_initialize_worker,
        initargs=(os.getpid(),),
    )  # fmt: skip
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # workers inherit it, and ignore Ctrl-C
    try:
        return executor, [executor.submit(_prepare_worker, module_name) for _ in range(worker_count)]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _share_with_workers(
    function: Callable[..., Any], argument_tuples: Iterable[Arguments], worker_count: int
) -> Iterator[Any]:
    """Yield the results of `map_in_processes`. If a worker dies, this process takes its items and all later ones."""
    executor, preparations = _start_workers(worker_count, function.__module__)
    import_module("scipy.linalg")  # it has its own BLAS, and the controller finds only loaded libraries
    # The last digits of an optimiser's result depend on the BLAS thread count, so it must equal that of the workers.
    run_locally = ThreadpoolController().wrap(limits=1, user_api="blas")(partial(capture_user_error, function))
    queue: deque[tuple[Future[Any], Arguments]] = deque()
    pending_futures: list[Future[Any]] = []

    def pop_result() -> Any:
        future, arguments = queue.popleft()
        return run_locally(*arguments) if isinstance(future.exception(), BrokenExecutor) else future.result()

    for arguments in argument_tuples:
        pending_futures, future = [future for future in pending_futures if not future.done()], None
        if len(pending_futures) < MAX_PENDING_PER_WORKER * sum(preparation.done() for preparation in preparations):
            with suppress(BrokenExecutor):
                pending_futures.append(future := executor.submit(capture_user_error, function, *arguments))
        if future is None:
            future = Future()
            future.set_result(run_locally(*arguments))
        queue.append((future, arguments))
        while queue and queue[0][0].done():
            yield pop_result()
    while queue:
        yield pop_result()


def map_in_processes[Result](
    function: Callable[..., Result], argument_tuples: Iterable[Arguments], worker_count: int
) -> Iterator[Result | UserError]:
    """Yield the result of `function`, or its UserError, for each of `argument_tuples` in order.

    This process takes every item for which none of the `worker_count` workers is free, so it never waits for one to
    start. A worker has nextbar's settings, but no Prefect run.
    """
    _retain_freed_memory()
    if worker_count:
        return _share_with_workers(function, argument_tuples, worker_count)
    return (capture_user_error(function, *arguments) for arguments in argument_tuples)


def raise_user_errors[Result](results: Iterable[Result | UserError]) -> Iterator[Result]:
    for result in results:
        if isinstance(result, UserError):
            raise result
        yield result
