"""The checks of a plug-in's predictions: look-ahead, missing values and units."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ...data.bars import CLOSE, Array, Mask
from ...data.earnings import EarningsCalendar
from ...data.returns import compute_log_returns
from ..forecaster import InsufficientHistoryError
from .discovery import PluginError

MAX_WARM_UP_DAY_COUNT = 200  # the leading rows that may be NaN; a request of 250 bars must get a forecast
LOOK_AHEAD_TOLERANCE = 1e-4  # of a day's range; float32 results depend on the number of rows
CONSECUTIVE_CUTOFF_COUNT = 5  # one on each weekday, for a leak within calendar weeks
SPREAD_CUTOFF_COUNT = 5
LARGE_MOVE_CUTOFF_COUNT = 3
MIN_TRAINING_COVERAGE = 0.5  # of the interval between the outermost levels, which is nominally 0.98
MAX_WIDTH_RATIO = 10  # of that interval to the targets' own


class LookAheadError(PluginError):
    pass


def _list_cutoffs(bars: pd.DataFrame, min_bar_count: int) -> list[int]:
    """Return the ascending lengths to which `bars` are truncated.

    Some end just before the largest moves and around the last earnings day, where a rare leak gains most.
    """
    bar_count, first_cutoff = len(bars), max(min_bar_count, len(bars) // 4)
    spread = np.linspace(first_cutoff, bar_count, SPREAD_CUTOFF_COUNT, endpoint=False).astype(int)
    move_sizes = np.abs(compute_log_returns(bars)[first_cutoff:, CLOSE])
    large_moves = first_cutoff + move_sizes.argsort()[-LARGE_MOVE_CUTOFF_COUNT:]
    last_earnings_day = np.flatnonzero(EarningsCalendar.from_bars(bars).is_earnings_day)[-1:]
    consecutive = range(bar_count - CONSECUTIVE_CUTOFF_COUNT, bar_count)
    cutoffs = {*spread, *large_moves, *last_earnings_day, *(last_earnings_day + 1), *consecutive}
    return sorted(int(cutoff) for cutoff in cutoffs if cutoff >= min_bar_count)


def _find_changed_days(actual: Array, expected: Array) -> np.ndarray:
    """Return the indices of the days of `actual` (day, field, level) that differ from those of `expected`."""
    expected = expected[: len(actual)]
    with np.errstate(invalid="ignore"):
        tolerance = LOOK_AHEAD_TOLERANCE * np.nan_to_num(np.ptp(expected, axis=2, keepdims=True), posinf=0)
    return np.flatnonzero(~np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True).all(axis=(1, 2)))


def check_no_look_ahead(
    plugin_name: str, predict: Callable[[pd.DataFrame], Array], ticker: str, bars: pd.DataFrame, min_bar_count: int
) -> None:
    """Raise unless `predict` gives the same rows for truncated `bars` as for all of them."""
    # The shortest come first, so that a cache in the plug-in cannot hold a later bar.
    truncated_predictions = [predict(bars.iloc[:cutoff]) for cutoff in _list_cutoffs(bars, min_bar_count)]
    expected = predict(bars)
    for actual in truncated_predictions:
        if not len(changed_days := _find_changed_days(actual, expected)):
            continue
        if len(_find_changed_days(predict(bars), expected)):
            raise PluginError(
                f"The plug-in {plugin_name!r} gives different predictions for the same bars, so it cannot be checked "
                "for look-ahead. Seed any sampling in `predict`, and turn dropout off."
            )
        raise LookAheadError(
            f"The plug-in {plugin_name!r} looks ahead: its prediction for {ticker} on "
            f"{bars.index[changed_days[-1]].date()} changes when the bars after {bars.index[len(actual) - 1].date()} "
            "are removed. Look for a negative shift, a centred window, a backward fill, or a statistic of all rows."
        )


def get_finite_mask(quantiles: Array) -> Mask:
    return np.isfinite(quantiles).all(axis=(1, 2))


def check_finite(plugin_name: str, quantiles: Array, dates: pd.Index, start_index: int) -> None:
    """Raise if `quantiles` (day, field, level) are not finite on a day from `start_index`, except in the warm-up."""
    is_finite = get_finite_mask(quantiles)
    if not is_finite.any() and len(dates) <= MAX_WARM_UP_DAY_COUNT:
        raise InsufficientHistoryError(
            f"Insufficient history: the plug-in {plugin_name!r} predicts only NaN from {len(dates)} bars. "
            "Supply a longer history."
        )
    warm_up_count = int(is_finite.argmax()) if is_finite.any() else len(dates)
    start_index = max(start_index, warm_up_count) if warm_up_count <= MAX_WARM_UP_DAY_COUNT else 0
    if len(invalid_dates := dates[start_index:][~is_finite[start_index:]]):
        raise PluginError(
            f"The plug-in {plugin_name!r} predicted NaN or infinity on {len(invalid_dates)} of {len(dates)} days, "
            f"last on {invalid_dates[-1].date()}. Only its first rows, at most {MAX_WARM_UP_DAY_COUNT}, may be NaN. "
            "Give a longer rolling window `min_periods`."
        )


def check_units(plugin_name: str, close_quantiles: Array, close_targets: Array) -> None:
    """Raise unless `close_quantiles` (day, level) have the location and scale of the training period's targets."""
    lower, upper = close_quantiles[:, 0], close_quantiles[:, -1]
    target_lower, target_upper = np.quantile(close_targets, [0.01, 0.99])
    coverage = ((lower <= close_targets) & (close_targets <= upper)).mean()
    if coverage < MIN_TRAINING_COVERAGE or np.median(upper - lower) > MAX_WIDTH_RATIO * (target_upper - target_lower):
        raise PluginError(
            f"The plug-in {plugin_name!r} does not predict quantiles of log returns: its typical range of the close is "
            f"{np.median(lower):.3g} to {np.median(upper):.3g}, and the targets' is {target_lower:.3g} to "
            f"{target_upper:.3g}. Return log(price / last close), and not prices, ratios or percentages."
        )
