"""`nextbar sweep`"""

import warnings

import pandas as pd

from model.recipe import Grid, PeriodText
from tasks.download import download_bars
from tasks.experiments.planning import create_training_jobs, create_validation_jobs, select_covariates
from tasks.experiments.run_names import format_covariate_labels, format_grid_labels, format_option_labels, join_labels
from tasks.experiments.sweep_summary import build_jobs_by_cell_name, select_best_cells
from tasks.reporting.formatting import format_tickers_label
from tasks.sources.factory import create_source
from tasks.sources.market_coverage import find_incomplete_market_inputs
from tasks.sources.names import DEFAULT_SOURCE
from tasks.storage.digest import compute_digest
from tasks.sweep_report import log_sweep_report
from tasks.tracking.client import DEFAULT_EXPERIMENT_NAME
from tasks.tracking.runs import open_run

from .arguments import EarningsArgument, InputsArgument, SourceName, TableArgument
from .child_jobs import run_child_jobs
from .command import Incomplete, Result, build_result, command

TEST_RUN_NAME_SUFFIX = " tested"  # for the run that evaluates a best cell on the test period

# Prefect validates arguments with a pydantic model. The parameter `validate` shadows its method, which is harmless.
warnings.filterwarnings("ignore", 'Field name "validate"')


@command
def sweep(
    tickers: list[str] | None = None,
    source: SourceName = DEFAULT_SOURCE,
    lists: Grid = Grid(),
    cluster: str | None = None,
    validate: PeriodText | None = None,
    earnings: EarningsArgument = None,
    inputs: InputsArgument = None,
    experiment: str = DEFAULT_EXPERIMENT_NAME,
    market: TableArgument | None = None,
) -> Result:
    """Train every combination of the listed options, each as a child run. With no lists, the paper's Table 1.

    Args:
        tickers: Symbols such as GOOG. By default GOOG, the sample's ^IXIC, or all in a file.
        source: yahoo, sample, or the path of a file or directory.
        cluster: Train on the Dask scheduler at this address, such as tcp://HOST:8786.
        validate: Rank the cells on this period, as START:END, and test only the best.
        earnings: The path of a file of earnings dates. From Yahoo they are fetched.
        inputs: Exogenous series: paths of files, or Yahoo symbols.
        experiment: The MLflow experiment.
        market: The path of a directory or file with SPY and ^VIX, or yahoo. By default the source's. Empty for none.
    """
    recipes = lists.build_recipes()
    covariates = select_covariates(recipes, earnings, inputs, market)
    market_data = download_bars(create_source(source), tickers, covariates, recipes)
    jobs, failures = create_training_jobs(market_data, "sweep", recipes)
    if not (test_jobs := build_jobs_by_cell_name(jobs)):
        raise Incomplete(failures)
    cell_jobs = create_validation_jobs(test_jobs, validate) if validate else test_jobs
    splits = [job.split for job in jobs if job.forecaster.uses_covariates]
    market_notice = find_incomplete_market_inputs(market_data.market_inputs, market_data.bars_by_ticker, splits)
    key, parameters = (
        compute_digest(*(job.key for job in jobs), validate),
        {"source": market_data.source_name, "cells": len(test_jobs)},
    )
    run_name = join_labels(
        f"sweep {format_tickers_label(market_data.tickers)}",
        *format_grid_labels(lists),
        *format_option_labels(validate=validate),
        *format_covariate_labels(earnings, inputs, market),
    )
    with open_run(run_name, key, parameters, experiment=experiment) as run:
        run.log_data_checks(market_data.build_data_checks(), market_data.failures)
        results, cell_failures = run_child_jobs(cell_jobs, run, cluster)
        if not results:
            raise Incomplete([*failures, *cell_failures])
        tested_cells = None
        if validate:
            # With failed cells, none is tested: a rerun could select another, and use the test period twice.
            best_names = [] if cell_failures else select_best_cells(cell_jobs, results, has_validation_period=True)
            best_jobs = {name + TEST_RUN_NAME_SUFFIX: test_jobs[name] for name in best_names}
            test_results, test_failures = run_child_jobs(best_jobs, run, cluster)
            tested_cells = {
                name.removesuffix(TEST_RUN_NAME_SUFFIX): (best_jobs[name], result)
                for name, result in test_results.items()
            }
            cell_failures += test_failures
        record = log_sweep_report(results, cell_jobs, tested_cells, market_notice, [*failures, *cell_failures], run)
        tables = [pd.DataFrame(record.cells)]
        if cell_failures:  # this raises inside the run, so the same command reruns just the failed cells
            build_result(record, tables, [*failures, *cell_failures])
    return build_result(record, tables, failures)
