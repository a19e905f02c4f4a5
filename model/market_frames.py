"""A user's DataFrame as checked bars, with the market inputs from that frame or from another."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from .data.frames import DEFAULT_TICKER, CleanedBars, clean_frame
from .data.stored_history import StoredHistory, extend_bars
from .data.us_sessions import infer_us_session_dates
from .errors import UserError
from .features.market import add_market_columns, compute_market_state
from .limits import MIN_SETTLED_BAR_COUNT
from .symbols import MARKET_TICKERS, VIX_NAMES

type CleanedByTicker = dict[str | None, CleanedBars]


def _find_market_bars(cleaned_by_ticker: CleanedByTicker, market: pd.DataFrame | None) -> dict[str, CleanedBars]:
    """Return the bars of both MARKET_TICKERS in `market`, or else in `cleaned_by_ticker`, or of neither."""
    candidates = cleaned_by_ticker if market is None else clean_frame(market)
    cleaned_by_name = {ticker.upper(): cleaned for ticker, cleaned in candidates.items() if ticker}
    spy = cleaned_by_name.get(MARKET_TICKERS[0])
    vix = next((cleaned_by_name[name] for name in VIX_NAMES if name in cleaned_by_name), None)
    if spy and vix:
        return dict(zip(MARKET_TICKERS, (spy, vix), strict=True))
    if market is not None:
        raise UserError(f"market needs the bars of {' and '.join(MARKET_TICKERS)}. Name them in a `ticker` column.")
    return {}


def _add_market_state(cleaned_by_ticker: CleanedByTicker, market_bars: dict[str, CleanedBars]) -> CleanedByTicker:
    if not market_bars or (state := compute_market_state(*(cleaned.bars for cleaned in market_bars.values()))).empty:
        return cleaned_by_ticker
    is_market_complete = len(state) >= MIN_SETTLED_BAR_COUNT or all(
        bars.overlaps_history for bars in market_bars.values()
    )

    def add_state(ticker: str | None, cleaned: CleanedBars) -> CleanedBars:
        dates = infer_us_session_dates(ticker, cleaned.bars, pd.DatetimeIndex(state.index))
        is_complete = cleaned.is_complete and (is_market_complete or not cleaned.stored_bar_count)
        return replace(cleaned, bars=add_market_columns(cleaned.bars, state, dates), is_complete=is_complete)

    return {ticker: add_state(ticker, cleaned) for ticker, cleaned in cleaned_by_ticker.items()}


def clean_frame_with_market(
    frame: pd.DataFrame,
    exogenous_names: Sequence[str] = (),
    market: pd.DataFrame | None = None,
    history: StoredHistory | None = None,
) -> CleanedByTicker:
    """Return the result of `clean_frame`, with the state of SPY and ^VIX in `market`, or else in `frame`, if any.

    The earlier bars in a model's `history` precede those of both frames.
    """
    cleaned_by_ticker = clean_frame(frame, exogenous_names)
    market_bars = _find_market_bars(cleaned_by_ticker, market)
    if history:
        cleaned_by_ticker = {ticker: extend_bars(history, ticker, bars) for ticker, bars in cleaned_by_ticker.items()}
        market_bars = {ticker: extend_bars(history, ticker, bars) for ticker, bars in market_bars.items()}
    return _add_market_state(cleaned_by_ticker, market_bars)


def build_bars_and_market(
    frame: pd.DataFrame,
    exogenous_names: Sequence[str] = (),
    default_ticker: str = DEFAULT_TICKER,
    market: pd.DataFrame | None = None,
) -> tuple[dict[str, pd.DataFrame], dict[str, pd.DataFrame]]:
    """Return the cleaned bars of `frame` by upper-case ticker, in alphabetical order, and those of SPY and ^VIX."""
    cleaned_by_ticker = clean_frame(frame, exogenous_names)
    market_bars = _find_market_bars(cleaned_by_ticker, market)
    bars_by_ticker = {
        (ticker or default_ticker).upper(): cleaned_bars.bars
        for ticker, cleaned_bars in _add_market_state(cleaned_by_ticker, market_bars).items()
    }
    return dict(sorted(bars_by_ticker.items())), {ticker: cleaned.bars for ticker, cleaned in market_bars.items()}


def build_bars_by_ticker(
    frame: pd.DataFrame,
    exogenous_names: Sequence[str] = (),
    default_ticker: str = DEFAULT_TICKER,
    market: pd.DataFrame | None = None,
) -> dict[str, pd.DataFrame]:
    return build_bars_and_market(frame, exogenous_names, default_ticker, market)[0]
