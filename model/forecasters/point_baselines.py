"""The point-forecast baselines that a network is compared with."""

import numpy as np
import pandas as pd

from ..data.bars import Array, get_prices
from ..data.returns import compute_percent_returns
from ..data.targets import compute_target_bars, compute_target_returns
from ..data.windows import view_trailing_windows
from .forecast import Forecast, Parameters
from .forecaster import Baseline

LAG_COUNT = 5
MAX_INPUT_RETURN = 3.0  # +300%: a few outliers in volume would otherwise dominate the fit


def _predict_zero_return(parameters: Parameters, bars: pd.DataFrame, start_index: int, horizon: int) -> Forecast:
    return Forecast.from_points(bars, start_index, horizon, get_prices(bars)[start_index:])


def _predict_repeated_return(parameters: Parameters, bars: pd.DataFrame, start_index: int, horizon: int) -> Forecast:
    prices = get_prices(bars) * (1 + compute_percent_returns(bars)[:, :4])
    return Forecast.from_points(bars, start_index, horizon, prices[start_index:])


def _fit_constant_ratio(bars: pd.DataFrame, horizon: int) -> Parameters:
    ratios = np.exp(compute_target_returns(bars, horizon))
    return {"ratio": np.nanmean(ratios, axis=0) if np.isfinite(ratios).any() else np.ones(ratios.shape[1])}


def _predict_constant_ratio(parameters: Parameters, bars: pd.DataFrame, start_index: int, horizon: int) -> Forecast:
    prices = bars["close"].to_numpy()[start_index:, None] * parameters["ratio"]
    return Forecast.from_points(bars, start_index, horizon, prices)


def _build_lag_matrix(bars: pd.DataFrame, start_index: int) -> Array:
    """Return an intercept and the last LAG_COUNT days' returns, for each day of `bars[start_index:]`."""
    returns = np.minimum(compute_percent_returns(bars), MAX_INPUT_RETURN)
    windows = view_trailing_windows(returns, LAG_COUNT)[start_index:]
    return np.column_stack([np.ones(len(windows)), windows.reshape(len(windows), -1)])


def _fit_var(bars: pd.DataFrame, horizon: int) -> Parameters:
    targets = (compute_target_bars(bars, horizon) / get_prices(bars) - 1)[LAG_COUNT:]
    has_target = np.isfinite(targets).all(axis=1)
    return {"coefficients": np.linalg.lstsq(_build_lag_matrix(bars, LAG_COUNT)[has_target], targets[has_target])[0]}


def _predict_var(parameters: Parameters, bars: pd.DataFrame, start_index: int, horizon: int) -> Forecast:
    returns = _build_lag_matrix(bars, start_index) @ parameters["coefficients"]
    return Forecast.from_points(bars, start_index, horizon, get_prices(bars)[start_index:] * (1 + returns))


FORECASTERS = [
    Baseline(
        name="zero",
        title="zero return",
        description="each price stays as it is",
        loss="squared",
        predict=_predict_zero_return,
    ),
    Baseline(
        name="repeat",
        title="repeating the last return",
        description="each return happens again",
        loss="squared",
        predict=_predict_repeated_return,
    ),
    Baseline(
        name="constant",
        title="the last close times a constant",
        description="the last close times a fitted constant",
        loss="squared",
        fit=_fit_constant_ratio,
        predict=_predict_constant_ratio,
    ),
    Baseline(
        name="var",
        title="a linear VAR(5)",
        description="a linear model of the last five days' returns",
        loss="squared",
        fit=_fit_var,
        predict=_predict_var,
    ),
]
