"""The Parquet cache of bars, with one file per source and ticker."""

from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from model.data.dividends import Dividend
from model.findings import Finding, FindingKind

from ..storage import parquet
from ..storage.digest import compute_digest
from ..storage.settings import ensure_directory, get_settings
from .calendar import Calendar
from .market_data import PriceHistory

FORMAT_VERSION = 2  # version 1 stores findings as strings, and has no `unknown_night` column
QUOTED_CLOSE_COLUMN = "quoted_close"  # present if it differs from the adjusted close


def get_cache_path(source_key: str, ticker: str) -> Path:
    escaped_ticker = quote(ticker, safe="").replace(".", "%2E")
    stem = escaped_ticker if len(escaped_ticker) < 200 else compute_digest(ticker)
    return get_settings().home / "bars" / source_key / f"{stem}.parquet"


def _deserialize_finding(serialized_finding: str | list[Any]) -> Finding:
    if isinstance(serialized_finding, str):
        return Finding(FindingKind.NOTE, detail=serialized_finding)
    kind_name, epoch_days, detail = serialized_finding
    return Finding(FindingKind[kind_name], np.array(epoch_days, "M8[D]"), detail)


def read_history(source_key: str, ticker: str) -> PriceHistory | None:
    """Return the cached history of `ticker`, or None if its file is missing or corrupt and must be reloaded."""
    try:
        bars, metadata = parquet.read_table(get_cache_path(source_key, ticker), FORMAT_VERSION)
        dividend = metadata.get("last_dividend")
        quoted_closes = bars.pop(QUOTED_CLOSE_COLUMN) if QUOTED_CLOSE_COLUMN in bars else None
        return PriceHistory(
            ticker,
            bars,
            Calendar(**metadata["calendar"]),
            findings=list(map(_deserialize_finding, metadata["findings"])),
            accepted_dates=frozenset(map(date.fromisoformat, metadata["accepted"])),
            is_provisional=metadata.get("provisional", False),
            instrument_type=metadata.get("instrument_type"),
            currency=metadata.get("currency"),
            last_dividend=dividend and Dividend(date.fromisoformat(dividend[0]), dividend[1]),
            quoted_closes=quoted_closes,
        )
    except parquet.READ_ERRORS:
        return None


def read_last_bar_date(source_key: str, ticker: str) -> tuple[pd.Timestamp, Calendar] | None:
    """Return the last cached date of `ticker` and its calendar, from the file's metadata alone if possible."""
    try:
        metadata = parquet.read_metadata(get_cache_path(source_key, ticker), FORMAT_VERSION)
    except parquet.READ_ERRORS:
        return None
    if "last" in metadata:
        return pd.Timestamp(metadata["last"]), Calendar(**metadata["calendar"])
    return (history.bars.index[-1], history.calendar) if (history := read_history(source_key, ticker)) else None


def _build_metadata(history: PriceHistory) -> dict[str, object]:
    dividend = history.last_dividend
    return {
        "ticker": history.ticker,
        "last": str(history.bars.index[-1].date()),
        "calendar": asdict(history.calendar),
        "findings": [
            [finding.kind.name, finding.days.astype(int).tolist(), finding.detail] for finding in history.findings
        ],
        "accepted": sorted(map(str, history.accepted_dates)),
        "provisional": history.is_provisional,
        "instrument_type": history.instrument_type,
        "currency": history.currency,
        "last_dividend": dividend and [str(dividend.ex_date), dividend.fraction],
    }


def _build_table(history: PriceHistory) -> pd.DataFrame:
    bars, quoted_closes = history.bars, history.quoted_closes
    if quoted_closes is None or quoted_closes.equals(bars["close"]):
        return bars
    return bars.assign(**{QUOTED_CLOSE_COLUMN: quoted_closes})


def write_history_if_changed(source_key: str, history: PriceHistory, cached_history: PriceHistory | None) -> None:
    table, metadata = _build_table(history), _build_metadata(history)
    if cached_history and metadata == _build_metadata(cached_history) and table.equals(_build_table(cached_history)):
        return
    ensure_directory("bars", source_key)
    parquet.write_table(get_cache_path(source_key, history.ticker), table, FORMAT_VERSION, metadata)
