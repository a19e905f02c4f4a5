"""Migration of a list that an earlier release stored. Each step can be repeated after a crash."""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from model.errors import UserError
from model.evaluation.outcomes import add_scoring_columns, fill_outcomes
from model.evaluation.reference_closes import verify_continuity

from ..sources import cache
from ..sources.factory import create_source
from ..sources.names import get_source_key, is_file_source
from ..storage import ledger, legacy_ledger
from ..storage.parquet import RowFilter
from . import lists
from .lists import ForecastList
lazy from . import legacy_models  # it needs MLflow, which is slow to import


def find_legacy_lists() -> dict[str, legacy_models.LegacyList]:
    return legacy_models.find_legacy_lists() if legacy_ledger.match_format_1_names() else {}


def read_all_lists() -> list[ForecastList]:
    """Return the readable stored lists, and those that format 1 models will migrate to. Nothing is written."""
    unmigrated_lists = [
        legacy_list.build_list()
        for legacy_list in find_legacy_lists().values()
        if not lists.is_stored(legacy_list.forecast_list)
    ]
    return sorted([*lists.list_readable_lists(), *unmigrated_lists], key=lambda forecast_list: forecast_list.id)


def _read_migrated_rows(forecast_list: ForecastList, format_1_names: Sequence[str]) -> pd.DataFrame:
    """Return all rows of `forecast_list`, scored with the cached bars from which its latest forecasts were made."""
    rows, source_key = (
        legacy_ledger.read_merged_ledger(forecast_list.id, format_1_names),
        get_source_key(forecast_list.source),
    )
    histories = (cache.read_history(source_key, ticker) for ticker in rows["ticker"].unique())
    bars_by_ticker = {history.ticker: history.bars for history in histories if history}
    verdicts = verify_continuity(rows, bars_by_ticker)  # earlier releases accepted another company's prices
    bars_by_ticker = {ticker: bars for ticker, bars in bars_by_ticker.items() if verdicts.get(ticker) is not False}
    return fill_outcomes(add_scoring_columns(rows, bars_by_ticker), bars_by_ticker)


def read_current_rows(
    forecast_list: ForecastList, format_1_names: Sequence[str], row_filter: RowFilter
) -> pd.DataFrame:
    """Return the ledger rows that match `row_filter`, as any pending migration will leave them. Nothing is written."""
    if not legacy_ledger.list_file_names(forecast_list.id, format_1_names):
        return ledger.read_ledger(forecast_list.id, row_filter)
    rows = _read_migrated_rows(forecast_list, format_1_names)
    return rows[rows[list(row_filter)].isin(row_filter).all(axis=1)]


def read_current_summary(forecast_list: ForecastList, format_1_names: Sequence[str] = ()) -> ledger.LedgerSummary:
    """Return the ledger's summary, as any pending migration will leave it. Nothing is written."""
    if not legacy_ledger.list_file_names(forecast_list.id, format_1_names):
        return ledger.read_summary(forecast_list.id)
    partitions = ledger.split_by_month(_read_migrated_rows(forecast_list, format_1_names))
    return ledger.summarize_partitions(list(map(ledger.build_partition_metadata, partitions.values())))


def _migrate_ledger(forecast_list: ForecastList, format_1_names: list[str]) -> None:
    """Write the files of `forecast_list` as partitions, and archive them once every partition has been read back."""
    list_id = forecast_list.id
    if not (file_names := legacy_ledger.list_file_names(list_id, format_1_names)):
        return
    rows = _read_migrated_rows(forecast_list, format_1_names)
    for month, partition in ledger.split_by_month(rows).items():
        ledger.write_partition(list_id, month, partition, ledger.build_partition_metadata(partition))
        if not ledger.read_partition(list_id, month).equals(partition):
            raise UserError(
                f"The partition {month} in {ledger.get_ledger_directory(list_id)} does not read back as it was "
                "written. The old ledger is untouched."
            )
    for name in file_names:
        legacy_ledger.archive_file(name)


def _infer_follows_source(forecast_list: ForecastList) -> bool | None:
    """Return whether most tickers in the source's files are members, or None if the files cannot be read."""
    if not is_file_source(forecast_list.source):
        return False
    with suppress(UserError):
        source_tickers = create_source(forecast_list.source, forecast_list.file_ticker).load().tickers
        return 2 * len(set(source_tickers) & set(forecast_list.members)) > len(source_tickers)
    return None


def migrate_list(forecast_list: ForecastList) -> ForecastList:
    """Return `forecast_list` after migrating its files, if any are of an earlier format.

    Call it before loading bars, which replaces the cached ones that the ledger's outcomes are recomputed from.
    """
    list_id = forecast_list.id
    if list_id in find_legacy_lists() or legacy_ledger.list_file_names(list_id):
        with lists.create_list_lock(list_id):
            legacy_list = find_legacy_lists().get(list_id)  # another command may have migrated it meanwhile
            if legacy_list and not lists.is_stored(forecast_list):
                migrated_list = legacy_list.build_list()
                if champions := legacy_list.rank_champions():
                    legacy_models.migrate_champion(migrated_list, champions)
                lists.write_list(migrated_list)
            if stored_list := lists.read_list(list_id):
                lists.write_list(forecast_list := stored_list)  # from here on, an earlier release refuses the list
            _migrate_ledger(forecast_list, legacy_list.ledger_names if legacy_list else [])
    if forecast_list.follows_source is None:
        follows_source = _infer_follows_source(forecast_list)
        with lists.edit_list(forecast_list) as forecast_list:
            forecast_list.follows_source = follows_source
    return forecast_list
