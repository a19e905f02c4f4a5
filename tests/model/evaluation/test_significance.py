import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from model.evaluation.significance import compute_diebold_mariano_p_value, compute_kupiec_p_value


def test_diebold_mariano_matches_regression_with_newey_west_errors():
    differences = pd.Series(np.random.default_rng(0).normal(0.1, 1, 252)).ewm(alpha=0.5).mean().to_numpy()
    regression = sm.OLS(differences, np.ones(252)).fit(cov_type="HAC", cov_kwds={"maxlags": 4, "use_correction": False})
    correction = np.sqrt((252 + 1 - 2 * 5 + 5 * 4 / 252) / 252)  # Harvey et al. 1997, with h = 5
    expected = 2 * stats.t.sf(abs(regression.tvalues[0] * correction), 251)
    assert compute_diebold_mariano_p_value(differences) == pytest.approx(expected)


def test_diebold_mariano_returns_one_for_identical_losses():
    assert compute_diebold_mariano_p_value(np.zeros(30)) == 1


@pytest.mark.parametrize("day_count", [20, 60, 252])
def test_diebold_mariano_false_positive_rate_on_independent_noise(day_count):
    samples = np.random.default_rng(0).normal(size=(2000, day_count))
    false_positive_rate = np.mean([compute_diebold_mariano_p_value(sample) < 0.05 for sample in samples])
    assert 0.035 < false_positive_rate < 0.07


@pytest.mark.parametrize("day_count", [180, 252, 1240])
def test_diebold_mariano_false_positive_rate_on_overlapping_noise(day_count):
    """Each day's difference is a sum over the next 20 sessions, of which it shares 19 with the next day's."""
    cumulative_sums = np.random.default_rng(0).standard_t(5, size=(3000, day_count + 20)).cumsum(axis=1)
    samples = cumulative_sums[:, 20:] - cumulative_sums[:, :-20]
    false_positive_rate = np.mean([compute_diebold_mariano_p_value(sample, horizon=20) < 0.05 for sample in samples])
    assert 0.035 < false_positive_rate < 0.065


def test_diebold_mariano_returns_none_below_min_day_count_of_horizon():
    assert compute_diebold_mariano_p_value(np.random.default_rng(0).normal(size=179), horizon=20) is None


def test_kupiec_matches_published_acceptance_region():
    accepted_counts = [
        violation_count
        for violation_count in range(100)
        if compute_kupiec_p_value(violation_count, day_count=1000) > 0.05
    ]
    assert accepted_counts == list(range(38, 65))
