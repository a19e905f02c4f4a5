"""The text of a notification: a short line for each kind of alert, with the most important first."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from model.symbols import format_ticker_list

from ..records.alerts import (
    Alert,
    BroadMoveAlert,
    EarningsAlert,
    FailureAlert,
    OutlierAlert,
    RunAlert,
    RunOutcome,
    StaleAlert,
    VarAlert,
    WideRangeAlert,
)
from .formatting import format_horizon, format_money, format_short_date, group_keys_by_value
from .prices import format_return, format_return_range

MAX_NAMED_COUNT = 4  # tickers in a line
MAX_REASON_LENGTH = 160
MAX_REASON_COUNT = 2  # distinct reasons of failed tickers
_RUN_OUTCOME_LABELS = {RunOutcome.FAILED: "failed", RunOutcome.TIMED_OUT: "timed out", RunOutcome.CRASHED: "crashed"}


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    is_alert: bool


def join_names(names: Sequence[str]) -> str:
    return format_ticker_list(names, MAX_NAMED_COUNT)


def _shorten_reason(reason: str) -> str:
    return textwrap.wrap(reason, MAX_REASON_LENGTH, max_lines=1, placeholder=" …")[0] if reason.strip() else ""


def _format_var_alerts(alerts: Sequence[VarAlert]) -> list[str]:
    lines = []
    for record in (alert.record for alert in alerts[:MAX_NAMED_COUNT]):
        level = record.exceeded_level
        assert record.pnl is not None and level
        loss, var = (
            format_money(x, record.gross_value, record.currency) for x in (-record.pnl, record.var_by_level[level])
        )
        period = "on" if record.horizon == 1 else f"in the {format_horizon(record.horizon)} to"
        lines.append(
            f"Your portfolio lost {loss} ({-record.pnl / record.gross_value:.1%}) {period} "
            f"{format_short_date(record.end_date)}, beyond its {100 * level:g}% VaR of {var}."
        )
    return lines


def _format_outliers(alerts: Sequence[OutlierAlert]) -> list[str]:
    if len(alerts) > 2:
        moves = join_names([f"{alert.ticker} {alert.simple_return:+.1%}" for alert in alerts])
        has_ranges = all(alert.expected_returns for alert in alerts)
        event = "closed far outside their range" if has_ranges else "moved far more than usual"
        return [f"{len(alerts)} tickers {event}: {moves}."]
    return [
        f"{alert.ticker} {'rose' if alert.simple_return > 0 else 'fell'} {abs(alert.simple_return):.1%}, "
        + (
            f"far outside its range of {format_return_range(alert.expected_returns)}."
            if alert.expected_returns
            else "far more than on a usual day."
        )
        for alert in alerts
    ]


def _format_earnings(alerts: Sequence[EarningsAlert]) -> list[str]:
    lines = []
    for day in sorted({alert.day for alert in alerts}):
        due = [alert for alert in alerts if alert.day == day]
        names = join_names([alert.ticker + " (est.)" * alert.is_estimated for alert in due])
        line = f"{names} report{'s' * (len(due) == 1)} on {format_short_date(day)}."
        if len(due) == 1 and due[0].expected_returns:
            line += f" Next close: {format_return_range(due[0].expected_returns)}."
        lines.append(line)
    return lines


def _format_failures(alerts: Sequence[FailureAlert]) -> list[str]:
    ticker_reasons = {alert.name: _shorten_reason(alert.reason) for alert in alerts if alert.is_ticker}
    tickers_by_reason = group_keys_by_value(ticker_reasons)
    lines = [f"No forecast for {join_names(tickers)}: {reason}" for reason, tickers in tickers_by_reason.items()]
    if len(lines) > MAX_REASON_COUNT:
        lines = [f"No forecast for {join_names(list(ticker_reasons))}. `nextbar status` says why."]
    return lines + [
        f"{alert.name.capitalize()}: {_shorten_reason(alert.reason)}" for alert in alerts if not alert.is_ticker
    ]


def format_alert_lines(alerts: Sequence[Alert]) -> list[str]:
    def select_alerts[A](alert_type: type[A]) -> list[A]:
        return [alert for alert in alerts if isinstance(alert, alert_type)]

    lines = [
        f"The forecast {_RUN_OUTCOME_LABELS[alert.outcome]}. {_shorten_reason(alert.reason)}".rstrip()
        for alert in select_alerts(RunAlert)
    ]
    lines += _format_var_alerts(select_alerts(VarAlert))
    lines += [
        f"{len(alert.tickers)} of {alert.ticker_count} tickers closed {'below' if alert.is_fall else 'above'} their "
        f"range. The typical move was {format_return(alert.median_return)}."
        for alert in select_alerts(BroadMoveAlert)
    ]
    lines += _format_outliers(select_alerts(OutlierAlert))
    lines += _format_earnings(select_alerts(EarningsAlert)) + _format_failures(select_alerts(FailureAlert))
    if stale_alerts := select_alerts(StaleAlert):
        last_day = max(alert.last_bar_date for alert in stale_alerts)
        names = join_names(sorted(alert.ticker for alert in stale_alerts))
        lines.append(f"Stale: no prices for {names} since {format_short_date(last_day)} {last_day.year}.")
    if wide_alerts := sorted(select_alerts(WideRangeAlert), key=lambda alert: -alert.width_ratio):
        ratios = join_names([f"{alert.ticker} {alert.width_ratio:.1f}x" for alert in wide_alerts])
        lines.append(f"Next range far wider than usual: {ratios}.")
    return list(dict.fromkeys(lines))


def build_message(list_name: str | None, day: date, lines: Sequence[str], is_alert: bool) -> Message:
    """Return a message of `lines`. A word joiner keeps a ticker from being a mention or a link in a chat."""
    title, body = f"nextbar{f' {list_name}' * bool(list_name)}, {format_short_date(day)}", "\n".join(lines)
    title, body = (re.sub(r"(?<!\w)@|\](?=\()", "\\g<0>\N{WORD JOINER}", text) for text in (title, body))
    return Message(title, body, is_alert)
