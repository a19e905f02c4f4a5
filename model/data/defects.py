"""Detectors that distinguish data defects from genuine price moves.

`prices` has shape (day, field), and `log_returns` is the result of `compute_log_returns`.
"""

import numpy as np

from .bars import CLOSE, HIGH, LOW, OPEN, Array, Mask

MAX_MINOR_RANGE_VIOLATION = 0.03
MAX_MID_QUOTE_RANGE_VIOLATION = 0.25  # how far an illiquid stock's mid quote can lie from its trades
MAX_ILLIQUID_RUN_LENGTH = 4  # consecutive days without a trade, or with a mid quote, that an illiquid market can have
MIN_ROUNDED_REPEAT_FREQUENCY = 0.1  # the fraction of unchanged closes that shows a coarsely rounded price
MAX_WICK = np.log(8)  # genuine wicks reach a factor of 4, and a misplaced decimal point gives 10
MAX_HIGH_LOW_RANGE = np.log(50)  # exceeded by a bar that opens in pounds and closes in pence
MAX_NON_TRADING_DAY_DISTANCE = np.log(2.5)  # from the previous close to the nearest price of the bar
MAX_REVERSED_NON_TRADING_DAY_DISTANCE = np.log(1.1)  # the same, if the next open reverses the move
MAX_EXCURSION_BARS = 5
COMMON_SPLIT_RATIOS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
MIN_POSSIBLE_SPLIT_GAP = np.log(1.25) - 0.04
MIN_LIKELY_SPLIT_GAP = np.log(1.5) - 0.03
EXTREME_GAP = np.log(3)  # a larger gap is a likely split even if it matches no common ratio
REFERENCE_WINDOW_LENGTH = 20  # the days that define a ticker's typical behaviour


def _compute_run_lengths(mask: Mask) -> np.ndarray:
    """Return the number of consecutive true values of `mask` that end at each index."""
    indices = np.arange(len(mask))
    last_false_indices = np.maximum.accumulate(np.where(mask, -1, indices))
    return indices - last_false_indices


def _get_reference_window(values: Array, day_index: int) -> Array:
    """Return up to REFERENCE_WINDOW_LENGTH `values` that precede `day_index`."""
    return values[max(day_index - REFERENCE_WINDOW_LENGTH, 0) : day_index]


def _compute_reference_median(values: Array, day_index: int) -> float:
    return float(np.median(np.nan_to_num(_get_reference_window(values, day_index))))


def compute_range_violation(prices: Array) -> Array:
    """Return the largest relative distance by which any price of each bar lies above its high or below its low."""
    ratio_above_high = prices.max(axis=1) / prices[:, HIGH]
    ratio_below_low = prices[:, LOW] / prices.min(axis=1)
    return np.maximum(ratio_above_high, ratio_below_low) - 1


def detect_impossible_bars(prices: Array) -> Mask:
    """Return the bars whose range violation is too large or too persistent for a mid quote.

    A persistent violation occurs when only some columns are adjusted.
    """
    violation = compute_range_violation(prices)
    is_persistent = _compute_run_lengths(violation > MAX_MINOR_RANGE_VIOLATION) > MAX_ILLIQUID_RUN_LENGTH
    return (violation > MAX_MID_QUOTE_RANGE_VIOLATION) | is_persistent


def detect_filler_rows(prices: Array, volume: Array, is_close_only: Mask) -> Mask:
    """Return the rows with a single price and no volume. In `is_close_only`, they must also repeat the last close."""
    is_filler = (prices[:, HIGH] == prices[:, LOW]) & ~(volume > 0)
    closes = prices[is_close_only, CLOSE]
    is_filler[is_close_only] &= closes == np.append(np.nan, closes)[:-1]
    return is_filler


def detect_extreme_wicks(log_returns: Array) -> Mask:
    """Return the bars whose high or low is too extreme to be a trade."""
    body_top = np.maximum(np.maximum(log_returns[:, OPEN], log_returns[:, CLOSE]), 0)
    body_bottom = np.minimum(np.minimum(log_returns[:, OPEN], log_returns[:, CLOSE]), 0)
    wick = np.maximum(log_returns[:, HIGH] - body_top, body_bottom - log_returns[:, LOW])
    return (wick > MAX_WICK) | (log_returns[:, HIGH] - log_returns[:, LOW] > MAX_HIGH_LOW_RANGE)


def _compute_distance_from_previous_close(log_returns: Array) -> Array:
    """Return the log distance from the previous close to the nearest price of each bar."""
    return np.maximum(np.maximum(log_returns[:, LOW], -log_returns[:, HIGH]), 0)


def detect_non_trading_day_outliers(log_returns: Array) -> Mask:
    """Return the bars that are too far from the previous close to be plausible on a non-trading day."""
    distance = _compute_distance_from_previous_close(log_returns)
    next_open_return = log_returns[:, CLOSE] + np.append(log_returns[1:, OPEN], np.inf)  # from the previous close
    is_reversed = np.abs(next_open_return) < np.minimum(0.2, distance / 2)
    return (distance > MAX_NON_TRADING_DAY_DISTANCE) | (
        is_reversed & (distance > MAX_REVERSED_NON_TRADING_DAY_DISTANCE)
    )


def _find_abnormal_gap_indices(log_returns: Array, min_gap: float) -> list[int]:
    """Return the indices of gaps above `min_gap` that are also large relative to the ticker's recent returns.

    An absolute threshold is insufficient, because a penny stock can double every other day.
    """
    gaps, absolute_returns = np.abs(log_returns[:, OPEN]), np.abs(log_returns[:, CLOSE])
    return [
        day_index
        for day_index in np.flatnonzero(gaps > min_gap).tolist()
        if gaps[day_index] > 8 * _get_reference_window(absolute_returns, day_index).mean()
    ]


def detect_excursions(log_returns: Array) -> Mask:
    """Return the runs of up to MAX_EXCURSION_BARS bars between an abnormal gap and a gap that reverses it."""
    is_excursion, distance = np.zeros(len(log_returns), bool), _compute_distance_from_previous_close(log_returns)
    for start_index in _find_abnormal_gap_indices(log_returns, MIN_LIKELY_SPLIT_GAP):
        gap = log_returns[start_index, OPEN]
        later_gaps = log_returns[start_index + 1 : start_index + 1 + MAX_EXCURSION_BARS, OPEN]
        reversal_offsets = np.flatnonzero(np.abs(later_gaps + gap) < min(0.2, abs(gap) / 4))
        ends_previous_excursion = is_excursion[start_index - 1]
        if len(reversal_offsets) and distance[start_index] > 0.8 * abs(gap) and not ends_previous_excursion:
            is_excursion[start_index : start_index + 1 + reversal_offsets[0]] = True
    return is_excursion


def detect_halts(log_returns: Array, volume: Array, is_close_only: Mask) -> Mask:
    """Return the bars that only repeat the previous close, after MAX_ILLIQUID_RUN_LENGTH consecutive such bars.

    They are a trading halt, or the days before a listing. In `is_close_only`, a rounded price such as a bond fund's
    repeats by chance, so where it often did before the run, only REFERENCE_WINDOW_LENGTH repeats are a halt.
    """
    is_idle = (np.abs(log_returns).max(axis=1) < 1e-5) & ~(volume > 0)
    run_lengths = _compute_run_lengths(is_idle)
    is_halt = run_lengths > MAX_ILLIQUID_RUN_LENGTH
    for day_index in np.flatnonzero(is_halt & is_close_only & (run_lengths < REFERENCE_WINDOW_LENGTH)).tolist():
        start_index = day_index + 1 - run_lengths[day_index]
        was_idle = is_idle[max(start_index - 3 * REFERENCE_WINDOW_LENGTH, 1) : start_index]
        is_halt[day_index] = not len(was_idle) or was_idle.mean() < MIN_ROUNDED_REPEAT_FREQUENCY
    return is_halt


def estimate_split_ratio(gap: float) -> float:
    """Return the split ratio that best explains the log `gap`: 2 if the price halves, and 0.5 if it doubles."""
    ratio = COMMON_SPLIT_RATIOS[np.abs(np.log(COMMON_SPLIT_RATIOS) - abs(gap)).argmin()]
    if abs(np.log(ratio) - abs(gap)) > 0.1:
        ratio = round(np.exp(abs(gap)), 2)
    return float(ratio if gap < 0 else 1 / ratio)


def detect_split_gaps(log_returns: Array, turnover: Array) -> tuple[Mask, Mask]:
    """Return the masks of likely and of possible splits: days with an abnormal gap but a normal range and `turnover`.

    A genuine crash or takeover bid has a wide range or a high turnover. A split is likely if its gap matches a common
    ratio of 3:2 or more, or exceeds EXTREME_GAP.
    """
    is_likely_split, is_possible_split = np.zeros((2, len(log_returns)), bool)
    ranges = log_returns[:, HIGH] - log_returns[:, LOW]
    for day_index in _find_abnormal_gap_indices(log_returns, MIN_POSSIBLE_SPLIT_GAP):
        gap, typical_range = abs(log_returns[day_index, OPEN]), _compute_reference_median(ranges, day_index)
        is_extreme = gap > EXTREME_GAP
        has_wide_range = ranges[day_index] > max(0.02 + 3 * typical_range, gap / 6 if is_extreme else 0)
        # A price in the wrong unit also inflates the turnover.
        corrected_turnover = turnover[day_index] / np.exp(max(log_returns[day_index, OPEN], 0))
        # Bad news often lowers a price by a third, and seldom by half.
        turnover_multiple = 4 if gap > np.log(2) - 0.1 else 2
        has_high_turnover = 0 < turnover_multiple * _compute_reference_median(turnover, day_index) < corrected_turnover
        if not has_wide_range and not has_high_turnover:
            matches_common_ratio = np.abs(np.log(COMMON_SPLIT_RATIOS) - gap).min() < 0.03 + typical_range / 2
            is_likely_split[day_index] = gap > MIN_LIKELY_SPLIT_GAP and (is_extreme or matches_common_ratio)
            is_possible_split[day_index] = not is_likely_split[day_index]
    return is_likely_split, is_possible_split


def detect_locked_bars(log_returns: Array) -> Mask:
    """Return the single-price bars that are far from the previous close, if the preceding bars have a range."""
    ranges = log_returns[:, HIGH] - log_returns[:, LOW]
    is_locked = (ranges == 0) & (np.abs(log_returns[:, CLOSE]) > 0.03)
    for day_index in np.flatnonzero(is_locked).tolist():
        is_locked[day_index] = _compute_reference_median(ranges, day_index) > 0
    return is_locked


def _compute_centered_frequency(mask: Mask, radius: int) -> Array:
    """Return the fraction of true values of `mask` within `radius` days of each day."""
    cumulative_counts = np.append(0, np.cumsum(mask))
    indices = np.arange(len(mask))
    start_indices, stop_indices = np.maximum(indices - radius, 0), np.minimum(indices + radius + 1, len(mask))
    true_counts = cumulative_counts[stop_indices] - cumulative_counts[start_indices]
    return true_counts / np.maximum(stop_indices - start_indices, REFERENCE_WINDOW_LENGTH / 2)


def detect_closes_repeating_open(prices: Array) -> Mask:
    """Return the bars whose close was sampled at the start of the day, as in much of Yahoo's FX data.

    Their close persistently equals the open, and their range contains the next open more often than the previous close.
    """
    open_, high, low, close = prices.T
    repeats_open = np.abs(close - open_) < 0.15 * (high - low)
    is_persistent = _compute_centered_frequency(repeats_open, REFERENCE_WINDOW_LENGTH) > 0.6
    if not is_persistent.any():
        return is_persistent
    next_open, previous_close = np.append(open_[1:], np.nan), np.append(np.nan, close[:-1])
    next_open_frequency, previous_close_frequency = (
        _compute_centered_frequency(is_persistent & (low <= price) & (price <= high), 250)
        for price in (next_open, previous_close)
    )
    return is_persistent & (next_open_frequency > 1.2 * previous_close_frequency)
