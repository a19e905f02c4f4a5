"""Pipeline step of the daily forecast: write the HTML report, and log it in an MLflow run."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from model.forecasters.forecast import ROW_COLUMNS

from .reporting.daily_page import insert_creation_time, render_undated_page
from .reporting.daily_report import DailyReport
from .reporting.formatting import format_tickers_label
from .servers.task_options import task
from .storage.atomic_write import replace_file_atomically
from .storage.digest import compute_digest
from .storage.locks import create_lock
from .storage.settings import ensure_directory
from .tracking.runs import Run, find_finished_run, open_run

PAGE_ARTIFACT_NAME = "evening.html"


def _format_run_name(report: DailyReport, tickers: Sequence[str]) -> str:
    label = format_tickers_label(tickers)
    if not report.list_id and report.serving_model:
        return f"try {label} with {report.serving_model.model}"
    if report.rows.empty:
        return f"forecast {label} without a result"
    first_dates = report.rows.groupby("ticker")["date"].min()
    return f"forecast {label} {first_dates.max():%Y-%m-%d}"


def _build_metrics(report: DailyReport) -> dict[str, float]:
    record = report.serving_model and report.serving_model.record
    metrics = {f"live.{name}": value for name, value in (vars(record) if record else {}).items() if value is not None}
    return metrics | (report.portfolio.flatten_metrics() if report.portfolio else {})


def _find_or_log_run(report: DailyReport, tickers: Sequence[str], undated_html: str, html: str) -> Run:
    """Return the finished run that has the same parameters, rows and page as `report`, or else log a new one."""
    parameters = {
        "model": report.serving_model and report.serving_model.model,
        "list": report.list_id,
        "tickers": ",".join(tickers),
        "source": report.source,
        "horizons": ",".join(map(str, report.horizons)),
    }
    rows_text = report.requested_rows.filter(ROW_COLUMNS).to_csv(index=False, float_format="%.6g")
    key = compute_digest("forecast", parameters, rows_text, undated_html)
    with create_lock("daily-report"):  # a concurrent command with the same report waits, and then finds the run
        if finished_run := find_finished_run(key):
            return finished_run
        with open_run(_format_run_name(report, tickers), key, parameters) as run:
            run.log_metrics_and_tags(_build_metrics(report))
            run.log_data_checks(report.checks, report.failures)
            with run.upload_artifacts() as directory:
                report.rows.to_parquet(directory / "forecasts.parquet", index=False)
                (directory / PAGE_ARTIFACT_NAME).write_text(html, encoding="utf-8")
    return run


@task
def write_daily_report(report: DailyReport, tickers: Sequence[str], now: datetime) -> DailyReport:
    """Write the page to pages/ and to the MLflow run of `tickers`. Return `report` with the page's path and URLs."""
    path, undated_html = (
        ensure_directory("pages") / f"{report.list_id or 'by-one-model'}.html",
        render_undated_page(report),
    )
    html = insert_creation_time(undated_html, now)
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
    run = _find_or_log_run(report, tickers, undated_html, html)
    return replace(report, page_path=path, run_url=run.url, page_url=run.get_artifact_page_url(PAGE_ARTIFACT_NAME))
