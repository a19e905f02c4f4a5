"""The backtest of a portfolio's risk, and its statistical tests."""

from dataclasses import replace
from datetime import date
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, norm

from model.errors import UserError
from model.evaluation.periods import Period
from model.evaluation.significance import compute_christoffersen_p_value
from model.risk.backtest import CANDIDATE, backtest_risk
from model.risk.measures import RISK_LEVELS
from model.risk.portfolio import Portfolio, Position
from model.risk.scoring import is_rejected, score_risk
from tests import synthetic_data
from tests.model.forecasters.fitted_forecasters import fit_forecaster

from .portfolios import DATES, create_position, estimate_latest_risk, generate_shocks, predict_normal

BARS = [synthetic_data.generate_bars(bar_count, seed) for seed, bar_count in enumerate([500, 500, 150, 520])]
DAYS = BARS[0].index
NORMAL_VAR, NORMAL_ES = norm.ppf(RISK_LEVELS), norm.pdf(norm.ppf(RISK_LEVELS)) / (1 - RISK_LEVELS)


def predict_with_network(ticker, bars, start_index, horizons):
    return fit_forecaster("calibrated").predict_horizons(bars, start_index, horizons)


def create_portfolio(transform):
    """Return a long, a foreign short and a young position, with `transform` applied to all bars and rates."""
    positions = [
        Position("A", transform(BARS[0]), 1000, 1),
        Position("1.T", transform(BARS[1].drop(DAYS[::17])), -400, 1, "JPY"),
        Position("NEW", transform(BARS[2]), 300, 1),
    ]
    return Portfolio(positions, {"JPY": transform(BARS[3])["close"]})


def run_backtest(portfolio):
    return backtest_risk(portfolio, predict_with_network, [1, 5], Period(DAYS[300].date()), DAYS[299].date())


@settings(max_examples=5)
@given(st.integers(310, 490), st.integers(0, 100))
def test_later_bars_change_no_earlier_estimate(day_index, seed):
    def perturb_later_bars(bars):
        factors = np.random.default_rng(seed).lognormal(0, 0.05, len(bars))
        return bars.mul(np.where(bars.index > DAYS[day_index], factors, 1), axis=0)

    backtests = (run_backtest(create_portfolio(transform)) for transform in (lambda bars: bars, perturb_later_bars))
    for original, perturbed in zip(*backtests, strict=True):
        is_earlier = original.as_of <= DAYS[day_index]
        for method, risk in original.risk_by_method.items():
            perturbed_risk = np.array(perturbed.risk_by_method[method])
            np.testing.assert_allclose(perturbed_risk[:, is_earlier], np.array(risk)[:, is_earlier], rtol=1e-9)
        assert not np.allclose(original.pnl, perturbed.pnl)


def test_backtest_equals_estimate_from_truncated_bars():
    for backtest in run_backtest(create_portfolio(lambda bars: bars)):
        portfolio = create_portfolio(lambda bars: bars[: DAYS[450]])
        expected = estimate_latest_risk(portfolio, backtest.horizon, predict_with_network)
        var = backtest.risk_by_method[CANDIDATE][0][backtest.as_of.get_loc(DAYS[450])]
        np.testing.assert_allclose(var, expected.var[0], rtol=1e-6)


def test_outcome_includes_exchange_rate():
    backtest, (start, end) = run_backtest(create_portfolio(lambda bars: bars))[1], DAYS[[300, 305]]
    ratios = [bars["close"][end] / bars["close"][start] for bars in (BARS[0], BARS[1], BARS[3])]
    index = backtest.as_of.get_loc(start)
    assert backtest.end_dates[index] == end
    assert backtest.pnl[index] == pytest.approx(1000 * (ratios[0] - 1) - 400 * (ratios[1] * ratios[2] - 1))
    assert backtest.entry_dates == {"NEW": BARS[2].index[20].date()}


def test_every_method_covers_normal_returns():
    positions = [
        create_position(f"T{seed}", 0.6 * generate_shocks(9) + 0.8 * generate_shocks(seed)) for seed in range(4)
    ]
    (backtest,) = backtest_risk(Portfolio(positions), predict_normal, [1], Period(DATES[500].date()), DATES[499].date())
    for scores in backtest.scores_by_method.values():
        assert scores[0].exceedance_rate == pytest.approx(0.05, abs=0.015)
        assert scores[0].es_ratio == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("period", [Period(date(2015, 2, 1)), Period(date(2030, 1, 1))])
def test_backtest_refuses_period_without_sessions(period):
    portfolio = Portfolio([replace(create_position("A", generate_shocks(0)), value=1.0)])
    with pytest.raises(UserError, match="Choose another --test"):
        backtest_risk(portfolio, predict_normal, [1], period, period.start)


def score_constant_risk(pnl, horizon=1):
    return score_risk(pnl, *(np.tile(values, (len(pnl), 1)) for values in (NORMAL_VAR, NORMAL_ES)), horizon)


def test_correct_risk_is_seldom_rejected():
    p_values = [
        (score.kupiec_p, score.christoffersen_p, score.es_p)
        for seed in range(100)
        for score in score_constant_risk(generate_shocks(seed))
    ]
    assert np.mean(np.vectorize(is_rejected)(p_values)) < 0.02


def test_narrow_var_fails_kupiec_test():
    assert is_rejected(score_constant_risk(1.3 * generate_shocks(0))[0].kupiec_p)


def test_fat_tail_fails_shortfall_test():
    pnl = generate_shocks(0)
    assert is_rejected(score_constant_risk(np.where(pnl < -NORMAL_VAR[0], 1.5 * pnl, pnl))[0].es_p)


def test_few_disjoint_outcomes_give_no_p_value():
    assert score_constant_risk(generate_shocks(0, 300), horizon=20)[0].kupiec_p is None


def test_christoffersen_p_value_equals_g_test():
    is_exceeded = np.repeat(generate_shocks(0, 200) > 1.5, 2)
    pairs = list(pairwise(is_exceeded))
    counts = [[pairs.count((previous, current)) for current in (0, 1)] for previous in (0, 1)]
    expected = chi2_contingency(counts, correction=False, lambda_="log-likelihood").pvalue
    assert compute_christoffersen_p_value(is_exceeded) == pytest.approx(expected)
    assert compute_christoffersen_p_value(np.zeros(50, bool)) == 1
