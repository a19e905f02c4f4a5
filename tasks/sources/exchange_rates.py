"""Loading exchange rates from a source of bars, or else from the origin of the market inputs."""

from collections.abc import Collection

import pandas as pd

from model.currencies import USD, get_major_currency
from model.data.checks import Corrections, SuspectedSplitError, clean_bars
from model.data.frames import split_by_ticker
from model.data.trading_days import infer_weekmask, list_traded_days
from model.errors import UserError
from model.exchange_rates import (
    MAX_RATE_RATIO,
    MissingRateError,
    compute_exchange_rates,
    get_yahoo_pair_symbol,
    list_pair_names,
)

from ..records.failures import detach_error
from ..reporting.failures import format_cause
from ..storage.settings import get_current_time
from . import source_config
from .calendar import Calendar
from .dataframe import DataFrameSource
from .factory import create_source
from .files.source import FileSource
from .names import is_remote_source, normalize_ticker
from .source import Source

type PairResults = dict[str, pd.Series | UserError]  # by the name of a pair: its closes, or why they are unusable


def _download_pairs(source: Source, currencies: Collection[str]) -> PairResults:
    """Return Yahoo's pair with USD for each of `currencies`. If a refresh fails, the cached closes serve."""
    market = source.load([get_yahoo_pair_symbol(currency) for currency in currencies if currency != USD])
    errors = {
        failure.ticker: UserError(f"{failure.ticker}: {format_cause(failure.cause)}") for failure in market.failures
    }
    return {**errors, **{ticker: history.bars["close"] for ticker, history in market.histories.items()}}


def _clean_closes(name: str, frames: list[pd.DataFrame]) -> pd.Series | UserError:
    """Return the checked closes in `frames`. A currency has no splits, so a jump below MAX_RATE_RATIO is genuine."""
    rows = pd.concat(frames)
    calendar = Calendar(infer_weekmask(list_traded_days(rows)), "UTC")
    trading_days = calendar.get_trading_days(rows.index, get_current_time())
    try:
        try:
            return clean_bars(rows, trading_days)[0]["close"]
        except SuspectedSplitError as error:
            if any(max(ratio, 1 / ratio) >= MAX_RATE_RATIO for ratio in error.ratios_by_date.values()):
                return UserError(f"{name}: {error.cause} Supply rates in one unit.")
            return clean_bars(rows, trading_days, Corrections(frozenset(error.ratios_by_date)))[0]["close"]
    except UserError as error:
        return UserError(f"{name}: {error}")


def _read_file_pairs(source: FileSource, names: set[str], date_format: str | None) -> PairResults:
    """Return the pairs `names` in the files of `source`. `date_format` applies unless it has its own."""
    read_options = source_config.read_config(source.key).reading
    read_options = read_options.model_copy(update={"date_format": read_options.date_format or date_format})
    errors: PairResults = {}
    for path, name in source.find_named_files(names).items():
        try:
            source.read_rows([name], read_options, [path])
        except UserError as error:
            errors[name] = detach_error(error)
    rows_by_name = source.read_rows(names - errors.keys(), read_options)
    return errors | {name: _clean_closes(name, frames) for name, frames in rows_by_name.items()}


def _load_pairs(origin: Source, source: Source, currencies: list[str], base_currency: str) -> PairResults:
    """Return the pairs in `origin` that can convert `currencies` to `base_currency`, for the bars of `source`."""
    if is_remote_source(origin.name):
        return _download_pairs(origin, [*currencies, base_currency])
    names = {name for currency in currencies for name in list_pair_names(currency, base_currency)}
    if isinstance(origin, DataFrameSource):
        rows_by_name = {normalize_ticker(name): rows for name, rows in split_by_ticker(origin.frame).items() if name}
        return {name: _clean_closes(name, [rows_by_name[name]]) for name in names & rows_by_name.keys()}
    if not isinstance(origin, FileSource):
        return {}
    if origin is source and origin.root.is_file():  # rows without a ticker are the holding's, whatever the file's name
        names.discard(normalize_ticker(origin.root.stem))
    try:
        return _read_file_pairs(origin, names, source_config.read_date_format(source.key))
    except (UserError, OSError) as error:
        return dict.fromkeys(names, UserError(f"Exchange rates cannot be read from {origin.name}. {error}"))


def _compute_rates(pairs: PairResults, currency: str, base_currency: str) -> pd.Series:
    """Return the rates from the usable `pairs`. If those lack one, raise the error of an unusable pair that has it."""
    closes_by_ticker = {name: closes for name, closes in pairs.items() if isinstance(closes, pd.Series)}
    try:
        return compute_exchange_rates(closes_by_ticker, currency, base_currency)
    except MissingRateError as missing_error:
        for name in list_pair_names(currency, base_currency):
            if isinstance(error := pairs.get(name), UserError):
                raise UserError(f"There is no exchange rate from {currency} to {base_currency}. {error}") from None
        raise MissingRateError(f"{missing_error} Add that to --source or --market, or give --market yahoo.") from None


def load_exchange_rates(
    source: Source, currencies: Collection[str], base_currency: str, market_origin: str | None
) -> tuple[dict[str, pd.Series], dict[str, UserError]]:
    """Return the daily rates in `base_currency` of the other `currencies`, and an error for each that has none.

    Both are keyed by major currency, so "GBp" gives the rates of "GBP". A currency that `source` cannot convert is
    looked up in `market_origin`, which is "yahoo", a path, or empty. Rates may end before the bars do.
    """
    base_currency = get_major_currency(base_currency)[0]
    pending_currencies = sorted({get_major_currency(currency)[0] for currency in currencies} - {base_currency})
    rates_by_currency: dict[str, pd.Series] = {}
    errors_by_currency: dict[str, UserError] = {}
    for origin_name in dict.fromkeys([source.name, market_origin or source.name]):
        if not pending_currencies:
            break
        origin = source if origin_name == source.name else create_source(origin_name)
        pairs = _load_pairs(origin, source, pending_currencies, base_currency)
        for currency in pending_currencies:
            try:
                rates_by_currency[currency] = _compute_rates(pairs, currency, base_currency)
            except UserError as error:
                if currency not in errors_by_currency or not isinstance(error, MissingRateError):
                    errors_by_currency[currency] = detach_error(error)
        pending_currencies = [currency for currency in pending_currencies if currency not in rates_by_currency]
    return rates_by_currency, {currency: errors_by_currency[currency] for currency in pending_currencies}
