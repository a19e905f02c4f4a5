"""From a model's raw quantiles to forecasts: the drift, the online calibration, and the order of the horizons."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, HIGH, OPEN, Array, Mask
from ..data.targets import compute_target_returns
from .architecture import Architecture, TermStructure
from .calibration import Corrections, apply_corrections, compute_corrections
from .drift import compute_daily_drift, compute_targets_without_drift
from .forecast import Forecast, RangeFactors

# Returns the quantiles of log returns without the drift, as (horizon, day, field, level). Its arguments are the
# horizons, the index of the first day, and whether to allow for scheduled earnings.
RawPredictor = Callable[[np.ndarray, int, bool], Array]

TERM_STRUCTURE = TermStructure(calibrated_horizons=(1, 5, 20, 63), daily_drift=0.0005, min_growth_exponent=0.35)


def select_knot_horizons(term_structure: TermStructure, max_horizon: int) -> list[int]:
    """Return the calibrated horizons from which those up to `max_horizon` are interpolated."""
    knots = term_structure.calibrated_horizons
    return list(knots[: np.searchsorted(knots, max_horizon) + 1])


def compute_interpolation_weights(horizons: np.ndarray, knot_horizons: Sequence[int]) -> Array:
    """Return the weights (horizon, knot) that interpolate linearly in the log of the horizon."""
    return np.array([np.interp(np.log(horizons), np.log(knot_horizons), row) for row in np.eye(len(knot_horizons))]).T


def _get_level_signs(quantiles: Array) -> np.ndarray:
    """Return -1 for each level below the median, 0 for it, and 1 above."""
    return np.sign(np.arange(quantiles.shape[-1]) - quantiles.shape[-1] // 2)


def order_horizons(quantiles: Array, ex_earnings_quantiles: Array, min_growth_exponent: float) -> Array:
    """Return the sorted `quantiles` (horizon from 1, day, field, level), widened so that none shrinks with the horizon.

    Each session adds a minimum to the square of a quantile's distance from 0: upwards for the high, downwards for the
    low, and outwards for the close. It follows from the next session's `ex_earnings_quantiles` (day, field, level).
    """
    signs = np.array(np.broadcast_arrays(0, 1, -1, _get_level_signs(quantiles)))[HIGH:]
    distances, horizons = signs * quantiles[:, :, HIGH:], np.arange(1, len(quantiles) + 1)[:, None, None, None]
    min_squares = np.maximum(signs * ex_earnings_quantiles[:, HIGH:], 0) ** 2 * horizons ** (2 * min_growth_exponent)
    squares = min_squares + np.maximum.accumulate(distances * np.abs(distances) - min_squares)  # they keep the sign
    return np.concatenate([quantiles[:, :, :HIGH], signs * np.sign(squares) * np.sqrt(np.abs(squares))], axis=2)


def _sort_levels(quantiles: Array) -> Array:
    return np.sort(quantiles, axis=-1) if (quantiles[..., 1:] < quantiles[..., :-1]).any() else quantiles


def _remove_skew(quantiles: Array, is_symmetric: Mask) -> Array:
    """Return `quantiles` (horizon, day, field, level), with a symmetric close on the days of `is_symmetric`."""
    if is_symmetric.any():
        closes = quantiles[:, :, CLOSE]
        quantiles[:, :, CLOSE] = np.where(is_symmetric[:, None], (closes - closes[..., ::-1]) / 2, closes)
    return quantiles


def _cover_open(quantiles: Array) -> Array:
    """Return `quantiles` (horizon, day, field, level), with the close at least as dispersed as the next open."""
    signs = _get_level_signs(quantiles)
    quantiles[:, :, CLOSE] = signs * np.maximum(signs * quantiles[:, :, CLOSE], signs * quantiles[0, :, OPEN])
    return quantiles


def build_forecasts(
    predict_raw: RawPredictor, architecture: Architecture, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]
) -> list[Forecast]:
    """Return a forecast for each of `horizons`, from each day of `bars[start_index:]`. All `bars` calibrate it.

    A horizon's forecast does not depend on which others are requested.
    """
    term_structure = architecture.term_structure
    all_horizons, calibrated_horizons, drift = sorted({1, *horizons}), sorted({1, *horizons}), np.zeros(len(bars))
    if term_structure:
        all_horizons = list(range(1, max(horizons) + 1))
        calibrated_horizons = select_knot_horizons(term_structure, max(horizons))
        drift = compute_daily_drift(bars, term_structure.daily_drift)

    def predict_sorted(horizons: Sequence[int], start_index: int, includes_earnings: bool = True) -> Array:
        quantiles = _sort_levels(predict_raw(np.array(horizons), start_index, includes_earnings))
        # The shape's skew is that of shares. Without their drift, it would imply a direction.
        return _remove_skew(quantiles, drift[start_index:] == 0) if term_structure else quantiles

    corrections: list[Corrections] = []
    for horizon in calibrated_horizons:
        if term_structure:
            outcomes = compute_targets_without_drift(bars, horizon, drift)
        else:
            outcomes = compute_target_returns(bars, horizon)
        quantiles, next_session = predict_sorted([horizon], 0)[0], corrections[0] if corrections else None
        corrections.append(
            compute_corrections(architecture.calibration, quantiles, outcomes, horizon, next_session, start_index)
        )
    weights = compute_interpolation_weights(np.array(all_horizons), calibrated_horizons)
    scales = np.tensordot(weights, np.array([knot.scales for knot in corrections]), 1)
    shifts = np.tensordot(weights, np.array([knot.shifts for knot in corrections]), 1)

    def predict_calibrated(horizon_count: int, includes_earnings: bool = True) -> Array:
        quantiles = predict_sorted(all_horizons[:horizon_count], start_index, includes_earnings)
        quantiles = apply_corrections(quantiles, scales[:horizon_count], shifts[:horizon_count])
        return _cover_open(_sort_levels(quantiles)) if term_structure else quantiles

    quantiles = predict_calibrated(len(all_horizons))
    if term_structure and len(all_horizons) > 1:
        quantiles = order_horizons(quantiles, predict_calibrated(1, False)[0], term_structure.min_growth_exponent)

    forecasts = []
    for horizon in horizons:
        log_returns = quantiles[all_horizons.index(horizon)].copy()
        log_returns[:, OPEN] = quantiles[0, :, OPEN]  # all horizons have the same open
        log_returns[:, CLOSE] += horizon * drift[start_index:, None]
        forecasts.append(Forecast.from_log_returns(bars, start_index, horizon, log_returns))
    return forecasts


def add_earnings_factor(forecasts: list[Forecast], predict_raw: RawPredictor, last_index: int) -> list[Forecast]:
    """Return `forecasts`, with the factor by which earnings widen the next session's close on the day `last_index`."""
    widths = [np.ptp(predict_raw(np.array([1]), last_index, flag)[0, 0, CLOSE]) for flag in (True, False)]
    factors = RangeFactors(earnings=float(widths[0] / widths[1]) if all(widths) else 1.0)
    return [replace(forecast, factors=factors) if forecast.horizon == 1 else forecast for forecast in forecasts]
