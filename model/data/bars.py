"""A ticker's bars: a frame with an ascending `date` index and the columns open, high, low, close and volume.

Row t holds only information that was available at the close of day t. Further columns are optional.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..symbols import is_currency_or_future
from .memoization import memoize_by_frame

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
BarsByTicker = Mapping[str, pd.DataFrame]

FIELDS = ["open", "high", "low", "close"]
OPEN, HIGH, LOW, CLOSE = range(4)
BAR_COLUMNS = [*FIELDS, "volume"]
# True where the gap from the previous close to this bar's open is not a valid return, as after a dropped row.
UNKNOWN_GAP_COLUMN = "unknown_night"
NO_DRIFT_COLUMN = "no_drift"  # present if the symbol shows that the ticker is not a share
CLOSE_ONLY_RUN_LENGTH = 20


@memoize_by_frame
def get_prices(bars: pd.DataFrame) -> Array:
    """Return the prices of `bars`, with shape (day, field)."""
    return np.column_stack([bars[field].to_numpy(np.float64) for field in FIELDS])


def get_unknown_gap_mask(bars: pd.DataFrame) -> Mask:
    return bars[UNKNOWN_GAP_COLUMN].to_numpy(bool) if UNKNOWN_GAP_COLUMN in bars else np.zeros(len(bars), bool)


def add_symbol_columns(bars: pd.DataFrame, ticker: str | None) -> pd.DataFrame:
    return bars.assign(**{NO_DRIFT_COLUMN: True}) if is_currency_or_future(ticker) else bars


def list_sessions(bars_by_ticker: BarsByTicker) -> pd.DatetimeIndex:
    """Return the days on which any ticker in `bars_by_ticker` traded."""
    return pd.DatetimeIndex(np.unique(np.concatenate([bars.index.to_numpy() for bars in bars_by_ticker.values()])))


@memoize_by_frame
def detect_close_only_days(bars: pd.DataFrame, run_length: int = CLOSE_ONLY_RUN_LENGTH) -> Mask:
    """Return the days that end a run of `run_length` single-price bars, or a run from the first bar.

    A source that has only closes, such as a fund's prices, repeats each close as the open, high and low.
    """
    indices = np.arange(len(bars))
    has_range = bars["high"].to_numpy() != bars["low"].to_numpy()
    last_range_indices = np.maximum.accumulate(np.where(has_range, indices, -run_length))
    return indices - last_range_indices >= run_length
