"""The daily report as a Markdown artifact of its Prefect flow run."""

import logging

from . import daily_table, messages
from .daily_report import DailyReport
from .prefect_artifacts import escape_markdown, format_markdown_table, post_markdown
from .progress import log_to_prefect


def post_daily_report(report: DailyReport) -> None:
    """Log the warnings of `report` to Prefect, and post its artifact. Both cover only the tickers of this run."""
    report = report.select_run_tickers()
    warnings = messages.format_warnings(report)
    portfolio_warnings = report.portfolio.format_warnings() if report.portfolio else []
    for warning in (*portfolio_warnings, *warnings):
        log_to_prefect(warning, logging.WARNING)
    failure_lines = messages.format_failure_lines(report)
    links = (
        f"[Open the evening page]({report.page_url}) | [Open the MLflow run]({report.run_url})"
        if report.run_url
        else ""
    )
    paragraphs = [f"### {daily_table.format_title(report.ticker_summaries)}", links]
    if portfolio := report.portfolio:
        paragraphs.append(f"**{escape_markdown(portfolio.format_headline())}**")
        for outcome in portfolio.format_outcome_lines():
            emphasis = "**" * outcome.is_alert
            paragraphs.append(f"{emphasis}{escape_markdown(outcome.text)}{emphasis}")
    list_items = (*portfolio_warnings, *failure_lines, *warnings)
    paragraphs.append("\n".join(f"- {escape_markdown(line)}" for line in list_items))
    paragraphs.append(escape_markdown(messages.format_report_trust_sentence(report)))
    if report.ticker_summaries:
        table = daily_table.build_daily_table(report.ticker_summaries, report.horizons)
        paragraphs.append(format_markdown_table(table))
    paragraphs += map(escape_markdown, messages.format_footnotes(report))
    if report.serving_model:
        paragraphs += map(escape_markdown, messages.format_model_summary(report.serving_model))
    paragraphs.append(f"The page is also at {escape_markdown(report.page_path)}")
    post_markdown(f"forecast {report.list_id or 'by one model'}", *paragraphs)
