"""Synthetic daily reports, which need no model and no flow run."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from model.evaluation.live_record import LiveRecord, TickerCoverage
from model.forecasters.forecast import RangeFactors
from tasks.reporting.daily_report import CloseForecast, DailyReport, PastOutcome, ServingModel, TickerSummary

LAST_BAR_DATE = date(2024, 6, 27)
SESSION_DATES = list(pd.bdate_range(end=LAST_BAR_DATE, periods=30).date)
MODEL_URI = "models:/list-mine/3"


def build_close_forecast(previous_close, session_date, horizon=1):
    offsets = 0.02 * horizon**0.5 * np.array([-1, 1, -2, 2, 0])
    return CloseForecast(session_date, horizon, *previous_close * (1 + offsets))


def build_summary(ticker, previous_close=100.0, last_close=None, horizons=(1, 5, 20), **changes):
    """Return a summary whose closes equal `previous_close` until `last_close`, with daily ranges of 2% each way."""
    closes = [previous_close] * (len(SESSION_DATES) - 1) + [last_close or previous_close]
    past_forecasts = {day: build_close_forecast(previous_close, day) for day in SESSION_DATES}
    summary = TickerSummary(
        ticker=ticker,
        bar_dates=SESSION_DATES,
        prices=np.outer(closes, [1, 1.01, 0.99, 1]),
        last_return=closes[-1] / previous_close - 1,
        historical_log_width=0.04,
        forecasts_by_horizon={
            horizon: build_close_forecast(closes[-1], (LAST_BAR_DATE + pd.offsets.BDay(horizon)).date(), horizon)
            for horizon in horizons
        },
        past_forecasts_by_date=past_forecasts,
        earnings_date=None,
        is_earnings_date_estimated=False,
        is_earnings_date_unknown=False,
        range_factors=RangeFactors(),
        recent_range_ratio=1.0,
        bar_count=1000,
        is_close_only=False,
        is_last_forecast_void=False,
        is_late=False,
        has_latest_bar=True,
        has_session_closed=False,
        data_warnings=[],
        past_outcomes=[
            PastOutcome(forecast, previous_close, close, is_adjusted=False, is_late=False, is_void=False)
            for forecast, close in zip(past_forecasts.values(), closes, strict=True)
        ],
        coverage=TickerCoverage(date(2024, 1, 2), 111, 122),
        local_date=LAST_BAR_DATE,
    )
    return replace(summary, **changes)


def build_report(summaries, **changes):
    record = LiveRecord(60, 1.0, 1.0, 0.9, 0.5, 0.9, 54, 60)
    serving = ServingModel(MODEL_URI, 3, "lstm", False, "Its pinball loss is lower (p = 0.38).", record, record)
    return replace(DailyReport("yahoo", pd.DataFrame(), [1], summaries, serving, [], [], [], list_id="mine"), **changes)
