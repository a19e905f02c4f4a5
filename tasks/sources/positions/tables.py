"""Finds the tables of holdings among a file's titles, totals, notes and other tables, and assigns their columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

from model.errors import UserError

from ..files.cells import is_null_marker
from ..files.formats import HeaderDetector, RawSheet, Rows, read_raw_sheets
from ..files.headers import Row, is_symbol
from ..files.samples import get_cell
from .headers import Header, is_number_like, match_heading, parse_currency, parse_header
from .titles import TitleTracker, parse_title_side

MAX_BYTE_COUNT = 10_000_000
MAX_LINE_COUNT = 50_000
MAX_CELL_LENGTH = 200  # longer cells are notes
HEADER_SEARCH_LINE_COUNT = 3_000  # a statement may have long sections above its positions
FORMAT_REMEDY = "Use a broker's export of positions, or a file with the header ticker,quantity or ticker,value."


@dataclass(frozen=True)
class Table:
    header: Header
    rows: list[tuple[int, Row]]  # each row's line number and cells
    delimiter: str | None
    short_line_numbers: set[int] = field(default_factory=set)  # below a title such as "Short Positions"

    def list_values(self, column_index: int) -> list[str]:
        return [cell for _, row in self.rows if not is_null_marker(cell := get_cell(row, column_index))]

    def list_symbols(self) -> list[str]:
        return [cell for index in self.header.candidates.get("symbol", [])[:1] for cell in self.list_values(index)]


@dataclass(frozen=True)
class Statement:
    tables: list[Table]
    base_currency: str | None
    exchanges: dict[str, str]  # the exchange of each symbol, from a separate table of instruments


def _clean_row(row: Row) -> list[str]:
    """Return `row` without padding, and without the markup that makes a spreadsheet keep a cell as text."""
    cells = [" ".join(normalize("NFKC", cell[:MAX_CELL_LENGTH]).split()) for cell in row]
    cells = [cell.strip("\ufeff\u200b").removeprefix("'") for cell in cells]
    cells = [cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(rows: Rows) -> tuple[int, None] | None:
    headers = (parse_header(_clean_row(row)) if len(row) > 1 else None for row in rows)
    return next(((index + 1, None) for index, header in enumerate(headers) if header and header.lists_amounts), None)


def _create_header_error(rows: Rows = ()) -> UserError:
    return UserError(f"No header names both a ticker column and a quantity or value column. {FORMAT_REMEDY}")


def _is_unknown_header(row: Row, next_row: Row, header: Header) -> bool:
    """Return whether `row` has only headings, and `next_row` does not continue the table of `header`."""
    cells = [cell for cell in row if not is_null_marker(cell)]
    has_headings = len(cells) > 2 and not is_symbol(cells[0]) and not any(map(is_number_like, cells))
    is_continued = len(next_row) > len(row) or (len(next_row) == len(header.cells) != len(row))
    return has_headings and len(next_row) > 1 and not is_continued


def _is_repeated_header(row: Row, table: Table) -> bool:
    """Return whether `row` repeats the header of `table` after a holding, as at a page break."""
    if row != table.header.cells or not table.rows or not table.header.has_field("symbol"):
        return False
    symbol = get_cell(table.rows[-1][1], table.header.candidates["symbol"][0])
    return symbol.isupper() and is_symbol(symbol) and symbol not in ("TOTAL", "ACCOUNT")


def _split_tables(sheet: RawSheet) -> Iterator[Table]:
    """Yield the tables of `sheet`. Each ends at the next header, and so may span empty rows and titles."""
    table, follows_empty_row, titles = None, False, TitleTracker()
    titles.add_title([sheet.name])
    rows = [(line_number, _clean_row(row)) for line_number, row in sheet.rows]
    for (line_number, row), (_, next_row) in pairwise([*rows, (0, [])]):
        header = parse_header(row)
        has_side = len(row) > 0 and parse_title_side(row) is not None
        is_title = has_side or (sum(map(bool, row)) == 1 and not is_number_like(row[-1]))
        if header and (header.lists_amounts or follows_empty_row or header.has_field("record_type") or not table):
            titles.start_table(is_continuation=table is not None and _is_repeated_header(row, table))
            yield (table := Table(header, [], sheet.delimiter))
        elif table and table.header.has_field("record_type"):
            record_type = get_cell(row, table.header.candidates["record_type"][0]).lower()
            if record_type == "data":
                table.rows.append((line_number, row))
                if parse_title_side(row[:1]) == "short":  # each line starts with its section's title
                    table.short_line_numbers.add(line_number)
            elif record_type == "header":
                table = None
        elif is_title:
            titles.add_title(row)
            if table and not has_side:  # it may be a ticker without a quantity
                table.rows.append((line_number, row))
        elif table and follows_empty_row and _is_unknown_header(row, next_row, table.header):
            table, titles = None, TitleTracker()
        elif table and row:
            table.rows.append((line_number, row))
            if titles.resolve_row_side() == "short":
                table.short_line_numbers.add(line_number)
        # A title between the empty row and a header has one cell.
        follows_empty_row = not row or (follows_empty_row and (has_side or sum(map(bool, row)) == 1))


def _select_holdings_tables(tables: Sequence[Table]) -> list[Table]:
    """Return the `tables` that list holdings. Raise UserError with the cause if there is none."""
    tables = [table for table in tables if table.header.lists_amounts]
    if not tables:
        raise _create_header_error()
    tables = [table for table in tables if not table.header.lists_transactions]
    if not tables:
        raise UserError(f"The file lists transactions, not positions. {FORMAT_REMEDY}")
    tables = [table for table in tables if table.header.has_field("quantity", "secondary_quantity", "amount", "value")]
    if not tables:
        raise UserError("The file has only weights or percentages. Add a column `quantity` or `value`.")

    def rank_table(table: Table) -> tuple[bool, bool]:
        has_quantity = table.header.has_field("quantity", "secondary_quantity", "amount")
        return has_quantity, table.header.has_field("value", "price")

    # A table with fewer of these columns and some of the same symbols, such as one of profits, repeats the holdings.
    tables = [table for table in tables if table.rows]
    best_rank = max(map(rank_table, tables), default=None)
    symbols = {symbol for table in tables if rank_table(table) == best_rank for symbol in table.list_symbols()}
    return [
        table
        for table in tables
        if rank_table(table) == best_rank or table.header.is_plain or symbols.isdisjoint(table.list_symbols())
    ]


def _find_base_currency(sheets: Sequence[RawSheet], tables: Sequence[Table]) -> str | None:
    """Return the one currency in a row or column such as "Base Currency", or else in the headings of `tables`."""
    stated_cells = [
        next_cell.strip()
        for sheet in sheets
        for _, row in sheet.rows[:HEADER_SEARCH_LINE_COUNT]
        for cell, next_cell in pairwise(row)
        if 3 <= len(next_cell) <= 5 and "base_currency" in match_heading(cell.strip())[0]
    ]
    heading_currencies = set()
    for table in tables:
        candidates = table.header.candidates
        stated_cells += [cell for index in candidates.get("base_currency", []) for cell in table.list_values(index)]
        heading_currencies |= {
            "GBP" if currency == "GBp" else currency
            for index, currency in table.header.currencies.items()
            if index not in candidates.get("price", [])
        }
    currencies = set(filter(None, map(parse_currency, set(stated_cells)))) or heading_currencies
    return currencies.pop() if len(currencies) == 1 else None


def _find_exchanges(tables: Sequence[Table]) -> dict[str, str]:
    """Return the exchange of each symbol that has exactly one in the `tables` without amounts."""
    exchanges = defaultdict(set)
    for table in tables:
        candidates = table.header.candidates
        if candidates.keys() >= {"symbol", "exchange"} and not table.header.lists_amounts:
            for _, row in table.rows:
                exchanges[get_cell(row, candidates["symbol"][0])].add(get_cell(row, candidates["exchange"][0]))
    return {symbol: names.pop() for symbol, names in exchanges.items() if len(names) == 1}


def read_statement(path: Path) -> Statement:
    detector = HeaderDetector(_find_header, _create_header_error, search_line_count=HEADER_SEARCH_LINE_COUNT)
    sheets = read_raw_sheets(path, detector, MAX_BYTE_COUNT, MAX_LINE_COUNT)
    all_tables = [table for sheet in sheets for table in _split_tables(sheet)]
    tables = _select_holdings_tables(all_tables)
    return Statement(tables, _find_base_currency(sheets, tables), _find_exchanges(all_tables))
