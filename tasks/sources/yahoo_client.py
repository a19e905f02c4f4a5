"""Downloads through yfinance, with failures classified as retryable or permanent."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import peewee
import yfinance as yf
from curl_cffi import requests
from yfinance.exceptions import YFException, YFRateLimitError, YFTickerMissingError

from model.currencies import normalize_currency
from model.data.frames import split_by_ticker
from model.errors import UserError

from ..reporting.progress import log_to_prefect
from ..storage.settings import ensure_directory, get_settings
from .intraday_cache import IntradayCache
from .yahoo_errors import YahooRateLimitError, YahooUnreachableError

TIMEOUT_SECONDS = 20.0
MISSING_TICKER_STATUS_CODES = (200, 400, 404, 422)  # any other status code is a failure on Yahoo's side
REPAIR_LOG_RETURN_THRESHOLD = 0.01  # a log return that the repair changes by more than this is reported
# yfinance raises the last four when it parses a malformed response.
RESPONSE_ERRORS = (YFException, OSError, ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class YahooDownload:
    rows: pd.DataFrame
    repaired_dates: pd.Index  # the dates whose return yfinance's repair changed
    instrument_type: str
    timezone: str
    last_trade_time: pd.Timestamp | None
    quote_currency: str | None  # normalized; the unit of `quote_price`, and usually of `rows`
    quote_price: float | None  # of the last trade


class YahooSession(requests.Session):
    """An HTTP session that records status codes, which yfinance hides.

    It also caches daily charts, so that one response serves the calls with and without repair.
    """

    def __init__(self, base_url_override: str | None) -> None:
        super().__init__(impersonate="chrome")
        self.base_url_override = base_url_override
        self.chart_status_code = 200  # of the latest chart response
        self.last_status_code = 200
        self.intraday_cache: IntradayCache | None = None  # None outside a repair
        self.response_cache: dict[str, Any] | None = None  # full histories by URL, or None outside a download

    def request(self, method: Any, url: str, *args: Any, **kwargs: Any) -> Any:
        url_parts, query = urlsplit(url), kwargs.get("params") or {}
        if self.base_url_override:  # yfinance has several hard-coded hosts, so each request's URL is rewritten
            url = f"{self.base_url_override}{url_parts.path or '/'}?{url_parts.query}".rstrip("?")
        response_cache = self.response_cache if query.get("interval") == "1d" and "events" in query else None
        intraday_cache = self.intraday_cache if query.get("interval", "1d") != "1d" else None
        if intraday_cache and (stored_response := intraday_cache.get_response(query)):
            return stored_response
        response = (response_cache or {}).get(url) or super().request(method, url, *args, **kwargs)
        self.last_status_code = response.status_code
        if intraday_cache:
            intraday_cache.add_response(query, response)
        if "/chart/" in url_parts.path:
            self.chart_status_code = response.status_code
        if response_cache is not None and response.status_code == 200:
            response_cache[url] = response
        return response


_get_session = cache(YahooSession)


@contextmanager
def open_yahoo_ticker(symbol: str) -> Iterator[yf.Ticker]:
    """Yield the Ticker of `symbol`, with yfinance set to raise its errors and to cache in the home directory."""
    session = _get_session(get_settings().yahoo_url)
    cache_directory = ensure_directory("cache", "yfinance")
    logger = logging.getLogger("yfinance")
    was_logger_disabled, logger.disabled = logger.disabled, not get_settings().verbose
    was_hiding_exceptions, yf.config.debug.hide_exceptions = yf.config.debug.hide_exceptions, False
    yf.set_tz_cache_location(str(cache_directory))
    yf.data.YfData.cache_get.cache_clear()  # yfinance caches error responses, and has no public API to clear them
    session.chart_status_code, session.response_cache = 200, {}
    try:
        with warnings.catch_warnings(action="ignore"):
            yield yf.Ticker(symbol, session=session)
    except YFRateLimitError:
        raise YahooRateLimitError from None
    except peewee.PeeweeException:
        shutil.rmtree(cache_directory, ignore_errors=True)
        raise YahooUnreachableError("yfinance's cache was corrupt, and has been cleared") from None
    except RESPONSE_ERRORS as error:
        status_code = session.chart_status_code
        if isinstance(error, YFTickerMissingError) and status_code in MISSING_TICKER_STATUS_CODES:
            raise UserError(f"Yahoo has no prices for {symbol}. Check the symbol on finance.yahoo.com.") from None
        raise YahooUnreachableError(type(error).__name__ if status_code == 200 else f"HTTP {status_code}") from None
    finally:
        session.response_cache = session.intraday_cache = None
        yf.config.debug.hide_exceptions = was_hiding_exceptions
        logger.disabled = was_logger_disabled


def _fetch_daily_rows(ticker: yf.Ticker, repair: bool) -> pd.DataFrame:
    frame = ticker.history(
        period="max", interval="1d", auto_adjust=False, back_adjust=False, actions=True, prepost=False,
        repair=repair, keepna=True, rounding=False, timeout=TIMEOUT_SECONDS,
    )  # fmt: skip
    if frame.empty:
        raise UserError(f"Yahoo's response for {ticker.ticker} is empty. Try again later.")
    return split_by_ticker(frame)[None]


def _find_repaired_dates(raw_rows: pd.DataFrame, repaired_rows: pd.DataFrame) -> pd.Index:
    """Return the dates on which `repaired_rows` change a return of `raw_rows`, or fill in a missing close."""
    repaired_close = repaired_rows["adj_close"].where(repaired_rows["adj_close"] > 0)
    raw_close = raw_rows["adj_close"].where(raw_rows["adj_close"] > 0)
    raw_close = raw_close.groupby(level=0).first().reindex(repaired_close.index)
    return_changes = np.log(repaired_close / raw_close).dropna().diff().abs()
    filled_dates = repaired_close.index[raw_close.isna() & repaired_close.notna()]
    return return_changes.index[return_changes > REPAIR_LOG_RETURN_THRESHOLD].union(filled_dates)


def download_history(symbol: str) -> YahooDownload:
    """Return the full history of `symbol`. A split or dividend changes all earlier bars, and it takes one request."""
    with open_yahoo_ticker(symbol) as ticker:
        raw_rows = _fetch_daily_rows(ticker, repair=False)
        metadata = ticker.get_history_metadata()
        instrument_type, timezone, last_trade_time = (
            metadata.get(key) for key in ("instrumentType", "exchangeTimezoneName", "regularMarketTime")
        )
        # The repair converts pence to pounds and back, and leaves the metadata's currency changed if it fails.
        quote_currency, quote_price = (
            normalize_currency(str(metadata.get("currency"))),
            metadata.get("regularMarketPrice"),
        )
        yf.config.debug.hide_exceptions = True  # the repair requests intraday bars, and can proceed without them
        intraday_cache = _get_session(get_settings().yahoo_url).intraday_cache = IntradayCache(symbol)
        try:
            rows = _fetch_daily_rows(ticker, repair=True)
            intraday_cache.save()
        except (*RESPONSE_ERRORS, UserError):
            rows = raw_rows
    if isinstance(last_trade_time, int):
        last_trade_time = pd.Timestamp(last_trade_time, unit="s", tz="UTC")
    quote_price = quote_price if isinstance(quote_price, int | float) and quote_price > 0 else None
    repaired_dates = _find_repaired_dates(raw_rows, rows)
    return YahooDownload(rows, repaired_dates, instrument_type, timezone, last_trade_time, quote_currency, quote_price)


def fetch_earnings_timestamps(symbol: str) -> list[pd.Timestamp]:
    """Return the past and upcoming earnings times of `symbol` in New York time, or none if the page has no such table.

    A consent page has none either. Raise YahooUnreachableError if the request fails.
    """
    with open_yahoo_ticker(symbol) as ticker:
        earnings_table = None
        try:
            earnings_table = ticker.get_earnings_dates(limit=100)
        except YFRateLimitError, OSError:
            raise
        except Exception:  # yfinance scrapes the page, and the exception types of its failures are unpredictable
            log_to_prefect(f"Yahoo's earnings page of {symbol} has an unknown layout.", logging.WARNING)
        if (status_code := _get_session(get_settings().yahoo_url).last_status_code) >= 500:
            raise YahooUnreachableError(f"HTTP {status_code}")
        return [] if earnings_table is None else list(earnings_table.index.dropna())


def fetch_next_earnings_dates(symbol: str) -> tuple[date, date, bool] | None:
    """Return the first and last possible day of the next earnings of `symbol`, and whether they are an estimate.

    Return None on failure. This endpoint has kept working while the earnings page was broken.
    """
    with suppress(Exception), open_yahoo_ticker(symbol) as ticker:
        days = ticker.calendar["Earnings Date"]
        return min(days), max(days), bool(min(days) < max(days) or ticker.calendar.get("Is Earnings Date Estimate"))
    return None
