"""Train the pretrained weights that ship with nextbar: `python benchmarks/pretrain.py PANEL EARNINGS.csv MARKET`.

PANEL is a directory of daily bars, and MARKET one with SPY and ^VIX. Only the days up to the end of 2014 are used.
"""

import sys

from safetensors.numpy import save_file

from model.evaluation import periods
from model.fitting import fit_network
from model.forecasters.registry import get_network
from model.recipe import Recipe
from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.factory import create_source

if __name__ == "__main__":
    panel_path, earnings_path, market_path = sys.argv[1:]
    recipe = Recipe(recipe="calibrated", head_start=False)
    market = join_covariates(
        create_source(panel_path).load(), Covariates.from_arguments(earnings_path, None, market_path)
    )
    bars_by_ticker = market.bars_by_ticker
    for network in (get_network(recipe), get_network(recipe).ablation):
        pretrained_weights = network.pretrained_weights
        weights_path = pretrained_weights.path
        split = periods.create_split(bars_by_ticker, recipe, periods.Period(end=pretrained_weights.last_day), None)
        weights_path.parent.mkdir(exist_ok=True)
        save_file(fit_network(recipe, bars_by_ticker, split, network).parameters, weights_path)
        weights_path.chmod(0o644)
        print(f"{weights_path.name}: {len(bars_by_ticker)} tickers, {split.train}")
