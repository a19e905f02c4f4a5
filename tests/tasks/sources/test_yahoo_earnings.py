import itertools
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from flows.forecast import forecast
from model.data.bars import FIELDS
from model.data.earnings import EARNINGS_AFTER_CLOSE, SESSIONS_TO_EARNINGS, UNCERTAIN_TIMING
from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.yahoo_earnings import load_dates_from_yahoo
from tests import synthetic_data
from tests.earnings import WIDE_RATIO, add_earnings_moves, compute_widths
from tests.fake_yahoo import build_chart_response
from tests.sources import load_market_data

VENDOR_DIRECTORY = Path(__file__).with_name("vendor_files")
UNKNOWN_LAYOUT_PAGE = "<table><tr><th>Another layout</th></tr><tr><td>1</td></tr></table>"
CONSENT_PAGE = "<html><form>Accept all</form></html>"
PAST_TIMES = ["April 23, 2024 at 4 PM EDT", "January 23, 2024 at 4 PM EST", "October 24, 2023 at 4 PM EDT"]
CONFIRMED_TIMES = ["July 23, 2024 at 4 PM EDT", *PAST_TIMES]
BARS = add_earnings_moves(
    synthetic_data.generate_bars(300, end_date="2024-07-31"), ["2023-10-25", "2024-01-24", "2024-04-24"]
)


@pytest.fixture
def load_history(yahoo, home, set_clock):
    """A function that loads a ticker with its earnings after the close of `day`. It resets `earnings_requests`."""

    def load_ticker_history(day, ticker="ABC", **chart_options):
        set_clock(f"{day} 17:00")
        yahoo.charts[ticker] = build_chart_response(BARS.loc[:day], **chart_options)
        yahoo.earnings_requests.clear()
        return join_covariates(load_market_data([ticker], "yahoo"), Covariates()).histories[ticker]

    return load_ticker_history


@pytest.fixture
def list_wide_days(load_history):
    """A function that forecasts each evening around 2024-07-23, and returns the days with a far wider interval."""

    def forecast_evenings():
        days, wide_days = BARS["2024-07-18":"2024-07-29"].index, []
        for as_of, day in itertools.pairwise(days):
            bars = load_history(str(as_of.date())).bars
            if compute_widths(bars).iloc[-1] > WIDE_RATIO * compute_widths(bars[[*FIELDS, "volume"]]).iloc[-1]:
                wide_days.append(day.day)
        return wide_days

    return forecast_evenings


@pytest.mark.parametrize(
    ("hour", "expected_days"), [("4 PM", [24]), ("3 PM", [23, 24]), ("8 AM", [23, 24]), ("12 AM", [24])]
)
def test_coming_time_is_weighed_with_past_reports(yahoo, list_wide_days, hour, expected_days):
    yahoo.earnings_pages["ABC"] = [f"July 23, 2024 at {hour} EDT", *PAST_TIMES]
    assert list_wide_days() == expected_days


def test_estimated_date_covers_neighbours(yahoo, list_wide_days):
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates["ABC"] = CONFIRMED_TIMES, "2024-07-23"
    assert list_wide_days() == [22, 23, 24, 25]


@pytest.mark.parametrize(("confirmed_symbols", "expected"), [(set(), True), ({"ABC"}, False)])
def test_calendar_marks_date_of_page_as_estimate(yahoo, load_history, confirmed_symbols, expected):
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates["ABC"] = CONFIRMED_TIMES, "2024-07-23"
    yahoo.confirmed_symbols = confirmed_symbols
    assert load_history("2024-07-15").next_earnings.is_estimated is expected


@pytest.mark.parametrize(
    ("ticker", "timezone", "hour"), [("ABC.PA", "Europe/Paris", "11 AM"), ("1234.T", "Asia/Tokyo", "1 AM")]
)
def test_whole_hour_before_close_covers_both_sessions(yahoo, load_history, ticker, timezone, hour):
    yahoo.earnings_pages[ticker] = [f"{day}, 2024 at {hour} EDT" for day in ("July 23", "April 23")]
    assert load_history("2024-07-19", ticker, timezone=timezone).bars[EARNINGS_AFTER_CLOSE].iloc[-1] == UNCERTAIN_TIMING


@pytest.mark.parametrize("file_name", ["yahoo_earnings_midnight_utc.html", "yahoo_earnings_stray_date.html"])
def test_recorded_page_gives_five_reports(yahoo, load_history, file_name):
    yahoo.earnings_pages["ABC"] = (VENDOR_DIRECTORY / file_name).read_text()
    history = load_history("2024-06-28")
    assert history.next_earnings.day == date(2024, 7, 23)
    assert len(load_dates_from_yahoo({"ABC": history}, allow_download=False)["ABC"]) == 5


def test_coming_stray_date_does_not_hide_report(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = (VENDOR_DIRECTORY / "yahoo_earnings_stray_date.html").read_text()
    assert load_history("2024-06-18").next_earnings.day == date(2024, 6, 20)
    yahoo.earnings_pages["ABC"] = 500
    assert load_history("2024-06-24").next_earnings.day == date(2024, 7, 23)


def test_past_stray_date_does_not_replace_cached_report(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = ["June 20, 2024 at 10 AM EDT", *CONFIRMED_TIMES]
    load_history("2024-06-28")
    yahoo.earnings_pages["ABC"] = ["June 20, 2024 at 10 AM EDT", *PAST_TIMES]
    assert load_history("2024-07-22").next_earnings.day == date(2024, 7, 23)


def test_estimate_survives_failure_of_calendar(yahoo, load_history, list_wide_days):
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates["ABC"] = CONFIRMED_TIMES, "2024-07-23"
    load_history("2024-07-15")
    yahoo.next_earnings_dates.clear()
    assert list_wide_days() == [22, 23, 24, 25]


def test_estimate_beside_stray_date_lasts_through_its_window(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = ["July 29, 2024 at 4 PM EDT", "July 19, 2024 at 4 PM EDT", *PAST_TIMES]
    yahoo.next_earnings_dates["ABC"] = "2024-07-29"
    assert load_history("2024-07-30").next_earnings.day == date(2024, 7, 29)


@pytest.mark.parametrize("page", [500, CONSENT_PAGE, UNKNOWN_LAYOUT_PAGE])
def test_failed_page_is_requested_at_next_run(yahoo, load_history, page):
    yahoo.earnings_pages["ABC"] = page
    assert load_history("2024-06-20").next_earnings.day is None
    yahoo.earnings_pages["ABC"] = CONFIRMED_TIMES
    assert load_history("2024-06-20").next_earnings.day == date(2024, 7, 23)


def test_server_error_is_retried_within_flow(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = 500
    load_history("2024-06-20")
    yahoo.earnings_requests.clear()
    forecast("ABC")
    assert len(yahoo.earnings_requests) >= 3


def test_fund_is_not_requested(yahoo, load_history):
    load_history("2024-06-20", instrument_type="ETF")
    assert not yahoo.earnings_requests
    assert load_history("2024-06-20", instrument_type="ETF").next_earnings is None  # from the cached bars


def test_cache_expires_after_one_week(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = CONFIRMED_TIMES
    load_history("2024-06-20")
    load_history("2024-06-26")
    assert not yahoo.earnings_requests
    load_history("2024-06-27")
    assert yahoo.earnings_requests


def test_cache_expires_daily_near_earnings(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = CONFIRMED_TIMES
    load_history("2024-07-15")
    load_history("2024-07-16")
    assert yahoo.earnings_requests
    load_history("2024-07-16")
    assert not yahoo.earnings_requests


def test_cache_of_format_1_is_read_and_refreshed(yahoo, load_history, home):
    load_history("2024-06-20")
    cache_text = '{"format": 1, "at": "2024-06-20T20:00:00Z", "reports": [{"day": "2024-07-23", "late": false}]}'
    (home / "bars/yahoo/ABC.earnings.json").write_text(cache_text)
    assert load_history("2024-06-20").next_earnings.day == date(2024, 7, 23)
    assert yahoo.earnings_requests


def test_broken_page_falls_back_to_estimate(yahoo, load_history):
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates["ABC"] = UNKNOWN_LAYOUT_PAGE, "2024-07-25"
    next_earnings = load_history("2024-06-27").next_earnings
    assert (next_earnings.day, next_earnings.is_estimated) == (date(2024, 7, 25), True)


def test_confirmed_dates_replace_estimate(yahoo, load_history):
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates["ABC"] = UNKNOWN_LAYOUT_PAGE, "2024-07-25"
    load_history("2024-06-27")
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates = CONFIRMED_TIMES, {}
    bars = load_history("2024-07-15").bars
    assert bars[[SESSIONS_TO_EARNINGS, EARNINGS_AFTER_CLOSE]].iloc[-1].tolist() == [6, 1]
    assert bars.loc["2024-04-22", SESSIONS_TO_EARNINGS] == 1


def test_failed_request_keeps_cached_date(yahoo, load_history):
    yahoo.earnings_pages["ABC"] = CONFIRMED_TIMES
    load_history("2024-07-15")
    yahoo.earnings_pages["ABC"] = "broken"
    assert load_history("2024-07-16").next_earnings.day == date(2024, 7, 23)


def test_past_estimate_is_replaced(yahoo, load_history):
    yahoo.earnings_pages["ABC"], yahoo.next_earnings_dates["ABC"] = "broken", "2024-07-02"
    load_history("2024-07-01")
    load_history("2024-07-03")
    yahoo.next_earnings_dates["ABC"] = "2024-07-16"
    assert load_history("2024-07-11").next_earnings.day == date(2024, 7, 16)


def test_repair_requests_past_hours_only_once(yahoo, home, set_clock):
    """yfinance repairs only the 730 days before the real date."""
    bars = synthetic_data.generate_bars(dates=pd.bdate_range(end=pd.Timestamp.now().normalize(), periods=100)[:-10])
    bars.loc[bars.index[40], "volume"] = 0
    request_counts = []
    for stop_index in (-2, -1):
        set_clock(f"{bars.index[stop_index].date()} 23:00")
        yahoo.charts["ABC"] = build_chart_response(bars.loc[: bars.index[stop_index]])
        load_market_data(["ABC"], "yahoo")
        request_counts.append(len(yahoo.intraday_requests))
    assert request_counts[0] == request_counts[1] > 0
