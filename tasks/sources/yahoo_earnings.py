"""Yahoo's earnings dates and their cache. Its pages often break, which must never fail a forecast."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from operator import attrgetter
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from model.errors import UserError

from ..storage.atomic_write import read_record, write_record
from ..storage.settings import get_current_time, get_settings
from . import cache
from .calendar import Calendar
from .earnings import MAX_DUPLICATE_INTERVAL, EarningsDate, create_earnings_date
from .market_data import PriceHistory
from .yahoo_errors import YahooRateLimitError, YahooUnreachableError
lazy from ..servers.task_options import run_with_retries
lazy from . import yahoo_client  # slow to import, and most daily runs send no request

FORMAT_VERSION = 2  # version 1 takes Yahoo's hours literally, so its entries count as expired
CACHE_TTL = timedelta(days=7)
NEAR_EARNINGS_CACHE_TTL = timedelta(hours=20)  # applies if earnings are due within NEAR_EARNINGS_WINDOW
NEAR_EARNINGS_WINDOW = timedelta(days=10)
MAX_RESCHEDULE_INTERVAL = timedelta(days=45)  # a company does not announce twice within this interval
ESTIMATE_MARGIN = timedelta(days=4)  # from an estimate to the session after it, across a long weekend
QUARTER_DAYS = 91
# Yahoo gives whole hours, and in winter an hour too early, so a time this close to the close may be after it.
MAX_HOUR_ERROR = pd.Timedelta(hours=2)
USUAL_TIMING_COUNT = 4  # the past announcements that show whether a ticker usually announces after the close
RETRY_DELAY_FACTORS = (1, 3)  # multiples of NEXTBAR_RETRY_SECONDS
MAX_CONSECUTIVE_FAILURES = 3  # after this many tickers without a response, the remaining tickers are not requested


class EarningsCacheEntry(BaseModel):
    format: int = FORMAT_VERSION
    at: datetime | None = None  # when the earnings page was last read
    reports: list[EarningsDate] = []


def _get_cache_path(ticker: str) -> Path:
    return cache.get_cache_path("yahoo", ticker).with_suffix(".earnings.json")


def _read_cache_entry(ticker: str) -> EarningsCacheEntry:
    with suppress(UserError):
        return read_record(_get_cache_path(ticker), EarningsCacheEntry, "") or EarningsCacheEntry()
    return EarningsCacheEntry()


def _is_expired(cache_entry: EarningsCacheEntry) -> bool:
    if cache_entry.at is None or cache_entry.format < FORMAT_VERSION:
        return True
    window_start, window_end = (
        cache_entry.at.date() - timedelta(days=1),
        get_current_time().date() + NEAR_EARNINGS_WINDOW,
    )
    is_near_earnings = any(
        earnings_date.day <= window_end and (earnings_date.last_day or earnings_date.day) >= window_start
        for earnings_date in cache_entry.reports
    )
    ttl = NEAR_EARNINGS_CACHE_TTL if is_near_earnings else CACHE_TTL
    return not timedelta(0) <= get_current_time() - cache_entry.at < ttl


def has_earnings(history: PriceHistory) -> bool:
    """Return whether `history` is of a company. For bars that an earlier release cached, the symbol decides."""
    if history.instrument_type:
        return history.instrument_type == "EQUITY"
    return not history.ticker.startswith("^") and not history.ticker.endswith(("=X", "=F", "-USD", "-EUR"))


def _parse_timestamp(timestamp: pd.Timestamp, calendar: Calendar) -> EarningsDate:
    """Return the EarningsDate of `timestamp`, which is in New York time. Midnight there or in UTC means no time."""
    for zoned_timestamp in (timestamp, timestamp.tz_convert("UTC")):
        if not zoned_timestamp.hour:
            return EarningsDate(day=zoned_timestamp.date())
    earnings_date = create_earnings_date(timestamp, timestamp, calendar)
    is_near_close = calendar.get_close_time(pd.Timestamp(earnings_date.day)) - timestamp <= MAX_HOUR_ERROR
    return earnings_date.model_copy(update={"is_time_uncertain": earnings_date.late is False and is_near_close})


def _is_pending(earnings_date: EarningsDate, today: date) -> bool:
    """Return whether `earnings_date` may still move a session after `today`."""
    return (earnings_date.last_day or earnings_date.day) + ESTIMATE_MARGIN * earnings_date.estimated >= today


def _merge_dates(cache_entry: EarningsCacheEntry, fetched_dates: list[EarningsDate]) -> list[EarningsDate]:
    """Return `fetched_dates`, and those of `cache_entry` that they have not rescheduled.

    Only a date that is new to the cache reschedules one by weeks, and never one that was confirmed and had passed.
    """
    merged_dates, cached_days = list(fetched_dates), {cached_date.day for cached_date in cache_entry.reports}
    for cached_date in cache_entry.reports:
        is_final = cache_entry.at and cached_date.day < cache_entry.at.date() and not cached_date.estimated
        is_rescheduled = any(
            abs(cached_date.day - fetched_date.day)
            <= (MAX_DUPLICATE_INTERVAL if is_final or fetched_date.day in cached_days else MAX_RESCHEDULE_INTERVAL)
            for fetched_date in fetched_dates
        )
        if not is_rescheduled:
            merged_dates.append(cached_date)
    return sorted(merged_dates, key=attrgetter("day"))


def _refresh_cache_entry(cache_entry: EarningsCacheEntry, history: PriceHistory) -> EarningsCacheEntry | None:
    """Return `cache_entry` with Yahoo's dates for the ticker of `history`, or None if neither endpoint gives any.

    Without the earnings page, the entry stays expired. The calendar has only the next date, and flags an estimate.
    """
    ticker, timestamps = history.ticker, None
    delays = [get_settings().retry_seconds * factor for factor in RETRY_DELAY_FACTORS]
    try:
        timestamps = run_with_retries(
            f"download earnings {ticker}",
            lambda: yahoo_client.fetch_earnings_timestamps(ticker),
            YahooUnreachableError,
            delays,
        )
    except YahooRateLimitError:
        return None
    except YahooUnreachableError:
        pass
    fetched_dates = [_parse_timestamp(timestamp, history.calendar) for timestamp in timestamps or []]
    if next_dates := yahoo_client.fetch_next_earnings_dates(ticker):
        first_day, last_day, is_estimated = next_dates
        same_day_dates = (
            known_date for known_date in fetched_dates or cache_entry.reports if known_date.day == first_day
        )
        next_date = next(same_day_dates, EarningsDate(day=first_day))
        fetched_dates = [fetched_date for fetched_date in fetched_dates if fetched_date is not next_date]
        fetched_dates.append(next_date.model_copy(update={"estimated": is_estimated, "last_day": last_day}))
    else:  # only the calendar can confirm an estimate
        today = get_current_time().date()
        estimates = {
            cached.day: cached for cached in cache_entry.reports if cached.estimated and _is_pending(cached, today)
        }
        fetched_dates = [estimates.get(fetched_date.day, fetched_date) for fetched_date in fetched_dates]
    if not fetched_dates:
        return None
    reports = _merge_dates(cache_entry, fetched_dates)
    return (
        EarningsCacheEntry(at=get_current_time(), reports=reports)
        if timestamps
        else cache_entry.model_copy(update={"reports": reports})
    )


def _drop_spurious_dates(earnings_dates: list[EarningsDate], last_bar_date: date) -> list[EarningsDate]:
    """Return `earnings_dates` without each past one that is weeks from another which fits the quarters better."""
    kept_dates: list[EarningsDate] = []

    def count_days_off_quarter(earnings_date: EarningsDate) -> int:
        day_count = (earnings_date.day - kept_dates[-2].day).days if len(kept_dates) > 1 else 0
        return min(day_count % QUARTER_DAYS, -day_count % QUARTER_DAYS)

    for earnings_date in earnings_dates:
        if kept_dates and MAX_DUPLICATE_INTERVAL < earnings_date.day - kept_dates[-1].day <= MAX_RESCHEDULE_INTERVAL:
            spurious_date = max(kept_dates[-1], earnings_date, key=count_days_off_quarter)
            if not _is_pending(spurious_date, last_bar_date):
                kept_dates[-1] = earnings_date if spurious_date is kept_dates[-1] else kept_dates[-1]
                continue
        kept_dates.append(earnings_date)
    return kept_dates


def _flag_uncertain_times(earnings_dates: list[EarningsDate], last_bar_date: date) -> list[EarningsDate]:
    """Return `earnings_dates` with an upcoming time marked as uncertain if half of the latest past ones differ.

    A past uncertain time becomes unknown, so that the announcement still shows which session the ticker moves in.
    """
    past_dates = [
        earnings_date.model_copy(update={"late": None, "is_time_uncertain": False})
        if earnings_date.is_time_uncertain
        else earnings_date
        for earnings_date in earnings_dates
        if earnings_date.day < last_bar_date
    ]
    past_flags = [past_date.late for past_date in past_dates[-USUAL_TIMING_COUNT:] if past_date.late is not None]
    upcoming_dates = []
    for earnings_date in earnings_dates[len(past_dates) :]:
        is_unusual = earnings_date.late is not None and 2 * past_flags.count(not earnings_date.late) >= max(
            len(past_flags), 1
        )
        upcoming_dates.append(
            earnings_date.model_copy(update={"is_time_uncertain": True}) if is_unusual else earnings_date
        )
    return past_dates + upcoming_dates


def load_dates_from_yahoo(histories: Mapping[str, PriceHistory], allow_download: bool) -> dict[str, list[EarningsDate]]:
    """Return the cached earnings dates by ticker. With `allow_download`, first refresh missing and expired entries."""
    dates_by_ticker, consecutive_failure_count = {}, 0
    for history in filter(has_earnings, histories.values()):
        cache_entry, last_bar_date = _read_cache_entry(history.ticker), history.bars.index[-1].date()
        can_download = allow_download and consecutive_failure_count < MAX_CONSECUTIVE_FAILURES
        if can_download and not history.staleness and _is_expired(cache_entry):
            refreshed_entry = _refresh_cache_entry(cache_entry, history)
            consecutive_failure_count = 0 if refreshed_entry else consecutive_failure_count + 1
            if refreshed_entry:
                write_record(_get_cache_path(history.ticker), cache_entry := refreshed_entry)
        dates_by_ticker[history.ticker] = _flag_uncertain_times(
            _drop_spurious_dates(cache_entry.reports, last_bar_date), last_bar_date
        )
    return dates_by_ticker
