"""The results of `nextbar status` and `nextbar up`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

from ..records.data_quality import MissingSession
from ..records.failures import TickerFailure
from .daily_report import ServingModel
from .failures import format_failures


@dataclass(frozen=True)
class StaleTicker:
    ticker: str
    list_label: str
    missing_session: MissingSession | None  # None if its bars have never loaded

    def as_dict(self) -> dict[str, Any]:
        return {
            "ticker": self.ticker,
            "last_bar": str(self.missing_session.last_bar_date) if self.missing_session else "none",
            "last_session": self.missing_session and str(self.missing_session.session_date),
            "list": self.list_label,
        }


@dataclass(frozen=True)
class ListStatus:
    id: str
    name: str | None
    source: str
    options: dict[str, Any]
    tickers: list[str]
    serving_model: ServingModel | None
    decisions_by_version: dict[int, str]  # only the latest versions
    last_attempt_date: date | None
    last_forecast: str | None
    failures: dict[str, tuple[date, str]]  # the date and message of each failure, by its key
    stale_tickers: list[StaleTicker]
    positions_label: str | None  # the masked name of its positions file

    def as_dict(self) -> dict[str, Any]:
        return (self.serving_model.as_dict() if self.serving_model else {}) | {
            "list": self.id,
            "name": self.name,
            "source": self.source,
            "options": self.options,
            "tickers": self.tickers,
            "versions": self.decisions_by_version,
            "last_forecast": self.last_forecast,
            "last_attempt": str(self.last_attempt_date or ""),
            "positions": self.positions_label,
        }


@dataclass(frozen=True)
class RunStatus:
    """The state of an MLflow run. The field names are JSON keys."""

    started: str
    run: str
    status: str
    failed: list[str]  # the tickers that failed in the run


@dataclass(frozen=True)
class UndeliveredMessage:
    """A notification that the next run sends. The field names are JSON keys."""

    created: str
    title: str
    error: str


@dataclass(frozen=True)
class HomeStatus:
    server_addresses: dict[str, str]
    lists: list[ListStatus]
    runs: list[RunStatus]
    error_messages: list[str]  # the error messages of the parts that could not be read
    undelivered_messages: Sequence[UndeliveredMessage] = ()

    @property
    def stale_tickers(self) -> list[StaleTicker]:
        return [stale_ticker for list_status in self.lists for stale_ticker in list_status.stale_tickers]

    def as_dict(self) -> dict[str, Any]:
        failures = [
            {"ticker": key, "source": list_status.source, "list": list_status.id, "day": str(day), "reason": reason}
            for list_status in self.lists
            for key, (day, reason) in list_status.failures.items()
        ]
        return {
            "servers": self.server_addresses,
            "champions": [list_status.as_dict() for list_status in self.lists if list_status.serving_model],
            "runs": [asdict(run) for run in self.runs],
            "failures": failures,
            "stale": [stale_ticker.as_dict() for stale_ticker in self.stale_tickers],
            "problems": self.error_messages,
            "undelivered": [asdict(message) for message in self.undelivered_messages],
        }


@dataclass(frozen=True)
class ScheduleStatus:
    """One schedule of the forecast deployment. The field names are JSON keys."""

    tickers: Sequence[str]
    cron: str  # or the description of a schedule that has no cron expression
    timezone: str | None
    active: bool
    list: str  # the label of the list that it forecasts


@dataclass(frozen=True)
class SchedulerStatus:
    """The state of `nextbar up` after its start. The field names are JSON keys."""

    prefect: str
    mlflow: str
    mlflow_runs: str  # the URL of MLflow's table of runs
    password: str | None
    schedules: list[ScheduleStatus]
    paused: bool
    failures: list[TickerFailure]

    def as_dict(self) -> dict[str, Any]:
        return asdict(replace(self, failures=[])) | {"failures": format_failures(self.failures)}
