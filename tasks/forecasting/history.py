"""Past forecasts from the ledgers, for `nextbar history`."""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from model.data.bars import FIELDS
from model.evaluation.outcomes import SCORING_COLUMNS
from model.forecasters.forecast import Forecast, drop_masked_fields

from ..storage.parquet import RowFilter
from . import lists, migration


def _read_ledgers(list_name: str | None, source: str | None, row_filter: RowFilter) -> dict[str, pd.DataFrame]:
    """Return the rows that match `row_filter` by list label, for the lists of `list_name` or `source`."""
    lists.check_stored_lists()  # the forecasts of a corrupt list must not be omitted silently
    all_lists, legacy_lists = migration.read_all_lists(), migration.find_legacy_lists()
    if list_name:
        selected_lists = list(filter(None, [lists.select_by_name(all_lists, list_name)]))
    else:
        selected_lists = [forecast_list for forecast_list in all_lists if source in (None, forecast_list.source)]
    if not selected_lists and (list_name or source):
        raise lists.create_unknown_list_error(
            f"the name {list_name}" if list_name else f"the source {source}", all_lists
        )
    rows_by_list = {}
    for forecast_list in selected_lists:
        format_1_names = legacy_lists[forecast_list.id].ledger_names if forecast_list.id in legacy_lists else []
        if len(rows := migration.read_current_rows(forecast_list, format_1_names, row_filter)):
            rows_by_list[forecast_list.label] = rows.drop(columns=SCORING_COLUMNS)
    return rows_by_list


def read_past_forecasts(
    tickers: list[str],
    list_name: str | None,
    source: str | None,
    since: date | None,
    horizons: list[int],
    fields: Sequence[str] = FIELDS,
) -> pd.DataFrame:
    """Return the matching ledger rows by ticker and date.

    `missed` marks an outcome outside the 90% interval. It is null without an outcome or an interval.
    """
    row_filter = ({"ticker": tickers} if tickers else {}) | {"field": list(fields)}
    tables = []
    for label, rows in _read_ledgers(list_name, source, row_filter).items():
        is_selected = rows["date"] >= pd.Timestamp(since or date.min).as_unit("s")
        if horizons:
            is_selected &= rows["horizon"].isin(horizons)
        tables.append(rows[is_selected].assign(list=label))
    if not tables:
        return pd.DataFrame()
    rows = drop_masked_fields(pd.concat(tables, ignore_index=True))
    bounds, void_reasons = rows.reindex(columns=["q05", "q95"]), rows.pop("void_reason")
    is_miss = (rows["actual"] < bounds["q05"]) | (rows["actual"] > bounds["q95"])
    is_unscored = rows["actual"].isna() | bounds["q05"].isna()
    rows = rows.assign(missed=is_miss.astype("boolean").mask(is_unscored), void_reason=void_reasons)
    sort_columns = ["ticker", "date", "horizon", "list"]
    return Forecast.order_columns(rows.sort_values(sort_columns, kind="stable", ignore_index=True))


def select_misses(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["missed"].fillna(False)].reset_index(drop=True) if len(rows) else rows
