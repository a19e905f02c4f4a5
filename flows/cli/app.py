"""The commands and their help."""

import gc
import io
import sys
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated
lazy from importlib.metadata import version

from cyclopts import App, Parameter

from model.errors import UserError
from model.recipe import DEFAULT_RETRAIN_INTERVAL_DAYS, Grid, Recipe, RecipeChanges
from tasks.forecasting import lists
from tasks.sources.names import normalize_source_name, parse_tickers
from tasks.storage.environment import configure_process_environment
from tasks.storage.settings import expand_user, get_settings
lazy from tasks.reporting.status import HomeStatus, SchedulerStatus

from . import errors
from .list_commands import list_app
from .notify_command import notify
from .odds_command import odds
from .options import (
    POSITIVE_NUMBER,
    RECIPE_GROUP,
    STORED_RECIPE_GROUP,
    BacktestRecipe,
    ClusterAddress,
    CovariateOptions,
    ExperimentName,
    Flag,
    Horizon,
    JsonFlag,
    ListName,
    ListRecipe,
    ListTicker,
    OutputOptions,
    ReportPath,
    SourceOptions,
    Ticker,
    parse_horizons,
    parse_split_ratios,
)
from .running import (
    change_working_directory,
    import_without_gc,
    prepare_source,
    resolve_output_path,
    run_flow,
    write_rows,
)
lazy from ..scheduler.up import run_scheduler
lazy from . import terminal

app = App(
    name="nextbar",
    help="Forecast tomorrow's daily stock bar with an LSTM, and see how far the forecast can be trusted.",
    version=lambda: version("nextbar"),
    default_parameter=Parameter(negative=()),
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
)

ListPositions = Annotated[
    str | None,
    Parameter(help="A file of holdings, to forecast them and record their risk. The list remembers it, until ''."),
]


def _resolve_positions_path(raw_path: str | None) -> str | None:
    """Return `raw_path` as an absolute path. An empty string, which clears a list's stored path, is preserved."""
    return raw_path and str(expand_user(raw_path).resolve())


@app.command(sort_key=1)
def forecast(
    *tickers: ListTicker,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    positions: ListPositions = None,
    name: ListName = None,
    horizon: Horizon = "1",
    detail: Flag = False,
    report: ReportPath = None,
    recipe: Annotated[RecipeChanges, STORED_RECIPE_GROUP] = RecipeChanges(),
    model: str | None = None,
    retrain_days: Annotated[int, POSITIVE_NUMBER] = DEFAULT_RETRAIN_INTERVAL_DAYS,
    retrain: Flag = False,
    release: Flag = False,
    replace_history: Flag = False,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Forecast the next session, week and month. It refreshes the bars, scores earlier forecasts and retrains when due.

    Args:
        detail: Show the open, high, low and close of each ticker.
        model: Use this version, such as models:/NAME/3, and leave the ledger alone.
        retrain_days: Days from one retrain attempt to the next.
        retrain: Retrain now.
        release: Let retrains replace a champion that you chose by hand.
        replace_history: Accept bars that differ from those of the list's earlier forecasts.
    """
    model = str(Path(model).resolve()) if model and Path(model).is_dir() else model
    arguments = {
        "tickers": list(tickers),
        "recipe": recipe,
        "name": name,
        "horizon": parse_horizons(horizon),
        **covariates.resolve_paths(),
        "positions": _resolve_positions_path(positions),
        "model": model,
        "retrain_days": retrain_days,
        "retrain": retrain,
        "release": release,
        "replace_history": replace_history,
    }
    run_flow(
        "forecast",
        source_options,
        output,
        lambda record: terminal.show_daily_report(record, detail),
        report,
        **arguments,
    )


app.command(odds, sort_key=2, usage="Usage: nextbar odds TICKER... [OPTIONS]")


@app.command(sort_key=2.5)
def risk(
    positions: Path,
    /,
    *,
    horizon: Annotated[str, Parameter(help="The periods in sessions, from 1 to 63.")] = "1,5,20",
    currency: str | None = None,
    test: str | None = None,
    name: ListName = None,
    recipe: ListRecipe = None,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    report: ReportPath = None,
    experiment: ExperimentName = "nextbar",
    output: OutputOptions = OutputOptions(),
) -> None:
    """Say how much a portfolio can lose in a day, a week and a month, and which positions cause it.

    Args:
        positions: A broker's export of holdings, or a table of ticker and either quantity or value.
        currency: The currency of the result, such as EUR. By default the positions' or the account's.
        test: Score the risk on this past period, as in 2019:2023, by a model that is trained on the days before it.
    """
    arguments = {
        "positions": normalize_source_name(positions),
        "horizon": parse_horizons(horizon),
        "currency": currency,
        "test": test,
        "name": name,
        "recipe": recipe,
        "experiment": experiment,
        **covariates.resolve_paths(),
    }
    run_flow(
        "risk",
        source_options,
        output,
        lambda record: terminal.show_document(record.build_document(terminal.MAX_POSITION_ROWS), record.page_path),
        report,
        **arguments,
    )


@app.command(sort_key=3)
def history(
    *tickers: Annotated[str, Parameter(name="TICKER", help="Symbols. By default all.")],
    since: date | None = None,
    misses: Flag = False,
    horizon: str | None = None,
    source: str | None = None,
    name: str | None = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Show past forecasts beside their outcomes.

    Args:
        since: Only sessions from this day on, as in 2024-01-31.
        misses: Only outcomes that lay outside their 90% range, of all four fields.
        horizon: Only bars of this many sessions: 1, 5 or 20.
        source: Only the lists of this source.
        name: Only the list of this name.
    """
    output_path = resolve_output_path(output.out)
    requested_tickers = parse_tickers(tickers)
    history_module = import_without_gc("tasks.forecasting.history")
    read_rows = partial(
        history_module.read_past_forecasts,
        requested_tickers,
        name,
        source and normalize_source_name(source),
        since,
        parse_horizons(horizon) if horizon else [],
    )
    # The terminal's table has only the closes, unless it lists misses. --out and --json have every field.
    shows_only_closes = not misses and not output.json
    all_rows = read_rows(fields=["close"]) if shows_only_closes else read_rows()
    rows = history_module.select_misses(all_rows) if misses else all_rows
    if output_path:
        write_rows(read_rows() if shows_only_closes else rows, output_path)
    terminal.show_json({"forecasts": rows.to_dict("records")}) if output.json else terminal.show_history(
        rows, all_rows, requested_tickers
    )


app.command(list_app)
app.command(notify, sort_key=5.5)


@app.command(sort_key=4)
def status(*, json: JsonFlag = False) -> None:
    """Show the lists, their champions and live records, the last runs and stale tickers."""
    home_status: HomeStatus = import_without_gc("flows.cli.status").read_status()
    terminal.show_json(home_status.as_dict()) if json else terminal.show_status(home_status)
    if home_status.error_messages:
        raise UserError("\n".join(home_status.error_messages))


@app.command(sort_key=5)
def up(
    *tickers: ListTicker,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    positions: ListPositions = None,
    name: list[str] | None = None,
    recipe: Annotated[RecipeChanges, STORED_RECIPE_GROUP] = RecipeChanges(),
    cron: str | None = None,
    json: JsonFlag = False,
) -> None:
    """Start the Prefect server, the MLflow server and the daily forecast. It remembers its lists and options.

    Tickers that you give become the list's members, and its other members leave.

    Args:
        name: The list to schedule. It can be repeated. Without one, a list is known by its source and recipe.
        cron: When to run, in each exchange's time zone. The default, which '' restores, is an hour after the close.
    """
    source = prepare_source(source_options) or ""
    list_changes = lists.ListChanges(
        source, recipe.get_changed_options(), **covariates.resolve_paths(), positions=_resolve_positions_path(positions)
    )
    change_working_directory()

    def show_status(scheduler_status: SchedulerStatus) -> None:
        terminal.show_json(scheduler_status.as_dict()) if json else terminal.show_scheduler_status(scheduler_status)

    run_scheduler(parse_tickers(tickers), name, list_changes, cron, show_status)
    print("Stopped the schedule and its servers.", file=sys.stderr)


@app.command(sort_key=6)
def data(
    *tickers: Ticker,
    source_options: SourceOptions = SourceOptions(),
    refresh: Flag = False,
    accept: list[date] | None = None,
    split: list[str] | None = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Download or import daily bars, check them and cache them as Parquet.

    Args:
        refresh: Download again, ignoring the cache.
        accept: A doubtful day on which the ticker's move was real. It is remembered.
        split: A split that the source lacks, as DATE=RATIO, such as 2024-06-10=10. It is remembered.
    """
    arguments = {"refresh": refresh, "accept": accept, "split": parse_split_ratios(split or [])}
    run_flow(
        "data", source_options, output, lambda record: terminal.show_data(record), tickers=list(tickers), **arguments
    )


@app.command(sort_key=7)
def train(
    *tickers: Ticker,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    horizon: Horizon = "1",
    recipe: Annotated[Recipe, RECIPE_GROUP] = Recipe(),
    report: ReportPath = None,
    experiment: ExperimentName = "nextbar",
    output: OutputOptions = OutputOptions(),
) -> None:
    """Train a model, score it against the baselines and register it. A stopped run resumes."""
    arguments = {
        "tickers": list(tickers),
        "recipe": recipe,
        "horizon": parse_horizons(horizon),
        "experiment": experiment,
        **covariates.resolve_paths(),
    }
    run_flow("train", source_options, output, lambda record: terminal.show_runs(record), report, **arguments)


@app.command(sort_key=8)
def sweep(
    *tickers: Ticker,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    grid: Annotated[Grid, RECIPE_GROUP, Parameter(show_default=False)] = Grid(),
    validate: str | None = None,
    cluster: ClusterAddress = None,
    report: ReportPath = None,
    experiment: ExperimentName = "nextbar",
    output: OutputOptions = OutputOptions(),
) -> None:
    """Train every combination of comma-separated options. With none, the paper's twelve networks.

    For example: --hidden 50,100 --seed 0,1,2. The recipe is paper unless you give another.

    Args:
        validate: Rank the cells on this period before the test, as START:END, and test only the best.
    """
    arguments = {
        "tickers": list(tickers),
        "lists": grid,
        "validate": validate,
        "cluster": cluster,
        "experiment": experiment,
        **covariates.resolve_paths(),
    }
    run_flow("sweep", source_options, output, lambda record: terminal.show_sweep(record), report, **arguments)


@app.command(sort_key=9)
def backtest(
    *tickers: Ticker,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    horizon: Horizon = "1",
    recipe: Annotated[BacktestRecipe, RECIPE_GROUP] = BacktestRecipe(),
    refit_months: Annotated[int, POSITIVE_NUMBER] = 12,
    rolling_years: Annotated[int | None, POSITIVE_NUMBER] = None,
    cluster: ClusterAddress = None,
    report: ReportPath = None,
    experiment: ExperimentName = "nextbar",
    output: OutputOptions = OutputOptions(),
) -> None:
    """Walk forward through --test (by default the last five years), refitting before each fold.

    Args:
        refit_months: The length of a fold.
        rolling_years: Train on only this many years before each fold, and not on all.
    """
    arguments = {
        "tickers": list(tickers),
        "recipe": recipe.to_recipe(),
        "horizon": parse_horizons(horizon),
        "experiment": experiment,
        **covariates.resolve_paths(),
        "refit_months": refit_months,
        "rolling_years": rolling_years,
        "cluster": cluster,
    }
    run_flow("backtest", source_options, output, lambda record: terminal.show_runs(record), report, **arguments)


@app.command(sort_key=10)
def score(
    file: Path,
    /,
    *,
    against: Path | None = None,
    source_options: SourceOptions = SourceOptions(),
    covariates: CovariateOptions = CovariateOptions(),
    report: ReportPath = None,
    experiment: ExperimentName = "nextbar",
    output: OutputOptions = OutputOptions(),
) -> None:
    """Judge forecasts that were made elsewhere, against the baselines on the same rows.

    Args:
        file: A table with ticker, date, and forecast or quantiles such as q05, or one from Nixtla or darts.
        against: A second such file, to compare with.
    """
    file_arguments = {"file": normalize_source_name(file), "against": against and normalize_source_name(against)}
    run_flow(
        "score",
        source_options,
        output,
        lambda record: terminal.show_runs(record),
        report,
        experiment=experiment,
        **file_arguments,
        **covariates.resolve_paths(),
    )


for _command_name in ("data", "train", "sweep", "backtest", "forecast", "history", "up"):
    app[_command_name].usage = f"Usage: nextbar {_command_name} [TICKER...] [OPTIONS]"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack a character of a ticker
    try:
        configure_process_environment(get_settings().home, get_settings().verbose)
        app()
    except KeyboardInterrupt:
        print("\nStopped. An unfinished training resumes if you run the same command again.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        errors.exit_with_error(error)
    finally:
        gc.freeze()  # otherwise the interpreter scans every object for garbage at exit
