"""Reads a positions file, and sums each instrument over accounts and lots."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from model.errors import UserError

from ...records.holdings import Holding, HoldingKind, Holdings, format_file_label
from .lots import create_lot
from .numbers import parse_amounts
from .rows import HoldingRow, select_holding_rows
from .subtotals import TOTAL_TOLERANCE, find_subtotal_indices
from .tables import FORMAT_REMEDY, Statement, read_statement

MAX_HOLDING_COUNT = 5_000
DECIMAL_COUNT = 9  # removes the rounding error of a sum


def _reject_repeated_reports(rows: Sequence[HoldingRow]) -> None:
    dates_by_symbol: dict[str, str] = {}
    for row in rows:
        symbol, report_date = row.get_text("symbol"), row.get_text("report_date")
        if symbol and report_date and dates_by_symbol.setdefault(symbol, report_date) != report_date:
            raise UserError(f"Line {row.line_number} repeats a holding for another report date. Export a single day.")


def _read_lots(statement: Statement) -> Iterator[Holding]:
    """Yield a Holding for each row of `statement`, except for totals that lack the word "total"."""
    rows = [row for table in statement.tables for row in select_holding_rows(table)]
    if not rows:
        raise UserError(f"No row below the header has a quantity or a value. {FORMAT_REMEDY}")
    _reject_repeated_reports(rows)
    row_amounts = parse_amounts(rows)
    lots = [create_lot(row, amounts, statement) for row, amounts in zip(rows, row_amounts, strict=True)]
    subtotal_indices = find_subtotal_indices(rows, lots)
    total = subtotal = 0.0
    for index, (row, amounts, lot) in enumerate(zip(rows, row_amounts, lots, strict=True)):
        if index in subtotal_indices:
            subtotal = 0.0
            continue
        amount = (amounts.quantity if amounts.value is None else amounts.value) or 0.0
        has_label = bool(row.cells.keys() & {"symbol", "name", "identifier"})
        if lot.kind is HoldingKind.UNIDENTIFIED and (row.lacks_quantity or not has_label):
            is_sum = any(math.isclose(amount, candidate, rel_tol=TOTAL_TOLERANCE) for candidate in (total, subtotal))
            if is_sum or (row.lacks_quantity and not has_label and not row.table.header.is_plain):
                subtotal = 0.0
                continue
            if not has_label:
                raise UserError(f"Line {row.line_number} has a quantity or a value but no ticker. Add the ticker.")
        total, subtotal = total + amount, subtotal + amount
        yield lot


def _fill_currencies(lots: Sequence[Holding]) -> list[Holding]:
    """Return `lots`, where one without a currency has the currency on which the others of its label agree."""
    currencies = defaultdict(set)
    for lot in filter(lambda lot: lot.currency, lots):
        currencies[lot.label].add(lot.currency)
    return [
        replace(lot, currency=next(iter(currencies[lot.label]))) if len(currencies[lot.label]) == 1 else lot
        for lot in lots
    ]


def _sum_amounts(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else round(math.fsum(filter(None, amounts)), DECIMAL_COUNT)


def _merge_lots(lots: Sequence[Holding]) -> Holding:
    has_one_value_currency = len({lot.value_currency for lot in lots}) == 1
    value = _sum_amounts([lot.value for lot in lots]) if has_one_value_currency else None
    return replace(
        lots[0],
        quantity=_sum_amounts([lot.quantity for lot in lots]),
        value=value,
        value_currency=None if value is None else lots[0].value_currency,
        price=next((lot.price for lot in lots if lot.price), None),
        alternative_labels=tuple(dict.fromkeys(label for lot in lots for label in lot.alternative_labels)),
    )


def _read_holdings(path: Path) -> Holdings:
    if not path.is_file():
        raise UserError("This is not a file." if path.exists() else "There is no such file.")
    statement = read_statement(path)
    lots_by_key = defaultdict(list)
    for index, lot in enumerate(_fill_currencies(list(_read_lots(statement)))):
        value_key = (lot.value_currency,) if lot.quantity is None else None  # a value cannot be added to a quantity
        # An option's or a bond's label may be only its issuer's ticker, so two rows may be different contracts.
        is_contract = lot.kind not in (HoldingKind.SECURITY, HoldingKind.CASH) and lot.label.isalpha()
        lots_by_key[lot.label, lot.kind, lot.currency, value_key, index if is_contract else None].append(lot)
        if len(lots_by_key) > MAX_HOLDING_COUNT:
            raise UserError(f"The file has over {MAX_HOLDING_COUNT:,} holdings, which is the limit.")
    holdings = [_merge_lots(lots) for lots in lots_by_key.values()]
    kinds = {holding.kind for holding in holdings}
    if HoldingKind.UNIDENTIFIED in kinds and HoldingKind.SECURITY not in kinds:
        raise UserError(
            "The file identifies its securities only by name or ISIN, and has no ticker symbols. "
            "Add a column `ticker` with Yahoo's symbols, such as AAPL or VOD.L."
        )
    items = [holding for holding in holdings if holding.quantity or (holding.value and not _is_closed(holding))]
    return Holdings(items, statement.base_currency)


def _is_closed(holding: Holding) -> bool:
    return holding.quantity == 0 and holding.kind is not HoldingKind.CASH


def read_positions(path: Path) -> Holdings:
    """Return the holdings in `path`. Raise UserError with the file's masked name and the cause if it is unreadable."""
    try:
        return _read_holdings(path)
    except (UserError, OSError) as error:
        file_label = format_file_label(path)
        raise UserError(f"{file_label}: {str(error).replace(str(path), file_label)}") from None
