"""`nextbar train`, and the training chain that sweep cells, backtest folds and retrains share."""

from dataclasses import replace

from model.errors import UserError
from model.forecasters.forecaster import FittedForecaster
from model.recipe import Recipe
from model.trained_model import TrainedModel
from model.training.curriculum import Epoch
from tasks.artifacts import log_artifacts
from tasks.download import download_bars
from tasks.evaluation import evaluate_model
from tasks.experiments.cancellation import train_in_background
from tasks.experiments.job import TrainingJob
from tasks.experiments.planning import create_training_jobs, select_covariates, validate_horizons
from tasks.experiments.run_logging import ROWS_DIGEST_TAG
from tasks.experiments.run_names import format_covariate_labels
from tasks.experiments.training_result import TrainingResult, build_evaluated_artifact, concatenate_forecast_rows
from tasks.experiments.training_session import reserve_device, start_or_resume_training
from tasks.features import compute_returns
from tasks.metrics import log_metrics
from tasks.records.failures import JobFailure, detach_error
from tasks.registration import register_model
from tasks.reporting.results import ScoredRuns
from tasks.servers.task_options import hide_dependencies
from tasks.sources.factory import create_source
from tasks.sources.market_coverage import build_data_result
from tasks.sources.names import DEFAULT_SOURCE
from tasks.storage.digest import compute_rows_digest
from tasks.tracking.client import DEFAULT_EXPERIMENT_NAME
from tasks.tracking.runs import Run
from tasks.training import train_ablation, train_plugin, train_stage
from tasks.windows import build_sliding_windows

from .arguments import EarningsArgument, InputsArgument, SourceName, TableArgument
from .command import Result, build_result, command


@command
def train(
    tickers: list[str] | None = None,
    source: SourceName = DEFAULT_SOURCE,
    recipe: Recipe = Recipe(),
    horizon: list[int] | None = None,
    earnings: EarningsArgument = None,
    inputs: InputsArgument = None,
    experiment: str = DEFAULT_EXPERIMENT_NAME,
    market: TableArgument | None = None,
) -> Result:
    """Train on checked bars, score the test period against the baselines, and register the model in MLflow.

    Args:
        tickers: Symbols such as GOOG. By default GOOG, the sample's ^IXIC, or all in a file.
        source: yahoo, sample, or the path of a file or directory.
        horizon: The lengths of the bars to test on, from 1 to 63 sessions. By default 1.
        earnings: The path of a file of earnings dates. From Yahoo they are fetched.
        inputs: Exogenous series: paths of files, or Yahoo symbols.
        experiment: The MLflow experiment.
        market: The path of a directory or file with SPY and ^VIX, or yahoo. By default the source's. Empty for none.
    """
    horizons, covariates = validate_horizons(horizon, recipe), select_covariates([recipe], earnings, inputs, market)
    market_data = download_bars(create_source(source), tickers, covariates, [recipe])
    jobs, failures = create_training_jobs(market_data, "train", [recipe], horizons)  # each with its train/test split
    scored_runs, tables, labels = [], [], format_covariate_labels(earnings, inputs, market)
    for job in jobs:
        title = f"{job.label} {recipe.label}"
        try:
            with job.open_run(f"train {title}", experiment=experiment, labels=labels) as run:
                result = train_and_evaluate(job, title, run, upstream=market_data)
                rows, artifact = concatenate_forecast_rows(result.evaluations), build_evaluated_artifact(job, result)
                run.log_metrics_and_tags(tags={ROWS_DIGEST_TAG: compute_rows_digest(rows)})
                tags = {"verdict": result.scorecard.verdict}
                version = register_model(
                    artifact, job.model_name, run, tags, job.model_tags, wait_for=result.scored_runs
                )
        except UserError as error:
            failures.append(JobFailure(job.label, detach_error(error)))
            continue
        uri = f"models:/{job.model_name}/{version}"
        scored_runs += [
            replace(scored_run, model=uri, trained=TrainedModel(artifact)) for scored_run in result.scored_runs
        ]
        tables.append(rows)
    record = ScoredRuns(scored_runs, build_data_result(market_data, [job.split for job in jobs]))
    return build_result(record, tables, failures)


def train_network(
    job: TrainingJob, run: Run, includes_ablation: bool, metric_prefix: str = "", upstream: object = None
) -> tuple[FittedForecaster, FittedForecaster | None, list[Epoch]]:
    """Return the network of `job` after all curriculum stages, its ablation if `includes_ablation`, and its epochs.

    A plug-in has no epochs. `upstream` is the task result that `job` was made from, which links the two in Prefect's
    graph.
    """
    if job.recipe.is_plugin:
        return train_plugin(job, run, metric_prefix, wait_for=[upstream]), None, []
    training_data = compute_returns(job, wait_for=[upstream])
    with (
        train_in_background(lambda: train_ablation(job, training_data) if includes_ablation else None) as ablation,
        reserve_device(job),
    ):
        stage_windows = build_sliding_windows(training_data, job.recipe)
        with start_or_resume_training(job, training_data, stage_windows[-1], run) as (trainer, progress_bar):
            # One stage per window length (2, 4, ... 256). In Prefect's graph, each follows only the previous one.
            for windows in [stage_windows[0], *map(hide_dependencies, stage_windows[1:])]:
                trainer, network = train_stage(windows, trainer, job, run, progress_bar, metric_prefix)
    return network, ablation.result(), trainer.history


def train_and_evaluate(job: TrainingJob, title: str, run: Run, upstream: object = None) -> TrainingResult:
    """Train the network of `job`, score it on the test period, and log both to `run`. `title` names its scorecard."""
    network, ablation, epochs = train_network(job, run, bool(job.forecaster.ablation), upstream=upstream)
    evaluations = evaluate_model(network, ablation, job)
    scorecards = log_metrics(evaluations, job, title, run, epochs)
    scored_runs = log_artifacts(scorecards, evaluations, job, run, epochs)
    return TrainingResult(network, ablation, epochs, evaluations, scorecards, scored_runs)
