"""A test for look-ahead in forecasts of ranges, which a limit on the gain misses.

Knowing each next true range lowers the pinball loss by only about 8%. But such a forecast widens on exactly the days
on which the true range does, whereas a causal one follows it a day later, so that their changes correlate negatively.
"""

import numpy as np
import pandas as pd

from ..data.bars import BarsByTicker
from ..data.returns import compute_log_returns, compute_true_range
from .external_forecasts import list_price_columns

MAX_PLAUSIBLE_CORRELATION = 0.4  # on a year of days, a correlation's standard error is 0.07
MIN_CHANGE_COUNT = 60


def has_implausible_timing(rows: pd.DataFrame, bars_by_ticker: BarsByTicker) -> bool:
    """Return whether the daily changes in the width of `rows`, at horizon 1, follow those of the true range.

    A day's width is the ratio of its highest and lowest forecast price.
    """
    prices, keys = rows[list_price_columns(rows)].astype(float), [rows["ticker"], rows["date"]]
    widths = np.log(prices.max(axis=1).groupby(keys).max() / prices.min(axis=1).groupby(keys).min()).round(9)
    tables = []
    for ticker, ticker_widths in widths.groupby("ticker"):
        bars = bars_by_ticker[ticker]
        # On all sessions, so that only consecutive forecasts give a change.
        columns = {"width": ticker_widths.droplevel("ticker"), "range": compute_true_range(compute_log_returns(bars))}
        tables.append(pd.DataFrame(columns, bars.index).diff().dropna())
    correlation = pd.concat(tables).corr("spearman", MIN_CHANGE_COUNT).loc["width", "range"]
    return bool(correlation > MAX_PLAUSIBLE_CORRELATION)
