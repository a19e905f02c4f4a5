"""Forecasters fitted on synthetic bars. Each is fitted once in a process, so tests must not modify them."""

from functools import cache

import numpy as np
import pandas as pd

from model.data.earnings import add_earnings_columns
from model.evaluation.periods import choose_split
from model.features.market import add_market_columns, compute_market_state
from model.fitting import fit_network
from model.forecasters.registry import get_baselines, get_network
from model.recipe import Recipe
from tests import synthetic_data

BARS = synthetic_data.generate_bars(700)
EARNINGS_DATES = pd.DataFrame({"date": BARS.index[20::63], "late": np.nan})
SPY_BARS, VIX_BARS = synthetic_data.generate_bars(800, seed=11), synthetic_data.generate_bars(800, seed=12) / 5


def add_market(bars, spy_bars=SPY_BARS, vix_bars=VIX_BARS):
    return add_market_columns(bars, compute_market_state(spy_bars, vix_bars), bars.index)


def add_covariates(bars, seed=0):
    """Return `bars` with earnings, market and exogenous columns. Earnings dates and sessions are known in advance."""
    exogenous_values = np.random.default_rng(seed).lognormal(size=len(BARS) + 30)[: len(bars)]
    bars = add_market(bars, bars * np.exp(0.005 * np.log(exogenous_values))[:, None])
    return add_earnings_columns(bars, EARNINGS_DATES, BARS.index).assign(**{"input:fear": exogenous_values})


@cache
def fit_forecaster(forecaster_name, has_covariates=False):
    """Return a forecaster fitted on BARS. `forecaster_name` is a baseline, a recipe or "linear"."""
    bars = add_covariates(BARS) if has_covariates else BARS
    if forecaster_name in get_baselines():
        return get_baselines()[forecaster_name].fit_horizons(bars[:448], [1, 5, 20])
    recipe = Recipe(recipe="paper" if forecaster_name == "paper" else "calibrated", hidden=7, layers=2, epochs=2)
    bars_by_ticker = {"A": bars}
    if get_network(recipe).is_pooled and not has_covariates:
        bars_by_ticker["B"] = synthetic_data.generate_bars(500, seed=1)
    network = get_network(recipe).ablation if forecaster_name == "linear" else get_network(recipe)
    return fit_network(recipe, bars_by_ticker, choose_split(bars_by_ticker, recipe), network)
