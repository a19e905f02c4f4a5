"""The lines of an evening's summary, which follow its alerts."""

from model.risk.rows import PORTFOLIO_SCOPE

from ..reporting.daily_report import DailyReport, get_expected_returns
from ..reporting.formatting import format_short_date
from ..reporting.messages import format_report_trust_sentence
from ..reporting.prices import format_price, format_return_range
from ..reporting.risk_report import HEADLINE_LEVEL

MAX_SUMMARY_TICKER_COUNT = 6


def _format_portfolio_lines(report: DailyReport) -> list[str]:
    if not (report.portfolio and (risk := report.portfolio.risk) and risk.coverage.position_count):
        return []
    row = risk.select_rows(PORTFOLIO_SCOPE, HEADLINE_LEVEL).iloc[0]
    uncovered_count = len(risk.coverage.risky_uncovered)
    return [
        f"Portfolio: a 1 in 20 chance of losing over {risk.format_loss(row['var'], has_currency=True)} "
        f"by {format_short_date(row['date'])}" + f", with {uncovered_count} not covered" * bool(uncovered_count) + "."
    ]


def format_summary_lines(report: DailyReport) -> list[str]:
    """Return the portfolio's risk, the next ranges of the most unusual tickers of the run, and the live record."""
    summaries, lines = report.select_run_tickers().ticker_summaries, _format_portfolio_lines(report)
    current_summaries = [summary for summary in summaries if not summary.has_session_closed]
    if summaries := current_summaries or summaries:
        session_dates = sorted({summary.next_forecast.session_date for summary in summaries})
        dates_label = " and ".join(map(format_short_date, dict.fromkeys([session_dates[0], session_dates[-1]])))
        lines.append(f"{'Forecast' if current_summaries else 'Old forecast'} for {dates_label}:")
    for summary in summaries[:MAX_SUMMARY_TICKER_COUNT]:
        close, forecast = summary.last_close, summary.next_forecast
        returns = get_expected_returns(forecast, close)
        expectation = format_return_range(returns) if returns else format_price(forecast.point, close, summary.ticker)
        lines.append(f"{summary.ticker} {format_price(close, close, summary.ticker)}: {expectation}")
    if (other_count := len(summaries) - MAX_SUMMARY_TICKER_COUNT) > 0:
        lines.append(f"and {other_count} more on the page.")
    return [*lines, *filter(None, [format_report_trust_sentence(report)])]
