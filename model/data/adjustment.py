"""Adjustment of prices for splits and dividends: exactly once, and only from a source's own columns.

A day's *factor* multiplies its four prices. Its *step* is log(factor / the previous day's factor), and its *gap* is
log(open / the previous close).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from ..findings import Finding, FindingKind, create_findings
from .bars import BAR_COLUMNS, CLOSE, FIELDS, OPEN, Array, Mask, get_prices, get_unknown_gap_mask

RELATIVE_ROUNDING_TOLERANCE = 0.002  # of a factor
PRICE_ROUNDING_TOLERANCE = 0.011  # in the price's currency unit
LARGE_STEP = np.log(1.1)
DIVIDEND_STEP_TOLERANCE = 0.02  # between the adjusted close's step and the dividend's
TYPICAL_GAP = 0.04  # the gap that small splits must jointly explain to count as unadjusted
MIN_LARGE_SPLIT = np.log(1.2)  # a smaller ratio is indistinguishable from an ordinary gap
UNIT_CHANGE_RATIOS = (100, 0.01)  # a change between pounds and pence does not affect the volume


@dataclass(frozen=True)
class _Adjustment:
    factors: Array  # (day,), and 1 on the last day
    uses_adjusted_close: bool
    dividend_count: int  # the dividends that `factors` take from the dividend column
    findings: list[Finding]


def _compute_gaps(prices: Array) -> Array:
    """Return each day's gap, which is 0 on the first day."""
    return np.log(prices[:, OPEN] / np.append(prices[0, OPEN], prices[:-1, CLOSE]))


def _multiply_later_ratios(ratios: Array) -> Array:
    """Return, for each day, the product of `ratios` over all later days."""
    return np.append(np.cumprod(ratios[:0:-1])[::-1], 1.0)


def _get_column(raw_rows: pd.DataFrame, name: str, default: float) -> Array:
    return raw_rows[name].to_numpy(np.float64) if name in raw_rows else np.full(len(raw_rows), default)


def filter_rows_keeping_actions(raw_rows: pd.DataFrame, keep_mask: Mask) -> pd.DataFrame:
    """Return the rows in `keep_mask`. A split or dividend on a dropped row moves to the next kept row."""
    kept_rows = raw_rows[keep_mask]
    next_kept_indices: np.ndarray = np.cumsum(keep_mask) - keep_mask
    if "split" in raw_rows:
        split_ratios = raw_rows["split"].where(raw_rows["split"] > 0, 1.0)
        kept_rows["split"] = split_ratios.groupby(next_kept_indices).prod().to_numpy()[: len(kept_rows)]
    if "dividend" in raw_rows:
        kept_rows["dividend"] = raw_rows["dividend"].groupby(next_kept_indices).sum().to_numpy()[: len(kept_rows)]
    return kept_rows


def _compute_source_factors(close: Array, adjusted_close: Array) -> tuple[Array, Array]:
    """Return `adjusted_close` / `close` and each step's rounding tolerance. Missing values are filled backward."""
    valid_indices = np.flatnonzero(adjusted_close > 0)
    if not len(valid_indices):
        return np.ones(len(close)), np.zeros(len(close))
    insertion_indices = valid_indices.searchsorted(np.arange(len(close)))
    fill_indices = valid_indices[np.minimum(insertion_indices, len(valid_indices) - 1)]
    tolerance = RELATIVE_ROUNDING_TOLERANCE + PRICE_ROUNDING_TOLERANCE / np.minimum(adjusted_close, close)[fill_indices]
    return (adjusted_close / close)[fill_indices], tolerance


def _detect_download_joins(steps: Array, gaps: Array, tolerance: Array) -> Mask:
    """Return the days on which two downloads with different bases are joined: the factor changes, but no price does.

    No dividend gives a negative step, and a split or a large dividend also appears in `gaps`.
    """
    is_large = np.abs(steps) > LARGE_STEP
    is_explained_by_gap = is_large & (-gaps * np.sign(steps) > np.abs(steps) / 4)
    is_decrease = steps < -tolerance
    is_large_increase = steps > LARGE_STEP + tolerance
    return (is_decrease | is_large_increase) & ~is_explained_by_gap


def _compute_dividend_steps(raw_rows: pd.DataFrame, close: Array) -> Array:
    remaining_fraction = 1 - _get_column(raw_rows, "dividend", 0.0) / np.append(np.inf, close[:-1])
    is_valid_dividend = (remaining_fraction > 0) & (remaining_fraction < 1)
    return -np.log(np.where(is_valid_dividend, remaining_fraction, 1.0))


def _compute_adjustment(raw_rows: pd.DataFrame, quoted_prices: Array) -> _Adjustment:
    """Return the adjustment that the adj_close and dividend columns of `raw_rows` imply."""
    days, close, gaps = raw_rows.index, quoted_prices[:, CLOSE], _compute_gaps(quoted_prices)
    adjusted_close = _get_column(raw_rows, "adj_close", np.nan)
    findings = create_findings(FindingKind.NEGATIVE_ADJUSTED_CLOSE, days[adjusted_close <= 0])
    source_factors, tolerance = _compute_source_factors(close, adjusted_close)
    source_steps = np.append(0, np.log(source_factors[1:] / source_factors[:-1]))
    dividend_steps = _compute_dividend_steps(raw_rows, close)
    matches_dividend = (dividend_steps > 0) & (np.abs(source_steps - dividend_steps) < DIVIDEND_STEP_TOLERANCE)
    is_join = _detect_download_joins(source_steps, gaps, tolerance) & ~matches_dividend
    steps = np.where(is_join, 0, source_steps)
    uses_adjusted_close, dividend_count = bool(np.abs(steps).max() > 1e-9), 0
    if "dividend" in raw_rows:
        # Dividends are the fallback before the first adjusted close, or on all days if it has no steps.
        last_fallback_index = np.argmax(adjusted_close > 0) if uses_adjusted_close else len(days)
        is_fallback = np.arange(len(days)) <= last_fallback_index
        is_different = np.abs(steps - dividend_steps) > DIVIDEND_STEP_TOLERANCE + tolerance
        is_different &= _get_column(raw_rows, "split", 1.0) == 1
        # Where the two steps differ, prefer the one that leaves the smaller adjusted gap.
        is_dividend_closer = np.abs(gaps + dividend_steps) < np.abs(gaps + steps)
        is_mismatch = is_different & ((dividend_steps > 0) | is_dividend_closer)
        if "adj_close" not in raw_rows:  # then only a gap far from its size contradicts a dividend
            is_mismatch &= ~is_dividend_closer & (dividend_steps > LARGE_STEP)
        uses_dividend = np.where(is_mismatch, is_dividend_closer, is_fallback)
        steps = np.where(uses_dividend, dividend_steps, steps)
        findings += create_findings(FindingKind.DIVIDEND_MISMATCH, days[is_mismatch])
        is_join &= ~is_mismatch
        dividend_count = int(np.count_nonzero(dividend_steps[uses_dividend]))
    findings += create_findings(FindingKind.JOINED_DOWNLOADS, days[is_join])
    factors = np.ones(len(days))
    if uses_adjusted_close or dividend_count:
        factors = source_factors * np.exp(np.cumsum(steps - source_steps))
    return _Adjustment(factors / factors[-1], uses_adjusted_close, dividend_count, findings)


def _compute_split_evidence(split_ratios: Array, prices: Array) -> Array:
    """Return a score for each day that is positive if its gap is closer to the split's gap than to 0."""
    gaps = _compute_gaps(prices)
    return gaps**2 - (gaps + np.log(split_ratios)) ** 2


def _select_unadjusted_splits(split_ratios: Array, prices: Array, is_unknown_gap: Mask, include_small: bool) -> Array:
    """Return the `split_ratios` that `prices` are not yet adjusted for, and 1 on other days.

    The total evidence of all splits decides for a small split, and for one on a day in `is_unknown_gap`.
    """
    evidence = _compute_split_evidence(split_ratios, prices)
    is_large = np.abs(np.log(split_ratios)) >= MIN_LARGE_SPLIT
    has_total_evidence = evidence.sum() > TYPICAL_GAP**2
    has_daily_evidence = (evidence > 0) & (has_total_evidence | ~is_unknown_gap)
    is_unadjusted = np.where(is_large, has_daily_evidence, include_small and has_total_evidence)
    return np.where(is_unadjusted, split_ratios, 1.0)


def adjust_prices(raw_rows: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
    """Return adjusted bars, of which the last keeps its quoted prices, and the findings.

    `raw_rows` may have the columns adj_close, split and dividend.
    """
    quoted_prices = get_prices(raw_rows)
    adjustment = _compute_adjustment(raw_rows, quoted_prices)
    factors, findings = adjustment.factors, list(adjustment.findings)
    source_descriptions = ["the adjusted close"] if adjustment.uses_adjusted_close else []
    if adjustment.dividend_count:
        source_descriptions.append(f"{adjustment.dividend_count} dividends")
    volume = _get_column(raw_rows, "volume", np.nan)
    volume = np.where(volume >= 0, volume, np.nan)
    if "split" in raw_rows:
        split_ratios, is_unknown_gap = raw_rows["split"].to_numpy(), get_unknown_gap_mask(raw_rows)
        volume_ratios = _select_unadjusted_splits(split_ratios, quoted_prices, is_unknown_gap, include_small=True)
        volume = volume * _multiply_later_ratios(volume_ratios)
        adjusted_prices = quoted_prices * factors[:, None]
        price_ratios = _select_unadjusted_splits(
            split_ratios, adjusted_prices, is_unknown_gap, include_small=not adjustment.uses_adjusted_close
        )
        if split_count := np.count_nonzero(price_ratios[1:] != 1):
            factors = factors / _multiply_later_ratios(price_ratios)
            source_descriptions.append(f"{split_count} splits")
    if source_descriptions:
        findings.append(Finding(FindingKind.ADJUSTED, detail=" and ".join(source_descriptions)))
    bar_values = np.column_stack([quoted_prices * factors[:, None], volume])
    return pd.DataFrame(bar_values, raw_rows.index, BAR_COLUMNS), findings


def apply_user_splits(bars: pd.DataFrame, ratios_by_date: Mapping[date, float]) -> tuple[pd.DataFrame, list[Finding]]:
    """Return `bars` adjusted for `ratios_by_day`, and the findings.

    A split applies only while the prices are unadjusted for it, because the source may correct them later.
    """
    split_ratios = np.ones(len(bars) + 1)  # the extra element receives days after the last bar
    split_ratios[bars.index.searchsorted(pd.DatetimeIndex(list(ratios_by_date)))] = list(ratios_by_date.values())
    split_ratios = np.where(_compute_split_evidence(split_ratios[:-1], get_prices(bars)) > 0, split_ratios[:-1], 1.0)
    bars = bars.copy()
    bars[FIELDS] = get_prices(bars) / _multiply_later_ratios(split_ratios)[:, None]
    bars["volume"] *= _multiply_later_ratios(np.where(np.isin(split_ratios, UNIT_CHANGE_RATIOS), 1.0, split_ratios))
    return bars, create_findings(FindingKind.USER_SPLIT, bars.index[split_ratios != 1])
