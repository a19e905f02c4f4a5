"""The reader of one price file, which yields unvalidated rows for each ticker in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from model.data.bars import BAR_COLUMNS, FIELDS
from model.data.close_only import RANGE_FIELDS
from model.errors import UserError

from ..source_config import ReadOptions
from . import cells, close_headers, formats, headers
from .formats import HeaderDetector, RawTable
from .headers import Layout, LayoutsByTicker

NUMERIC_FIELDS = (*BAR_COLUMNS, "adj_close", "split", "split_divisor", "dividend")
NO_ROWS_MESSAGE = "There is no row with a date and prices below the header."
COMPANY_NAME_PATTERN = re.compile(r"\w\w\s\w{3}")  # matches a name such as "Apple Inc.", which is not a ticker
CLOSE_CELL_PATTERN = r"(?:[A-Za-z]{3})?\W*\d[\d\W]*(?:[eE]-?\d+|[A-Za-z]{3})?"  # a number, and not a note
MAX_DAILY_INTERVAL = pd.Timedelta(days=4)  # the median between the dates of daily closes
MIN_SERIES_LENGTH = 5  # a shorter series that is not headed as a close is more likely a list of holdings


class NotDailyClosesError(UserError):
    """A table without an open, high and low cannot be read as daily closes, so it may hold other data."""


@dataclass(frozen=True)
class TickerRows:
    """One ticker's rows from one file."""

    ticker: str | None  # None if the file names no ticker
    rows: pd.DataFrame
    file_name: str
    distinguishing_column: str | None = None  # the column in which rows with the same date differ
    is_close_only: bool = False  # whether the file has no columns for the open, high and low


def _create_header_detector(read_options: ReadOptions, is_strict: bool) -> HeaderDetector[LayoutsByTicker]:
    return HeaderDetector(
        partial(headers.find_header, column_overrides=read_options.columns),
        partial(close_headers.create_header_error, column_overrides=read_options.columns, is_strict=is_strict),
        partial(close_headers.find_close_header, column_overrides=read_options.columns, is_strict=is_strict),
    )


def may_name_tickers(path: Path, read_options: ReadOptions) -> bool:
    """Return False if the header of the text file `path` shows that its only ticker is the one in its file name."""
    if not formats.is_text_file(path):
        return True
    try:
        layouts = formats.read_text_columns(path, _create_header_detector(read_options, is_strict=True))
    except UserError:
        return False
    return any(ticker or layout.keys() & {"ticker", "security_id"} for ticker, layout in layouts.items())


def _check_repeated_headers(undated_lines: pd.DataFrame, numeric_layout: Layout) -> None:
    """Raise UserError if one of `undated_lines` is a header whose column order differs from `numeric_layout`."""
    lines = undated_lines[list(numeric_layout.values())].set_axis(list(numeric_layout), axis=1)
    for line_number, line in lines.drop_duplicates().iterrows():
        matched_fields = {field: headers.match_field(str(cell)) for field, cell in line.dropna().items()}
        is_header = len({matched_fields.get(field) for field in FIELDS} - {None}) > 2
        if is_header and any(match not in (field, f"adj_{field}") for field, match in matched_fields.items()):
            raise UserError(
                f"Line {line_number} is a header with the columns in another order. "
                "Put the rows below it in the order of the first header."
            )


def _select_bar_lines(body: pd.DataFrame, layout: Layout, numeric_layout: Layout) -> pd.DataFrame:
    """Return `body` without the lines that are not bars, such as notes and totals."""
    has_date = cells.get_date_like_mask(body[layout["date"]])
    has_prices = np.sum([body[layout[field]].notna() for field in FIELDS], axis=0) > 1
    if has_date.all() and has_prices.all():
        return body
    has_volume = body[layout["volume"]].notna() if "volume" in layout else False
    is_bar, is_undated = has_date & has_prices, ~has_date & has_prices
    if (has_date & ~has_prices).any():  # the open, high and low are blank on close-only days
        is_bar |= has_date & body[layout["close"]].astype(str).str.fullmatch(CLOSE_CELL_PATTERN)
    if is_undated.any() and is_bar.any():
        _check_repeated_headers(body[is_undated], numeric_layout)
        is_between_bars = is_bar.cummax() & is_bar[::-1].cummax()
        is_undated_bar = body[layout["close"]][is_between_bars & is_undated].astype(str).str.contains(r"\d")
        if is_undated_bar.any():
            raise UserError(f"Line {is_undated_bar.idxmax()} has prices but no date.")
    return body[is_bar | (has_date & has_volume & is_bar.any())]


def _select_close_lines(table: RawTable[LayoutsByTicker], layout: Layout) -> pd.DataFrame:
    """Return the lines of `table` that have a date and a close, for a `layout` without an open, high and low."""
    dates, closes = table.body[layout["date"]], table.body[layout["close"]]
    has_date = cells.get_date_like_mask(dates)
    is_bar = has_date & closes.notna()
    is_undated = is_bar.cummax() & is_bar[::-1].cummax() & ~has_date & closes.notna()
    for line_number, line in table.body[is_undated].iterrows():
        close_cell = str(line[layout["close"]]).strip()
        if close_cell == table.header_row[layout["close"]].strip() or cells.is_null_marker(close_cell):
            continue
        if "date" in map(headers.match_field, line.dropna().astype(str)):
            raise UserError(f"Line {line_number} is a header with other columns. Put each table in its own file.")
        if re.search(r"\d", close_cell):
            raise UserError(f"Line {line_number} has prices but no date.")
    return table.body[is_bar]


def _assign_latest_tickers(rows: pd.DataFrame, security_ids: pd.Series) -> pd.DataFrame:
    """Return `rows` with each of `security_ids` under its latest ticker, or under the id if it has none of its own."""
    if "ticker" not in rows:
        return rows.assign(ticker=security_ids) if security_ids.nunique() > 1 else rows
    latest_rows = rows.sort_values("date", kind="stable").groupby(security_ids)[["date", "ticker"]].last()
    latest_tickers = latest_rows.sort_values("date")["ticker"].drop_duplicates(keep="last")  # a ticker may be reused
    return rows.assign(ticker=security_ids.map(latest_tickers).fillna(security_ids))


def _convert_divisors_to_splits(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one ticker's `rows` with the steps of any `split_divisor` as `split`, unless they have that column."""
    if "split_divisor" not in rows:
        return rows
    if "split" in rows:
        return rows.drop(columns="split_divisor")
    divisors = rows.sort_values("date", kind="stable")["split_divisor"]
    divisors = divisors.where(divisors > 0).ffill()
    return rows.drop(columns="split_divisor").assign(split=(divisors.shift() / divisors).fillna(1.0))


def _parse_rows(table: RawTable[LayoutsByTicker], layout: Layout, read_options: ReadOptions) -> pd.DataFrame:
    """Return the columns of `table` in `layout`, parsed as dates and numbers and indexed by line number."""
    numeric_layout = {field: layout[field] for field in NUMERIC_FIELDS if field in layout}
    is_close_only = "open" not in layout
    body = (
        _select_close_lines(table, layout) if is_close_only else _select_bar_lines(table.body, layout, numeric_layout)
    )
    if body.empty:
        return pd.DataFrame(columns=["date"])
    numeric_columns = {field: body[column_index] for field, column_index in numeric_layout.items()}
    rows = cells.parse_numbers(numeric_columns, table.uses_semicolons)
    rows["date"] = cells.parse_dates(body[layout["date"]], read_options.date_format)
    if "ticker" in layout:
        tickers = body[layout["ticker"]].astype(str).str.strip().str.upper()
        rows["ticker"] = tickers.replace("", None)
    if "security_id" in layout:
        rows = _assign_latest_tickers(rows, body[layout["security_id"]].astype(str).str.strip())
    if "ticker" in rows:
        rows["ticker"] = rows["ticker"].ffill()
    duplicate_line_numbers = rows.index[rows.duplicated(["date", "ticker"] if "ticker" in rows else "date")]
    if len(duplicate_line_numbers) > len(rows) / 2:
        line_number = duplicate_line_numbers[0]
        if body.loc[line_number].astype(str).str.contains(r"\d:\d\d|^\d{10,13}$").any():  # a time of day or Unix time
            raise UserError(f"Line {line_number} repeats a day: these are intraday rows. Export one bar for each day.")
    if is_close_only:  # a missing close marks a holiday, or a day before the ticker's first
        return rows.dropna(subset="close").assign(**dict.fromkeys(RANGE_FIELDS, np.nan))
    return rows


def _find_distinguishing_column(table: RawTable[LayoutsByTicker], rows: pd.DataFrame) -> str | None:
    """Return the name of a text column, such as a series or ticker, that differs between `rows` with the same date."""
    if rows["date"].is_unique:
        return None
    duplicate_dates = rows["date"][rows["date"].duplicated()]
    lines = table.body.loc[rows.index[rows["date"] == duplicate_dates.iloc[0]]].astype(str)
    for column_index, name in enumerate(table.header_row):
        if lines[column_index].nunique() > 1 and lines[column_index].str.contains("[A-Za-z]").all():
            return name
    return None


def _group_rows_by_ticker(rows: pd.DataFrame, default_ticker: str | None) -> Iterator[tuple[str | None, pd.DataFrame]]:
    """Yield each ticker with its `rows`, or `default_ticker` with all of them if they name no ticker."""
    unique_tickers = rows["ticker"].dropna().unique() if "ticker" in rows else []
    if len(unique_tickers) > 1 or (len(unique_tickers) == 1 and not COMPANY_NAME_PATTERN.search(unique_tickers[0])):
        tickers = rows.pop("ticker").bfill().to_numpy()
        yield from ((str(ticker), ticker_rows) for ticker, ticker_rows in rows.groupby(tickers, sort=False))
    else:
        yield default_ticker, rows.drop(columns="ticker") if "ticker" in rows else rows


def _has_only_closes(table: RawTable[LayoutsByTicker]) -> bool:
    return all("open" not in layout for layout in table.columns.values())


def _select_tables(tables: list[RawTable[LayoutsByTicker]]) -> list[RawTable[LayoutsByTicker]]:
    """Return the `tables` of a workbook that hold prices. Only if there are several do the sheets name tickers.

    Beside a sheet with four prices, a sheet of closes must have a ticker as its name and a close's alias as a heading.
    """
    has_bar_sheet = not all(map(_has_only_closes, tables))

    def is_ticker_sheet(table: RawTable[LayoutsByTicker]) -> bool:
        if not _has_only_closes(table):
            return True
        has_close_heading = None in table.columns and headers.match_field(
            table.header_row[table.columns[None]["close"]]
        )
        if has_bar_sheet:
            return bool(has_close_heading) and headers.is_symbol(table.sheet_name or "")
        return bool(has_close_heading) or None not in table.columns

    tables = list(filter(is_ticker_sheet, tables)) or tables
    return tables if len(tables) > 1 else [replace(tables[0], sheet_name=None)]


def _read_table(table: RawTable[LayoutsByTicker], file_name: str, read_options: ReadOptions) -> Iterator[TickerRows]:
    for header_ticker, layout in table.columns.items():
        rows = _parse_rows(table, layout, read_options)
        if rows.empty and len(table.columns) == 1 and table.sheet_name is None:
            raise UserError(NO_ROWS_MESSAGE)
        for ticker, ticker_rows in _group_rows_by_ticker(rows, header_ticker or table.sheet_name):
            distinguishing_column = _find_distinguishing_column(table, ticker_rows)
            dated_rows = _convert_divisors_to_splits(ticker_rows).set_index("date")
            yield TickerRows(ticker, dated_rows, file_name, distinguishing_column, "open" not in layout)


def _read_daily_closes(table: RawTable[LayoutsByTicker], file_name: str, read_options: ReadOptions) -> list[TickerRows]:
    """Return the rows of the close-only `table`. Raise NotDailyClosesError unless they are a daily price series."""
    is_explicit = any(
        close_headers.is_explicit_close(table.header_row[layout["close"]]) for layout in table.columns.values()
    )
    try:
        parts = list(_read_table(table, file_name, read_options))
    except UserError as error:
        if is_explicit:
            raise
        raise NotDailyClosesError(str(error)) from None
    dates = max((part.rows.index.unique() for part in parts), key=len).sort_values()
    if len(dates) < MIN_SERIES_LENGTH and not is_explicit:
        raise NotDailyClosesError(f"No ticker has {MIN_SERIES_LENGTH} dates. If these are closes, head them Close.")
    if len(dates) > 2 and dates.to_series().diff().median() > MAX_DAILY_INTERVAL:
        raise NotDailyClosesError("Its dates are not daily. Export one close for each day.")
    return parts


def read_price_file(path: Path, read_options: ReadOptions, is_strict: bool = False) -> Iterator[TickerRows]:
    """Yield the rows of each ticker in `path`. They may be empty only if the file has several tickers.

    `is_strict` is for a file that the user did not name, which is read as closes only if it cannot be other data.
    """
    for table in _select_tables(formats.read_raw_tables(path, _create_header_detector(read_options, is_strict))):
        read_table = _read_daily_closes if is_strict and _has_only_closes(table) else _read_table
        yield from read_table(table, path.name, read_options)
