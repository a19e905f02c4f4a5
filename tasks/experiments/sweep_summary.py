"""A sweep's cell names, result table and best cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

from model.forecasters.paper import get_published_rmse
from model.recipe import RecipeDefaults, list_varying_options

from ..reporting.results import SweepResult
from ..tracking.runs import Run
from .child_runs import ChildResult
from .job import TrainingJob

ALWAYS_SHOWN_OPTIONS = ["layers", "hidden", "seed"]
SCORE_COLUMNS = ["validation_loss", "rmse", "paper_rmse", "pinball", "best_baseline", "gain", "p_value", "seconds"]

JobsByName = Mapping[str, TrainingJob]
ResultsByName = Mapping[str, ChildResult]
TestedCells = Mapping[str, tuple[TrainingJob, ChildResult]]  # the test of each cell that was best on validation


def list_distinguishing_options(jobs: Collection[TrainingJob]) -> list[str]:
    """Return the options that differ between `jobs`, except those always shown or that only follow the recipe."""
    recipes = [job.recipe for job in jobs]
    varying_within_a_recipe = {
        option
        for recipe_name in {recipe.recipe for recipe in recipes}
        for option in list_varying_options([recipe for recipe in recipes if recipe.recipe == recipe_name])
    }
    implied_options = {field.name for field in fields(RecipeDefaults)} - varying_within_a_recipe
    return [
        option for option in list_varying_options(recipes) if option not in {*ALWAYS_SHOWN_OPTIONS, *implied_options}
    ]


def build_jobs_by_cell_name(jobs: Sequence[TrainingJob]) -> dict[str, TrainingJob]:
    options = ["seed", *list_distinguishing_options(jobs)]
    return {job.network_label + job.recipe.format_options(options): job for job in jobs}


def _get_common_metric(results: ResultsByName) -> str:
    return "pinball" if all(result.scorecard.loss == "pinball" for result in results.values()) else "rmse"


def _get_validation_losses(results: ResultsByName, has_validation_period: bool) -> dict[str, float]:
    """Return each cell's score on the validation period, or without one, its best early-stopping loss."""
    metric, losses = _get_common_metric(results), {}
    for name, result in results.items():
        scorecard = result.scorecard
        if has_validation_period:
            losses[name] = scorecard.models[scorecard.candidate][metric]
        elif epoch_losses := [epoch.validation for epoch in result.epochs if epoch.validation is not None]:
            losses[name] = min(epoch_losses) ** (0.5 if scorecard.loss == "squared" else 1)
    return losses


def select_best_cells(jobs: JobsByName, results: ResultsByName, has_validation_period: bool) -> list[str]:
    """Return the best cell of each ticker or pool whose validation losses are comparable. Test scores are not used."""
    losses, best_names = _get_validation_losses(results, has_validation_period), []
    for label in dict.fromkeys(jobs[name].label for name in results):
        names = [name for name in results if jobs[name].label == label]
        criteria = {
            jobs[name].split.test if has_validation_period else (jobs[name].split, results[name].scorecard.loss)
            for name in names
        }
        if len(criteria) == 1 and losses.keys() >= set(names):
            best_names.append(min(names, key=losses.__getitem__))
    return best_names


def _build_baseline_rows(jobs: JobsByName, results: ResultsByName, period_name: str) -> list[dict[str, Any]]:
    """Return the baselines' scores, with a row for each ticker or pool, fitting period and scoring period."""
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    metric = _get_common_metric(results)
    for name, result in results.items():
        job, scorecard = jobs[name], result.scorecard
        key_columns = {"ticker": job.label, "train": str(job.split.fit_period), period_name: str(job.split.test)}
        row = rows.setdefault(tuple(key_columns.values()), key_columns)
        for model_name, metrics in scorecard.models.items():
            if model_name != scorecard.candidate and metric in metrics:  # the ablation differs between cells
                row[model_name] = min(metrics[metric], row.get(model_name, metrics[metric]))
    return list(rows.values())


def _build_test_columns(job: TrainingJob, result: ChildResult) -> dict[str, Any]:
    scorecard, periods = result.scorecard, job.split.format_periods()
    return {
        **periods,
        **scorecard.models[scorecard.candidate],
        "paper_rmse": get_published_rmse(job.recipe, job.tickers, periods),
        "best_baseline": scorecard.best_baseline,
        "gain": scorecard.gain,
        "p_value": scorecard.p_value,
    }


def _build_cell_rows(
    jobs: JobsByName, results: ResultsByName, tested_cells: TestedCells | None
) -> list[dict[str, Any]]:
    validation_losses, rows = _get_validation_losses(results, tested_cells is not None), []
    for name, result in results.items():
        job = jobs[name]
        row = {
            "ticker": job.label,
            "tickers_scored": result.scorecard.ticker_count,
            **job.recipe.dump_used_options(),
            "validation_loss": validation_losses.get(name),
            "final_loss": result.epochs[-1].loss if result.epochs else None,
            "seconds": sum(epoch.seconds for epoch in result.epochs) if result.epochs else None,
            "run_id": result.run.id,
        }
        if tested_cells is None:
            row |= _build_test_columns(job, result)
        else:
            untested_columns = {"train": str(job.split.train), "test": None}
            row |= _build_test_columns(*tested_cells[name]) if name in tested_cells else untested_columns
            row["validation"] = str(job.split.test)
        rows.append(row)
    return rows


def summarize_sweep(
    jobs: JobsByName, results: ResultsByName, tested_cells: TestedCells | None, run: Run
) -> SweepResult:
    """Return the sweep's record. With `tested_cells`, `results` are from a validation period."""
    has_validation_period = tested_cells is not None
    period_name = "validation" if has_validation_period else "test"
    pool_columns = ["tickers_scored"] if any(len(job.tickers) > 1 for job in jobs.values()) else []
    options = list_distinguishing_options(jobs.values())
    return SweepResult(
        cells=_build_cell_rows(jobs, results, tested_cells),
        columns=["ticker", *pool_columns, *ALWAYS_SHOWN_OPTIONS, *options, *SCORE_COLUMNS],
        baselines=_build_baseline_rows(jobs, results, period_name),
        measure=_get_common_metric(results),
        period=period_name,
        best_on_validation=", ".join(select_best_cells(jobs, results, has_validation_period)) or None,
        run_id=run.id,
        url=run.url,
    )


def aggregate_over_seeds(sweep: SweepResult, options: list[str]) -> pd.DataFrame:
    """Return the median, minimum and maximum score over seeds, for each ticker, size and value of `options`."""
    cells, score_column = pd.DataFrame(sweep.cells), sweep.measure
    if sweep.period == "validation":
        cells, score_column = cells.assign(paper_rmse=None), "validation_loss"
    cells[["layers", "hidden"]] = cells[["layers", "hidden"]].fillna(0).astype(int)  # a plug-in has no LSTM
    groups = cells.groupby(["ticker", *options, "layers", "hidden"], dropna=False, sort=False)
    statistics = groups[score_column].agg(seeds="size", median="median", lowest="min", highest="max")
    return statistics.join(groups["paper_rmse"].first()).reset_index()
