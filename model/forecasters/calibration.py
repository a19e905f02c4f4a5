"""Online calibration: each day's quantiles are corrected with the coverage errors that were known at its close."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from ..data.bars import CLOSE, OPEN, Array
from .architecture import Calibration
from .forecast import LEVELS, get_level_slice

# Without limits, years of flat bars would accumulate an error that takes years to reverse.
MAX_SHARED_LOG_SCALE, MAX_SIDE_LOG_SCALE, MAX_TAIL_LOG_SCALE = 1.5, 2.5, 1.0
INTERVAL_OFFSET = 3  # the number of levels from the median to each bound of the 90% interval
# A field has a scale for each of these bounds: the 90% interval's, and the outermost levels.
LOWER, UPPER, LOWER_TAIL, UPPER_TAIL = range(BOUND_COUNT := 4)
CALIBRATION = Calibration(
    shift_rate=0.001,
    shared_rate=0.02,
    side_rate=0.01,
    tail_rate=0.1,
    shared_weights=(0, 1, 1, 6),
    shifts_median=False,
    scale_exponent=1.3,
    next_session_weight=0.25,
)


@dataclass(frozen=True)
class Corrections:
    """The state of the calibration on each day, or for `scales` and `shifts` on each day that is forecast."""

    shared_log_scales: Array  # (day,)
    scales: Array  # (day, field, level): the factor on a quantile's distance from the median
    shifts: Array  # (day, field, level), in widths of the 90% interval


def apply_corrections(quantiles: Array, scales: Array, shifts: Array) -> Array:
    """Return the sorted `quantiles` (..., level) with the `scales` and `shifts` of Corrections."""
    median_index = quantiles.shape[-1] // 2
    median = quantiles[..., median_index, None]
    width = quantiles[..., median_index + INTERVAL_OFFSET, None] - quantiles[..., median_index - INTERVAL_OFFSET, None]
    return median + (quantiles - median) * scales + shifts * width


@njit(cache=True, nogil=True, error_model="numpy")
def _track_corrections(
    quantiles: Array,
    outcomes: Array,
    levels: Array,
    horizon: int,
    start_index: int,
    prior_log_scales: Array,
    shift_rates: Array,
    shared_rates: Array,
    side_rate: float,
    tail_rate: float,
) -> tuple[Array, Array, Array]:
    """Return the fields of Corrections for `quantiles` of (field, level, day).

    `shift_rates` is (field, level), and `shared_rates` is (field,).
    """
    field_count, level_count, day_count = quantiles.shape
    median_index = level_count // 2
    lower_index, upper_index = median_index - INTERVAL_OFFSET, median_index + INTERVAL_OFFSET
    bound_indices = lower_index, upper_index, 0, level_count - 1
    bound_scales, max_scales, step_factors = (
        np.ones((field_count, BOUND_COUNT)),
        np.empty(BOUND_COUNT),
        np.empty((BOUND_COUNT, 2)),
    )
    for bound in range(BOUND_COUNT):
        rate, miss_rate = (side_rate, levels[lower_index]) if bound <= UPPER else (tail_rate, levels[0])
        max_scales[bound] = np.exp(MAX_SIDE_LOG_SCALE if bound <= UPPER else MAX_TAIL_LOG_SCALE)
        step_factors[bound, 0], step_factors[bound, 1] = np.exp(-rate * miss_rate), np.exp(rate * (1 - miss_rate))
    shared_log_scale, shared_log_scales = 0.0, np.empty(day_count)
    shift = np.zeros((field_count, level_count))
    scales = np.empty((day_count - start_index, field_count, level_count))
    shifts = np.empty((day_count - start_index, field_count, level_count))
    pending_quantiles = np.empty((horizon, field_count, level_count))  # a ring of the forecasts that await an outcome
    for t in range(day_count):
        slot = t % horizon  # of the forecast whose last session has just closed
        for field in range(field_count if t >= horizon else 0):
            outcome = outcomes[t - horizon, field]
            if np.isnan(outcome):
                continue
            for level in range(level_count):
                is_below = outcome < pending_quantiles[slot, field, level]
                shift[field, level] += shift_rates[field, level] * (levels[level] - is_below)
            for bound in range(BOUND_COUNT):
                quantile = pending_quantiles[slot, field, bound_indices[bound]]
                is_miss = outcome > quantile if bound in (UPPER, UPPER_TAIL) else outcome < quantile
                bound_scale = bound_scales[field, bound] * step_factors[bound, int(is_miss)]
                bound_scales[field, bound] = min(max(bound_scale, 1 / max_scales[bound]), max_scales[bound])
                if bound <= UPPER:
                    shared_log_scale += shared_rates[field] * (is_miss - levels[lower_index])
        shared_log_scale = min(max(shared_log_scale, -MAX_SHARED_LOG_SCALE), MAX_SHARED_LOG_SCALE)
        shared_log_scales[t], shared_scale = shared_log_scale, np.exp(prior_log_scales[t] + shared_log_scale)
        for field in range(field_count):
            median = quantiles[field, median_index, t]
            width = quantiles[field, upper_index, t] - quantiles[field, lower_index, t]
            for level in range(level_count):
                side = LOWER if level < median_index else UPPER
                scale = shared_scale * bound_scales[field, side]
                if level == 0 or level == level_count - 1:
                    scale *= bound_scales[field, LOWER_TAIL + side]
                distance = quantiles[field, level, t] - median
                pending_quantiles[slot, field, level] = median + distance * scale + shift[field, level] * width
                if t >= start_index:
                    scales[t - start_index, field, level] = scale
                    shifts[t - start_index, field, level] = shift[field, level]
    return shared_log_scales, scales, shifts


def compute_corrections(
    calibration: Calibration,
    quantiles: Array,
    outcomes: Array,
    horizon: int,
    next_session: Corrections | None,
    start_index: int = 0,
) -> Corrections:
    """Return the corrections of the sorted `quantiles` (day, field, level), from the `outcomes` that are not NaN.

    Row t of `outcomes` is known `horizon` days after day t. A miss widens all fields, and that side of its own field,
    and a hit narrows them, until each bound has its nominal rate of misses. Each quantile also shifts slowly towards
    its level. `next_session` is the result for horizon 1, which learns of a new regime first. The days
    from `start_index` are forecast.
    """
    levels, (day_count, field_count, level_count) = LEVELS[get_level_slice(quantiles)], quantiles.shape
    shift_rates = np.full((field_count, level_count), calibration.shift_rate / horizon**calibration.shift_exponent)
    if not calibration.shifts_median:
        shift_rates[[OPEN, CLOSE], level_count // 2] = 0
    shared_weights = np.array(calibration.shared_weights)
    shared_weights[OPEN] *= horizon == 1  # every horizon has the next session's open
    rate_factor = horizon**-calibration.scale_exponent
    return Corrections(
        *_track_corrections(
            np.ascontiguousarray(np.moveaxis(quantiles, 0, 2)),
            np.ascontiguousarray(outcomes),
            levels,
            horizon,
            start_index,
            calibration.next_session_weight * next_session.shared_log_scales if next_session else np.zeros(day_count),
            shift_rates,
            calibration.shared_rate * rate_factor * shared_weights / shared_weights.sum(),
            calibration.side_rate * rate_factor,
            calibration.tail_rate / horizon**calibration.tail_exponent,
        )
    )
