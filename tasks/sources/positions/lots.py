"""Converts one row to a Holding: its label, sign, value and currencies."""

import re

from model.currencies import USD, get_major_currency
from model.errors import UserError

from ...records.holdings import Holding, HoldingKind, mask_account_numbers
from .headers import parse_currency
from .kinds import classify_row, is_crypto_asset
from .numbers import Amounts
from .rows import HoldingRow
from .symbols import find_suffix, find_tokyo_ticker, is_security_id, parse_ticker
from .tables import Statement

MAX_LABEL_LENGTH = 48
_MAJOR_UNITS = {unit: get_major_currency(unit)[0] for unit in ("GBp", "ZAc", "ILA")}
_MINOR_UNITS = {major: minor for minor, major in _MAJOR_UNITS.items()}
_SHORT_PATTERN = re.compile(r"(?i)(short|sell|sold|verkauf|vente|venta|sälj)\b.*|s|sld|売[建り]?")
_LONG_PATTERN = re.compile(r"(?i)(long|buy|bought|cover|kauf|achat|compra|köp)\b.*|l|b|bot|買[建い]?")


def _get_currency(row: HoldingRow, field: str) -> str | None:
    text = row.get_text(field)
    currency = parse_currency(text) if text else None
    if not currency and re.search(r"\d|\w{3}", text):
        raise UserError(f"The currency on line {row.line_number} is unknown. Use an ISO code such as USD, or GBp.")
    return currency


def _resolve_currencies(row: HoldingRow, amounts: Amounts, base_currency: str | None) -> tuple[str | None, str | None]:
    """Return the currencies of the price and of the value of `row`."""
    stated_currencies = row.heading_currencies | amounts.cell_currencies
    row_currency = _get_currency(row, "currency") or _get_currency(row, "listing_currency")
    value_currency = stated_currencies.get("value") or _get_currency(row, "value_currency")
    if amounts.quantity is None:
        return stated_currencies.get("price"), value_currency or row_currency or base_currency
    price_currency = stated_currencies.get("price") or row_currency
    if amounts.matches_value():
        return price_currency or value_currency, value_currency or price_currency
    if amounts.matches_value(0.01):  # the price is in pence, or in percent
        currency = price_currency or value_currency
        return price_currency, value_currency or _MAJOR_UNITS.get(currency or "", currency)
    if amounts.matches_value(100):  # an option
        return price_currency, value_currency or price_currency
    # The value may have been converted to the account's currency.
    is_converted = amounts.price is not None or price_currency in _MAJOR_UNITS
    return price_currency, value_currency or base_currency or (None if is_converted else price_currency)


def _is_short(row: HoldingRow, kind: HoldingKind) -> bool:
    side = row.get_text("side")
    if side and not _SHORT_PATTERN.fullmatch(side) and not _LONG_PATTERN.fullmatch(side):
        raise UserError(f"The side on line {row.line_number} is not Long, Short, Buy or Sell.")
    if not side and kind is not HoldingKind.CASH and row.line_number in row.table.short_line_numbers:
        return True
    return bool(_SHORT_PATTERN.fullmatch(side)) or row.get_text("type").lower() in ("short", "sell")


def _format_label(row: HoldingRow, kind: HoldingKind) -> str:
    symbol, name = row.get_text("symbol"), row.get_text("name")
    if kind is HoldingKind.UNIDENTIFIED and row.lacks_quantity and not row.table.header.is_plain:
        return f"line {row.line_number}"  # the text may be an account's name
    label = (name or symbol) if kind is HoldingKind.UNIDENTIFIED else (symbol or name)
    label = "".join(filter(str.isprintable, label or row.get_text("identifier")))
    is_code = kind is HoldingKind.OPTION or (is_security_id(label) and (kind is HoldingKind.BOND or len(label) == 12))
    return (label if is_code else mask_account_numbers(label))[:MAX_LABEL_LENGTH] or f"line {row.line_number}"


def _is_converted_us_listing(row: HoldingRow, exchange: str, currency: str | None) -> bool:
    """Return whether `row` has a US ISIN, and only its price in a minor unit implies an exchange outside the US."""
    if currency not in _MAJOR_UNITS or not re.fullmatch(r"US[A-Z\d]{9}\d", row.get_text("identifier")):
        return False
    ticker = parse_ticker(row.get_text("symbol"), exchange)
    return ticker is not None and "." not in ticker.label


def create_lot(row: HoldingRow, amounts: Amounts, statement: Statement) -> Holding:
    quantity, price, value, symbol = amounts.quantity, amounts.price, amounts.value, row.get_text("symbol")
    currency, value_currency = _resolve_currencies(row, amounts, statement.base_currency)
    exchange = row.get_text("exchange") or statement.exchanges.get(symbol, "")
    if symbol.isalnum() and is_crypto_asset(row):
        symbol, exchange = f"{symbol.upper().removesuffix('USD') or symbol}-{currency or 'USD'}", ""
    elif row.table.header.is_japanese and currency in (None, "JPY") and find_suffix(exchange) != "HK":
        symbol = find_tokyo_ticker(symbol) or symbol
    if value and row.table.header.may_have_trade_price and not any(map(amounts.matches_value, (1, 0.01, 100))):
        price = None
    kind = classify_row(row, amounts, has_ticker=parse_ticker(symbol) is not None)
    if kind is HoldingKind.SECURITY and amounts.matches_value(0.01):
        currency = _MINOR_UNITS.get(currency or value_currency or "", currency)
    if value is None and quantity is not None:
        if kind is HoldingKind.CASH:
            value, value_currency = quantity, currency or parse_currency(symbol)
        elif kind is HoldingKind.SECURITY and price:
            value_currency, scale = get_major_currency(currency) if currency else (None, 1.0)
            value = quantity * price * scale
    listing_currency = _get_currency(row, "listing_currency")
    if not listing_currency and _is_converted_us_listing(row, exchange, currency):
        listing_currency = USD
    if listing_currency and listing_currency not in (currency, _MAJOR_UNITS.get(currency or "")):
        currency, price = listing_currency, None
    # A future's value is its profit, whose sign is independent of the side.
    has_signed_value = kind is not HoldingKind.FUTURE
    if _is_short(row, kind) or (quantity or 0) < 0 or (has_signed_value and (value or 0) < 0):
        quantity = quantity and -abs(quantity)
        value = value and (-abs(value) if has_signed_value else value)
    ticker = parse_ticker(symbol, exchange, currency) if kind is HoldingKind.SECURITY else None
    return Holding(
        label=ticker.label if ticker else _format_label(row, kind),
        kind=kind,
        quantity=quantity,
        value=value,
        value_currency=None if value is None else value_currency,
        price=price if price and price > 0 else None,
        currency=currency,
        alternative_labels=ticker.alternative_labels if ticker else (),
    )
