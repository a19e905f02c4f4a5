"""Training jobs from market data and recipes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from model.data.targets import normalize_horizons
from model.errors import UserError
from model.evaluation import periods
from model.evaluation.periods import Period, Split
from model.forecasters.registry import get_recipe_forecaster
from model.recipe import Recipe, list_varying_options, parse_period

from ..records.failures import Failure, JobFailure, detach_error
from ..reporting.formatting import format_tickers_label
from ..sources.covariates import Covariates
from ..sources.market_data import MarketData
from .job import DataProvenance, TrainingJob

SPLIT_OPTIONS = ("recipe", "patience", "train", "test", "window")  # the recipe options that affect the periods


def select_covariates(
    recipes: Sequence[Recipe], earnings: str | None, inputs: list[str] | None, market: str | None = None
) -> Covariates | None:
    """Return the covariates to join to the bars, or None if none of `recipes` uses any."""
    covariates = Covariates.from_arguments(earnings, inputs, market)
    if any(get_recipe_forecaster(recipe).uses_covariates for recipe in recipes):
        return covariates
    if covariates:
        raise UserError(
            "The paper's network reads only the bars. For --earnings, --inputs and --market, use --recipe calibrated."
        )
    return None


def validate_horizons(requested_horizons: Sequence[int] | None, recipe: Recipe) -> tuple[int, ...]:
    """Return `requested_horizons` in ascending order, or (1,) if there are none."""
    horizons = normalize_horizons(requested_horizons or 1)
    if max(horizons) > get_recipe_forecaster(recipe).max_horizon:
        raise UserError(
            f"The {recipe.recipe} recipe forecasts only the next session. "
            f"For --horizon {max(horizons)}, use --recipe calibrated."
        )
    return tuple(horizons)


def partition_by_model(market: MarketData, recipe: Recipe) -> list[MarketData]:
    """Return the data of each model to train: all of `market` for a pooled `recipe`, or else each ticker's."""
    if get_recipe_forecaster(recipe).is_pooled:
        return [market] if market.histories else []
    return [
        MarketData(market.source_name, market.source_key, {ticker: history})
        for ticker, history in market.histories.items()
    ]


def create_job(
    market: MarketData, command: str, recipe: Recipe, split: Split, horizons: tuple[int, ...] = (1,)
) -> TrainingJob:
    return TrainingJob(command, market.bars_by_ticker, recipe, split, DataProvenance(market), horizons)


def create_training_jobs(
    market: MarketData, command: str, recipes: Sequence[Recipe], horizons: tuple[int, ...] = (1,)
) -> tuple[list[TrainingJob], list[Failure]]:
    """Return a job for each model to train, and the failures of the tickers that get none."""
    jobs: list[TrainingJob] = []
    failures: list[Failure] = list(market.failures)
    varying_options = [option for option in list_varying_options(recipes) if option in SPLIT_OPTIONS]
    for recipe in recipes:
        for partition in partition_by_model(market, recipe):
            try:
                split = periods.choose_split(partition.bars_by_ticker, recipe)
                jobs.append(create_job(partition, command, recipe, split, horizons))
            except UserError as error:
                job_name = format_tickers_label(partition.tickers) + recipe.format_options(varying_options)
                failures.append(JobFailure(job_name, detach_error(error)))
    return jobs, failures


def create_backtest_jobs(
    market: MarketData, recipe: Recipe, refit_months: int, rolling_years: int | None, horizons: tuple[int, ...]
) -> tuple[TrainingJob, dict[str, TrainingJob]]:
    """Return the job that describes the whole backtest, and the job of each fold by name."""
    splits = periods.create_walk_forward_splits(
        market.bars_by_ticker, recipe, refit_months, rolling_years, max(horizons)
    )
    assert splits[0].test and splits[-1].test
    test_period = Period(splits[0].test.start, splits[-1].test.end)
    command = f"backtest {refit_months} {rolling_years}"
    backtest_job = create_job(market, command, recipe, replace(splits[0], test=test_period), horizons)
    # A multi-session outcome may end in the next fold, so that none is lost at the boundaries.
    jobs = [
        create_job(partition, "backtest", recipe, replace(split, last_outcome_day=test_period.end), horizons)
        for split in splits
        for partition in partition_by_model(market, recipe)
    ]
    # A ticker is in the folds from when it has enough history until its bars end.
    fold_jobs = {
        f"{job.label} {job.split.test}": job
        for job in jobs
        if periods.list_scorable_tickers(job.bars_by_ticker, job.split, recipe)
    }
    if not fold_jobs:
        raise periods.create_no_outcomes_error(test_period)
    return backtest_job, fold_jobs


def create_validation_jobs(jobs: Mapping[str, TrainingJob], validation_period: str) -> dict[str, TrainingJob]:
    """Return `jobs`, each evaluated on `validation_period` and trained on the days before it."""
    period = Period(*parse_period(validation_period))
    return {
        name: replace(job, split=periods.create_validation_split(job.bars_by_ticker, job.recipe, job.split, period))
        for name, job in jobs.items()
    }
