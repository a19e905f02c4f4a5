import exchange_calendars
import pandas as pd
import pytest

from model.data.trading_days import EVERY_DAY, WEEKDAYS
from tasks.sources import calendar
from tasks.sources.calendar import Calendar
from tests import synthetic_data

NYSE_CALENDAR = Calendar.from_exchange("XNYS")


@pytest.fixture
def future_clock(set_clock):
    """A current time beyond the holidays that XSHG has published."""
    set_clock("2045-03-01")


@pytest.mark.parametrize(
    ("local_time", "expected_date"),
    [
        pytest.param("2024-07-03 13:10", "2024-07-02", id="early_close_within_feed_delay"),
        pytest.param("2024-07-03 13:30", "2024-07-03", id="early_close_after_feed_delay"),
        pytest.param("2024-07-04 18:00", "2024-07-03", id="holiday"),
        pytest.param("2024-07-05 15:00", "2024-07-03", id="session_after_holiday"),
    ],
)
def test_get_last_completed_session(local_time, expected_date):
    now = pd.Timestamp(local_time, tz="America/New_York")
    assert NYSE_CALENDAR.get_last_completed_session(now) == pd.Timestamp(expected_date)


@pytest.mark.parametrize(
    ("symbol", "expected_expression"),
    [
        ("GOOG", "0 17 * * 1,2,3,4,5"),
        ("7203.T", "30 16 * * 1,2,3,4,5"),
        ("BTC-USD", "0 1 * * 0,1,2,3,4,5,6"),
        ("EURUSD=X", "0 1 * * 2,3,4,5,6"),
    ],
)
def test_build_cron_expression_one_hour_after_close(set_clock, symbol, expected_expression):
    set_clock("2026-05-04")
    assert calendar.infer_calendar_from_symbol(symbol).build_cron_expression() == expected_expression


def test_build_cron_expression_beyond_published_holidays(future_clock):
    assert Calendar.from_exchange("XSHG").build_cron_expression() == "0 16 * * 1,2,3,4,5"


def test_get_session_after_beyond_published_holidays(future_clock):
    session = Calendar.from_exchange("XSHG").get_session_after(pd.Timestamp("2045-03-03"))
    assert session.name == pd.Timestamp("2045-03-06")
    assert session["close"] == pd.Timestamp("2045-03-06 07:00Z")


@pytest.mark.parametrize(
    ("exchange", "session_date", "expected"),
    [
        ("XSHG", "2024-03-06", True),
        ("XSHG", "2045-03-06", False),
        ("XTKS", "2024-03-06", True),
        ("XTKS", "1990-03-06", False),
    ],
)
def test_has_holiday_data_only_in_published_range(future_clock, exchange, session_date, expected):
    assert Calendar.from_exchange(exchange).has_holiday_data(pd.Timestamp(session_date)) is expected


def test_get_trading_days_before_published_holidays(future_clock):
    dates, now = pd.bdate_range("1990", "1991"), pd.Timestamp("2024-01-01T00:00Z")
    trading_days = Calendar.from_exchange("XTKS").get_trading_days(dates, now)
    assert trading_days.sessions.empty
    assert trading_days.non_trading_days.empty


@pytest.mark.parametrize(
    ("dates", "expected_name"),
    [
        pytest.param(synthetic_data.generate_bars(120).index, "XNYS", id="nyse_sessions"),
        pytest.param(pd.bdate_range("2023", "2024"), WEEKDAYS, id="weekdays"),
        pytest.param(pd.date_range("2023", "2024"), EVERY_DAY, id="every_day"),
    ],
)
def test_infer_calendar_from_dates(dates, expected_name):
    assert calendar.infer_calendar_from_dates("X", dates).name == expected_name


@pytest.mark.parametrize(
    ("symbol", "expected_exchange"),
    [
        ("SAP.F", "XFRA"),
        ("OPAP.AT", "ASEX"),
        ("OTP.BD", "XBUD"),
        ("CEZ.PR", "XPRA"),
        ("YPFD.BA", "XBUE"),
        ("^N225", "XTKS"),
    ],
)
def test_infer_calendar_from_symbol(symbol, expected_exchange):
    assert calendar.infer_calendar_from_symbol(symbol).name == expected_exchange


def test_exchanges_exist_in_exchange_calendars():
    assert set(calendar.EXCHANGES) <= set(exchange_calendars.get_calendar_names())
