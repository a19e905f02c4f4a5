"""Pipeline step: log the forecasts, plots and HTML reports to MLflow."""

from collections.abc import Sequence
from typing import Any

from model.evaluation.periods import Split
from model.evaluation.scorecard import compute_daily_losses
from model.evaluation.significance import compute_model_confidence_set
from model.forecasters.paper import get_published_rmse
from model.training.curriculum import Epoch

from .experiments.child_runs import FORECASTS_FILE_NAME, write_child_files
from .experiments.job import TrainingJob
from .experiments.run_logging import log_report
from .experiments.training_result import EvaluationsByHorizon, ScorecardsByHorizon, concatenate_forecast_rows
from .reporting.results import ScoredRun
from .servers.task_options import task
from .tracking.runs import Run


@task
def log_artifacts(
    scorecards: ScorecardsByHorizon,
    evaluations: EvaluationsByHorizon,
    job: TrainingJob,
    run: Run,
    epochs: Sequence[Epoch] = (),
    folds: Sequence[Split] = (),
) -> list[ScoredRun]:
    """Log the forecasts of one training with `epochs`, or of a backtest with `folds`. Return each horizon's report.

    A child run gets no report. It gets the files from which its parent builds one.
    """
    with run.upload_artifacts() as directory:
        concatenate_forecast_rows(evaluations).to_parquet(directory / FORECASTS_FILE_NAME, index=False)
        if run.is_child:
            write_child_files(directory, evaluations, epochs)
    if run.is_child:
        return []
    scored_runs = []
    for horizon, scorecard in scorecards.items():
        evaluation = evaluations[horizon]
        fields: dict[str, Any] = {"recipe": job.recipe, "split": job.split, "folds": list(folds)}
        if folds:
            losses = compute_daily_losses(evaluation.loss_table, scorecard.loss)
            model_names = [scorecard.candidate, *scorecard.baseline_names]
            fields["confidence_set"] = compute_model_confidence_set(losses[model_names], horizon)
        else:
            fields["uses_pretrained_weights"] = job.uses_pretrained_weights
            fields["published_rmse"] = get_published_rmse(job.recipe, job.tickers, job.split.format_periods())
        scored_runs.append(log_report(evaluation, scorecard, run, job.bars_by_ticker, job.provenance, epochs, **fields))
    return scored_runs
