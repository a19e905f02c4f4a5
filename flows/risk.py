"""`nextbar risk`"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from model.currencies import get_major_currency, normalize_currency
from model.data.targets import normalize_horizons
from model.errors import UserError
from model.evaluation import periods
from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.forecasters.registry import get_recipe_forecaster
from model.recipe import Recipe, RecipeName, parse_period
from model.risk.portfolio import DEFAULT_HORIZONS
from model.risk.rows import build_riskless_rows
from tasks.download import download_bars
from tasks.experiments.run_names import (
    format_covariate_labels,
    format_horizon_labels,
    format_option_labels,
    format_recipe_labels,
    join_labels,
)
from tasks.forecasting import lists
from tasks.forecasting.champion import LoadedChampion, load_champion
from tasks.forecasting.list_frames import store_list_frames
from tasks.forecasting.lists import ForecastList, ListChanges
from tasks.forecasting.migration import migrate_list
from tasks.forecasting.prediction import create_fallback_artifact
from tasks.portfolio.assessment import describe_coverage
from tasks.portfolio.histories import list_held_tickers
from tasks.portfolio.valuation import Valuation, ValuationOptions
from tasks.records.failures import Failure
from tasks.records.notices import ChampionUnusable, Notice, RetrainReason, RetrainTrigger
from tasks.reporting.coverage import format_uncovered_lines
from tasks.reporting.formatting import format_count
from tasks.reporting.risk_backtest import RiskBacktestReport
from tasks.reporting.risk_report import RiskReport
from tasks.risk import (
    backtest_portfolio,
    estimate_risk,
    log_risk_backtest,
    read_holdings,
    select_held_histories,
    value_portfolio,
    write_risk_report,
)
from tasks.sources.dataframe import DataFrameArgument
from tasks.sources.factory import create_source
from tasks.sources.market_coverage import find_missing_market_inputs
from tasks.sources.market_data import MarketData
from tasks.sources.source import Source
from tasks.storage.digest import compute_digest
from tasks.storage.settings import expand_user, get_current_time
from tasks.tracking.client import DEFAULT_EXPERIMENT_NAME
from tasks.tracking.runs import open_run
lazy from tasks.experiments.planning import create_job

from .arguments import EarningsArgument, InputsArgument, PositionsPath, SourceName, TableArgument, get_positions_path
from .command import Result, build_result, command
from .retraining import retrain_list
lazy from .train import train_network  # it imports torch, and most runs do not train

MAX_TRAINING_TICKER_COUNT = 50  # one network serves all tickers, and the memory of its training grows with their count


def _get_recipe_name(argument: Any) -> Any:
    """Return the name in `argument`. `normalize_arguments` wraps it in a dict, as the other flows take a recipe."""
    return argument["recipe"] if isinstance(argument, dict) and argument.keys() == {"recipe"} else argument


@command
def risk(
    positions: PositionsPath,
    source: SourceName | None = None,
    horizon: list[int] | None = None,
    currency: str | None = None,
    test: str | None = None,
    name: str | None = None,
    earnings: EarningsArgument = None,
    inputs: InputsArgument = None,
    market: TableArgument | None = None,
    experiment: str = DEFAULT_EXPERIMENT_NAME,
    recipe: Annotated[RecipeName | None, BeforeValidator(_get_recipe_name)] = None,
) -> Result:
    """Estimate a portfolio's value at risk and expected shortfall with a list's champion, or score them on the past.

    Args:
        positions: The path of a broker's export, or of a table of ticker and either quantity or value.
        source: yahoo, sample, or the path of a file or directory. By default Yahoo, or a named list's own.
        horizon: The periods, from 1 to 63 sessions. By default 1, 5 and 20.
        currency: The currency of the result, such as EUR. By default the positions' or the account's.
        test: A past period to score, as START:END. A model is trained on the days before it.
        name: The list's name. Without one, a list is known by its source.
        earnings: The path of a file of earnings dates. From Yahoo they are fetched.
        inputs: Exogenous series: paths of files, or Yahoo symbols.
        market: The path of a directory or file with SPY and ^VIX, or yahoo. It may also hold exchange rates.
        experiment: The MLflow experiment of a test.
        recipe: The recipe of a list without a name: calibrated, which is the default, or a plug-in's name.
    """
    horizons, base_currency = normalize_horizons(horizon or DEFAULT_HORIZONS), _validate_currency(currency)
    positions_path = expand_user(get_positions_path(positions)).resolve()
    requested_source = create_source(source).name if source else None
    stored_list = lists.find_list(name, requested_source, recipe)
    lists.check_recipe_name(stored_list, recipe)
    changes = ListChanges(requested_source or stored_list.source, {}, earnings, inputs, market)
    if (network := get_recipe_forecaster(stored_list.recipe)).loss != "pinball":
        raise UserError(
            f"The list {stored_list.label} forecasts no ranges, so it has no risk. Use the calibrated recipe."
        )
    test_recipe = None if test is None else _create_test_recipe(stored_list, test)

    holdings = read_holdings(positions_path)
    tickers = list_held_tickers(holdings, changes.source)
    forecast_list = stored_list.apply_changes(changes, tickers)
    bar_source = create_source(
        source if isinstance(source, DataFrameArgument) else changes.source, forecast_list.file_ticker
    )
    market_data = MarketData(bar_source.name, bar_source.key)
    if tickers:
        market_data = select_held_histories(
            download_bars(bar_source, tickers, log_staleness=False),
            bar_source,
            network,
            forecast_list.select_covariates(changes),
            bool(earnings or inputs),
            get_current_time(),
        )
    options = ValuationOptions(base_currency, forecast_list.market, bar_source.must_be_current(is_scheduled=False))
    valuation = value_portfolio(holdings, market_data, bar_source, network, options, get_current_time())
    coverage, page_name = describe_coverage(valuation), f"risk-{compute_digest(positions_path, test)[:10]}"
    if not coverage.position_count and (coverage.risky_uncovered or test_recipe):
        raise UserError(
            "\n".join(["The file has no position with usable prices.", *format_uncovered_lines(coverage)[1:]])
        )

    failures: list[Failure] = list(market_data.covariate_failures)
    market_data = replace(market_data, histories=valuation.histories, failures=[])
    if test_recipe:
        labels = [*format_option_labels(currency=base_currency), *format_covariate_labels(earnings, inputs, market)]
        test_report = _run_backtest(valuation, market_data, test_recipe, horizons, experiment, page_name, labels)
        return build_result(test_report, [test_report.rows], failures)
    report = RiskReport(coverage, build_riskless_rows(horizons))
    if coverage.position_count:
        champion, training_failures = _ensure_champion(forecast_list, bar_source, market_data)
        artifact = champion.artifact or create_fallback_artifact(market_data, network)
        notices: list[Notice] = [ChampionUnusable(champion.uri, champion.load_error)] if champion.load_error else []
        report = replace(
            estimate_risk(valuation, artifact, network, horizons, get_current_time()),
            model=champion.uri if champion.artifact else network.fallback_name,
            notices=[*notices, *filter(None, [find_missing_market_inputs(market_data)])],
        )
        failures += training_failures
    report = write_risk_report(report, page_name)
    return build_result(report, [report.rows], failures)


def _validate_currency(raw_currency: str | None) -> str | None:
    if raw_currency is None:
        return None
    if not (currency := normalize_currency(raw_currency.upper())):
        raise UserError(f"--currency {raw_currency!r} is not a currency's code, such as USD or EUR.")
    return get_major_currency(currency)[0]


def _create_test_recipe(forecast_list: ForecastList, test_period: str) -> Recipe:
    try:
        parse_period(test_period)
    except ValueError as error:
        raise UserError(f"--test is invalid: {error}.") from None
    return Recipe(**forecast_list.options | {"train": None, "test": test_period})


def _select_training_data(market: MarketData) -> MarketData:
    """Return the tickers of `market` with the most bars. Ties keep the order of `market`."""
    histories = sorted(market.histories.values(), key=lambda history: -len(history.bars))[:MAX_TRAINING_TICKER_COUNT]
    return replace(market, histories={history.ticker: history for history in histories})


def _ensure_champion(
    forecast_list: ForecastList, source: Source, market: MarketData
) -> tuple[LoadedChampion, list[Failure]]:
    """Return the champion of `forecast_list`, and the failures of its training. Only a training stores the list."""
    if lists.is_stored(forecast_list) and (champion := load_champion(forecast_list.id)).version:
        return champion, []
    migrate_list(forecast_list)
    with lists.create_list_lock(forecast_list.id):  # a concurrent command waits, and then finds the work done
        if (champion := load_champion(forecast_list.id)).version:
            return champion, []
        trigger, training_data = RetrainTrigger(RetrainReason.NO_CHAMPION), _select_training_data(market)
        outcome = retrain_list(store_list_frames(forecast_list), trigger, None, source, training_data)
    return load_champion(forecast_list.id), outcome.failures


def _run_backtest(
    valuation: Valuation,
    market: MarketData,
    recipe: Recipe,
    horizons: Sequence[int],
    experiment: str,
    page_name: str,
    labels: Sequence[str],
) -> RiskBacktestReport:
    """Train a network on the days before `recipe.test`, and score the risk on that period, in one MLflow run."""
    split = periods.choose_split(market.bars_by_ticker, recipe)
    job = create_job(_select_training_data(market), "risk", recipe, split, tuple(horizons))
    values = ",".join(f"{position.ticker}={position.value:.6g}" for position in valuation.portfolio.positions)
    parameters = job.build_parameters() | {"positions": values, "currency": valuation.currency or None}
    run_name = join_labels(
        f"risk {format_count(len(valuation.histories), 'position')} {job.split.test}",
        *format_recipe_labels(recipe.model_copy(update={"test": None})),
        *format_horizon_labels(horizons, DEFAULT_HORIZONS),
        *labels,
    )
    with open_run(run_name, compute_digest(job.key, values), parameters, experiment=experiment) as run:
        run.log_data_checks(job.provenance.checks, [])
        network, *_ = train_network(job, run, includes_ablation=False, upstream=valuation)
        artifact = ModelArtifact({ANY_TICKER: network}, {}, {})
        report = backtest_portfolio(valuation, artifact, job.forecaster, horizons, job.split, market, run)
        return log_risk_backtest(report, page_name, run)
