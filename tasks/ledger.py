"""Pipeline steps of the daily forecast: fill in the ledger's outcomes, and record the new forecasts."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import pandas as pd

from model.evaluation.outcomes import fill_outcomes

from .forecasting.ledger_rows import list_tickers_awaiting_bars, postpone_holiday_dates
from .forecasting.results import ChampionForecasts, RecordedLedger
from .servers.task_options import task
from .sources.market_data import MarketData, PriceHistory
from .sources.source import Source
from .storage import ledger
from .storage.ledger import OpenLedger


@task
def score_ledger(
    open_ledger: OpenLedger,
    market: MarketData,
    ineligible_histories: Mapping[str, PriceHistory],
    source: Source,
    now: datetime,
) -> OpenLedger:
    """Return `open_ledger` with every outcome that has arrived, also for tickers that were not requested."""
    if (rows := open_ledger.rows).empty:
        return open_ledger
    histories = {**market.histories, **ineligible_histories}
    latest_local_date = pd.Timestamp(now.date()) + pd.Timedelta(days=1)  # eastern time zones are a day ahead
    other_tickers = list_tickers_awaiting_bars(rows, latest_local_date) - {*market.tickers, *histories}
    histories |= source.load_available_histories(sorted(other_tickers), require_current=True)
    bars_by_ticker = {ticker: history.bars for ticker, history in histories.items()}
    bars_without_calendar = {
        ticker: history.bars for ticker, history in histories.items() if not history.calendar.is_exchange
    }
    return replace(open_ledger, rows=fill_outcomes(postpone_holiday_dates(rows, bars_without_calendar), bars_by_ticker))


@task
def record_forecasts(
    forecasts: ChampionForecasts, scored_ledger: OpenLedger, market: MarketData
) -> tuple[RecordedLedger, pd.DataFrame]:
    """Write the partitions that `forecasts` or the outcomes change. Return the ledger, and the rows to display."""
    list_id, (rows, displayed_rows) = scored_ledger.list_id, forecasts.merge_into(scored_ledger.rows, market)
    partitions = ledger.find_changed_partitions(replace(scored_ledger, rows=rows))
    for month in sorted(partitions):
        ledger.write_partition(list_id, month, partitions[month], ledger.build_partition_metadata(partitions[month]))
    return RecordedLedger(rows, ledger.read_summary(list_id)), displayed_rows
