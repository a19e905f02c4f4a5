from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch

from model.data.bars import CLOSE
from model.data.earnings import add_earnings_columns
from model.data.targets import compute_target_returns
from model.errors import UserError
from model.evaluation.losses import compute_pinball_loss
from model.evaluation.periods import Period, Split
from model.features.base import compute_base_features
from model.features.feature_matrix import compute_feature_matrix
from model.forecasters import calibrated
from model.forecasters.architecture import ARCHITECTURE_KEY, read_architecture
from model.forecasters.calibrated import prediction, training_data
from model.forecasters.calibrated.objective import CalibratedObjective
from model.forecasters.drift import compute_daily_drift
from model.forecasters.forecast import LEVELS
from model.forecasters.forecaster import FittedForecaster
from model.forecasters.term_structure import TERM_STRUCTURE
from model.recipe import CALIBRATED, Recipe
from model.training.dataset import create_window_views
from tests import synthetic_data
from tests.synthetic_data import keep_only_closes
from tests.training import TrainingHarness

from .fitted_forecasters import BARS, SPY_BARS, VIX_BARS, add_covariates, add_market, fit_forecaster


@pytest.fixture
def pretrained_forecaster():
    return FittedForecaster(calibrated.NETWORK, calibrated.NETWORK.load_pretrained_weights(CALIBRATED, date.max))


@pytest.fixture
def pooled_objective():
    bars_by_ticker = {
        str(bar_count): synthetic_data.generate_bars(bar_count, seed=bar_count) for bar_count in (120, 150, 130)
    }
    return CalibratedObjective(CALIBRATED, calibrated.compute_training_data(CALIBRATED, bars_by_ticker, None))


def sample_window_indices(objective, window_length):
    batches = objective.sample_batches(window_length, np.random.default_rng(0))
    return np.concatenate([window_indices.ravel() for window_indices, *_ in batches])


def replicate_first_member(weights):
    """Return `weights` with every ensemble member replaced by the first."""
    heads = {
        weight_name: weights[weight_name][:1].repeat(CalibratedObjective.MEMBER_COUNT, axis=0)
        for weight_name in ("W", "W_reports", "W_market", "b")
    }
    lstms = {
        weight_name: weights[f"members.0.{weight_name.split('.')[2]}"]
        for weight_name in weights
        if weight_name.startswith("members")
    }
    return weights | heads | lstms


@pytest.mark.parametrize(
    ("options", "is_pretrained"),
    [
        pytest.param({"test": "2015:"}, True, id="holdout_after_pretraining"),
        pytest.param({"test": "2014-12-31:"}, False, id="test_overlaps_pretraining"),
        pytest.param({"test": "2015:", "patience": 1}, False, id="validation_overlaps_pretraining"),
        pytest.param({"head_start": False}, False, id="disabled"),
        pytest.param({"hidden": 9}, False, id="other_hidden_size"),
    ],
)
def test_pretrained_weights_are_used_only_if_applicable(options, is_pretrained):
    training = TrainingHarness(Recipe(recipe="calibrated", **options), {"A": synthetic_data.generate_bars(3500)})
    assert training.trainer.get_weights()["W"].any() == is_pretrained


def test_load_pretrained_weights_skips_training_period_ending_earlier():
    split = Split(Period(end=date(2012, 1, 3)))
    assert calibrated.NETWORK.load_pretrained_weights(CALIBRATED, split.first_holdout_day) is None


def test_pretrained_weights_match_current_features(pretrained_forecaster):
    data = calibrated.compute_training_data(CALIBRATED, {"A": add_market(BARS)}, None)
    assert pretrained_forecaster.architecture == read_architecture(data.constants)
    assert pretrained_forecaster.architecture.feature_names == compute_feature_matrix(BARS).names


def test_pretrained_weights_widen_interval_on_earnings_session(pretrained_forecaster):
    def compute_width(earnings_date, is_after_close):
        earnings_dates = pd.DataFrame({"date": [pd.Timestamp(earnings_date)], "late": [int(is_after_close)]})
        forecast = pretrained_forecaster.predict(add_earnings_columns(BARS, earnings_dates), -1)
        return np.ptp(forecast.quantiles[0, CLOSE, 1:-1])

    earnings_widths = compute_width("2024-07-01", False), compute_width("2024-06-28", True)
    ordinary_widths = compute_width("2024-07-01", True), compute_width("2024-08-01", False)
    assert min(earnings_widths) > 1.3 * max(ordinary_widths)


def test_training_loss_matches_predicted_quantiles(monkeypatch):
    """Compare them with trained weights and identical members, before the online calibration."""
    bars, raw_quantiles = add_covariates(BARS), []

    def record_raw_quantiles(predict_raw, *_):
        raw_quantiles.extend(predict_raw(np.array([1]), 0, True))
        return []

    weights = replicate_first_member(fit_forecaster("calibrated", has_covariates=True).parameters)
    monkeypatch.setattr(prediction, "build_forecasts", record_raw_quantiles)
    monkeypatch.setattr(training_data, "WARM_UP_DAY_COUNT", 0)
    monkeypatch.setattr(CalibratedObjective, "LONG_HORIZON_LOSS_WEIGHT", 0)
    recipe = Recipe(recipe="calibrated", hidden=7, layers=2)
    data = calibrated.compute_training_data(recipe, {"A": bars}, weights)
    objective = CalibratedObjective(recipe, data)
    objective.noise.zero_()
    (windows,) = create_window_views(data, [64], "cpu")
    zero_indices = torch.zeros(CalibratedObjective.MEMBER_COUNT, 1, dtype=torch.long)

    loss = objective.compute_loss(windows, zero_indices, zero_indices, zero_indices == 0).item()

    prediction.predict(weights, bars, 0, [1])
    targets = compute_target_returns(bars, 1)
    targets[:, CLOSE] -= compute_daily_drift(bars, TERM_STRUCTURE.daily_drift)
    errors = (targets[..., None] - raw_quantiles[0]) / compute_base_features(bars).scale[:, None, None]
    assert loss == pytest.approx(compute_pinball_loss(errors, LEVELS)[8:64].mean(), rel=1e-4)


def compute_close_width(forecaster, bars, horizon=1):
    return np.log(np.divide(*forecaster.predict(bars, -1, horizon).quantiles[0, CLOSE, [-2, 1]]))


def test_higher_vix_widens_range(pretrained_forecaster):
    vix_bars = VIX_BARS.copy()
    vix_bars.loc[BARS.index[-5] :, "close"] *= 1.6
    widths = [compute_close_width(pretrained_forecaster, add_market(BARS, BARS, bars)) for bars in (VIX_BARS, vix_bars)]
    assert widths[1] > 1.1 * widths[0]


def test_missing_market_values_equal_absent_columns(pretrained_forecaster):
    blank_bars = add_market(BARS, SPY_BARS.set_axis(SPY_BARS.index - pd.Timedelta(weeks=1000)))
    expected = pretrained_forecaster.predict(BARS, 600, 5).quantiles
    np.testing.assert_array_equal(pretrained_forecaster.predict(blank_bars, 600, 5).quantiles, expected)


def test_market_features_bypass_lstms(pretrained_forecaster):
    bars = add_market(BARS, BARS)
    parameters = pretrained_forecaster.parameters | {"W_market": 0 * pretrained_forecaster.parameters["W_market"]}
    forecaster = FittedForecaster(calibrated.NETWORK, parameters)
    np.testing.assert_array_equal(forecaster.predict(bars, -1).quantiles, forecaster.predict(BARS, -1).quantiles)


def replace_feature_names(forecaster, feature_names, **weights):
    architecture = forecaster.architecture.model_copy(update={"feature_names": feature_names})
    parameters = forecaster.parameters | weights | {ARCHITECTURE_KEY: architecture.encode()}
    return FittedForecaster(forecaster.forecaster, parameters)


def test_features_are_selected_by_stored_name():
    forecaster = fit_forecaster("linear")
    names = forecaster.architecture.feature_names
    reversed_forecaster = replace_feature_names(forecaster, names[::-1], W=forecaster.parameters["W"][:, :, ::-1])
    expected = forecaster.predict(BARS, -1).quantiles
    np.testing.assert_allclose(reversed_forecaster.predict(BARS, -1).quantiles, expected, rtol=1e-9)


def test_unknown_stored_feature_is_refused():
    forecaster = fit_forecaster("linear")
    with pytest.raises(UserError, match="no feature 'future'"):
        replace_feature_names(forecaster, (*forecaster.architecture.feature_names[1:], "future")).predict(BARS)


def test_training_on_close_only_bars_gives_finite_weights():
    bars_by_ticker = {"A": keep_only_closes(BARS)}
    weights = TrainingHarness(Recipe(recipe="calibrated", head_start=False, epochs=1), bars_by_ticker).fit().parameters
    assert all(np.isfinite(array).all() for array in weights.values())


def test_close_only_range_resembles_range_of_full_bars(pretrained_forecaster):
    widths = [
        np.ptp(np.log(pretrained_forecaster.predict(bars, 60).quantiles[:100, CLOSE, 1:-1]), axis=1).mean()
        for bars in (BARS, keep_only_closes(BARS))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_restore_state_keeps_current_architecture():
    trainer = TrainingHarness(CALIBRATED, {"A": BARS}).trainer
    expected = trainer.get_weights()[ARCHITECTURE_KEY]
    trainer.restore_state(trainer.get_state() | {f"weights/{ARCHITECTURE_KEY}": torch.zeros(3, dtype=torch.uint8)}, [])
    np.testing.assert_array_equal(trainer.get_weights()[ARCHITECTURE_KEY], expected)


def test_sampled_window_stays_within_ticker(pooled_objective):
    ticker_indices = np.repeat(range(3), pooled_objective.row_counts)
    window_indices = sample_window_indices(pooled_objective, 64)
    assert (ticker_indices[window_indices] == ticker_indices[window_indices + 63]).all()


def test_sample_batches_covers_every_window(pooled_objective):
    assert len(set(sample_window_indices(pooled_objective, 64))) == sum(pooled_objective.row_counts - 63)
