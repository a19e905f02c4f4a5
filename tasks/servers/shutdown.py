"""Immediate exit of a process whose servers have stopped."""

import os
import sys
import threading
import time
from typing import NoReturn

from . import addresses


def exit_immediately(message: str) -> NoReturn:
    """Print `message` and exit without flushing logs and states, which takes minutes. The next command recovers."""
    if sys.stderr.isatty():
        print("\x1b[?25h", file=sys.stderr)  # a progress bar hides the cursor
    try:
        print(f"Error: {message}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def exit_when_up_stops() -> None:
    """If this process uses the servers of a running `up`, start a thread that exits when they stop."""

    def exit_after_up_stops() -> None:
        while addresses.read_up_addresses():
            time.sleep(1)
        exit_immediately(
            "`nextbar up` has stopped its servers. Run this command again: an unfinished training resumes."
        )

    api_url = os.environ.get("PREFECT_API_URL", "")
    if addresses.uses_up_servers() or api_url.startswith(tuple(addresses.read_up_addresses().values())):
        threading.Thread(target=exit_after_up_stops, daemon=True).start()
