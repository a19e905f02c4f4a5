"""Notices: events that the user should know of, and that do not fail a command."""

from dataclasses import dataclass
from datetime import date
from enum import Enum, auto

from model.errors import UserError

from .data_quality import Staleness
from .failures import Cause, RetrainBlocked


@dataclass(frozen=True)
class SkippedTicker:
    """Its history is too short, or its file contains no prices."""

    ticker: str
    cause: Cause


@dataclass(frozen=True)
class StaleBars:
    ticker: str
    staleness: Staleness


@dataclass(frozen=True)
class OutdatedMember:
    """A member that this run did not request, and that has no forecast for a coming session."""

    ticker: str
    as_of: date | None  # of its latest forecast, or None if it has no recent one
    failure_message: str | None  # of the last run that requested it, if that failed


@dataclass(frozen=True)
class ChampionUnusable:
    uri: str
    load_error: UserError | None  # None if it loads, and its forecasts are invalid


@dataclass(frozen=True)
class ChampionReplaced:
    uri: str
    reason: str  # the new version's `reason` tag


@dataclass(frozen=True)
class MarketInputsNotice:
    origin: str  # "yahoo", a path, or the name of the source that holds them
    date_range: tuple[date, date] | None  # their first and last session, or None if they did not load
    error: UserError | None  # why they did not load, or were not refreshed


@dataclass(frozen=True)
class MissingMarketInputs(MarketInputsNotice):
    """The last bars of some tickers lack the expected market inputs, so they are forecast without them."""

    session_date: date  # the latest US session that is needed and missing
    tickers: list[str]  # empty if all are affected


@dataclass(frozen=True)
class IncompleteMarketInputs(MarketInputsNotice):
    """Some days in the periods of a training or a scoring lack the expected market inputs."""

    missing_day_count: int
    day_count: int


type Notice = SkippedTicker | StaleBars | MissingMarketInputs | ChampionUnusable | ChampionReplaced | RetrainBlocked


class RetrainReason(Enum):
    NO_CHAMPION = auto()
    RECIPE_CHANGED = auto()
    PLUGIN_CHANGED = auto()
    TICKERS_ADDED = auto()
    REQUESTED = auto()
    OPTIONS_CHANGED = auto()
    CHAMPION_UNUSABLE = auto()
    NO_PREVIOUS_ATTEMPT = auto()
    PREVIOUS_ATTEMPT_FAILED = auto()
    TICKERS_RECOVERED = auto()
    LIVE_RECORD_ALERT = auto()
    INTERVAL_ELAPSED = auto()


@dataclass(frozen=True)
class RetrainTrigger:
    reason: RetrainReason
    tickers: tuple[str, ...] = ()  # for TICKERS_ADDED and TICKERS_RECOVERED
    interval_days: int = 0  # for INTERVAL_ELAPSED

    @property
    def blocks_forecast(self) -> bool:
        """Whether some tickers have no model until the training ends."""
        return self.reason in (
            RetrainReason.NO_CHAMPION,
            RetrainReason.RECIPE_CHANGED,
            RetrainReason.PLUGIN_CHANGED,
            RetrainReason.TICKERS_ADDED,
        )

    @property
    def covers_whole_list(self) -> bool:
        """False if only `tickers` are trained, which does not count as a retrain attempt."""
        return self.reason is not RetrainReason.TICKERS_ADDED

    @property
    def is_user_request(self) -> bool:
        return self.reason in (RetrainReason.REQUESTED, RetrainReason.OPTIONS_CHANGED)
