"""The leading rows of a table as evidence for what its columns hold, where their headings are not sufficient."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from model.data.bars import Array

from .cells import is_null_marker
from .formats import Rows
from .headers import Row, is_symbol, match_alias, match_field

MAX_DISTANCE_IN_DAILY_MOVES = 2.5  # the open, high and low are typically within one daily move of the close
MAX_DISTANCE_WITHOUT_MOVES = 0.05  # the limit where too few rows show a daily move
MIN_ORDERED_FRACTION = 0.9  # of the rows, in which a price must lie between the low and the high
MIN_RELATIVE_RANGE_CHANGE = 0.2  # a bar's range typically differs from the previous one by half
CURRENCY_PATTERN = re.compile("(?i)usd|eur|gbp|chf|jpy|cad|aud|inr")
_DATE_PATTERN = re.compile(
    r"(?i)\W*(?:[a-z]{3,9}\W+)?(?:\d{1,4}(?:st|nd|rd|th)?\W+(?:\d\d?|[a-z]{3,9})\W+\d|[a-z]{3,9}\W+\d+\w{0,2}\W+\d"
    r"|\d{4}[年년]|\d{5,}(?:[.,]\d+)?$|\d{8}[ t]\d)"
)
_NUMBER_PATTERN = re.compile(
    r"(?i)(?:[a-z]{3})?[^\w-]*(-?)[^\w.,]*([\d.,'\u2019\s]*\d)(e[-+]?\d+)?\W*(?:[kmb円元원]|[a-z]{3})?"
)


@dataclass(frozen=True)
class TableSample:
    header_index: int
    header_row: Row
    date_index: int
    data_rows: Rows  # the rows below the header that have a date

    def get_cells(self, column_index: int) -> list[str]:
        return [get_cell(row, column_index) for row in self.data_rows]

    def has_dates(self, column_index: int) -> bool:
        return any(map(is_date, self.get_cells(column_index)))

    def has_text(self, column_index: int) -> bool:
        """Return whether most of the cells with a value in the column `column_index` are not numbers."""
        values = [cell for cell in self.get_cells(column_index) if not is_null_marker(cell) and cell[0] != "#"]
        return sum(not _NUMBER_PATTERN.fullmatch(value) for value in values) > len(values) / 2

    def estimate_numbers(self, column_index: int) -> Array:
        """Return the column `column_index` as numbers or NaN, accurately enough to compare it with another."""
        return np.array([_estimate_number(cell) for cell in self.get_cells(column_index)])


def get_cell(row: Row, column_index: int) -> str:
    return row[column_index].strip() if column_index < len(row) else ""


def is_date(cell: str) -> bool:
    """Return whether `cell` starts with a date, and has no delimiter that shows that its line was split wrongly."""
    return bool(_DATE_PATTERN.match(cell)) and not re.search(r"[;\t|\"]|\W\d+\W\d+,\d", cell)


def _estimate_number(cell: str) -> float:
    if not (match := _NUMBER_PATTERN.fullmatch(cell)):
        return np.nan
    *integer_groups, last_group = re.split("[.,]", re.sub(r"[^\d.,]", "", match[2]))
    digits = f"{''.join(integer_groups)}.{last_group}" if integer_groups else last_group
    return float(match[1] + digits + (match[3] or ""))


def _is_units_row(upper_row: Row, row: Row) -> bool:
    """Return whether `row` only annotates the header `upper_row`, and is neither a header nor a row of tickers."""
    if not upper_row or match_field(upper_row[0]) != "date" or "date" in map(match_field, row):
        return False
    has_tickers = all(is_symbol(cell) and not CURRENCY_PATTERN.fullmatch(cell) for cell in row[1:])
    return not any(map(is_date, upper_row)) and not (has_tickers and all(map(match_field, upper_row)))


def _create_sample(rows: Rows, header_index: int) -> TableSample | None:
    """Return the table whose header is `rows[header_index]`, up to the next other header, or None if it has no dates.

    Its date column has a date's alias. Otherwise it is column 0, and the dates must follow the header directly.
    """
    header_row = rows[header_index]
    alias_matches = [(match_alias(cell), index) for index, cell in enumerate(header_row)]
    ranked_indices = sorted((match[1], index) for match, index in alias_matches if match and match[0] == "date")
    later_rows = [row for row in rows[header_index + 1 :] if any(row) and row != header_row]
    if len(header_row) < 2 or not later_rows or is_date(get_cell(header_row, 0)):
        return None
    if any(re.fullmatch(r"\W*[\d,]+\.\d+%?", cell.strip()) for cell in header_row):
        return None  # a row of data
    if any(re.search(r'",|,"', cell) for cell in header_row):
        return None  # split at the wrong delimiter
    if header_index and _is_units_row(rows[header_index - 1], header_row):
        return None
    has_unnamed_dates = is_date(get_cell(later_rows[0], 0)) and any(header_row[1:])
    for date_index in [index for _, index in ranked_indices] + [0] * has_unnamed_dates:
        data_rows = []
        for row in later_rows:
            if is_date(get_cell(row, date_index)):
                data_rows.append(row)
            elif "date" in map(match_field, row) and not any(is_date(cell.strip()) for cell in row):
                break
        if data_rows:
            return TableSample(header_index, header_row, date_index, data_rows)
    return None


def find_table_sample(rows: Rows) -> TableSample | None:
    """Return the longest table with dates in `rows`, so that a title or a summary above it is not taken for it."""
    samples = [sample for index in range(len(rows)) if (sample := _create_sample(rows, index))]
    # A title above a header whose date column has no alias spans the same rows as that header.
    return max(samples, key=lambda sample: (len(sample.data_rows), sample.header_index), default=None)


def is_same_instrument(prices: Array, other_prices: Array, max_move_count: float = MAX_DISTANCE_IN_DAILY_MOVES) -> bool:
    """Return whether `other_prices` differ from `prices` by less than `max_move_count` typical daily moves."""
    is_valid = (prices > 0) & (other_prices > 0)
    if not is_valid.any():
        return False
    log_prices = np.log(prices[is_valid])
    daily_moves = np.abs(np.diff(log_prices))
    typical_move = daily_moves.mean() if len(daily_moves) >= 5 else 0
    max_distance = max_move_count * typical_move or MAX_DISTANCE_WITHOUT_MOVES
    return bool(np.median(np.abs(log_prices - np.log(other_prices[is_valid]))) < max_distance)


def _is_bar_range(low: Array, high: Array) -> bool:
    """Return whether `high` exceeds `low` by an amount that differs from day to day, unlike two tickers' spread."""
    ranges = (high - low)[(low > 0) & (high > 0)]
    if (
        len(ranges) < 2
        or np.mean(ranges >= 0) < MIN_ORDERED_FRACTION
        or not is_same_instrument(low, high, 2 * MAX_DISTANCE_IN_DAILY_MOVES)
    ):
        return False
    return bool(np.abs(np.diff(ranges)).mean() > MIN_RELATIVE_RANGE_CHANGE * ranges.mean() > 0)


def _is_open_and_close(opens: Array, closes: Array) -> bool:
    """Return whether `opens` are clearly nearer to the previous of `closes` than to that of the same row."""
    gaps, bodies = np.abs(opens[1:] - closes[:-1]), np.abs(opens[1:] - closes[1:])
    is_valid = np.isfinite(gaps + bodies)
    is_nearer = gaps[is_valid] < bodies[is_valid]
    return bool(len(is_nearer) >= 10 and is_nearer.mean() > 0.7) and is_same_instrument(closes, opens)


def contains_bar_prices(columns: Sequence[Array]) -> bool:
    """Return whether `columns` include a high, a low and a price between them, or are an open and a close."""
    if len(columns) == 2:
        return any(
            _is_open_and_close(first[::step], second[::step])
            for first, second in permutations(columns)
            for step in (1, -1)
        )
    return any(
        np.sum((low <= price) & (price <= high)) >= MIN_ORDERED_FRACTION * np.sum(price > 0) > 0
        for low, high in permutations(columns, 2)
        if _is_bar_range(low, high)
        for price in columns
        if price is not low and price is not high
    )
