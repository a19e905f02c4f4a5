"""Replay a year of daily forecasts, and print the disk usage.

python -m benchmarks.replay [SESSIONS] [CHECKOUT_OF_0.2.0]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from tasks.storage.environment import configure_process_environment
from tests.fake_yahoo import FakeYahooServer

if __name__ == "__main__":
    session_count = int(sys.argv[1]) if len(sys.argv) > 1 else 250
    release_directory = sys.argv[2] if len(sys.argv) > 2 else None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory, FakeYahooServer() as yahoo:
        home_directory = Path(temporary_directory, "home")
        os.environ.update(NEXTBAR_HOME=str(home_directory), NEXTBAR_YAHOO_URL=yahoo.url, NEXTBAR_RETRY_SECONDS="0")
        configure_process_environment(Path(temporary_directory), verbose=False)
        from tests.replay import replay_sessions

        start_time = time.perf_counter()
        ledger_rows = replay_sessions(yahoo, session_count, epoch_count=16, release_directory=release_directory)
        seconds = time.perf_counter() - start_time
        print(f"{len(ledger_rows):,} rows, {ledger_rows['actual'].count():,} scored, in {seconds:.0f} s")
        for entry in sorted(Path(os.environ["NEXTBAR_HOME"]).iterdir()):  # the replay moves the home
            byte_count = sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
            print(f"{byte_count / 1e6:7.1f} MB  {entry.name}")
