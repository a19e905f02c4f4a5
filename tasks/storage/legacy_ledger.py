"""Ledgers of formats 1 and 2, which are single files: one for each set of tickers, or one for each list."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from model.evaluation.outcomes import add_scoring_columns

from . import ledger, parquet
from .settings import ensure_directory

FORMAT_1_NAME_PATTERN = re.compile(r"(?P<recipe>paper|calibrated)-(?P<source>[a-z]+)-(.+-)?[0-9a-f]{8}")
ARCHIVE_NAMES_BY_FORMAT = {1: "0.1.0", 2: "0.2.0"}


def get_file_path(name: str) -> Path:
    return ledger.get_ledger_root() / f"{name}.parquet"


def match_format_1_names() -> list[re.Match[str]]:
    paths = sorted(ledger.get_ledger_root().glob("*.parquet"))
    return [match for path in paths if (match := FORMAT_1_NAME_PATTERN.fullmatch(path.stem))]


def list_file_names(list_id: str, format_1_names: Sequence[str] = ()) -> list[str]:
    """Return those of `format_1_names` and `list_id` that have a file which is not yet migrated."""
    return [name for name in dict.fromkeys([*format_1_names, list_id]) if get_file_path(name).exists()]


def read_file(name: str) -> pd.DataFrame:
    """Return the rows of the file `name`, with the columns of the current format."""
    with ledger.translate_read_errors(path := get_file_path(name)):
        rows, metadata = parquet.read_table(path, max(ARCHIVE_NAMES_BY_FORMAT))
    rows = rows.assign(horizon=1, last_price=np.nan) if metadata["format"] == 1 else rows
    return add_scoring_columns(rows.reset_index(drop=True), {})


def read_merged_ledger(list_id: str, format_1_names: Sequence[str] = ()) -> pd.DataFrame:
    """Return the rows in the files of `list_id` that are not migrated, and in its partitions.

    Of duplicate forecasts, the earliest is kept. A file's takes precedence over its copy in a partition, so that an
    interrupted migration starts again from the same rows.
    """
    ledgers = [*map(read_file, list_file_names(list_id, format_1_names)), ledger.read_ledger(list_id)]
    rows = pd.concat([rows for rows in ledgers if len(rows.columns)]).sort_values("made_at", kind="stable")
    return rows.drop_duplicates([*ledger.KEY_COLUMNS, "date"], ignore_index=True)


def archive_file(name: str) -> None:
    path = get_file_path(name)
    archive_name = ARCHIVE_NAMES_BY_FORMAT[parquet.read_metadata(path, max(ARCHIVE_NAMES_BY_FORMAT))["format"]]
    path.rename(ensure_directory("ledger", archive_name) / path.name)
