"""Conversion of external forecasts to the price scale of the bars, which are adjusted for splits and dividends."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ..data.bars import Array
from ..errors import UserError
from ..forecasters.forecast import format_quantile_column
from .external_forecasts import format_row_location, list_price_columns, list_quantile_columns, parse_quantile_column
from .external_notes import NoteKind

MAX_PRICE_RATIO = 8  # between a forecast and the last close, in either direction: a larger one implies another unit
# These limits are multiples of the ticker's mean absolute daily log return.
MAX_MEDIAN_OFFSET = 4  # between the last close and the forecasts of the open and close
MAX_UNREPORTED_OFFSET = 0.5
MAX_STATED_PRICE_ERROR = 0.02  # a last_close or an actual with a larger one is ignored
MAX_NEGLIGIBLE_ADJUSTMENT = 0.1  # the mean log ratio of the quoted and the adjusted close
MAX_SCALE_CHANGE_BY_COLUMN = {"last_close": 0.4, "actual": 0.1}  # the median, from one forecast day to the next
MAX_DIVIDEND_YIELD_PER_SESSION = 0.0002  # by which a scale may also change between forecasts that are far apart
MAX_DISTANCE_RATIO = 0.5  # of the forecasts' distance from the close that they follow to that from the other
FACTOR_ROUNDING_TOLERANCE = 2e-6  # between two days of a source that rounds its adjusted close
FACTOR_WINDOW_LENGTH = 11  # forecast days
MIN_LOG_SPLIT_RATIO = 0.2
MIN_MEDIAN_SAMPLE_COUNT = 20  # with fewer forecasts, no median is checked
_SCALE_ERRORS = {
    "last_close": "last_close does not follow the close before the sessions that are forecast.",
    "actual": "actual or y does not follow the bars' prices. Add a field column unless they are closes.",
}


def _compute_stated_factors(rows: pd.DataFrame, name: str, bar_prices: Array, mean_abs_return: float) -> Array:
    """Return `bar_prices` / the column `name` of `rows`. A blank cell takes the factor of the nearest earlier day.

    Raise UserError if the factors change on most days, which splits and dividends cannot cause.
    """
    factors = pd.Series(bar_prices / rows[name].where(rows[name] > 0).to_numpy(float), rows["as_of_index"].to_numpy())
    daily_factors = factors.groupby(level=0).first()
    known_factors = daily_factors.dropna()
    dividend_allowance = MAX_DIVIDEND_YIELD_PER_SESSION * np.diff(known_factors.index)
    changes = np.abs(np.diff(np.log(known_factors.to_numpy()))) - dividend_allowance
    min_count = MIN_MEDIAN_SAMPLE_COUNT if name == "last_close" else 3  # a wrong `actual` would leak the outcome
    if len(known_factors) >= min_count and np.median(changes) > MAX_SCALE_CHANGE_BY_COLUMN[name] * mean_abs_return:
        raise UserError(
            f"{rows['ticker'].iloc[0]}'s {_SCALE_ERRORS[name]} "
            "If the dates are shifted, that is a likely look-ahead: `date` is the last day that a row forecasts."
        )
    return np.where(factors.isna(), daily_factors.ffill().bfill()[factors.index], factors)


def _compute_running_median(values: pd.Series, padding_mode: Any) -> Array:
    padded_values = np.pad(values.to_numpy(), FACTOR_WINDOW_LENGTH // 2, padding_mode)
    return np.median(sliding_window_view(padded_values, FACTOR_WINDOW_LENGTH), axis=1)


def _remove_outlying_factors(rows: pd.DataFrame, factors: Array, tolerance: float, is_outcome: bool) -> Array:
    """Return `factors`, with their running median where they differ from it by more than `tolerance`.

    The median keeps the steps of splits and dividends. A wrong cell would otherwise move its forecast.
    """
    daily_factors = pd.Series(factors).groupby(rows["as_of_index"].to_numpy()).median()
    medians, inner_medians = (_compute_running_median(daily_factors, mode) for mode in ("edge", "reflect"))
    if is_outcome:  # a step at either end cannot be told from a wrong cell, which would leak the outcome
        medians = np.where(np.abs(np.log(medians / inner_medians)) > MIN_LOG_SPLIT_RATIO, medians, inner_medians)
    medians = medians[daily_factors.index.get_indexer(rows["as_of_index"])]
    return np.where(np.abs(np.log(factors / medians)) > tolerance, medians, factors)


def _shift_factors_to_as_of(rows: pd.DataFrame, factors: Array) -> Array:
    """Return the `factors` of the days that `rows` forecast as those of their as-of days, where another row has one."""
    factors_by_index = pd.Series(factors, (rows["as_of_index"] + rows["horizon"]).to_numpy()).groupby(level=0).last()
    as_of_factors = factors_by_index.reindex(rows["as_of_index"]).to_numpy()
    return np.where(np.isnan(as_of_factors), factors, as_of_factors)


def _compute_central_offsets(rows: pd.DataFrame, last_closes: Array) -> Array:
    """Return log(central forecast / `last_closes`) for the `rows` of the open and close, and NaN for the others.

    Without a point forecast, the centre is that of the innermost symmetric interval.
    """
    centres, columns = rows["forecast"].to_numpy(float), list_quantile_columns(rows)
    for name in reversed(columns):
        if (level := parse_quantile_column(name)) < 0.5 and (mirror := format_quantile_column(1 - level)) in columns:
            centres = np.where(np.isnan(centres), (rows[name] + rows[mirror]) / 2, centres)
    return np.where(rows["field"].isin(["open", "close"]), np.log(centres / last_closes), np.nan)


def _measure_distance(rows: pd.DataFrame, last_closes: Array) -> float:
    """Return the mean absolute log distance of the forecasts in `rows` from `last_closes`.

    If they have no centre, as highs or single quantiles, it is the distance from each series' median offset.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        distances = pd.Series(_compute_central_offsets(rows, last_closes)).abs()
        if distances.notna().any():
            return float(distances.mean())
        offsets = pd.DataFrame(np.log(rows[list_price_columns(rows)].to_numpy(float) / last_closes[:, None]))
    medians = offsets.groupby([rows["field"].to_numpy(), rows["horizon"].to_numpy()]).transform("median")
    return float((offsets - medians).abs().mean().mean())


def _identify_scale(
    rows: pd.DataFrame, last_closes: Array, quoted_closes: Array, typical_move: float
) -> NoteKind | None:
    """Return QUOTED_SCALE if `rows` clearly follow `quoted_closes`, and None if they clearly follow `last_closes`.

    Otherwise return ASSUMED_SCALE if they are nearer to `last_closes`, and raise UserError if they are not.
    """
    quoted_distance, adjusted_distance = (_measure_distance(rows, closes) for closes in (quoted_closes, last_closes))
    mean_adjustment = np.abs(np.log(quoted_closes / last_closes)).mean()
    if quoted_distance < MAX_DISTANCE_RATIO * adjusted_distance:
        return NoteKind.QUOTED_SCALE
    if (
        adjusted_distance < MAX_DISTANCE_RATIO * quoted_distance
        or mean_adjustment <= MAX_NEGLIGIBLE_ADJUSTMENT * typical_move
    ):
        return None
    if quoted_distance < adjusted_distance:
        raise UserError(
            f"{rows['ticker'].iloc[0]}'s forecasts could follow the source's unadjusted or its adjusted close, which "
            f"differ by {np.expm1(mean_adjustment):.1%} on average. Add a last_close column on their scale."
        )
    return NoteKind.ASSUMED_SCALE


def _check_price_unit(rows: pd.DataFrame, last_closes: Array) -> None:
    """Raise UserError if any price in `rows` differs from its row's last close by more than MAX_PRICE_RATIO."""
    prices = rows[list_price_columns(rows)].to_numpy(float)
    ratios = prices / last_closes[:, None]
    is_out_of_range = (ratios > MAX_PRICE_RATIO) | (ratios < 1 / MAX_PRICE_RATIO)
    if is_out_of_range.any():
        row_index, column_index = np.argwhere(is_out_of_range)[0]
        raise UserError(
            "Forecasts have to be prices, in the unit of the bars. These are not "
            f"({format_row_location(rows[is_out_of_range.any(axis=1)])}): {list_price_columns(rows)[column_index]} is "
            f"{prices[row_index, column_index]:.6g}, and the last close is {last_closes[row_index]:.6g}."
        )


def _compute_median_offset(rows: pd.DataFrame, last_closes: Array) -> float:
    offsets = pd.Series(_compute_central_offsets(rows, last_closes)).dropna()
    return float(offsets.median()) if len(offsets) >= MIN_MEDIAN_SAMPLE_COUNT else 0.0


def rescale_rows(
    rows: pd.DataFrame, bars: pd.DataFrame, outcomes: Array, quoted_closes: pd.Series | None
) -> tuple[pd.DataFrame, NoteKind | None]:
    """Return one ticker's `rows` on the scale of `bars`, with its last closes and `outcomes`, and what to report.

    The scale of `rows` is that of their `last_close`, else that of their `actual`, else that of the source's
    `quoted_closes` if they follow those, and otherwise that of `bars`.
    """
    closes, as_of_indices = bars["close"].to_numpy(), rows["as_of_index"].to_numpy()
    last_closes, factors, note_kind = closes[as_of_indices], np.ones(len(rows)), None
    mean_abs_return = np.abs(np.diff(np.log(closes[: as_of_indices.max() + 2]))).mean()
    typical_move = mean_abs_return * rows["horizon"].max() ** 0.5
    stated_name = next((name for name in ("last_close", "actual") if (rows[name] > 0).any()), None)
    if stated_name:
        bar_prices = last_closes if stated_name == "last_close" else outcomes
        stated_factors = _compute_stated_factors(rows, stated_name, bar_prices, mean_abs_return)
        factors = _remove_outlying_factors(
            rows, stated_factors, MAX_STATED_PRICE_ERROR * mean_abs_return, is_outcome=stated_name == "actual"
        )
        if np.abs(np.log(factors / stated_factors)).max() > MAX_UNREPORTED_OFFSET * mean_abs_return:
            note_kind = NoteKind.INCONSISTENT_SCALE
        if stated_name == "actual":
            factors = _shift_factors_to_as_of(rows, factors)
    elif quoted_closes is not None:
        quoted_last_closes = quoted_closes.reindex(bars.index).fillna(bars["close"]).to_numpy()[as_of_indices]
        note_kind = _identify_scale(rows, last_closes, quoted_last_closes, typical_move)
        if note_kind is NoteKind.QUOTED_SCALE:
            factors = last_closes / quoted_last_closes
    prices = {name: rows[name].to_numpy(float) * factors for name in list_price_columns(rows)}
    if stated_name == "actual":  # otherwise a forecast of no change would count as a call of the direction
        is_unchanged = np.isclose(prices["forecast"], last_closes, rtol=FACTOR_ROUNDING_TOLERANCE, atol=0)
        prices["forecast"] = np.where(is_unchanged, last_closes, prices["forecast"])
    rows = rows.assign(**prices, last_close=last_closes, actual=outcomes)
    _check_price_unit(rows, last_closes)
    median_offset = _compute_median_offset(rows, last_closes)
    if abs(median_offset) > MAX_MEDIAN_OFFSET * typical_move:
        raise UserError(
            f"{rows['ticker'].iloc[0]}'s forecasts differ from the last close by a median of "
            f"{np.expm1(median_offset):+.0%}, as when they are not adjusted for splits and dividends as the bars are. "
            "Add a last_close column on their scale."
        )
    if not stated_name and abs(median_offset) > MAX_UNREPORTED_OFFSET * typical_move:
        note_kind = note_kind or NoteKind.PRICE_OFFSET
    return rows, note_kind
