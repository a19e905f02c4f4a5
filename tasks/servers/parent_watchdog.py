"""`python -m tasks.servers.parent_watchdog MODULE ARGS…` runs a module until its parent ends, even by `kill -9`."""

import os
import runpy
import signal
import sys
import threading
import time

GRACE_SECONDS = 8


def _terminate_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os.killpg(0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_terminate_with_parent, daemon=True).start()
    sys.argv = sys.argv[1:]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
