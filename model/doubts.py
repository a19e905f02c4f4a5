"""The column `doubts` of a prediction from a user's DataFrame: the ways in which each day's input is poor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import reporting
from .data.bars import Mask, detect_close_only_days
from .data.earnings import SESSIONS_TO_EARNINGS, EarningsCalendar
from .data.frames import DEFAULT_TICKER, CleanedBars
from .features.market import get_market_mask
from .findings import select_data_warnings
from .forecasters.artifact import EARNINGS_TICKERS_KEY
from .forecasters.forecaster import Baseline, FittedForecaster, TrainableForecaster
from .limits import MIN_SETTLED_BAR_COUNT, get_min_day_count
from .symbols import is_currency_or_future

SESSIONS_PER_QUARTER = 63
MAX_INTERVAL_RATIO = 1.6  # of the sessions between two announcements, to those between the previous two


def uses_earnings(fitted_forecaster: FittedForecaster) -> bool:
    forecaster = fitted_forecaster.forecaster
    if isinstance(forecaster, Baseline):
        return forecaster.required_column == SESSIONS_TO_EARNINGS
    return isinstance(forecaster, TrainableForecaster) and forecaster.uses_covariates


def _expects_earnings(ticker: str | None, metadata: Mapping[str, Any]) -> bool:
    """Return whether `ticker` was trained with earnings dates, or may be a share that the model has not seen."""
    earnings_tickers = metadata.get(EARNINGS_TICKERS_KEY, [])
    if ticker in metadata.get("tickers", []):
        return ticker in earnings_tickers
    return bool(earnings_tickers) and not (is_currency_or_future(ticker) or (ticker or "").startswith("^"))


def _detect_skipped_earnings(calendar: EarningsCalendar) -> Mask:
    """Return the days whose next announcement is so long after the last that one between them is missing."""
    days, earnings_days = np.arange(len(calendar.is_earnings_day)), np.flatnonzero(calendar.is_earnings_day)
    last_indices = np.cumsum(calendar.is_earnings_day)  # 0 before the first, for which the first bar stands
    last_days = np.append(0, earnings_days)[last_indices]
    last_intervals = np.concatenate([[0, 0], np.diff(earnings_days)])[last_indices]
    max_intervals = MAX_INTERVAL_RATIO * np.maximum(last_intervals, SESSIONS_PER_QUARTER)
    return days - last_days + calendar.sessions_to_earnings > max_intervals


def _detect_missing_earnings(calendar: EarningsCalendar, expects_earnings: bool) -> Mask:
    is_expected = np.logical_or.accumulate(~calendar.is_undated) | expects_earnings
    return (calendar.is_undated & is_expected) | _detect_skipped_earnings(calendar)


def _is_network_of_other_ticker(
    ticker: str | None, fitted_forecaster: FittedForecaster, metadata: Mapping[str, Any]
) -> bool:
    forecaster, trained_tickers = fitted_forecaster.forecaster, metadata.get("tickers", [DEFAULT_TICKER])
    is_per_ticker = isinstance(forecaster, TrainableForecaster) and not forecaster.is_pooled
    return is_per_ticker and ticker is not None and {ticker, DEFAULT_TICKER}.isdisjoint(trained_tickers)


def list_doubts(
    ticker: str | None,
    cleaned_bars: CleanedBars,
    fitted_forecaster: FittedForecaster,
    metadata: Mapping[str, Any],
    horizon: int,
) -> np.ndarray:
    """Return the doubts about the forecast from each of `cleaned_bars`, or "". `ticker` is in upper case.

    Data checks and stale inputs are reported only for the last bar.
    """
    bars, architecture = cleaned_bars.bars, fitted_forecaster.architecture
    bar_counts = np.arange(1, len(bars) + 1)
    is_last = bar_counts == len(bars)
    masks_by_doubt: dict[str, Mask] = {
        reporting.format_findings(select_data_warnings(cleaned_bars.findings, bars.index)): is_last,
        **dict.fromkeys(map(reporting.format_stale_input, cleaned_bars.stale_input_names), is_last),
    }
    if architecture and architecture.has_market_training:
        masks_by_doubt[reporting.NO_MARKET_WARNING] = ~get_market_mask(bars)
    if uses_earnings(fitted_forecaster):
        masks_by_doubt[reporting.NO_EARNINGS_WARNING] = _detect_missing_earnings(
            EarningsCalendar.from_bars(bars), _expects_earnings(ticker, metadata)
        )
    if cleaned_bars.has_stored_ranges:
        masks_by_doubt[reporting.NO_RANGES_WARNING] = detect_close_only_days(bars)
    if fitted_forecaster.forecaster.loss == "pinball" and not cleaned_bars.is_complete:
        doubt = reporting.format_short_history(cleaned_bars.stored_bar_count > 0, cleaned_bars.overlaps_history)
        masks_by_doubt[doubt] = bar_counts - cleaned_bars.stored_bar_count < MIN_SETTLED_BAR_COUNT
    if _is_network_of_other_ticker(ticker, fitted_forecaster, metadata):
        masks_by_doubt[reporting.format_other_tickers_network(metadata["tickers"])] = bar_counts > 0
    masks_by_doubt[reporting.format_unchecked_horizon(horizon)] = bar_counts < get_min_day_count(horizon)
    masks_by_doubt.pop("", None)
    # Each distinct combination of doubts is joined once.
    codes, indices = np.unique(2 ** np.arange(len(masks_by_doubt)) @ [*masks_by_doubt.values()], return_inverse=True)
    texts = ["; ".join(doubt for bit, doubt in enumerate(masks_by_doubt) if code >> bit & 1) for code in codes]
    return np.array(texts, object)[indices]
