"""The distribution of a portfolio's profit: its median, plus its scale times a shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.bars import Array
from ..forecasters.forecast import LEVELS
from .correlation import MAX_LAG, compute_scale_contributions
from .factors import MEDIAN_INDEX, MIN_SCALE, Factors, Predictor, build_factors, compute_scales
from .measures import compute_var_and_es, iterate_known_outcomes
from .portfolio import Portfolio

SHAPE_WINDOW_LENGTH = 2000  # sessions of the portfolio's standardised profits
MIN_SHAPE_COUNT, FULL_SHAPE_COUNT = 100, 500  # between these, their quantiles gain their full weight


@dataclass(frozen=True)
class RiskEstimate:
    """The risk over `horizon` sessions, from each of some days. Losses are positive."""

    horizon: int
    var: Array  # (day, risk level)
    es: Array  # (day, risk level)
    shares: Array  # (day, position): the fractions of both that the positions contribute, which sum to 1


def _compute_factor_values(factors: Factors, position_values: Array) -> Array:
    """Return the exposures (day, factor) of `position_values` (day, position). A foreign one counts twice."""
    currency_indices = np.arange(position_values.shape[1], len(factors.market_ids))
    return np.hstack([position_values, position_values @ (factors.currency_indices[:, None] == currency_indices)])


def _compute_contributions(
    residuals: Array, exposures: Array, extra_variances: Array, market_ids: np.ndarray | None = None, horizon: int = 1
) -> Array:
    """Return the factors' parts of the portfolio's scale. The extra sessions are independent, so they hedge nothing."""
    parts = compute_scale_contributions(residuals, exposures, market_ids, horizon)
    if not extra_variances.any():
        return parts
    extra_parts = compute_scale_contributions(residuals, exposures * np.sqrt(extra_variances), market_ids, horizon)
    variances = sum(values * values.sum(axis=1, keepdims=True) for values in (parts, extra_parts))
    scales = np.hypot(parts.sum(axis=1), extra_parts.sum(axis=1))[:, None]
    return variances / np.where(scales > 0, scales, np.inf)


def _compute_position_shares(factors: Factors, position_values: Array, contributions: Array) -> Array:
    """Return the positions' fractions of the factors' `contributions`. A currency's is divided by their values."""
    factor_values = _compute_factor_values(factors, position_values)
    unit_contributions = contributions / np.where(factor_values == 0, np.inf, factor_values)
    currency_parts = np.where(factors.currency_indices >= 0, unit_contributions[:, factors.currency_indices], 0)
    parts = contributions[:, : position_values.shape[1]] + position_values * currency_parts
    parts = np.where(parts.sum(axis=1, keepdims=True) > 0, parts, np.abs(position_values) + MIN_SCALE)  # a full hedge
    return parts / parts.sum(axis=1, keepdims=True)


def _compute_mean_shape(quantiles: Array, factor_values: Array) -> Array:
    """Return the exposure-weighted mean of the factors' distances from their medians, in scales, as (day, level)."""
    distances = quantiles - quantiles[..., MEDIAN_INDEX, None]
    long_sums = np.einsum("df,dfl->dl", np.maximum(factor_values, 0), distances)
    short_sums = np.einsum("df,dfl->dl", np.minimum(factor_values, 0), distances)[:, ::-1]
    total_exposures = (np.abs(factor_values) * compute_scales(quantiles)).sum(axis=1, keepdims=True)
    return (long_sums + short_sums) / np.where(total_exposures > 0, total_exposures, 1)


def _blend_with_past_shape(shape: Array, factors: Factors, residuals: Array, position_values: Array) -> Array:
    """Return the one-session `shape`, moved towards the quantiles of the portfolio's past profits in its scales.

    The more evenly its risk is spread, the further it moves. A single position keeps the shape of its forecast.
    """
    quantiles, position_count = factors.quantiles_by_horizon[1], position_values.shape[1]
    factor_values = _compute_factor_values(factors, position_values)
    exposures = factor_values * compute_scales(quantiles)
    scales = _compute_contributions(residuals, exposures, factors.extra_variances_by_horizon[1]).sum(axis=1)
    forecast_errors = (factor_values * (np.roll(factors.returns, -1, axis=0) - quantiles[..., MEDIAN_INDEX])).sum(
        axis=1
    )
    has_scale = scales > MIN_SCALE * np.abs(factor_values).sum(axis=1)
    outcomes = forecast_errors / np.where(has_scale, scales, np.nan)
    sizes = np.abs(exposures[-len(shape) :, :position_count])
    shape = shape.copy()
    for index, window in enumerate(iterate_known_outcomes(outcomes, 1, SHAPE_WINDOW_LENGTH, len(shape))):
        if len(window) > MIN_SHAPE_COUNT and sizes[index].any():
            weight = np.interp(len(window), [MIN_SHAPE_COUNT, FULL_SHAPE_COUNT], [0, 1])
            weight *= 1 - ((sizes[index] / sizes[index].sum()) ** 2).sum()
            shape[index] += weight * (np.quantile(window, LEVELS) - shape[index])
    return shape


def estimate_factor_risk(
    factors: Factors, values: Array, horizons: Sequence[int], day_count: int
) -> list[RiskEstimate]:
    """Return the risk of the constant position `values` for each of `horizons`, from the last `day_count` sessions."""
    residuals, all_position_values = factors.compute_residuals(), values * factors.is_held
    position_values = all_position_values[-day_count:]
    factor_values, estimates = _compute_factor_values(factors, position_values), []
    for horizon in horizons:
        quantiles = factors.quantiles_by_horizon[horizon][-day_count:]
        exposures = factor_values * compute_scales(quantiles)
        extra_variances = factors.extra_variances_by_horizon[horizon][-day_count:]
        contributions = _compute_contributions(residuals, exposures, extra_variances, factors.market_ids, horizon)
        shape = _compute_mean_shape(quantiles, factor_values)
        undiversified_scales = (np.abs(exposures) * np.sqrt(1 + extra_variances)).sum(axis=1, keepdims=True)
        max_distances = np.abs(shape) * undiversified_scales
        if horizon == 1 and len(values) > 1:  # a longer horizon has too few disjoint outcomes
            shape = _blend_with_past_shape(shape, factors, residuals, all_position_values)
        medians = (factor_values * quantiles[..., MEDIAN_INDEX]).sum(axis=1, keepdims=True)
        distances = (contributions.sum(axis=1, keepdims=True) * shape).clip(-max_distances, max_distances)
        pnl_quantiles = medians + np.sort(distances)
        var, es = compute_var_and_es(pnl_quantiles, np.abs(position_values).sum(axis=1), bool(values.sum() < 0))
        shares = _compute_position_shares(factors, position_values, contributions)
        estimates.append(RiskEstimate(horizon, var, es, shares))
    return estimates


def forecast_factors(portfolio: Portfolio, predict: Predictor, horizons: Sequence[int], day_count: int = 1) -> Factors:
    """Return the factors of `portfolio`, with the history that its risk from the last `day_count` sessions needs."""
    return build_factors(portfolio, predict, horizons, day_count + SHAPE_WINDOW_LENGTH + MAX_LAG + 1, day_count)


def compute_undiversified_var(factors: Factors, values: Array, horizons: Sequence[int]) -> Array:
    """Return the sum of the VaRs that the positions have alone on the last day, as (horizon, risk level)."""
    return np.sum(
        [
            [
                estimate.var[-1]
                for estimate in estimate_factor_risk(factors.select_position(index), values[[index]], horizons, 1)
            ]
            for index in range(len(values))
        ],
        axis=0,
    )
