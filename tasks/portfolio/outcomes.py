"""The outcomes of a portfolio's records, at the recorded values. A position's outcome is filled in once."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from model.data.bars import Array, BarsByTicker, get_unknown_gap_mask
from model.risk.rows import PORTFOLIO_SCOPE, POSITION_SCOPE

from ..forecasting.ledger_rows import MAX_PENDING_AGE
from ..records.portfolio_outcomes import MissingOutcomes, PortfolioHistory
from .ledger import KEY_COLUMNS, OpenPortfolioLedger, format_month, read_partitions, read_records
from .valuation import MAX_CURRENT_RATE_AGE

type RatesByPair = Mapping[tuple[str, str], pd.Series]  # by the position's currency and the portfolio's


def open_pending_records(list_id: str) -> OpenPortfolioLedger:
    """Return the partitions with a record that lacks its outcome, and ended within MAX_PENDING_AGE of the latest."""
    records = read_records(list_id)
    latest_date = max((record.as_of for record in records), default=date.min)
    months = {
        format_month(record.end_date)
        for record in records
        if record.pnl is None and latest_date - record.end_date <= MAX_PENDING_AGE
    }
    return OpenPortfolioLedger(list_id, read_partitions(list_id, months), records)


def _select_unscored_positions(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows["scope"] == POSITION_SCOPE) & rows["pnl"].isna()]


def select_due_positions(ledger: OpenPortfolioLedger, day: pd.Timestamp, date_column: str = "date") -> pd.DataFrame:
    """Return the positions' rows that lack an outcome, and whose `date_column` is on or before `day`."""
    if not ledger.partitions:
        return pd.DataFrame(columns=["ticker", "end_date", "foreign_currency", "currency"])
    rows = pd.concat(map(_select_unscored_positions, ledger.partitions.values()))
    return rows[rows[date_column] <= day]


def _compute_price_ratios(bars: pd.DataFrame, start_dates: np.ndarray, end_dates: np.ndarray) -> Array:
    """Return the ratios of the closes on `end_dates` to those on `start_dates`, or NaN if either is unknown.

    If an end date had no session, the next session ends the period.
    """
    dates, closes, is_after_gap = bars.index.to_numpy(), bars["close"].to_numpy(), get_unknown_gap_mask(bars)
    start_indices, end_indices = dates.searchsorted([start_dates, end_dates]).clip(max=len(dates) - 1)
    gap_counts = np.cumsum(is_after_gap)
    is_known = (dates[start_indices] == start_dates) & (dates[end_indices] >= end_dates)
    is_known &= gap_counts[end_indices] == gap_counts[start_indices]
    return np.where(is_known, closes[end_indices] / closes[start_indices], np.nan)


def _compute_rate_ratios(rates: pd.Series | None, rows: pd.DataFrame) -> Array:
    """Return the ratios of `rates` on the end dates of `rows` to the recorded rates, or NaN until they are known.

    A day's rate is final only after the exchanges have closed, so that of the weekday before serves, as in the record.
    """
    if rates is None:
        return np.full(len(rows), np.nan)
    end_rates = rates.reindex(rows["end_date"], method="ffill", tolerance=MAX_CURRENT_RATE_AGE).to_numpy()
    is_known = np.busday_offset(rows["end_date"].to_numpy("M8[D]"), -1, "forward") <= rates.index[-1]
    return np.where(is_known, end_rates / rows["exchange_rate"].to_numpy(), np.nan)


def _score_rows(rows: pd.DataFrame, bars_by_ticker: BarsByTicker, rates_by_pair: RatesByPair) -> pd.DataFrame:
    """Return `rows` with the outcomes that have become known, or itself if there are none."""
    positions = _select_unscored_positions(rows)
    start_dates, end_dates = positions["as_of"].to_numpy(), positions["date"].to_numpy()
    ratios = np.full(len(positions), np.nan)
    for ticker, indices in positions.groupby("ticker").indices.items():
        if (bars := bars_by_ticker.get(str(ticker))) is not None:
            ratios[indices] = _compute_price_ratios(bars, start_dates[indices], end_dates[indices])
    for _, pair_rows in positions.reset_index().groupby(["foreign_currency", "currency"]):
        rates = rates_by_pair.get((pair_rows["foreign_currency"].iloc[0], pair_rows["currency"].iloc[0]))
        ratios[pair_rows.index] *= _compute_rate_ratios(rates, pair_rows)
    if np.isnan(ratios).all():
        return rows
    rows = rows.assign(pnl=rows["pnl"].fillna(positions["value"] * (ratios - 1)))
    key_columns = [*KEY_COLUMNS, "level"]
    totals = rows[rows["scope"] == POSITION_SCOPE].groupby(key_columns)["pnl"].sum(skipna=False)
    portfolio_keys = rows.loc[rows["scope"] == PORTFOLIO_SCOPE, key_columns]
    return rows.assign(pnl=rows["pnl"].fillna(portfolio_keys.join(totals, on=key_columns)["pnl"]))


def fill_outcomes(
    ledger: OpenPortfolioLedger, bars_by_ticker: BarsByTicker, rates_by_pair: RatesByPair
) -> OpenPortfolioLedger:
    """Return `ledger` with each position's profit: its recorded value times its return in the record's currency.

    Both closes come from the current adjusted bars, so a split or a dividend is no loss. The portfolio's profit is the
    sum, once every position has one.
    """
    partitions = {month: _score_rows(rows, bars_by_ticker, rates_by_pair) for month, rows in ledger.partitions.items()}
    changed_months = {month for month, rows in partitions.items() if rows is not ledger.partitions[month]}
    return replace(ledger, partitions=partitions, changed_months=ledger.changed_months | changed_months)


def summarize_history(ledger: OpenPortfolioLedger, latest_session: pd.Timestamp) -> PortfolioHistory:
    """Return the records of `ledger`. An outcome is missing if its period ended on or before `latest_session`."""
    records, due_rows = ledger.list_records(), select_due_positions(ledger, latest_session, "end_date")
    scored_keys = {(record.horizon, record.end_date) for record in ledger.stored_records if record.pnl is not None}
    missing_outcomes = MissingOutcomes(
        sorted(day.date() for day in due_rows["end_date"].unique()), sorted(due_rows["ticker"].unique())
    )
    return PortfolioHistory(
        records,
        [r for r in records if r.pnl is not None and (r.horizon, r.end_date) not in scored_keys],
        missing_outcomes if len(due_rows) else None,
    )
