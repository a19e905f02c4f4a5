"""`nextbar forecast`"""

from dataclasses import replace

from prefect.utilities.timeout import timeout
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from model.data.targets import normalize_horizons
from model.errors import UserError
from model.forecasters.forecast import ROW_COLUMNS
from model.forecasters.registry import get_recipe_forecaster
from model.recipe import DEFAULT_RETRAIN_INTERVAL_DAYS, RecipeChanges
from tasks.daily_report import write_daily_report
from tasks.download import download_latest_bars
from tasks.eligibility import select_eligible_tickers
from tasks.forecast import forecast_with_champion, forecast_with_model
from tasks.forecasting import lists
from tasks.forecasting.alerts import check_live_record, record_failures
from tasks.forecasting.champion import load_champion, release_pinned_champion
from tasks.forecasting.list_editing import find_or_create_list
from tasks.forecasting.list_frames import store_list_frames
from tasks.forecasting.lists import ForecastList, ListChanges
from tasks.forecasting.members import (
    TickerSelection,
    add_members,
    create_empty_list_error,
    select_tickers,
    select_tickers_with_holdings,
)
from tasks.forecasting.migration import migrate_list
from tasks.forecasting.report_builder import build_list_report, build_model_report
from tasks.forecasting.request import ForecastRequest
from tasks.forecasting.retraining_policy import find_blocking_retrain_trigger
from tasks.ledger import record_forecasts, score_ledger
from tasks.notifications import notify_report
from tasks.records.failures import Failure
from tasks.reporting.daily_markdown import post_daily_report
from tasks.reporting.daily_report import DailyReport
from tasks.reporting.failures import format_failures
from tasks.reporting.notices import format_champion_release
from tasks.reporting.progress import log_progress
from tasks.sources.dataframe import DataFrameArgument
from tasks.sources.factory import create_source
from tasks.sources.market_data import MarketData
from tasks.storage.settings import get_current_time
from tasks.tracking.loading import load_model
from tasks.verification import verify_bars
lazy from tasks.portfolio.membership import ListHoldings, read_list_holdings, select_held_spellings
lazy from tasks.risk import read_holdings

from .arguments import (
    EarningsArgument,
    InputsArgument,
    PositionsPath,
    SourceName,
    TableArgument,
    get_positions_path,
    is_served_run,
)
from .command import Result, build_result, command
from .retraining import retrain_if_due, retrain_list
from .run_alerts import notify_if_failed
lazy from . import daily_portfolio  # only a list with positions needs it

type _LoadedInputs = tuple[TickerSelection, MarketData, ListHoldings | None]


@command
def forecast(
    tickers: list[str] | None = None,
    source: SourceName | None = None,
    recipe: RecipeChanges = RecipeChanges(),
    model: str | None = None,
    retrain_days: PositiveInt = DEFAULT_RETRAIN_INTERVAL_DAYS,
    retrain: bool = False,
    release: bool = False,
    waits: NonNegativeInt = 0,
    limit_hours: PositiveFloat | None = None,
    name: str | None = None,
    horizon: list[int] | None = None,
    earnings: EarningsArgument = None,
    inputs: InputsArgument = None,
    exchange: str | None = None,
    replace_history: bool = False,
    market: TableArgument | None = None,
    positions: PositionsPath | None = None,
) -> Result:
    """Refresh the bars, score earlier forecasts, forecast the next session, and retrain when due.

    Args:
        tickers: Symbols such as GOOG. By default the list's members. For a new list GOOG, ^IXIC or all in a file.
        source: yahoo, sample, or the path of a file or directory. By default Yahoo, or a named list's own.
        recipe: Training options to change. The list remembers them.
        model: A version to use in place of the champion, such as models:/NAME/3. The ledger is left alone.
        retrain_days: Days from one retrain attempt to the next.
        retrain: Retrain now.
        release: Let retrains replace a champion that you chose by hand.
        waits: How many times to wait five minutes and ask again while the source is behind.
        limit_hours: Fail after this long. The next run takes up what is left.
        name: The list's name. Without one, a list is known by its source and recipe.
        horizon: The lengths of the bars in the rows, from 1 to 63 sessions. By default 1.
        earnings: The path of a file of earnings dates. From Yahoo they are fetched. The list remembers it.
        inputs: Exogenous series: paths of files, or Yahoo symbols. The list remembers them.
        exchange: Without tickers, forecast only the members on this exchange, such as XNYS.
        replace_history: Accept bars that differ from those of the list's earlier forecasts.
        market: The path of a directory or file with SPY and ^VIX, or yahoo. Empty for none. The list remembers it.
        positions: The path of a file of holdings, to forecast them and record their risk. The list remembers it.
    """
    with notify_if_failed(name):
        options = recipe.get_changed_options()
        requested_source = create_source(source).name if source else None
        stored_list = find_or_create_list(name, requested_source, options.get("recipe"), bool(tickers or positions))
        changes = ListChanges(
            requested_source or stored_list.source,
            options,
            earnings,
            inputs,
            market,
            positions and get_positions_path(positions),
        )
        is_scheduled = is_served_run() or waits > 0
        request = ForecastRequest(
            normalize_horizons(horizon or 1), is_scheduled, retrain_days, retrain, release, replace_history
        )
        source_name = source if isinstance(source, DataFrameArgument) else changes.source
        with timeout(limit_hours and 3600 * limit_hours):  # Prefect's timeout_seconds cannot differ between runs
            holdings = _read_holdings(stored_list, changes)
            stored_list = stored_list if model else migrate_list(stored_list)
            was_stored = lists.is_stored(stored_list)
            selection = _select_tickers(stored_list, changes, source_name, tickers, exchange, holdings)
            loaded = selection, _download_selection(stored_list, selection, holdings, waits), holdings
            report = (
                _run_model_forecast(model.strip(), stored_list, changes, loaded, request)
                if model
                else _run_locked_forecast(stored_list, was_stored, changes, loaded, request)
            )
        post_daily_report(report)
        if not model:
            notify_report(report, get_current_time())
    return build_result(report, [report.requested_rows.filter(ROW_COLUMNS)], report.failures)


def _read_holdings(stored_list: ForecastList, changes: ListChanges) -> ListHoldings | None:
    if not (positions_path := stored_list.select_positions_path(changes)):
        return None
    return read_list_holdings(positions_path, changes.source, bool(changes.positions), read_holdings)


def _select_tickers(
    stored_list: ForecastList,
    changes: ListChanges,
    source_name: str,
    tickers: list[str] | None,
    exchange: str | None,
    holdings: ListHoldings | None,
) -> TickerSelection:
    if holdings and (changes.positions or not tickers):  # tickers alone limit the run to themselves
        return select_tickers_with_holdings(
            stored_list, source_name, tickers, exchange, holdings.tickers, holdings.path
        )
    return select_tickers(stored_list, source_name, tickers, exchange)


def _download_selection(
    stored_list: ForecastList, selection: TickerSelection, holdings: ListHoldings | None, retry_count: int
) -> MarketData:
    market = download_latest_bars(selection.download_source, selection.tickers, retry_count)
    if not market.tickers:
        raise create_empty_list_error(stored_list)
    return select_held_spellings(market, holdings, selection) if holdings else market


def _run_locked_forecast(
    stored_list: ForecastList, was_stored: bool, changes: ListChanges, loaded: _LoadedInputs, request: ForecastRequest
) -> DailyReport:
    """Run `_run_list_forecast` on the current version of `stored_list`, under its lock."""
    with lists.create_list_lock(stored_list.id):  # a concurrent command waits, and then finds the work done
        if was_stored:
            lists.check_not_deleted(stored_list)
        return _run_list_forecast(lists.read_list(stored_list.id) or stored_list, changes, loaded, request)


def _run_list_forecast(
    stored_list: ForecastList, changes: ListChanges, loaded: _LoadedInputs, request: ForecastRequest
) -> DailyReport:
    """Score the ledger, forecast with the champion, record the forecasts, retrain if due, and return the report."""
    selection, market, holdings = loaded
    forecast_list, source = stored_list.apply_changes(changes, market.tickers), selection.source
    network = get_recipe_forecaster(forecast_list.recipe)
    if max(request.horizons) > network.max_horizon:
        raise UserError(f"The {forecast_list.recipe.recipe} recipe forecasts only the next session. Use --horizon 1.")
    verified_market, open_ledger = verify_bars(market, stored_list, source, request.should_replace_history)
    if request.should_release_champion:
        log_progress(format_champion_release(forecast_list.id, release_pinned_champion(forecast_list.id)))

    covariates = forecast_list.select_covariates(changes) if network.uses_covariates else None
    market, ineligible_histories = select_eligible_tickers(
        verified_market, source, network, covariates, request.is_scheduled, get_current_time()
    )
    market = selection.drop_optional_failures(market)
    if market.covariate_failures and (changes.earnings or changes.inputs):  # the list stores only readable ones
        raise UserError("\n".join(format_failures(market.covariate_failures).values()))
    if market.file_ticker in market.histories:
        forecast_list = forecast_list.model_copy(update={"file_ticker": market.file_ticker})
    forecast_list = store_list_frames(forecast_list)
    lists.write_list(forecast_list)
    scored_ledger = score_ledger(open_ledger, market, ineligible_histories, source, get_current_time())

    failures: list[Failure] = list(market.failures)
    champion = load_champion(forecast_list.id, load_artifact=bool(market.histories))
    if blocking_trigger := find_blocking_retrain_trigger(forecast_list, champion, market):
        blocking_outcome = retrain_list(forecast_list, blocking_trigger, champion.artifact, source, market)
        forecast_list, champion = blocking_outcome.forecast_list, load_champion(forecast_list.id)
        failures += blocking_outcome.failures

    forecasts = forecast_with_champion(market, champion, network, request.horizons, get_current_time())
    failures += selection.select_required_failures(forecasts.failures)
    notices = list(forecasts.notices)
    forecast_list = add_members(forecast_list, forecasts.tickers, selection)
    ledger, displayed_rows = record_forecasts(forecasts, scored_ledger, market)

    portfolio = None
    if holdings:
        portfolio_inputs = daily_portfolio.PortfolioInputs(
            forecast_list, holdings, source, verified_market, market, request.is_scheduled
        )
        portfolio, portfolio_failures = daily_portfolio.update_portfolio(portfolio_inputs, forecasts)
        failures += portfolio_failures

    # A due retrain follows the forecast, so that it can neither delay nor prevent it.
    if not (blocking_trigger and blocking_trigger.covers_whole_list):
        retrain_outcome = retrain_if_due(forecast_list, forecasts, ledger.summary.recent, source, market, request)
        forecast_list = retrain_outcome.forecast_list
        failures, notices = failures + retrain_outcome.failures, notices + retrain_outcome.notices
        if retrain_outcome.should_forecast_again:  # for display only: the ledger keeps the first forecast
            champion = load_champion(forecast_list.id)
            forecasts = forecast_with_champion(market, champion, network, request.horizons, get_current_time())
            failures += selection.select_required_failures(forecasts.failures)
            notices += forecasts.notices
            if len(forecasts.rows):
                _, displayed_rows = forecasts.merge_into(ledger.rows, market)

    forecast_list, alerts = check_live_record(forecast_list, ledger.summary.recent, get_current_time())
    lists.write_list(record_failures(forecast_list, market, failures, get_current_time().date()))
    report = build_list_report(
        forecast_list,
        source,
        market,
        forecasts,
        displayed_rows,
        ledger,
        request,
        failures + alerts,
        notices,
        get_current_time(),
    )
    report = replace(report, portfolio=portfolio)
    return write_daily_report(report, market.tickers, get_current_time(), wait_for=[ledger])


def _run_model_forecast(
    uri: str, stored_list: ForecastList, changes: ListChanges, loaded: _LoadedInputs, request: ForecastRequest
) -> DailyReport:
    """Forecast with the model at `uri`, and return the report. The list's champion and ledger are not used."""
    selection, loaded_market, holdings = loaded
    forecast_list, source = stored_list.apply_changes(changes, loaded_market.tickers), selection.source
    artifact = load_model(uri)
    fitted_forecaster = next(iter(artifact.serving.values()))
    forecaster = fitted_forecaster.forecaster
    covariates = forecast_list.select_covariates(changes) if forecaster.loss == "pinball" else None
    market, _ = select_eligible_tickers(
        loaded_market, source, forecaster, covariates, request.is_scheduled, get_current_time(), strict=True
    )
    market = selection.drop_optional_failures(market)
    horizons = sorted({*request.horizons, *lists.get_ledger_horizons(fitted_forecaster)})
    rows, ticker_failures = forecast_with_model(market, artifact, horizons, get_current_time())
    failures: list[Failure] = [*market.failures, *selection.select_required_failures(ticker_failures)]
    portfolio = None
    if holdings and forecaster.loss == "pinball":
        portfolio_inputs = daily_portfolio.PortfolioInputs(
            forecast_list, holdings, source, loaded_market, market, request.is_scheduled
        )
        portfolio, portfolio_failures = daily_portfolio.estimate_with_model(portfolio_inputs, artifact, uri)
        failures += portfolio_failures
    report = replace(build_model_report(uri, market, rows, request, failures, get_current_time()), portfolio=portfolio)
    return write_daily_report(report, market.tickers, get_current_time(), wait_for=[rows])
