"""The bars and exchange rates that score a portfolio's records, also for the holdings that have been sold."""

from collections.abc import Mapping

import pandas as pd

from model.data.bars import BarsByTicker

from ..sources.exchange_rates import load_exchange_rates
from ..sources.market_data import MarketData, PriceHistory
from ..sources.source import Source
from .outcomes import RatesByPair


def load_outcome_bars(
    due_rows: pd.DataFrame, market: MarketData, held_histories: Mapping[str, PriceHistory], source: Source
) -> BarsByTicker:
    """Return the bars of the tickers in `due_rows`. One that has failed in `market` is not requested again."""
    histories = {**held_histories, **market.histories}
    other_tickers = sorted(set(due_rows["ticker"]) - {*market.tickers, *histories})
    histories |= source.load_available_histories(other_tickers, require_current=True)
    return {ticker: history.bars for ticker, history in histories.items()}


def load_outcome_rates(due_rows: pd.DataFrame, source: Source, market_origin: str | None) -> RatesByPair:
    """Return the available rates from each foreign currency in `due_rows` to the currency of its record."""
    rates_by_pair: dict[tuple[str, str], pd.Series] = {}
    for currency, codes in due_rows.dropna(subset="foreign_currency").groupby("currency")["foreign_currency"]:
        rates_by_currency, _ = load_exchange_rates(source, set(codes), str(currency), market_origin)
        rates_by_pair |= {(code, str(currency)): rates for code, rates in rates_by_currency.items()}
    return rates_by_pair
