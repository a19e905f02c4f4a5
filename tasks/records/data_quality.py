"""The state of one ticker's bars."""

from dataclasses import dataclass
from datetime import date

from model.errors import UserError
from model.findings import Finding


@dataclass(frozen=True)
class MissingSession:
    """The source's bars end before a session that has closed."""

    last_bar_date: date
    session_date: date


@dataclass(frozen=True)
class FailedRefresh:
    """The download failed, so the bars are the cached ones."""

    last_bar_date: date
    error: UserError


type Staleness = MissingSession | FailedRefresh


@dataclass(frozen=True)
class DataCheck:
    ticker: str
    first_bar_date: date
    last_bar_date: date
    bar_count: int
    calendar_name: str
    findings: list[Finding]
    staleness: Staleness | None = None
    is_close_only: bool = False  # whether the latest bars have no open, high and low
