from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from model.errors import UserError
from model.evaluation.odds import (
    check_stop_side,
    choose_decimal_count,
    compute_annual_volatility,
    compute_odds,
    compute_rounded_stop,
    compute_share_count,
    compute_stop_prices,
    compute_touch_rates,
)
from model.forecasters.forecast import LEVELS, QUANTILE_COLUMNS, Forecast

MEAN_LOG_RETURNS = np.array([0, 0.02, -0.02, 0])  # open, high, low, close
QUANTILE_PRICES = 100 * np.exp(MEAN_LOG_RETURNS[:, None] + 0.02 * stats.norm.ppf(LEVELS))
FORECAST = Forecast(None, 5, np.array([100.0]), None, QUANTILE_PRICES[None])


@pytest.mark.parametrize("is_below", [True, False])
@pytest.mark.parametrize("log_return", [-0.04, -0.01, 0.003])
def test_compute_odds_matches_normal_cdf(log_return, is_below):
    price = 100 * np.exp(log_return if is_below else -log_return)
    expected = [stats.norm.cdf(log_return, -0.02, 0.02), stats.norm.cdf(log_return, 0, 0.02)]
    assert [estimate.value for estimate in compute_odds(FORECAST, price, is_below)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("price", "is_below", "expected"), [(50, True, "under 0.1%"), (200, False, "under 0.1%"), (200, True, "over 99.9%")]
)
def test_compute_odds_returns_bound_beyond_checked_tail(price, is_below, expected):
    touch_probability, _ = compute_odds(FORECAST, price, is_below)
    assert str(touch_probability) == expected


def test_compute_odds_bounds_long_horizon_at_outermost_level():
    assert str(compute_odds(replace(FORECAST, horizon=20), 94.5, is_below=True)[1]) == "under 1%"


def test_compute_odds_states_probability_in_tail():
    _, close_probability = compute_odds(FORECAST, 94.5, is_below=True)
    assert str(close_probability) == "0.4%"


def test_compute_odds_gives_no_touch_probability_for_masked_fields():
    quantiles = np.where(np.arange(4)[:, None] < 3, np.nan, QUANTILE_PRICES)
    touch_probability, close_probability = compute_odds(replace(FORECAST, quantiles=quantiles[None]), 100, True)
    assert (touch_probability, close_probability.value) == (None, pytest.approx(0.5))


@pytest.mark.parametrize("is_below", [True, False])
@pytest.mark.parametrize("chance", [0.001, 0.004, 0.1, 0.17, 0.5])
@pytest.mark.parametrize("close_scale", [1, 2])  # at 2, the close's tail crosses those of the low and high
def test_compute_stop_prices_inverts_compute_odds(chance, is_below, close_scale):
    quantiles = QUANTILE_PRICES.copy()
    quantiles[-1] = 100 * (quantiles[-1] / 100) ** close_scale
    forecast = replace(FORECAST, quantiles=quantiles[None])
    (price,) = compute_stop_prices(forecast, chance, is_below)
    assert compute_odds(forecast, price, is_below)[0].value == pytest.approx(chance)


def test_compute_stop_prices_uses_close_for_masked_fields():
    quantiles = np.where(np.arange(4)[:, None] < 3, np.nan, QUANTILE_PRICES)
    prices = compute_stop_prices(replace(FORECAST, quantiles=quantiles[None]), 0.1, is_below=True)
    assert prices == pytest.approx([QUANTILE_PRICES[-1, 2]])


@pytest.mark.parametrize(
    ("horizon", "chance", "expected"), [(5, 0.0009, "0.1% to 50%"), (6, 0.009, "1% to 50%"), (6, 0.95, "above 50%")]
)
def test_compute_stop_prices_rejects_chance_beyond_bound(horizon, chance, expected):
    with pytest.raises(UserError, match=expected):
        compute_stop_prices(replace(FORECAST, horizon=horizon), chance, is_below=True)


@pytest.mark.parametrize("is_below", [True, False])
@pytest.mark.parametrize(("horizon", "chance", "expected"), [(5, 0.001, "0.1%"), (20, 0.01, "1%")])
def test_rounded_stop_at_bound_has_stated_odds(horizon, chance, is_below, expected):
    forecast = replace(FORECAST, horizon=horizon)
    price = compute_rounded_stop(forecast, chance, is_below, decimal_count=2)
    assert (price, str(compute_odds(forecast, price, is_below)[0])) == (round(price, 2), expected)


@pytest.mark.parametrize(
    ("last_close", "market_decimal_count", "expected"),
    [(100, 2, 2), (3, 2, 2), (3000, 0, 0), (20, 0, 3), (0.3, 2, 4), (1.1, None, 4), (2e-5, 2, 9), (60_000, None, 2)],
)
def test_choose_decimal_count(last_close, market_decimal_count, expected):
    forecast = Forecast(None, 1, np.array([last_close]), None, QUANTILE_PRICES[None] * last_close / 100)
    assert choose_decimal_count(forecast, market_decimal_count) == expected


def test_compute_annual_volatility_scales_with_root_of_time():
    assert compute_annual_volatility(FORECAST, 252) == pytest.approx(0.02 * np.sqrt(252 / 5), rel=0.03)


@pytest.mark.parametrize(
    ("stop_price", "is_short", "expected"),
    [(97, False, 166), (99.8, False, 2500), (103, True, 166), (700, True, 0), (100, False, None), (97, True, None)],
)
def test_compute_share_count(stop_price, is_short, expected):
    assert compute_share_count(500, 100, stop_price, is_short) == expected


@pytest.mark.parametrize(
    ("max_loss", "expected"), [(500, 0.166666), (600, 0.2), (0.02, 0.00000666), (5e6, 1666.66), (5e10, 16_666_666)]
)
def test_compute_share_count_rounds_fraction_down(max_loss, expected):
    assert compute_share_count(max_loss, 60_000, 57_000, is_short=False, is_fractional=True) == expected


@pytest.mark.parametrize(("stop_price", "side"), [(101, "below"), (100, "below"), (99, "above")])
def test_check_stop_side_rejects_stop_on_wrong_side(stop_price, side):
    with pytest.raises(UserError, match=f"--chance 45% .* not {side} the last close of 100"):
        check_stop_side(stop_price, 100, 0.45, is_below=side == "below")


def test_compute_touch_rates_matches_levels_of_calibrated_quantiles():
    rows = pd.DataFrame({"field": ["low"] * 100 + ["high"] * 100, "actual": [*range(1, 101)] * 2})
    records = compute_touch_rates(rows.assign(**dict(zip(QUANTILE_COLUMNS, 100 * LEVELS + 0.5, strict=True))))
    assert records == [
        pytest.approx({"stated_chance": level, "touched_below": level, "touched_above": level})
        for level in (0.01, 0.05, 0.1, 0.25, 0.5)
    ]
