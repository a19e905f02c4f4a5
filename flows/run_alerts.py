"""Notifications of the forecast runs that end without a report."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect.runtime import flow_run

from model.errors import UserError
from tasks.notifications import notify_run_alert, ping_dead_mans_switch
from tasks.records.alerts import RunAlert, RunOutcome
from tasks.records.holdings import mask_account_numbers
from tasks.storage.digest import compute_digest
from tasks.storage.settings import get_current_time

from .arguments import is_served_run


@contextmanager
def notify_if_failed(list_name: str | None) -> Iterator[None]:
    """Report an error of the block, once a day for each reason. After a served run, ping the dead man's switch."""
    try:
        yield
    except Exception as error:
        now, outcome, reason = get_current_time(), RunOutcome.FAILED, str(error)
        if isinstance(error, TimeoutError):
            outcome, reason = RunOutcome.TIMED_OUT, "The next run resumes it."
        elif not isinstance(error, UserError):
            reason = mask_account_numbers(f"{type(error).__name__}: {error}")
        key = compute_digest(list_name, outcome, reason)
        notify_run_alert(RunAlert(outcome, reason, key, is_recurring=True), list_name, now)
        raise
    finally:
        if is_served_run():
            ping_dead_mans_switch()


def notify_crash(flow_run_id: UUID | str) -> None:
    """Report the crash of `flow_run_id`. Within a forecast, the message waits for its end, so as not to delay it."""
    reason = "Its process was killed, or the machine stopped."
    alert = RunAlert(RunOutcome.CRASHED, reason, str(flow_run_id), is_recurring=False)
    notify_run_alert(alert, None, get_current_time(), should_deliver=flow_run.get_flow_name() != "forecast")
