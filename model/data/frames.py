"""Parsing of a user's DataFrame: yfinance's layout for one or many tickers, or long format with a `ticker` column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..errors import UserError
from ..findings import Finding
from .bars import BAR_COLUMNS, FIELDS, add_symbol_columns
from .checks import Corrections, clean_bars
from .close_only import RANGE_FIELDS
from .earnings import add_point_in_time_earnings
from .exchanges import infer_future_sessions
from .exogenous import EXOGENOUS_PREFIX, add_exogenous_columns, is_stale, list_exogenous_names
from .trading_days import infer_trading_days

DEFAULT_TICKER = "BARS"  # the ticker of a frame that names none
NEXT_EARNINGS_COLUMN = "next_report"  # the column with the next earnings date
_CANONICAL_NAMES = {name: name for name in (*BAR_COLUMNS, "date", "ticker")} | {
    "adj close": "adj_close",
    "dividends": "dividend",
    "stock splits": "split",
    "datetime": "date",
    "symbol": "ticker",
}
# A frame with such a column has an open, high or low, so it is not read as closes only.
_RANGE_LABEL_PATTERN = re.compile(
    r"[ohl]|hi|lo|(adj|px|day|price)?[\W_]*(open(ing)?|high(est)?|low(est)?)[\W_]*(price)?"
)


def _normalize_label(label: object) -> str:
    name = str(label).strip().lower()
    return _CANONICAL_NAMES.get(name.replace("_", " "), name)


def is_bar_column(label: str) -> bool:
    return _normalize_label(label) in _CANONICAL_NAMES.values()


def parse_local_dates(dates: pd.Series | pd.Index, column_name: str = "date") -> np.ndarray:
    """Return the calendar day of each of `dates` as written, ignoring its time and time zone."""
    if pd.api.types.is_datetime64_any_dtype(dates):
        days = pd.DatetimeIndex(dates).tz_localize(None).to_numpy("M8[D]")
    else:
        try:
            date_strings = dates.to_numpy().astype("S10")
            has_dash = date_strings.view("S1")[4::10] == b"-"  # NumPy would parse 20240131 as a year
            days = np.where(has_dash, date_strings, b"NaT").astype("M8[D]")
        except ValueError:
            days = np.array(["NaT"], "M8[D]")
    if np.isnat(days).any():
        raise UserError(f"A value of {column_name} is missing or invalid. Give each as a date, written as 2024-01-31.")
    return days


def _convert_to_long_format(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with one column level, and with the date and ticker levels of its index as columns."""
    if frame.columns.nlevels == 2:
        if date_labels := [label for label in frame.columns if _normalize_label(label[0]) == "date"]:
            frame = frame.set_index(date_labels[0])
        has_fields_in_first_level = bool({"close", "adj_close"} & set(map(_normalize_label, frame.columns.unique(0))))
        frame = frame.stack(1 if has_fields_in_first_level else 0).rename_axis(["date", "ticker"]).dropna(how="all")
    column_names = {_normalize_label(label) for label in frame.columns}
    if frame.index.nlevels == 1 and "date" not in column_names:
        frame = frame.rename_axis("date")
    key_levels = [name for name in frame.index.names if _normalize_label(name) in {"date", "ticker"} - column_names]
    return frame.reset_index(key_levels) if key_levels else frame


def _group_by_ticker(raw_rows: pd.DataFrame, tickers: pd.Series) -> dict[str | None, pd.DataFrame]:
    """Return the `raw_rows` of each of `tickers`. A ticker with several spellings, as AAPL and aapl, is upper-cased."""
    codes, raw_spellings = pd.factorize(tickers, use_na_sentinel=False)
    spellings = pd.Series(["" if pd.isna(spelling) else str(spelling).strip() for spelling in raw_spellings])
    if (is_blank := (spellings == "").to_numpy()[codes]).any():
        raise UserError(
            f"The ticker is blank in {is_blank.sum():,} rows, the first on {raw_rows.index[is_blank][0].date()}. Fill "
            "it in. A CSV reader takes the ticker NA for a blank, unless it is given keep_default_na=False."
        )
    upper_spellings = spellings.str.upper()
    names = spellings.where(spellings.groupby(upper_spellings).transform("nunique") == 1, upper_spellings)
    return {str(ticker): rows for ticker, rows in raw_rows.groupby(names.to_numpy()[codes], sort=False)}


def split_by_ticker(frame: pd.DataFrame, exogenous_names: Sequence[str] = ()) -> dict[str | None, pd.DataFrame]:
    """Return each ticker's unchecked rows, indexed by date and with canonical column names.

    The ticker is None if `frame` names none. `exogenous_names` are the columns that hold exogenous series.
    """
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"Give bars, and any market, as a pandas DataFrame. Got a {type(frame).__name__}.")
    columns = {_normalize_label(label): column for label, column in _convert_to_long_format(frame).items()}
    if "close" not in columns and "adj_close" in columns and columns.keys().isdisjoint(RANGE_FIELDS):
        columns["close"] = columns.pop("adj_close")
        columns.pop("dividend", None)  # the prices are already adjusted for dividends
    if "close" in columns and not any(map(_RANGE_LABEL_PATTERN.fullmatch, columns.keys() - set(exogenous_names))):
        columns |= dict.fromkeys(RANGE_FIELDS, pd.Series(np.nan, columns["close"].index))
    if frame.empty or not columns.keys() >= {"date", *FIELDS}:
        raise UserError(
            "Give bars with the columns open, high, low and close, or with close alone, optionally volume, "
            "and their dates as a column or index."
        )
    if "split" in columns and "adj_close" not in columns:
        columns.pop("dividend", None)  # yfinance's adjusted frame, whose prices are already adjusted for dividends
    days = pd.DatetimeIndex(parse_local_dates(columns.pop("date")).astype("M8[us]"), name="date")
    tickers = columns.pop("ticker", None)
    if reserved_names := [name for name in exogenous_names if is_bar_column(name)]:
        raise UserError(
            f"An exogenous series cannot be named {reserved_names[0]}, which is a column of the bars. Rename it."
        )
    if missing_names := [name for name in exogenous_names if name.lower() not in columns]:
        raise UserError(
            f"The model needs the exogenous series {', '.join(missing_names)}, and the bars have no such column."
        )
    try:
        exogenous_arrays = {
            EXOGENOUS_PREFIX + name.lower(): columns[name.lower()].to_numpy(float, na_value=np.nan)
            for name in exogenous_names
        }
        arrays = exogenous_arrays | {
            name: columns[name].to_numpy(float, na_value=np.nan) for name in columns.keys() & _CANONICAL_NAMES.values()
        }
    except (TypeError, ValueError) as error:
        raise UserError(f"Prices and volumes have to be numbers: {error}.") from None
    if NEXT_EARNINGS_COLUMN in columns:
        has_date = columns[NEXT_EARNINGS_COLUMN].notna().to_numpy()
        arrays[NEXT_EARNINGS_COLUMN] = np.full(len(days), np.datetime64("NaT", "us"))
        if has_date.any():
            arrays[NEXT_EARNINGS_COLUMN][has_date] = parse_local_dates(
                columns[NEXT_EARNINGS_COLUMN][has_date], NEXT_EARNINGS_COLUMN
            )
    raw_rows = pd.DataFrame(arrays, days)
    return {None: raw_rows} if tickers is None else _group_by_ticker(raw_rows, tickers)


@dataclass(frozen=True)
class CleanedBars:
    bars: pd.DataFrame
    findings: list[Finding]
    stale_input_names: list[str] = field(default_factory=list)  # the exogenous series that are stale at the last bar
    # The following are set by `extend_bars`.
    stored_bar_count: int = 0  # the leading bars that are from a model's stored history
    overlaps_history: bool = False  # whether the user's bars share days with that history
    is_complete: bool = False  # whether that history also has every column of the user's bars
    has_stored_ranges: bool = False  # whether that history has highs and lows


def _clean_ticker_rows(ticker: str | None, raw_rows: pd.DataFrame) -> CleanedBars:
    covariate_columns = [name for name in raw_rows if name == NEXT_EARNINGS_COLUMN or name.startswith(EXOGENOUS_PREFIX)]
    price_rows = raw_rows.drop(columns=covariate_columns) if covariate_columns else raw_rows
    corrections = Corrections().accept_vix_moves(ticker, raw_rows.index)
    bars, findings = clean_bars(price_rows, infer_trading_days(raw_rows), corrections)
    stale_input_names = []
    if exogenous_names := list_exogenous_names(covariate_columns):
        series = raw_rows[[EXOGENOUS_PREFIX + name for name in exogenous_names]].set_axis(exogenous_names, axis=1)
        series = series.groupby(level=0).last().loc[: bars.index[-1]]
        bars = add_exogenous_columns(bars, series, bars.index)
        stale_input_names = [name for name in exogenous_names if is_stale(series[name])]
    if NEXT_EARNINGS_COLUMN in covariate_columns:
        future_sessions = infer_future_sessions(ticker, bars.index)
        bars = add_point_in_time_earnings(bars, raw_rows[NEXT_EARNINGS_COLUMN], future_sessions)
    return CleanedBars(add_symbol_columns(bars, ticker), findings, stale_input_names)


def clean_frame(frame: pd.DataFrame, exogenous_names: Sequence[str] = ()) -> dict[str | None, CleanedBars]:
    """Return each ticker's bars after `clean_bars`. `exogenous_names` are the columns that hold exogenous series."""
    cleaned_by_ticker = {}
    for ticker, raw_rows in split_by_ticker(frame, exogenous_names).items():
        try:
            cleaned_by_ticker[ticker] = _clean_ticker_rows(ticker, raw_rows)
        except UserError as error:
            raise UserError(f"{ticker}: {error}" if ticker else str(error)) from None
    return cleaned_by_ticker
