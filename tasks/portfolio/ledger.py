"""The recorded risk of a list's portfolio, in one Parquet file for each month of `end_date`.

A record is the rows of one `horizon` and `end_date`, so it lies in one partition. A partition's metadata summarises its
records, and a run reads the rows only of the partitions that it may change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from model.risk.rows import PORTFOLIO_SCOPE

from ..records.portfolio_outcomes import RiskRecord
from ..storage import parquet
from ..storage.ledger import PARTITION_PATTERN, get_ledger_directory, translate_read_errors

FORMAT_VERSION = 1
KEY_COLUMNS = ["end_date", "horizon"]


@dataclass(frozen=True)
class OpenPortfolioLedger:
    """The rows of the partitions that a run has read."""

    list_id: str
    partitions: dict[str, pd.DataFrame]  # by month
    stored_records: list[RiskRecord]  # of all partitions, when they were read
    changed_months: frozenset[str] = frozenset()

    def list_records(self) -> list[RiskRecord]:
        """Return the records of all partitions, including the changes that are not yet written."""
        records = [r for r in self.stored_records if format_month(r.end_date) not in self.changed_months]
        for month in self.changed_months:
            records += map(_parse_record, _summarize_rows(self.partitions[month]))
        return sorted(records, key=lambda record: (record.end_date, record.horizon))


def format_month(day: date) -> str:
    return f"{day:%Y-%m}"


def get_portfolio_directory(list_id: str) -> Path:
    return get_ledger_directory(list_id) / "_portfolio"  # readers of the forecasts' directory skip the underscore


def _get_partition_path(list_id: str, month: str) -> Path:
    return get_portfolio_directory(list_id) / f"{month}.parquet"


def _summarize_rows(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the metadata of each record in `rows`. The keys are stored."""
    summaries: dict[tuple[date, int], dict[str, Any]] = {}
    for row in rows[rows["scope"] == PORTFOLIO_SCOPE].to_dict("records"):
        summary = {name: row[name] for name in ("horizon", "currency", "gross_value", "late")}
        summary |= {name: str(row[name].date()) for name in ("as_of", "end_date")}
        summary |= {"pnl": None if pd.isna(row["pnl"]) else row["pnl"], "var": {}}
        summaries.setdefault((row["end_date"], row["horizon"]), summary)["var"][str(row["level"])] = row["var"]
    return list(summaries.values())


def _parse_record(summary: dict[str, Any]) -> RiskRecord:
    return RiskRecord(
        horizon=summary["horizon"],
        as_of=date.fromisoformat(summary["as_of"]),
        end_date=date.fromisoformat(summary["end_date"]),
        currency=summary["currency"],
        gross_value=summary["gross_value"],
        var_by_level={float(level): var for level, var in summary["var"].items()},
        pnl=summary["pnl"],
        is_late=summary["late"],
    )


def read_records(list_id: str) -> list[RiskRecord]:
    """Return the records of all partitions, without reading any rows."""
    records: list[RiskRecord] = []
    for path in sorted(get_portfolio_directory(list_id).glob(PARTITION_PATTERN)):
        with translate_read_errors(path):
            records += map(_parse_record, parquet.read_metadata(path, FORMAT_VERSION)["records"])
    return records


def read_partitions(list_id: str, months: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Return the rows of those `months` that have a partition."""
    partitions = {}
    for month in sorted(months):
        if (path := _get_partition_path(list_id, month)).exists():
            with translate_read_errors(path):
                partitions[month] = parquet.read_table(path, FORMAT_VERSION)[0]
    return partitions


def write_changed_partitions(ledger: OpenPortfolioLedger) -> None:
    """Replace each changed partition of `ledger` atomically. The caller must hold the list's lock."""
    for month in sorted(ledger.changed_months):
        path, rows = _get_partition_path(ledger.list_id, month), ledger.partitions[month]
        path.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(path, rows, FORMAT_VERSION, {"records": _summarize_rows(rows)})
