"""Whether the expected market inputs cover the last bars of a forecast, or the periods of a training."""

from collections.abc import Iterable
from datetime import date

import numpy as np

from model.data.bars import BarsByTicker
from model.features.market import get_market_mask
lazy from model.evaluation.periods import Period, Split

from ..records.notices import IncompleteMarketInputs, MissingMarketInputs
from .market_data import MarketData, MarketInputs
from .market_inputs import get_latest_us_session
lazy from ..reporting.results import DataResult

MAX_UNREPORTED_DAY_COUNT = 5  # isolated days without market inputs, in the periods of a training


def _get_date_range(market_inputs: MarketInputs) -> tuple[date, date] | None:
    return None if market_inputs.state is None else tuple(market_inputs.state.index[[0, -1]].date)


def find_missing_market_inputs(market: MarketData) -> MissingMarketInputs | None:
    """Return a notice if market inputs are expected, and the last bar of some ticker of `market` lacks them."""
    if not (market_inputs := market.market_inputs):
        return None
    histories = [history for history in market.histories.values() if not get_market_mask(history.bars)[-1]]
    if not histories:
        return None
    return MissingMarketInputs(
        market_inputs.origin,
        _get_date_range(market_inputs),
        market_inputs.error,
        session_date=get_latest_us_session(histories).date(),
        tickers=sorted(history.ticker for history in histories) if len(histories) < len(market.histories) else [],
    )


def find_incomplete_market_inputs(
    market_inputs: MarketInputs | None, bars_by_ticker: BarsByTicker, splits: Iterable[Split]
) -> IncompleteMarketInputs | None:
    """Return a notice if `market_inputs` are expected, and the bars in the periods of `splits` partly lack them."""
    periods = [period for split in splits for period in (split.train, split.validation, split.test) if period]
    if not market_inputs or not periods:
        return None
    used_period = Period(min(period.start for period in periods), max(period.end for period in periods))
    ticker_days, ticker_missing_days = [], []
    for bars in bars_by_ticker.values():
        row_slice = used_period.get_row_slice(bars.index)
        ticker_days.append(days := bars.index.to_numpy("M8[D]")[row_slice])
        ticker_missing_days.append(days[~get_market_mask(bars)[row_slice]])
    all_days, missing_days = np.unique(np.concatenate(ticker_days)), np.unique(np.concatenate(ticker_missing_days))
    gap_days = missing_days
    if market_inputs.state is not None:  # the warm-up of the moving averages is no defect of the data
        warm_up_start, warm_up_end = market_inputs.first_bar_date, market_inputs.state.index[0]
        gap_days = missing_days[(missing_days < warm_up_start) | (missing_days > warm_up_end)]
    if not len(gap_days) or (len(gap_days) <= MAX_UNREPORTED_DAY_COUNT and gap_days[-1] < all_days[-1]):
        return None
    return IncompleteMarketInputs(
        market_inputs.origin, _get_date_range(market_inputs), market_inputs.error, len(missing_days), len(all_days)
    )


def build_data_result(market: MarketData, splits: Iterable[Split]) -> DataResult:
    """Return the checks and skipped tickers of `market`, with any gaps of its market inputs within `splits`."""
    market_notice = find_incomplete_market_inputs(market.market_inputs, market.bars_by_ticker, splits)
    return DataResult(market.build_data_checks(), market.skipped, market_notice)
