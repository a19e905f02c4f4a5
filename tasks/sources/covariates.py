"""Market inputs, earnings dates and exogenous series, joined to each ticker's bars."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from model.data.bars import add_symbol_columns
from model.data.exogenous import EXOGENOUS_PREFIX, MAX_VALUE_AGE, add_exogenous_columns, list_exogenous_names
from model.data.frames import is_bar_column
from model.errors import UserError

from ..records.failures import CovariateFailure, CovariateKind, detach_error
from ..reporting.failures import format_cause
from . import earnings, source_config, yahoo_earnings
from .calendar import NYSE_CALENDAR
from .files import auxiliary_files, times
from .market_data import MarketData, PriceHistory
from .market_inputs import join_market_state, load_market_inputs
from .names import (
    is_file_source,
    is_remote_source,
    normalize_input_name,
    normalize_market_origin,
    normalize_source_name,
)
from .source import CachePredicate
from .yahoo import YahooSource

STALENESS_TOLERANCE = pd.Timedelta(days=4)  # added to the maximum recent gap between an input's values
RECENT_VALUE_COUNT = 50


@dataclass(frozen=True)
class Covariates:
    earnings: str | None = None  # a file path
    inputs: tuple[str, ...] = ()  # file paths or Yahoo symbols
    earnings_ticker: str | None = None  # of an earnings file without a ticker column; "" if it must have one
    market: str | None = None  # the origin of the market inputs: "yahoo", a path, "" for none, or None for the default
    is_market_stored: bool = False  # whether `market` is a list's stored value, and not an argument of this command

    @classmethod
    def from_arguments(
        cls, earnings: str | None, inputs: Sequence[str] | None, market: str | None = None
    ) -> Covariates:
        return cls(
            earnings and normalize_source_name(earnings),
            tuple(normalize_input_name(raw_name) for raw_name in inputs or () if raw_name.strip()),
            market=normalize_market_origin(market),
        )

    def __bool__(self) -> bool:
        return bool(self.earnings or self.inputs or self.market)


def _join_file_series(history: PriceHistory, rows: pd.DataFrame) -> PriceHistory:
    """Return `history` with the exogenous series in `rows`.

    A value without a time of day becomes available at its ticker's close, or at the NYSE close if it has no ticker.
    """
    has_ticker_column = "ticker" in rows
    calendar = history.calendar if has_ticker_column else NYSE_CALENDAR
    ticker_rows = rows[rows["ticker"] == history.ticker] if has_ticker_column else rows
    explicit_times = times.compute_utc_timestamps(ticker_rows, calendar.timezone)
    default_times = pd.Series(calendar.get_close_times(ticker_rows["date"]), ticker_rows.index)
    availability_times = pd.DatetimeIndex(explicit_times.fillna(default_times))
    series = ticker_rows.drop(columns=auxiliary_files.KEY_COLUMNS, errors="ignore").groupby(availability_times).last()
    return _join_exogenous_series(history, series, assume_earliest_close=not has_ticker_column)


def _join_exogenous_series(history: PriceHistory, series: pd.DataFrame, assume_earliest_close: bool) -> PriceHistory:
    close_times = history.calendar.get_close_times(history.bars.index, assume_earliest=assume_earliest_close)
    return replace(history, bars=add_exogenous_columns(history.bars, series, close_times))


def _rename_conflicting_columns(rows: pd.DataFrame, path: Path, existing_names: list[str]) -> pd.DataFrame:
    """Return `rows` with the stem of `path` prefixed to bar columns and `existing_names`, as in `vix_close`."""
    prefix = re.sub(r"\W+", "_", path.stem.lower())
    series_names = rows.columns.difference(auxiliary_files.KEY_COLUMNS)
    conflicting_names = [name for name in series_names if is_bar_column(name) or name in existing_names]
    rows = rows.rename(columns={name: f"{prefix}_{name}" for name in conflicting_names})
    if duplicate_names := rows.columns.intersection(existing_names).tolist():
        raise UserError(f"{path}: another input is named {duplicate_names[0]} too. Rename the column.")
    return rows


class StaleInputError(UserError):
    """Its arguments are the input's name, its last date and the last bar's date."""

    def __str__(self) -> str:
        input_name, last_input_date, last_bar_date = self.args
        return f"The input {input_name} ends on {last_input_date}, and the bars on {last_bar_date}. Update it."


def _find_staleness(input_name: str, rows: pd.DataFrame, histories: dict[str, PriceHistory]) -> StaleInputError | None:
    """Return an error if the values of any column and ticker in `rows` end too long before the last bar."""
    series_names = rows.columns.difference(auxiliary_files.KEY_COLUMNS, sort=False)
    last_bar_dates = {ticker: history.bars.index[-1] for ticker, history in histories.items()}
    groups = rows.groupby("ticker") if "ticker" in rows else [(None, rows)]
    for (ticker, ticker_rows), series_name in itertools.product(groups, series_names):
        last_bar_date = max(last_bar_dates.values()) if ticker is None else last_bar_dates.get(str(ticker))
        dates = np.unique(ticker_rows["date"][ticker_rows[series_name].notna()])
        if last_bar_date is None or not len(dates := dates[dates <= last_bar_date]):
            continue
        max_age = np.diff(dates[-RECENT_VALUE_COUNT:]).max() + STALENESS_TOLERANCE if len(dates) > 1 else MAX_VALUE_AGE
        if last_bar_date - dates[-1] > max_age:
            qualifiers = ", ".join(filter(None, [series_name if len(series_names) > 1 else None, ticker]))
            label = f"{input_name} ({qualifiers})" if qualifiers else input_name
            return StaleInputError(label, pd.Timestamp(dates[-1]).date(), last_bar_date.date())
    return None


def _join_input(
    histories: dict[str, PriceHistory], input_name: str, date_format: str | None
) -> tuple[dict[str, PriceHistory], StaleInputError | None]:
    """Return `histories` joined with the file or Yahoo symbol `input_name`, and an error if it is stale."""
    if (path := Path(input_name)).is_absolute():
        existing_names = list_exogenous_names(next(iter(histories.values())).bars.columns)
        rows = _rename_conflicting_columns(
            auxiliary_files.read_exogenous_series(path, date_format), path, existing_names
        )
        joined_histories = {ticker: _join_file_series(history, rows) for ticker, history in histories.items()}
        return joined_histories, _find_staleness(input_name, rows, histories)
    market = YahooSource().load([input_name])
    if market.failures:
        raise UserError(
            f"The input {input_name} is not a file, and it failed to load as a Yahoo symbol. "
            f"{format_cause(market.failures[0].cause)}"
        )
    input_history = market.histories[input_name]
    availability_times = input_history.calendar.get_close_times(input_history.bars.index)
    series = pd.DataFrame({input_name.lower(): input_history.bars["close"].to_numpy()}, availability_times)
    joined_histories = {
        ticker: _join_exogenous_series(history, series, assume_earliest_close=True)
        for ticker, history in histories.items()
    }
    return joined_histories, _find_staleness(input_name, input_history.bars[["close"]].reset_index(), histories)


def join_covariates(
    market: MarketData,
    covariates: Covariates,
    strict: bool = True,
    allow_download: bool = True,
    covers_periods: CachePredicate | None = None,
) -> MarketData:
    """Return `market` with `covariates` joined to its histories.

    If a covariate cannot be read, raise if `strict`. Otherwise omit it, and record it in `covariate_failures`.
    Regardless of `strict`, market inputs raise only for an unreadable path that is not a list's stored one. Their cache
    is not refreshed if it satisfies `covers_periods`.
    """
    histories = {
        ticker: replace(history, bars=add_symbol_columns(history.bars, ticker))
        for ticker, history in market.histories.items()
    }
    failures = list[CovariateFailure]()
    market_inputs = load_market_inputs(market, covariates.market, allow_download, covers_periods)
    is_path_argument = is_file_source(covariates.market or "") and not covariates.is_market_stored
    if market_inputs and market_inputs.error and is_path_argument:
        raise UserError(f"--market {covariates.market} cannot be used. {market_inputs.error}")

    date_format = source_config.read_date_format(market.source_key) if covariates else None

    def handle_failure(kind: CovariateKind, error: UserError) -> None:
        if strict:
            raise error
        failures.append(CovariateFailure(kind, detach_error(error)))

    try:
        dates_by_ticker = (
            earnings.load_dates_from_file(Path(covariates.earnings), histories, covariates.earnings_ticker, date_format)
            if covariates.earnings
            else {}
        )
    except UserError as error:
        dates_by_ticker = {}
        handle_failure(CovariateKind.EARNINGS, error)
    if is_remote_source(market.source_name):
        remaining_histories = {ticker: histories[ticker] for ticker in histories if ticker not in dates_by_ticker}
        dates_by_ticker |= yahoo_earnings.load_dates_from_yahoo(remaining_histories, allow_download)
    elif covariates.earnings:
        dates_by_ticker = {ticker: [] for ticker in histories} | dates_by_ticker
    histories = histories | {
        ticker: earnings.join_earnings_dates(histories[ticker], earnings_dates)
        for ticker, earnings_dates in dates_by_ticker.items()
    }
    for input_name in covariates.inputs if histories else ():
        try:
            joined_histories, staleness_error = _join_input(histories, input_name, date_format)
            _check_input_overlap(joined_histories)
            histories = joined_histories
            if staleness_error and not strict:  # training tolerates an input that ends early
                raise staleness_error
        except UserError as error:
            handle_failure(CovariateKind.EXOGENOUS, error)
    if market_inputs and market_inputs.state is not None:
        histories = join_market_state(histories, market_inputs.state)
    return replace(market, histories=histories, covariate_failures=failures, market_inputs=market_inputs)


def _check_input_overlap(histories: dict[str, PriceHistory]) -> None:
    """Raise UserError if an exogenous column has no value in any of `histories`."""
    column_masks = [history.bars.filter(like=EXOGENOUS_PREFIX).notna().any() for history in histories.values()]
    has_value = pd.concat(column_masks, axis=1).any(axis=1)
    if not has_value.all():
        input_name = has_value.idxmin().removeprefix(EXOGENOUS_PREFIX)
        raise UserError(f"The input {input_name} has no value for any of these tickers and days.")
