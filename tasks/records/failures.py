"""Failures and alerts. Each makes its command exit with an error, after the remaining work is done."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from typing import TYPE_CHECKING

from model.errors import UserError
from model.findings import Finding

from .data_quality import Staleness

if TYPE_CHECKING:  # it is slow to import, and a dataclass field's annotation would resolve a lazy import
    from model.evaluation.live_record import LiveRecord


@dataclass(frozen=True)
class UnreadableFile:
    file_name: str
    error: UserError


@dataclass(frozen=True)
class NotAPriceFile:
    file_name: str
    error: UserError


@dataclass(frozen=True)
class UnusableLatestBar:
    findings: list[Finding]


@dataclass(frozen=True)
class OverdueBar:
    """The session that would be forecast has already closed."""

    last_bar_date: date
    session_date: date
    staleness: Staleness | None


@dataclass(frozen=True)
class UnmatchedCorrections:
    """Days given to --accept or --split on which no bar has such a move."""

    days: list[date]


@dataclass(frozen=True)
class DiscontinuousBars:
    """The bars differ from those that the list's earlier forecasts of the ticker were made from."""


@dataclass(frozen=True)
class RefusedSource:
    """A list's new source. If it names no tickers below, its bars do not overlap those of the list's forecasts."""

    source_name: str
    list_label: str
    discontinuous_tickers: list[str]
    missing_members: list[str]


type Cause = (
    UserError
    | Staleness
    | UnreadableFile
    | NotAPriceFile
    | UnusableLatestBar
    | OverdueBar
    | UnmatchedCorrections
    | DiscontinuousBars
)


@dataclass(frozen=True)
class TickerFailure:
    ticker: str
    cause: Cause


@dataclass(frozen=True)
class JobFailure:
    """A training, a sweep cell, a backtest fold or the daily estimate of a portfolio's risk failed."""

    job_name: str
    error: BaseException


class CovariateKind(Enum):
    EARNINGS = auto()
    EXOGENOUS = auto()


@dataclass(frozen=True)
class CovariateFailure:
    kind: CovariateKind
    error: UserError


@dataclass(frozen=True)
class RetrainFailure:
    error: Exception


@dataclass(frozen=True)
class RetrainBlocked:
    """A retrain was requested or needed, and the user has pinned the champion."""

    pinned_version: int


@dataclass(frozen=True)
class LiveRecordAlert:
    recent_record: LiveRecord


type Failure = TickerFailure | JobFailure | CovariateFailure | RetrainFailure | RetrainBlocked | LiveRecordAlert


def detach_error[E: BaseException](error: E) -> E:
    """Return `error` without its traceback and chained errors, which keep frames alive and may not be picklable."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def capture_user_error[Result](function: Callable[..., Result], *arguments: object) -> Result | UserError:
    """Return the result of `function(*arguments)`, or the detached UserError that it raises."""
    try:
        return function(*arguments)
    except UserError as error:
        return detach_error(error)
