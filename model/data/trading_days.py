"""The part of a ticker's trading calendar that the checks require, and its inference from rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .bars import get_prices
from .close_only import detect_close_only_runs, fill_close_only_rows
from .defects import detect_filler_rows

DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
WEEKDAYS, EVERY_DAY = " ".join(DAY_NAMES[:5]), " ".join(DAY_NAMES)
WEEKMASK_LOOKBACK_DAYS = 250


@dataclass(frozen=True)
class TradingDays:
    """A day that is in neither index may or may not be a session."""

    sessions: pd.DatetimeIndex = field(default_factory=lambda: pd.DatetimeIndex([]))
    non_trading_days: pd.DatetimeIndex = field(default_factory=lambda: pd.DatetimeIndex([]))
    first_unfinished_day: pd.Timestamp | None = None


def list_traded_days(raw_rows: pd.DataFrame) -> pd.DatetimeIndex:
    """Return the sorted dates of `raw_rows`, excluding rows that only fill a non-trading day."""
    raw_rows = fill_close_only_rows(raw_rows.sort_index(kind="stable"))
    prices = get_prices(raw_rows)
    volume = raw_rows["volume"].to_numpy(np.float64) if "volume" in raw_rows else np.zeros(len(raw_rows))
    is_filler = detect_filler_rows(prices, volume, detect_close_only_runs(raw_rows)) | np.isnan(prices).all(axis=1)
    # A money market fund repeats its price on most days.
    days = raw_rows.index if is_filler.mean() > 0.5 else raw_rows.index[~is_filler]
    return pd.DatetimeIndex(days).unique().sort_values()


def infer_weekmask(days: pd.DatetimeIndex) -> str:
    """Return the weekmask of the latest `days`. It is WEEKDAYS unless they regularly include a Saturday or Sunday."""
    recent_days = days[-WEEKMASK_LOOKBACK_DAYS:]
    frequencies = np.bincount(recent_days.day_of_week, minlength=7) / max(len(recent_days), 20)
    if frequencies[5:].max() < 0.1:
        return WEEKDAYS
    return " ".join(name for name, frequency in zip(DAY_NAMES, frequencies, strict=True) if frequency >= 0.05)


def infer_trading_days(raw_rows: pd.DataFrame) -> TradingDays:
    """Return the non-trading days that the weekmask of `raw_rows` implies, without an exchange calendar."""
    weekmask = infer_weekmask(list_traded_days(raw_rows))
    is_trading_day = np.is_busday(raw_rows.index.to_numpy("M8[D]"), weekmask=weekmask)
    return TradingDays(non_trading_days=pd.DatetimeIndex(raw_rows.index[~is_trading_day]))
