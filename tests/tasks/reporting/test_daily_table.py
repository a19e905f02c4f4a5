from datetime import date

import pytest

from tasks.reporting import messages
from tasks.reporting.daily_table import build_daily_table
from tasks.reporting.prices import format_price, format_return
from tests.daily_reports import build_close_forecast, build_report, build_summary


def build_columns(*summaries):
    table = build_daily_table(summaries, [1])
    return dict(zip(table.header, zip(*table.rows, strict=True), strict=True))


@pytest.mark.parametrize(
    ("ticker", "price", "expected"),
    [
        ("F", 7.21000003815, "7.21"),
        ("BRK-B", 412.5, "412.50"),
        ("EURUSD=X", 1.08, "1.0800"),
        ("EURUSD", 1.0845, "1.0845"),
        ("MXN=X", 17.1234, "17.123"),
        ("XRP-USD", 2.5, "2.5000"),
        ("SHIB-USD", 0.000012345, "0.000012345"),
    ],
)
def test_format_price(ticker, price, expected):
    assert format_price(price, price, ticker) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(-0.0004, "0.0%"), (0.0004, "0.0%"), (-0.0006, "-0.1%"), (1, "+100.0%")]
)
def test_format_return(value, expected):
    assert format_return(value) == expected


def test_miss_is_in_upper_case():
    summaries = (build_summary("A", last_close=close) for close in (90.0, 103.0, 101.0))
    assert build_columns(*summaries)["vs forecast"] == ("FAR BELOW", "ABOVE", "inside")


def test_shared_end_date_is_in_heading():
    assert build_columns(build_summary("A"))["week to 4 Jul"] == ("95.53 to 104.47",)


def test_different_end_dates_are_in_own_column():
    summary = build_summary("B")
    summary.forecasts_by_horizon[5] = build_close_forecast(100.0, date(2024, 7, 5), 5)
    assert build_columns(build_summary("A"), summary)["week ends"] == ("4 Jul", "5 Jul")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"local_date": date(2024, 6, 28)}, ["A reports earnings today, Fri 28 Jun."]),
        ({"local_date": date(2024, 6, 26)}, ["A reports earnings on Fri 28 Jun."]),
        ({"is_earnings_date_estimated": True}, ["A probably reports earnings tomorrow, Fri 28 Jun."]),
        (
            {"earnings_date": date(2024, 6, 27)},
            ["A had earnings today, Thu 27 Jun, which may still move the next close."],
        ),
        ({"has_session_closed": True}, []),
    ],
)
def test_earnings_warning(changes, expected):
    report = build_report([build_summary("A", **{"earnings_date": date(2024, 6, 28)} | changes)])
    assert messages.format_warnings(report) == expected


def test_dividend_note_has_amount_and_quoted_return():
    summary = build_summary("KO", previous_close=49.5, last_close=49.5, dividend_fraction=0.01)
    assert messages.format_dividend_note(summary) == (
        "KO went ex-dividend by 0.50 a share. Its move of 0.0% counts that dividend, so your broker may show -1.0%."
    )
