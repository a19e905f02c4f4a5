"""The result of loading a source: each ticker's checked bars, and the failures of the other tickers."""

from dataclasses import dataclass, field, replace
from datetime import date

import pandas as pd

from model.data.bars import detect_close_only_days
from model.data.dividends import Dividend
from model.errors import UserError
from model.findings import Finding

from ..records.data_quality import DataCheck, Staleness
from ..records.failures import CovariateFailure, TickerFailure
from ..records.notices import SkippedTicker
from .calendar import Calendar


@dataclass(frozen=True)
class NextEarnings:
    day: date | None  # None if the lookup returned no upcoming date
    is_estimated: bool = False
    first_day: date | None = None  # the earliest day on which it may be, which precedes an estimated `day`
    previous_day: date | None = None  # only if `day` is None

    def get_day_within(self, end_date: date) -> date | None:
        """Return `day` if the announcement may come on or before `end_date`, and otherwise None."""
        return self.day if self.first_day and self.first_day <= end_date else None


@dataclass(frozen=True)
class PriceHistory:
    """One ticker's checked and adjusted bars."""

    ticker: str
    bars: pd.DataFrame
    calendar: Calendar
    findings: list[Finding] = field(default_factory=list)
    accepted_dates: frozenset[date] = frozenset()  # suspected splits that the user has accepted as genuine moves
    is_provisional: bool = False  # the last bar was fetched so soon after the close that it may still change
    staleness: Staleness | None = None  # the reason that the bars end before the expected session
    closed_until: pd.Timestamp | None = None  # the last date of a market closure that follows the last bar
    next_earnings: NextEarnings | None = None
    instrument_type: str | None = None  # Yahoo's, such as EQUITY or ETF
    currency: str | None = None  # the unit of `bars`, such as USD or GBp, if the source states it
    last_dividend: Dividend | None = None  # only if the last bar that was loaded is ex-dividend
    quoted_closes: pd.Series | None = None  # before the adjustment; None if the cache has only the adjusted ones

    def build_data_check(self) -> DataCheck:
        start_date, end_date = self.bars.index[[0, -1]].date
        is_close_only = bool(detect_close_only_days(self.bars)[-1])
        return DataCheck(
            self.ticker,
            start_date,
            end_date,
            len(self.bars),
            self.calendar.name,
            self.findings,
            self.staleness,
            is_close_only,
        )


@dataclass(frozen=True, eq=False)
class MarketInputs:
    """The state of SPY and the VIX, for a run that expects it."""

    origin: str  # "yahoo", a path, or the name of the source that holds both
    state: pd.DataFrame | None = None  # by US session; None if it did not load
    first_bar_date: pd.Timestamp | None = None  # on which the warm-up of `state` starts
    error: UserError | None = None  # why `state` did not load, or was not refreshed
    bars_by_ticker: dict[str, pd.DataFrame] = field(default_factory=dict)  # from which `state` is computed


@dataclass(frozen=True)
class MarketData:
    source_name: str  # the source's name
    source_key: str
    histories: dict[str, PriceHistory] = field(default_factory=dict)
    failures: list[TickerFailure] = field(default_factory=list)
    skipped: list[SkippedTicker] = field(default_factory=list)
    covariate_failures: list[CovariateFailure] = field(default_factory=list)
    file_ticker: str | None = None  # the ticker that was assigned to a source that is one file without a ticker column
    # The unchecked rows of SPY and the VIX that the source has read, by name, even if they were not requested.
    market_rows: dict[str, list[pd.DataFrame]] = field(default_factory=dict)
    market_inputs: MarketInputs | None = None  # None until they are joined, and if none are expected

    @property
    def failed_tickers(self) -> list[str]:
        return list(dict.fromkeys(failure.ticker for failure in self.failures))

    @property
    def tickers(self) -> list[str]:
        """All requested tickers, including those that did not load."""
        return sorted({*self.histories, *self.failed_tickers})

    @property
    def bars_by_ticker(self) -> dict[str, pd.DataFrame]:
        return {ticker: self.histories[ticker].bars for ticker in sorted(self.histories)}

    @property
    def quoted_closes_by_ticker(self) -> dict[str, pd.Series]:
        return {
            ticker: history.quoted_closes
            for ticker, history in self.histories.items()
            if history.quoted_closes is not None
        }

    def fail_skipped_tickers(self) -> MarketData:
        """Return a copy in which the skipped tickers are failures."""
        failures = [TickerFailure(notice.ticker, notice.cause) for notice in self.skipped]
        return replace(self, failures=self.failures + failures, skipped=[])

    def build_data_checks(self) -> list[DataCheck]:
        return [history.build_data_check() for history in self.histories.values()]
