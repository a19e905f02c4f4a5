"""Significance tests for loss differences and for quantile coverage."""

__lazy_modules__ = ["arch.bootstrap", "scipy.special"]  # slow to import, and a short ledger needs neither

import math
import warnings

import numpy as np
import pandas as pd
from arch.bootstrap import MCS
from scipy.special import stdtr

from ..data.bars import Array
from ..limits import get_min_day_count

SIGNIFICANCE_LEVEL = 0.05
DISJOINT_OUTCOMES_PER_COSINE = 5
MIN_COSINE_COUNT = 3


def is_significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < SIGNIFICANCE_LEVEL


def _estimate_newey_west_variance(residuals: Array) -> tuple[float, int]:
    """Return the variance of the mean of the zero-mean `residuals`, and its degrees of freedom.

    This is the Newey-West estimator, with Harvey, Leybourne and Newbold's small-sample correction.
    """
    day_count = len(residuals)
    max_lag = int(4 * (day_count / 100) ** (2 / 9))
    autocovariances = [residuals[lag:] @ residuals[: day_count - lag] for lag in range(max_lag + 1)]
    weighted_sum = sum((1 - lag / (max_lag + 1)) * autocovariances[lag] for lag in range(1, max_lag + 1))
    variance = float(autocovariances[0] + 2 * weighted_sum) / ((day_count - max_lag) * (day_count - max_lag - 1))
    return variance, day_count - 1


def _estimate_cosine_variance(residuals: Array, horizon: int) -> tuple[float, int]:
    """Return the variance of the mean of the zero-mean `residuals` of overlapping outcomes, and its degrees of freedom.

    This is the equal-weighted cosine estimator, on the frequencies whose period is much longer than `horizon`. Its
    t-test has the nominal false-positive rate even with few cosines.
    """
    day_count = len(residuals)
    max_cosine_count = min(day_count // (DISJOINT_OUTCOMES_PER_COSINE * horizon), int(0.4 * day_count ** (2 / 3)))
    cosine_count = max(MIN_COSINE_COUNT, max_cosine_count)
    cosines = np.cos(np.pi * np.arange(1, cosine_count + 1)[:, None] * (np.arange(day_count) + 0.5) / day_count)
    return 2 * float(np.mean((cosines @ residuals) ** 2)) / day_count**2, cosine_count


def compute_diebold_mariano_p_value(loss_differences: Array, horizon: int = 1) -> float | None:
    """Return the two-sided p-value that the daily `loss_differences` have mean zero, or None for too few days."""
    if len(loss_differences) < get_min_day_count(horizon):
        return None
    residuals = loss_differences - loss_differences.mean()
    if horizon == 1:
        variance, degrees_of_freedom = _estimate_newey_west_variance(residuals)
    else:
        variance, degrees_of_freedom = _estimate_cosine_variance(residuals, horizon)
    if variance <= 0:
        return 1.0 if not loss_differences.any() else 0.0
    return 2 * float(stdtr(degrees_of_freedom, -abs(loss_differences.mean()) / math.sqrt(variance)))


def compute_kupiec_p_value(exceedance_count: float, day_count: float, level: float = 0.05) -> float:
    """Return the p-value of the likelihood-ratio test that `exceedance_count` / `day_count` estimates `level`.

    An exceedance is an outcome below the quantile of `level`.
    """
    categories = ((exceedance_count, level), (day_count - exceedance_count, 1 - level))
    statistic = 2 * sum(
        count * math.log(count / (day_count * probability)) for count, probability in categories if count
    )
    return math.erfc(math.sqrt(max(statistic, 0) / 2))


def compute_christoffersen_p_value(is_exceeded: np.ndarray) -> float:
    """Return the p-value of the likelihood-ratio test that each of `is_exceeded` is independent of the one before."""
    counts = np.bincount(2 * is_exceeded[:-1] + is_exceeded[1:], minlength=4).reshape(2, 2)
    expected_counts = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * float(counts[counts > 0] @ np.log(counts[counts > 0] / expected_counts[counts > 0]))
    return math.erfc(math.sqrt(max(statistic, 0) / 2))


def compute_model_confidence_set(daily_losses: pd.DataFrame, horizon: int = 1) -> dict[str, float]:
    """Return Hansen's model confidence set as a p-value for each column of `daily_losses`. The 90% set is p > 0.1.

    The result is empty for too few days, or if two models' losses differ by a constant, as on flat prices.
    """
    if len(daily_losses) < get_min_day_count(horizon):
        return {}
    block_size = max(int(len(daily_losses) ** 0.5), 3 * horizon)
    confidence_set = MCS(daily_losses, size=0.1, reps=1000, block_size=block_size, seed=0)
    try:
        with warnings.catch_warnings(action="ignore"):
            confidence_set.compute()
    except RuntimeError:
        return {}
    return {str(model_name): float(p_value) for model_name, p_value in confidence_set.pvalues["Pvalue"][::-1].items()}
