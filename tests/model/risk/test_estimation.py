"""The risk of portfolios whose true distribution is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.risk import correlation
from model.risk.estimation import compute_undiversified_var, forecast_factors
from model.risk.portfolio import Portfolio
from model.risk.scenarios import find_worst_periods

from .portfolios import (
    DATES,
    VOLATILITY,
    compute_var_95,
    create_position,
    estimate_latest_risk,
    generate_shocks,
    predict_normal,
)

SINGLE_VAR = 1000 * 1.645 * VOLATILITY
SHOCKS, OTHER_SHOCKS = generate_shocks(0), generate_shocks(1)
RATES = {"JPY": create_position("", generate_shocks(2)).bars["close"]}
position_values = st.lists(st.floats(1, 1e6) | st.floats(-1e6, -1), min_size=4, max_size=4)
horizons = st.sampled_from([1, 5, 20])


def create_mixed_portfolio(values):
    """Return two correlated positions, a foreign one and a young one."""
    positions = [
        create_position("A", SHOCKS[:400], values[0]),
        create_position("B", 0.6 * SHOCKS[:400] + 0.8 * OTHER_SHOCKS[:400], values[1]),
        create_position("1.T", np.roll(SHOCKS[:400], 1), values[2], foreign_currency="JPY"),
        create_position("NEW", generate_shocks(3, 90), values[3]),
    ]
    return Portfolio(positions, RATES)


@given(position_values, horizons)
def test_shares_sum_to_one(values, horizon):
    assert estimate_latest_risk(create_mixed_portfolio(values), horizon).shares.sum() == pytest.approx(1)


@given(position_values, horizons, st.floats(1e-3, 1e3))
def test_risk_scales_with_size(values, horizon, factor):
    estimate, scaled = (
        estimate_latest_risk(create_mixed_portfolio(np.multiply(values, f)), horizon) for f in (1, factor)
    )
    np.testing.assert_allclose([scaled.var, scaled.es], factor * np.array([estimate.var, estimate.es]), rtol=1e-7)


@given(position_values, horizons)
def test_shortfall_exceeds_var_and_both_rise_with_level(values, horizon):
    estimate = estimate_latest_risk(create_mixed_portfolio(values), horizon)
    assert (estimate.es > estimate.var).all()
    assert (np.diff([estimate.var, estimate.es]) > 0).all()


@given(st.floats(1, 1e6), horizons)
def test_position_and_its_short_cancel(value, horizon):
    portfolio = Portfolio([create_position("A", SHOCKS, value), create_position("TWIN", SHOCKS, -value)])
    np.testing.assert_allclose(estimate_latest_risk(portfolio, horizon).es, 0, atol=1e-6 * value)


@pytest.mark.parametrize("horizon", [5, 20])
@pytest.mark.parametrize("correlation_value", [0, 0.6, -0.6, 1])
def test_var_matches_normal_formula(correlation_value, horizon):
    other_shocks = correlation_value * SHOCKS + (1 - correlation_value**2) ** 0.5 * OTHER_SHOCKS
    portfolio = Portfolio([create_position("A", SHOCKS), create_position("B", other_shocks)])
    expected = SINGLE_VAR * (horizon * (2 + 2 * correlation_value)) ** 0.5
    assert compute_var_95(portfolio, horizon) == pytest.approx(expected, rel=0.15)


def test_scale_equals_that_of_explicit_correlation_matrix():
    rng = np.random.default_rng(0)
    residuals, exposures = rng.normal(size=(1400, 3)) @ rng.normal(size=(3, 3)), rng.normal(size=(300, 3))
    scales = correlation.compute_scale_contributions(residuals, exposures).sum(axis=1)
    lags = np.arange(correlation.MAX_LAG)
    weights = sum(weight * (1 - decay) * decay**lags for decay, weight in correlation.WEIGHTS_BY_DECAY.items())
    for index in (0, 249, 250, 299):
        window = residuals[1100 + index - lags]
        covariance = window.T * weights @ window
        normalized_exposures = exposures[index] / np.sqrt(np.diag(covariance))
        assert scales[index] == pytest.approx(np.sqrt(normalized_exposures @ covariance @ normalized_exposures))


def test_risk_does_not_exceed_that_of_undiversified_positions():
    portfolio = Portfolio([create_position(ticker, 1.5 * SHOCKS) for ticker in "AB"])
    assert compute_var_95(portfolio) == pytest.approx(2 * compute_var_95(Portfolio(portfolio.positions[:1])))


def test_hedge_has_negative_contribution():
    portfolio = Portfolio([create_position("A", SHOCKS), create_position("B", 0.8 * SHOCKS + 0.6 * OTHER_SHOCKS, -200)])
    assert estimate_latest_risk(portfolio).shares[0, 1] < 0


@pytest.mark.parametrize(("horizon", "expected_correlation"), [(1, 0.5), (5, 0.8), (20, 0.95)])
def test_market_that_follows_a_day_later_is_correlated(horizon, expected_correlation):
    portfolio = Portfolio([create_position("A", SHOCKS), create_position("1.T", np.roll(SHOCKS, 1))])
    expected = SINGLE_VAR * (horizon * (2 + 2 * expected_correlation)) ** 0.5
    assert compute_var_95(portfolio, horizon) == pytest.approx(expected, rel=0.1)


def test_lagged_correlation_never_narrows_a_hedge():
    in_tokyo, in_new_york = (
        compute_var_95(Portfolio([create_position("A", SHOCKS), create_position(ticker, np.roll(SHOCKS, 1), -1000)]))
        for ticker in ("1.T", "B")
    )
    assert in_tokyo == pytest.approx(in_new_york)


def test_exchange_rate_adds_risk():
    portfolio = Portfolio([create_position("1.T", SHOCKS, foreign_currency="JPY")], RATES)
    assert compute_var_95(portfolio) == pytest.approx(2**0.5 * SINGLE_VAR, rel=0.12)


@pytest.mark.parametrize("sign", [1, -1])
def test_young_listing_diversifies_less(sign):
    young_var, mature_var = (
        compute_var_95(Portfolio([create_position("A", SHOCKS), create_position("B", shocks, sign * 1000)]), 5)
        for shocks in (OTHER_SHOCKS[-60:], OTHER_SHOCKS)
    )
    assert 1.15 * mature_var < young_var < 2.05 * 5**0.5 * SINGLE_VAR


def test_missed_sessions_widen_risk():
    position = create_position("A", SHOCKS)
    stale_var = compute_var_95(Portfolio([replace(position, missed_session_count=4)]))
    assert stale_var == pytest.approx(compute_var_95(Portfolio([position]), 5), rel=0.02)


def test_stale_hedge_does_not_lower_risk():
    hedge = create_position("B", 0.9 * SHOCKS + 0.4 * OTHER_SHOCKS, -500)
    current_var, stale_var = (
        compute_var_95(Portfolio([create_position("A", SHOCKS), replace(hedge, missed_session_count=count)]))
        for count in (0, 3)
    )
    assert stale_var > 1.3 * current_var


def test_holiday_of_one_market_does_not_extend_period():
    tokyo = create_position("1.T", SHOCKS, pending_sessions=pd.bdate_range(DATES[-1], periods=40)[7:])
    portfolio, next_day = Portfolio([create_position("A", SHOCKS), tokyo]), DATES[-1] + pd.offsets.BDay()
    assert portfolio.get_end_date(1) == next_day
    assert portfolio.list_position_periods(1) == [(1, next_day), (0, DATES[-1])]


def test_crypto_on_friday_evening_runs_from_thursday_to_monday():
    share_dates = pd.bdate_range(end="2024-06-28", periods=len(DATES), unit="us")
    coin = create_position("BTC-USD", SHOCKS, dates=pd.date_range(end="2024-06-27", periods=len(DATES), unit="us"))
    portfolio, monday = Portfolio([coin, create_position("A", SHOCKS, dates=share_dates)]), pd.Timestamp("2024-07-01")
    assert portfolio.list_position_periods(1) == [(4, monday), (1, monday)]


def test_share_class_is_not_an_exchange_suffix():
    assert create_position("BRK.B", SHOCKS).market == create_position("A", SHOCKS).market


def test_week_of_crypto_beside_shares_has_seven_days():
    coin = create_position("BTC-USD", SHOCKS, dates=pd.date_range(end=DATES[-1], periods=len(DATES), unit="us"))
    mixed_var = compute_var_95(Portfolio([coin, create_position("A", OTHER_SHOCKS, 1e-6)]), 5)
    assert mixed_var == pytest.approx(compute_var_95(Portfolio([coin]), 7), rel=0.01)


def test_undiversified_var_is_sum_of_single_positions():
    portfolio = create_mixed_portfolio([1000, -500, 2000, 300])
    expected = sum(compute_var_95(Portfolio([position], RATES), 5) for position in portfolio.positions)
    factors = forecast_factors(portfolio, predict_normal, [5])
    assert compute_undiversified_var(factors, portfolio.values, [5])[0, 0] == pytest.approx(expected, rel=1e-3)


def test_worst_periods_do_not_overlap_and_name_missing_positions():
    shocks = np.zeros(300)
    shocks[[100, 101, 280]] = -10, -8, -5
    portfolio = Portfolio([create_position("A", shocks), create_position("NEW", np.zeros(60))])
    losses = find_worst_periods(portfolio, 5, 3)
    assert [loss.loss for loss in losses] == pytest.approx(-1000 * np.expm1([-0.18, -0.05]))
    assert [loss.missing_tickers for loss in losses] == [["NEW"], []]
    assert find_worst_periods(portfolio, 1, 1)[0].end_date == DATES[-200].date()
