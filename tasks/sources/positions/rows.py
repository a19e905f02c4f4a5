"""Assigns a table's columns to fields, and selects the rows that can be holdings. Numbers are still text here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from model.errors import UserError

from ..files.cells import is_null_marker
from ..files.headers import Row
from ..files.samples import get_cell
from .headers import is_number_like, match_heading
from .symbols import parse_ticker
from .tables import Table

_TOTAL_WORDS = r"(?:grand |sub ?-?)?(?:totals?|totale|totaal|totalt|summe|summa|gesamt\w*|zwischensumme|razem|yhteensä)"
_TOTAL_PATTERN = re.compile(
    rf"(?i:^\W*{_TOTAL_WORDS}(?![\w.])|\b{_TOTAL_WORDS}\W*$|^net (account value|liq))|^Sum\b|[合小総]計\W*$"
)
_LOT_DATE_PATTERN = re.compile(r"\d{1,4}[/.-]\d\d?[/.-]\d{2,4}( [\d:]+)?")
_NULL_TICKERS = ("NA", "NAN", "NAT", "ND", "TBA", "TBD")  # tickers that are null markers in other columns


@dataclass(frozen=True)
class HoldingRow:
    line_number: int
    cells: dict[str, str]  # by field, without empty cells
    heading_currencies: dict[str, str]  # by field
    table: Table

    def get_text(self, field: str) -> str:
        return self.cells.get(field, "")

    @property
    def lacks_quantity(self) -> bool:
        """Whether the row has no quantity although its table has a column for it."""
        return "quantity" not in self.cells and self.table.header.has_field("quantity", "secondary_quantity")


def _has_numbers(table: Table, column_index: int) -> bool:
    values = table.list_values(column_index)
    return sum(map(is_number_like, values)) >= len(values) / 2


def _require_equal_columns(table: Table, field: str, column_indices: list[int]) -> None:
    first_index, *other_indices = column_indices
    numeric_rows = [row for _, row in table.rows if any(is_number_like(get_cell(row, i)) for i in column_indices)]
    for index in other_indices:
        if any(get_cell(row, index) != get_cell(row, first_index) for row in numeric_rows):
            headings = f"{table.header.cells[first_index]!r} and {table.header.cells[index]!r}"
            raise UserError(f"The columns {headings} differ, and each could be the {field}. Keep one.")


def _assign_columns(table: Table) -> dict[str, int]:
    """Return the column of each field of `table`. The cells decide where a heading is an alias of several fields."""
    headings = table.header.cells
    candidates = {
        field: [index for index in indices if table.list_values(index)] or indices
        for field, indices in table.header.candidates.items()
    }
    text_indices = {index for field in ("symbol", "name", "side") for index in candidates.get(field, [])}
    candidates["quantity"] = [
        index for index in candidates.get("quantity", []) if index not in text_indices or _has_numbers(table, index)
    ] or candidates.get("secondary_quantity", [])[:1]
    for field in ("symbol", "name", "side"):
        candidates[field] = [index for index in candidates.get(field, []) if index not in candidates["quantity"]]
    candidates["side"] = [  # a column "Position" may also hold names
        index
        for index in candidates["side"]
        if headings[index].lower() != "position" or {"long", "short"} & set(map(str.lower, table.list_values(index)))
    ]
    candidates["name"] = [index for index in candidates["name"] if index not in candidates["symbol"][:1]]
    if not candidates["symbol"] and candidates["name"]:
        names = table.list_values(candidates["name"][0])
        if sum(bool(re.fullmatch(r"[A-Z]{1,5}([.-][A-Z]{1,3})?", name)) for name in names) > 0.7 * len(names):
            candidates["symbol"] = [candidates["name"].pop(0)]
    if values := candidates.get("value"):
        candidates["value"] = values = [index for index in values if _has_numbers(table, index)] or values
    if candidates["quantity"]:
        _require_equal_columns(table, "quantity", candidates["quantity"])
    elif values:
        _require_equal_columns(table, "value", [index for index in values if headings[index] == headings[values[0]]])
    columns = {field: indices[0] for field, indices in candidates.items() if indices}
    if "amount" in columns:
        amount_index = columns["amount"]
        is_money = amount_index in table.header.currencies or "$" in headings[amount_index]
        if not is_money and not columns.keys() & {"quantity", "value"}:
            raise UserError(
                f"The column {headings[amount_index]!r} could hold shares or money. Rename it `quantity` or `value`."
            )
        columns.setdefault("value" if is_money or "quantity" in columns else "quantity", amount_index)
    if not columns.keys() & {"quantity", "value"}:
        raise UserError("No column has quantities or values. Add a column `quantity` or `value`.")
    return columns


def _is_total(cells: dict[str, str], row: Row) -> bool:
    if "symbol" in cells:
        return bool(_TOTAL_PATTERN.search(cells["symbol"]))
    is_fund = re.search(r"(?i)\b(fund|index|etf|trust)\b", cells.get("name", ""))
    is_instrument = is_fund or cells.keys() >= {"quantity", "price"} or "identifier" in cells
    return not is_instrument and any(_TOTAL_PATTERN.search(cell) for cell in row)


def _is_note(cells: dict[str, str], follows_data: bool, precedes_data: bool) -> bool:
    """Return whether the row with `cells` is a title or a note: it has no number, and is not a damaged holding."""
    symbol = cells.get("symbol", "")
    if symbol.startswith("# ") or "account" in match_heading(symbol)[0]:
        return True
    if any(is_number_like(cells.get(field, "")) for field in ("quantity", "value")):
        is_dated = any(_LOT_DATE_PATTERN.fullmatch(cell) for cell in cells.values())
        return is_dated and len(cells) == 2 and not precedes_data and not symbol.isupper()
    has_amount_text = bool(cells.keys() & {"quantity", "value"}) and len(cells) > 1
    if parse_ticker(symbol) and (symbol.isupper() or symbol.islower() or (follows_data and has_amount_text)):
        return False
    return not (has_amount_text and follows_data and precedes_data)


def _extract_cells(row: Row, columns: dict[str, int]) -> dict[str, str]:
    return {
        field: cell
        for field, index in columns.items()
        if not is_null_marker(cell := get_cell(row, index)) or (field == "symbol" and cell in _NULL_TICKERS)
    }


def select_holding_rows(table: Table) -> Iterator[HoldingRow]:
    """Yield the rows of `table` except for totals, notes, watch-list rows and lots that repeat a summary row."""
    header, columns = table.header, _assign_columns(table)
    currencies = {field: header.currencies[index] for field, index in columns.items() if index in header.currencies}
    rows = [(line_number, row, _extract_cells(row, columns)) for line_number, row in table.rows]
    has_summaries = any(cells.get("detail_level", "").lower() == "summary" for *_, cells in rows)
    data_lines = {number for number, _, cells in rows if is_number_like(cells.get("quantity", cells.get("value", "")))}
    data_lines |= {number - 1 for number, *_ in rows[:1]}  # the header
    # In such a table, a row with only a ticker is followed by the descriptions of its shares and options.
    has_groups = "name" not in columns and "symbol" in columns and header.cells[columns["symbol"]] == "Instrument"
    group_symbol = None
    for line_number, row, cells in rows:
        symbol = cells.get("symbol", "")
        is_lot = cells.get("detail_level", "").lower() == "lot" and has_summaries
        if is_lot or _LOT_DATE_PATTERN.fullmatch(symbol) or _is_total(cells, row):
            continue
        if _is_note(cells, follows_data=line_number - 1 in data_lines, precedes_data=line_number + 1 in data_lines):
            continue
        if table.delimiter in (",", " ") and any(map(is_number_like, row[len(header.cells) :])):
            raise UserError(
                f"Line {line_number} has more cells than the header. Quote numbers that contain {table.delimiter!r}."
            )
        if not cells.keys() & {"quantity", "value"}:
            # A watch-list row has an empty quantity, in a table that has prices.
            has_null_text = "quantity" in columns and re.search(r"\w", get_cell(row, columns["quantity"]))
            if header.is_plain or has_null_text or ("price" not in columns and len(row) > 1):
                raise UserError(f"Line {line_number} has a ticker but no quantity or value. Add one, or 0.")
            group_symbol = symbol
            continue
        if has_groups and group_symbol and " " in symbol and not re.search(r"\d.*\b(CALL|PUT)\b", symbol):
            cells |= {"symbol": group_symbol, "name": symbol}
            group_symbol = None
        yield HoldingRow(line_number, cells, currencies, table)
