import numpy as np
import pytest

from model.data.bars import CLOSE, HIGH, get_prices
from model.data.returns import compute_log_returns, compute_percent_returns
from model.evaluation.holdout import Outcomes, predict_outcomes
from model.evaluation.periods import Period
from model.forecasters.range_baselines import GARCH
from model.forecasters.registry import get_baselines
from tests import synthetic_data

from .fitted_forecasters import BARS


def test_garch_uses_fallback_parameters_without_convergence(monkeypatch):
    from arch.univariate.base import ARCHModelResult

    monkeypatch.setattr(ARCHModelResult, "convergence_flag", 9)
    assert get_baselines()["garch"].fit_horizons(BARS[:333]).parameters["garch"][2:5].tolist() == [0.03, 0.1, 0.9]


def test_garch_scale_matches_arch_conditional_volatility():
    from arch import arch_model

    parameters, log_returns = GARCH.fit(BARS, 1), compute_log_returns(BARS)
    reference = arch_model(log_returns[1:, CLOSE], p=1, o=1, q=1, rescale=False).fix(parameters["garch"][:5])
    scale = GARCH.predict_scale(parameters, BARS, 1)
    np.testing.assert_allclose(scale[400:-1], reference.conditional_volatility[400:], rtol=1e-3)


def test_var_matches_statsmodels():
    from statsmodels.tsa.api import VAR

    returns = compute_percent_returns(BARS)[1:]
    expected = VAR(returns).fit(5).forecast(returns[-5:], 1)[0, :4]
    prices = get_baselines()["var"].fit_horizons(BARS).predict(BARS, -1).point[0]
    np.testing.assert_allclose(prices / get_prices(BARS)[-1] - 1, expected, atol=1e-9)


def generate_delisted_bars(seed):
    """Return bars whose close is constant for 350 sessions, then falls by 70% and later triples."""
    bars = synthetic_data.generate_bars(800, seed=seed)
    bars.iloc[150:500, :4] = bars["close"].iloc[149]
    bars.iloc[495:, :4] *= 0.3
    bars.iloc[600:, :4] *= 3
    bars.iloc[::19, HIGH] *= 1.0001
    return bars


@pytest.mark.parametrize("name", get_baselines("pinball"))
@pytest.mark.parametrize("seed", [0, 1])
def test_baseline_loss_on_delisted_share_is_bounded(name, seed):
    bars = generate_delisted_bars(seed)
    outcomes = Outcomes.from_period(bars, Period(start=bars.index[521].date()), 20)
    (forecast,) = predict_outcomes(get_baselines()[name].fit_horizons(bars[:520], [20]), [outcomes])
    assert forecast.is_valid()
    assert outcomes.compute_losses(forecast)["pinball"].mean() < 0.3


@pytest.mark.parametrize("name", get_baselines())
def test_baseline_without_training_outcomes_gives_valid_forecast(name):
    bars = BARS.assign(unknown_night=np.arange(len(BARS)) % 40 == 0)
    assert get_baselines()[name].fit_horizons(bars[:300], [63]).predict(bars, 300, 63).is_valid()


@pytest.mark.parametrize("name", get_baselines("pinball"))
def test_quarter_range_from_short_history_has_plausible_coverage(name):
    def compute_coverage(seed):
        bars = synthetic_data.generate_bars(500, seed=seed)
        outcomes = Outcomes.from_period(bars, Period(start=bars.index[121].date()), 63)
        (forecast,) = predict_outcomes(get_baselines()[name].fit_horizons(bars[:120], [63]), [outcomes])
        return outcomes.compute_losses(forecast)["close_coverage_90"].mean()

    assert np.mean([compute_coverage(seed) for seed in range(8)]) > 0.65
