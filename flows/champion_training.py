"""Training a list's champion: evaluate on the latest year, refit on all days, register, verify and promote."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date

from model.data.bars import list_sessions
from model.evaluation import periods
from model.evaluation.periods import Period, Split
from model.evaluation.scorecard import get_model_title
from model.forecasters.artifact import ANY_TICKER, ForecastersByTicker, ModelArtifact
from model.forecasters.forecaster import FittedForecaster
from model.forecasters.registry import get_baselines, get_recipe_forecaster, get_serving_name
from model.recipe import Recipe
from tasks.experiments.job import TrainingJob
from tasks.experiments.planning import create_job, partition_by_model
from tasks.experiments.training_result import build_evaluated_artifact, build_model_artifact, fit_baseline
from tasks.forecasting.lists import get_ledger_horizons
from tasks.registration import promote_model, register_model
from tasks.reporting.progress import log_progress
from tasks.sources.market_data import MarketData
from tasks.tracking.runs import Run
from tasks.training import train_ablation

from .train import train_and_evaluate, train_network


@dataclass(frozen=True)
class ModelSelection:
    """The forecasters that will serve one ticker or pool."""

    serving: ForecastersByTicker
    baseline: ForecastersByTicker
    reason: str  # stored as a tag of the model version
    run: Run


def train_champion(
    model_name: str, market: MarketData, recipe: Recipe, base_artifact: ModelArtifact | None, upstream: MarketData
) -> None:
    """Promote a model for `market` under `model_name`. Other tickers of `base_artifact` keep their forecasters."""
    selections = []
    with ExitStack() as run_stack:
        for partition in partition_by_model(market, recipe):
            run_stack.close()  # only the last run stays open, because the model is logged to it
            selections.append(run_stack.enter_context(_select_model(model_name, partition, recipe, upstream)))
        version, artifact = _register_selections(model_name, market, recipe, selections, base_artifact)
    promote_model(version, model_name, artifact, market.bars_by_ticker)


def promote_fallback(model_name: str, market: MarketData, recipe: Recipe, base_artifact: ModelArtifact | None) -> None:
    with _open_untrained_run(market, recipe) as run:
        selection = _select_untrained_model(market, recipe, "The retrain failed.", run, allow_pretrained=False)
        version, artifact = _register_selections(model_name, market, recipe, [selection], base_artifact)
    promote_model(version, model_name, artifact, market.bars_by_ticker)


@contextmanager
def _select_model(
    model_name: str, market: MarketData, recipe: Recipe, upstream: MarketData
) -> Iterator[ModelSelection]:
    """Yield the selection for `market` while its MLflow run is open."""
    try:
        job = create_job(market, "forecast", recipe, periods.create_latest_year_split(market.bars_by_ticker, recipe))
    except periods.InsufficientTrainingDataError:
        job = None
    if job and job.split.test:
        with job.open_run(f"retrain {job.label} {job.split.test.end}") as run:
            yield _select_trained_model(model_name, market, job, run, upstream)
    else:
        reason = f"There is too little history to train {get_recipe_forecaster(recipe).title} and judge it on a year."
        with _open_untrained_run(market, recipe) as run:
            yield _select_untrained_model(market, recipe, reason, run, allow_pretrained=True)


def _select_trained_model(
    model_name: str, market: MarketData, job: TrainingJob, run: Run, upstream: MarketData
) -> ModelSelection:
    """Return the refitted forecaster, unless it is significantly worse than the best baseline on the latest year.

    A plug-in is also rejected if it is implausibly good. It may read later prices from outside its bars.
    """
    result = train_and_evaluate(job, f"retrain {job.label}", run, upstream)
    recipe, scorecard = job.recipe, result.scorecard
    if scorecard.is_significantly_worse or scorecard.is_implausible:
        artifact, tags = build_evaluated_artifact(job, result), {"decision": "rejected", "reason": scorecard.verdict}
        version = register_model(artifact, model_name, run, tags, artifact_path="rejected_model")
        log_progress(f"Version {version} is rejected. {scorecard.verdict}")
        ranked_names = sorted(scorecard.baseline_names, key=scorecard.get_loss)
        return _select_baseline(market, recipe, ranked_names, scorecard.verdict, run)
    refit_job = create_job(
        market, "forecast", recipe, periods.create_split(market.bars_by_ticker, recipe, Period(), None)
    )
    needs_ablation = scorecard.best_baseline not in get_baselines()
    network, ablation, _ = train_network(refit_job, run, needs_ablation, "refit.", upstream=result.scorecards)
    serving = {ANY_TICKER if job.forecaster.is_pooled else job.tickers[0]: network}
    baseline = {ANY_TICKER: ablation} if ablation else _train_baseline(refit_job, scorecard.best_baseline)
    return ModelSelection(serving, baseline, scorecard.verdict, run)


def _open_untrained_run(market: MarketData, recipe: Recipe) -> AbstractContextManager[Run]:
    job = _create_all_days_job(market, recipe)
    return job.open_run(f"untrained {job.label}")


def _select_untrained_model(
    market: MarketData, recipe: Recipe, reason: str, run: Run, allow_pretrained: bool
) -> ModelSelection:
    """Return the pretrained weights if `allow_pretrained` and `recipe` can use them, or else the fallback baseline."""
    job, network = _create_all_days_job(market, recipe), get_recipe_forecaster(recipe)
    if allow_pretrained and job.uses_pretrained_weights and network.ablation:
        serving, baseline = (
            {ANY_TICKER: FittedForecaster(forecaster, forecaster.load_pretrained_weights(recipe, date.max) or {})}
            for forecaster in (network, network.ablation)
        )
        reason = f"{reason} The weights that ship with nextbar serve as they are."
        return ModelSelection(serving, baseline, reason, run)
    other_names = (name for name in get_baselines(network.loss) if name != network.fallback_name)
    return _select_baseline(market, recipe, [network.fallback_name, *other_names], reason, run)


def _select_baseline(
    market: MarketData, recipe: Recipe, ranked_names: list[str], reason: str, run: Run
) -> ModelSelection:
    """Return the first baseline of `ranked_names` to serve, with online calibration, and the next as reference."""
    serving_name = get_serving_name(ranked_names[0])
    reference_name = next(name for name in ranked_names[1:] if name != serving_name)
    serving, baseline = (
        _train_baseline(_create_all_days_job(market, recipe), name) for name in (serving_name, reference_name)
    )
    if not serving:  # no ticker has enough bars to fit it, so this raises
        get_baselines()[serving_name].check_bar_count(max(map(len, market.bars_by_ticker.values())))
    candidate_title = recipe.recipe if recipe.is_plugin else "an LSTM"
    reason = f"{reason} Until {candidate_title} passes, {get_model_title(serving_name)} serves."
    return ModelSelection(serving, baseline, reason, run)


def _create_all_days_job(market: MarketData, recipe: Recipe) -> TrainingJob:
    first_day, last_day = list_sessions(market.bars_by_ticker)[[0, -1]].date
    return create_job(market, "baseline", recipe, Split(Period(first_day, last_day)))


def _train_baseline(job: TrainingJob, name: str) -> ForecastersByTicker:
    if name in get_baselines():
        return fit_baseline(job, name, get_ledger_horizons(job.forecaster))
    return {ANY_TICKER: train_ablation(job)}


def _register_selections(
    model_name: str,
    market: MarketData,
    recipe: Recipe,
    selections: list[ModelSelection],
    base_artifact: ModelArtifact | None,
) -> tuple[int, ModelArtifact]:
    """Log one model of all `selections` to the run of the last, and return its version and artifact."""
    serving, baseline = (dict(base_artifact.serving), dict(base_artifact.baseline)) if base_artifact else ({}, {})
    for selection in selections:
        serving |= selection.serving
        baseline |= selection.baseline
    reason = selections[0].reason
    if len(serving) > 1 and not get_recipe_forecaster(recipe).is_pooled:
        reason = " ".join(f"{next(iter(selection.baseline))}: {selection.reason}" for selection in selections)
    artifact = build_model_artifact(_create_all_days_job(market, recipe), serving, baseline)
    if base_artifact:
        metadata = artifact.metadata | {"tickers": sorted({*artifact.metadata["tickers"], *serving})}
        artifact = replace(artifact, metadata=metadata, history={**base_artifact.history, **artifact.history})
    version = register_model(artifact, model_name, selections[-1].run, {"decision": "not proven", "reason": reason})
    return version, artifact
