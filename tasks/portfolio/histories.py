"""The bars of a portfolio's holdings. Unlike a forecast, a portfolio keeps a ticker whose bars are stale."""

from dataclasses import replace
from datetime import datetime

from model.currencies import get_major_currency
from model.forecasters.forecaster import Forecaster

from ..forecasting.eligibility import filter_eligible_tickers
from ..records.failures import DiscontinuousBars, OverdueBar
from ..records.holdings import Holding, HoldingKind, Holdings
from ..sources.market_data import MarketData
from ..sources.names import is_remote_source
from ..sources.source import Source


def list_spellings(holding: Holding, source_name: str) -> list[str]:
    """Return the tickers under which the source `source_name` may have the bars of `holding`, the preferred first."""
    if holding.kind is not HoldingKind.SECURITY:
        return []
    if not is_remote_source(source_name):
        return [holding.label, *holding.alternative_labels]
    # A price in pence implies London's suffix, but some brokers also give American shares' prices in pence.
    bare_symbol, is_minor = holding.label.rpartition(".")[0], get_major_currency(holding.currency or "")[1] != 1
    return [holding.label, *[bare_symbol] * (is_minor and bare_symbol in holding.alternative_labels)]


def list_held_tickers(holdings: Holdings, source_name: str) -> list[str]:
    return list(dict.fromkeys(ticker for holding in holdings.items for ticker in list_spellings(holding, source_name)))


def select_usable_histories(market: MarketData, source: Source, forecaster: Forecaster, now: datetime) -> MarketData:
    """Return `market` with the histories that `forecaster` can forecast, whether or not they are current.

    A ticker that failed to load keeps its failure, and gains its cached bars. A skipped ticker becomes a failure.
    """
    cached_histories = {
        failure.ticker: history
        for failure in market.failures
        if not isinstance(failure.cause, DiscontinuousBars) and (history := source.read_cached_history(failure.ticker))
    }
    market = replace(market, histories=cached_histories | market.histories)
    market, ineligible_histories = filter_eligible_tickers(market, source, forecaster, is_scheduled=False, now=now)
    overdue_failures = [
        failure
        for failure in market.failures
        if isinstance(failure.cause, OverdueBar)
        and len(ineligible_histories[failure.ticker].bars) >= forecaster.min_forecast_bar_count
    ]
    return replace(
        market,
        histories=market.histories
        | {failure.ticker: ineligible_histories[failure.ticker] for failure in overdue_failures},
        failures=[failure for failure in market.failures if not any(failure is other for other in overdue_failures)],
    ).fail_skipped_tickers()
