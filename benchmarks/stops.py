"""Measure how often the stops of `odds --chance` were touched: `python benchmarks/stops.py PANEL EARNINGS.csv MARKET`.

The model is trained to 2014, and tested on 2016 to 2020. The stops are not rounded.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from ranges import evaluate_networks, load_bars

from model.data.bars import FIELDS, HIGH, LOW
from model.evaluation import periods
from model.evaluation.odds import compute_stop_prices, get_min_probability
from model.fitting import fit_network
from model.forecasters.forecast import QUANTILE_COLUMNS, Forecast
from model.forecasters.registry import get_network
from model.recipe import Recipe

RECIPE = Recipe(recipe="calibrated", train=":2014", test="2016:2020")
HORIZONS = [1, 5, 20, 63]
CHANCES = [0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.33, 0.5]


def compute_stop_touch_rates(rows, horizon):
    """Return the fraction of the forecasts in `rows` whose stop was touched, by horizon and side, then by chance."""
    rows_by_field = [rows[rows["field"] == field] for field in FIELDS]
    quantiles, actual = (
        np.stack([field_rows[columns].to_numpy() for field_rows in rows_by_field], axis=1)
        for columns in (QUANTILE_COLUMNS, "actual")
    )
    forecast = Forecast(None, horizon, rows_by_field[0]["last_close"].to_numpy(), None, quantiles)
    return {
        (horizon, side): {
            f"{chance:.1%}": np.mean(compare(actual[:, field_index], compute_stop_prices(forecast, chance, is_below)))
            for chance in CHANCES
            if chance >= get_min_probability(horizon)
        }
        for side, is_below, field_index, compare in (
            ("below", True, LOW, np.less_equal),
            ("above", False, HIGH, np.greater_equal),
        )
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("panel", "earnings", "market"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    bars_by_ticker = load_bars(arguments.panel, str(arguments.earnings), [], arguments.market)
    network = fit_network(RECIPE, bars_by_ticker, periods.choose_split(bars_by_ticker, RECIPE), get_network(RECIPE))
    touch_rates = {}
    for horizon, evaluation in evaluate_networks([network], RECIPE, bars_by_ticker, HORIZONS).items():
        touch_rates |= compute_stop_touch_rates(evaluation.rows, horizon)
    print(pd.DataFrame(touch_rates).T.to_string(float_format="{:.2%}".format, na_rep=""))
