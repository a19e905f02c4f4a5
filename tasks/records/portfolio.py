"""Why a holding is not part of a portfolio's risk, and what the user should know of those that are."""

from dataclasses import dataclass
from datetime import date

from model.findings import Finding

from .failures import Cause
from .holdings import HoldingKind


@dataclass(frozen=True)
class UnknownCurrency:
    """Other positions have a known currency, so it cannot be added to them."""


@dataclass(frozen=True)
class CurrencyConflict:
    """The positions file and the bars may describe different listings."""

    file_currency: str
    bar_currency: str


@dataclass(frozen=True)
class AmbiguousUnit:
    """The positions file names a major currency, and such a ticker is usually quoted in its minor unit."""

    major_currency: str
    minor_unit: str


@dataclass(frozen=True)
class PriceMismatch:
    """The price in the positions file differs from the last close. Both are in the unit of the bars."""

    file_price: float
    last_close: float


@dataclass(frozen=True)
class NoRecentPrice:
    last_change_date: date  # of its last bar, or after which its close has not changed


@dataclass(frozen=True)
class NoRecentRate:
    currency: str


type ValuationCause = UnknownCurrency | CurrencyConflict | AmbiguousUnit | PriceMismatch | NoRecentPrice | NoRecentRate


@dataclass(frozen=True)
class UncoveredHolding:
    label: str
    kind: HoldingKind
    value: float | None  # in the portfolio's currency, if it is known
    cause: Cause | ValuationCause | None  # None if the kind is not a security


@dataclass(frozen=True)
class StalePosition:
    """It counts at its last close, with the risk of the sessions that it has missed."""

    last_bar_date: date
    missed_session_count: int
    cause: Cause | None  # if it failed to load, and its cached bars serve


@dataclass(frozen=True)
class ShortHistory:
    """Its history is too short to measure its correlations."""


@dataclass(frozen=True)
class AssumedCurrency:
    """No position's currency is known, and all are taken to have the same."""

    currency: str  # empty if the user has named none


@dataclass(frozen=True)
class AssumedMinorUnit:
    minor_unit: str


@dataclass(frozen=True)
class AssumedValueCurrency:
    """A foreign position has a value without a currency, which is taken to be the portfolio's."""

    currency: str


@dataclass(frozen=True)
class MatchedByPrice:
    """The positions file quotes it in another currency, at about its converted last close."""

    file_currency: str
    bar_currency: str


@dataclass(frozen=True)
class StaleRate:
    currency: str
    last_date: date


@dataclass(frozen=True)
class DataWarnings:
    findings: list[Finding]


type PositionNotice = (
    StalePosition
    | ShortHistory
    | AssumedCurrency
    | AssumedMinorUnit
    | AssumedValueCurrency
    | MatchedByPrice
    | StaleRate
    | PriceMismatch
    | DataWarnings
)


@dataclass(frozen=True)
class Coverage:
    """The part of a positions file that the risk covers. Values are in `currency`."""

    currency: str  # empty if it is unknown
    position_count: int
    net_value: float
    gross_value: float  # long plus short, of which losses are given as percentages
    uncovered: list[UncoveredHolding]
    notices: list[tuple[str, PositionNotice]]  # each with its ticker

    @property
    def risky_uncovered(self) -> list[UncoveredHolding]:
        return [holding for holding in self.uncovered if holding.kind is not HoldingKind.CASH]

    def compute_share(self, holdings: list[UncoveredHolding]) -> float:
        """Return the known absolute value of `holdings`, as a fraction of that of all holdings."""
        total_value = self.gross_value + sum(abs(holding.value or 0) for holding in self.uncovered)
        return sum(abs(holding.value or 0) for holding in holdings) / total_value if total_value else 0.0
