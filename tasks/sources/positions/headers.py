"""Header detection for positions files: the fields and the currency that each heading names."""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from model.currencies import normalize_currency

from ..files.headers import Row, normalize_name

MAX_HEADING_LENGTH = 80
_COLUMN_NAMES: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("column_names.toml").read_text("utf-8"))
_RANKS_BY_ALIAS: dict[str, dict[str, int]] = defaultdict(dict)
for _field, _aliases in _COLUMN_NAMES.items():
    for _rank, _alias in enumerate(_aliases):
        _RANKS_BY_ALIAS[normalize_name(_alias)].setdefault(_field, _rank)
_UNIT_PATTERN = re.compile(r"(.+?)(?:[ _](?:in|en|em|i))?(?:[ _]+([A-Za-z]{3}|pence|[£€])|\s*[(\[](?:in )?(.*)[)\]])")
_COST_PATTERN = re.compile(r"(?i)[(\[].*(cost|avg|average|purchase|paid|change|gain)")
_NUMBER_PATTERN = re.compile(r"(?:[A-Za-z]{1,3}\$?)?[\W_]*\d[\d\W]*(?:[eE][-+]?\d+|[^\W\d]{1,6}\.?\)?)?")
_CURRENCY_BY_UNIT = {
    "p": "GBp", "pence": "GBp", "£": "GBP", "€": "EUR", "円": "JPY", "日本円": "JPY", "米ドル": "USD", "usドル": "USD",
}  # fmt: skip
_JAPANESE_PATTERN = re.compile("[\u3041-\u30fa]|銘柄|評価|現在値|株数")  # kana, or words that Chinese lacks
# Beside such a heading, "Price" and "Value" are current ones.
_OPEN_LOT_PATTERN = re.compile(r"(?i)unreali[sz]ed|purchase price|price paid|unit cost|cost (price|per|/)")
_NUMERIC_FIELDS = ("quantity", "secondary_quantity", "amount", "value", "weight")


@dataclass(frozen=True)
class Header:
    cells: Row
    candidates: dict[str, list[int]]  # the column indices of each field, in order of precedence
    currencies: dict[int, str]  # the currency in each heading that names one, by column index

    def has_field(self, *fields: str) -> bool:
        return any(field in self.candidates for field in fields)

    @property
    def lists_amounts(self) -> bool:
        """Whether one column identifies instruments and another has their quantities, values or weights."""
        key_fields = ("symbol", "identifier", "name") if self.has_field("quantity") else ("symbol", "identifier")
        key_indices, amount_indices = (
            {index for field in fields for index in self.candidates.get(field, [])}
            for fields in (key_fields, _NUMERIC_FIELDS)
        )
        return bool(key_indices and amount_indices) and len(key_indices | amount_indices) > 1

    @property
    def lists_transactions(self) -> bool:
        valuation_indices = {*self.candidates.get("price", []), *self.candidates.get("value", [])}
        has_valuation = bool(valuation_indices - set(self.candidates.get("transaction_amount", [])))
        if self.has_field("transaction") or (self.has_field("settlement") and self.has_field("trade_action")):
            return True
        if self.has_field("trade_action"):
            return not has_valuation
        has_open_lots = has_valuation or (bool(valuation_indices) and any(map(_OPEN_LOT_PATTERN.search, self.cells)))
        return self.has_field("settlement", "transaction_hint") and not has_open_lots

    @property
    def may_have_trade_price(self) -> bool:
        """Whether the table describes each lot's trade, and no heading says that its price is the current one."""
        has_plain_price = set(self.candidates.get("price", [])) <= set(self.candidates.get("transaction_amount", []))
        return has_plain_price and self.has_field("settlement", "transaction_hint")

    @cached_property
    def is_japanese(self) -> bool:
        return any(map(_JAPANESE_PATTERN.search, self.cells))

    @property
    def is_plain(self) -> bool:
        """Whether this is the documented format, which has no column besides these."""
        fields = ("symbol", "quantity", "value", "currency")
        return len({self.candidates[field][0] for field in fields if field in self.candidates}) == sum(
            map(bool, self.cells)
        )


def is_number_like(cell: str) -> bool:
    return len(cell) < 40 and bool(_NUMBER_PATTERN.fullmatch(cell))


def parse_currency(text: str) -> str | None:
    """Return the currency that the code, symbol or unit `text` names, or None if it is unknown or ambiguous."""
    return normalize_currency(_CURRENCY_BY_UNIT.get(text.lower(), text))


@lru_cache(4096)
def match_heading(cell: str) -> tuple[dict[str, int], str | None]:
    """Return the rank of the heading `cell` in each field that it is an alias of, and the currency that it names."""
    if len(cell) > MAX_HEADING_LENGTH or _COST_PATTERN.search(cell) or re.search(r"\d\d", cell):
        return {}, None
    if "%" in cell:
        return {"weight": len(_COLUMN_NAMES["weight"])}, None
    unit_match = _UNIT_PATTERN.fullmatch(cell)
    currency = parse_currency(unit_match[2] or unit_match[3]) if unit_match else None
    return _RANKS_BY_ALIAS.get(normalize_name(unit_match[1] if unit_match and currency else cell), {}), currency


def parse_header(row: Row) -> Header | None:
    """Return `row` as a header, or None if it has a number or fewer than two known headings."""
    if len(row) < 2 or any(cell[:1] in "+-$(0123456789" and is_number_like(cell) for cell in row):
        return None
    matches = {index: match_heading(cell) for index, cell in enumerate(row) if cell}
    if sum(bool(ranks) for ranks, _ in matches.values()) < 2:
        return None
    candidates = defaultdict(list)
    for _, index, field in sorted(
        (rank, index, field) for index, (ranks, _) in matches.items() for field, rank in ranks.items()
    ):
        candidates[field].append(index)
    return Header(row, dict(candidates), {index: currency for index, (_, currency) in matches.items() if currency})
