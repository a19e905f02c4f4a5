"""The daily report's record, from the results of the forecast's tasks."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import pandas as pd

from ..records.failures import Failure, TickerFailure
from ..records.notices import Notice, OutdatedMember, SkippedTicker, StaleBars
from ..reporting.daily_report import DailyReport, ServingModel, TickerSummary
from ..sources.market_coverage import find_missing_market_inputs
from ..sources.market_data import MarketData
from ..sources.source import Source
from .lists import ForecastList
from .request import ForecastRequest
from .results import ChampionForecasts, RecordedLedger
from .ticker_summaries import build_ticker_summaries, truncate_to_latest_forecasts


def _build_report(
    market: MarketData,
    rows: pd.DataFrame,
    request: ForecastRequest,
    ticker_summaries: list[TickerSummary],
    serving: ServingModel | None,
    failures: Sequence[Failure],
    notices: Sequence[Notice] = (),
) -> DailyReport:
    failed_tickers = set(market.failed_tickers)
    skipped = [*market.skipped, *(notice for notice in notices if isinstance(notice, SkippedTicker))]
    skipped_by_ticker = {notice.ticker: notice for notice in skipped if notice.ticker not in failed_tickers}
    stale = [StaleBars(ticker, history.staleness) for ticker, history in market.histories.items() if history.staleness]
    model_notices = [notice for notice in notices if not isinstance(notice, SkippedTicker)]
    return DailyReport(
        source=market.source_name,
        rows=rows,
        horizons=request.horizons,
        ticker_summaries=ticker_summaries,
        serving_model=serving,
        checks=market.build_data_checks(),
        failures=[*failures, *market.covariate_failures],
        notices=[
            *skipped_by_ticker.values(),
            *stale,
            *filter(None, [find_missing_market_inputs(market)]),
            *model_notices,
        ],
    )


def build_model_report(
    uri: str,
    market: MarketData,
    rows: pd.DataFrame,
    request: ForecastRequest,
    failures: Sequence[Failure],
    now: datetime,
) -> DailyReport:
    ticker_summaries = build_ticker_summaries(market.histories, rows, pd.DataFrame(), {}, now)
    return _build_report(market, rows, request, ticker_summaries, ServingModel(uri), failures)


def _find_outdated_members(
    forecast_list: ForecastList, tickers: Sequence[str], summaries: Sequence[TickerSummary]
) -> list[OutdatedMember]:
    """Return those of `tickers` whose summary is missing, or is of a session that has closed."""
    summaries_by_ticker, outdated_members = {summary.ticker: summary for summary in summaries}, []
    for ticker in tickers:
        summary, failure = summaries_by_ticker.get(ticker), forecast_list.failures.get(ticker)
        if not summary or summary.has_session_closed:
            as_of = summary.bar_dates[-1] if summary else None
            outdated_members.append(OutdatedMember(ticker, as_of, failure.reason if failure else None))
    return outdated_members


def build_list_report(
    forecast_list: ForecastList,
    source: Source,
    market: MarketData,
    forecasts: ChampionForecasts,
    rows: pd.DataFrame,
    ledger: RecordedLedger,
    request: ForecastRequest,
    failures: Sequence[Failure],
    notices: Sequence[Notice],
    now: datetime,
) -> DailyReport:
    """Return the report of all members of `forecast_list`. Those that `market` lacks show their latest forecasts."""
    run_tickers = {*market.tickers, *(notice.ticker for notice in market.skipped)}
    other_members = [ticker for ticker in forecast_list.members if ticker not in run_tickers]
    cached_histories = {
        ticker: history
        for ticker in other_members
        if ticker not in forecast_list.failures and (history := source.read_cached_history(ticker))
    }
    histories = market.histories | truncate_to_latest_forecasts(cached_histories, ledger.rows)
    failed_tickers = {failure.ticker for failure in failures if isinstance(failure, TickerFailure)}
    ticker_summaries = [
        summary
        for summary in build_ticker_summaries(histories, rows, ledger.rows, ledger.summary.coverages_by_ticker, now)
        if summary.ticker not in failed_tickers
    ]
    serving = None
    if forecasts.artifact:
        serving = forecasts.champion.describe_serving_model(ledger.summary)
    elif forecasts.model_name:
        serving = ServingModel(forecasts.model_name, record=ledger.summary.record, recent=ledger.summary.recent)
    report = _build_report(market, rows, request, ticker_summaries, serving, failures, notices)
    return replace(
        report,
        outdated_members=_find_outdated_members(forecast_list, other_members, ticker_summaries),
        list_id=forecast_list.id,
        list_name=forecast_list.name,
        records_by_horizon=ledger.summary.longer,
    )
