"""Forecast targets: the aggregate bar of the next `horizon` sessions. Only this module reads future rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..errors import UserError
from ..limits import MAX_HORIZON
from .bars import CLOSE, HIGH, LOW, OPEN, Array, detect_close_only_days, get_prices, get_unknown_gap_mask
from .memoization import memoize_by_frame


@memoize_by_frame
def compute_target_bars(bars: pd.DataFrame, horizon: int) -> Array:
    """Return, in row t, the first open, highest high, lowest low and last close of days t + 1 to t + `horizon`.

    The shape is (day, field). A row is NaN if those days extend past the last bar or include an unknown gap.
    """
    prices, is_unknown_gap = get_prices(bars), get_unknown_gap_mask(bars)
    targets = np.full(prices.shape, np.nan)
    target_count = len(prices) - horizon
    if target_count <= 0:
        return targets
    next_days = slice(1, target_count + 1)
    high, low, has_unknown_gap = prices[next_days, HIGH], prices[next_days, LOW], is_unknown_gap[next_days]
    for offset in range(2, horizon + 1):
        offset_days = slice(offset, target_count + offset)
        high = np.maximum(high, prices[offset_days, HIGH])
        low = np.minimum(low, prices[offset_days, LOW])
        has_unknown_gap = has_unknown_gap | is_unknown_gap[offset_days]
    targets[:target_count] = np.column_stack([prices[next_days, OPEN], high, low, prices[horizon:, CLOSE]])
    targets[:target_count][has_unknown_gap] = np.nan
    return targets


@memoize_by_frame
def compute_target_returns(bars: pd.DataFrame, horizon: int) -> Array:
    """Return the result of `compute_target_bars` as log(price / the close of day t)."""
    return np.log(compute_target_bars(bars, horizon) / bars["close"].to_numpy(np.float64)[:, None])


def mask_unknown_fields(values: Array, bars: pd.DataFrame) -> Array:
    """Return `values` (day, field, ...), for the last days of `bars`, with NaN for the fields that those days lack."""
    is_close_only = detect_close_only_days(bars)[len(bars) - len(values) :]
    if is_close_only.any():
        values = values.copy()
        values[is_close_only, :CLOSE] = np.nan
    return values


def normalize_horizons(horizons: int | Iterable[int]) -> list[int]:
    """Return `horizons` sorted and without duplicates. Raise UserError if there are none or one is invalid."""
    unique_horizons = sorted(set(horizons)) if isinstance(horizons, Iterable) else [horizons]
    if not unique_horizons or not set(unique_horizons) <= set(range(1, MAX_HORIZON + 1)):
        values = np.array(unique_horizons).tolist()
        raise UserError(f"A horizon is a whole number of sessions from 1 to {MAX_HORIZON}. Got {values}.")
    return list(map(int, unique_horizons))
