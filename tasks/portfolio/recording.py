"""A portfolio's risk as rows of its ledger. The first record of a horizon and end date is never replaced."""

from dataclasses import replace
from datetime import datetime

import pandas as pd

from model.risk.rows import PORTFOLIO_SCOPE

from ..records.portfolio import StalePosition, StaleRate
from ..reporting.coverage import format_position_notice, format_uncovered_reason
from .ledger import OpenPortfolioLedger, format_month, read_partitions
from .valuation import Valuation

UNCOVERED_SCOPE = "uncovered"
_COLUMN_TYPES = dict.fromkeys(("ticker", "foreign_currency", "note"), "str") | {"value": "float", "end_date": "M8[us]"}


def _is_late(valuation: Valuation, now: datetime) -> bool:
    """Return whether any position's market has opened on or after the day of the portfolio's next session."""
    previous_day = valuation.portfolio.get_end_date(1) - pd.Timedelta(days=1)
    calendars = {history.calendar for history in valuation.histories.values()}
    return any(now >= calendar.get_session_after(previous_day, 1)["open"] for calendar in calendars)


def build_ledger_rows(risk_rows: pd.DataFrame, valuation: Valuation, now: datetime) -> pd.DataFrame:
    """Return `risk_rows` with the ledger's columns, and for each horizon a row for each holding that is not covered."""
    portfolio = valuation.portfolio
    currencies = {position.ticker: code for position in portfolio.positions if (code := position.foreign_currency)}
    rates = {
        position.ticker: portfolio.rates_by_currency[code].iloc[-1] if (code := position.foreign_currency) else 1.0
        for position in portfolio.positions
    }
    notes: dict[str, str] = {}
    for ticker, notice in valuation.notices:
        if isinstance(notice, StalePosition | StaleRate):
            notes[ticker] = f"{notes.get(ticker, '')} {format_position_notice(notice)}".lstrip()
    tickers, portfolio_rows = risk_rows["ticker"], risk_rows[risk_rows["scope"] == PORTFOLIO_SCOPE]
    end_dates = portfolio_rows.groupby("horizon")["date"].first()
    rows = risk_rows.assign(
        foreign_currency=tickers.map(currencies), exchange_rate=tickers.map(rates), note=tickers.map(notes)
    )
    if uncovered_rows := [
        (UNCOVERED_SCOPE, holding.label, holding.value, horizon, format_uncovered_reason(holding))
        for horizon in end_dates.index
        for holding in valuation.uncovered
    ]:
        columns = ["scope", "ticker", "value", "horizon", "note"]
        rows = pd.concat([rows, pd.DataFrame(uncovered_rows, columns=columns)], ignore_index=True)
    return rows.assign(
        end_date=rows["horizon"].map(end_dates),
        currency=valuation.currency,
        gross_value=abs(portfolio.values).sum(),
        made_at=pd.Timestamp(now).tz_convert("UTC").as_unit("us"),
        late=_is_late(valuation, now),
    ).astype(_COLUMN_TYPES)


def add_records(ledger: OpenPortfolioLedger, rows: pd.DataFrame) -> OpenPortfolioLedger:
    """Return `ledger` with those records in `rows`, one for each horizon, that it lacks."""
    stored_keys = {(record.horizon, record.end_date) for record in ledger.stored_records}
    partitions, changed_months = dict(ledger.partitions), set(ledger.changed_months)
    for horizon, record_rows in rows.groupby("horizon"):
        end_date = record_rows["end_date"].iloc[0].date()
        if (horizon, end_date) in stored_keys:
            continue
        if (month := format_month(end_date)) not in partitions:
            partitions |= read_partitions(ledger.list_id, [month])
        partitions[month] = pd.concat([partitions.get(month), record_rows], ignore_index=True)
        changed_months.add(month)
    return replace(ledger, partitions=partitions, changed_months=frozenset(changed_months))
