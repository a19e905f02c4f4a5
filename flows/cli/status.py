"""`nextbar status`, which is read-only."""

from datetime import UTC, datetime

from tasks.forecasting.status import collect_user_errors, read_list_statuses
from tasks.notifying.outbox import read_outbox
from tasks.reporting.status import HomeStatus, RunStatus, UndeliveredMessage
from tasks.servers import addresses
from tasks.tracking.client import FAILED_TAG, has_tracking_store, search_all_runs

from ..scheduler import watch_list

MAX_LISTED_RUNS = 8


def _read_recent_runs() -> list[RunStatus]:
    statuses = []
    for run in search_all_runs("tags.`prefect.url` LIKE '%'", max_results=MAX_LISTED_RUNS):  # excludes child runs
        start_time = datetime.fromtimestamp(run.info.start_time / 1000, UTC).astimezone()
        failed_tickers = list(filter(None, run.data.tags.get(FAILED_TAG, "").split(",")))
        state = "INCOMPLETE" if failed_tickers and run.info.status == "FINISHED" else run.info.status
        statuses.append(RunStatus(f"{start_time:%Y-%m-%d %H:%M}", run.info.run_name, state, failed_tickers))
    return statuses


def read_status() -> HomeStatus:
    """Return the lists with their champions and live records, the recent runs, and the stale tickers."""
    error_messages: list[str] = []
    runs: list[RunStatus] = []
    list_statuses = read_list_statuses(error_messages)
    with collect_user_errors(error_messages):
        runs = _read_recent_runs() if has_tracking_store() else []
    with collect_user_errors(error_messages):
        watch_list.read_watch_list()  # raises if it is corrupt, which would prevent `up` from starting
    undelivered_messages: list[UndeliveredMessage] = []
    with collect_user_errors(error_messages):
        undelivered_messages = [
            UndeliveredMessage(
                f"{pending.created_at.astimezone():%Y-%m-%d %H:%M}", pending.message.title, pending.error
            )
            for pending in read_outbox().pending
        ]
    unique_errors = list(dict.fromkeys(error_messages))
    return HomeStatus(addresses.read_up_addresses(), list_statuses, runs, unique_errors, undelivered_messages)
