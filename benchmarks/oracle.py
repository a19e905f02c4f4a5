"""Print the RMSE of forecasts with look-ahead on the paper's test year: `python benchmarks/oracle.py GOOG.csv`."""

import sys

import numpy as np

from model.data.bars import CLOSE, OPEN, get_prices
from model.evaluation.periods import choose_split
from model.recipe import Recipe
from tasks.sources.factory import create_source

if __name__ == "__main__":
    (bars,) = create_source(sys.argv[1]).load().bars_by_ticker.values()
    test_slice = choose_split({"": bars}, Recipe()).test.get_row_slice(bars.index)
    prices = get_prices(bars)
    actual_prices, previous_prices = prices[test_slice], prices[test_slice.start - 1 : test_slice.stop - 1]
    prices_with_previous_close = np.where(np.arange(4) == CLOSE, previous_prices, actual_prices)
    oracle_forecasts = {
        "tomorrow's true open as all four prices": actual_prices[:, [OPEN]],
        "tomorrow's true open, high and low, and no change in the close": prices_with_previous_close,
    }
    for label, forecast in oracle_forecasts.items():
        print(f"{np.sqrt(np.mean(((forecast - actual_prices) / previous_prices) ** 2)):.4f}  {label}")
