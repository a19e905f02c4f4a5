import sys

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import model
from model.data.bars import CLOSE, HIGH, LOW
from model.data.earnings import SESSIONS_TO_EARNINGS
from model.data.targets import compute_target_bars
from model.evaluation.periods import choose_split
from model.fitting import fit_recipe
from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.forecasters.forecaster import InsufficientHistoryError
from model.forecasters.plugins.checks import LookAheadError
from model.forecasters.plugins.discovery import PluginError
from model.forecasters.plugins.forecaster import has_plugin_changed, list_plugin_requirements
from model.forecasters.plugins.storage import decode_state, encode_state
from model.forecasters.registry import get_recipe_forecaster
from model.recipe import CALIBRATED, Grid, Recipe
from tests import synthetic_data
from tests.plugins import build_plugin_source, install_plugin

RECIPE = Recipe(recipe="ranges")
BARS = synthetic_data.generate_bars(1200)


def fit_bars(bars=BARS, recipe=RECIPE, on_progress=lambda fraction: None):
    return fit_recipe(recipe, {"ABC": bars}, choose_split({"ABC": bars}, recipe), on_progress)


@pytest.fixture
def install(tmp_path, request):
    """Return a function that installs the plug-in "ranges", with the given source fragments, for this test."""

    def install_with_fragments(**fragments):
        installation = install_plugin(tmp_path, build_plugin_source(**fragments))
        installation.__enter__()
        request.addfinalizer(lambda: installation.__exit__(None, None, None))

    return install_with_fragments


@pytest.fixture
def stored_model(tmp_path):
    """Return a model that is loaded after its plug-in is uninstalled, and its last forecast from before."""
    with install_plugin(tmp_path):
        fitted = fit_bars()
        ModelArtifact({ANY_TICKER: fitted}, {}, {}).save(tmp_path / "model")
        forecast = fitted.predict(BARS, -1)
    return ModelArtifact.load(tmp_path / "model").get_forecaster("ABC", BARS), forecast


def compute_coverage(forecast, field):
    actual = compute_target_bars(BARS, forecast.horizon)[-len(forecast.as_of) :, field]
    is_covered = (forecast.quantiles[:, field, 1] <= actual) & (actual <= forecast.quantiles[:, field, -2])
    return is_covered[: -forecast.horizon].mean()


@pytest.mark.parametrize("result", ["quantiles", "quantiles[:, 3]", "quantiles[:, 3, ::-1]", "quantiles * 0.6"])
def test_plugin_ranges_are_calibrated(install, result):
    install(result=result)
    forecast = fit_bars().predict(BARS, 500)
    assert forecast.is_valid()
    assert [compute_coverage(forecast, field) for field in (HIGH, LOW, CLOSE)] == pytest.approx([0.9] * 3, abs=0.04)


def test_plugin_of_one_horizon_widens_with_horizon(install):
    install(horizons="(1,)", result="quantiles[:, 3]")
    forecasts = fit_bars().predict_horizons(BARS, -1, [1, 2, 5, 20, 63])
    widths = [np.ptp(np.log(forecast.quantiles[0, CLOSE])) for forecast in forecasts]
    assert widths == sorted(widths)
    assert widths[3] / widths[0] == pytest.approx(20**0.5, rel=0.35)


def test_plugin_forecast_ignores_later_bars(install):
    install(scale="day_range.rolling(66).mean()")
    fitted = fit_bars()
    expected = fitted.predict(BARS, 0, 7).quantiles[:900]
    np.testing.assert_allclose(fitted.predict(BARS[:900], 0, 7).quantiles, expected, rtol=1e-9)


def test_plugin_forecasts_close_only_bars(install):
    install(result="quantiles[:, 3]")
    bars = synthetic_data.keep_only_closes(BARS)
    forecast = fit_bars(bars).predict(bars, 500)
    assert np.isnan(forecast.quantiles[:, :CLOSE]).all()
    assert compute_coverage(forecast, CLOSE) == pytest.approx(0.9, abs=0.04)


def test_plugin_receives_missing_covariate_as_nan(install):
    install(scale=f"day_range.ewm(halflife=10).mean() * (1 + (bars['{SESSIONS_TO_EARNINGS}'] == 1))")
    bars = BARS.assign(**{SESSIONS_TO_EARNINGS: np.arange(len(BARS))[::-1] % 63 + 1.0})
    fitted = fit_bars(bars)
    assert [fitted.predict(frame, -1).factors.earnings for frame in (bars, BARS)] == pytest.approx([2, 1])


@pytest.mark.parametrize(
    "scale",
    [
        "day_range.shift(-1)",
        "day_range.shift(-1).ffill()",
        "day_range.rolling(11, center=True, min_periods=1).mean()",
        "day_range.ewm(halflife=10).mean() * (1 + day_range / day_range.std())",
        "day_range.ewm(halflife=10).mean() * (1 + day_range.rank(pct=True))",
        "day_range.groupby(day_range.index.to_period('W')).transform('mean')",
    ],
)
def test_look_ahead_is_refused(install, scale):
    install(scale=scale)
    with pytest.raises(LookAheadError, match="'ranges' looks ahead: its prediction for ABC on 20"):
        fit_bars()


@pytest.mark.parametrize(
    "is_leaking", [f"bars['{SESSIONS_TO_EARNINGS}'] == 1", "day_range.shift(-1) > day_range.expanding().max()"]
)
def test_rare_look_ahead_is_refused(install, is_leaking):
    bars = BARS.assign(**{SESSIONS_TO_EARNINGS: 63.0 - (np.arange(len(BARS)) + 30) % 63})
    bars.iloc[1001, [HIGH, CLOSE]] = 1.2 * bars["high"].iloc[1001]
    install(scale=f"day_range.ewm(halflife=10).mean() + (({is_leaking}) * day_range.shift(-1)).fillna(0)")
    with pytest.raises(LookAheadError):
        fit_bars(bars)


def test_look_ahead_at_longer_horizon_is_refused(install):
    install(result="quantiles if horizon == 1 else np.roll(quantiles, -1, axis=0)")
    with pytest.raises(LookAheadError):
        fit_bars()


def test_fit_receives_no_test_day(install):
    install(state='{"shape": ratios.quantile(training.levels).to_numpy().T, "end": str(ratios.dropna().index[-1])}')
    last_target_day = decode_state(fit_bars().parameters["state@5"])["end"]
    assert pd.Timestamp(last_target_day) == BARS.index[-252 - 5 - 1]


@pytest.mark.parametrize(
    ("fragments", "message"),
    [
        ({"result": "quantiles[1:]"}, r"returned the shape \(\d+, 4, 9\)"),
        ({"scale": "day_range.rolling(252).mean()"}, "predicted NaN or infinity on 251 of"),
        ({"result": "quantiles * np.nan"}, "predicted NaN or infinity"),
        ({"result": "np.exp(quantiles) * bars[['close']].to_numpy()[:, None]"}, "not prices"),
        ({"result": "np.exp(quantiles)"}, "not prices"),
        ({"result": "quantiles * 100"}, "not prices"),
        ({"result": "quantiles * np.random.default_rng().uniform(1, 2)"}, "different predictions for the same bars"),
        ({"result": "bars['missing']"}, r"failed in `predict`: KeyError: 'missing' \(.*nextbar_ranges.py, line 20\)"),
        ({"state": "1 / 0"}, "failed in `fit`: ZeroDivisionError"),
        ({"state": "None"}, "returned a NoneType from `fit`"),
        ({"state": "{'shape': ratios}"}, "returned a DataFrame as 'shape'.*without pickle"),
        ({"horizons": "(5, 20)"}, r"has HORIZONS = \(5, 20\)"),
        ({"horizons": "__import__('absent_library')"}, "failed on import: ModuleNotFoundError"),
    ],
)
def test_invalid_plugin_is_named(install, fragments, message):
    install(**fragments)
    with pytest.raises(PluginError, match=f"The plug-in 'ranges' .*{message}"):
        fit_bars()


def test_old_nan_stops_only_its_own_day(install):
    install(result="np.where((bars.index == '2024-06-03')[:, None, None], np.nan, quantiles)")
    fitted = fit_bars()
    assert fitted.predict(BARS, -1).is_valid()
    with pytest.raises(PluginError, match="last on 2024-06-03"):
        fitted.predict(BARS.loc[:"2024-06-03"], -1)


def test_history_within_warm_up_is_insufficient(install):
    install(scale="day_range.rolling(100).mean()")
    with pytest.raises(InsufficientHistoryError, match="only NaN from 80 bars"):
        fit_bars().predict(BARS[:80], -1)


def test_state_round_trip():
    state = {"a/b": np.array([[np.nan, 1]], np.float32), "file": "héllo", "raw": b"\0\xff", "count": 3, "empty": ""}
    np.testing.assert_equal(decode_state(encode_state("ranges", state)), state)


def test_unknown_recipe_lists_installed_names(install):
    install()
    with pytest.raises(PluginError, match=r"'rangs' is neither built in .* paper, calibrated, ranges"):
        get_recipe_forecaster(Recipe(recipe="rangs"))


def test_name_of_two_packages_is_refused(tmp_path):
    with (
        install_plugin(tmp_path, package="first"),
        install_plugin(tmp_path, package="second"),
        pytest.raises(PluginError, match="registered by first and second"),
    ):
        get_recipe_forecaster(RECIPE)


@pytest.mark.parametrize("name", ["har", "lstm"])
def test_name_of_built_in_forecaster_is_refused(tmp_path, name):
    with install_plugin(tmp_path, name=name), pytest.raises(PluginError, match="name of a built-in forecaster"):
        get_recipe_forecaster(Recipe(recipe=name))


def test_unused_plugin_is_not_imported(tmp_path):
    with install_plugin(tmp_path), install_plugin(tmp_path, name="other", package="nextbar_other"):
        fit_bars()
        assert "nextbar_other" not in sys.modules


def test_stored_model_reproduces_forecast(tmp_path, stored_model):
    fitted, expected = stored_model
    with install_plugin(tmp_path / "elsewhere"):
        assert not has_plugin_changed([fitted])
        np.testing.assert_allclose(fitted.predict(BARS, -1).quantiles, expected.quantiles)


def test_stored_model_names_uninstalled_plugin(stored_model):
    with pytest.raises(PluginError, match=r"not installed\. Install nextbar_ranges==1\.0"):
        stored_model[0].predict(BARS, -1)


def test_stored_model_lists_requirements(stored_model):
    assert list_plugin_requirements([stored_model[0]]) == ["nextbar_ranges==1.0", f"numpy=={np.__version__}"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "2.0"}, "nextbar_ranges==2.0 is installed"),
        ({"source": build_plugin_source(scale="day_range")}, "its code has changed"),
    ],
)
def test_stored_model_refuses_changed_plugin(tmp_path, stored_model, change, message):
    with install_plugin(tmp_path / "changed", **change):
        assert has_plugin_changed([stored_model[0]])
        with pytest.raises(PluginError, match=message):
            stored_model[0].predict(BARS, -1)


def test_recipe_refuses_lstm_options_for_plugin():
    with pytest.raises(ValidationError, match="omit --epochs, --learning-rate"):
        Recipe(recipe="ranges", epochs=3, learning_rate=0.5, seed=1)


def test_grid_applies_lstm_options_only_to_networks():
    recipes = Grid(recipe="calibrated,ranges", hidden="4,16").build_recipes()
    assert [recipe.label for recipe in recipes] == ["calibrated 1x4", "calibrated 1x16", "ranges"]


@pytest.mark.parametrize("recipe", [RECIPE, CALIBRATED.model_copy(update={"epochs": 1})], ids=["plugin", "network"])
def test_fit_recipe_reports_progress(install, recipe):
    install()
    fractions = []
    fit_bars(BARS[:500], recipe, fractions.append)
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < fractions[-1] == 1


def test_model_fit_takes_plugin_name(install):
    install()
    assert set(model.fit(BARS, "ranges").predict_next(BARS, [1, 20])["model"]) == {"ranges"}
