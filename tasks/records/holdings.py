"""The holdings of a positions file."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

# Five or more digits, also in groups such as 1234-5678, or the last digits of a masked number such as XXXX1234.
_ACCOUNT_NUMBER = re.compile(r"\d(?:[-_. ]?\d){4,}|(?<=[Xx*]{3})\d+")


class HoldingKind(StrEnum):
    SECURITY = "security"
    CASH = "cash"
    OPTION = "option"
    BOND = "bond"
    FUTURE = "future"
    UNIDENTIFIED = "unidentified"  # the file gives only a name, an ISIN or a similar identifier
    OTHER = "other"


@dataclass(frozen=True)
class Holding:
    """One instrument, summed over accounts and lots."""

    label: str  # a SECURITY's ticker in Yahoo's spelling (BRK-B, VOD.L), otherwise the file's symbol or name
    kind: HoldingKind
    quantity: float | None  # negative for a short position; None if the file gives only a value
    value: float | None  # the signed market value, in value_currency
    value_currency: str | None
    price: float | None  # the file's current price of one unit, in currency; never a cost
    currency: str | None  # the quote currency that the file states; "GBp" for pence
    alternative_labels: tuple[str, ...] = ()  # other spellings that price files may use, such as BRK.B and BRKB


@dataclass(frozen=True)
class Holdings:
    items: list[Holding]
    base_currency: str | None  # the account's currency, if the file states one


def mask_account_numbers(text: str) -> str:
    """Return `text` with every run of digits that could be an account number replaced by asterisks."""
    return _ACCOUNT_NUMBER.sub("***", text)


def format_file_label(path: Path) -> str:
    """Return the name of `path` without account numbers."""
    return mask_account_numbers(path.name)
