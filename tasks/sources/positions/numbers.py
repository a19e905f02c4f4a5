"""Parses the quantity, price and value of each row. Ambiguous or invalid numbers raise UserError."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from model.errors import UserError

from ..files import cells
from .headers import parse_currency
from .rows import HoldingRow

FIELDS = ("quantity", "price", "value")
VALUE_TOLERANCE = 0.02  # relative; a file's price may be rounded, or older than its value
MAX_MAGNITUDE = 1e15
_UNIT = r"[A-Za-z]{0,2}\$|[£€¥₹円株口]|米ドル|(?i:[a-z]{3}|pence|shares?|units?|stück|stk?\.?|shs?|kr|p|%)"
_CELL_PATTERN = re.compile(
    rf"(?P<sign>[-+(]*) ?(?P<prefix>{_UNIT})? ?(?P<inner_sign>[-+(]?) ?(?P<digits>[\d.,][\d.,'’ ]*?(?:[eE][-+]?\d+|k)?)"  # noqa: RUF001
    rf" ?(?P<trailing_sign>[-)]?) ?(?P<suffix>{_UNIT})?\)?"
)
_EVIDENCE_PATTERN = re.compile(r"\W{0,3}(\d+|\d{1,3}(?:[.,]\d{3})+)([.,]\d+)?\W{0,3}")
_UNITS_WITHOUT_CURRENCY = re.compile(r"(?i)|[a-z]{0,2}\$|¥|₹|株|口|shares?|units?|stück|stk?\.?|shs?|kr")


@dataclass(frozen=True)
class Amounts:
    quantity: float | None
    price: float | None
    value: float | None
    cell_currencies: dict[str, str]  # by field, where the cell names a currency

    def matches_value(self, scale: float = 1.0) -> bool:
        """Return whether quantity x price x `scale` is the value, ignoring signs."""
        if not (self.quantity and self.price and self.value):
            return False
        return abs(abs(self.quantity * self.price * scale / self.value) - 1) < VALUE_TOLERANCE


def _split_cell(cell: str, field: str) -> tuple[str | None, str | None]:
    """Return the number in `cell` with a leading sign, and its currency. The number is "?" if `cell` has none."""
    if not cell:
        return None, None
    if not (match := _CELL_PATTERN.fullmatch(re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", cell[:60]))):
        return "?", None
    unit = match["prefix"] or match["suffix"] or ""
    currency = parse_currency(unit) if unit else None
    if not (currency or _UNITS_WITHOUT_CURRENCY.fullmatch(unit) or (unit, field) == ("%", "price")):
        return "?", None
    if field == "quantity" and (currency or "$" in unit):  # money is not a number of shares
        return "?", None
    is_negative = bool({"-", "("} & {*match["sign"], match["inner_sign"], match["trailing_sign"]})
    return "-" * is_negative + match["digits"], currency


def _find_file_separator(rows: Sequence[HoldingRow]) -> str | None:
    """Return the decimal separator that any numbers in the tables of `rows` show, or None."""
    tables = {id(row.table): row.table for row in rows}.values()
    all_cells = {cell for table in tables for _, row in table.rows for cell in row if "." in cell or "," in cell}
    numbers = [match[1] + (match[2] or "") for cell in all_cells if (match := _EVIDENCE_PATTERN.fullmatch(cell))]
    has_english_amounts = any(re.match(r"[-+(]?[$£]\d", cell) for cell in all_cells)
    return cells.find_decimal_separator(pd.Series(numbers, dtype="str")) or ("." if has_english_amounts else None)


def _parse_columns(text: pd.DataFrame, rows: Sequence[HoldingRow]) -> pd.DataFrame:
    """Return `text` as floats, with the decimal separators that fit best.

    The criteria are, in order: the fewest invalid cells, the most rows in which quantity x price = value, and the
    separator of the file's other numbers. Each column has its own, because a workbook may mix numbers and text.
    """
    file_separator = _find_file_separator(rows) or ("." if rows[0].table.header.is_japanese else None)
    if not file_separator and rows[0].table.delimiter != ";" and not text.stack().str.contains(",").any():
        file_separator = "."
    parsed = {
        (field, separator): cells.parse_number_text(text[field], separator)[0] for field in FIELDS for separator in ".,"
    }
    candidates = []
    for separators in product(".,", repeat=len(FIELDS)):
        numbers = pd.DataFrame({key[0]: parsed[key] for key in zip(FIELDS, separators, strict=True)})
        numbers = numbers.where(numbers.abs() < MAX_MAGNITUDE)
        ratios = (numbers["quantity"] * numbers["price"] / numbers["value"]).abs()
        match_count = sum(np.isclose(ratios, scale, rtol=VALUE_TOLERANCE).sum() for scale in (1, 100, 0.01))
        agreement = separators.count(file_separator) if file_separator else len(set(separators)) == 1
        candidates.append(((numbers.count().sum(), match_count, agreement), numbers))
    best_score = max(score for score, _ in candidates)
    numbers, *alternatives = [numbers for score, numbers in candidates if score == best_score]
    for field in ("quantity", "value"):
        is_invalid = text[field].notna() & numbers[field].isna()
        if field == "value":
            is_invalid &= numbers["quantity"].isna()  # beside a quantity, the value is optional
        if is_invalid.any():
            raise UserError(
                f"The {field} on line {rows[is_invalid.idxmax()].line_number} is not a number like the others. "
                "Write it as in 1200 or -12.5."
            )
        for alternative in alternatives:
            if (is_ambiguous := (alternative[field] - numbers[field]).abs() > 0).any():
                index = is_ambiguous.idxmax()
                mark = "comma" if "," in text.at[index, field] else "dot"
                raise UserError(
                    f"Line {rows[index].line_number} has the {field} {text.at[index, field]}, where the {mark} could "
                    "mark thousands or decimals. Write it without thousands separators, and with four decimals if any."
                )
    if any(not alternative["price"].equals(numbers["price"]) for alternative in alternatives):
        numbers["price"] = np.nan
    return numbers


def parse_amounts(rows: Sequence[HoldingRow]) -> list[Amounts]:
    """Return the Amounts of each of `rows`. An invalid price, or an invalid value beside a quantity, is None."""
    split_rows = [{field: _split_cell(row.get_text(field), field) for field in FIELDS} for row in rows]
    text = pd.DataFrame([{field: number for field, (number, _) in row.items()} for row in split_rows], dtype="str")
    numbers = _parse_columns(text.apply(cells.normalize_number_text), rows)
    return [
        Amounts(quantity, price, value, {field: currency for field, (_, currency) in row.items() if currency})
        for (quantity, price, value), row in zip(
            numbers.astype(object).where(numbers.notna(), None).to_numpy().tolist(), split_rows, strict=True
        )
    ]
