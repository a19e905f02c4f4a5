"""Pipeline step: download or read the bars, validate them and cache them."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from model.recipe import Recipe
lazy from model.evaluation.periods import is_split_final

from .records.notices import StaleBars
from .reporting.notices import format_notice
from .reporting.progress import log_progress
from .servers.task_options import get_retry_options, task
from .sources.covariates import Covariates, join_covariates
from .sources.market_data import MarketData, PriceHistory
from .sources.names import Tickers
from .sources.source import Source
from .sources.yahoo_errors import YahooUnreachableError
from .storage.settings import get_current_time, get_settings

MAX_RETRYABLE_LAG_DAYS = 7  # a ticker whose last bar is older is probably delisted, and causes no retry
RETRY_DELAY_FACTOR = 150  # times NEXTBAR_RETRY_SECONDS, which gives five minutes by default


class StaleDataError(Exception):
    def __init__(self, market: MarketData) -> None:
        super().__init__(f"The source {market.source_name} lacks the latest bars.")
        self.market = market


def _is_bar_pending(history: PriceHistory) -> bool:
    last_day, now = history.bars.index[-1], get_current_time()
    lag_days = (now.date() - last_day.date()).days
    return last_day < history.calendar.get_last_completed_session(now) and lag_days <= MAX_RETRYABLE_LAG_DAYS


# Outside the task, because Dask pickles a task's function with its globals, and a lazy import cannot be pickled.
def _covers_all_periods(recipes: Sequence[Recipe], bars: pd.DataFrame) -> bool:
    return bool(recipes) and all(is_split_final(recipe, bars) for recipe in recipes)


@task
def download_bars(
    source: Source,
    tickers: Tickers,
    covariates: Covariates | None = None,
    recipes: Sequence[Recipe] = (),
    *,
    refresh: bool = False,
    require_current: bool = False,
    log_staleness: bool = True,
) -> MarketData:
    """Return the validated bars of `tickers`, joined with `covariates` unless that is None.

    A cache that covers the periods of all `recipes` is not updated, and `refresh` ignores the cache. With
    `require_current`, raise StaleDataError if a later attempt may get newer bars.
    """
    covers_periods = partial(_covers_all_periods, recipes)
    market = source.load(tickers, refresh, covers_periods)
    if require_current and (
        any(isinstance(failure.cause, YahooUnreachableError) for failure in market.failures)
        or any(map(_is_bar_pending, market.histories.values()))
    ):
        raise StaleDataError(market)
    for ticker, history in market.histories.items():
        if history.staleness and log_staleness:
            log_progress(format_notice(StaleBars(ticker, history.staleness)))
    return market if covariates is None else join_covariates(market, covariates, covers_periods=covers_periods)


def download_latest_bars(source: Source, tickers: Tickers, retry_count: int) -> MarketData:
    """Run `download_bars`, with up to `retry_count` retries while `source` is stale. Return the last attempt's bars."""
    delays = [RETRY_DELAY_FACTOR * get_settings().retry_seconds] * retry_count
    retrying_task = download_bars.with_options(**get_retry_options(StaleDataError, delays))
    require_current = retry_count > 0 and source.must_be_current(is_scheduled=True)
    try:
        return retrying_task(source, tickers, require_current=require_current, log_staleness=False)
    except StaleDataError as error:
        return error.market
