"""Whether a ticker's bars include the last completed session. Every source and command uses this check."""

from dataclasses import replace
from datetime import datetime

import pandas as pd

from model.findings import FindingKind, create_findings

from ..records.data_quality import MissingSession
from .calendar import Calendar
from .market_data import PriceHistory

MAX_CLOSURE_DAYS = 5  # the maximum gap in the bars that is attributed to holidays missing from the calendar


def find_missing_session(last_bar_date: pd.Timestamp, calendar: Calendar, now: datetime) -> MissingSession | None:
    expected_date = calendar.get_last_completed_session(now)
    return MissingSession(last_bar_date.date(), expected_date.date()) if last_bar_date < expected_date else None


def mark_staleness(history: PriceHistory, now: datetime, may_assume_holidays: bool) -> PriceHistory:
    """Return `history`, with `staleness` set if it ends before the last completed session.

    With `may_assume_holidays`, a short gap on a calendar without holiday data sets `closed_until` instead.
    """
    last_bar_date = history.bars.index[-1]
    missing_session = find_missing_session(last_bar_date, history.calendar, now)
    if not missing_session or history.staleness or history.closed_until:
        return history
    expected_date = pd.Timestamp(missing_session.session_date)
    is_short_gap = (expected_date - last_bar_date).days <= MAX_CLOSURE_DAYS
    if may_assume_holidays and is_short_gap and not history.calendar.has_holiday_data(expected_date):
        return mark_market_closure(history, expected_date)
    return replace(history, staleness=missing_session)


def mark_market_closure(history: PriceHistory, end_date: pd.Timestamp) -> PriceHistory:
    """Return `history` with the sessions after its last bar, up to `end_date`, recorded as holidays."""
    closed_dates = history.calendar.list_sessions(history.bars.index[-1] + pd.Timedelta(days=1), end_date)
    closure_findings = create_findings(FindingKind.TAKEN_FOR_HOLIDAY, closed_dates)
    return replace(history, closed_until=end_date, findings=history.findings + closure_findings)
