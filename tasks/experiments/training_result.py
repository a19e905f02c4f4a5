"""The result of the training chain, and the model artifacts that are built from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from model.data.earnings import EARNINGS_AFTER_CLOSE
from model.evaluation.holdout import Evaluation
from model.evaluation.periods import select_trainable_bars
from model.evaluation.scorecard import Scorecard
from model.forecasters.artifact import ANY_TICKER, ForecastersByTicker, ModelArtifact, build_artifact
from model.forecasters.forecaster import MIN_FIT_BAR_COUNT, FittedForecaster
from model.forecasters.registry import get_baselines
from model.training.curriculum import Epoch

from ..reporting.results import ScoredRun
from .job import TrainingJob

EvaluationsByHorizon = dict[int, Evaluation]
ScorecardsByHorizon = dict[int, Scorecard]


@dataclass(frozen=True)
class TrainingResult:
    network: FittedForecaster
    ablation: FittedForecaster | None
    epochs: list[Epoch]
    evaluations: EvaluationsByHorizon
    scorecards: ScorecardsByHorizon
    scored_runs: list[ScoredRun]  # one for each horizon; empty for a sweep cell or a backtest fold

    @property
    def scorecard(self) -> Scorecard:
        """The scorecard of the shortest horizon."""
        return self.scorecards[min(self.scorecards)]


def concatenate_forecast_rows(evaluations: EvaluationsByHorizon) -> pd.DataFrame:
    return pd.concat([evaluation.rows for evaluation in evaluations.values()], ignore_index=True)


def fit_baseline(job: TrainingJob, name: str, horizons: Sequence[int]) -> ForecastersByTicker:
    """Return the baseline `name` for each ticker, fitted on the training and validation periods of `job`."""
    baseline = get_baselines()[name]
    training_bars = select_trainable_bars(job.bars_by_ticker, job.split.fit_period, MIN_FIT_BAR_COUNT)
    return {ticker: baseline.fit_horizons(bars, horizons) for ticker, bars in training_bars.items()}


def build_model_artifact(
    job: TrainingJob, serving: ForecastersByTicker, baseline: ForecastersByTicker
) -> ModelArtifact:
    metadata = {
        "recipe": job.recipe.model_dump(),
        "tickers": job.tickers,
        "periods": job.split.format_periods(),
        "data_digest": job.data_digest,
    }
    # A request's column `next_report` has no times, so the stored history that it continues has none either.
    bars_by_ticker = {
        ticker: bars.drop(columns=EARNINGS_AFTER_CLOSE, errors="ignore") for ticker, bars in job.bars_by_ticker.items()
    }
    market_inputs = job.provenance.market_inputs
    market_bars = market_inputs.bars_by_ticker if market_inputs else {}
    return build_artifact(serving, baseline, metadata, bars_by_ticker, market_bars)


def build_evaluated_artifact(job: TrainingJob, result: TrainingResult) -> ModelArtifact:
    """Return the artifact of the network in `result`, with the baseline that scored best."""
    baseline_name = result.scorecard.best_baseline
    if result.ablation and result.ablation.label == baseline_name:
        baseline = {ANY_TICKER: result.ablation}
    else:
        baseline = fit_baseline(job, baseline_name, job.horizons)
    return build_model_artifact(job, {ANY_TICKER: result.network}, baseline)
