"""When a list's model is retrained, and on which tickers."""

from dataclasses import replace
from datetime import date, datetime, timedelta

from model.evaluation.live_record import LiveRecord
from model.forecasters.artifact import ANY_TICKER
from model.forecasters.plugins.forecaster import has_plugin_changed
from model.forecasters.registry import get_min_training_bar_count, get_recipe_forecaster

from ..records.failures import DiscontinuousBars
from ..records.notices import RetrainReason, RetrainTrigger
from ..sources.covariates import join_covariates
from ..sources.market_data import MarketData
from ..sources.source import Source
from .champion import LoadedChampion
from .lists import ForecastList, RetrainAttempt
from .request import ForecastRequest

START_TIME_TOLERANCE = timedelta(hours=6)  # a weekly interval has elapsed even if the run starts earlier in the day
LIVE_RECORD_RETRAIN_INTERVAL = timedelta(days=28)  # a poor record lasts for weeks, and must not cause daily retrains


def has_elapsed(interval: timedelta, since: datetime | None, now: datetime) -> bool:
    """Return whether `interval` has passed `since`. A future `since` is from a wrong clock, and counts as None."""
    return since is None or not timedelta(0) <= now - since + START_TIME_TOLERANCE < interval


def _get_last_bar_date(market: MarketData) -> date:
    return max(history.bars.index[-1] for history in market.histories.values()).date()


def create_retrain_attempt(
    forecast_list: ForecastList, market: MarketData, has_failed: bool, now: datetime
) -> RetrainAttempt:
    return RetrainAttempt(
        at=now,
        last_bar=_get_last_bar_date(market),
        options=forecast_list.recipe.model_dump(),
        inputs=forecast_list.inputs,
        market=forecast_list.market,
        missing=sorted(market.failed_tickers),
        broke=has_failed,
    )


def find_blocking_retrain_trigger(
    forecast_list: ForecastList, champion: LoadedChampion, market: MarketData
) -> RetrainTrigger | None:
    """Return the trigger of a training that must precede the forecast, because no model serves some of `market`."""
    if not market.histories:
        return None
    if champion.version is None:
        return RetrainTrigger(RetrainReason.NO_CHAMPION)
    artifact, recipe = champion.artifact, forecast_list.recipe
    if not artifact or champion.is_pinned:
        return None
    if artifact.metadata["recipe"]["recipe"] != recipe.recipe:
        return RetrainTrigger(RetrainReason.RECIPE_CHANGED)
    if has_plugin_changed(artifact.serving.values()):
        return RetrainTrigger(RetrainReason.PLUGIN_CHANGED)
    if get_recipe_forecaster(recipe).is_pooled or ANY_TICKER in artifact.serving:
        return None
    added_tickers = tuple(ticker for ticker in market.histories if ticker not in artifact.serving)
    return RetrainTrigger(RetrainReason.TICKERS_ADDED, added_tickers) if added_tickers else None


def _have_options_changed(forecast_list: ForecastList) -> bool:
    if not (attempt := forecast_list.attempt):
        return False
    has_recipe_changed = any(attempt.options.get(option, value) != value for option, value in forecast_list.recipe)
    return has_recipe_changed or attempt.inputs != forecast_list.inputs or attempt.market != forecast_list.market


def needs_retrain_for_live_record(forecast_list: ForecastList, recent_record: LiveRecord | None, now: datetime) -> bool:
    has_alert_cause = bool(recent_record and recent_record.alert_cause)
    return has_alert_cause and has_elapsed(LIVE_RECORD_RETRAIN_INTERVAL, forecast_list.bad_record_retrain, now)


def find_retrain_trigger(
    forecast_list: ForecastList,
    market: MarketData,
    is_champion_usable: bool,
    recent_record: LiveRecord | None,
    request: ForecastRequest,
    now: datetime,
) -> RetrainTrigger | None:
    """Return the first reason to retrain after the forecast, or None if no retrain is due."""
    attempt = forecast_list.attempt
    if not market.histories:
        return None
    if request.should_force_retrain:
        return RetrainTrigger(RetrainReason.REQUESTED)
    if _have_options_changed(forecast_list):
        return RetrainTrigger(RetrainReason.OPTIONS_CHANGED)
    if not is_champion_usable:
        return RetrainTrigger(RetrainReason.CHAMPION_UNUSABLE)
    if attempt is None:
        return RetrainTrigger(RetrainReason.NO_PREVIOUS_ATTEMPT)
    if attempt.broke:
        return RetrainTrigger(RetrainReason.PREVIOUS_ATTEMPT_FAILED)
    if recovered_tickers := sorted(market.histories.keys() & attempt.missing):
        return RetrainTrigger(RetrainReason.TICKERS_RECOVERED, tuple(recovered_tickers))
    if attempt.last_bar == _get_last_bar_date(market):
        return None
    if needs_retrain_for_live_record(forecast_list, recent_record, now):
        return RetrainTrigger(RetrainReason.LIVE_RECORD_ALERT)
    if has_elapsed(timedelta(request.retrain_interval_days), attempt.at, now):
        return RetrainTrigger(RetrainReason.INTERVAL_ELAPSED, interval_days=request.retrain_interval_days)
    return None


def load_retraining_data(
    forecast_list: ForecastList, trigger: RetrainTrigger, source: Source, market: MarketData
) -> MarketData:
    """Return the added tickers of `trigger`, or `market` extended by the list's other members."""
    if not trigger.covers_whole_list:
        return replace(market, histories={ticker: market.histories[ticker] for ticker in trigger.tickers}, failures=[])
    recipe, network = forecast_list.recipe, get_recipe_forecaster(forecast_list.recipe)
    refused_tickers = {failure.ticker for failure in market.failures if isinstance(failure.cause, DiscontinuousBars)}
    other_tickers = sorted(set(forecast_list.members) - market.histories.keys() - refused_tickers)
    other_histories = {
        ticker: history
        for ticker, history in source.load_available_histories(other_tickers, require_current=False).items()
        if len(history.bars) >= get_min_training_bar_count(recipe)
    }
    if network.uses_covariates:
        other_data = replace(market, histories=other_histories)
        other_histories = join_covariates(
            other_data, forecast_list.covariates, strict=False, allow_download=False
        ).histories
    failures = [failure for failure in market.failures if failure.ticker not in other_histories]
    return replace(market, histories=market.histories | other_histories, failures=failures)
