"""The text of a notification."""

from datetime import date

from tasks.records.alerts import EarningsAlert, FailureAlert, OutlierAlert, StaleAlert, WideRangeAlert
from tasks.reporting.notification import build_message, format_alert_lines

DAY = date(2020, 3, 16)


def test_message_for_many_tickers_is_short():
    alerts = [
        alert
        for ticker in (f"T{index}" for index in range(85))
        for alert in (
            WideRangeAlert(ticker, DAY, 3.0),
            StaleAlert(ticker, DAY),
            FailureAlert(ticker, f"{ticker} " * 200, is_ticker=True),
            EarningsAlert(ticker, DAY, False, (-0.1, 0.1)),
            OutlierAlert(ticker, DAY, -0.12, (-0.03, 0.03)),
        )
    ]
    lines = format_alert_lines(alerts)
    assert (
        lines[0]
        == "85 tickers closed far outside their range: T0 -12.0%, T1 -12.0%, T2 -12.0%, T3 -12.0% and 81 others."
    )
    assert len(lines) == 5
    assert len("\n".join(lines)) < 500


def test_ticker_is_no_markdown_link():
    assert "](" not in build_message(None, DAY, ["[A](B) fell"], is_alert=True).body


def test_long_reason_is_shortened():
    (line,) = format_alert_lines([FailureAlert("A", "x" * 1000 + "\nsecond line", is_ticker=True)])
    assert len(line) < 200
