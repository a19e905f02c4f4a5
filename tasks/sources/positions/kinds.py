"""Classifies a row as a security, cash, an option, a bond or a future."""

import re

from ...records.holdings import HoldingKind
from .headers import parse_currency
from .numbers import Amounts
from .rows import HoldingRow
from .symbols import is_coin_name, is_security_id

# These match a cell of the asset type, in order of precedence.
_TYPE_PATTERNS = {
    HoldingKind.OPTION: r"option|^(opt|fop|call|put)$",
    HoldingKind.FUTURE: r"future|^fut$",
    HoldingKind.OTHER: r"warrant|^war$|forward|swap|structured|zertifikat|turbo",
    HoldingKind.CASH: r"cash|money market|forex|^fx|^currency$|liquidit|geldmarkt",
    HoldingKind.SECURITY: r"etf|fund|fond|stock|equit|^stk$",
    HoldingKind.BOND: r"bond|fixed income|treasur|^bill$|^cds?\b|anleihe|obligat|gilt",
}
_CASH_PATTERN = re.compile(
    r"(?i)(?<![a-z])(cash|money (market|accounts?)|sweep|pending activity|bank deposit|margin balance|core position"
    r"|u\.?s\.? dollars?|liquidit\w+|bargeld|guthaben|kontostand|espèces|efectivo|contanti|likvider|saldo)(?![a-z])"
    r"|預り金|預かり金|現金"
)
_MONEY_MARKET_TICKER_PATTERN = re.compile(r"[A-Z]{3}XX|\w+\*\*|\$CASH|CASH[_:]\w+|CUR:\w+")
_OPTION_SYMBOL_PATTERN = re.compile(r"(?i)\d{6}[CP]\d|[A-Z]\d\d[CP]\d|\d.* [\d.$]+ ?[CP]$|\d.* [CP] ?[\d.]+\b(?!-)")
_CALL_OR_PUT_PATTERN = re.compile(r"(?i)\b(call|put)s?\b")
_EXPIRY_PATTERN = re.compile(r"(?i)\d[/-]\d\d?[/-]\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w* ?'?\d")
_FUTURE_SYMBOL_PATTERN = re.compile(r"/[A-Z\d]{2,6}(:\w+)?|\w+=F")
_BOND_NAME_PATTERN = re.compile(r"(?i)\d ?%.*\d\d|\d \d\d/\d\d/\d\d|\b(treas\w* (bills?|notes?|nts?)|cpn|due \d)")
_CRYPTO_TYPE_PATTERN = re.compile(r"(?i)crypto|krypto|digital (asset|currenc)|^(coin|token)s?$|暗号資産|仮想通貨")
_CRYPTO_NAME_PATTERN = re.compile(r"(?i)\bcrypto(currency)?\)?$")
_FUND_PATTERN = re.compile(r"(?i)\b(et[fpnc]s?|funds?|trust(?! wallet)|tr|shares|inc|corp|plc)\b")
_CURRENCIES_THAT_ARE_RARELY_TICKERS = ("CASH", "USD", "EUR", "GBP", "CHF", "CAD", "AUD", "JPY")


def _match_type(text: str) -> HoldingKind | None:
    return next((kind for kind, pattern in _TYPE_PATTERNS.items() if re.search(pattern, text.lower())), None)


def is_crypto_asset(row: HoldingRow) -> bool:
    """Return whether the type or name of `row` says that it is a coin, and not a fund that holds one."""
    name, types = row.get_text("name"), [row.get_text("asset_type"), row.get_text("type")]
    if _FUND_PATTERN.search(name) or HoldingKind.SECURITY in map(_match_type, types):
        return False
    has_crypto_name = _CRYPTO_NAME_PATTERN.search(name) or is_coin_name(row.get_text("symbol"), name)
    return bool(has_crypto_name or any(map(_CRYPTO_TYPE_PATTERN.search, types)))


def _is_option(row: HoldingRow) -> bool:
    symbol = row.get_text("symbol")
    has_contract_text = any(
        _CALL_OR_PUT_PATTERN.search(text) and _EXPIRY_PATTERN.search(text) for text in (symbol, row.get_text("name"))
    )
    has_contract_symbol = not is_security_id(symbol) and _OPTION_SYMBOL_PATTERN.search(symbol)
    return bool(has_contract_text or has_contract_symbol or re.search("[1-9]", row.get_text("strike")))


def _is_cash(row: HoldingRow, amounts: Amounts, has_ticker: bool) -> bool:
    """Return whether `row` is cash. CASH and USD are also tickers, so they require further evidence."""
    symbol, name = row.get_text("symbol"), row.get_text("name")
    if _MONEY_MARKET_TICKER_PATTERN.fullmatch(symbol.upper()) or symbol in ("Cash", "cash"):
        return True
    unit_value = amounts.price or (amounts.value / amounts.quantity if amounts.value and amounts.quantity else None)
    has_cash_text = bool(_CASH_PATTERN.search(name) or _match_type(row.get_text("type")) is HoldingKind.CASH)
    if not has_ticker:
        is_currency = bool(name) and parse_currency(name) is not None
        return bool(_CASH_PATTERN.search(f"{symbol} {name}") or is_currency) and (
            unit_value in (None, 1, 100) or not amounts.price
        )
    if symbol in _CURRENCIES_THAT_ARE_RARELY_TICKERS:
        return unit_value == 1 or row.lacks_quantity or bool(_CASH_PATTERN.search(name)) or (
            has_cash_text and not unit_value
        )  # fmt: skip
    return unit_value == 1 and bool(_CASH_PATTERN.search(name))


def classify_row(row: HoldingRow, amounts: Amounts, has_ticker: bool) -> HoldingKind:
    """Return the kind of `row`. `has_ticker` is whether its symbol has the form of a ticker."""
    stated_kind = _match_type(row.get_text("asset_type"))
    if not stated_kind and (kind := _match_type(row.get_text("type"))) is not HoldingKind.CASH:
        stated_kind = kind  # under the heading "Type", "Cash" is the opposite of "Margin"
    if stated_kind in (HoldingKind.OPTION, HoldingKind.FUTURE, HoldingKind.OTHER, HoldingKind.CASH):
        return stated_kind
    if _is_option(row):
        return HoldingKind.OPTION
    if _FUTURE_SYMBOL_PATTERN.fullmatch(row.get_text("symbol").upper()):
        return HoldingKind.FUTURE
    if _is_cash(row, amounts, has_ticker):
        return HoldingKind.CASH
    # A bond's price is a percentage of its quantity. A bond fund has a ticker and none of these terms.
    has_bond_terms = "maturity" in row.cells or _BOND_NAME_PATTERN.search(
        row.get_text("name") or row.get_text("symbol")
    )
    is_percent_priced = amounts.matches_value(0.01)
    if has_ticker:
        if stated_kind is HoldingKind.BOND and (has_bond_terms or is_percent_priced):
            return HoldingKind.BOND
        has_multiplier = not re.fullmatch(r"|[01]([.,]0*)?", row.get_text("multiplier"))
        return HoldingKind.OTHER if has_multiplier else HoldingKind.SECURITY
    has_cusip = len(row.get_text("symbol")) == 9
    if stated_kind is HoldingKind.BOND or (not stated_kind and (has_bond_terms or (is_percent_priced and has_cusip))):
        return HoldingKind.BOND
    return HoldingKind.UNIDENTIFIED
