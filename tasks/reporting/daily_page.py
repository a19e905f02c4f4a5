"""The daily report as one self-contained HTML file, which needs no network. Only its search field needs a script."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from model.evaluation.live_record import CoverageVerdict, LiveRecord
from model.reporting import format_finding

from . import chart, daily_outcomes, daily_table, messages, tables
from .chart import Chart
from .daily_report import CHART_BAR_COUNT, DailyReport, TickerSummary
from .formatting import format_horizon
from .pages import render_page
from .prices import format_price, format_return

MAX_CHART_COUNT = 100  # the tickers with the highest anomaly scores get a chart
_CREATION_TIME_MARKER = "<!-- creation time -->"  # no escaped text can contain it
MAX_UNCHARTED_OUTCOME_COUNT = 10  # limits the size of the page of a long list
MIN_SEARCH_TICKER_COUNT = 7
# Further lines of a box at the top of the page are collapsed.
MAX_VISIBLE_FAILURE_COUNT, MAX_VISIBLE_WARNING_COUNT = 2, 4


class Line(NamedTuple):
    text: str
    css_class: str = ""


class BoxLines(NamedTuple):
    visible: list[Line]
    collapsed: list[Line]


@dataclass(frozen=True)
class TickerCard:
    index: int  # in the report's summaries
    summary: TickerSummary
    chart: Chart | None
    coverage_sentence: str
    outcome_rows: list[daily_outcomes.OutcomeRow]


def _format_live_record_row(horizon: int, record: LiveRecord) -> dict[str, str]:
    has_ranges = record.close_coverage_90 is not None
    return {
        "range for": format_horizon(horizon) if horizon > 1 else "next day",
        "days": str(record.sessions),
        "90% held": f"{record.close_coverage_90:.0%}" if has_ranges else "",
        "closes": f"{record.covered_close_count:,} of {record.close_count:,}" if has_ranges else "",
        "errors vs baseline": "" if record.excess_loss is None else format_return(record.excess_loss),
    }


def _choose_trust_class(record: LiveRecord | None) -> str:
    if not record:
        return ""
    if record.alert_cause:
        return "bad"
    return {CoverageVerdict.LOW: "doubtful", CoverageVerdict.NOMINAL: "good"}.get(record.coverage_verdict, "")


def _build_attention_lines(report: DailyReport) -> BoxLines:
    failures = [Line(text, "failed") for text in messages.format_failure_lines(report)]
    warnings = list(map(Line, messages.format_ticker_warnings(report)))
    return BoxLines(
        failures[:MAX_VISIBLE_FAILURE_COUNT] + warnings[:MAX_VISIBLE_WARNING_COUNT],
        failures[MAX_VISIBLE_FAILURE_COUNT:] + warnings[MAX_VISIBLE_WARNING_COUNT:],
    )


def _build_portfolio_lines(report: DailyReport) -> BoxLines:
    """Return the first outcome and the first warning of the portfolio of `report` as visible, and the rest."""
    if not (portfolio := report.portfolio):
        return BoxLines([], [])
    outcomes = [Line(line.text, "exceeded" * line.is_alert) for line in portfolio.format_outcome_lines()]
    warnings = [Line(text, "doubt") for text in portfolio.format_warnings()]
    return BoxLines(outcomes[:1] + warnings[:1], outcomes[1:] + warnings[1:])


def _build_ticker_card(index: int, summary: TickerSummary) -> TickerCard:
    has_chart = index < MAX_CHART_COUNT
    return TickerCard(
        index,
        summary,
        chart.build_chart(summary) if has_chart else None,
        daily_outcomes.format_ticker_coverage(summary),
        daily_outcomes.build_outcome_rows(summary, CHART_BAR_COUNT if has_chart else MAX_UNCHARTED_OUTCOME_COUNT),
    )


def render_daily_page(report: DailyReport, created_at: datetime) -> str:
    return insert_creation_time(render_undated_page(report), created_at)


def insert_creation_time(undated_html: str, created_at: datetime) -> str:
    return undated_html.replace(_CREATION_TIME_MARKER, f"{created_at.astimezone():%a %Y-%m-%d at %H:%M %Z}")


def render_undated_page(report: DailyReport) -> str:
    """Return the page of `report` with a marker in place of its creation time, so that two renderings are equal."""
    serving, summaries = report.serving_model, report.ticker_summaries
    records_by_horizon = ({1: serving.record} if serving and serving.record else {}) | report.records_by_horizon
    live_record_rows = (_format_live_record_row(horizon, record) for horizon, record in records_by_horizon.items())
    return render_page(
        "daily_page.html",
        report=report,
        source_name=Path(report.source).name,  # the page may be shared, so it omits local directories
        title=daily_table.format_title(summaries),
        creation_time_marker=_CREATION_TIME_MARKER,
        trust_sentence=messages.format_report_trust_sentence(report),
        trust_class=_choose_trust_class(serving.recent if serving else None),
        attention_lines=_build_attention_lines(report),
        portfolio_lines=_build_portfolio_lines(report),
        has_search=len(summaries) >= MIN_SEARCH_TICKER_COUNT,
        columns=daily_table.build_daily_columns(summaries, report.horizons),
        table_notes=messages.format_table_notes(report),
        portfolio_sections=report.portfolio.build_sections() if report.portfolio else [],
        cards=[_build_ticker_card(index, summary) for index, summary in enumerate(summaries)],
        max_chart_count=MAX_CHART_COUNT,
        chart_layout=chart,
        alert_lines=messages.format_live_record_alerts(report),
        live_record_sentence=messages.format_live_record(serving.record) if serving and serving.version else "",
        live_record_table=tables.build_table(live_record_rows),
        model_lines=(messages.format_model_description(serving) if serving else [])
        + messages.format_retrain_notices(report),
        format_dividend_note=messages.format_dividend_note,
        format_earnings_date=daily_table.format_earnings_date,
        format_finding=format_finding,
        format_price=format_price,
        format_price_range=daily_table.format_price_range,
        format_return=format_return,
    )
