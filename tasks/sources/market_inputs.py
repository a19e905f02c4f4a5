"""The market inputs, SPY and the VIX: loading their state, and joining it to each ticker's bars without look-ahead."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from model.data.bars import FIELDS, Mask, detect_close_only_days
from model.data.checks import Corrections, clean_bars
from model.errors import UserError
from model.features.base import WARM_UP_DAY_COUNT
from model.features.market import add_market_columns, compute_market_state
from model.symbols import MARKET_TICKERS, VIX_NAMES

from ..records.data_quality import FailedRefresh
from ..records.failures import Cause, detach_error
from ..storage.settings import get_current_time
from . import source_config
from .calendar import NYSE_CALENDAR, Calendar
from .files.source import FileSource
from .market_data import MarketData, MarketInputs, PriceHistory
from .names import MARKET_INPUT_NAMES, YAHOO, get_source_key, is_file_source, is_remote_source
from .source import CachePredicate
from .yahoo import YahooSource
from .yahoo_errors import YahooRateLimitError, YahooUnreachableError

SPY, VIX = MARKET_TICKERS
RowsByName = Mapping[str, list[pd.DataFrame]]  # unchecked rows, by the names in MARKET_INPUT_NAMES


def get_us_session_dates(calendar: Calendar, dates: pd.Index, is_close_only: Mask | bool = False) -> pd.DatetimeIndex:
    """Return the latest NYSE session that has closed at the close of each of `dates` on `calendar`, or NaT if none.

    Where `is_close_only`, the price may be from any time of its day, as a noon rate or a midnight snapshot is.
    """
    schedule, day_starts = NYSE_CALENDAR.schedule, pd.DatetimeIndex(dates).tz_localize("UTC")
    close_times = calendar.get_close_times(dates, assume_earliest=True)
    close_times = close_times.where(~(is_close_only & (day_starts < close_times)), day_starts)
    indices = schedule["close"].searchsorted(close_times, side="right") - 1
    return pd.DatetimeIndex(schedule.index[indices]).where(indices >= 0)


def get_latest_us_session(histories: Iterable[PriceHistory]) -> pd.Timestamp:
    """Return the latest NYSE session that a last bar of `histories` can use, or the calendar's first if none."""
    last_bars = {
        (history.calendar, history.bars.index[-1], detect_close_only_days(history.bars)[-1]) for history in histories
    }
    dates = [
        get_us_session_dates(calendar, pd.DatetimeIndex([day]), is_close_only)[0]
        for calendar, day, is_close_only in last_bars
    ]
    return pd.DatetimeIndex([NYSE_CALENDAR.schedule.index[0], *dates]).max()


def _compute_inputs(origin: str, spy_bars: pd.DataFrame, vix_bars: pd.DataFrame) -> MarketInputs:
    """Return the state of `spy_bars` and `vix_bars`, or raise UserError if it has no session."""
    state = compute_market_state(spy_bars, vix_bars)
    if state.empty and detect_close_only_days(spy_bars)[-1]:
        raise UserError(f"{SPY} has only closes. Supply its open, high and low too.")
    if state.empty:
        raise UserError(f"{SPY} and {VIX} need more than {WARM_UP_DAY_COUNT} common sessions. Supply a longer history.")
    first_bar_date = max(spy_bars.index[0], vix_bars.index[0])
    return MarketInputs(origin, state, first_bar_date, bars_by_ticker={SPY: spy_bars, VIX: vix_bars})


def _clean_rows(ticker: str, frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the checked bars of `ticker`. Of the VIX, only the close is used, and every jump is genuine."""
    # As for any ticker, files of closes yield to files of bars, because they may be adjusted differently.
    frames = [frame for frame in frames if (frame["high"] > frame["low"]).any()] or frames
    rows = pd.concat(frames)
    if ticker == VIX:
        rows = pd.DataFrame(dict.fromkeys(FIELDS, rows["close"]))
    corrections = Corrections().accept_vix_moves(ticker, rows.index)
    try:
        return clean_bars(rows, NYSE_CALENDAR.get_trading_days(rows.index, get_current_time()), corrections)[0]
    except UserError as error:
        raise UserError(f"{ticker}: {error}") from None


def _load_from_rows(origin: str, rows_by_name: RowsByName) -> MarketInputs:
    vix_name = next((name for name in VIX_NAMES if name in rows_by_name), VIX)
    frames_by_ticker = {SPY: rows_by_name.get(SPY), VIX: rows_by_name.get(vix_name)}
    if missing_tickers := [ticker for ticker, frames in frames_by_ticker.items() if not frames]:
        raise UserError(
            f"It lacks {' and '.join(missing_tickers)}. "
            f"Supply a directory with {SPY}.csv and {VIX}.csv, or a file with both in a ticker column."
        )
    return _compute_inputs(origin, *(_clean_rows(ticker, frames or []) for ticker, frames in frames_by_ticker.items()))


def _has_both_tickers(names: set[str]) -> bool:
    return SPY in names and not names.isdisjoint(VIX_NAMES)


def _load_from_path(path: Path, market: MarketData) -> MarketInputs:
    """Return the inputs in the file or directory `path`. The date format of the source of `market` applies too."""
    if not path.exists():
        raise UserError("There is no such file or directory.")
    file_source, read_options = FileSource(path), source_config.read_config(get_source_key(str(path))).reading
    date_format = read_options.date_format or source_config.read_date_format(market.source_key)
    names_by_path = file_source.find_named_files(MARKET_INPUT_NAMES)
    rows_by_name = file_source.read_rows(
        MARKET_INPUT_NAMES,
        read_options.model_copy(update={"date_format": date_format}),
        [*names_by_path] if _has_both_tickers(set(names_by_path.values())) else None,
    )
    return _load_from_rows(str(path), rows_by_name)


def _load_from_source(market: MarketData) -> MarketInputs | None:
    """Return the inputs in the files or the DataFrame of `market`, or None unless that source holds both tickers."""
    rows_by_name = market.market_rows
    file_source = FileSource(Path(market.source_name))
    # A directory's files of other tickers than the requested ones have not been read.
    names_by_path = file_source.find_named_files(MARKET_INPUT_NAMES) if is_file_source(market.source_name) else {}
    if not _has_both_tickers({*rows_by_name, *names_by_path.values()}):
        return None
    if names_by_path:
        read_options = source_config.read_config(market.source_key).reading
        named_rows = file_source.read_rows(MARKET_INPUT_NAMES, read_options, list(names_by_path))
        # Rows that both hold are repeats, which the checks drop.
        rows_by_name = {
            name: rows_by_name.get(name, []) + named_rows.get(name, []) for name in rows_by_name | named_rows
        }
    return _load_from_rows(market.source_name, rows_by_name)


def _get_refresh_error(history: PriceHistory) -> UserError | None:
    return history.staleness.error if isinstance(history.staleness, FailedRefresh) else None


def _find_yahoo_outage(market: MarketData) -> YahooUnreachableError | None:
    """Return an error of the downloads for `market` if it shows that a further request would fail too."""
    causes: list[Cause | None] = [*map(_get_refresh_error, market.histories.values())]
    causes += [failure.cause for failure in market.failures]
    errors = [cause for cause in causes if isinstance(cause, YahooUnreachableError)]
    is_outage = len(errors) == len(causes) or any(isinstance(error, YahooRateLimitError) for error in errors)
    return errors[-1] if errors and is_outage else None


def _load_from_yahoo(market: MarketData, allow_download: bool, covers_periods: CachePredicate | None) -> MarketInputs:
    """Return the inputs from the cache, after at most one attempt to refresh it."""
    last_session_date = get_latest_us_session(market.histories.values())

    def is_cache_sufficient(bars: pd.DataFrame) -> bool:  # only the last cached bar can be provisional
        return bars.index[-1] > last_session_date or bool(covers_periods and covers_periods(bars))

    source, error = YahooSource(is_optional=True), _find_yahoo_outage(market)
    own_histories = market.histories if is_remote_source(market.source_name) else {}
    histories = {ticker: own_histories[ticker] for ticker in MARKET_TICKERS if ticker in own_histories}
    errors: list[Cause | None] = [error]
    if (tickers := [ticker for ticker in MARKET_TICKERS if ticker not in histories]) and allow_download and not error:
        downloads = source.load(tickers, is_cache_sufficient=is_cache_sufficient)
        histories |= downloads.histories
        errors += [failure.cause for failure in downloads.failures]
    else:
        histories |= {ticker: history for ticker in tickers if (history := source.read_cached_history(ticker))}
    errors += map(_get_refresh_error, histories.values())
    first_error = next((cause for cause in errors if isinstance(cause, UserError)), None)
    if isinstance(first_error, YahooUnreachableError):
        first_error = UserError(first_error.cause)  # its remedy is for a ticker
    if len(histories) < len(MARKET_TICKERS):
        return MarketInputs(YAHOO, error=first_error or UserError("They have not been downloaded yet."))
    return replace(_compute_inputs(YAHOO, histories[SPY].bars, histories[VIX].bars), error=first_error)


def load_market_inputs(
    market: MarketData, origin: str | None, allow_download: bool = True, covers_periods: CachePredicate | None = None
) -> MarketInputs | None:
    """Return the market inputs for `market`, or None if none are expected. A failure to load is the result's `error`.

    `origin` is "yahoo", a path, "" for none, or None for the default of the source. Yahoo's cached bars are not
    refreshed if they satisfy `covers_periods`.
    """
    if origin == "":
        return None
    label = origin or market.source_name
    if market.market_inputs and market.market_inputs.origin == label:
        return market.market_inputs
    try:
        if is_remote_source(label):
            return _load_from_yahoo(market, allow_download, covers_periods) if market.histories else None
        return _load_from_path(Path(origin), market) if origin else _load_from_source(market)
    except UserError as error:
        return MarketInputs(label, error=detach_error(error))
    except OSError as error:
        return MarketInputs(label, error=UserError(f"{error.strerror or error}."))


def join_market_state(histories: Mapping[str, PriceHistory], state: pd.DataFrame) -> dict[str, PriceHistory]:
    """Return `histories` with the columns of `state`, each row from the latest US session that its close knew."""
    session_state = state.reindex(NYSE_CALENDAR.schedule.index)
    joined_histories = {}
    for ticker, history in histories.items():
        session_dates = get_us_session_dates(history.calendar, history.bars.index, detect_close_only_days(history.bars))
        known_dates = session_dates.dropna()
        # If the bars are on consecutive NYSE sessions, they share the memory of this slice.
        ticker_state = session_state.loc[known_dates.min() : known_dates.max()] if len(known_dates) else state
        joined_histories[ticker] = replace(history, bars=add_market_columns(history.bars, ticker_state, session_dates))
    return joined_histories
