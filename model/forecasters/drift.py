"""The median of the close: a fixed rise per session for a share, and no change for anything else."""

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, NO_DRIFT_COLUMN, OPEN, Array, detect_close_only_days
from ..data.memoization import memoize_by_frame
from ..data.returns import compute_log_returns
from ..data.targets import compute_target_returns, mask_unknown_fields

MIN_GAP_RATIO = 0.25  # mean overnight gap / mean move: under 0.2 for currencies, and over 0.3 for shares
MIN_VOLATILITY = 0.006  # daily; bond and currency funds are below it, and the drift would dominate their ranges
MAX_STANDARD_ERRORS = 3  # by which a share's mean return may lie below the drift


@memoize_by_frame
def compute_daily_drift(bars: pd.DataFrame, share_drift: float) -> Array:
    """Return each day's median log return per session: `share_drift` if the bars so far are a share's, else 0.

    A share has traded volume, overnight gaps, a minimum volatility, and a mean return that does not rule the drift out.
    """
    if NO_DRIFT_COLUMN in bars:
        return np.zeros(len(bars))
    log_returns, day_counts = compute_log_returns(bars), np.arange(1, len(bars) + 1)
    has_trades = (bars["volume"].to_numpy() > 0) & ~detect_close_only_days(bars)
    gap_sums, move_sums = np.cumsum(np.abs(log_returns[:, [OPEN, CLOSE]]), axis=0).T
    means = np.cumsum(log_returns[:, CLOSE]) / day_counts
    volatilities = np.sqrt(np.cumsum(log_returns[:, CLOSE] ** 2) / day_counts)
    return share_drift * (
        (np.cumsum(has_trades) > day_counts / 2)
        & (gap_sums > MIN_GAP_RATIO * move_sums)
        & (volatilities > MIN_VOLATILITY)
        & (means + MAX_STANDARD_ERRORS * volatilities / day_counts**0.5 > share_drift)
    )


def compute_targets_without_drift(bars: pd.DataFrame, horizon: int, daily_drift: Array) -> Array:
    """Return the log returns (day, field) that a model trains and calibrates on. A field that `bars` lack is NaN."""
    log_returns = mask_unknown_fields(compute_target_returns(bars, horizon), bars)
    log_returns[:, CLOSE] -= horizon * daily_drift
    return log_returns
