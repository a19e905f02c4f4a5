"""Synthetic portfolios, and a predictor that knows their true distribution."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from model.data.bars import FIELDS
from model.forecasters.forecast import LEVELS, Forecast
from model.risk.estimation import estimate_factor_risk, forecast_factors
from model.risk.portfolio import Position

VOLATILITY = 0.01
DATES = pd.bdate_range("2015-01-01", periods=1500, name="date").as_unit("us")


def generate_shocks(seed, day_count=DATES.size):
    return np.random.default_rng(seed).normal(size=day_count)


def create_position(ticker, shocks, value=1000.0, dates=DATES, **fields):
    """Return a position whose log returns are VOLATILITY times `shocks`, on the last of `dates`."""
    closes = pd.Series(100 * np.exp(VOLATILITY * np.cumsum(shocks)), dates[-len(shocks) :])
    return Position(ticker, pd.DataFrame(dict.fromkeys(FIELDS, closes)), value, value / closes.iloc[-1], **fields)


def predict_normal(ticker, bars, start_index, horizons):
    shape = len(bars) - start_index, len(FIELDS), len(LEVELS)
    return [
        Forecast.from_log_returns(bars, start_index, h, np.broadcast_to(VOLATILITY * h**0.5 * ndtri(LEVELS), shape))
        for h in horizons
    ]


def estimate_latest_risk(portfolio, horizon=1, predict=predict_normal):
    return estimate_factor_risk(forecast_factors(portfolio, predict, [horizon]), portfolio.values, [horizon], 1)[0]


def compute_var_95(portfolio, horizon=1):
    return estimate_latest_risk(portfolio, horizon).var[0, 0]
