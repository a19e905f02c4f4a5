"""Retraining a list: whether to, on which bars, and what happens when it fails."""

import logging
from dataclasses import dataclass, field, replace

from model.evaluation.live_record import LiveRecord
from model.forecasters.artifact import ModelArtifact
from model.forecasters.registry import get_recipe_forecaster
from tasks.forecasting import lists
from tasks.forecasting.champion import get_champion
from tasks.forecasting.lists import ForecastList
from tasks.forecasting.request import ForecastRequest
from tasks.forecasting.results import ChampionForecasts
from tasks.forecasting.retraining_policy import (
    create_retrain_attempt,
    find_retrain_trigger,
    load_retraining_data,
    needs_retrain_for_live_record,
)
from tasks.records.failures import Failure, RetrainBlocked, RetrainFailure, detach_error
from tasks.records.notices import ChampionReplaced, Notice, RetrainTrigger
from tasks.reporting.notices import format_retrain_trigger
from tasks.reporting.progress import log_progress, log_to_prefect
from tasks.sources.market_data import MarketData
from tasks.sources.source import Source
from tasks.storage.settings import get_current_time
from tasks.tracking.registry import ensure_registered_model

lazy from .champion_training import promote_fallback, train_champion  # it imports torch, and most runs do not train


@dataclass(frozen=True)
class RetrainOutcome:
    forecast_list: ForecastList  # with the attempt recorded
    failures: list[Failure] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    should_forecast_again: bool = False  # the user requested the retrain, and it replaced the champion


def retrain_list(
    forecast_list: ForecastList,
    trigger: RetrainTrigger,
    current_artifact: ModelArtifact | None,
    source: Source,
    market: MarketData,
) -> RetrainOutcome:
    """Train and promote a new champion. If that fails and `trigger` blocks the forecast, promote a baseline."""
    recipe, failures = forecast_list.recipe, list[Failure]()
    training_data = load_retraining_data(forecast_list, trigger, source, market)
    log_progress(f"Training {forecast_list.id}: {format_retrain_trigger(trigger)}.")
    model_tags = {"nextbar.list": forecast_list.label, "nextbar.source": forecast_list.source}
    ensure_registered_model(forecast_list.id, model_tags)
    # With a network for each ticker, the tickers that are not retrained keep theirs.
    has_same_recipe = current_artifact and current_artifact.metadata["recipe"]["recipe"] == recipe.recipe
    base_artifact = current_artifact if has_same_recipe and not get_recipe_forecaster(recipe).is_pooled else None
    try:
        train_champion(forecast_list.id, training_data, recipe, base_artifact, upstream=market)
    except TimeoutError:
        raise
    except Exception as error:  # a training error must not block the forecast
        log_to_prefect("The retrain failed.", logging.ERROR, error)
        failures.append(RetrainFailure(detach_error(error)))
        if trigger.blocks_forecast:
            promote_fallback(forecast_list.id, training_data, recipe, base_artifact)
    if trigger.covers_whole_list:
        attempt = create_retrain_attempt(forecast_list, training_data, bool(failures), get_current_time())
        forecast_list = forecast_list.model_copy(update={"attempt": attempt})
        lists.write_list(forecast_list)
    return RetrainOutcome(forecast_list, failures)


def retrain_if_due(
    forecast_list: ForecastList,
    forecasts: ChampionForecasts,
    recent_record: LiveRecord | None,
    source: Source,
    market: MarketData,
    request: ForecastRequest,
) -> RetrainOutcome:
    """Retrain `forecast_list` if its policy calls for it, unless the user has pinned the champion."""
    now, is_champion_usable = get_current_time(), forecasts.artifact is not None
    if not (trigger := find_retrain_trigger(forecast_list, market, is_champion_usable, recent_record, request, now)):
        return RetrainOutcome(forecast_list)
    previous_champion = get_champion(forecast_list.id)
    if previous_champion.version and previous_champion.is_pinned:
        blocked = RetrainBlocked(previous_champion.version)
        return RetrainOutcome(
            forecast_list,
            failures=[blocked] if request.should_force_retrain or not is_champion_usable else [],
            notices=[blocked] if trigger.is_user_request or not is_champion_usable else [],
        )
    if needs_retrain_for_live_record(forecast_list, recent_record, now):
        forecast_list = forecast_list.model_copy(update={"bad_record_retrain": now})
    outcome = retrain_list(forecast_list, trigger, forecasts.artifact, source, market)
    champion = get_champion(forecast_list.id)
    if champion.version == previous_champion.version:
        return outcome
    if trigger.is_user_request:
        return replace(outcome, should_forecast_again=True)
    return replace(outcome, notices=[ChampionReplaced(champion.uri, champion.describe_serving_model().reason)])
