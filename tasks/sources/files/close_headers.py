"""Header detection for files that have only closes. It applies where no header has all four prices.

A date and a number also describe holdings, trades and economic series, so the rows below the header must agree.
"""

import re
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from model.data.bars import FIELDS
from model.data.close_only import RANGE_FIELDS

from . import headers, samples
from .formats import Rows
from .headers import Layout, LayoutsByTicker, UnknownColumnsError, is_symbol, match_field, normalize_name
from .samples import TableSample, get_cell

MAX_BAR_COLUMN_COUNT = 30  # among more tickers, three can resemble one bar's prices by chance
MIN_TYPICAL_VOLUME = 1000
CLOSES_REMEDY = "To read only its closes, name them: --columns date=NAME,close=NAME"
# The patterns match a heading's letters.
_NON_PRICE_PATTERN = re.compile(
    r"quantity|qty|shares|units|side|action|buysell|amount|fees?|commissions?|account\w*|(avg|average|unit)?cost\w*"
    r"|weight|position|balance|pnl|(transaction|order|trade)(type|id)|strike|\w*target\w*|(reported|actual)?eps\w*"
    r"|(earnings|report)\w*|field|horizon|forecast|lastclose"
)
_OTHER_PRICE_PATTERN = re.compile(
    r".*(prev|prior|bid|ask|offer|vwap|average|avg|nav|redemption|repurchase|sale|market|adj).*|[se]?ma"
)
_GENERIC_VALUE_PATTERN = re.compile(r"(index|obs)?(value|level)|index|rate|px|settle\w*|kurs|cours|precio|wert")
_RANGE_WORD_PATTERN = re.compile(r"(?i)(?<![a-z])(open|high|low)")


class _RejectedTableError(Exception):
    """The cause for which a table is not read as closes. Without one, the header lacks some of the four prices."""


def _get_headings(sample: TableSample) -> dict[int, str]:
    """Return the headings by column index, without the date columns and the columns that have no heading."""
    return {
        index: heading.strip()
        for index, heading in enumerate(sample.header_row)
        if heading.strip() and not re.match(r"Unnamed: \d", heading) and not _is_date_column(sample, index)
    }


def _is_date_column(sample: TableSample, column_index: int) -> bool:
    date_name, name = (normalize_name(sample.header_row[index]) for index in (sample.date_index, column_index))
    is_date_heading = bool(name) and (name == date_name or name.endswith("date"))
    return column_index == sample.date_index or (is_date_heading and sample.has_dates(column_index))


def _find_date_index(sample: TableSample, column_index: int) -> int:
    """Return the date column of `column_index`. Tables side by side each have one, before or after their closes."""
    date_indices = [index for index in range(len(sample.header_row)) if _is_date_column(sample, index)]
    if not any(sample.header_row[: date_indices[0]]):
        return max(index for index in date_indices if index < column_index)
    return next((index for index in date_indices if index > column_index), date_indices[-1])


def _build_close_layout(headings: Mapping[int, str]) -> Layout:
    """Return the layout of `headings` without a date, in which a sole adjusted close is the close."""
    layout = headers.build_layout(headings)
    if "close" not in layout and "adj_close" in layout:
        layout["close"] = layout.pop("adj_close")
        layout.pop("dividend", None)  # the prices are already adjusted for dividends
    layout.pop("date", None)
    return layout


def _reject_non_price_headings(headings: Mapping[int, str]) -> None:
    for heading in headings.values():
        is_ticker = len(heading) <= 4 and is_symbol(heading) and heading not in ("QTY", "SIDE", "EPS", "PNL")
        if _NON_PRICE_PATTERN.fullmatch(normalize_name(heading)) and not is_ticker:
            raise _RejectedTableError(f"The column {heading!r} suggests holdings, trades, earnings or forecasts.")


def is_explicit_close(heading: str) -> bool:
    """Return whether `heading` names a day's closing price, unlike `Price`, which trades and holdings also have."""
    return match_field(heading) in ("close", "adj_close") and not re.fullmatch(
        r"(last)?price|last|latest|цена|c", normalize_name(heading)
    )


def _parse_field_headings(sample: TableSample, headings: Mapping[int, str], is_strict: bool) -> LayoutsByTicker:
    """Return the layout of `headings` that name fields, or nothing if none names a close."""
    layout = _build_close_layout(headings)
    if "close" not in layout:
        return {}
    close_heading, closes = headings[layout["close"]], sample.estimate_numbers(layout["close"])
    has_other_series = any(not (match_field(name) or sample.has_text(index)) for index, name in headings.items())
    if close_heading.upper() == "C" and has_other_series:
        return {}  # C is a ticker
    if any(str(match_field(heading)).removeprefix("adj_") in RANGE_FIELDS for heading in headings.values()):
        raise _RejectedTableError
    if is_strict or not is_explicit_close(close_heading):
        _reject_non_price_headings(headings)
    if sum(normalize_name(heading) == normalize_name(close_heading) for heading in headings.values()) > 1:
        raise _RejectedTableError(f"Several columns are named {close_heading!r}. Put each one's ticker in its name.")
    for index, heading in enumerate(sample.header_row):
        is_known = match_field(heading) or _OTHER_PRICE_PATTERN.fullmatch(normalize_name(heading))
        values = sample.estimate_numbers(index)
        is_copy = np.array_equal(values, closes, equal_nan=True)
        if not (is_known or is_copy) and samples.is_same_instrument(closes, values):
            raise _RejectedTableError
    return {None: layout | {"date": sample.date_index}}


def _parse_field_and_ticker_headings(sample: TableSample, headings: Mapping[int, str]) -> LayoutsByTicker:
    """Return the layouts of `headings` such as "AAPL Close" or "Close_AAPL", or nothing if none names a close."""
    candidates: list[LayoutsByTicker] = []
    for is_ticker_first in (False, True):
        aliases_by_ticker: dict[str, dict[int, str]] = {}
        for index, heading in headings.items():
            if alias_and_ticker := headers.split_field_and_ticker(heading, is_ticker_first):
                aliases_by_ticker.setdefault(alias_and_ticker[1], {})[index] = alias_and_ticker[0]
        layouts = {ticker: _build_close_layout(aliases) for ticker, aliases in aliases_by_ticker.items()}
        candidates.append({ticker: layout for ticker, layout in layouts.items() if "close" in layout})
    close_layouts = max(candidates, key=len)
    if any(layout.keys() & RANGE_FIELDS for layout in close_layouts.values()):
        raise _RejectedTableError
    return {
        ticker: layout | {"date": _find_date_index(sample, layout["close"])} for ticker, layout in close_layouts.items()
    }


def _has_volumes(sample: TableSample, column_index: int) -> bool:
    values = sample.estimate_numbers(column_index)
    values = values[np.isfinite(values)]
    return bool(len(values) and (values % 1 == 0).all() and np.median(values) >= MIN_TYPICAL_VOLUME)


def _has_only_ticker_headings(sample: TableSample, headings: Mapping[int, str]) -> bool:
    """Return whether `headings` are tickers, even those that are also aliases, such as LOW, C and V."""
    is_sole_close = list(headings.values()) == ["C"]
    return not is_sole_close and all(
        headers.may_be_ticker(heading) and not (heading in ("V", "VOL") and _has_volumes(sample, index))
        for index, heading in headings.items()
    )


def _is_generic_name(heading: str) -> bool:
    return bool(_GENERIC_VALUE_PATTERN.fullmatch(normalize_name(heading)))


def _reject_bar_prices(sample: TableSample, headings: Mapping[int, str]) -> None:
    """Raise _RejectedTableError if the columns `headings` hold several prices of one instrument."""
    if len(headings) > MAX_BAR_COLUMN_COUNT:
        return
    columns = {index: sample.estimate_numbers(index) for index in headings}
    price_columns = [
        columns[index]
        for index, heading in headings.items()
        if not is_symbol(heading) or (match_field(heading) in FIELDS and heading.isalpha())
    ]
    if samples.contains_bar_prices(list(columns.values())) or any(
        samples.is_same_instrument(*pair) for pair in combinations(price_columns, 2)
    ):
        raise _RejectedTableError(
            "Its columns look like the open, high, low and close of one ticker. Name them, or number them from 1: "
            "--columns open=NAME,high=NAME,low=NAME,close=NAME. If each is a ticker, head it as in 'ABC Close'."
        )


def _parse_series_headings(sample: TableSample, headings: Mapping[int, str], is_strict: bool) -> LayoutsByTicker:
    """Return a layout for each column of numbers in `headings`, which is the close of the series that heads it."""
    _reject_non_price_headings(headings)
    names = {index: heading for index, heading in headings.items() if not sample.has_text(index)}
    key_layout = headers.build_layout({index: headings[index] for index in headings.keys() - names.keys()})
    key_layout = {field: index for field, index in key_layout.items() if field == "ticker"}
    volume_indices = [index for index, name in names.items() if match_field(name) == "volume"]
    if len(names) == 2 and len(volume_indices) == 1 and not _has_only_ticker_headings(sample, names):
        key_layout["volume"] = volume_indices[0]
        del names[volume_indices[0]]
    field_names = [
        name
        for name in names.values()
        if not headers.may_be_ticker(name.upper() if len(name) == 1 else name)
        and (match_field(name) not in (None, "date") or _RANGE_WORD_PATTERN.match(name))
    ]
    if not names or field_names or (key_layout and len(names) > 1):
        raise _RejectedTableError
    _reject_bar_prices(sample, names)
    if len(names) > 1 and any(_is_generic_name(name) and not is_symbol(name) for name in names.values()):
        raise _RejectedTableError("It has several columns of numbers, and none is named Close.")
    tickers: dict[int, str | None] = {}
    for index, name in names.items():
        is_ticker = is_symbol(name) and not (len(names) == 1 and _is_generic_name(name))
        if (sample.estimate_numbers(index) < 0).any():
            raise _RejectedTableError(f"The column {name!r} has negative values, so it holds no prices.")
        if is_strict and (not is_ticker or "ticker" in key_layout):
            raise _RejectedTableError(f"The column {name!r} is named neither Close nor as a ticker in upper case.")
        tickers[index] = name if is_ticker or len(names) > 1 else None
    if len(set(tickers.values())) < len(tickers):
        raise _RejectedTableError("Several columns have the same name. Head each with its own ticker.")
    return {
        ticker: key_layout | {"date": _find_date_index(sample, index), "close": index}
        for index, ticker in tickers.items()
    }


def _fill_merged_cells(row: headers.Row) -> list[str]:
    """Return `row` with each blank cell set to the one on its left, as a workbook merges cells that repeat a name."""
    return [next(filter(None, row[index::-1]), "") for index in range(len(row))]


def _join_header_rows(rows: Rows, sample: TableSample, headings: Mapping[int, str]) -> dict[int, str]:
    """Return the headings of a pandas MultiIndex header, which has a row of fields and a row of tickers, or nothing."""
    stop_index = sample.header_index + bool(headings)  # a third row may hold only the name of the index
    header_rows = list(map(_fill_merged_cells, rows[max(stop_index - 2, 0) : stop_index]))
    if len(header_rows) < 2 or not all(all(row[1:]) and len(row) == len(sample.header_row) for row in header_rows):
        return {}
    for field_row, ticker_row in (header_rows, header_rows[::-1]):
        if all(map(match_field, field_row[1:])) and all(map(is_symbol, ticker_row[1:])):
            return {index: f"{field_row[index]} {ticker_row[index]}" for index in range(1, len(field_row))}
    return {}


def _parse_sample(rows: Rows, sample: TableSample, is_strict: bool) -> LayoutsByTicker:
    headings = _get_headings(sample)
    if layouts := _parse_field_and_ticker_headings(sample, _join_header_rows(rows, sample, headings)):
        return layouts
    if _has_only_ticker_headings(sample, headings):
        return _parse_series_headings(sample, headings, is_strict)
    if layouts := _parse_field_headings(sample, headings, is_strict):
        return layouts
    layouts = _parse_field_and_ticker_headings(sample, headings)
    if len(layouts) == 1:  # the rest of a heading such as "Price USD" or "Fund NAV" is no ticker
        [(ticker, layout)] = layouts.items()
        renamed_headings = {**headings, **{index: field for field, index in layout.items() if field != "date"}}
        is_currency = samples.CURRENCY_PATTERN.fullmatch(str(ticker))
        if is_currency or is_symbol(str(ticker)) or not is_strict:
            _reject_non_price_headings(headings)
            layout = _parse_field_headings(sample, renamed_headings, is_strict)[None]
            return {ticker if is_symbol(str(ticker)) and not is_currency else None: layout}
    elif layouts and (not is_strict or all(is_symbol(str(ticker)) for ticker in layouts)):
        _reject_non_price_headings(headings)
        _reject_bar_prices(sample, {layout["close"]: str(ticker) for ticker, layout in layouts.items()})
        return layouts
    return _parse_series_headings(sample, headings, is_strict)


def _apply_overrides(
    rows: Rows, column_overrides: Mapping[str, str], is_strict: bool
) -> tuple[int, LayoutsByTicker] | None:
    """Return the result of `find_close_header` for `column_overrides` that name no open, high or low."""
    if column_overrides.keys() & RANGE_FIELDS or headers.find_header(rows, {}):
        return None  # in a directory, the overrides may be meant for another file
    for row_index, row in enumerate(rows):
        layout = {"date": 0} | headers.build_override_layout(row, column_overrides)
        if "close" not in layout and "adj_close" in layout:
            layout["close"] = layout.pop("adj_close")
        is_partial = layout.keys() & RANGE_FIELDS and "close" not in column_overrides
        if layout.get("close", layout["date"]) == layout["date"] or is_partial:
            continue
        is_header = not re.search(r"\d\d", row[layout["date"]])
        first_row = next(filter(any, rows[row_index + is_header :]), [])
        if re.search(r"\d\d", get_cell(first_row, layout["date"])) and not re.search(r"[;\t|]", "".join(row)):
            if is_strict:
                _reject_non_price_headings(
                    {index: cell for index, cell in enumerate(row) if index not in layout.values()}
                )
            return row_index + is_header, {None: {name: layout[name] for name in layout if name not in RANGE_FIELDS}}
    return None


def _match_header(
    rows: Rows, column_overrides: Mapping[str, str], is_strict: bool
) -> tuple[int, LayoutsByTicker] | None:
    if column_overrides:
        return _apply_overrides(rows, column_overrides, is_strict)
    sample = samples.find_table_sample(rows)
    return (sample.header_index + 1, _parse_sample(rows, sample, is_strict)) if sample else None


def find_close_header(
    rows: Rows, column_overrides: Mapping[str, str], is_strict: bool
) -> tuple[int, LayoutsByTicker] | None:
    """Return the index of the first data row in `rows` and layouts without an open, high or low, or None.

    With `is_strict`, a column needs a close's alias or an upper-case ticker as its heading.
    """
    try:
        return _match_header(rows, column_overrides, is_strict)
    except _RejectedTableError:
        return None


def create_header_error(rows: Rows, column_overrides: Mapping[str, str], is_strict: bool) -> UnknownColumnsError:
    """Return an error that says why `rows` have neither a header with four prices nor one with only closes."""
    error = headers.create_header_error(rows, column_overrides)
    try:
        _match_header(rows, column_overrides, is_strict)
    except _RejectedTableError as rejection:
        cause = str(rejection) or f"{error}."
        return UnknownColumnsError(f"{cause} {CLOSES_REMEDY}", error.price_column_count)
    return error
