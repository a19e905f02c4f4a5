"""Pipeline step of the daily forecast: open the ledger, and verify the bars against its stored closes."""

from .forecasting.continuity import open_verified_ledger
from .forecasting.lists import ForecastList
from .servers.task_options import task
from .sources.market_data import MarketData
from .sources.source import Source
from .storage.ledger import OpenLedger


@task
def verify_bars(
    market: MarketData, forecast_list: ForecastList, source: Source, should_replace_history: bool
) -> tuple[MarketData, OpenLedger]:
    """Return the part of `market` that continues the stored history of `forecast_list`, and its open ledger."""
    return open_verified_ledger(forecast_list, market, source, should_replace_history)
