"""Returns from each bar to the next. An unknown gap counts as a return of 0."""

import numpy as np
import pandas as pd
from numba import njit

from .bars import CLOSE, HIGH, LOW, OPEN, Array, get_prices, get_unknown_gap_mask
from .memoization import memoize_by_frame


def _compute_previous_prices(bars: pd.DataFrame, prices: Array) -> Array:
    """Return `prices` lagged by one day. Before an unknown gap, they are rescaled so that the close equals the open."""
    previous_prices = np.vstack([prices[:1], prices[:-1]])
    is_unknown_gap = get_unknown_gap_mask(bars)
    previous_prices[is_unknown_gap] *= (prices[is_unknown_gap, OPEN] / previous_prices[is_unknown_gap, CLOSE])[:, None]
    return previous_prices


def compute_percent_returns(bars: pd.DataFrame) -> Array:
    """Return the paper's x_t / x_(t-1) - 1, with shape (day, field and volume). Row 0 is all zeros.

    A zero or missing volume gives a return of 0 on its day and the next.
    """
    prices = get_prices(bars)
    volume = bars["volume"].to_numpy(np.float64)
    volume = np.where(volume > 0, volume, np.nan)
    previous_volume = np.append(volume[:1], volume[:-1])
    ratios = np.column_stack([prices / _compute_previous_prices(bars, prices), volume / previous_volume])
    return np.nan_to_num(ratios - 1)


@memoize_by_frame
def compute_log_returns(bars: pd.DataFrame) -> Array:
    """Return log(price / previous close), with shape (day, field). The first bar is relative to its own open."""
    prices = get_prices(bars)
    previous_close = np.append(prices[0, OPEN], prices[:-1, CLOSE])
    return np.log(prices / np.where(get_unknown_gap_mask(bars), prices[:, OPEN], previous_close)[:, None])


def compute_true_range(log_returns: Array) -> Array:
    """Return log(max(high, previous close) / min(low, previous close)) for each day."""
    return np.maximum(log_returns[:, HIGH], 0) - np.minimum(log_returns[:, LOW], 0)


@njit(cache=True, nogil=True)
def compute_ewma_with_decay(values: Array, decay: float) -> Array:
    """Return the exponentially weighted moving average of `values`, skipping NaN.

    It equals pandas' `ewm`, at a tenth of the cost.
    """
    means, weighted_sum, total_weight = np.empty(len(values)), 0.0, 0.0
    for index, value in enumerate(values):
        weighted_sum, total_weight = weighted_sum * decay, total_weight * decay
        if not np.isnan(value):
            weighted_sum, total_weight = weighted_sum + value, total_weight + 1
        means[index] = weighted_sum / total_weight if total_weight > 0 else np.nan
    return means


def compute_ewma(values: Array, half_life: float) -> Array:
    return compute_ewma_with_decay(np.array(values), 0.5 ** (1 / half_life))
