"""The portfolio's part of the daily forecast: value the holdings, estimate the risk, score earlier records, record."""

from dataclasses import dataclass, replace

from model.errors import UserError
from model.forecasters.artifact import ModelArtifact
from model.forecasters.registry import get_recipe_forecaster
from model.risk.rows import build_riskless_rows
from tasks.forecasting.champion import load_champion
from tasks.forecasting.lists import LEDGER_HORIZONS, ForecastList
from tasks.forecasting.prediction import create_fallback_artifact
from tasks.forecasting.results import ChampionForecasts
from tasks.portfolio.assessment import describe_coverage
from tasks.portfolio.membership import ListHoldings
from tasks.portfolio.valuation import Valuation, ValuationOptions
from tasks.records.failures import Failure, JobFailure, detach_error
from tasks.records.holdings import Holdings
from tasks.reporting.daily_portfolio import DailyPortfolio
from tasks.reporting.failures import PORTFOLIO_KEY
from tasks.reporting.risk_report import RiskReport
from tasks.risk import estimate_risk, record_risk, score_portfolio, select_held_histories, value_portfolio
from tasks.sources.market_data import MarketData
from tasks.sources.source import Source
from tasks.storage.settings import get_current_time


@dataclass(frozen=True)
class PortfolioInputs:
    forecast_list: ForecastList
    list_holdings: ListHoldings
    source: Source
    loaded_market: MarketData  # all tickers of the run, including those that have failed
    eligible_market: MarketData  # those that it forecasts, with their covariates
    is_scheduled: bool


def _value_holdings(holdings: Holdings, inputs: PortfolioInputs) -> Valuation:
    """Return the valuation of all `holdings`. Cached bars serve for those that the run has not loaded."""
    forecast_list, source, loaded_market = inputs.forecast_list, inputs.source, inputs.loaded_market
    network, held_tickers = get_recipe_forecaster(forecast_list.recipe), set(inputs.list_holdings.tickers)
    eligible_histories = inputs.eligible_market.histories
    other_tickers = held_tickers - eligible_histories.keys()
    histories = {ticker: history for ticker, history in loaded_market.histories.items() if ticker in other_tickers}
    histories |= source.load_available_histories(
        sorted(other_tickers - set(loaded_market.tickers)), require_current=False
    )
    failures = [failure for failure in loaded_market.failures if failure.ticker in other_tickers]
    market = replace(loaded_market, histories=histories, failures=failures, skipped=[])
    if market.tickers:
        market = select_held_histories(market, source, network, forecast_list.covariates, False, get_current_time())
    market = replace(market, histories=market.histories | eligible_histories)
    options = ValuationOptions(None, forecast_list.market, source.must_be_current(inputs.is_scheduled))
    return value_portfolio(holdings, market, source, network, options, get_current_time())


def _estimate_portfolio(
    inputs: PortfolioInputs, artifact: ModelArtifact | None, model_name: str | None
) -> tuple[Valuation | None, RiskReport | None, list[Failure]]:
    """Return the valuation and its risk by `artifact`, or without one by the fallback baseline, or else the failure."""
    if not (holdings := inputs.list_holdings.holdings):
        return None, None, list(inputs.list_holdings.failures)
    network = get_recipe_forecaster(inputs.forecast_list.recipe)
    try:
        valuation = _value_holdings(holdings, inputs)
        if not valuation.portfolio.positions:
            return None, RiskReport(describe_coverage(valuation), build_riskless_rows(LEDGER_HORIZONS)), []
        if not artifact:
            market = replace(inputs.eligible_market, histories=valuation.histories)
            artifact, model_name = create_fallback_artifact(market, network), network.fallback_name
        risk = estimate_risk(valuation, artifact, network, LEDGER_HORIZONS, get_current_time())
    except UserError as error:
        return None, None, [JobFailure(PORTFOLIO_KEY, detach_error(error))]
    return valuation, replace(risk, model=model_name), []


def estimate_with_model(
    inputs: PortfolioInputs, artifact: ModelArtifact, uri: str
) -> tuple[DailyPortfolio, list[Failure]]:
    """Return the risk by `artifact`, the model at `uri`, and the failures. Nothing is scored or recorded."""
    _, risk, failures = _estimate_portfolio(inputs, artifact, uri)
    return DailyPortfolio(risk, history=None), failures


def update_portfolio(inputs: PortfolioInputs, forecasts: ChampionForecasts) -> tuple[DailyPortfolio, list[Failure]]:
    """Estimate the risk by the model of `forecasts`, score the earlier records, and record it. Return the failures too.

    A run without any forecast records nothing, so that a later one with current bars can.
    """
    forecast_list, artifact, model_name = inputs.forecast_list, forecasts.artifact, forecasts.model_name
    if not model_name:  # no ticker of the run is eligible, so it has not loaded the champion
        champion = load_champion(forecast_list.id)
        artifact, model_name = champion.artifact, champion.uri
    valuation, risk, failures = _estimate_portfolio(inputs, artifact, model_name)
    now, source = get_current_time(), inputs.source
    try:
        ledger, latest_session = score_portfolio(
            forecast_list, inputs.loaded_market, valuation, source, source.must_be_current(inputs.is_scheduled), now
        )
        recorded_valuation = valuation if forecasts.tickers else None
        portfolio = record_risk(ledger, risk, recorded_valuation, latest_session, now)
    except UserError as error:
        return DailyPortfolio(risk, history=None), [*failures, JobFailure(PORTFOLIO_KEY, detach_error(error))]
    return portfolio, failures
