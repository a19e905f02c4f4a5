"""Score the portfolio VaR beside the standard methods: `python benchmarks/risk.py PANEL EARNINGS.csv [TRAIN TEST]`.

TRAIN and TEST default to :2014 and 2016:2020. The directories `market` and `other_markets` lie beside PANEL.
`benchmarks/commands.py DATA risk` measures the time and the memory of the command.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from ranges import load_bars

from model.evaluation import periods
from model.fitting import fit_network
from model.forecasters.registry import get_network
from model.recipe import Recipe
from model.risk.backtest import CANDIDATE, backtest_risk
from model.risk.baselines import GJR_GARCH
from model.risk.estimation import estimate_factor_risk, forecast_factors
from model.risk.portfolio import Portfolio, Position
from model.risk.scoring import is_rejected

HORIZONS = [1, 5, 20]
PORTFOLIO_COUNT, POSITION_COUNTS = 40, (5, 10, 20)
MIXED_PORTFOLIO_COUNT = 20
FUNDS = ("QQQ", "TLT")
POINTS_PER_YEN = 1000  # the unit of USDJPY in fx.parquet


def create_cached_predictor(network):
    """Return a Predictor that computes each ticker's forecasts once for all portfolios."""
    bars_by_ticker = {}

    @cache
    def predict_ticker(ticker, start_index, horizons):
        return network.predict_horizons(bars_by_ticker[ticker], start_index, horizons)

    def predict(ticker, bars, start_index, horizons):
        bars_by_ticker[ticker] = bars
        return predict_ticker(ticker, start_index, tuple(horizons))

    return predict


def draw_positions(generator, bars_by_ticker, position_count, is_long_short=False, foreign_currency=None):
    """Return positions in random tickers with random weights. With `is_long_short`, every second one is short."""
    tickers = generator.choice(sorted(bars_by_ticker), position_count, replace=False).tolist()
    values = generator.dirichlet(np.full(position_count, 2.0)) * np.resize(
        [1, -1 if is_long_short else 1], position_count
    )
    return [
        Position(ticker, bars_by_ticker[ticker], value, np.nan, foreign_currency)
        for ticker, value in zip(tickers, values, strict=True)
    ]


def summarize_backtests(backtests, method):
    gains = [1 - (losses := backtest.daily_losses.mean())[method] / losses[GJR_GARCH] for backtest in backtests]
    scores = [backtest.scores_by_method[method] for backtest in backtests]
    rates = np.mean([[score.exceedance_rate for score in level_scores] for level_scores in scores], axis=0)
    passes = [
        not any(is_rejected(p) for score in level_scores for p in (score.kupiec_p, score.christoffersen_p, score.es_p))
        for level_scores in scores
    ]
    return {
        "loss below GJR-GARCH": f"{np.mean(gains):.1%}",
        "ahead": f"{np.sum(np.array(gains) > 0)} of {len(gains)}",
        **{f"{score.level:.1%} exceeded": f"{rate:.2%}" for score, rate in zip(scores[0], rates, strict=True)},
        "loss / 97.5% ES": f"{np.mean([level_scores[1].es_ratio or 1 for level_scores in scores]):.2f}",
        "pass all tests": sum(passes),
    }


def print_table(title, backtests_by_portfolio):
    summaries = {
        (backtests[0].horizon, method): summarize_backtests(backtests, method)
        for backtests in zip(*backtests_by_portfolio, strict=True)
        for method in backtests[0].risk_by_method
    }
    print(title, pd.DataFrame(summaries).T.rename_axis(["sessions", ""]).to_string(), sep="\n", end="\n\n")


def add_uncorrected_method(backtests, portfolio, predict):
    """Return `backtests` with a further method: the candidate, with all factors taken to close at the same time."""
    day_count = len(portfolio.sessions[portfolio.sessions >= backtests[0].as_of[0]])
    factors = forecast_factors(portfolio, predict, HORIZONS, day_count)
    factors = replace(factors, market_ids=np.zeros_like(factors.market_ids))
    estimates = estimate_factor_risk(factors, portfolio.values, HORIZONS, day_count)
    return [
        replace(
            backtest,
            risk_by_method={
                CANDIDATE: backtest.risk_by_method[CANDIDATE],
                "uncorrected": (estimate.var[: len(backtest.pnl)], estimate.es[: len(backtest.pnl)]),
                GJR_GARCH: backtest.risk_by_method[GJR_GARCH],
            },
        )
        for backtest, estimate in zip(backtests, estimates, strict=True)
    ]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panel", type=lambda path: Path(path).resolve())
    parser.add_argument("earnings")
    parser.add_argument("train", nargs="?", default=":2014")
    parser.add_argument("test", nargs="?", default="2016:2020")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    market_path, other_markets = arguments.panel.with_name("market"), arguments.panel.with_name("other_markets")
    recipe = Recipe(recipe="calibrated", train=arguments.train, test=arguments.test)
    panel = load_bars(arguments.panel, arguments.earnings, [], market_path)
    split = periods.choose_split(panel, recipe)
    predict = create_cached_predictor(fit_network(recipe, panel, split, get_network(recipe)))
    shares = {ticker: bars for ticker, bars in panel.items() if ticker not in FUNDS}
    generator = np.random.default_rng(0)

    portfolios = [
        Portfolio(draw_positions(generator, shares, POSITION_COUNTS[index % 3], is_long_short=index % 4 == 3))
        for index in range(PORTFOLIO_COUNT)
    ]
    print_table(
        f"{PORTFOLIO_COUNT} portfolios of the panel, a quarter of them long and short",
        [backtest_risk(portfolio, predict, HORIZONS, split.test, split.train.end) for portfolio in portfolios],
    )

    japan = load_bars(other_markets / "japan.parquet", None, [], market_path)
    pair_closes = pd.read_parquet(other_markets / "fx.parquet").query("ticker == 'USDJPY'").set_index("date")["close"]
    rates = {"JPY": POINTS_PER_YEN / pair_closes.astype(float)}
    portfolios = [
        Portfolio(draw_positions(generator, shares, 5) + draw_positions(generator, japan, 5, False, "JPY"), rates)
        for _ in range(MIXED_PORTFOLIO_COUNT)
    ]
    print_table(
        f"{MIXED_PORTFOLIO_COUNT} portfolios in USD, half in the panel and half in Japan",
        [
            add_uncorrected_method(
                backtest_risk(portfolio, predict, HORIZONS, split.test, split.train.end), portfolio, predict
            )
            for portfolio in portfolios
        ],
    )
