"""Changes to a ledger's rows.

A forecast is recorded once, and never deleted. Scoring sets its outcome and `void_reason`, and its `date` is postponed
if that day had no session. Its other columns are immutable.
"""

import numpy as np
import pandas as pd

from model.data.bars import BarsByTicker, get_unknown_gap_mask
from model.evaluation.outcomes import add_scoring_columns

from ..storage.ledger import KEY_COLUMNS

MAX_PENDING_AGE = pd.Timedelta(days=60)  # relative to the latest forecast; an older missing bar is no longer requested


def list_tickers_awaiting_bars(ledger_rows: pd.DataFrame, today: pd.Timestamp) -> set[str]:
    """Return the tickers with an unscored forecast whose last session is on or before `today`."""
    if ledger_rows.empty:
        return set()
    is_due = ledger_rows["date"].between(ledger_rows["as_of"].max() - MAX_PENDING_AGE, today)
    return set(ledger_rows["ticker"][is_due & ledger_rows["actual"].isna() & ~ledger_rows["is_frozen"]])


def postpone_dates(ledger_rows: pd.DataFrame, row_indices: np.ndarray, dates: np.ndarray) -> pd.DataFrame:
    """Return `ledger_rows` with `dates` at `row_indices`. A date only moves forward, and only before it is scored.

    If no date moves, the result is `ledger_rows` itself.
    """
    new_dates = ledger_rows["date"].to_numpy(copy=True)
    is_postponed = ledger_rows["actual"].isna().to_numpy()[row_indices] & (dates > new_dates[row_indices])
    new_dates[row_indices[is_postponed]] = dates[is_postponed]
    return ledger_rows.assign(date=new_dates) if is_postponed.any() else ledger_rows


def postpone_holiday_dates(ledger_rows: pd.DataFrame, bars_by_ticker: BarsByTicker) -> pd.DataFrame:
    """Return `ledger_rows` with each date on which `bars_by_ticker` shows no session moved to the next session."""
    row_indices = np.flatnonzero(ledger_rows["actual"].isna() & ledger_rows["ticker"].isin(list(bars_by_ticker)))
    dates = ledger_rows["date"].to_numpy()[row_indices]
    for ticker, positions in ledger_rows.iloc[row_indices].groupby("ticker").indices.items():
        bars = bars_by_ticker[str(ticker)]
        sessions = bars.index.to_numpy()
        session_indices = sessions.searchsorted(dates[positions]).clip(max=len(sessions) - 1)
        follows_a_bar = (session_indices > 0) & ~get_unknown_gap_mask(bars)[session_indices]
        dates[positions[follows_a_bar]] = sessions[session_indices[follows_a_bar]]
    return postpone_dates(ledger_rows, row_indices, dates)


def merge_ledger_rows(
    ledger_rows: pd.DataFrame, rows: pd.DataFrame, bars_by_ticker: BarsByTicker
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `ledger_rows` with those of `rows` that it lacks, or itself if nothing changes, and the rows to display.

    `rows` are forecasts from `bars_by_ticker`. A ticker's displayed rows are the ledger's, unless the model version or
    the bars have changed since they were recorded. They are then those of `rows`, with `entered` set to False.
    """
    if ledger_rows.empty:
        return add_scoring_columns(rows.reset_index(drop=True), bars_by_ticker), rows.assign(entered=True)
    is_recent = (ledger_rows["as_of"] >= rows["as_of"].min()) & ~ledger_rows["is_frozen"]
    recent_rows = ledger_rows[is_recent].drop_duplicates(KEY_COLUMNS, keep="last")
    matches = rows[KEY_COLUMNS].merge(recent_rows[KEY_COLUMNS].reset_index(), how="left", on=KEY_COLUMNS)["index"]
    is_recorded = matches.notna().to_numpy()
    row_indices = matches[is_recorded].to_numpy(int)
    ledger_rows = postpone_dates(ledger_rows, row_indices, rows["date"].to_numpy()[is_recorded])

    recorded_rows = ledger_rows.loc[row_indices].reindex(columns=rows.columns).set_axis(rows.index[is_recorded])
    is_unchanged = pd.Series(True, rows.index)
    has_same_forecast = np.isclose(
        recorded_rows["forecast"], rows["forecast"][is_recorded], rtol=1e-6, atol=0, equal_nan=True
    )
    is_unchanged[is_recorded] = (recorded_rows["version"] == rows["version"][is_recorded]) & has_same_forecast
    is_unchanged = is_unchanged.groupby(rows["ticker"]).transform("all")
    displayed_rows = pd.concat([recorded_rows[is_unchanged[is_recorded]], rows[~(is_recorded & is_unchanged)]])
    if not is_recorded.all():
        new_rows = add_scoring_columns(rows[~is_recorded], bars_by_ticker)
        ledger_rows = pd.concat([ledger_rows, new_rows], ignore_index=True)
    return ledger_rows, displayed_rows.sort_index().assign(entered=is_unchanged)
