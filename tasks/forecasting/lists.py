"""Forecast lists. A list has members, one champion and one ledger.

It is identified by its source and recipe, or by the name that the user gave it.
"""

import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ValidationError, field_validator, model_validator

from model.errors import UserError
from model.recipe import CALIBRATED, Recipe
lazy from model.forecasters.forecaster import FittedForecaster, Forecaster
lazy from model.forecasters.registry import get_recipe_forecaster

from ..records.holdings import format_file_label
from ..sources.names import (
    DEFAULT_SOURCE,
    get_source_key,
    normalize_input_name,
    normalize_market_origin,
    normalize_source_name,
    normalize_ticker,
)
from ..storage.atomic_write import read_record, write_record
from ..storage.digest import compute_digest
from ..storage.frames import relocate_list_frame
from ..storage.locks import create_lock
from ..storage.settings import expand_user, get_settings
lazy from ..sources.covariates import Covariates  # the command line reads lists before it imports pandas

FORMAT_VERSION = 2  # version 1 has `tickers`, the day of each ticker's last request, in place of members
MAX_NAME_LENGTH = 60
MIGRATED_MEMBER_AGE = timedelta(days=30)  # relative to the list's latest request
LEDGER_HORIZONS = (1, 5, 20)  # the day, the week and the month
# The fields that `nextbar list` may change while a forecast runs. Only `edit_list` writes them.
EDITABLE_FIELDS = {"name", "members", "removed", "follows_source"}


@dataclass(frozen=True)
class ListChanges:
    """A command's changes to its list. None keeps a value, and an empty string removes it."""

    source: str
    options: dict[str, Any]
    earnings: str | None = None
    inputs: list[str] | None = None
    market: str | None = None  # an empty string is stored, and turns the market inputs off
    positions: str | None = None


class RetrainAttempt(BaseModel):
    """The latest retrain. The field names are stored."""

    at: datetime
    last_bar: date | None = None
    options: dict[str, Any] = {}  # the whole recipe
    inputs: list[str] = []
    market: str | None = None
    missing: list[str] = []  # tickers that had failed to load
    broke: bool = False  # whether it raised an error


class StoredFailure(BaseModel):
    day: date
    reason: str


def infer_membership(source: str, last_request_dates: dict[str, date]) -> dict[str, Any]:
    """Return the membership fields of a list of `source` that stored only `last_request_dates`, by ticker."""
    if Path(source).is_file() and len(last_request_dates) > 1:  # a run without tickers took the file's name for one
        stem_ticker = normalize_ticker(Path(source).stem)
        last_request_dates = {ticker: day for ticker, day in last_request_dates.items() if ticker != stem_ticker}
    latest_ticker = max(last_request_dates, key=last_request_dates.__getitem__, default=None)
    min_date = last_request_dates[latest_ticker] - MIGRATED_MEMBER_AGE if latest_ticker else date.min
    members = sorted(ticker for ticker, request_date in last_request_dates.items() if request_date >= min_date)
    return {"members": members, "follows_source": None, "file_ticker": latest_ticker}


class ForecastList(BaseModel):
    format: int = FORMAT_VERSION
    id: str  # also the name of its registered model, ledger and page; a rename does not change it
    name: str | None = None
    source: str
    options: dict[str, Any]  # the training options that the user has given, `recipe` among them
    earnings: str | None = None
    earnings_ticker: str | None = None  # the only ticker when `earnings` was given, for a file without a ticker column
    inputs: list[str] = []
    market: str | None = None  # the origin of the market inputs: "yahoo", a path, "" for none, or None for the default
    positions: str | None = None  # the path of the positions file, whose name may have an account number
    members: list[str] = []
    removed: list[str] = []  # former members, which do not join again as new tickers of the source
    follows_source: bool | None = False  # whether new tickers in its files join; None until a migration infers it
    file_ticker: str | None = None  # the ticker of a source that is one file without a ticker column
    attempt: RetrainAttempt | None = None
    bad_record_retrain: datetime | None = None
    bad_record_alert: datetime | None = None
    failures: dict[str, StoredFailure] = {}  # by ticker, until it next succeeds

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("format") != 1:
            return fields
        last_request_dates = {ticker: date.fromisoformat(day) for ticker, day in fields.get("tickers", {}).items()}
        return fields | infer_membership(fields.get("source", ""), last_request_dates) | {"format": FORMAT_VERSION}

    @field_validator("earnings", "inputs", "market")
    @classmethod
    def _relocate_frames(cls, paths: str | list[str] | None) -> str | list[str] | None:
        """Return `paths` with each copy of a DataFrame in the current home, which the user may have moved."""
        if isinstance(paths, list):
            return list(map(relocate_list_frame, paths))
        return paths and relocate_list_frame(paths)

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def positions_label(self) -> str | None:
        """The name of the positions file, with any account number masked."""
        return self.positions and format_file_label(Path(self.positions))

    @property
    def recipe(self) -> Recipe:
        return Recipe(**self.options)

    @property
    def covariates(self) -> Covariates:
        earnings_ticker = self._get_earnings_ticker() or ""
        return Covariates(self.earnings, tuple(self.inputs), earnings_ticker, self.market, is_market_stored=True)

    def select_covariates(self, changes: ListChanges) -> Covariates:
        """Return `covariates` for the command that has applied `changes`, whose own market path must be readable."""
        return replace(self.covariates, is_market_stored=changes.market is None)

    @property
    def has_had_members(self) -> bool:
        return bool(self.members or self.removed)

    def _get_earnings_ticker(self) -> str | None:
        """Return `earnings_ticker`, or the only member of a list that an earlier release stored without it."""
        return self.earnings_ticker or (self.members[0] if len(self.members) == 1 else None)

    def set_members(self, tickers: Iterable[str]) -> None:
        """Make `tickers` the members, and record the other current members as removed."""
        members = set(tickers)
        self.members, self.removed = sorted(members), sorted({*self.members, *self.removed} - members)

    def select_positions_path(self, changes: ListChanges) -> str | None:
        """Return the path of the positions file after `changes`, or None if there is none."""
        if changes.positions is None:
            return self.positions
        return str(expand_user(changes.positions).resolve()) if changes.positions.strip() else None

    def apply_changes(self, changes: ListChanges, tickers: Sequence[str] = ()) -> ForecastList:
        """Return a copy with `changes`, which were given for `tickers`. Another recipe starts from its defaults."""
        has_same_recipe = changes.options.get("recipe", self.options["recipe"]) == self.options["recipe"]
        options = (self.options if has_same_recipe else {}) | changes.options
        if options.get("patience") == 0:
            del options["patience"]
        update: dict[str, Any] = {"source": changes.source, "options": options}
        if changes.source != self.source:
            update["file_ticker"] = None
        if changes.earnings is not None:
            update["earnings"] = normalize_source_name(changes.earnings) if changes.earnings else None
            is_same_file = update["earnings"] == self.earnings
            update["earnings_ticker"] = (
                tickers[0] if len(tickers) == 1 else self.earnings_ticker if is_same_file else None
            )
        elif self.earnings:
            update["earnings_ticker"] = self._get_earnings_ticker()
        if changes.inputs is not None:
            update["inputs"] = [normalize_input_name(raw_input) for raw_input in changes.inputs if raw_input.strip()]
        if changes.market is not None:
            update["market"] = normalize_market_origin(changes.market)
        updated_list = self.model_copy(update=update | {"positions": self.select_positions_path(changes)})
        try:
            forecaster = get_recipe_forecaster(updated_list.recipe)
        except ValidationError as error:  # each option is valid alone, so the recipe is a plug-in that takes none
            raise UserError(f"{error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
        if updated_list.positions and forecaster.loss != "pinball":
            clear_command = shlex.join(["nextbar", "forecast", "--name", self.label, "--positions", ""])
            raise UserError(
                f"The {options['recipe']} recipe forecasts no ranges, so its list cannot have positions. "
                "Set --recipe to calibrated"
                + ("." if changes.positions else f", or first clear them with `{clear_command}`.")
            )
        has_covariates = changes.earnings or any(changes.inputs or ()) or update.get("market")
        if has_covariates and not forecaster.uses_covariates:
            raise UserError(
                "The paper's network reads only the bars. For --earnings, --inputs and --market, "
                "use --recipe calibrated."
            )
        return updated_list


def get_ledger_horizons(forecaster: Forecaster | FittedForecaster) -> list[int]:
    return [horizon for horizon in LEDGER_HORIZONS if horizon <= forecaster.max_horizon]


def validate_name(raw_name: str) -> str:
    name = raw_name.strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise UserError(
            f"The name {name[:MAX_NAME_LENGTH]!r} is invalid. "
            f"A list's name has 1 to {MAX_NAME_LENGTH} printable characters."
        )
    return name


def create_list(name: str | None, source: str, recipe: str | None) -> ForecastList:
    """Return a list that is not stored. Its id may be that of a stored list."""
    recipe = recipe or CALIBRATED.recipe
    if name is None:
        return ForecastList(id=f"{recipe}-{get_source_key(source)}", source=source, options={"recipe": recipe})
    name = validate_name(name)
    slug = re.sub(r"[^a-z0-9]+", "-", name.casefold()).strip("-")
    unique_slug = slug if slug == name.casefold() else f"{slug}-{compute_digest(name.casefold())[:6]}".strip("-")
    return ForecastList(id=f"list-{unique_slug}", name=name, source=source, options={"recipe": recipe})


def get_list_path(list_id: str) -> Path:
    return get_settings().home / "lists" / f"{list_id}.json"


def list_stored_ids() -> list[str]:
    return sorted(path.stem for path in get_list_path("*").parent.glob("*.json"))


def read_list(list_id: str) -> ForecastList | None:
    remedy = "Delete it, and give the list's tickers, source and training options again. Its ledger and champion stay."
    return read_record(get_list_path(list_id), ForecastList, remedy)


def list_readable_lists() -> list[ForecastList]:
    """Return the stored lists, except those that are corrupt or of a newer format."""
    forecast_lists = []
    for list_id in list_stored_ids():
        with suppress(UserError):
            forecast_lists.append(read_list(list_id))
    return list(filter(None, forecast_lists))


def check_stored_lists() -> None:
    """Raise UserError if a stored list is corrupt or of a newer format."""
    for list_id in list_stored_ids():
        read_list(list_id)


def select_by_name(forecast_lists: Iterable[ForecastList], name: str) -> ForecastList | None:
    """Return the list whose name is `name` in any case, or else the list without a name whose id is `name`."""
    named_first = sorted(forecast_lists, key=lambda candidate: candidate.name is None)
    return next((candidate for candidate in named_first if candidate.label.casefold() == name.strip().casefold()), None)


def find_list(name: str | None, source: str | None, recipe: str | None) -> ForecastList:
    """Return the stored list of `name`, or without one of `source` and `recipe`, or else a new list."""
    new_list, stored_lists = create_list(name or None, source or DEFAULT_SOURCE, recipe), list_readable_lists()
    if name and (named_list := select_by_name(stored_lists, name)):
        return named_list
    base_id = new_list.id
    for stored_list in stored_lists:
        if (
            not (name or stored_list.name)
            and create_list(None, stored_list.source, stored_list.options["recipe"]).id == base_id
        ):
            return stored_list
    # A renamed list keeps its id. `read_list` raises if the file of an id is corrupt.
    candidate_ids = itertools.chain([base_id], (f"{base_id}-{number}" for number in itertools.count(2)))
    return new_list.model_copy(update={"id": next(list_id for list_id in candidate_ids if not read_list(list_id))})


def check_recipe_name(forecast_list: ForecastList, recipe: str | None) -> None:
    """Raise UserError if `recipe` is given and is not that of `forecast_list`, which a name has then selected."""
    if recipe not in (None, forecast_list.options["recipe"]):
        raise UserError(
            f"The list {forecast_list.label} has the recipe {forecast_list.options['recipe']}, not {recipe}. "
            "To change it, give `nextbar forecast` the new --recipe."
        )


def is_stored(forecast_list: ForecastList) -> bool:
    return get_list_path(forecast_list.id).exists()


def check_not_deleted(forecast_list: ForecastList) -> None:
    if not is_stored(forecast_list):
        raise UserError(f"Another command has just deleted the list {forecast_list.label}.")


def create_unknown_list_error(criterion: str, forecast_lists: Iterable[ForecastList]) -> UserError:
    """Return the error for a `criterion`, such as "the name X", that matches none of `forecast_lists`."""
    labels = ", ".join(forecast_list.label for forecast_list in forecast_lists)
    return UserError(
        f"No list has {criterion}. {f'The lists are: {labels}.' if labels else 'There is no list yet.'} "
        "Select one with --name. `nextbar forecast TICKER` starts one."
    )


def list_stored_input_names() -> list[str]:
    return [
        input_name
        for forecast_list in list_readable_lists()
        for input_name in (
            forecast_list.source,
            forecast_list.earnings,
            forecast_list.market,
            forecast_list.positions,
            *forecast_list.inputs,
        )
        if input_name
    ]


@contextmanager
def edit_list(forecast_list: ForecastList, must_exist: bool = False) -> Iterator[ForecastList]:
    """Yield the stored version of `forecast_list`, or itself if there is none, and store it unless the block raises."""
    with create_lock(f"list-{forecast_list.id}"):
        if must_exist:
            check_not_deleted(forecast_list)
        stored_list = read_list(forecast_list.id) or forecast_list.model_copy(deep=True)
        yield stored_list
        write_record(get_list_path(stored_list.id), stored_list)


def write_list(forecast_list: ForecastList) -> None:
    """Store `forecast_list`, except for the EDITABLE_FIELDS of a stored list. The caller must hold the list's lock."""
    with edit_list(forecast_list) as stored_list:
        for field_name in ForecastList.model_fields.keys() - EDITABLE_FIELDS:
            setattr(stored_list, field_name, getattr(forecast_list, field_name))


def create_list_lock(list_id: str) -> FileLock:
    """Return the lock of the champion and the ledger of `list_id`, which a forecast holds until it has retrained."""
    return create_lock(f"model-{list_id}")
