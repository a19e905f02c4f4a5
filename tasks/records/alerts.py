"""The events that a notification reports. Each has a `key`, which is the same if a repeated run finds it again."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum, auto

from .portfolio_outcomes import RiskRecord


class RunOutcome(StrEnum):
    FAILED = auto()
    TIMED_OUT = auto()
    CRASHED = auto()


@dataclass(frozen=True)
class RunAlert:
    """A forecast run that made no report."""

    outcome: RunOutcome
    reason: str
    key: str
    is_recurring: bool


@dataclass(frozen=True)
class VarAlert:
    record: RiskRecord

    @property
    def key(self) -> str:
        return f"var {self.record.horizon} {self.record.end_date}"


@dataclass(frozen=True)
class OutlierAlert:
    ticker: str
    day: date
    simple_return: float
    expected_returns: tuple[float, float] | None  # the 90% range that was forecast, if there was one

    @property
    def key(self) -> str:
        return f"outlier {self.day} {self.ticker}"


@dataclass(frozen=True)
class BroadMoveAlert:
    """Many tickers closed on the same side of their 90% ranges, as in a crash whose earlier days have widened them."""

    day: date
    is_fall: bool
    tickers: list[str]  # those that did
    ticker_count: int  # of those that had a range
    median_return: float  # of all those

    @property
    def key(self) -> str:
        return f"broad {self.day} {self.is_fall} {min(self.tickers)}"


@dataclass(frozen=True)
class EarningsAlert:
    ticker: str
    day: date
    is_estimated: bool
    expected_returns: tuple[float, float] | None  # the 90% range of the next session, if the report widens it

    @property
    def key(self) -> str:
        return f"earnings {self.day} {self.ticker}"


@dataclass(frozen=True)
class WideRangeAlert:
    ticker: str
    day: date
    width_ratio: float

    @property
    def key(self) -> str:
        return f"wide {self.day} {self.ticker}"


@dataclass(frozen=True)
class StaleAlert:
    ticker: str
    last_bar_date: date

    @property
    def key(self) -> str:
        return f"unavailable {self.ticker}"


@dataclass(frozen=True)
class FailureAlert:
    """A failed ticker, or another failure that did not prevent the report."""

    name: str
    reason: str
    is_ticker: bool

    @property
    def key(self) -> str:
        return f"unavailable {self.name}"


type Alert = (
    RunAlert | VarAlert | BroadMoveAlert | OutlierAlert | EarningsAlert | WideRangeAlert | StaleAlert | FailureAlert
)


def is_recurring(alert: Alert) -> bool:
    """Return whether `alert` is of a state that may persist, and not of a single event."""
    return alert.is_recurring if isinstance(alert, RunAlert) else isinstance(alert, StaleAlert | FailureAlert)
