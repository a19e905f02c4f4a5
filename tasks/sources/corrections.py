"""The user's corrections of suspected splits. Each maps a date to the split ratio, or to 1 for a genuine move."""

from collections.abc import Mapping
from datetime import date

import pandas as pd

from model.errors import UserError
from model.findings import FindingKind

from ..records.failures import TickerFailure, UnmatchedCorrections
from . import source_config
from .market_data import MarketData
from .names import Tickers, parse_tickers
from .source import Source


def save_corrections(source: Source, tickers: Tickers, ratios_by_date: Mapping[date, float]) -> None:
    if not ratios_by_date:
        return
    selected_tickers = parse_tickers(tickers) or source.load().tickers
    if len(selected_tickers) != 1:
        raise UserError(
            f"--accept and --split are for one ticker, and {len(selected_tickers)} are selected. "
            "Name the ticker, as in `nextbar data GOOG --accept DATE`."
        )
    (ticker,) = selected_tickers
    with source_config.edit_config(source.key) as config:
        config.days[ticker] = config.days.get(ticker, {}) | dict(ratios_by_date)


def discard_unmatched_corrections(
    source: Source, market: MarketData, ratios_by_date: Mapping[date, float]
) -> list[TickerFailure]:
    """Delete the saved corrections in `ratios_by_date` that match no bar, and return a failure per affected ticker.

    A mistyped date that stayed saved would apply to a later bar.
    """
    failures = []
    for ticker, history in market.histories.items():
        applied_split_dates = [
            day
            for finding in history.findings
            if finding.kind is FindingKind.USER_SPLIT
            for day in finding.days.tolist()
        ]
        unmatched_dates = [
            day
            for day, ratio in ratios_by_date.items()
            if not history.staleness
            and (pd.Timestamp(day) not in history.bars.index if ratio == 1 else day not in applied_split_dates)
        ]
        if unmatched_dates:
            failures.append(TickerFailure(ticker, UnmatchedCorrections(unmatched_dates)))
            with source_config.edit_config(source.key) as config:
                saved_ratios = config.days[ticker]
                config.days[ticker] = {day: ratio for day, ratio in saved_ratios.items() if day not in unmatched_dates}
    return failures
