"""Pipeline step of the daily forecast: notify the user. A failure here is logged, and never fails the run."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial

from model.errors import UserError

from .notifying.delivery import DeliveryError, deliver_pending_messages, send_ping
from .notifying.outbox import Outbox, edit_outbox
from .records.alerts import Alert, RunAlert, is_recurring
from .reporting.notification import build_message, format_alert_lines
from .reporting.progress import console, log_to_prefect
from .servers.task_options import run_with_retries, task
from .storage.digest import compute_digest
from .storage.settings import get_settings
lazy from .notifying.detection import list_alerts
lazy from .notifying.summary import format_summary_lines
lazy from .reporting.daily_report import DailyReport

RETRY_DELAY_FACTORS = (1, 3)  # multiples of NEXTBAR_RETRY_SECONDS


@contextmanager
def _log_errors(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the text of an unexpected one could have a URL
        message = f"{consequence} {error if isinstance(error, UserError) else type(error).__name__}"
        console.print(message)
        log_to_prefect(message, logging.WARNING)


def _run_delivery(name: str, deliver: Callable[[], None]) -> None:
    delays = [get_settings().retry_seconds * factor for factor in RETRY_DELAY_FACTORS]
    run_with_retries(name, deliver, DeliveryError, delays)


def _deliver_outbox() -> None:
    with _log_errors("A notification was not delivered, and will be sent with the next run."):
        _run_delivery("deliver_notifications", deliver_pending_messages)


def _is_summary_requested() -> bool:
    if (mode := get_settings().notify_on.strip().lower()) not in ("alerts", "always"):
        console.print(f"NEXTBAR_NOTIFY_ON is {mode!r}, which is neither alerts nor always. Only alerts are sent.")
    return mode == "always"


def _select_new_alerts(outbox: Outbox, scope: str, alerts: Sequence[Alert], now: datetime) -> list[Alert]:
    return [alert for alert in alerts if outbox.mark_reported(f"{scope} {alert.key}", now, is_recurring(alert))]


@task
def queue_notification(report: DailyReport, now: datetime) -> bool:
    """Store the summary of `report`, and queue a message of what is new in it. Return whether any is undelivered."""
    settings, list_id = get_settings(), report.list_id or ""
    with _log_errors("No notification was sent."), edit_outbox() as outbox:
        today = now.astimezone().date()
        day = max((check.last_bar_date for check in report.checks), default=today)
        alerts, summary_lines = list_alerts(report), format_summary_lines(report)
        create_message = partial(build_message, report.list_name, day if (today - day).days <= 1 else today)
        outbox.summaries.pop(list_id, None)
        outbox.summaries[list_id] = create_message([*format_alert_lines(alerts), *summary_lines], bool(alerts))
        if not settings.notify_url:
            return False
        new_alerts = _select_new_alerts(outbox, list_id, alerts, now)
        lines = format_alert_lines(new_alerts)
        summary_key = compute_digest(list_id, sorted((check.ticker, check.last_bar_date) for check in report.checks))
        if _is_summary_requested() and outbox.mark_reported(f"summary {summary_key}", now):
            lines += summary_lines
        if lines:
            outbox.add_message(create_message(lines, bool(new_alerts)), now)
        return bool(outbox.pending)
    return False


def notify_report(report: DailyReport, now: datetime) -> None:
    if queue_notification(report, now):
        _deliver_outbox()


def notify_run_alert(alert: RunAlert, list_name: str | None, now: datetime, should_deliver: bool = True) -> None:
    """Queue `alert`, unless it has been reported. The scheduler polls crashes, so a known one starts no delivery."""
    if not get_settings().notify_url:
        return
    with _log_errors("No notification was sent."):
        with edit_outbox() as outbox:
            if new_alerts := _select_new_alerts(outbox, "run", [alert], now):
                lines = format_alert_lines(new_alerts)
                outbox.add_message(build_message(list_name, now.astimezone().date(), lines, is_alert=True), now)
        if should_deliver and outbox.pending and (new_alerts or alert.is_recurring):
            _deliver_outbox()


def ping_dead_mans_switch() -> None:
    if url := get_settings().ping_url:
        with _log_errors("The dead man's switch was not pinged."):
            _run_delivery("ping", lambda: send_ping(url))
