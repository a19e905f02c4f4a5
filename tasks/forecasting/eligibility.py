"""Whether a ticker can be forecast: its bars must be current, valid and long enough."""

from dataclasses import replace
from datetime import datetime

import pandas as pd

from model.findings import select_blocking_findings
from model.forecasters.forecaster import Forecaster, InsufficientHistoryError

from ..records.failures import Cause, OverdueBar, TickerFailure, UnusableLatestBar, detach_error
from ..records.notices import SkippedTicker
from ..sources.market_data import MarketData, PriceHistory
from ..sources.source import Source
from ..sources.staleness import mark_staleness


def get_session_after(history: PriceHistory, session_count: int = 1) -> pd.Series:
    """Return the `open` and `close` of the session `session_count` after the last bar, with its date as the name."""
    return history.calendar.get_session_after(history.closed_until or history.bars.index[-1], session_count)


def _find_ineligibility_cause(history: PriceHistory, must_be_current: bool, now: datetime) -> Cause | None:
    if blocking_findings := select_blocking_findings(history.findings, history.bars.index):
        return UnusableLatestBar(blocking_findings)
    next_session = get_session_after(history)
    if must_be_current and now >= next_session["close"]:
        return OverdueBar(history.bars.index[-1].date(), next_session.name.date(), history.staleness)
    return None


def filter_eligible_tickers(
    market: MarketData, source: Source, forecaster: Forecaster, is_scheduled: bool, now: datetime
) -> tuple[MarketData, dict[str, PriceHistory]]:
    """Return `market` with only the histories that `forecaster` can forecast, and the stale or invalid histories.

    Those can still score earlier forecasts, and each adds a failure. A history that is too short is skipped.
    """
    must_be_current = source.must_be_current(is_scheduled)
    eligible_histories, ineligible_histories = {}, {}
    failures, skipped = list(market.failures), list(market.skipped)
    for ticker, loaded_history in market.histories.items():
        history = mark_staleness(loaded_history, now, may_assume_holidays=must_be_current)
        if cause := _find_ineligibility_cause(history, must_be_current, now):
            failures.append(TickerFailure(ticker, cause))
            ineligible_histories[ticker] = history
            continue
        try:
            forecaster.check_bar_count(len(history.bars))
            eligible_histories[ticker] = history
        except InsufficientHistoryError as error:
            skipped.append(SkippedTicker(ticker, detach_error(error)))
    market = replace(market, histories=eligible_histories, failures=failures, skipped=skipped)
    # In a manual run with nothing to forecast, the skipped tickers are what the user requested.
    return market if eligible_histories or is_scheduled else market.fail_skipped_tickers(), ineligible_histories
