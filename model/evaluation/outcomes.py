"""The outcomes of a ledger's forecasts: traded prices, on the scale of each forecast's `last_close`."""

from enum import StrEnum

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, Array, BarsByTicker, Mask, get_prices, get_unknown_gap_mask
from ..data.targets import compute_target_bars
from .reference_closes import (
    CLOSE_TOLERANCE,
    REFERENCE_COLUMNS,
    TickerForecasts,
    get_closes_as_of,
    iterate_ticker_forecasts,
)

SCORING_COLUMNS = ["last_price", "is_frozen", *REFERENCE_COLUMNS]  # no command displays them
OUTCOME_TOLERANCE = 1e-5  # adjusted closes differ by less between downloads
OTHER_FIELD_TOLERANCE = 0.01  # vendors often differ by less in the open, high and low


class VoidReason(StrEnum):
    """The reason that a forecast is excluded from the live record. The values are stored."""

    CORRECTED_BAR = "corrected_bar"  # the source has corrected the bar of the `as_of` day
    MISSING_BAR = "missing_bar"  # a session after the `as_of` day was taken for a holiday, and has a bar now
    UNUSABLE_BAR = "unusable_bar"  # a bar of the forecast period is defective or missing, so there is no outcome
    REPLACED_HISTORY = "replaced_history"  # the user replaced the ticker's bars before the outcome arrived


def _get_field_indices(rows: pd.DataFrame) -> np.ndarray:
    return pd.Index(FIELDS).get_indexer(rows["field"])


def add_scoring_columns(rows: pd.DataFrame, bars_by_ticker: BarsByTicker) -> pd.DataFrame:
    """Return `rows` with `void_reason` and SCORING_COLUMNS.

    The rows that were forecast from the last of a ticker's bars receive its prices. `last_price` is the field's price
    on the `as_of` day.
    """
    last_prices = rows["last_price"].to_numpy(np.float64, copy=True)
    reference_closes = np.full((len(rows), len(REFERENCE_COLUMNS)), np.nan)
    as_of_dates, last_closes = rows["as_of"].to_numpy(), rows["last_close"].to_numpy()
    field_indices = _get_field_indices(rows)
    for ticker, ticker_indices in rows.groupby("ticker").indices.items():
        if (bars := bars_by_ticker.get(str(ticker))) is not None:
            last_date, prices = bars.index.to_numpy()[-1:], get_prices(bars)[-1]
            is_from_last_bar = (as_of_dates[ticker_indices] == last_date) & (
                last_closes[ticker_indices] == prices[CLOSE]
            )
            row_indices = ticker_indices[is_from_last_bar]
            last_prices[row_indices] = prices[field_indices[row_indices]]
            reference_closes[row_indices] = get_closes_as_of(bars, last_date)[0, 1:]
    rows = rows.assign(last_price=last_prices, void_reason=pd.Series(None, rows.index, "str"), is_frozen=False)
    return rows.assign(**dict(zip(REFERENCE_COLUMNS, reference_closes.T, strict=True)))


def freeze_forecasts(ledger: pd.DataFrame, tickers: list[str]) -> pd.DataFrame:
    """Return `ledger` with the rows of `tickers` excluded from all later scoring. Those without an outcome are void."""
    is_selected = ledger["ticker"].isin(tickers)
    is_pending = is_selected & ledger["actual"].isna() & ledger["void_reason"].isna()
    void_reasons = ledger["void_reason"].mask(is_pending, VoidReason.REPLACED_HISTORY.value)
    return ledger.assign(is_frozen=ledger["is_frozen"] | is_selected, void_reason=void_reasons)


def _compute_current_prices(
    bars: pd.DataFrame, as_of_dates: np.ndarray, end_dates: np.ndarray, field_indices: np.ndarray
) -> tuple[Array, Array]:
    """Return each row's outcome and its field's price on the as-of day, both on the scale of `bars`.

    The outcome is of the bar that spans the sessions after `as_of_dates` up to `end_dates`, and is NaN if `bars` lacks
    either date. The other price is arbitrary if `bars` lacks the as-of day.
    """
    bar_dates = bars.index.to_numpy()
    as_of_indices = bar_dates.searchsorted(as_of_dates, "right") - 1
    end_indices = bar_dates.searchsorted(end_dates, "right") - 1
    session_counts = end_indices - as_of_indices  # less than the horizon after an unforeseen holiday
    has_outcome = (
        (bar_dates[as_of_indices] == as_of_dates) & (session_counts > 0) & (bar_dates[end_indices] == end_dates)
    )
    outcomes = np.full(len(as_of_dates), np.nan)
    for session_count in np.unique(session_counts[has_outcome]):
        is_selected = has_outcome & (session_counts == session_count)
        bar_indices = as_of_indices[is_selected]
        start_index = bar_indices.min()
        target_bars = compute_target_bars(bars.iloc[start_index:], session_count)
        outcomes[is_selected] = target_bars[bar_indices - start_index, field_indices[is_selected]]
    return outcomes, get_prices(bars)[as_of_indices, field_indices]


def _count_bars_between(bars: pd.DataFrame, start_dates: np.ndarray, end_dates: np.ndarray) -> np.ndarray:
    """Return the number of `bars` after each of `start_dates` and before the corresponding one of `end_dates`."""
    return bars.index.searchsorted(end_dates) - bars.index.searchsorted(start_dates, "right")


def _detect_unusable_periods(bars: pd.DataFrame, as_of_dates: np.ndarray, end_dates: np.ndarray) -> Mask:
    """Return whether `bars` skips each of `as_of_dates` or its end date, or has an unknown gap between the two."""
    gap_counts, bar_dates = np.append(0, np.cumsum(get_unknown_gap_mask(bars))), bars.index.to_numpy()
    stop_indices = np.minimum(bar_dates.searchsorted(end_dates) + 1, len(bars))
    has_unknown_gap = gap_counts[stop_indices] > gap_counts[bar_dates.searchsorted(as_of_dates, "right")]
    dates = np.array([as_of_dates, end_dates])
    next_indices = bar_dates.searchsorted(dates)
    is_skipped = (next_indices > 0) & (bar_dates[np.minimum(next_indices, len(bars) - 1)] > dates)
    return has_unknown_gap | is_skipped.any(axis=0)


def _score_ticker(rows: dict[str, np.ndarray], forecasts: TickerForecasts) -> dict[str, np.ndarray]:
    """Return the columns that scoring sets for `rows`, which has the columns of the rows of `forecasts`."""
    bars, periods = forecasts.bars, (rows["as_of"], rows["date"])
    log_scales, rounding_errors = forecasts.estimate_log_scales()
    outcomes, as_of_prices = np.exp(log_scales) * _compute_current_prices(bars, *periods, rows["field_index"])

    # Rescaled prices have new rounding errors, which must not replace an outcome that was stored as quoted.
    outcome_tolerances = OUTCOME_TOLERANCE + rounding_errors
    keeps_outcome = np.isnan(outcomes) | (np.abs(np.log(outcomes / rows["actual"])) <= outcome_tolerances)

    is_close = rows["field_index"] == CLOSE
    input_errors = np.abs(np.log(as_of_prices / np.where(is_close, rows["last_close"], rows["last_price"])))
    is_corrected = input_errors > np.where(is_close, CLOSE_TOLERANCE, OTHER_FIELD_TOLERANCE) + rounding_errors
    has_as_of_bar = ~np.isnan(forecasts.log_ratios[forecasts.forecast_indices, 0])
    is_scale_unknown = has_as_of_bar & np.isnan(log_scales)
    is_corrected = forecasts.expand_to_forecasts(is_corrected) | is_scale_unknown
    has_no_references = np.isnan(forecasts.log_ratios[forecasts.forecast_indices, 1:]).all(axis=1)
    skips_bar = (rows["horizon"] == 1) & (_count_bars_between(bars, *periods) > 0)
    is_unusable = _detect_unusable_periods(bars, *periods)

    void_reasons = rows["void_reason"].copy()
    void_reasons[has_as_of_bar] = None  # the source may have withdrawn a correction
    void_reasons[forecasts.expand_to_forecasts(skips_bar)] = VoidReason.MISSING_BAR.value
    void_reasons[is_corrected] = VoidReason.CORRECTED_BAR.value
    void_reasons[is_unusable] = VoidReason.UNUSABLE_BAR.value
    return {
        "actual": np.select([is_unusable | is_scale_unknown, keeps_outcome], [np.nan, rows["actual"]], outcomes),
        "last_price": np.where(np.isnan(rows["last_price"]), as_of_prices, rows["last_price"]),
        "void_reason": void_reasons,
        "is_frozen": is_corrected & has_no_references,  # a later run may not read the neighbours that showed it
    }


def fill_outcomes(ledger: pd.DataFrame, bars_by_ticker: BarsByTicker) -> pd.DataFrame:
    """Return `ledger` with `actual` and `void_reason` updated from the bars that continue its stored closes.

    `ledger` must include each ticker's latest forecast. A row that lacks `last_price` receives it too.
    """
    if ledger.empty:
        return ledger
    columns = {name: ledger[name].to_numpy() for name in ("as_of", "date", "horizon", "last_close")}
    columns |= {name: ledger[name].to_numpy(np.float64, copy=True) for name in ("actual", "last_price")}
    columns["void_reason"] = ledger["void_reason"].to_numpy(object, copy=True)
    columns["is_frozen"] = ledger["is_frozen"].to_numpy(bool, copy=True)
    columns["field_index"] = _get_field_indices(ledger)
    for _, row_indices, forecasts in iterate_ticker_forecasts(ledger, bars_by_ticker):
        if forecasts.verify_continuity() is not False:
            ticker_columns = {name: values[row_indices] for name, values in columns.items()}
            for name, values in _score_ticker(ticker_columns, forecasts).items():
                columns[name][row_indices] = values
    void_reasons = pd.array(columns["void_reason"], "str")
    return ledger.assign(
        **{name: columns[name] for name in ("actual", "last_price", "is_frozen")}, void_reason=void_reasons
    )
