"""Bars with earnings moves, and the widths that the shipped weights forecast for them."""

from datetime import date

import numpy as np
import pandas as pd

from model.data.bars import CLOSE, FIELDS
from model.data.returns import compute_ewma
from model.features.base import compute_base_features
from model.forecasters import calibrated
from model.forecasters.forecaster import FittedForecaster
from model.recipe import CALIBRATED

WIDE_RATIO = 1.8  # of a session's interval width to the ordinary one


def add_earnings_moves(bars, moved_days, log_return=0.08):
    """Return `bars` with an overnight gap of `log_return`, in alternating directions, on each of `moved_days`."""
    bars = bars.copy()
    for index, day in enumerate(moved_days):
        bars.loc[day:, FIELDS] *= np.exp(log_return * (-1) ** index)
    return bars


def predict_close_quantiles(bars):
    """Return the close's quantiles as log returns, indexed by `as_of`."""
    weights = calibrated.NETWORK.load_pretrained_weights(CALIBRATED, date.max)
    forecast = FittedForecaster(calibrated.NETWORK, weights).predict(bars)
    return pd.DataFrame(np.log(forecast.quantiles[:, CLOSE] / forecast.last_close[:, None]), bars.index)


def compute_widths(bars):
    """Return the log width of the close's 90% interval, indexed by `as_of`."""
    quantiles = predict_close_quantiles(bars)
    return quantiles[7] - quantiles[1]


def list_wide_sessions(bars, start_date):
    """Return the sessions from `start_date` to the last of `bars` whose interval is far wider than without earnings."""
    ratios = (compute_widths(bars) / compute_widths(bars[[*FIELDS, "volume"]])).shift()[start_date:]
    return ratios.index[ratios > WIDE_RATIO].strftime("%Y-%m-%d").tolist()


def score_report_days(histories, timed_dates):
    """Return a row for each session of 2016 to 2019 that a report in `timed_dates` moves, as in earnings_timed.csv.

    `is_covered` is whether the close lay in its 90% interval. `is_volatile` is whether the ticker's recent true range
    was over a quarter above its long-term mean.
    """
    tables = []
    for ticker, reports in timed_dates.groupby("ticker"):
        bars = histories[ticker].bars
        quantiles, scale = predict_close_quantiles(bars).shift(), compute_base_features(bars).scale
        scores = {
            "is_covered": np.log(bars["close"]).diff().between(quantiles[1], quantiles[7]),
            "is_volatile": pd.Series(scale > 1.25 * compute_ewma(scale, 250), bars.index).shift(fill_value=False),
            "width": quantiles[7] - quantiles[1],
        }
        moved_indices = bars.index.searchsorted(reports["date"] + pd.to_timedelta(1 * (reports["time"] == "AMC"), "D"))
        tables.append(pd.DataFrame(scores).iloc[np.unique(moved_indices)].loc["2016":"2019"])
    return pd.concat(tables)


def serve_as_yahoo_hours(yahoo, timed_dates, after_close_hour):
    """Let the fake server `yahoo` list `timed_dates` at 8 AM, or at `after_close_hour`."""
    hours = np.where(timed_dates["time"] == "AMC", after_close_hour, "8 AM")
    zones = (timed_dates["date"] + pd.Timedelta(hours=12)).dt.tz_localize("America/New_York").dt.strftime("%Z")
    labels = timed_dates["date"].dt.strftime("%B %d, %Y at ") + hours + " " + zones
    yahoo.earnings_pages |= {
        ticker: list(ticker_labels) for ticker, ticker_labels in labels.groupby(timed_dates["ticker"])
    }
