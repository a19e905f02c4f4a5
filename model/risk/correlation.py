"""A portfolio's scale, from the correlations of its factors' residuals up to each day.

A day's covariance is a weighted sum of the outer products of earlier residuals. It is only ever applied to a vector, so
no matrix of factor by factor is formed.
"""

import numpy as np

from ..data.bars import Array

MAX_LAG = 1000  # sessions
WEIGHTS_BY_DECAY = {0.997: 0.55, 0.97: 0.25, 0.8: 0.2}  # a mixture of exponential means; chosen on data to 2015
LAGGED_WEIGHTS_BY_DECAY = {0.997: 1.0}
MIN_RELIABLE_RESIDUAL_COUNT = 250  # from this many, a factor's correlations are taken as they are measured
_BLOCK_SIZE = 250  # days


def _build_kernel(weights_by_decay: dict[float, float]) -> Array:
    """Return the weight of each lag, followed by a 0 for every other lag."""
    lags = np.arange(MAX_LAG)
    return np.append(sum(weight * (1 - decay) * decay**lags for decay, weight in weights_by_decay.items()), 0)


_KERNEL, _LAGGED_KERNEL = _build_kernel(WEIGHTS_BY_DECAY), _build_kernel(LAGGED_WEIGHTS_BY_DECAY)


def _divide(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, or 0 where `denominator` is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _apply_correlation(residuals: Array, weights: Array, exposures: Array) -> Array:
    """Return each day's correlation matrix times its `exposures`. `weights` is (day, row of `residuals`)."""
    deviations = np.sqrt(weights @ residuals**2)
    return _divide((_divide(exposures, deviations) @ residuals.T * weights) @ residuals, deviations)


def _apply_lagged_correlation(residuals: Array, weights: Array, exposures: Array, market_ids: np.ndarray) -> Array:
    """Return the same for the correlations between one market's day and another's next day, in both directions."""
    deviations, products = np.sqrt(weights @ residuals**2), np.zeros_like(exposures)
    today, yesterday, weights = residuals[1:], residuals[:-1], weights[:, 1:]
    for market_id in np.unique(market_ids):
        is_member = market_ids == market_id
        projections = _divide(exposures * ~is_member, deviations) @ residuals.T
        products[:, is_member] = (projections[:, :-1] * weights) @ today[:, is_member]
        products[:, is_member] += (projections[:, 1:] * weights) @ yesterday[:, is_member]
    return _divide(products, deviations)


def _compute_block(
    residuals: Array, lags: np.ndarray, exposures: Array, market_ids: np.ndarray | None, horizon: int
) -> Array:
    """Return the result of `compute_scale_contributions` for the days of `lags` (day, row of `residuals`)."""
    worst_case_scales = np.zeros_like(exposures)
    if market_ids is not None:
        residual_counts = (lags < MAX_LAG).astype(np.float64) @ (residuals != 0)
        worst_case_fractions = np.maximum(1 - residual_counts / MIN_RELIABLE_RESIDUAL_COUNT, 0) ** 2
        worst_case_scales, exposures = worst_case_fractions * np.abs(exposures), (1 - worst_case_fractions) * exposures
    variances = exposures * _apply_correlation(residuals, _KERNEL[lags], exposures)
    if market_ids is not None and len(np.unique(market_ids)) > 1:
        lagged = exposures * _apply_lagged_correlation(residuals, _LAGGED_KERNEL[lags], exposures, market_ids)
        lagged *= 1 - 1 / max(horizon, 2)  # the fraction of the sessions that are followed by another
        headroom = np.abs(exposures).sum(axis=1) ** 2 - variances.sum(axis=1)  # to correlations of 1
        variances += lagged * _divide(headroom, lagged.sum(axis=1)).clip(0, 1)[:, None]
    return _divide(variances, np.sqrt(np.maximum(variances.sum(axis=1, keepdims=True), 0))) + worst_case_scales


def compute_scale_contributions(
    residuals: Array, exposures: Array, market_ids: np.ndarray | None = None, horizon: int = 1
) -> Array:
    """Return each factor's part of the portfolio's scale, as (day, factor). The parts sum to that scale.

    `exposures` are the values times the scales over `horizon` sessions, on the last days of `residuals` (session,
    factor). With `market_ids`, two corrections apply, and both only widen the scale:

    - A market that closes earlier, or has a holiday, follows the others a day later. That covariance is added, and one
      session gets the correlation of two.
    - A fraction of a young factor is taken to move entirely against the portfolio.
    """
    contributions, first_index = np.empty_like(exposures), len(residuals) - len(exposures)
    for start in range(0, len(exposures), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        day_indices = first_index + np.arange(len(exposures))[block]
        row_indices = np.arange(max(day_indices[0] - MAX_LAG, 0), day_indices[-1] + 1)
        lags = (day_indices[:, None] - row_indices).clip(-1, MAX_LAG)
        lags[lags < 0] = MAX_LAG
        contributions[block] = _compute_block(residuals[row_indices], lags, exposures[block], market_ids, horizon)
    return contributions
