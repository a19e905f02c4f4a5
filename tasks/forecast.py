"""Pipeline step of the daily forecast: forecast the next sessions."""

from collections.abc import Sequence
from datetime import datetime

import pandas as pd

from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecaster import InsufficientHistoryError, TrainableForecaster

from .forecasting.champion import LoadedChampion
from .forecasting.lists import get_ledger_horizons
from .forecasting.prediction import InvalidForecastError, build_forecast_rows, create_fallback_artifact
from .forecasting.results import ChampionForecasts
from .records.failures import TickerFailure
from .records.notices import ChampionUnusable, Notice, SkippedTicker
from .servers.task_options import task
from .sources.market_data import MarketData

UNREGISTERED_VERSION = 0  # in the ledger, for a fallback baseline's forecasts


@task
def forecast_with_champion(
    market: MarketData, champion: LoadedChampion, network: TrainableForecaster, horizons: Sequence[int], now: datetime
) -> ChampionForecasts:
    """Return the forecasts for `horizons` and the ledger horizons. If `champion` is unusable, use the fallback."""
    if not market.histories:
        return ChampionForecasts(champion)
    ledger_horizons, artifact = get_ledger_horizons(network), champion.artifact
    all_horizons = sorted({*ledger_horizons, *horizons})
    notices: list[Notice] = [ChampionUnusable(champion.uri, champion.load_error)] if champion.load_error else []
    if artifact:
        rows, ticker_failures = build_forecast_rows(market, artifact, all_horizons, network.fallback_name, now)
        if rows.empty and any(isinstance(failure.cause, InvalidForecastError) for failure in ticker_failures):
            artifact, notices = None, [ChampionUnusable(champion.uri, load_error=None)]
    if not artifact:
        fallback_artifact = create_fallback_artifact(market, network)
        rows, ticker_failures = build_forecast_rows(market, fallback_artifact, all_horizons, network.fallback_name, now)
    if len(rows):
        rows["version"] = champion.version if artifact else UNREGISTERED_VERSION
    failures, skipped = [], []
    for failure in ticker_failures:
        if isinstance(failure.cause, InsufficientHistoryError):
            skipped.append(SkippedTicker(failure.ticker, failure.cause))
        else:
            failures.append(failure)
    model_name = champion.uri if artifact else network.fallback_name
    return ChampionForecasts(champion, artifact, model_name, rows, ledger_horizons, failures, [*skipped, *notices])


@task
def forecast_with_model(
    market: MarketData, artifact: ModelArtifact, horizons: Sequence[int], now: datetime
) -> tuple[pd.DataFrame, list[TickerFailure]]:
    """Return the forecasts of `artifact` alone, with no fallback and no baseline columns, and the failed tickers."""
    return build_forecast_rows(market, artifact, horizons, fallback_name=None, now=now)
