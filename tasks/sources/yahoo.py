"""Yahoo as a source: when the cache is sufficient, and when a download may replace it."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from model.currencies import infer_price_unit
from model.data.bars import CLOSE, FIELDS
from model.data.returns import compute_log_returns
from model.data.trading_days import list_traded_days
from model.errors import UserError
from model.findings import FindingKind, create_findings
from model.reporting import format_dates
from model.symbols import VIX_NAMES

from ..records.data_quality import FailedRefresh
from ..records.failures import detach_error
from ..storage.digest import compute_digest
from ..storage.locks import create_lock
from ..storage.settings import get_current_time, get_settings
from . import cache
from .calendar import infer_calendar_from_yahoo_metadata
from .files.formats import SUPPORTED_SUFFIXES
from .market_data import MarketData, PriceHistory
from .names import YAHOO, is_yahoo_symbol
from .source import CachePredicate, Source
from .staleness import MAX_CLOSURE_DAYS, mark_market_closure, mark_staleness
from .yahoo_errors import YahooRateLimitError, YahooUnreachableError
lazy from ..servers.task_options import run_with_retries
lazy from . import yahoo_client  # a current cache never needs yfinance, which is slow to import

RETRY_DELAY_FACTORS = (1, 3, 9)  # multiples of NEXTBAR_RETRY_SECONDS
MAX_CONSECUTIVE_FAILURES = 3  # after this many tickers without a response, the remaining tickers fail immediately
# A bar may still change for this long after the close, as in the closing auctions of Sydney and Shanghai.
PROVISIONAL_PERIOD = pd.Timedelta(hours=1)
MAX_HOLIDAY_DAYS = 14  # in a year whose holidays are unknown; the Lunar New Year closes exchanges for up to 12 days
MAX_WITHDRAWN_BAR_COUNT = 5
MAX_LOG_RETURN_INCREASE = 0.15  # of a day's absolute log return, from the cache to a download


def _check_against_cache(new_history: PriceHistory, raw_rows: pd.DataFrame, cached_history: PriceHistory) -> None:
    """Raise UserError if `new_history`, built from `raw_rows`, loses bars or a split adjustment of `cached_history`.

    Up to MAX_WITHDRAWN_BAR_COUNT missing bars are accepted, and added to the findings of `new_history`.
    """
    remedy = "If Yahoo is right, replace the cached bars with the data command's --refresh."
    withdrawn_dates = cached_history.bars.index.difference(raw_rows.dropna(subset=FIELDS).index)
    if len(withdrawn_dates) > MAX_WITHDRAWN_BAR_COUNT:
        raise UserError(
            f"Yahoo's response lacks {len(withdrawn_dates)} bars that the cache has "
            f"({format_dates(withdrawn_dates.date)}). {remedy}"
        )
    # A jump that only the download has is a lost adjustment. A jump that only the cache has was corrected by Yahoo.
    common_dates = new_history.bars.index.intersection(cached_history.bars.index)
    if len(common_dates) and new_history.ticker not in VIX_NAMES:
        new_abs_returns, cached_abs_returns = (
            np.abs(compute_log_returns(history.bars.loc[common_dates])[:, CLOSE])
            for history in (new_history, cached_history)
        )
        is_new_jump = new_abs_returns - cached_abs_returns > MAX_LOG_RETURN_INCREASE
        if jump_dates := [day for day in common_dates[is_new_jump].date if day not in new_history.accepted_dates]:
            raise UserError(f"Yahoo's response has lost a split adjustment ({format_dates(jump_dates)}). {remedy}")
    new_history.findings.extend(create_findings(FindingKind.WITHDRAWN, withdrawn_dates))


def _mark_unscheduled_closure(history: PriceHistory, last_trade_time: pd.Timestamp | None) -> PriceHistory:
    """Return `history`, marked as closed if its calendar expects a later session that `last_trade_time` precedes."""
    last_bar_date = history.bars.index[-1]
    expected_date = history.calendar.get_last_completed_session(get_current_time())
    has_no_later_trade = (
        last_trade_time is not None and last_trade_time < history.calendar.get_session_after(last_bar_date)["open"]
    )
    gap_days = (expected_date - last_bar_date).days
    may_be_holiday = history.calendar.is_exchange and not history.calendar.has_holiday_data(expected_date)
    max_gap_days = MAX_HOLIDAY_DAYS if may_be_holiday else MAX_CLOSURE_DAYS
    if has_no_later_trade and last_bar_date < expected_date and gap_days <= max_gap_days:
        return mark_market_closure(history, expected_date)
    return history


def _infer_currency(download: yahoo_client.YahooDownload, bars: pd.DataFrame) -> str | None:
    """Return the unit of the checked `bars` of `download`. Yahoo's bars can be in pounds while it quotes pence."""
    if download.quote_currency and download.quote_price:
        return infer_price_unit(download.quote_currency, download.quote_price, bars["close"].iloc[-1])
    return download.quote_currency


class YahooSource(Source):
    """A source that downloads tickers sequentially, so that the retry delay of one ticker throttles all requests."""

    name = YAHOO
    default_tickers = ("GOOG",)

    def __init__(self, is_optional: bool = False) -> None:
        """With `is_optional`, the run can proceed without the bars: the first failed request is also the last."""
        self._retry_delay_factors = () if is_optional else RETRY_DELAY_FACTORS
        self._max_failure_count = 1 if is_optional else MAX_CONSECUTIVE_FAILURES

    def _read_market_data(self, tickers: list[str], refresh: bool, is_cache_sufficient: CachePredicate) -> MarketData:
        self._fatal_error: YahooUnreachableError | None = None  # if set, further downloads raise it without a request
        self._consecutive_failure_count = 0
        return self._load_tickers(tickers, lambda ticker: self._load_history(ticker, refresh, is_cache_sufficient))

    def _format_data_command(self, ticker: str) -> str:
        return shlex.join(["nextbar", "data", ticker])

    def _load_history(self, ticker: str, refresh: bool, is_cache_sufficient: CachePredicate) -> PriceHistory:
        if not is_yahoo_symbol(ticker) or ticker.lower().endswith(SUPPORTED_SUFFIXES):
            raise UserError(
                "This is not a Yahoo symbol. They look like GOOG, BRK-B, ^GSPC or 7203.T. For a file, use --source."
            )
        with create_lock(f"bars-{compute_digest(ticker)}"):
            cached_history = self.read_cached_history(ticker)
            if cached_history and not refresh:
                expected_date = cached_history.calendar.get_last_completed_session(get_current_time())
                is_current = cached_history.bars.index[-1] >= expected_date
                if (is_current and not cached_history.is_provisional) or is_cache_sufficient(cached_history.bars):
                    return cached_history
            try:
                return self._fetch_history(ticker, cached_history, compare_with_cache=not refresh)
            except UserError as error:
                if not cached_history:
                    raise
                staleness = FailedRefresh(cached_history.bars.index[-1].date(), detach_error(error))
                return replace(cached_history, staleness=staleness)

    def _fetch_history(
        self, ticker: str, cached_history: PriceHistory | None, compare_with_cache: bool
    ) -> PriceHistory:
        download = self._download_with_retries(ticker)
        traded_days = list_traded_days(download.rows)
        calendar = infer_calendar_from_yahoo_metadata(ticker, download.instrument_type, download.timezone, traded_days)
        history = self._build_history(ticker, download.rows, calendar, cached_history)
        history.findings.extend(create_findings(FindingKind.REPAIRED, download.repaired_dates))
        if cached_history and compare_with_cache:
            _check_against_cache(history, download.rows, cached_history)
        is_provisional = get_current_time() < calendar.get_close_time(history.bars.index[-1]) + PROVISIONAL_PERIOD
        currency = _infer_currency(download, history.bars)
        history = replace(
            history, is_provisional=is_provisional, instrument_type=download.instrument_type, currency=currency
        )
        cache.write_history_if_changed(self.key, history, cached_history)
        history = _mark_unscheduled_closure(history, download.last_trade_time)
        return mark_staleness(history, get_current_time(), may_assume_holidays=True)

    def _download_with_retries(self, ticker: str) -> yahoo_client.YahooDownload:
        if self._fatal_error:
            raise self._fatal_error
        retry_delays = [get_settings().retry_seconds * factor for factor in self._retry_delay_factors]
        try:
            download = run_with_retries(
                f"download {ticker}", lambda: yahoo_client.download_history(ticker), YahooUnreachableError, retry_delays
            )
        except YahooUnreachableError as error:
            self._consecutive_failure_count += 1
            if isinstance(error, YahooRateLimitError) or self._consecutive_failure_count >= self._max_failure_count:
                self._fatal_error = error
            raise
        self._consecutive_failure_count = 0
        return download
