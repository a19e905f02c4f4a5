"""Trading calendars: an exchange's sessions if the exchange is known, otherwise full days on a weekmask."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd

from model.data.exchanges import (
    CRYPTO_SUFFIXES,
    EXCHANGE_BY_SUFFIX,
    EXCHANGES,
    MIN_SCHEDULE_DATE,
    build_exchange_schedule,
    convert_to_utc,
    infer_exchange_from_symbol,
    matches_sessions,
)
from model.data.trading_days import EVERY_DAY, WEEKDAYS, TradingDays, infer_weekmask
from model.errors import UserError

from ..storage import parquet
from ..storage.settings import ensure_directory, get_current_time, get_settings

FEED_DELAY = pd.Timedelta(minutes=20)  # from the close until a delayed feed has the final bar
FULL_DAY_OPEN_OFFSET = pd.Timedelta(hours=2)  # from midnight to the nominal open of a market that never closes

# If a time zone has several exchanges, the first in EXCHANGES is the primary one.
_EXCHANGE_BY_TIMEZONE = {entry.split()[0]: exchange for exchange, entry in reversed(EXCHANGES.items())}
_EXCHANGE_BY_TIMEZONE["America/Chicago"] = "XNYS"
SCHEDULE_CACHE_VERSION = 2


@cache
def _load_exchange_schedule(exchange: str, end_year: int) -> pd.DataFrame:
    """Return the schedule of `exchange`, cached on disk because exchange-calendars takes 0.5 s to load and build it."""
    file_name = f"hours-{exchange}-{end_year}-{version('exchange-calendars')}-{SCHEDULE_CACHE_VERSION}.parquet"
    path = get_settings().home / "cache" / file_name
    with suppress(*parquet.READ_ERRORS):
        return parquet.read_table(path, 1)[0]
    schedule = build_exchange_schedule(exchange, end_year)
    with suppress(OSError, UserError):  # the home directory may be read-only
        ensure_directory("cache")
        parquet.write_table(path, schedule, 1, {})
    return schedule


@cache
def _build_full_day_schedule(weekmask: str, timezone: str, end_year: int) -> pd.DataFrame:
    dates = pd.date_range(MIN_SCHEDULE_DATE, f"{end_year}-12-31")
    dates = dates[np.is_busday(dates.to_numpy("M8[D]"), weekmask=weekmask)]
    open_times = convert_to_utc(dates + FULL_DAY_OPEN_OFFSET, timezone)
    close_times = convert_to_utc(dates + pd.Timedelta(days=1), timezone)
    return pd.DataFrame({"open": open_times, "close": close_times}, dates).assign(holidays_known=weekmask == EVERY_DAY)


@dataclass(frozen=True)
class Calendar:
    name: str  # an exchange such as XNYS, or a weekmask such as "Mon Tue Wed Thu Fri"
    timezone: str

    @classmethod
    def from_exchange(cls, exchange: str) -> Calendar:
        return cls(exchange, EXCHANGES[exchange].split()[0])

    @property
    def is_exchange(self) -> bool:
        return self.name in EXCHANGES

    @property
    def exchange_name(self) -> str:
        """The value of the forecast's parameter `exchange` that selects the tickers of this calendar."""
        return self.name if self.is_exchange else f"{self.name} {self.timezone}"

    def has_holiday_data(self, session_date: pd.Timestamp) -> bool:
        return bool(self.schedule.at[session_date, "holidays_known"])

    @property
    def schedule(self) -> pd.DataFrame:
        """The UTC `open` and `close` of every session until the end of next year, indexed by local date."""
        end_year = get_current_time().year + 1
        if self.is_exchange:
            return _load_exchange_schedule(self.name, end_year)
        return _build_full_day_schedule(self.name, self.timezone, end_year)

    def list_sessions(self, start_date: pd.Timestamp, end_date: pd.Timestamp) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(self.schedule.loc[start_date:end_date].index)

    def get_session_after(self, day: pd.Timestamp, session_count: int = 1) -> pd.Series:
        """Return the row of `schedule` that is `session_count` sessions after `day`. Its name is the session's date."""
        schedule = self.schedule
        return schedule.iloc[schedule.index.searchsorted(day, side="right") + session_count - 1]

    def get_close_time(self, day: pd.Timestamp) -> pd.Timestamp:
        """Return the close of the last session on or before `day`."""
        return self.schedule["close"].asof(max(day, self.schedule.index[0]))

    def get_close_times(self, dates: pd.Index | pd.Series, assume_earliest: bool = False) -> pd.DatetimeIndex:
        """Return the UTC close of each of `dates`. A date without a session closes at its end.

        With `assume_earliest`, such a date closes at its start, as does every date of a market with unknown hours.
        """
        dates = pd.DatetimeIndex(dates).as_unit("us")
        if assume_earliest and not self.is_exchange and self.name != EVERY_DAY:
            return self._get_start_times(dates)
        close_times = pd.DatetimeIndex(self.schedule["close"].reindex(dates))
        if close_times.hasnans:
            end_times = convert_to_utc(dates + pd.Timedelta(days=1), self.timezone)
            default_times = self._get_start_times(dates) if assume_earliest else end_times
            close_times = close_times.where(close_times.notna(), default_times)
        return close_times.as_unit("us")

    def _get_start_times(self, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
        return dates.tz_localize(self.timezone, ambiguous=True, nonexistent="shift_forward").tz_convert("UTC")

    def get_trading_days(self, dates: pd.Index, now: datetime) -> TradingDays:
        """Return the calendar data that `clean_bars` needs to check bars on `dates` at the time `now`."""
        schedule = self.schedule.loc[dates.min() : dates.max()]
        is_non_trading_day = (dates >= MIN_SCHEDULE_DATE) & ~dates.isin(schedule.index)
        confirmed_sessions = pd.DatetimeIndex(schedule.index[schedule["holidays_known"].to_numpy()])
        return TradingDays(
            confirmed_sessions, pd.DatetimeIndex(dates[is_non_trading_day]), self.get_first_unfinished_day(now)
        )

    def get_last_completed_session(self, now: datetime) -> pd.Timestamp:
        """Return the date of the latest session whose bar is final at `now`."""
        schedule = self.schedule
        return schedule.index[schedule["close"].searchsorted(now - FEED_DELAY, side="right") - 1]

    def get_first_unfinished_day(self, now: datetime) -> pd.Timestamp:
        """Return the date on and after which no bar can be final at `now`."""
        local_date = pd.Timestamp(now).tz_convert(self.timezone).tz_localize(None).normalize()
        last_session = self.get_last_completed_session(now)
        # A special session on a day off is taken to end at the time of the last regular one.
        if now - FEED_DELAY >= self.get_close_time(last_session) + (local_date - last_session) and self.is_exchange:
            local_date += pd.Timedelta(days=1)
        return min(self.get_session_after(last_session).name, max(local_date, last_session + pd.Timedelta(days=1)))

    def build_cron_expression(self) -> str:
        """Return a cron expression, in the calendar's time zone, for one hour after the regular close."""
        run_times = (self.schedule["close"].iloc[-250:] + pd.Timedelta(hours=1)).dt.tz_convert(self.timezone)
        weekdays = ",".join(str(weekday) for weekday in sorted(set((run_times.dt.day_of_week + 1) % 7)))
        regular_time = run_times.dt.time.mode()[0]
        return f"{regular_time.minute} {regular_time.hour} * * {weekdays}"


NYSE_CALENDAR = Calendar.from_exchange("XNYS")


def infer_calendar_from_symbol(symbol: str) -> Calendar:
    """Return the calendar that the form of `symbol` implies, by default XNYS."""
    if exchange := infer_exchange_from_symbol(symbol):
        return Calendar.from_exchange(exchange)
    if symbol.endswith(CRYPTO_SUFFIXES):
        return Calendar(EVERY_DAY, "UTC")
    return Calendar(WEEKDAYS, "Europe/London" if symbol.endswith("=X") else "America/New_York")


def infer_calendar_from_yahoo_metadata(
    symbol: str, instrument_type: str, timezone: str, dates: pd.DatetimeIndex
) -> Calendar:
    if instrument_type == "CRYPTOCURRENCY":
        return Calendar(EVERY_DAY, timezone)
    suffix = symbol.rpartition(".")[2]
    exchange = EXCHANGE_BY_SUFFIX.get(suffix) if "." in symbol else _EXCHANGE_BY_TIMEZONE.get(timezone)
    if exchange and instrument_type not in ("CURRENCY", "FUTURE"):
        return Calendar.from_exchange(exchange)
    return Calendar(infer_weekmask(dates), timezone)


def infer_calendar_from_dates(symbol: str, dates: pd.DatetimeIndex) -> Calendar:
    """Return the exchange calendar of `symbol` if the recent `dates` are its sessions, else a weekmask calendar."""
    candidate = infer_calendar_from_symbol(symbol)
    if candidate.is_exchange and matches_sessions(dates, candidate.schedule.index):
        return candidate
    return Calendar(infer_weekmask(dates), "UTC")
