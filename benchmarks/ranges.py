"""Compare the calibrated recipe with HAR: `python benchmarks/ranges.py PANEL EARNINGS.csv [TRAIN TEST [INPUTS]]`.

TRAIN and TEST default to :2014 and 2016:2020. `--market` and `--other-markets` default to the directories `market` and
`other_markets` beside PANEL. Each file in the latter is trained on its years up to 2018, and tested on 2019 and 2020.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from model.data.earnings import PRIOR_RANGE_SURPRISE, EarningsCalendar
from model.distribution import QuantileDistribution
from model.evaluation import periods
from model.evaluation.holdout import evaluate_forecasters
from model.evaluation.scorecard import compute_daily_losses, compute_group_means, compute_scorecard, get_years
from model.evaluation.significance import compute_diebold_mariano_p_value
from model.features.base import compute_base_features
from model.features.market import MARKET_PREFIX
from model.fitting import fit_network
from model.forecasters.forecast import LEVELS, QUANTILE_COLUMNS
from model.forecasters.registry import get_network
from model.recipe import Recipe
from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.factory import create_source

HORIZONS = [1, 5, 20, 63]
OTHER_MARKET_RECIPE = Recipe(recipe="calibrated", train=":2018", test="2019:2020")


def load_bars(source_path, earnings_path, inputs, market_path):
    covariates = Covariates.from_arguments(earnings_path, inputs, str(market_path) if market_path.exists() else "")
    return join_covariates(create_source(source_path).load(), covariates).bars_by_ticker


def fit_networks(recipe, bars_by_ticker):
    """Return the network and its ablation, and the CPU seconds of the network's training."""
    split, start_time = periods.choose_split(bars_by_ticker, recipe), time.process_time()
    network = fit_network(recipe, bars_by_ticker, split, get_network(recipe))
    cpu_seconds = time.process_time() - start_time
    return [network, fit_network(recipe, bars_by_ticker, split, get_network(recipe).ablation)], cpu_seconds


def evaluate_networks(networks, recipe, bars_by_ticker, horizons):
    split = periods.choose_split(bars_by_ticker, recipe)
    return evaluate_forecasters(networks, bars_by_ticker, split, recipe, horizons)


def evaluate_recipe(recipe, bars_by_ticker, horizons):
    return evaluate_networks(fit_networks(recipe, bars_by_ticker)[0], recipe, bars_by_ticker, horizons)


def transform_bars(bars_by_ticker, transform):
    return {ticker: transform(bars) for ticker, bars in bars_by_ticker.items()}


def drop_market_columns(bars):
    return bars.drop(columns=bars.filter(like=MARKET_PREFIX).columns)


def keep_only_closes(bars):
    return bars.assign(open=bars["close"], high=bars["close"], low=bars["close"], volume=np.nan)


def summarize_evaluation(evaluation):
    """Return the gain over HAR, the close's coverage, and the outcomes in the tails of its QuantileDistribution."""
    losses, rows = evaluation.loss_table, evaluation.rows[evaluation.rows["field"] == "close"]
    quantiles, actual, last_close = (rows[name].to_numpy() for name in (QUANTILE_COLUMNS, "actual", "last_close"))
    probabilities = QuantileDistribution(LEVELS, quantiles).cdf(actual)
    is_tail = probabilities < 0.025
    shortfalls = QuantileDistribution(LEVELS, quantiles[is_tail]).compute_expected_shortfall(last_close[is_tail], 0.975)
    return {
        "loss below HAR": format_improvement_over_har(losses),
        "without LSTMs": format_improvement_over_har(losses, "linear"),
        "close's 90% range holds": f"{losses['lstm', 'close_coverage_90'].mean():.1%}",
        "below 1%": f"{np.mean(probabilities < 0.01):.2%}",
        "above 99%": f"{np.mean(probabilities > 0.99):.2%}",
        "below 0.1%": f"{np.mean(probabilities < 0.001):.2%}",
        "above 99.9%": f"{np.mean(probabilities > 0.999):.2%}",
        "loss / 97.5% shortfall": f"{np.mean((1 - actual / last_close)[is_tail] / shortfalls):.2f}",
    }


def print_target_table(evaluations_by_case):
    summaries = {
        (case, horizon): summarize_evaluation(evaluation)
        for case, evaluations in evaluations_by_case.items()
        for horizon, evaluation in evaluations.items()
    }
    print(pd.DataFrame(summaries).T.rename_axis(["", "sessions"]).to_string(), end="\n\n")


def format_improvement_over_har(losses, model_name="lstm"):
    return f"{1 - losses[model_name, 'pinball'].mean() / losses['har', 'pinball'].mean():.2%}"


def compute_earnings_reaction_mask(bars_by_ticker):
    """Return, by ticker and date, the earnings days or the days after them: whichever has had the wider ranges."""
    masks_by_ticker = {}
    for ticker, bars in bars_by_ticker.items():
        calendar, range_surprise = EarningsCalendar.from_bars(bars), compute_base_features(bars).range_surprise
        earnings_day_mean, day_after_mean = calendar.compute_event_means(range_surprise, PRIOR_RANGE_SURPRISE)
        precedes_reaction = np.where(
            earnings_day_mean > day_after_mean, calendar.sessions_to_earnings == 1, calendar.is_earnings_day
        )
        masks_by_ticker[ticker] = pd.Series(precedes_reaction[:-1], bars.index[1:])
    return pd.concat(masks_by_ticker)


def print_horizon_tables(losses, horizon):
    scorecard = compute_scorecard(losses, horizon)
    daily_losses = compute_daily_losses(losses, "pinball")
    ticker_losses = compute_group_means(losses, "pinball", "ticker")
    model_table = pd.DataFrame(scorecard.models).T.dropna(subset="pinball")[
        ["pinball", "close_coverage_90", "close_width_90"]
    ]
    model_names = model_table.index
    model_table["below_har"] = [format_improvement_over_har(losses, name) for name in model_names]
    model_table["p_against_har"] = [
        compute_diebold_mariano_p_value((daily_losses[name] - daily_losses["har"]).to_numpy(), horizon)
        for name in model_names
    ]
    model_table["tickers_ahead"] = ticker_losses.lt(ticker_losses["har"], axis=0).sum()
    yearly_losses = compute_group_means(losses, "pinball", get_years(losses))
    year_table = compute_group_means(losses, "close_coverage_90", get_years(losses))[["lstm", "har"]].add_suffix(
        "_covers"
    )
    year_table["below_har"] = 1 - yearly_losses["lstm"] / yearly_losses["har"]
    print(f"\nHorizon {horizon}. {scorecard.verdict}", model_table.to_string(), year_table.T.to_string(), sep="\n")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panel", type=Path)
    parser.add_argument("earnings")
    parser.add_argument("train", nargs="?", default=":2014")
    parser.add_argument("test", nargs="?", default="2016:2020")
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--market", type=Path)
    parser.add_argument("--other-markets", type=Path)
    arguments = parser.parse_args()
    arguments.market = arguments.market or arguments.panel.resolve().with_name("market")
    arguments.other_markets = arguments.other_markets or arguments.panel.resolve().with_name("other_markets")
    return arguments


if __name__ == "__main__":
    arguments = parse_arguments()
    recipe = Recipe(recipe="calibrated", train=arguments.train, test=arguments.test)
    dated_bars, undated_bars = (
        load_bars(arguments.panel, path, arguments.inputs, arguments.market) for path in (arguments.earnings, None)
    )
    networks, cpu_seconds = fit_networks(recipe, dated_bars)
    panel_evaluations = evaluate_networks(networks, recipe, dated_bars, HORIZONS)
    print_target_table(
        {
            "panel": panel_evaluations,
            "market inputs withheld": evaluate_networks(
                networks, recipe, transform_bars(dated_bars, drop_market_columns), HORIZONS
            ),
            "closes only": evaluate_networks(networks, recipe, transform_bars(dated_bars, keep_only_closes), [1, 20]),
            **{
                path.stem: evaluate_recipe(OTHER_MARKET_RECIPE, load_bars(path, None, [], arguments.market), [1, 5, 20])
                for path in sorted(arguments.other_markets.glob("*"))
            },
        }
    )
    next_session_losses = panel_evaluations[1].loss_table
    single_ticker_losses = pd.concat(
        evaluate_recipe(recipe, {ticker: bars}, [1])[1].loss_table for ticker, bars in list(undated_bars.items())[::9]
    )
    is_reaction = compute_earnings_reaction_mask(dated_bars).reindex(next_session_losses.index).to_numpy(bool)
    reaction_losses = next_session_losses[is_reaction]
    summary = {
        "No earnings dates: loss below HAR": format_improvement_over_har(
            evaluate_recipe(recipe, undated_bars, [1])[1].loss_table
        ),
        "The 90% interval on report days": f"{reaction_losses['lstm', 'close_coverage_90'].mean():.1%}",
        "HAR's on those days": f"{reaction_losses['har', 'close_coverage_90'].mean():.1%}",
        "One ticker at a time, no dates, over every ninth ticker": format_improvement_over_har(single_ticker_losses),
        "CPU seconds of the pool's fit": f"{cpu_seconds:.1f}",
    }
    print(pd.Series(summary).to_string())
    for horizon, evaluation in panel_evaluations.items():
        print_horizon_tables(evaluation.loss_table, horizon)
