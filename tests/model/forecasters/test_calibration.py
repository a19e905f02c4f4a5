import numpy as np
import pytest

from model.data.bars import CLOSE, OPEN
from model.forecasters.calibration import CALIBRATION, apply_corrections, compute_corrections
from model.forecasters.forecast import LEVELS

NORMAL_QUANTILES = np.quantile(np.random.default_rng(1).normal(size=100_000), LEVELS)


def calibrate_quantiles(quantiles, outcomes):
    corrections = compute_corrections(CALIBRATION, quantiles, outcomes, 1, None)
    return apply_corrections(quantiles, corrections.scales, corrections.shifts)


def test_calibration_restores_coverage_after_volatility_change():
    returns = np.random.default_rng(0).normal(size=(1500, 4)) * np.where(np.arange(1500) < 500, 1, 2)[:, None]
    static_quantiles = np.tile(np.quantile(returns[:500], LEVELS), (1500, 4, 1))

    def compute_coverage(quantiles):
        return ((quantiles[700:-1, :, 1] <= returns[701:]) & (returns[701:] <= quantiles[700:-1, :, -2])).mean()

    calibrated_quantiles = calibrate_quantiles(static_quantiles, np.roll(returns, -1, axis=0))
    assert compute_coverage(static_quantiles) < 0.65
    assert 0.88 < compute_coverage(calibrated_quantiles) < 0.92


def test_close_coverage_is_independent_of_constant_open():
    outcomes = np.random.default_rng(0).normal(size=(3000, 4))
    outcomes[:, OPEN] = 0
    quantiles = calibrate_quantiles(np.tile(NORMAL_QUANTILES, (3000, 4, 1)), outcomes)[:, CLOSE]
    is_covered = (quantiles[:, 1] <= outcomes[:, CLOSE]) & (outcomes[:, CLOSE] <= quantiles[:, -2])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("level_index", [0, 1, -2, -1])
def test_each_tail_of_skewed_outcomes_is_calibrated(level_index):
    outcomes = np.random.default_rng(0).standard_t(3, size=(8000, 4))
    outcomes[outcomes > 0] *= 0.5
    quantiles = calibrate_quantiles(np.tile(NORMAL_QUANTILES, (8000, 4, 1)), outcomes)
    rate, level = (outcomes < quantiles[..., level_index])[2000:].mean(), LEVELS[level_index]
    assert rate == pytest.approx(level, abs=0.15 * min(level, 1 - level))


def test_close_median_does_not_shift():
    outcomes = np.random.default_rng(0).normal(1, size=(500, 4))
    quantiles = calibrate_quantiles(np.tile(NORMAL_QUANTILES, (500, 4, 1)), outcomes)
    assert (quantiles[:, CLOSE, 4] == NORMAL_QUANTILES[4]).all()
