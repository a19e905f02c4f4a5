"""Readers for tables other than prices: earnings dates and exogenous series."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from model.errors import UserError

from . import cells, dated_table
from .dated_table import DatedTable, TableKind
from .times import BEFORE_OPEN_HOURS, TIME_COLUMNS

KEY_COLUMNS = ["date", "ticker", *TIME_COLUMNS]
MIN_QUARTER_END_COUNT = 3  # this many earnings dates, all at the end of a month, are those of the fiscal periods
MIN_REPORT_INTERVAL = pd.Timedelta(days=45)  # between two reports of one company
_TICKER_HEADING_PATTERN = re.compile("ticker|symbol")
_COMPANY_HEADING_PATTERN = re.compile(
    r"(company|firm|issuer|security|instrument|asset|holding)?_?(name)?|isin|cusip|permno"
)
_SYMBOL_PATTERN = r"[A-Z]{1,5}([.-][A-Z]{1,3})?|\w+\.[A-Z]{1,3}"


def _find_tickers(table: DatedTable, tickers: Collection[str]) -> pd.Series | None:
    """Return the column of `table` that holds tickers although its heading is unknown, or None if there is none.

    Raise UserError if a column names several companies in another way.
    """
    values_by_name = {
        str(name): set(dated_table.normalize_tickers(column.dropna())) for name, column in table.columns.items()
    }
    candidate_names = [
        name
        for name, values in values_by_name.items()
        if _TICKER_HEADING_PATTERN.search(name) or not values.isdisjoint(tickers)
    ]
    if candidate_names:  # another candidate, such as the fund that holds the companies, has fewer values
        ticker_name = max(candidate_names, key=lambda name: len(values_by_name[name]))
        return dated_table.normalize_tickers(table.columns[ticker_name].ffill())
    has_close_dates = table.keys["date"].sort_values().diff().min() < MIN_REPORT_INTERVAL
    for name, values in values_by_name.items():
        has_symbols = has_close_dates and table.columns[name].dropna().astype(str).str.fullmatch(_SYMBOL_PATTERN).all()
        if len(values) > 1 and (has_symbols or _COMPANY_HEADING_PATTERN.fullmatch(name)):
            raise UserError(f"The column {name} names several companies. Add a column `ticker` with their symbols.")
    return None


def read_earnings(path: Path, tickers: Collection[str], date_format: str | None = None) -> pd.DataFrame:
    """Return `date` and TIME_COLUMNS from `path`, and `ticker` if a column has that heading or any of `tickers`."""
    with dated_table.prefix_errors_with_path(path):
        table = dated_table.read_dated_table(path, TableKind.EARNINGS, date_format, "ticker,date")
        rows = table.keys
        if rows["date"].nunique() >= MIN_QUARTER_END_COUNT and rows["date"].dt.is_month_end.all():
            raise UserError(
                "Every date is the last of its month, as a quarter's end is. "
                "Give the days of the reports as `report_date`."
            )
        if "ticker" not in rows and (row_tickers := _find_tickers(table, tickers)) is not None:
            return rows.assign(ticker=row_tickers)
        return rows


def read_exogenous_series(path: Path, date_format: str | None = None) -> pd.DataFrame:
    """Return the KEY_COLUMNS of `path`, and every other column that is not a note as a series named in snake case."""
    with dated_table.prefix_errors_with_path(path):
        table = dated_table.read_dated_table(path, TableKind.SERIES, date_format, "date,vix")
        series_columns = {
            str(name): column
            for name, column in table.columns.items()
            if column.astype(str).str.contains(r"\d").any() or column.map(cells.is_null_marker).all()
        }
        if not series_columns:
            raise UserError("It has no column of numbers besides the date.")
        # "Before the open" may be after another exchange's close, so such a value counts as known at the close.
        keys = table.keys.replace({TIME_COLUMNS[0]: {BEFORE_OPEN_HOURS: np.nan}})
        return keys.join(cells.parse_numbers(series_columns, table.uses_semicolons))
