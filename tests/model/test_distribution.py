import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from model.distribution import TAIL_SHAPE, QuantileDistribution
from model.errors import UserError
from model.forecasters.forecast import LEVELS

LOG_NORMAL = QuantileDistribution(LEVELS, 100 * np.exp(0.02 * stats.norm.ppf(LEVELS)))
SKEWED = QuantileDistribution(LEVELS, np.array([80, 92, 95, 98, 100, 101, 103, 105, 112.0]))
GRID_LEVELS = (np.arange(400_000) + 0.5) / 400_000


def test_ppf_returns_quantiles_at_their_levels():
    np.testing.assert_allclose(SKEWED.ppf(LEVELS), SKEWED.quantiles)


def test_cdf_matches_log_normal_between_levels():
    prices = np.linspace(96, 104, 17)
    np.testing.assert_allclose(LOG_NORMAL.cdf(prices), stats.norm.cdf(np.log(prices / 100), 0, 0.02))


@given(spacings=st.lists(st.floats(1e-4, 0.3), min_size=9, max_size=9), level=st.floats(1e-7, 1 - 1e-7))
def test_cdf_inverts_ppf(spacings, level):
    distribution = QuantileDistribution(LEVELS, np.exp(np.cumsum(spacings)))
    assert distribution.cdf(distribution.ppf(level)) == pytest.approx(level, rel=1e-6)


def test_upper_tail_is_generalised_pareto():
    scale = TAIL_SHAPE * np.log(112 / 105) / (1 - 0.2**TAIL_SHAPE)
    expected = 0.01 * stats.genpareto.sf(150 / 112 - 1, TAIL_SHAPE, scale=scale)
    assert 1 - SKEWED.cdf(150) == pytest.approx(expected)


def test_cdf_is_zero_and_one_at_limits():
    assert SKEWED.cdf([-1, 0, np.inf]).tolist() == [0, 0, 1]


def test_volatility_matches_numerical_integral():
    assert SKEWED.compute_volatility() == pytest.approx(np.log(SKEWED.ppf(GRID_LEVELS)).std(), rel=1e-3)


@pytest.mark.parametrize("level", [0.6, 0.95, 0.975, 0.99])
@pytest.mark.parametrize("is_short", [False, True])
def test_expected_shortfall_matches_numerical_integral(level, is_short):
    losses = np.sort((SKEWED.ppf(GRID_LEVELS) / 100 - 1) * (1 if is_short else -1))
    expected = losses[round(level * len(losses)) :].mean()
    assert SKEWED.compute_expected_shortfall(100, level, is_short) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "compute",
    [
        pytest.param(lambda distribution: distribution.cdf(np.array([70, 99, 130])[:, None]), id="cdf"),
        pytest.param(lambda distribution: distribution.ppf(np.array([0.001, 0.3])[:, None]), id="ppf"),
        pytest.param(lambda distribution: distribution.compute_volatility()[None], id="volatility"),
        pytest.param(
            lambda distribution: distribution.compute_expected_shortfall(100, [[0.95], [0.99]]), id="shortfall"
        ),
    ],
)
def test_stacked_distributions_equal_single_ones(compute):
    stacked = QuantileDistribution(LEVELS, np.stack([LOG_NORMAL.quantiles, SKEWED.quantiles]))
    expected = np.column_stack([compute(LOG_NORMAL), compute(SKEWED)])
    np.testing.assert_allclose(compute(stacked), expected)


def test_equal_quantiles_give_step_function():
    distribution = QuantileDistribution(LEVELS, np.full(9, 50.0))
    assert distribution.cdf([49.99, 50.01]) == pytest.approx([0, 1])


def test_missing_quantiles_give_nan():
    distribution = QuantileDistribution(LEVELS, np.full(9, np.nan))
    assert np.isnan([distribution.cdf(1), distribution.ppf(0.5), distribution.compute_volatility()]).all()


@pytest.mark.parametrize(
    ("levels", "quantiles", "expected"),
    [
        ([0.9, 0.1], [1, 2], "ascending"),
        ([5, 95], [1, 2], "between 0 and 1"),
        ([0.1, 0.9], [1, 2, 3], "needs 2 levels"),
        ([0.1, 0.9], [2, 1], "do not decrease"),
        ([0.1, 0.9], [-0.01, 0.01], "positive prices"),
    ],
)
def test_invalid_arguments_are_refused(levels, quantiles, expected):
    with pytest.raises(UserError, match=expected):
        QuantileDistribution(levels, quantiles)


@pytest.mark.parametrize("level", [1, 97.5])
def test_expected_shortfall_refuses_invalid_level(level):
    with pytest.raises(UserError, match="between 0 and 1"):
        SKEWED.compute_expected_shortfall(100, level)
