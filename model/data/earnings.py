"""Earnings dates, as columns of a ticker's bars and as a calendar for features.

An announcement before the close moves the price on the earnings day, and a later one on the next session. If its time
is unknown, the ticker's earlier announcements indicate which of the two days usually moves. If its date or
time is in doubt, both days are treated as the one that moves.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .bars import Array, Mask
from .exchanges import FUTURE_SESSION_COUNT
from .returns import compute_ewma_with_decay

SESSIONS_TO_EARNINGS = "next_report_in"  # sessions until the next earnings day; NaN if its date is unknown
EARNINGS_AFTER_CLOSE = "next_report_late"  # 1 if announced after that day's close, 0 if before, NaN if unknown
UNCERTAIN_TIMING = 0.5  # a value of EARNINGS_AFTER_CLOSE: the date or time is in doubt, so both sessions may move
MAX_SESSIONS_TO_EARNINGS = 75  # a more distant date implies that the one before it is missing
EVENT_HALF_LIFE = 4  # in announcements
PRIOR_RANGE_SURPRISE = 0.4  # log(true range / expected range), on both days, before a ticker's first announcement


def add_earnings_columns(
    bars: pd.DataFrame, announcements: pd.DataFrame, sessions: pd.Index | None = None
) -> pd.DataFrame:
    """Return `bars` with the columns SESSIONS_TO_EARNINGS and EARNINGS_AFTER_CLOSE.

    `announcements` has the columns `date` and `late`. Each date is assumed to be public from the previous announcement.
    `sessions` are the exchange's past and future sessions. By default, every weekday after the last bar is a session.
    """
    if sessions is None:
        sessions = pd.bdate_range(bars.index[-1], periods=FUTURE_SESSION_COUNT)
    days = bars.index.union(sessions)
    announcements = announcements.sort_values("date").drop_duplicates("date")
    earnings_indices = days.searchsorted(announcements["date"])
    # An announcement on a non-trading day precedes the next session's open.
    after_close_flags = announcements["late"].to_numpy(float)
    after_close_flags = np.where(
        announcements["date"].isin(days) | (after_close_flags == UNCERTAIN_TIMING), after_close_flags, 0
    )
    is_within_days = earnings_indices < len(days)
    earnings_indices = np.append(earnings_indices[is_within_days], np.inf)
    after_close_flags = np.append(after_close_flags[is_within_days], np.nan)
    bar_indices = days.searchsorted(bars.index)
    next_announcement_indices = earnings_indices.searchsorted(bar_indices, side="right")
    sessions_to_earnings = earnings_indices[next_announcement_indices] - bar_indices
    has_date = sessions_to_earnings <= MAX_SESSIONS_TO_EARNINGS
    columns = {
        SESSIONS_TO_EARNINGS: np.where(has_date, sessions_to_earnings, np.nan),
        EARNINGS_AFTER_CLOSE: np.where(has_date, after_close_flags[next_announcement_indices], np.nan),
    }
    return bars.assign(**columns)


def add_point_in_time_earnings(bars: pd.DataFrame, expected_dates: pd.Series, sessions: pd.Index) -> pd.DataFrame:
    """Return `bars` with the columns SESSIONS_TO_EARNINGS and EARNINGS_AFTER_CLOSE.

    `expected_dates` maps a day to the next earnings date as expected on that day. Each bar uses the latest entry.
    `sessions` include the future ones.
    """
    daily_expected_dates = expected_dates.dropna().groupby(level=0).last()
    earnings_dates = pd.DatetimeIndex(daily_expected_dates.reindex(bars.index, method="ffill"))
    days = bars.index.union(sessions[sessions > bars.index[-1]])
    sessions_to_earnings = days.searchsorted(earnings_dates.fillna(days[0])) - days.searchsorted(bars.index)
    has_date = (sessions_to_earnings > 0) & (sessions_to_earnings <= MAX_SESSIONS_TO_EARNINGS)
    is_on_non_trading_day = has_date & ~earnings_dates.isin(days)
    columns = {
        SESSIONS_TO_EARNINGS: np.where(has_date, sessions_to_earnings, np.nan),
        EARNINGS_AFTER_CLOSE: np.where(is_on_non_trading_day, 0, np.nan),
    }
    return bars.assign(**columns)


def _lag_one_day(values: np.ndarray, fill_value: float) -> np.ndarray:
    return np.append(fill_value, values[:-1]).astype(values.dtype)


@dataclass(frozen=True)
class EarningsCalendar:
    """Each array has one element per day, with the information that was available at its close."""

    sessions_to_earnings: Array
    after_close_flags: Array  # EARNINGS_AFTER_CLOSE, or on an earnings day, the flag of that day's announcement
    is_earnings_day: Mask
    is_day_after_earnings: Mask

    @classmethod
    def from_bars(cls, bars: pd.DataFrame) -> "EarningsCalendar":
        sessions_to_earnings, after_close_flags = (
            bars[name].to_numpy(float) if name in bars else np.full(len(bars), np.nan)
            for name in (SESSIONS_TO_EARNINGS, EARNINGS_AFTER_CLOSE)
        )
        is_earnings_day = _lag_one_day(sessions_to_earnings == 1, False)
        after_close_flags = np.where(is_earnings_day, _lag_one_day(after_close_flags, np.nan), after_close_flags)
        return cls(sessions_to_earnings, after_close_flags, is_earnings_day, _lag_one_day(is_earnings_day, False))

    @property
    def is_undated(self) -> Mask:
        """Whether a day has no next earnings date, and is not an earnings day."""
        return np.isnan(self.sessions_to_earnings) & ~self.is_earnings_day

    def compute_horizon_indicators(self, horizon: int | np.ndarray, days: slice = slice(None)) -> Array:
        """Return whether the next `horizon` sessions include an earnings day, and a day after one.

        The shape is (2, day), or (2, horizon, day) if `horizon` is a column of several.
        """
        includes_day_after = self.is_earnings_day[days] | (self.sessions_to_earnings[days] < horizon)
        return np.array([self.sessions_to_earnings[days] <= horizon, includes_day_after], float)

    @property
    def is_uncertain(self) -> Mask:
        """Whether the announcement that may move the next sessions has UNCERTAIN_TIMING."""
        return self.after_close_flags == UNCERTAIN_TIMING

    def compute_running_means(self, values: Array, prior_mean: float) -> Array:
        """Return the running mean of `values` on earnings days, and on the days after them, with shape (2, day).

        Both are `prior_mean` before the first announcement. An uncertain one may not have happened, and is skipped.
        """
        is_confirmed_day, daily_means = self.is_earnings_day & ~self.is_uncertain, []
        for is_event in (is_confirmed_day, _lag_one_day(is_confirmed_day, False)):
            event_values = np.append([prior_mean, prior_mean], values[is_event])
            event_means = compute_ewma_with_decay(event_values, 0.5 ** (1 / EVENT_HALF_LIFE))
            daily_means.append(event_means[1 + np.cumsum(is_event)])
        return np.array(daily_means)

    def compute_event_means(self, values: Array, prior_mean: float, covers_both_days: Mask | bool = False) -> Array:
        """Return the expected `values` on the next earnings day, and on the day after it, with shape (2, day).

        If the time of the announcement is unknown, they are the running means. Otherwise the larger mean, which then
        starts from twice `prior_mean`, is assigned to the day that will move, or with `covers_both_days` to the first.
        """
        running_means = self.compute_running_means(values, prior_mean)
        if (is_time_unknown := np.isnan(self.after_close_flags)).all():
            return running_means
        larger_mean = self.compute_running_means(values, 2 * prior_mean).max(axis=0)
        smaller_mean = self.compute_running_means(values, prior_mean / 4).min(axis=0)
        moves_day_after = (self.after_close_flags == 1) & ~np.asarray(covers_both_days)
        assigned_means = np.where(moves_day_after, [smaller_mean, larger_mean], [larger_mean, smaller_mean])
        return np.where(is_time_unknown, running_means, assigned_means)
