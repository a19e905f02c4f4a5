"""The risk factors of a portfolio, which are its positions' prices and its exchange rates, and their forecasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, Array, Mask, add_symbol_columns
from ..data.memoization import reuse_results
from ..distribution import QuantileDistribution
from ..errors import UserError
from ..forecasters.forecast import LEVELS, Forecast, get_level_slice
from .portfolio import Portfolio

# Returns a ticker's forecasts from each day of `bars[start_index:]`. Its arguments are (ticker, bars, start_index,
# horizons).
Predictor = Callable[[str, pd.DataFrame, int, Sequence[int]], Sequence[Forecast]]

WARM_UP_BAR_COUNT = 20  # a forecast from fewer bars is not used
MAX_RESIDUAL = 4.0  # in scales; one jump must not determine a correlation
MIN_SCALE = 1e-9
MEDIAN_INDEX = len(LEVELS) // 2
_NORMAL_90_WIDTH = 3.29  # in standard deviations


def compute_scales(return_quantiles: Array) -> Array:
    """Return the standard deviation of a normal distribution with the 90% range of `return_quantiles` (..., level)."""
    return np.maximum((return_quantiles[..., -2] - return_quantiles[..., 1]) / _NORMAL_90_WIDTH, MIN_SCALE)


@dataclass(frozen=True)
class Factors:
    """Arrays over a portfolio's latest sessions. Its positions are the first factors, and its currencies follow."""

    # By horizon: the quantiles (session, factor, level) of the simple return, or 0 where there is no forecast. Horizon
    # 1 has all sessions, and the others only those from which the risk is estimated.
    quantiles_by_horizon: dict[int, Array]
    # By horizon, as (session, factor): the variance of the factor's sessions beyond the horizon's number, relative to
    # that of the forecast. These are missed sessions, and the weekends of a market that never closes.
    extra_variances_by_horizon: dict[int, Array]
    returns: Array  # (session, factor): from the previous session, or 0
    is_held: Mask  # (session, position): whether the position and its exchange rate have a forecast
    currency_indices: np.ndarray  # (position,): the factor of its exchange rate, or -1
    market_ids: np.ndarray  # (factor,)

    def compute_residuals(self) -> Array:
        """Return `returns` in units of the scale that was forecast for them, or 0 where none was."""
        scales = np.roll(compute_scales(self.quantiles_by_horizon[1]), 1, axis=0)
        returns = self.returns / np.roll(np.sqrt(1 + self.extra_variances_by_horizon[1]), 1, axis=0)
        residuals = np.where(scales > MIN_SCALE, returns / scales, 0).clip(-MAX_RESIDUAL, MAX_RESIDUAL)
        residuals[0] = 0
        return residuals

    def select_position(self, position_index: int) -> "Factors":
        """Return the factors of a portfolio that has only the position at `position_index`."""
        currency_index = self.currency_indices[position_index]
        indices = [position_index, currency_index] if currency_index >= 0 else [position_index]
        return Factors(
            {horizon: quantiles[:, indices] for horizon, quantiles in self.quantiles_by_horizon.items()},
            {horizon: variances[:, indices] for horizon, variances in self.extra_variances_by_horizon.items()},
            self.returns[:, indices],
            self.is_held[:, [position_index]],
            np.array([1 if currency_index >= 0 else -1]),
            self.market_ids[indices],
        )


def _compute_log_quantiles(forecast: Forecast) -> Array:
    """Return the quantiles (day, level) of the close's log return, at all LEVELS."""
    assert forecast.quantiles is not None
    prices = forecast.quantiles[:, CLOSE]
    if prices.shape[-1] != len(LEVELS):
        prices = QuantileDistribution(LEVELS[get_level_slice(prices)], prices).ppf(LEVELS[:, None]).T
    return np.log(prices / forecast.last_close[:, None])


def _build_rate_bars(rates: pd.Series) -> pd.DataFrame:
    return add_symbol_columns(pd.DataFrame(dict.fromkeys(FIELDS, rates)).assign(volume=np.nan), "=X")


def _compute_extra_variances(portfolio: Portfolio, horizon: int, session_count: int) -> Array:
    """Return the extra variances of Factors on the last `session_count` sessions. A holiday narrows no forecast."""
    positions, days = portfolio.positions, portfolio.sessions.to_numpy("M8[D]")[-session_count:]
    session_counts = np.full((session_count, len(positions) + len(portfolio.foreign_currencies)), horizon)
    if portfolio.skips_weekends:
        indices = [index for index, position in enumerate(positions) if position.trades_every_day]
        session_counts[:, indices] = (np.busday_offset(days, horizon, "backward") - days).astype(int)[:, None]
    session_counts[-1, : len(positions)] = [count for count, _ in portfolio.list_position_periods(horizon)]
    return np.maximum(session_counts / horizon - 1, 0)


def build_factors(
    portfolio: Portfolio, predict: Predictor, horizons: Sequence[int], session_count: int, estimate_count: int
) -> Factors:
    """Return the last `session_count` sessions of `portfolio`, with `horizons` for the last `estimate_count`."""
    positions, currencies = portfolio.positions, portfolio.foreign_currencies
    series = [(position.ticker, position.bars) for position in positions]
    series += [(f"{currency}=X", _build_rate_bars(portfolio.rates_by_currency[currency])) for currency in currencies]
    session_count = min(session_count, len(portfolio.sessions))
    counts_by_horizon = dict.fromkeys(horizons, estimate_count) | {1: session_count}
    quantiles_by_horizon = {
        horizon: np.zeros((count, len(series), len(LEVELS))) for horizon, count in counts_by_horizon.items()
    }
    returns, has_forecast = np.zeros((session_count, len(series))), np.zeros((session_count, len(series)), bool)
    for factor_index, (ticker, bars) in enumerate(series):
        row_indices = portfolio.find_row_indices(bars.index)[-session_count:]
        has_forecast[:, factor_index] = row_indices >= WARM_UP_BAR_COUNT
        closes = portfolio.align_closes(bars["close"])[-session_count:]
        returns[1:, factor_index] = np.nan_to_num(closes[1:] / closes[:-1] - 1)
        # The longer horizons take ten times as long, so they start later.
        with reuse_results():
            for group in filter(None, ([1], sorted(set(horizons) - {1}))):
                indices = row_indices[-counts_by_horizon[group[0]] :]
                if not len(indices := indices[indices >= WARM_UP_BAR_COUNT]):
                    continue
                for forecast in predict(ticker, bars, int(indices[0]), group):
                    log_quantiles = _compute_log_quantiles(forecast)[indices - indices[0]]
                    if not np.isfinite(log_quantiles).all():
                        raise UserError(f"{ticker}: The model gives prices that are not finite and positive.")
                    quantiles_by_horizon[forecast.horizon][-len(indices) :, factor_index] = np.expm1(log_quantiles)
    currency_indices = np.array(
        [len(positions) + currencies.index(code) if (code := p.foreign_currency) else -1 for p in positions]
    )
    is_held = has_forecast[:, : len(positions)] & (has_forecast[:, currency_indices] | (currency_indices < 0))
    markets = [position.market for position in positions] + ["currencies"] * len(currencies)
    extra_variances = {
        horizon: _compute_extra_variances(portfolio, horizon, count) for horizon, count in counts_by_horizon.items()
    }
    market_ids = np.unique(markets, return_inverse=True)[1]
    return Factors(quantiles_by_horizon, extra_variances, returns, is_held, currency_indices, market_ids)
