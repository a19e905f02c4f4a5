"""The market inputs for a user's DataFrame, which names no exchange. A ticker's dates show whether it is a US one."""

import re

import numpy as np
import pandas as pd

from ..symbols import is_currency_or_future
from .bars import detect_close_only_days
from .trading_days import EVERY_DAY, infer_weekmask

US_SYMBOL_PATTERN = re.compile(r"[A-Z]{1,5}(-[A-Z])?")
MIN_COMPARED_DAY_COUNT = 250  # fewer may include no holiday that tells two exchanges apart
MIN_SHARED_DAY_FRACTION = 0.99


def _has_us_close_time(ticker: str | None, days: pd.DatetimeIndex, us_sessions: pd.DatetimeIndex) -> bool:
    """Return whether a ticker that traded on `days` closes with New York or, as crypto does, later on the same day."""
    if is_currency_or_future(ticker):
        return False
    if infer_weekmask(days) == EVERY_DAY:
        return True
    compared_days = days.union(us_sessions)
    compared_days = compared_days[
        compared_days.slice_indexer(max(days[0], us_sessions[0]), min(days[-1], us_sessions[-1]))
    ]
    min_day_count = 1 if US_SYMBOL_PATTERN.fullmatch((ticker or "").upper()) else MIN_COMPARED_DAY_COUNT
    is_shared = compared_days.isin(days) & compared_days.isin(us_sessions)
    return len(is_shared) >= min_day_count and bool(is_shared.mean() >= MIN_SHARED_DAY_FRACTION)


def infer_us_session_dates(ticker: str | None, bars: pd.DataFrame, us_sessions: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return the latest of `us_sessions` that had closed at the close of each of `bars`, or NaT if it is missing.

    A ticker is taken to close before New York unless its dates show otherwise, and so is one that has only closes. A
    single weekday without a session is taken for a holiday, unless it follows the last of `us_sessions`.
    """
    days, sessions = pd.DatetimeIndex(bars.index), us_sessions.to_numpy("M8[D]")
    is_lagged = detect_close_only_days(bars) | (not _has_us_close_time(ticker, days, us_sessions))
    weekdays = np.busday_offset(days.to_numpy("M8[D]") - is_lagged * np.timedelta64(1, "D"), 0, "backward")
    indices = sessions.searchsorted(weekdays, "right") - 1
    is_current = (indices >= 0) & (weekdays <= sessions[-1]) & (np.busday_count(sessions[indices], weekdays) <= 1)
    return us_sessions[indices].where(is_current)
