"""`nextbar backtest`"""

from pydantic import PositiveInt

from model.recipe import CALIBRATED, Recipe
from tasks.artifacts import log_artifacts
from tasks.download import download_bars
from tasks.experiments.child_runs import concatenate_folds
from tasks.experiments.planning import create_backtest_jobs, select_covariates, validate_horizons
from tasks.experiments.run_names import format_covariate_labels, format_option_labels
from tasks.experiments.training_result import concatenate_forecast_rows
from tasks.metrics import log_metrics
from tasks.reporting.results import ScoredRuns
from tasks.sources.factory import create_source
from tasks.sources.market_coverage import build_data_result
from tasks.sources.names import DEFAULT_SOURCE
from tasks.tracking.client import DEFAULT_EXPERIMENT_NAME

from .arguments import EarningsArgument, InputsArgument, SourceName, TableArgument
from .child_jobs import run_child_jobs
from .command import Incomplete, Result, build_result, command

DEFAULT_REFIT_MONTHS = 12


@command
def backtest(
    tickers: list[str] | None = None,
    source: SourceName = DEFAULT_SOURCE,
    recipe: Recipe = CALIBRATED,
    refit_months: PositiveInt = DEFAULT_REFIT_MONTHS,
    rolling_years: PositiveInt | None = None,
    cluster: str | None = None,
    horizon: list[int] | None = None,
    earnings: EarningsArgument = None,
    inputs: InputsArgument = None,
    experiment: str = DEFAULT_EXPERIMENT_NAME,
    market: TableArgument | None = None,
) -> Result:
    """Walk forward through the test period, refitting on the past before each fold, against the baselines.

    Args:
        tickers: Symbols such as GOOG. By default GOOG, the sample's ^IXIC, or all in a file.
        source: yahoo, sample, or the path of a file or directory.
        refit_months: The length of a fold.
        rolling_years: Train on only this many years before each fold, and not on all.
        cluster: Train on the Dask scheduler at this address, such as tcp://HOST:8786.
        horizon: The lengths of the bars to test on, from 1 to 63 sessions. By default 1.
        earnings: The path of a file of earnings dates. From Yahoo they are fetched.
        inputs: Exogenous series: paths of files, or Yahoo symbols.
        experiment: The MLflow experiment.
        market: The path of a directory or file with SPY and ^VIX, or yahoo. By default the source's. Empty for none.
    """
    horizons, covariates = validate_horizons(horizon, recipe), select_covariates([recipe], earnings, inputs, market)
    # Without a test period the folds extend to the latest bar, so no cache is sufficient.
    market_data = download_bars(create_source(source), tickers, covariates, [recipe] if recipe.test else [])
    if not market_data.histories:
        raise Incomplete(market_data.failures)
    job, fold_jobs = create_backtest_jobs(market_data, recipe, refit_months, rolling_years, horizons)
    labels = format_option_labels(
        refit_months=None if refit_months == DEFAULT_REFIT_MONTHS else refit_months, rolling_years=rolling_years
    )
    labels += format_covariate_labels(earnings, inputs, market)
    with job.open_run(f"backtest {job.label}", experiment=experiment, labels=labels) as run:
        run.log_metrics_and_tags(tags={"refit_months": refit_months, "rolling_years": rolling_years})
        fold_results, fold_failures = run_child_jobs(fold_jobs, run, cluster)
        if fold_failures:  # a score of only some folds would mislead; the same command reruns just the failed ones
            raise Incomplete([*market_data.failures, *fold_failures])
        evaluations = concatenate_folds(fold_results.values(), horizons)
        scorecards = log_metrics(evaluations, job, f"{job.label} all folds", run, wait_for=list(fold_results.values()))
        scored_runs = log_artifacts(
            scorecards, evaluations, job, run, folds=[fold.split for fold in fold_jobs.values()]
        )
    record = ScoredRuns(scored_runs, build_data_result(market_data, [job.split]))
    return build_result(record, [concatenate_forecast_rows(evaluations)], market_data.failures)
