"""The alerts in a daily report."""

from collections.abc import Sequence
from statistics import median

from ..records.alerts import (
    Alert,
    BroadMoveAlert,
    EarningsAlert,
    FailureAlert,
    OutlierAlert,
    StaleAlert,
    VarAlert,
    WideRangeAlert,
)
from ..records.failures import OverdueBar, TickerFailure
from ..records.notices import ChampionUnusable, StaleBars
from ..records.portfolio import StalePosition
from ..records.portfolio_outcomes import PortfolioHistory
from ..reporting.daily_report import DailyReport, TickerSummary, get_expected_returns
from ..reporting.failures import format_failure
from ..reporting.messages import EARNINGS_SCALE_THRESHOLD
from ..reporting.notices import format_notice

# A list misses a 98% range every few days, so the move must also reach one of these.
MIN_NORMALIZED_RETURN, MIN_ABSOLUTE_RETURN = 2.0, 0.05  # the first is in half widths of the 90% range
MIN_BROAD_MOVE_COUNT, MIN_BROAD_MOVE_FRACTION = 4, 1 / 2  # of the tickers, outside their 90% ranges on one side
MIN_WIDTH_RATIO = 2.0  # to the range that held 90% of last year's moves
WIDE_RANGE_LOOKBACK = 10  # sessions; a range that was as wide within them has been reported


def _has_become_wide(summary: TickerSummary) -> bool:
    past_forecasts = filter(None, map(summary.past_forecasts_by_date.get, summary.bar_dates[-WIDE_RANGE_LOOKBACK:]))
    min_log_width = MIN_WIDTH_RATIO * summary.historical_log_width
    return summary.width_ratio >= MIN_WIDTH_RATIO and not any(
        past.log_width >= min_log_width for past in past_forecasts
    )


def _list_ticker_alerts(summary: TickerSummary) -> list[Alert]:
    ticker, alerts = summary.ticker, list[Alert]()
    is_large = summary.normalized_return >= MIN_NORMALIZED_RETURN or abs(summary.last_return) >= MIN_ABSOLUTE_RETURN
    if summary.has_latest_bar and summary.is_outlier and is_large:
        expected_returns = get_expected_returns(
            summary.last_bar_forecast, summary.last_close / (1 + summary.last_return)
        )
        alerts.append(OutlierAlert(ticker, summary.bar_dates[-1], summary.last_return, expected_returns))
    if summary.has_earnings_in_next_session and summary.earnings_date and summary.earnings_date > summary.bar_dates[-1]:
        is_in_range = summary.range_factors.earnings > EARNINGS_SCALE_THRESHOLD  # not so if it follows the next close
        expected_returns = get_expected_returns(summary.next_forecast, summary.last_close) if is_in_range else None
        alerts.append(
            EarningsAlert(ticker, summary.earnings_date, summary.is_earnings_date_estimated, expected_returns)
        )
    elif not summary.has_session_closed and _has_become_wide(summary):
        alerts.append(WideRangeAlert(ticker, summary.next_forecast.session_date, summary.width_ratio))
    return alerts


def _list_broad_move_alerts(summaries: Sequence[TickerSummary]) -> list[Alert]:
    scored = [
        (summary, forecast)
        for summary in summaries
        if summary.has_latest_bar and (forecast := summary.last_bar_forecast)
    ]
    tickers_by_side = {
        side: [summary.ticker for summary, forecast in scored if forecast.find_miss_side(summary.last_close) == side]
        for side in ("below", "above")
    }
    return [
        BroadMoveAlert(
            max(summary.bar_dates[-1] for summary, _ in scored),
            side == "below",
            tickers,
            len(scored),
            median(summary.last_return for summary, _ in scored),
        )
        for side, tickers in tickers_by_side.items()
        if len(tickers) >= max(MIN_BROAD_MOVE_COUNT, MIN_BROAD_MOVE_FRACTION * len(scored))
    ]


def _list_var_alerts(history: PortfolioHistory) -> list[Alert]:
    """Return the latest outcomes beyond their VaR. Weeks and months overlap, so only the first of a series counts."""
    alerts: list[Alert] = []
    for latest in history.latest_outcomes:
        scored = [record for record in history.records if record.horizon == latest.horizon and record.pnl is not None]
        for previous, record in zip([None, *scored], scored, strict=False):
            is_continuation = record.horizon > 1 and previous and previous.exceeded_level
            if record.exceeded_level and not is_continuation and (record is latest or record in history.newly_scored):
                alerts.append(VarAlert(record))
    return alerts


def _list_failure_alerts(report: DailyReport) -> list[Alert]:
    alerts: list[Alert] = []
    for failure in report.failures:
        if isinstance(failure, TickerFailure) and isinstance(failure.cause, OverdueBar):
            alerts.append(StaleAlert(failure.ticker, failure.cause.last_bar_date))
        else:
            name, reason = format_failure(failure)
            alerts.append(FailureAlert(name, reason, isinstance(failure, TickerFailure)))
    for notice in report.notices:
        if isinstance(notice, StaleBars):
            alerts.append(StaleAlert(notice.ticker, notice.staleness.last_bar_date))
        elif isinstance(notice, ChampionUnusable):
            alerts.append(FailureAlert("model", format_notice(notice), is_ticker=False))
    risk = report.portfolio and report.portfolio.risk
    return alerts + [
        StaleAlert(ticker, position_notice.last_bar_date)
        for ticker, position_notice in (risk.coverage.notices if risk else [])
        if isinstance(position_notice, StalePosition)
    ]


def list_alerts(report: DailyReport) -> list[Alert]:
    """Return the alerts of the tickers that the run of `report` loaded. Of each kind, the most unusual come first."""
    summaries = sorted(report.select_run_tickers().ticker_summaries, key=lambda summary: -summary.normalized_return)
    alerts = [alert for summary in summaries for alert in _list_ticker_alerts(summary)] + _list_broad_move_alerts(
        summaries
    )
    if report.portfolio and report.portfolio.history:
        alerts += _list_var_alerts(report.portfolio.history)
    return list({alert.key: alert for alert in [*alerts, *_list_failure_alerts(report)[::-1]]}.values())
