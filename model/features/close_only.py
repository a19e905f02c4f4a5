"""Typical opens, highs and lows for bars that have only a close, so that their features resemble other tickers'."""

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, detect_close_only_days
from ..data.memoization import memoize_by_frame
from ..data.returns import compute_ewma, compute_log_returns

MIN_RUN_LENGTH = 3  # of single-price bars; a source that stops giving ranges must not narrow the forecast meanwhile
GAP_FRACTION = 0.5  # of the close's return
WICK_FRACTION = 0.4  # of the recent mean absolute return
WICK_HALF_LIFE = 20


@memoize_by_frame
def impute_ranges(bars: pd.DataFrame) -> pd.DataFrame:
    """Return `bars` with an open, high and low on close-only days, from the closes up to each day."""
    if not (is_close_only := detect_close_only_days(bars, MIN_RUN_LENGTH)).any():
        return bars
    close_returns, close = compute_log_returns(bars)[:, CLOSE], bars["close"].to_numpy()
    wicks = WICK_FRACTION * compute_ewma(np.abs(close_returns), WICK_HALF_LIFE)
    log_ratios = {  # to the close
        "open": (GAP_FRACTION - 1) * close_returns,
        "high": np.maximum(-close_returns, 0) + wicks,
        "low": np.minimum(-close_returns, 0) - wicks,
    }
    return bars.assign(
        **{field: np.where(is_close_only, close * np.exp(ratios), bars[field]) for field, ratios in log_ratios.items()}
    )
