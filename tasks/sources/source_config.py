"""The user's saved settings for a source: the read options of its files, and corrections of suspected splits."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from ..storage.atomic_write import read_record, write_record
from ..storage.locks import create_lock
from ..storage.settings import get_settings


class ReadOptions(BaseModel, frozen=True):
    """Overrides for files whose columns or date format cannot be inferred."""

    columns: dict[str, str] = {}  # maps a field to its header name or its 1-based column number
    date_format: str | None = None


class SourceConfig(BaseModel):
    format: int = 1
    reading: ReadOptions = ReadOptions()
    days: dict[str, dict[date, float]] = {}  # by ticker and date: the split ratio, or 1 for a genuine move


def _get_config_path(source_key: str) -> Path:
    return get_settings().home / "sources" / f"{source_key}.json"


def read_config(source_key: str) -> SourceConfig:
    remedy = "Delete it, and give --columns, --accept and --split again."
    return read_record(_get_config_path(source_key), SourceConfig, remedy) or SourceConfig()


def read_date_format(source_key: str) -> str | None:
    return read_config(source_key).reading.date_format


@contextmanager
def edit_config(source_key: str) -> Iterator[SourceConfig]:
    """Yield the config of `source_key` under its lock, and save it unless the block raises."""
    with create_lock(f"source-{source_key}"):
        config = read_config(source_key)
        yield config
        write_record(_get_config_path(source_key), config)
