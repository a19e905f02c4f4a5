"""Properties that every forecaster must have."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.data.bars import CLOSE, FIELDS, HIGH, LOW, OPEN
from model.forecasters.registry import get_baselines
from model.recipe import RECIPE_DEFAULTS
from tests import synthetic_data

from .fitted_forecasters import BARS, add_covariates, fit_forecaster

FORECASTER_NAMES = [*RECIPE_DEFAULTS, "linear", *get_baselines()]
QUANTILE_FORECASTER_NAMES = ["calibrated", "linear", *get_baselines("pinball")]
SERVING_FORECASTER_NAMES = ["calibrated", "linear", *(name for name in get_baselines() if name.endswith("_online"))]
EDGE_CASES = ["unseen_ticker", "flat_prices", "crash", "seven_day_week", "no_volume"]


def tabulate_prices(forecast):
    return forecast.to_rows().set_index("as_of").drop(columns=["field", "horizon"])


def generate_edge_case_bars(edge_case):
    bars = synthetic_data.generate_bars(252, seed=5)
    match edge_case:
        case "flat_prices":
            bars.iloc[1:200, :4] = bars["close"].iloc[199]
            bars.iloc[::19, HIGH] *= 1.0001  # without any range, they would be close-only bars
        case "crash":
            bars.iloc[150:, :4] *= 0.1
        case "seven_day_week":
            bars.index = pd.date_range("2020-01-01", periods=252)
        case "no_volume":
            bars["volume"] = np.nan
    return bars


@pytest.mark.parametrize("forecaster_name", FORECASTER_NAMES)
@settings(max_examples=8)
@given(
    day_index=st.integers(300, 660), seed=st.integers(1, 99), horizon=st.sampled_from([1, 5, 20]) | st.integers(1, 63)
)
def test_forecast_has_no_look_ahead(forecaster_name, day_index, seed, horizon):
    fitted_forecaster, all_bars = fit_forecaster(forecaster_name, has_covariates=True), add_covariates(BARS)
    horizon = min(horizon, fitted_forecaster.max_horizon)
    as_of, past_bars = BARS.index[day_index], all_bars[: day_index + 1]
    future_bars = 3 * synthetic_data.generate_bars(seed=seed, dates=as_of + pd.to_timedelta(np.arange(1, 30) * 2, "D"))
    modified_bars = pd.concat([past_bars, add_covariates(future_bars, seed)])
    expected, with_modified_future, without_future = (
        tabulate_prices(fitted_forecaster.predict(bars, 299, horizon)).loc[:as_of]
        for bars in (all_bars, modified_bars, past_bars)
    )
    np.testing.assert_allclose(with_modified_future, expected, rtol=1e-12)
    np.testing.assert_allclose(without_future, expected, rtol=1e-12)


@pytest.mark.parametrize("forecaster_name", FORECASTER_NAMES)
def test_forecast_scales_with_prices(forecaster_name):
    expected = 40 * fit_forecaster(forecaster_name).predict(BARS, 300).point
    actual = fit_forecaster(forecaster_name).predict(BARS * [40, 40, 40, 40, 0.5], 300).point
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("forecaster_name", QUANTILE_FORECASTER_NAMES)
def test_interval_widens_with_horizon(forecaster_name):
    forecasts = fit_forecaster(forecaster_name).predict_horizons(BARS, 400, [1, 3, 10, 25])
    widths = [np.median(forecast.quantiles[:, CLOSE, -2] / forecast.quantiles[:, CLOSE, 1]) for forecast in forecasts]
    assert (np.diff(widths) > 0).all()


@pytest.mark.parametrize("forecaster_name", QUANTILE_FORECASTER_NAMES)
def test_close_point_forecast_equals_last_close(forecaster_name):
    for forecast in fit_forecaster(forecaster_name).predict_horizons(BARS, 400, [1, 3, 10, 25]):
        assert (forecast.point[:, CLOSE] == forecast.last_close).all()


@pytest.mark.parametrize("forecaster_name", QUANTILE_FORECASTER_NAMES)
@pytest.mark.parametrize("edge_case", EDGE_CASES)
def test_quantiles_do_not_cross(forecaster_name, edge_case):
    quantiles = fit_forecaster(forecaster_name).predict(generate_edge_case_bars(edge_case)).quantiles
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()


@pytest.mark.parametrize("forecaster_name", QUANTILE_FORECASTER_NAMES)
@pytest.mark.parametrize("edge_case", EDGE_CASES)
def test_forecast_is_valid_bar_at_every_level(forecaster_name, edge_case):
    forecast = fit_forecaster(forecaster_name).predict(generate_edge_case_bars(edge_case))
    for open_, high, low, close in (forecast.point.T, forecast.quantiles.swapaxes(0, 1)):
        assert (low > 0).all()
        assert (low <= np.minimum(open_, close)).all()
        assert (np.maximum(open_, close) <= high).all()


@pytest.mark.parametrize("forecaster_name", SERVING_FORECASTER_NAMES)
@settings(max_examples=8)
@given(
    seed=st.integers(1, 99),
    shock=st.floats(0.4, 1.6),
    shock_index=st.integers(670, 699),
    horizons=st.sets(st.integers(1, 63), min_size=2, max_size=3).map(sorted),
)
def test_longer_horizon_is_never_narrower(forecaster_name, seed, shock, shock_index, horizons):
    bars = synthetic_data.generate_bars(700, seed=seed)
    bars.iloc[shock_index:, :4] *= shock
    forecaster, bars = fit_forecaster(forecaster_name, has_covariates=True), add_covariates(bars, seed)
    horizons = sorted({*horizons, min(horizons[0] + 1, 63)})
    quantiles = np.log([forecaster.predict(bars, 630, horizon).quantiles for horizon in horizons])
    close_widths = quantiles[:, :, CLOSE, :4:-1] - quantiles[:, :, CLOSE, :4]
    assert (np.diff(close_widths, axis=0) >= -1e-12).all()
    assert (np.diff(quantiles[:, :, HIGH, -2] - quantiles[:, :, LOW, 1], axis=0) >= -1e-12).all()


@pytest.mark.parametrize("forecaster_name", SERVING_FORECASTER_NAMES)
def test_forecast_is_independent_of_other_requested_horizons(forecaster_name):
    forecaster = fit_forecaster(forecaster_name)
    for forecast in forecaster.predict_horizons(BARS, -5, [1, 7, 63]):
        np.testing.assert_allclose(forecast.quantiles, forecaster.predict(BARS, -5, forecast.horizon).quantiles, 1e-12)


def predict_in_crash(forecaster_name, horizons):
    bars = BARS.copy()
    bars.iloc[-8:, :4] *= np.cumprod([0.95, 0.92, 1.05, 0.9, 1.09, 0.88, 1.06, 0.95])[:, None]
    return fit_forecaster(forecaster_name).predict_horizons(bars, -8, horizons)


@pytest.mark.parametrize("forecaster_name", SERVING_FORECASTER_NAMES)
def test_low_falls_with_horizon_in_crash(forecaster_name):
    forecasts = predict_in_crash(forecaster_name, [1, 20])
    day_lows, month_lows = (np.log(forecast.quantiles[:, LOW, 1] / forecast.last_close) for forecast in forecasts)
    assert (month_lows < 2.5 * day_lows).all()


@pytest.mark.parametrize("forecaster_name", SERVING_FORECASTER_NAMES)
def test_close_is_as_dispersed_as_open_in_crash(forecaster_name):
    (forecast,) = predict_in_crash(forecaster_name, [1])
    open_widths, close_widths = np.ptp(np.log(forecast.quantiles[:, [OPEN, CLOSE]]), axis=2).T
    assert (close_widths >= open_widths - 1e-12).all()


@pytest.mark.parametrize("forecaster_name", SERVING_FORECASTER_NAMES)
def test_week_is_wider_than_day_in_crash(forecaster_name):
    forecasts = predict_in_crash(forecaster_name, [1, 5])
    day_widths, week_widths = (np.ptp(np.log(forecast.quantiles[:, CLOSE, 1:-1]), axis=1) for forecast in forecasts)
    assert (week_widths > 1.7 * day_widths).all()


@pytest.mark.parametrize("forecaster_name", SERVING_FORECASTER_NAMES)
@pytest.mark.parametrize("return_factor", [1, 4])
@pytest.mark.parametrize(("is_currency", "expected"), [(False, 63 * 0.0005), (True, 0)])
def test_median_is_independent_of_volatility(forecaster_name, return_factor, is_currency, expected):
    bars = BARS.assign(**{field: (BARS[field] / 100) ** return_factor for field in FIELDS})
    bars = synthetic_data.remove_overnight_gaps(bars) if is_currency else bars
    forecast = fit_forecaster(forecaster_name).predict(bars, -100, 63)
    np.testing.assert_allclose(np.log(forecast.quantiles[:, CLOSE, 4] / forecast.last_close), expected, atol=1e-12)


@pytest.mark.parametrize("forecaster_name", FORECASTER_NAMES)
def test_close_only_bars_have_only_close_rows(forecaster_name):
    forecast = fit_forecaster(forecaster_name).predict(synthetic_data.keep_only_closes(BARS), -3)
    assert forecast.is_valid()
    assert forecast.to_rows()["field"].tolist() == ["close"] * 3
