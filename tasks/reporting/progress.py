"""Log lines and progress bars, on standard error and in Prefect."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from .eta import EtaEstimator
from .formatting import format_duration
from .prefect_artifacts import escape_markdown

REFRESH_INTERVAL_SECONDS = 0.2
ARTIFACT_INTERVAL_SECONDS = 5
LOG_INTERVAL_SECONDS = 30  # if standard error is a file or a pipe, periodic log lines replace the bar

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_COLUMNS = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
_display = Progress(*_COLUMNS, console=console, transient=True, refresh_per_second=2)
_display_lock = threading.Lock()


def log_progress(message: str) -> None:
    """Write `message` to standard error and to the Prefect run's log."""
    console.print(message)
    log_to_prefect(message)


def log_to_prefect(message: str, level: int = logging.INFO, error: BaseException | None = None) -> None:
    """Write `message`, with the traceback of `error`, to the Prefect run's log. Outside a run, do nothing."""
    with suppress(MissingContextError):
        get_run_logger().log(level, "%s", message, exc_info=error)


class ProgressBar:
    """One training's progress, in the terminal and as a Prefect artifact."""

    def __init__(self, name: str, url: str, eta_estimator: EtaEstimator, row_id: TaskID) -> None:
        self.name, self.eta_estimator, self._row_id = name, eta_estimator, row_id
        self._link = f"[{escape_markdown(name)}]({url})"
        self._artifact_id: Any = create_progress_artifact(self._percent_complete, description=self._link)
        self._last_refresh_time = self._last_artifact_time = self._last_log_time = time.monotonic()

    @property
    def _percent_complete(self) -> int:
        return 100 * self.eta_estimator.completed_work // self.eta_estimator.total_work

    def format_remaining_time(self) -> str:
        return f"{format_duration(self.eta_estimator.estimate_remaining_seconds(time.monotonic()))} left"

    def record_step(self, work: int, status: str) -> None:
        timestamp = time.monotonic()
        self.eta_estimator.record_work(work, timestamp)
        if timestamp - self._last_refresh_time < REFRESH_INTERVAL_SECONDS:
            return
        self._last_refresh_time, status = timestamp, f"{status}, {self.format_remaining_time()}"
        _display.update(self._row_id, completed=self.eta_estimator.completed_work, status=status)
        if timestamp - self._last_artifact_time > ARTIFACT_INTERVAL_SECONDS:
            self._last_artifact_time, description = timestamp, f"{self._link}: {escape_markdown(status)}"
            update_progress_artifact(self._artifact_id, self._percent_complete, description=description)
        if timestamp - self._last_log_time > LOG_INTERVAL_SECONDS and not console.is_terminal:
            self._last_log_time = timestamp
            log_progress(f"{self.name}: {status}")

    def mark_complete(self) -> None:
        update_progress_artifact(self._artifact_id, 100, description=self._link)


@contextmanager
def show_progress_bar(name: str, url: str, eta_estimator: EtaEstimator) -> Iterator[ProgressBar]:
    """Yield a progress bar that links to `url`. Concurrent trainings each have a row in the terminal."""
    with _display_lock:
        row_id = _display.add_task(
            name, total=eta_estimator.total_work, completed=eta_estimator.completed_work, status=""
        )
        if console.is_terminal:
            _display.start()
    try:
        progress_bar = ProgressBar(name, url, eta_estimator, row_id)
        yield progress_bar
        progress_bar.mark_complete()
    finally:
        with _display_lock:
            _display.remove_task(row_id)
            if not _display.tasks and console.is_terminal:
                _display.stop()
