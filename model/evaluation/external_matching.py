"""Matching external forecasts to bars: which rows can be scored, and which days have no forecast."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, BarsByTicker, detect_close_only_days
from ..data.targets import compute_target_bars
from ..errors import UserError
from ..forecasters.forecaster import MIN_FIT_BAR_COUNT
from ..limits import MAX_HORIZON
from .external_forecasts import (
    ExternalForecasts,
    find_as_of_indices,
    format_row_location,
    list_quantile_columns,
    select_loss_columns,
)
from .external_notes import ExcludedRows, ExclusionReason, Note
from .external_scale import rescale_rows
from .periods import Period, select_trainable_bars

QuotedCloses = Mapping[str, pd.Series]  # each ticker's closes before their adjustment
MAX_HORIZON_MISMATCH_RATE = 0.5  # a lower one may come from sessions that only one source has
STRIDE_TOLERANCE = 0.2  # of the stride: weeks and months have a varying number of sessions
MIN_REGULAR_FRACTION = 0.8  # of the intervals between forecasts


@dataclass(frozen=True)
class MatchedForecasts:
    """One model's forecasts on the scale of the bars."""

    name: str
    rows: pd.DataFrame  # the column `as_of_index` is the index of the last bar before the forecast
    blank_rows: pd.DataFrame  # those that could be scored if they had every price
    exclusions: list[ExcludedRows]
    notes: list[Note]

    def list_tickers(self) -> list[str]:
        return sorted({*self.rows["ticker"], *self.blank_rows["ticker"]})


def select_scored_fields(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` without the open at a horizon above 1, which equals that of horizon 1."""
    return rows[(rows["horizon"] == 1) | (rows["field"] != "open")]


def _detect_blank_rows(rows: pd.DataFrame) -> np.ndarray:
    """Return the `rows` that have no price, or lack a scored one that others of their field and horizon have."""
    has_value = rows[["forecast", *select_loss_columns(list_quantile_columns(rows))]].notna()
    is_expected = has_value.groupby([rows["field"].to_numpy(), rows["horizon"].fillna(0).to_numpy()]).transform("any")
    return (is_expected.to_numpy() & ~has_value.to_numpy()).any(axis=1) | ~has_value.to_numpy().any(axis=1)


def _look_up_outcomes(rows: pd.DataFrame, bars: pd.DataFrame, is_valid: np.ndarray) -> np.ndarray:
    """Return the actual price of each of `rows`. It is NaN if it is unknown, and where not `is_valid`."""
    outcomes, field_indices = np.full(len(rows), np.nan), pd.Index(FIELDS).get_indexer(rows["field"])
    horizons, as_of_indices = rows["horizon"].to_numpy(), rows["as_of_index"].to_numpy()
    for horizon in np.unique(horizons[is_valid]):
        is_selected = is_valid & (horizons == horizon)
        outcomes[is_selected] = compute_target_bars(bars, horizon)[
            as_of_indices[is_selected], field_indices[is_selected]
        ]
    return outcomes


def _match_ticker_rows(
    rows: pd.DataFrame, bars: pd.DataFrame
) -> tuple[pd.DataFrame, dict[ExclusionReason, np.ndarray]]:
    """Return `rows` with their horizon, `as_of_index` and `outcome`, and the mask of each reason to exclude them."""
    rows = rows.sort_values("as_of", kind="stable")
    date_indices, as_of_indices = bars.index.get_indexer(rows["date"]), find_as_of_indices(rows, bars.index)
    horizons, has_bar = date_indices - as_of_indices, (date_indices >= 0) & (as_of_indices >= 0)
    is_mismatch = has_bar & rows["horizon"].notna().to_numpy() & (rows["horizon"].to_numpy() != horizons)
    if is_mismatch.sum() > MAX_HORIZON_MISMATCH_RATE * has_bar.sum():
        raise UserError(
            f"The horizon is {rows['horizon'][is_mismatch].iloc[0]:g}, but the number of bars from as_of to date is "
            f"{horizons[is_mismatch][0]} ({format_row_location(rows[is_mismatch])}). "
            "as_of is the last day that a forecast used. Correct or remove one of the two columns."
        )
    rows = rows.assign(horizon=horizons, as_of_index=as_of_indices)
    rows["outcome"] = _look_up_outcomes(rows, bars, has_bar & (horizons <= MAX_HORIZON))
    is_close_only = detect_close_only_days(bars)[np.maximum(as_of_indices, 0)]
    keys = rows[["date", "horizon", "field"]].assign(is_mismatch=is_mismatch)
    return rows, {
        ExclusionReason.MISSING_BAR: ~has_bar,
        ExclusionReason.HORIZON_MISMATCH: is_mismatch,
        ExclusionReason.HORIZON_TOO_LONG: horizons > MAX_HORIZON,
        ExclusionReason.UNKNOWN_RETURN: rows["outcome"].isna().to_numpy(),
        ExclusionReason.CLOSE_ONLY_BAR: is_close_only & (rows["field"] != "close").to_numpy(),
        ExclusionReason.SUPERSEDED: keys.duplicated(keep="last").to_numpy(),
        ExclusionReason.BLANK: rows["is_blank"].to_numpy(),
    }


def match_rows_to_bars(
    forecasts: ExternalForecasts, bars_by_ticker: BarsByTicker, fit_period: Period, quoted_closes: QuotedCloses
) -> MatchedForecasts:
    """Return the `forecasts` that have an outcome, and enough bars in `fit_period` for the baselines."""
    matched_tables, blank_tables, exclusions, tickers_by_note_kind = [], [], [], defaultdict(list)
    trainable_bars = select_trainable_bars(bars_by_ticker, fit_period, MIN_FIT_BAR_COUNT)
    for key, rows in forecasts.rows.assign(is_blank=_detect_blank_rows(forecasts.rows)).groupby("ticker"):
        if (ticker := str(key)) not in trainable_bars:
            has_bars = ticker in bars_by_ticker
            reason = ExclusionReason.INSUFFICIENT_HISTORY if has_bars else ExclusionReason.UNKNOWN_TICKER
            exclusions += ExcludedRows.from_rows(rows, reason)
            continue
        bars = bars_by_ticker[ticker]
        rows, masks_by_reason = _match_ticker_rows(rows, bars)
        is_kept = np.ones(len(rows), bool)
        for reason, mask in masks_by_reason.items():
            if (is_excluded := is_kept & mask).any():
                exclusions += ExcludedRows.from_rows(rows[is_excluded], reason)
            if reason is ExclusionReason.BLANK:
                blank_tables.append(rows[is_excluded])
            is_kept &= ~mask
        if len(rows := rows[is_kept]):
            rows, note_kind = rescale_rows(rows, bars, rows["outcome"].to_numpy(), quoted_closes.get(ticker))
            tickers_by_note_kind[note_kind].append(ticker)
            as_of = bars.index[rows["as_of_index"]]
            matched_tables.append(rows.drop(columns=["is_blank", "outcome"]).assign(as_of=as_of))
    if not matched_tables:
        raise UserError(f"No forecast of {forecasts.name} can be scored. {' '.join(map(str, exclusions[:5]))}")
    notes = forecasts.notes + [Note(kind, tuple(tickers)) for kind, tickers in tickers_by_note_kind.items() if kind]
    return MatchedForecasts(forecasts.name, pd.concat(matched_tables), pd.concat(blank_tables), exclusions, notes)


def find_stride(rows: pd.DataFrame) -> int:
    """Return the number of sessions between the matched `rows` of one horizon, as 5 for weekly ones, or else 1."""
    origins = rows[["ticker", "as_of_index"]].drop_duplicates().sort_values("as_of_index")
    intervals = origins.groupby("ticker")["as_of_index"].diff().dropna().to_numpy()
    stride = int(np.median(intervals)) if len(intervals) else 1
    is_regular = np.abs(intervals - stride) <= STRIDE_TOLERANCE * stride
    return stride if is_regular.sum() >= MIN_REGULAR_FRACTION * len(intervals) else 1


def _select_due_indices(indices: np.ndarray, scored_indices: np.ndarray, stride: int) -> np.ndarray:
    """Return those of the as-of `indices` that continue `scored_indices`, which are sorted, at `stride`."""
    if not len(scored_indices):
        return indices[::stride]
    next_ranks = scored_indices.searchsorted(indices, "right")
    previous_indices = scored_indices[np.maximum(next_ranks - 1, 0)]
    next_distances = np.append(scored_indices, np.inf)[next_ranks] - indices
    return indices[((indices - previous_indices) % stride == 0) & (next_distances >= stride / 2)]


def find_missing_rows(
    rows: pd.DataFrame, tickers: Collection[str], bars_by_ticker: BarsByTicker, end_date: pd.Timestamp
) -> pd.DataFrame:
    """Return the ticker, date and field of each outcome of `tickers` that `rows` lack, from their start to `end_date`.

    `rows` are matched, and have one horizon. Only their fields, and the days of their stride, are expected.
    """
    rows, keys = select_scored_fields(rows), ["ticker", "date", "field"]
    horizon, fields, stride, tables = int(rows["horizon"].iloc[0]), rows["field"].unique(), find_stride(rows), []
    scored_indices = {str(ticker): np.unique(indices) for ticker, indices in rows.groupby("ticker")["as_of_index"]}
    start_date = min(bars_by_ticker[ticker].index[indices[0] + 1] for ticker, indices in scored_indices.items())
    for ticker in tickers:
        bars = bars_by_ticker[ticker]
        indices = np.flatnonzero(~np.isnan(compute_target_bars(bars, horizon)[:, CLOSE]))
        indices = indices[(bars.index[indices + 1] >= start_date) & (bars.index[indices + horizon] <= end_date)]
        indices = _select_due_indices(indices, scored_indices.get(ticker, indices[:0]), stride)
        range_indices = indices[~detect_close_only_days(bars)[indices]]
        for field in fields:
            dates = bars.index[(indices if field == "close" else range_indices) + horizon]
            tables.append(pd.DataFrame({"ticker": ticker, "date": dates, "field": field}))
    return subtract_rows(pd.concat(tables), rows[keys])


def subtract_rows(rows: pd.DataFrame, other_rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `rows` whose values are in no row of `other_rows`, which has at least their columns."""
    return rows[~pd.MultiIndex.from_frame(rows).isin(pd.MultiIndex.from_frame(other_rows[rows.columns]))]
