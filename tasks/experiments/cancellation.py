"""Cancellation of the trainings in worker threads. Signals reach only the main thread, which sets the event."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

cancel_event = threading.Event()
_local_cancel_event: ContextVar[threading.Event] = ContextVar("local_cancel_event", default=cancel_event)


class TrainingCancelled(BaseException):
    """Like KeyboardInterrupt, it is not an Exception, so the MLflow run ends as KILLED and not as FAILED."""


def raise_if_cancelled() -> None:
    if cancel_event.is_set() or _local_cancel_event.get().is_set():
        raise TrainingCancelled


@contextmanager
def train_in_background[Result](train: Callable[[], Result]) -> Iterator[Future[Result]]:
    """Run `train` in a thread during the block, and wait for it afterwards. If the block raises, cancel it first."""
    context, local_event = copy_context(), threading.Event()
    context.run(_local_cancel_event.set, local_event)
    with ThreadPoolExecutor(1, thread_name_prefix="training") as executor:
        try:
            future = executor.submit(context.run, train)
            yield future
            future.result()
        finally:
            local_event.set()
