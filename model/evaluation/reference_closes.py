"""The comparison of a ledger's stored closes with current bars: each forecast's scale, and whether the bars continue.

A source rescales all earlier bars after a split or a dividend, and changes single bars in a correction. To tell the two
apart, each forecast stores *reference closes*: earlier closes as the source gave them at the time. A forecast's *scale*
is the factor that converts current prices to those of its `as_of` day.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.adjustment import PRICE_ROUNDING_TOLERANCE
from ..data.bars import Array, BarsByTicker, Mask

REFERENCE_LAG_DAYS = (1, 7, 14, 21, 28, 35, 42)  # calendar days, so that an inserted bar shifts no other reference
REFERENCE_COLUMNS = [f"close_lag_{day_count}" for day_count in REFERENCE_LAG_DAYS]
CLOSE_TOLERANCE = 0.001  # a smaller relative change of a close does not affect its forecast
CONTINUITY_FORECAST_COUNT = 5  # the latest forecasts whose stored closes are compared with new bars
MIN_COMPARED_RETURN_COUNT = 3


def get_closes_as_of(bars: pd.DataFrame, as_of_dates: np.ndarray) -> Array:
    """Return an array (date, 1 + lag) of the close of each of `as_of_dates`, followed by its reference closes.

    A reference close is the last one on or before its day. A value is NaN if `bars` does not have it.
    """
    bar_dates = bars.index.to_numpy()
    dates = as_of_dates[:, None] - np.array([0, *REFERENCE_LAG_DAYS], "m8[D]")
    indices = bar_dates.searchsorted(dates, "right") - 1
    is_available = (indices >= 0) & (dates <= bar_dates[-1])
    is_available[:, 0] &= bar_dates[indices[:, 0]] == as_of_dates
    return np.where(is_available, bars["close"].to_numpy(np.float64)[indices], np.nan)


class TickerForecasts:
    """One ticker's ledger rows, with the stored closes of each forecast compared with `bars`."""

    def __init__(self, as_of_dates: np.ndarray, stored_closes: Array, bars: pd.DataFrame) -> None:
        """`as_of_dates` is sorted, and `stored_closes` has each row's `last_close` and reference closes."""
        self.bars = bars
        is_first_row = np.append(True, (as_of_dates[1:] > as_of_dates[:-1]) | (np.diff(stored_closes[:, 0]) != 0))
        self.forecast_indices = np.cumsum(is_first_row) - 1  # (row,)
        current_closes = get_closes_as_of(bars, as_of_dates[is_first_row])
        self.log_ratios = np.log(stored_closes[is_first_row] / current_closes)  # (forecast, 1 + lag)
        # A vendor that quotes whole cents rounds every price again after an adjustment.
        cents = 100 * bars["close"].to_numpy(np.float64)[-60:]
        is_quoted_in_cents = np.allclose(cents, cents.round(), rtol=0, atol=1e-3)
        self.rounding_errors = is_quoted_in_cents * PRICE_ROUNDING_TOLERANCE / np.fmin.reduce(current_closes, axis=1)

    def expand_to_forecasts(self, row_mask: Mask) -> Mask:
        """Return the mask of all rows of each forecast that has a row in `row_mask`."""
        return np.isin(self.forecast_indices, self.forecast_indices[row_mask])

    def verify_continuity(self) -> bool | None:
        """Return whether most returns between the latest stored closes equal those of the bars, or None if unknown.

        Returns are independent of the scale, and an adjustment or a correction changes only one or two.
        """
        indices = np.flatnonzero(~np.isnan(self.log_ratios).all(axis=1))[-CONTINUITY_FORECAST_COUNT:]
        log_ratios = self.log_ratios[indices]
        return_errors = np.abs(np.append(np.diff(log_ratios, axis=1), np.diff(log_ratios[:, 0])))
        return_errors = return_errors[~np.isnan(return_errors)]
        if len(return_errors) < MIN_COMPARED_RETURN_COUNT:
            return None
        return bool(np.mean(return_errors <= CLOSE_TOLERANCE + self.rounding_errors[indices].max()) >= 0.5)

    def estimate_log_scales(self) -> tuple[Array, Array]:
        """Return each row's log scale, which is NaN if it is unknown, and the rounding error of that scale.

        A forecast's `last_close` gives one estimate, its reference closes another, and the next forecast a third. The
        last bar is never rescaled, so it takes the place of a next forecast. One event changes only one of the three: a
        correction changes the first, a late adjustment the second, and an adjustment on the next day the third.
        """
        log_scales, rounding_errors = np.full(len(self.log_ratios), np.nan), np.zeros(len(self.log_ratios))
        indices = np.flatnonzero(~np.isnan(self.log_ratios[:, 0]))
        as_of_estimates = self.log_ratios[indices, 0].tolist()
        reference_estimates = np.ma.median(np.ma.masked_invalid(self.log_ratios[indices, 1:]), axis=1).filled(np.nan)
        padded_estimates = [*as_of_estimates[:1] * 2, *as_of_estimates, 0.0, 0.0]
        next_estimate = 0.0
        for position, index in reversed(list(enumerate(indices))):
            window, reference_estimate = padded_estimates[position : position + 5], float(reference_estimates[position])
            previous_estimate, as_of_estimate = window[1:3]
            is_rescaled = reference_estimate != 0 and previous_estimate != 0
            rounding_errors[index] = self.rounding_errors[index] if is_rescaled else 0
            tolerance = CLOSE_TOLERANCE + rounding_errors[index]
            if math.isnan(reference_estimate):
                log_scale = _estimate_scale_from_neighbours(window, tolerance)
            elif abs(previous_estimate - next_estimate) <= tolerance < abs(as_of_estimate - next_estimate):
                log_scale = next_estimate  # an adjustment does not affect a single forecast
            else:
                low, median, high = sorted([as_of_estimate, reference_estimate, next_estimate])
                log_scale = median if min(median - low, high - median) <= tolerance else reference_estimate
            log_scales[index] = log_scale
            next_estimate = next_estimate if math.isnan(log_scale) else log_scale
        return log_scales[self.forecast_indices], rounding_errors[self.forecast_indices]


def _estimate_scale_from_neighbours(estimates: list[float], tolerance: float) -> float:
    """Return the log scale of the middle one of five consecutive forecasts without reference closes, or NaN.

    Adjustments make their `estimates` a step function, which the median preserves. Another median needs a majority.
    """
    median = sorted(estimates)[2]
    is_close = [abs(estimate - median) <= tolerance for estimate in estimates]
    return median if is_close[2] or sum(is_close) >= 3 else math.nan


def iterate_ticker_forecasts(
    ledger: pd.DataFrame, bars_by_ticker: BarsByTicker
) -> Iterator[tuple[str, np.ndarray, TickerForecasts]]:
    """Yield each ticker of `bars_by_ticker` that has unfrozen rows in `ledger`, their indices, and its forecasts."""
    if ledger.empty:
        return
    as_of_dates, is_frozen = ledger["as_of"].to_numpy(), ledger["is_frozen"].to_numpy(bool)
    stored_closes = ledger[["last_close", *REFERENCE_COLUMNS]].to_numpy(np.float64)
    for ticker, ticker_indices in ledger.groupby("ticker").indices.items():
        row_indices = ticker_indices[~is_frozen[ticker_indices]]
        if len(row_indices) and (bars := bars_by_ticker.get(str(ticker))) is not None:
            row_indices = row_indices[np.argsort(as_of_dates[row_indices], kind="stable")]
            yield str(ticker), row_indices, TickerForecasts(as_of_dates[row_indices], stored_closes[row_indices], bars)


def verify_continuity(ledger: pd.DataFrame, bars_by_ticker: BarsByTicker) -> dict[str, bool | None]:
    """Return, for each ticker with forecasts in `ledger`, whether its bars are those that they were made from.

    The value is None if the bars overlap too few of the stored closes.
    """
    return {
        ticker: forecasts.verify_continuity()
        for ticker, _, forecasts in iterate_ticker_forecasts(ledger, bars_by_ticker)
    }
