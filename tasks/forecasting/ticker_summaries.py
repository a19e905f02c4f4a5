"""Each ticker's summary in the daily report, built from its bars and its forecast rows."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from model.data.bars import CLOSE, detect_close_only_days, get_prices
from model.data.dividends import MIN_DIVIDEND_FRACTION
from model.data.returns import compute_log_returns, compute_true_range
from model.evaluation.live_record import TickerCoverage
from model.features.base import MIN_RANGE
from model.findings import select_data_warnings
from model.forecasters.forecast import FACTOR_COLUMNS, RangeFactors

from ..reporting.daily_report import CHART_BAR_COUNT, HISTORICAL_RETURN_COUNT, CloseForecast, PastOutcome, TickerSummary
from ..sources.market_data import PriceHistory
from ..sources.staleness import find_missing_session

RECENT_BAR_COUNT = 10
_PRICE_COLUMNS = ["q05", "q95", "q01", "q99", "forecast"]  # in the order of the fields of CloseForecast
_SUMMARY_COLUMNS = [
    "ticker",
    "as_of",
    "date",
    "horizon",
    "last_close",
    "actual",
    "late",
    "report",
    *FACTOR_COLUMNS,
    "void_reason",
    *_PRICE_COLUMNS,
]

Row = Mapping[str, Any]


def _build_close_forecast(row: Row, adjusted_close: float) -> CloseForecast:
    """Return the forecast in `row`, rescaled to `adjusted_close`, the current value of the close on its `as_of` day.

    That value differs from the `last_close` of `row` after a split or a dividend.
    """
    scale = adjusted_close / row["last_close"]
    prices = (row.get(column, np.nan) * scale for column in _PRICE_COLUMNS)
    return CloseForecast(row["date"].date(), row["horizon"], *prices)


def _build_past_outcomes(past_rows: list[Row], current_row: Row) -> list[PastOutcome]:
    """Return the outcomes of those `past_rows` that are scored or void, in ascending order of their sessions."""
    quoted_closes_by_date = {
        row["as_of"]: row["last_close"] for row in (*past_rows, current_row) if pd.isna(row.get("void_reason"))
    }
    return [
        PastOutcome(
            forecast=_build_close_forecast(row, row["last_close"]),
            previous_close=row["last_close"],
            close=row["actual"],
            is_adjusted=abs(row["actual"] / quoted_closes_by_date.get(row["date"], np.nan) - 1) > MIN_DIVIDEND_FRACTION,
            is_late=bool(row["late"]),
            is_void=pd.notna(row["void_reason"]),
        )
        for row in sorted(past_rows, key=lambda row: row["date"])
        if pd.notna(row["actual"]) or pd.notna(row["void_reason"])
    ]


def _build_ticker_summary(
    history: PriceHistory, current_rows: list[Row], past_rows: list[Row], coverage: TickerCoverage | None, now: datetime
) -> TickerSummary:
    recent_bars = history.bars.iloc[-HISTORICAL_RETURN_COUNT - 1 :]
    prices, bar_returns = get_prices(recent_bars), compute_log_returns(recent_bars)[1:]
    log_returns, true_ranges = bar_returns[:, CLOSE], np.maximum(compute_true_range(bar_returns), MIN_RANGE)
    as_of_slice = slice(-CHART_BAR_COUNT - 1, None)  # includes the `as_of` day of the first bar in the chart
    closes_by_date = dict(zip(recent_bars.index[as_of_slice], prices[as_of_slice, CLOSE], strict=True))
    past_forecasts = [
        _build_close_forecast(row, closes_by_date[row["as_of"]])
        for row in past_rows
        if row["as_of"] in closes_by_date and pd.isna(row["void_reason"])
    ]
    earnings_dates = [row["report"].date() for row in current_rows if pd.notna(row.get("report"))]
    next_earnings, next_session_date = history.next_earnings, min(row["date"] for row in current_rows)
    dividend, last_bar_date = history.last_dividend, recent_bars.index[-1].date()
    return TickerSummary(
        ticker=history.ticker,
        bar_dates=list(recent_bars.index[-CHART_BAR_COUNT:].date),
        prices=prices[-CHART_BAR_COUNT:],
        last_return=float(np.expm1(log_returns[-1])),
        historical_log_width=float(np.ptp(np.quantile(log_returns, [0.05, 0.95]))),
        forecasts_by_horizon={row["horizon"]: _build_close_forecast(row, prices[-1, CLOSE]) for row in current_rows},
        past_forecasts_by_date={forecast.session_date: forecast for forecast in past_forecasts},
        earnings_date=earnings_dates[0] if earnings_dates else None,
        is_earnings_date_estimated=bool(next_earnings and next_earnings.is_estimated),
        is_earnings_date_unknown=bool(next_earnings and not next_earnings.day),
        range_factors=RangeFactors(
            *np.nan_to_num([current_rows[0].get(name, 1.0) for name in FACTOR_COLUMNS], nan=1.0)
        ),
        recent_range_ratio=float(true_ranges[-RECENT_BAR_COUNT:].mean() / true_ranges.mean()),
        bar_count=len(history.bars),
        is_close_only=bool(detect_close_only_days(recent_bars)[-1]),
        is_last_forecast_void=any(
            row["date"] == recent_bars.index[-1] and pd.notna(row["void_reason"]) for row in past_rows
        ),
        is_late=bool(current_rows[0]["late"]),
        has_latest_bar=not find_missing_session(history.bars.index[-1], history.calendar, now),
        has_session_closed=now >= history.calendar.get_close_time(next_session_date),
        data_warnings=select_data_warnings(history.findings, history.bars.index),
        past_outcomes=_build_past_outcomes(past_rows, current_rows[0])[-CHART_BAR_COUNT:],
        coverage=coverage,
        dividend_fraction=dividend.fraction if dividend and dividend.ex_date == last_bar_date else 0.0,
        local_date=now.astimezone().date(),
    )


def _group_close_rows(rows: pd.DataFrame) -> dict[str, list[Row]]:
    """Return the `rows` whose field is the close, by ticker."""
    rows_by_ticker: dict[str, list[Row]] = {}
    if len(rows):
        for row in rows[rows["field"] == "close"].filter(_SUMMARY_COLUMNS).to_dict("records"):
            rows_by_ticker.setdefault(row["ticker"], []).append(row)
    return rows_by_ticker


def truncate_to_latest_forecasts(
    histories: Mapping[str, PriceHistory], ledger: pd.DataFrame
) -> dict[str, PriceHistory]:
    """Return those of `histories` that have a forecast in `ledger`, each up to the bar of its latest one."""
    if ledger.empty or not histories:
        return {}
    latest_dates = ledger[~ledger["is_frozen"]].groupby("ticker")["as_of"].max()
    return {
        ticker: replace(history, bars=history.bars.loc[: latest_dates[ticker]])
        for ticker, history in histories.items()
        if latest_dates.get(ticker) in history.bars.index[1:]
    }


def build_ticker_summaries(
    histories: Mapping[str, PriceHistory],
    rows: pd.DataFrame,
    ledger: pd.DataFrame,
    coverages_by_ticker: Mapping[str, TickerCoverage],
    now: datetime,
) -> list[TickerSummary]:
    """Return the summaries of `histories` by descending anomaly score, and those with old bars last.

    A ticker without new `rows` uses the forecast from its last bar in `ledger`, and is omitted if there is none.
    """
    if not histories:
        return []
    if len(ledger):
        chart_start_date = min(history.bars.index[-CHART_BAR_COUNT - 1 :][0] for history in histories.values())
        last_bar_dates = pd.Series({ticker: history.bars.index[-1] for ticker, history in histories.items()})
        is_current = ledger["as_of"] == last_bar_dates.reindex(ledger["ticker"]).to_numpy()
        is_in_chart = (ledger["as_of"] >= chart_start_date) & (ledger["horizon"] == 1)
        ledger = ledger[(is_current | is_in_chart) & ~ledger["is_frozen"]]
    new_rows_by_ticker, ledger_rows_by_ticker = _group_close_rows(rows), _group_close_rows(ledger)
    summaries = []
    for ticker, history in histories.items():
        last_bar_date, ledger_rows = history.bars.index[-1], ledger_rows_by_ticker.get(ticker, [])
        current_rows = new_rows_by_ticker.get(ticker) or [
            row for row in ledger_rows if row["as_of"] == last_bar_date and pd.isna(row["void_reason"])
        ]
        if current_rows:
            past_rows = [row for row in ledger_rows if row["horizon"] == 1 and row["as_of"] < last_bar_date]
            coverage = coverages_by_ticker.get(ticker)
            summaries.append(_build_ticker_summary(history, current_rows, past_rows, coverage, now))
    return sorted(summaries, key=lambda summary: (not summary.has_latest_bar, -summary.anomaly_score))
