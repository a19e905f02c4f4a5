"""Pipeline steps of a portfolio's risk: read the holdings, value them, estimate or backtest the risk, and report it."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from model.evaluation.periods import Split
from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecaster import TrainableForecaster
from model.risk.backtest import backtest_risk
from model.risk.rows import build_backtest_rows

from .forecasting.lists import ForecastList
from .portfolio.assessment import assess_risk, create_predictor, describe_coverage
from .portfolio.histories import select_usable_histories
from .portfolio.ledger import OpenPortfolioLedger, write_changed_partitions
from .portfolio.outcome_prices import load_outcome_bars, load_outcome_rates
from .portfolio.outcomes import fill_outcomes, open_pending_records, select_due_positions, summarize_history
from .portfolio.recording import add_records, build_ledger_rows
from .portfolio.valuation import Valuation, ValuationOptions, value_holdings
from .records.holdings import Holdings
from .reporting.daily_portfolio import DailyPortfolio
from .reporting.document import Document
from .reporting.formatting import add_horizon_suffix
from .reporting.pages import render_page
from .reporting.prefect_artifacts import post_document
from .reporting.risk_backtest import RiskBacktestReport, format_verdict
from .reporting.risk_report import RiskReport
from .servers.task_options import task
from .sources.covariates import Covariates, join_covariates
from .sources.market_coverage import find_incomplete_market_inputs
from .sources.market_data import MarketData
from .sources.positions.reader import read_positions
from .sources.source import Source
from .storage.atomic_write import replace_file_atomically
from .storage.settings import ensure_directory
from .tracking.headline_metrics import build_risk_headlines
from .tracking.runs import Run
lazy from .reporting import plots  # matplotlib is slow to import, and only a backtest has plots

REPORT_ARTIFACT_NAME = "report.html"


@task
def read_holdings(path: Path) -> Holdings:
    return read_positions(path)


@task
def select_held_histories(
    market: MarketData,
    source: Source,
    network: TrainableForecaster,
    covariates: Covariates,
    strict: bool,
    now: datetime,
) -> MarketData:
    """Return the usable histories of `market` with their `covariates`. An unreadable one raises only if `strict`."""
    return join_covariates(select_usable_histories(market, source, network, now), covariates, strict)


@task
def value_portfolio(
    holdings: Holdings,
    market: MarketData,
    source: Source,
    network: TrainableForecaster,
    options: ValuationOptions,
    now: datetime,
) -> Valuation:
    return value_holdings(holdings, market, source, network, options, now)


@task
def estimate_risk(
    valuation: Valuation, artifact: ModelArtifact, network: TrainableForecaster, horizons: Sequence[int], now: datetime
) -> RiskReport:
    return assess_risk(valuation, create_predictor(artifact, network), horizons, now)


@task
def backtest_portfolio(
    valuation: Valuation,
    artifact: ModelArtifact,
    network: TrainableForecaster,
    horizons: Sequence[int],
    split: Split,
    market: MarketData,
    run: Run,
) -> RiskBacktestReport:
    """Return the backtest of `valuation` on `split.test`, by an `artifact` that was trained on `split.fit_period`."""
    assert split.test
    predict = create_predictor(artifact, network)
    backtests = backtest_risk(valuation.portfolio, predict, horizons, split.test, split.fit_period.end)
    return RiskBacktestReport(
        describe_coverage(valuation),
        backtests,
        build_backtest_rows(valuation.portfolio, backtests),
        str(split.fit_period),
        find_incomplete_market_inputs(market.market_inputs, market.bars_by_ticker, [split]),
        run.id,
        run.url,
    )


def _write_page(document: Document, page_name: str, encoded_images: Mapping[str, str]) -> Path:
    path = ensure_directory("pages") / f"{page_name}.html"
    html = render_page("document_page.html", document=document, encoded_images=encoded_images)
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
    return path


@task
def write_risk_report(report: RiskReport, page_name: str) -> RiskReport:
    """Write the page to pages/`page_name`.html, and post it in Prefect. Return `report` with the page's path."""
    document = report.build_document()
    post_document(document, "portfolio risk")
    return replace(report, page_path=_write_page(document, page_name, {}))


@task
def log_risk_backtest(report: RiskBacktestReport, page_name: str, run: Run) -> RiskBacktestReport:
    """Log the metrics, verdicts, rows, plots and page of `report` to `run`. Return it with the page's local path."""
    verdicts = {add_horizon_suffix("verdict", test.horizon): format_verdict(test) for test in report.backtests}
    metrics = report.flatten_metrics()
    for backtest in report.backtests:
        metrics |= build_risk_headlines(metrics, backtest.horizon)
    run.log_metrics_and_tags(metrics, verdicts)
    document, encoded_images = report.build_document(), {}
    with run.upload_artifacts() as directory:
        report.rows.to_parquet(directory / "risk.parquet", index=False)
        for backtest in report.backtests:
            image_path = directory / f"{add_horizon_suffix('var', backtest.horizon)}.png"
            plots.plot_var_outcomes(backtest, report.coverage.gross_value).savefig(image_path, dpi=220)
            encoded_images[image_path.stem] = base64.b64encode(image_path.read_bytes()).decode()
        page_path = _write_page(document, page_name, encoded_images)
        page_path.copy(directory / REPORT_ARTIFACT_NAME)
    post_document(document, "portfolio risk test", f"[Open the MLflow run]({run.url})")
    return replace(report, page_path=page_path)


@task
def score_portfolio(
    forecast_list: ForecastList,
    market: MarketData,
    valuation: Valuation | None,
    source: Source,
    expects_current_bars: bool,
    now: datetime,
) -> tuple[OpenPortfolioLedger, pd.Timestamp]:
    """Return the list's pending records with the outcomes that have arrived, and the latest session that has ended.

    Unless `expects_current_bars`, that is the date of the latest bar.
    """
    ledger, held_histories = open_pending_records(forecast_list.id), valuation.histories if valuation else {}
    latest_local_date = pd.Timestamp(now.date()) + pd.Timedelta(days=1)  # eastern time zones are a day ahead
    due_rows = select_due_positions(ledger, latest_local_date)
    bars_by_ticker = load_outcome_bars(due_rows, market, held_histories, source)
    sessions = [bars.index[-1] for bars in bars_by_ticker.values()]
    if expects_current_bars:
        calendars = {history.calendar for history in (held_histories or market.histories).values()}
        sessions += [calendar.get_last_completed_session(now) for calendar in calendars]
    ledger = fill_outcomes(ledger, bars_by_ticker, load_outcome_rates(due_rows, source, forecast_list.market))
    return ledger, max(sessions, default=pd.Timestamp(now.date()))


@task
def record_risk(
    ledger: OpenPortfolioLedger,
    risk: RiskReport | None,
    valuation: Valuation | None,
    latest_session: pd.Timestamp,
    now: datetime,
) -> DailyPortfolio:
    """Write `ledger`, with `risk` if there is a `valuation`, and return the portfolio's part of the report."""
    if risk and valuation:
        ledger = add_records(ledger, build_ledger_rows(risk.rows, valuation, now))
    portfolio = DailyPortfolio(risk, summarize_history(ledger, latest_session))
    write_changed_partitions(ledger)
    return portfolio
