"""The base class of sources. It checks each ticker's rows with the user's corrections, and caches the bars."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date

import pandas as pd

from model.data.checks import Corrections, SuspectedSplitError, clean_bars
from model.data.dividends import find_last_bar_dividend
from model.data.quoted_closes import select_quoted_closes
from model.data.trading_days import list_traded_days
from model.errors import UserError
from model.findings import Finding

from ..records.failures import TickerFailure, capture_user_error
from ..storage.settings import get_current_time
from . import cache, source_config
from .calendar import Calendar, infer_calendar_from_dates
from .market_data import MarketData, PriceHistory
from .names import Tickers, get_source_key, is_remote_source, is_updatable_source, parse_tickers

CachePredicate = Callable[[pd.DataFrame], bool]  # returns whether the cached bars cover the caller's needs


def _reject_cached_bars(bars: pd.DataFrame) -> bool:
    return False


class Source(ABC):
    name: str  # the value of --source
    default_tickers: tuple[str, ...] = ()  # if empty, the default is every ticker in the source

    @property
    def key(self) -> str:
        return get_source_key(self.name)

    @abstractmethod
    def _read_market_data(
        self, tickers: list[str], refresh: bool, is_cache_sufficient: CachePredicate
    ) -> MarketData: ...

    def load(
        self, tickers: Tickers = None, refresh: bool = False, is_cache_sufficient: CachePredicate = _reject_cached_bars
    ) -> MarketData:
        """Return the market data of `tickers`. A ticker that fails is recorded in `failures`, and the rest load.

        With `refresh`, the bars are fetched again regardless of the cache.
        """
        self._config = source_config.read_config(self.key)
        return self._read_market_data(
            parse_tickers(tickers) or list(self.default_tickers), refresh, is_cache_sufficient
        )

    def load_available_histories(self, tickers: list[str], require_current: bool) -> dict[str, PriceHistory]:
        """Return the histories of `tickers` that load or are cached. Ignore failures, as the user did not request them.

        Unless `require_current`, cached bars of any age are sufficient.
        """
        is_cache_sufficient = _reject_cached_bars if require_current else lambda bars: True
        histories = {}
        with suppress(UserError):
            histories = self._read_available_histories(tickers, is_cache_sufficient) if tickers else {}
        return {
            ticker: history
            for ticker in tickers
            if (history := histories.get(ticker) or self.read_cached_history(ticker))
        }

    def _read_available_histories(
        self, tickers: list[str], is_cache_sufficient: CachePredicate
    ) -> dict[str, PriceHistory]:
        return self.load(tickers, is_cache_sufficient=is_cache_sufficient).histories

    def read_cached_history(self, ticker: str) -> PriceHistory | None:
        return cache.read_history(self.key, ticker)

    def must_be_current(self, is_scheduled: bool) -> bool:
        """Return whether the bars must include the latest session. For a file, only if `is_scheduled`."""
        return is_remote_source(self.name) or (is_scheduled and is_updatable_source(self.name))

    def _load_tickers(self, tickers: Iterable[str], load_history: Callable[[str], PriceHistory]) -> MarketData:
        tickers = list(tickers)
        return self._collect_histories(tickers, (capture_user_error(load_history, ticker) for ticker in tickers))

    def _collect_histories(self, tickers: list[str], results: Iterable[PriceHistory | UserError]) -> MarketData:
        market = MarketData(self.name, self.key)
        for ticker, result in zip(tickers, results, strict=True):
            if isinstance(result, UserError):
                market.failures.append(TickerFailure(ticker, result))
            else:
                market.histories[ticker] = result
        return market

    def _build_history(
        self, ticker: str, raw_rows: pd.DataFrame, calendar: Calendar, cached_history: PriceHistory | None
    ) -> PriceHistory:
        cached_ratios = dict.fromkeys(cached_history.accepted_dates if cached_history else (), 1.0)
        ratios_by_date = cached_ratios | self._config.days.get(ticker, {})
        accepted_dates = frozenset(day for day, ratio in ratios_by_date.items() if ratio == 1)
        split_ratios = {day: ratio for day, ratio in ratios_by_date.items() if ratio != 1}
        trading_days = calendar.get_trading_days(raw_rows.index, get_current_time())
        corrections = Corrections(accepted_dates, split_ratios).accept_vix_moves(ticker, raw_rows.index)
        try:
            bars, findings = clean_bars(raw_rows, trading_days, corrections)
        except SuspectedSplitError as error:
            raise UserError(f"{error.cause} {self._format_split_remedy(ticker, error.ratios_by_date)}") from None
        last_bar_date = bars.index[-1].date()
        # Future dates are not cached, so that a mistyped date cannot apply to a later bar.
        past_accepted_dates = frozenset(day for day in accepted_dates if day <= last_bar_date)
        last_dividend = None if last_bar_date in split_ratios else find_last_bar_dividend(raw_rows, bars)
        return PriceHistory(
            ticker,
            bars,
            calendar,
            findings,
            past_accepted_dates,
            last_dividend=last_dividend,
            quoted_closes=select_quoted_closes(raw_rows, bars.index),
        )

    def _build_and_cache_history(
        self, ticker: str, raw_rows: pd.DataFrame, findings: Iterable[Finding] = ()
    ) -> PriceHistory:
        """Return the checked history of `raw_rows`, with a calendar inferred from their dates, and cache it.

        This serves the sources that are read in full on every run and do not name the exchange.
        """
        cached_history = self.read_cached_history(ticker)
        calendar = infer_calendar_from_dates(ticker, list_traded_days(raw_rows))
        history = self._build_history(ticker, raw_rows, calendar, cached_history)
        history.findings.extend(findings)
        cache.write_history_if_changed(self.key, history, cached_history)
        return history

    def _format_data_command(self, ticker: str) -> str:
        return shlex.join(["nextbar", "data", ticker, "--source", self.name])

    def _format_split_remedy(self, ticker: str, ratios_by_date: Mapping[date, float]) -> str:
        accept_options = " ".join(f"--accept {day}" for day in ratios_by_date)
        split_options = " ".join(f"--split {day}={ratio:g}" for day, ratio in ratios_by_date.items())
        command = self._format_data_command(ticker)
        return (
            f"If the move was real, run `{command} {accept_options}`. "
            f"If it was a split, run `{command} {split_options}`."
        )
