"""Every forecast that a list has made, in a directory with one Parquet file for each month of `as_of`.

A partition is replaced atomically and is valid by itself, so a crash between two writes loses nothing. Its metadata
holds the daily sums of its scores, from which the live record is computed without reading any rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from itertools import takewhile
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import pandas as pd

from model.errors import UserError
from model.evaluation.live_record import (
    RECENT_SESSION_COUNT,
    LiveRecord,
    TickerCoverage,
    compute_daily_sums,
    compute_live_record,
    compute_ticker_coverages,
)

from . import parquet
from .settings import get_settings

FORMAT_VERSION = 3  # versions 1 and 2 are single files, which `legacy_ledger.py` reads
PARTITION_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9].parquet"
KEY_COLUMNS = ["ticker", "as_of", "horizon", "field"]
OPEN_PARTITION_COUNT = 3  # the latest partitions, whose outcomes follow the source's corrections
TICKER_PARTITION_COUNT = 2  # the pending forecasts of a ticker that has paused are in its latest partitions


class PartitionMetadata(TypedDict):
    """The keys are stored."""

    tickers: list[str]
    last_forecast: str  # the session date of the latest one-session forecast, or ""
    daily_sums: dict[str, list[Any]]  # the columns of `compute_daily_sums`
    ticker_coverages: NotRequired[dict[str, tuple[str, int, int]]]  # as in TickerCoverage; absent in older files


@dataclass(frozen=True)
class LedgerSummary:
    record: LiveRecord | None = None
    recent: LiveRecord | None = None  # covers the latest RECENT_SESSION_COUNT sessions, which determine alerts
    last_forecast: str | None = None  # the session date of the latest one-session forecast
    longer: dict[int, LiveRecord] = field(default_factory=dict)  # by horizon, for horizons above 1
    coverages_by_ticker: dict[str, TickerCoverage] = field(default_factory=dict)


@dataclass(frozen=True)
class OpenLedger:
    """The rows of the partitions that a run may change."""

    list_id: str
    rows: pd.DataFrame
    stored_rows: pd.DataFrame  # the value of `rows` when it was read
    closed_months: frozenset[str]  # those of the stored partitions that were not read


def get_ledger_root() -> Path:
    return get_settings().home / "ledger"


def get_ledger_directory(list_id: str) -> Path:
    return get_ledger_root() / list_id


def _get_partition_path(list_id: str, month: str) -> Path:
    return get_ledger_directory(list_id) / f"{month}.parquet"


def list_months(list_id: str) -> list[str]:
    """Return the months that have a partition, in ascending order and in the form 2024-06."""
    return sorted(path.stem for path in get_ledger_directory(list_id).glob(PARTITION_PATTERN))


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert read errors to UserError. Unlike cached bars, a corrupt ledger cannot be downloaded again."""
    try:
        yield
    except parquet.READ_ERRORS as error:
        raise UserError(f"The ledger {path} is corrupt ({error}). Restore it from a backup, or rename it.") from None


def read_partition(list_id: str, month: str, row_filter: parquet.RowFilter | None = None) -> pd.DataFrame:
    with translate_read_errors(path := _get_partition_path(list_id, month)):
        return parquet.read_table(path, FORMAT_VERSION, row_filter)[0]


def read_ledger(
    list_id: str, row_filter: parquet.RowFilter | None = None, months: list[str] | None = None
) -> pd.DataFrame:
    """Return the rows that match `row_filter` in the partitions of `months`, by default in all."""
    months = list_months(list_id) if months is None else months
    partitions = [read_partition(list_id, month, row_filter) for month in months]
    return pd.concat(partitions, ignore_index=True) if partitions else pd.DataFrame()


def _read_metadata(list_id: str) -> dict[str, PartitionMetadata]:
    metadata_by_month = {}
    for month in list_months(list_id):
        with translate_read_errors(path := _get_partition_path(list_id, month)):
            metadata_by_month[month] = cast(PartitionMetadata, parquet.read_metadata(path, FORMAT_VERSION))
    return metadata_by_month


def open_ledger(
    list_id: str, last_bar_dates: Mapping[str, pd.Timestamp], replaced_tickers: Sequence[str] = ()
) -> OpenLedger:
    """Return the latest partitions, and those that the tickers in `last_bar_dates` may be scored or recorded in.

    Every partition of `replaced_tickers` is opened too.
    """
    metadata_by_month, months_by_ticker = _read_metadata(list_id), dict[str, list[str]]()
    for month, metadata in metadata_by_month.items():
        for ticker in metadata["tickers"]:
            months_by_ticker.setdefault(ticker, []).append(month)
    open_months = set(list(metadata_by_month)[-OPEN_PARTITION_COUNT:])
    for ticker, last_bar_date in last_bar_dates.items():
        open_months |= {*months_by_ticker.get(ticker, [])[-TICKER_PARTITION_COUNT:], f"{last_bar_date:%Y-%m}"}
    open_months |= {month for ticker in replaced_tickers for month in months_by_ticker[ticker]}
    rows = read_ledger(list_id, months=[month for month in metadata_by_month if month in open_months])
    return OpenLedger(list_id, rows, rows, frozenset(metadata_by_month.keys() - open_months))


def read_latest_rows(list_id: str, ticker: str) -> pd.DataFrame:
    """Return the rows of `ticker` in the latest partitions that have any."""
    months = [month for month, metadata in _read_metadata(list_id).items() if ticker in metadata["tickers"]]
    return read_ledger(list_id, {"ticker": [ticker]}, months[-TICKER_PARTITION_COUNT:])


def split_by_month(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if rows.empty:
        return {}
    indices_by_month = rows.groupby(rows["as_of"].dt.to_period("M")).indices
    return {str(month): rows.iloc[indices].reset_index(drop=True) for month, indices in indices_by_month.items()}


def find_changed_partitions(ledger: OpenLedger) -> dict[str, pd.DataFrame]:
    """Return the partitions of `ledger.rows` that differ from the stored ones, by month."""
    if ledger.rows is ledger.stored_rows:
        return {}
    partitions, stored_partitions = split_by_month(ledger.rows), split_by_month(ledger.stored_rows)
    assert ledger.closed_months.isdisjoint(partitions), "writing a partition that was not read would lose rows"
    return {month: rows for month, rows in partitions.items() if not rows.equals(stored_partitions.get(month))}


def build_partition_metadata(rows: pd.DataFrame) -> PartitionMetadata:
    daily_dates = rows["date"][rows["horizon"] == 1]
    return PartitionMetadata(
        tickers=sorted(rows["ticker"].unique()),
        last_forecast=str(daily_dates.max().date()) if len(daily_dates) else "",
        daily_sums=compute_daily_sums(rows).to_dict("list"),
        ticker_coverages={
            ticker: (str(coverage.start_date), coverage.covered_count, coverage.close_count)
            for ticker, coverage in compute_ticker_coverages(rows).items()
        },
    )


def write_partition(list_id: str, month: str, rows: pd.DataFrame, metadata: PartitionMetadata) -> None:
    """Replace the partition of `month` with `rows` and their `metadata`. The caller must hold the list's lock."""
    get_ledger_directory(list_id).mkdir(parents=True, exist_ok=True)
    parquet.write_table(_get_partition_path(list_id, month), rows, FORMAT_VERSION, dict(metadata))


def _sum_ticker_coverages(partition_metadata: list[PartitionMetadata]) -> dict[str, TickerCoverage]:
    """Return the sums over the partitions after the last one without `ticker_coverages`, so that they have no gap."""
    sums: dict[str, tuple[str, int, int]] = {}
    for metadata in takewhile(lambda metadata: "ticker_coverages" in metadata, reversed(partition_metadata)):
        for ticker, (start_date, covered_count, close_count) in metadata["ticker_coverages"].items():
            _, later_covered_count, later_close_count = sums.get(ticker, ("", 0, 0))
            sums[ticker] = start_date, covered_count + later_covered_count, close_count + later_close_count
    return {ticker: TickerCoverage(date.fromisoformat(start), *counts) for ticker, (start, *counts) in sums.items()}


def summarize_partitions(partition_metadata: list[PartitionMetadata]) -> LedgerSummary:
    """Return the summary of `partition_metadata`, which is in ascending order of months."""
    scored_partitions = [
        pd.DataFrame(metadata["daily_sums"]) for metadata in partition_metadata if metadata["daily_sums"]
    ]
    daily_sums = pd.concat(scored_partitions or [pd.DataFrame({"horizon": []})])
    records = {int(horizon): compute_live_record(daily_sums, horizon) for horizon in sorted(set(daily_sums["horizon"]))}
    return LedgerSummary(
        record=records.get(1),
        recent=compute_live_record(daily_sums, session_count=RECENT_SESSION_COUNT),
        last_forecast=max((metadata["last_forecast"] for metadata in partition_metadata), default="") or None,
        longer={horizon: record for horizon, record in records.items() if record and horizon > 1},
        coverages_by_ticker=_sum_ticker_coverages(partition_metadata),
    )


def read_summary(list_id: str) -> LedgerSummary:
    return summarize_partitions(list(_read_metadata(list_id).values()))
