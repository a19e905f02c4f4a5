"""Header detection for price files: maps each field to its column, in long format and in wide format."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from model.data.bars import FIELDS
from model.data.close_only import RANGE_FIELDS
from model.errors import UserError

COLUMN_NAMES: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("column_names.toml").read_text("utf-8"))
_BRACKETED_UNIT_PATTERN = re.compile(r"[(\[](?!adj).*[)\]]")
_VOLUME_WITH_UNIT_PATTERN = re.compile(r"(?i:volume)[ _][A-Z]{3,5}")  # such as "Volume BTC"
_NAME_SEPARATOR_PATTERN = re.compile(r"[\s_.,:/|-]+")
_SYMBOL_PATTERN = re.compile(r"\^?[A-Z0-9][A-Z0-9.&=_/:-]{0,31}")
_ALIASES_THAT_ARE_TICKERS = {
    "O",
    "H",
    "L",
    "C",
    "V",
    "T",
    "DT",
    "DAY",
    "DATA",
    "OPEN",
    "LOW",
    "MAX",
    "MIN",
    "VOL",
    "BAS",
}
MIN_OTHER_TICKER_COUNT = 3  # beside this many tickers, the columns O, H, L and C are tickers too

Row = Sequence[str]
Layout = dict[str, int]  # the column index of each field
LayoutsByTicker = dict[str | None, Layout]  # the key is None if the header names no ticker


class UnknownColumnsError(UserError):
    def __init__(self, message: str, price_column_count: int) -> None:
        super().__init__(message, price_column_count)
        self.price_column_count = price_column_count  # how many of the four price columns were recognised

    def __str__(self) -> str:
        return self.args[0]


@lru_cache(4096)
def normalize_name(cell: str) -> str:
    """Return the letters of `cell` in lower case, without accents and without a unit in brackets."""
    text = unicodedata.normalize("NFKD", cell).casefold()
    return "".join(filter(str.isalpha, _BRACKETED_UNIT_PATTERN.sub("", text)))


_FIELD_AND_RANK_BY_ALIAS = {
    normalize_name(alias): (field, rank)
    for field, aliases in COLUMN_NAMES.items()
    for rank, alias in enumerate(aliases)
}


def match_alias(cell: str) -> tuple[str, int] | None:
    """Return the field that `cell` names and the rank of that alias. A lower rank takes precedence."""
    if _VOLUME_WITH_UNIT_PATTERN.fullmatch(cell.strip()):
        return "volume", len(COLUMN_NAMES["volume"])
    return _FIELD_AND_RANK_BY_ALIAS.get(normalize_name(cell))


def match_field(cell: str) -> str | None:
    """Return the field that the header `cell` names, or None if `cell` is not a recognised alias."""
    alias_match = match_alias(cell)
    return alias_match[0] if alias_match else None


def is_symbol(cell: str) -> bool:
    """Return whether `cell` has the form of a ticker in upper case, such as BRK-B, ^GSPC or 7203.T."""
    return bool(_SYMBOL_PATTERN.fullmatch(cell.strip()))


def may_be_ticker(cell: str) -> bool:
    """Return whether `cell` is a symbol and, if it is also an alias, a listed company's ticker such as LOW."""
    has_exchange_code = bool(re.match(r"\d{3}", cell))  # aliases ignore digits, so 7203.T would match T
    return is_symbol(cell) and (not match_field(cell) or has_exchange_code or cell.strip() in _ALIASES_THAT_ARE_TICKERS)


def build_layout(cells_by_index: Mapping[int, str]) -> Layout:
    """Return the column of each field that `cells_by_index` name. Raise UserError if one of four prices has two."""
    candidates_by_field: dict[str, list[tuple[int, int]]] = {}  # (rank, column index) pairs
    for column_index, cell in cells_by_index.items():
        if alias_match := match_alias(cell):
            field, rank = alias_match
            candidates_by_field.setdefault(field, []).append((rank, column_index))
    layout = {field: min(candidates)[1] for field, candidates in candidates_by_field.items()}
    for field in FIELDS:
        ranks = sorted(rank for rank, _ in candidates_by_field.get(field, []))
        if len(ranks) > 1 and ranks[0] == ranks[1] and layout.keys() >= set(FIELDS):
            duplicate_name = cells_by_index[layout[field]]
            raise UserError(f"Several columns are named {duplicate_name!r}. Put each one's ticker in its name.")
    has_only_adjusted_prices = "open" not in layout and all(f"adj_{field}" in layout for field in FIELDS)
    if has_only_adjusted_prices:
        layout |= {field: layout.pop(f"adj_{field}") for field in FIELDS}
    is_yfinance_export = "split" in layout and normalize_name(cells_by_index[layout["split"]]) == "stocksplits"
    if has_only_adjusted_prices or (is_yfinance_export and "adj_close" not in layout):
        layout.pop("dividend", None)  # the prices are already adjusted for dividends
    return layout


def split_field_and_ticker(cell: str, is_ticker_first: bool) -> tuple[str, str] | None:
    """Return the field alias and the ticker in `cell`, or None if it has no such pair.

    Examples are "Adj Close_BRK-B" and "('Low', 'GOOG')", or "AAPL.Open" if `is_ticker_first`.
    """
    cell = re.sub(r"[()'\"]", "", cell).strip()
    candidates = []
    for separator in _NAME_SEPARATOR_PATTERN.finditer(cell):
        prefix, suffix = cell[: separator.start()], cell[separator.end() :]
        alias, ticker = (suffix, prefix) if is_ticker_first else (prefix, suffix)
        if ticker and len(normalize_name(alias)) > 1 and normalize_name(alias) in _FIELD_AND_RANK_BY_ALIAS:
            candidates.append((alias, ticker))
    return max(candidates, key=lambda pair: (len(normalize_name(pair[0])), len(pair[1])), default=None)


def _add_date_column(ticker_cells: dict[int, str], date_cells: dict[int, str]) -> dict[int, str]:
    """Return `ticker_cells` with the one of `date_cells` that belongs to that ticker. Both are keyed by column index.

    If tables were concatenated horizontally, each has a date column, either before or after its prices.
    """
    if not date_cells or "date" in map(match_field, ticker_cells.values()):
        return ticker_cells
    first_date_index = build_layout(date_cells)["date"]
    date_name = date_cells[first_date_index]
    date_indices = [index for index, cell in date_cells.items() if normalize_name(cell) == normalize_name(date_name)]
    preceding_indices = [index for index in date_indices if index < min(ticker_cells)]
    following_indices = [index for index in date_indices if index > min(ticker_cells)]
    is_date_before_prices = first_date_index < len(FIELDS)
    if preceding_indices and (is_date_before_prices or not following_indices):
        return {preceding_indices[-1]: date_name} | ticker_cells
    return {following_indices[0]: date_name} | ticker_cells


def _select_complete_layouts(layouts: LayoutsByTicker) -> LayoutsByTicker:
    """Return the `layouts` that have a date and all four prices. The date defaults to column 0."""
    complete_layouts = {}
    for ticker, layout in layouts.items():
        has_date_column = "date" in layout or 0 not in map(layout.get, FIELDS)
        if has_date_column and set(FIELDS) <= layout.keys():
            complete_layouts[ticker] = {"date": 0} | layout
    return complete_layouts


def _parse_long_header(row: Row) -> LayoutsByTicker:
    """Return the layout of a `row` whose cells name fields without tickers."""
    has_only_tickers = all(may_be_ticker(cell) for cell in row if match_field(cell) in FIELDS)
    if has_only_tickers and sum(is_symbol(cell) and not match_field(cell) for cell in row) >= MIN_OTHER_TICKER_COUNT:
        return {}
    return _select_complete_layouts({None: build_layout(dict(enumerate(row)))})


def _parse_wide_header(row: Row) -> LayoutsByTicker:
    """Return the layouts of a `row` whose cells each name a field and a ticker.

    All cells must have the field and the ticker in the same order, which disambiguates tickers such as LOW and OPEN.
    """
    date_cells = {column_index: cell for column_index, cell in enumerate(row) if match_field(cell) == "date"}
    candidates = []
    for is_ticker_first in (False, True):
        cells_by_ticker: dict[str, dict[int, str]] = {}
        for column_index, cell in enumerate(row):
            if alias_and_ticker := split_field_and_ticker(cell, is_ticker_first):
                alias, ticker = alias_and_ticker
                cells_by_ticker.setdefault(ticker, {})[column_index] = alias
        layouts: LayoutsByTicker = {
            ticker: build_layout(_add_date_column(ticker_cells, date_cells))
            for ticker, ticker_cells in cells_by_ticker.items()
        }
        candidates.append(_select_complete_layouts(layouts))
    return max(candidates, key=len)


def _parse_two_row_header(upper_row: Row, lower_row: Row) -> LayoutsByTicker:
    """Return the layouts of a pandas MultiIndex header: a row of fields and a row of tickers, in either order."""
    if not len(upper_row) == len(lower_row) > len(FIELDS):
        return {}
    upper_cells, lower_cells = upper_row[1:], lower_row[1:]
    has_ticker_label = "ticker" in (normalize_name(upper_row[0]), normalize_name(lower_row[0]))
    is_lower_row_text = all(map(normalize_name, lower_cells)) and not re.search(r"\d", lower_row[0])
    has_upper_duplicates = len(set(upper_cells)) < len(upper_cells)
    has_single_ticker = len(set(lower_cells)) == 1
    if is_lower_row_text and all(upper_cells) and (has_ticker_label or has_upper_duplicates or has_single_ticker):
        return _parse_wide_header(["", *map(" ".join, zip(upper_cells, lower_cells, strict=True))])
    return {}


def build_override_layout(row: Row, column_overrides: Mapping[str, str]) -> Layout:
    """Return the layout of `row` with `column_overrides`, by name or 1-based number. Other fields match by alias."""
    names = [cell.strip().casefold() for cell in row]
    override_layout = {}
    # In a file without a header, a cell may equal a column number.
    has_all_names = all(name.casefold() in names for name in column_overrides.values())
    for field, name in column_overrides.items():
        if name.casefold() in names and (has_all_names or not name.isdigit()):
            override_layout[field] = names.index(name.casefold())
        elif name.isdigit() and 0 < int(name) <= len(row):
            override_layout[field] = int(name) - 1
        else:
            return {}
    remaining_cells = {
        column_index: cell
        for column_index, cell in enumerate(row)
        if column_index not in override_layout.values() and match_field(cell) not in override_layout
    }
    return build_layout(remaining_cells) | override_layout


def find_header(rows: Sequence[Row], column_overrides: Mapping[str, str]) -> tuple[int, LayoutsByTicker] | None:
    """Return the index of the first data row in `rows` and the layouts, or None if no header matches."""
    for row_index, row in enumerate(rows):
        next_row = rows[row_index + 1] if row_index + 1 < len(rows) else []
        if column_overrides:
            if layouts := _select_complete_layouts({None: build_override_layout(row, column_overrides)}):
                is_header = not re.search(r"\d\d", row[layouts[None]["date"]])
                return row_index + is_header, layouts
        elif layouts := _parse_two_row_header(row, next_row):
            return row_index + 2, layouts
        elif layouts := _parse_long_header(row) or _parse_wide_header(row):
            return row_index + 1, layouts
    return None


def _find_recognised_fields(row: Row) -> set[str | None]:
    return {match_field(cell) for cell in row if len(normalize_name(cell)) > 1} - {None}


def _is_fixed_width(rows: Sequence[Row]) -> bool:
    """Return whether `rows` have numbers that run together without a separator, as in fixed-width records."""
    return sum(any(re.search(r"\d{30}", cell) for cell in row) for row in rows) > sum(map(any, rows)) / 2


def create_header_error(rows: Sequence[Row], column_overrides: Mapping[str, str]) -> UnknownColumnsError:
    """Return an error about the likeliest header in `rows`: the row with the most fields, then the most cells."""
    header_row = max(rows, key=lambda row: (len(_find_recognised_fields(row)), sum(map(bool, row))), default=[])
    recognised_fields = _find_recognised_fields(header_row)
    price_column_count = len(recognised_fields.intersection(FIELDS))
    header_preview = ", ".join(repr(cell.strip()[:30]) for cell in header_row[:20])
    if not recognised_fields and _is_fixed_width(rows):
        return UnknownColumnsError(
            "This is fixed-width text, whose columns have no separator. Convert it to CSV.",
            len(FIELDS),
        )
    if column_overrides:
        option_value = ",".join(f"{field}={name}" for field, name in column_overrides.items())
        return UnknownColumnsError(
            f"--columns {option_value} does not give a date and four prices, or a date and only a close, "
            f"in this header: {header_preview}.",
            price_column_count,
        )
    if not recognised_fields and sum(bool(normalize_name(cell)) for cell in header_row) < len(header_row) / 2:
        columns = "open=2,high=3,low=4,close=5,volume=6" if len(header_row) > len(FIELDS) else "close=2"
        return UnknownColumnsError(
            f"There is no header row: the first line is {header_preview}. Add one, or number the columns from 1, as in "
            f"--columns date=1,{columns}",
            len(FIELDS) if len(header_row) > len(FIELDS) else 0,
        )
    if {"date", "close"} <= recognised_fields and recognised_fields.isdisjoint(RANGE_FIELDS):
        has_date_rows = any(re.search(r"\d\W\w+\W\d", cell) for row in rows for cell in row)
        if not has_date_rows:
            return UnknownColumnsError(f"There is no row with a date below the header {header_preview}.", 1)
    has_few_columns = sum(map(bool, header_row)) <= len(FIELDS) and recognised_fields.isdisjoint(RANGE_FIELDS)
    required_fields = ["date", "close"] if has_few_columns else ["date", *FIELDS]
    missing_fields = [field for field in required_fields if field not in recognised_fields] or ["date"]
    return UnknownColumnsError(
        f"There is no column for {', '.join(missing_fields)} in the header {header_preview}. "
        f"Name them, or number them from 1: --columns {','.join(f'{field}=NAME' for field in missing_fields)}",
        price_column_count,
    )
