"""The lists that `nextbar up` schedules, persisted across restarts."""

from pathlib import Path

from pydantic import BaseModel, Field

from model.recipe import CALIBRATED, RecipeName
from tasks.sources.names import DEFAULT_SOURCE
from tasks.storage.atomic_write import read_record, write_record
from tasks.storage.settings import get_settings

FORMAT_VERSION = 2


class WatchList(BaseModel):
    format: int = FORMAT_VERSION
    list_ids: list[str] | None = None  # None in format 1, whose oldest files have no `format` either
    cron: str = ""  # an empty string schedules one hour after each exchange's close
    # Format 1 describes one list with the fields below. They are read, and the next `up` replaces them with its id.
    tickers: list[str] = Field([], exclude=True)
    source: str = Field(DEFAULT_SOURCE, exclude=True)
    recipe: RecipeName = Field(CALIBRATED.recipe, exclude=True)
    name: str | None = Field(None, exclude=True)


def _get_watch_list_path() -> Path:
    return get_settings().home / "watchlist.json"


def read_watch_list() -> WatchList | None:
    return read_record(
        _get_watch_list_path(), WatchList, "Delete it, and give `nextbar up` the list's name or source again."
    )


def write_watch_list(list_ids: list[str], cron: str) -> None:
    write_record(_get_watch_list_path(), WatchList(list_ids=list_ids, cron=cron))
