"""Inter-process file locks. The operating system releases a lock when its holder exits, so no lock is ever stale."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from model.errors import UserError

from .settings import ensure_directory, get_settings


def create_lock(name: str) -> FileLock:
    return FileLock(ensure_directory("locks") / f"{name}.lock")


@contextmanager
def acquire_exclusive_lock(name: str, error_message: str) -> Iterator[None]:
    """Hold the lock `name` for the block, or raise UserError with `error_message` if another process holds it.

    The short timeout is longer than another process's `is_lock_held` check.
    """
    try:
        acquired_lock = create_lock(name).acquire(timeout=0.5)
    except Timeout:
        raise UserError(error_message) from None
    with acquired_lock:
        yield


def is_lock_held(name: str) -> bool:
    """Return whether the lock `name` is held. The check takes a shared lock, so concurrent checks do not conflict."""
    try:
        with (get_settings().home / "locks" / f"{name}.lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError, NotADirectoryError:
        return False
    except BlockingIOError:
        return True
    return False
