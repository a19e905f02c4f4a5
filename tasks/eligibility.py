"""Pipeline step of the daily forecast: select the tickers that can be forecast, and join their covariates."""

from datetime import datetime

from model.forecasters.forecaster import Forecaster

from .forecasting.eligibility import filter_eligible_tickers
from .servers.task_options import task
from .sources.covariates import Covariates, join_covariates
from .sources.market_data import MarketData, PriceHistory
from .sources.source import Source


@task
def select_eligible_tickers(
    market: MarketData,
    source: Source,
    forecaster: Forecaster,
    covariates: Covariates | None,
    is_scheduled: bool,
    now: datetime,
    strict: bool = False,
) -> tuple[MarketData, dict[str, PriceHistory]]:
    """Return the eligible part of `market` with its `covariates`, and the stale or invalid histories.

    An unreadable covariate raises if `strict`, and is otherwise one of the result's `covariate_failures`.
    """
    market, ineligible_histories = filter_eligible_tickers(market, source, forecaster, is_scheduled, now)
    return market if covariates is None else join_covariates(market, covariates, strict), ineligible_histories
