"""The result of a forecast run. The terminal output, the Prefect artifact and the page are all rendered from it."""

import math
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from model.evaluation.live_record import LiveRecord, TickerCoverage
from model.findings import Finding
from model.forecasters.forecast import RangeFactors, drop_masked_fields
from model.reporting import format_finding

from ..records.data_quality import DataCheck
from ..records.failures import Failure
from ..records.notices import Notice, OutdatedMember
from .failures import serialize_data_check
from .notices import serialize_notice
from .range_causes import RangeCause, find_range_cause

if TYPE_CHECKING:  # only a list with positions needs it, and a dataclass field's annotation resolves a lazy import
    from .daily_portfolio import DailyPortfolio

CHART_BAR_COUNT = 30
HISTORICAL_RETURN_COUNT = 250  # about a year


@dataclass(frozen=True)
class ServingModel:
    """The model that serves a forecast. The field names are JSON keys."""

    model: str  # its URI, or the name of the fallback baseline
    version: int | None = None
    serving: str | None = None  # the forecaster's label
    pinned: bool = False
    reason: str = ""  # the verdict at its training
    record: LiveRecord | None = None  # over all sessions
    recent: LiveRecord | None = None  # over the latest sessions

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"trouble": self.recent and self.recent.alert_cause}


@dataclass(frozen=True)
class CloseForecast:
    """A forecast of one close. The quantiles are NaN if the model gives only a point forecast."""

    session_date: date
    horizon: int
    q05: float  # q05 to q95 is the 90% range
    q95: float
    q01: float  # q01 to q99 is the 98% range
    q99: float
    point: float

    @property
    def has_range(self) -> bool:
        return not math.isnan(self.q05)

    @property
    def log_width(self) -> float:
        """The width of the 90% range, in log prices."""
        return math.log(self.q95 / self.q05)

    def find_miss_side(self, close: float) -> str:
        """Return "above" or "below" if `close` lies outside the 90% range, and otherwise ""."""
        return "above" if close > self.q95 else "below" if close < self.q05 else ""


def get_expected_returns(forecast: CloseForecast | None, close: float) -> tuple[float, float] | None:
    """Return the 90% range of `forecast` as returns from `close`, or None if there is none."""
    return (forecast.q05 / close - 1, forecast.q95 / close - 1) if forecast and forecast.has_range else None


@dataclass(frozen=True)
class PastOutcome:
    """A horizon-1 forecast as it was issued, and its outcome. All prices are on the scale of `previous_close`."""

    forecast: CloseForecast
    previous_close: float
    close: float  # may be NaN if `is_void`
    is_adjusted: bool  # whether `close` differs from the quoted close by a dividend or a split
    is_late: bool
    is_void: bool


@dataclass(frozen=True)
class TickerSummary:
    """One ticker's part of the daily report. Prices are on the scale of its last close, except in `past_outcomes`."""

    ticker: str
    bar_dates: list[date]  # the latest CHART_BAR_COUNT
    prices: np.ndarray  # (bar, field)
    last_return: float  # the simple return of the last close
    historical_log_width: float  # the width of the central 90% of the last year's daily log returns
    forecasts_by_horizon: dict[int, CloseForecast]
    past_forecasts_by_date: dict[date, CloseForecast]  # the horizon-1 forecasts that were made for `bar_dates`
    earnings_date: date | None  # only if it lies within the longest horizon
    is_earnings_date_estimated: bool
    is_earnings_date_unknown: bool
    range_factors: RangeFactors
    recent_range_ratio: float  # the mean true range of the latest bars, divided by that of the last year
    bar_count: int  # of its whole history
    is_close_only: bool
    is_last_forecast_void: bool  # whether the forecast for the last bar is void, and so not in `past_forecasts_by_date`
    is_late: bool  # whether the forecast was made after its session opened
    has_latest_bar: bool  # whether the last bar is of the last completed session
    has_session_closed: bool  # whether the session of `next_forecast` is over
    data_warnings: list[Finding]
    past_outcomes: list[PastOutcome] = field(default_factory=list)  # for `bar_dates`, in their order
    coverage: TickerCoverage | None = None
    dividend_fraction: float = 0.0  # of the previous quoted close, if the last bar is ex-dividend
    local_date: date | None = None  # on which the report is made

    @property
    def last_close(self) -> float:
        return float(self.prices[-1, -1])

    @property
    def quoted_return(self) -> float:
        """The simple return between the last two quoted closes. Unlike `last_return`, it excludes a dividend."""
        return (1 + self.last_return) * (1 - self.dividend_fraction) - 1

    @property
    def dividend_amount(self) -> float:
        return self.dividend_fraction * self.last_close / (1 + self.quoted_return)

    @property
    def next_forecast(self) -> CloseForecast:
        return self.forecasts_by_horizon[1]

    @property
    def has_earnings_in_next_session(self) -> bool:
        """Whether an earnings report is due by the close of the next session, which has not passed."""
        is_due = self.earnings_date is not None and self.earnings_date <= self.next_forecast.session_date
        return is_due and not self.has_session_closed

    @property
    def width_ratio(self) -> float:
        """The width of the next session's 90% range, divided by `historical_log_width`."""
        return self.next_forecast.log_width / self.historical_log_width if self.historical_log_width else math.nan

    @property
    def range_cause(self) -> RangeCause | None:
        """The main cause of the next session's range, if that is unusually wide or narrow."""
        return find_range_cause(
            self.width_ratio, self.range_factors, self.recent_range_ratio, self.bar_count < HISTORICAL_RETURN_COUNT
        )

    @property
    def last_bar_forecast(self) -> CloseForecast | None:
        """The forecast that was made for the last bar, or None if there is none with a range."""
        forecast = self.past_forecasts_by_date.get(self.bar_dates[-1])
        return forecast if forecast and forecast.has_range else None

    @property
    def normalized_return(self) -> float:
        """The last absolute log return, in half widths of its forecast range, or else of the historical range.

        A value above about 1 means that the close lay outside the range.
        """
        log_width = self.last_bar_forecast.log_width if self.last_bar_forecast else self.historical_log_width
        return 2 * abs(math.log1p(self.last_return)) / log_width if log_width else 0.0

    @property
    def is_outlier(self) -> bool:
        """Whether the last close lies outside its 98% range, or without one, whether `normalized_return` exceeds 2."""
        if (forecast := self.last_bar_forecast) and not math.isnan(forecast.q01):
            return not forecast.q01 <= self.last_close <= forecast.q99
        return self.normalized_return > 2

    @property
    def anomaly_score(self) -> float:
        """The sort key of the daily report, whose first ticker has the highest score."""
        width_ratio = 0 if math.isnan(self.width_ratio) else self.width_ratio
        return max(self.normalized_return, width_ratio) + 10 * (self.is_outlier or bool(self.data_warnings))


@dataclass(frozen=True)
class DailyReport:
    source: str
    rows: pd.DataFrame  # one for each ticker, horizon and field
    horizons: list[int]  # the requested horizons
    ticker_summaries: list[TickerSummary]  # all members of the list, by descending anomaly score
    serving_model: ServingModel | None
    checks: list[DataCheck]
    failures: list[Failure]
    notices: list[Notice]
    outdated_members: list[OutdatedMember] = field(default_factory=list)
    list_id: str | None = None
    list_name: str | None = None
    records_by_horizon: dict[int, LiveRecord] = field(default_factory=dict)  # the live records of horizons above 1
    portfolio: DailyPortfolio | None = None  # only for a list with positions
    page_path: Path | None = None
    page_url: str | None = None  # the page's artifact in MLflow
    run_url: str | None = None  # the MLflow run that recorded `rows` in the ledger

    @property
    def requested_rows(self) -> pd.DataFrame:
        return drop_masked_fields(self.rows[self.rows["horizon"].isin(self.horizons)]) if len(self.rows) else self.rows

    def select_run_tickers(self) -> DailyReport:
        """Return a copy that covers only the tickers that this run loaded."""
        run_tickers = {check.ticker for check in self.checks}
        summaries = [summary for summary in self.ticker_summaries if summary.ticker in run_tickers]
        return replace(self, ticker_summaries=summaries, outdated_members=[])

    def as_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "list": self.list_id,
            "page": self.page_path and str(self.page_path),
            "forecasts": self.requested_rows.drop(columns=["actual", "last_price"], errors="ignore").to_dict("records"),
            "models": [self.serving_model.as_dict()] if self.serving_model else [],
            "data": list(map(serialize_data_check, self.checks)),
            "doubts": {
                summary.ticker: list(map(format_finding, summary.data_warnings))
                for summary in self.select_run_tickers().ticker_summaries
                if summary.data_warnings
            },
            "causes": {
                summary.ticker: summary.range_cause
                for summary in self.select_run_tickers().ticker_summaries
                if summary.range_cause
            },
            "notes": list(map(serialize_notice, self.notices)),
            "portfolio": self.portfolio and self.portfolio.as_dict(),
        }
