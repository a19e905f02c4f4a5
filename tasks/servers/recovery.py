"""Recovery of the runs that `kill -9` or a power failure left unfinished.

Each flow run holds a lock and writes a marker file. A marker whose lock is free belongs to a process that has exited.
"""

import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from ..storage.frames import ARGUMENT_DIRECTORY
from ..storage.locks import create_lock, is_lock_held
from ..storage.settings import ensure_directory

RETENTION_DAYS = 30  # an unfinished run can resume for this long
RUN_LOCK_PATTERN = re.compile(r"run-\w+|[0-9a-f-]{36}")  # of one MLflow or Prefect run; the others are reused
CRASH_MESSAGE = "Its process exited without reporting a final state."


@contextmanager
def mark_flow_run_active() -> Iterator[None]:
    marker_path = ensure_directory("running") / str(flow_run.get_id())
    with create_lock(marker_path.name):
        marker_path.write_text(flow_run.get_flow_name() or "")
        try:
            yield
        finally:
            marker_path.unlink(missing_ok=True)


def is_flow_run_active(flow_run_id: UUID) -> bool:
    return is_lock_held(str(flow_run_id))


def close_flow_run(flow_run_id: UUID) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state = client.read_flow_run(flow_run_id).state
        if state and not state.is_final():
            client.set_flow_run_state(flow_run_id, Crashed(message=CRASH_MESSAGE), force=True)


def close_task_runs(flow_run_criteria: dict[str, object]) -> None:
    """Mark as crashed the unfinished task runs of the crashed or cancelled flow runs in `flow_run_criteria`."""
    stopped_filter = FlowRunFilter.model_validate(
        flow_run_criteria | {"state": {"type": {"any_": ["CRASHED", "CANCELLED"]}}}
    )
    unfinished_filter = TaskRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING", "PENDING", "SCHEDULED"]}}})
    with get_client(sync_client=True) as client:
        for task_run in client.read_task_runs(flow_run_filter=stopped_filter, task_run_filter=unfinished_filter):
            client.set_task_run_state(task_run.id, Crashed(message=CRASH_MESSAGE), force=True)


def close_abandoned_flow_runs(on_abandoned: Callable[[str, str], None]) -> None:
    """Mark as crashed each flow run whose process has exited, and call `on_abandoned` with its id and flow name."""
    for marker_path in ensure_directory("running").glob("*-*-*-*-*"):
        if not is_lock_held(marker_path.name) and marker_path.exists():
            close_flow_run(UUID(marker_path.name))
            close_task_runs({"id": {"any_": [marker_path.name]}})
            with suppress(FileNotFoundError):  # another process may have closed it meanwhile
                on_abandoned(marker_path.name, marker_path.read_text())
            marker_path.unlink(missing_ok=True)


def remove_expired_files() -> None:
    run_lock_paths = (
        path for path in ensure_directory("locks").glob("*.lock") if RUN_LOCK_PATTERN.fullmatch(path.stem)
    )
    for path in (*ensure_directory("checkpoints").iterdir(), *run_lock_paths):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > RETENTION_DAYS * 86400 and not is_lock_held(path.stem):
                path.unlink()
    for directory in ensure_directory().joinpath(*ARGUMENT_DIRECTORY).glob("*/"):
        with suppress(FileNotFoundError):
            if time.time() - directory.stat().st_mtime > RETENTION_DAYS * 86400:
                shutil.rmtree(directory)
