"""Earnings files: their columns, dates and times, and the sessions that they widen."""

from datetime import date

import numpy as np
import pytest

from model.data.earnings import EARNINGS_AFTER_CLOSE, SESSIONS_TO_EARNINGS
from model.errors import UserError
from model.features.feature_matrix import compute_feature_matrix
from tasks.forecasting.lists import ListChanges, create_list
from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.factory import save_read_options
from tests import synthetic_data
from tests.earnings import add_earnings_moves, list_wide_sessions
from tests.sources import load_market_data

BARS = synthetic_data.generate_bars(130)
PAST_DAYS = ["2023-04-25", "2023-07-25", "2023-10-24", "2024-01-23"]
MOVED_BARS = add_earnings_moves(
    synthetic_data.generate_bars(400), ["2023-04-26", "2023-07-26", "2023-10-25", "2024-01-24"]
)


@pytest.fixture
def join_file(tmp_path):
    def join_earnings_file(csv_text, ticker="ABC", bars=BARS, covariates=None):
        (tmp_path / "earnings.csv").write_text(csv_text)
        market = load_market_data([ticker], synthetic_data.write_csv(bars, tmp_path / "bars.csv"))
        return join_covariates(market, covariates or Covariates(str(tmp_path / "earnings.csv"))).histories[ticker]

    return join_earnings_file


def get_next_announcement(history):
    """Return the sessions until the next announcement, and whether it is after the close."""
    return history.bars[[SESSIONS_TO_EARNINGS, EARNINGS_AFTER_CLOSE]].iloc[-1].tolist()


@pytest.mark.parametrize(
    ("csv_text", "expected_after_close_flag"),
    [
        ("ticker,date\nabc,2024-07-02\nXYZ,2024-07-01", np.nan),
        ("Symbol;Earnings Date;Time\nABC;2024-07-02;16:30", 1),
        ("date,timing\n2024-07-02,BMO", 0),
        ("date,eps\n2024-07-02,1.5", np.nan),
        ('ticker,date\nABC,"July 2, 2024 at 4 PM EDT"', 1),
        ("ticker,date\nABC,2024-07-02 4:30 p.m.", 1),
        ("ticker,date\nABC,2024-07-02 16h30", 1),
        ("ticker,date\nABC,2024-07-02T12:00:00Z", 0),
        ("ticker,date\nABC,2024-07-03 01:00:00+00:00", 1),
        ("ticker,date\nABC,2024-07-02 00:00:00-04:00", np.nan),
        ("ticker,date\nXYZ,TBA\nABC,2024-07-02\nQRS,\nXYZ,2024-07-01", np.nan),
        ("ticker,date,report_date\nABC,2024-03-31,2024-07-02", np.nan),
        ("as_of_date,ticker,datadate,date\n2024-06-01,ABC,2024-03-31,2024-07-02", np.nan),
        ("date,time,earnings_call_date,published_at\n2024-07-02,AMC,2024-07-03,2024-06-01", 1),
        ("date,reported_date\n2024-04-02,2024-04-02\n2024-07-02,", np.nan),
        ("Date,Estimate,Reported,Time\n2024-04-02,$0.55,$0.60,After Close\n2024-07-02,$0.50,--,After Close", 1),
        ("date,Time (PT)\n2024-07-02,13:30", 1),
        ("Date (PT)\n2024-07-02 13:30", 1),
        ("date,time,timezone\n2024-07-02,13:30,America/Los_Angeles", 1),
        ("date,timeOfTheDay\n2024-07-02,post-market", 1),
        ("date,earnings_call_time,release_time\n2024-07-02,17:00,08:00", 0),
        ("date,event name,session\n2024-04-02,Q1 results,AM\n2024-07-02,Q2 results,PM", np.nan),
        ("date,slot\n2024-07-02,AMC", 1),
        ("Wertpapier,date\nXYZ,2024-07-01\nABC,2024-07-02", np.nan),
        ("ticker,date,time\nABC,2024-07-02,\nABC,2024-07-02,AMC", 1),
        ("ticker,date,time\nABC,2024-07-02,AMC\nABC,2024-07-03,BMO", 1),
    ],
)
def test_earnings_file_format(join_file, csv_text, expected_after_close_flag):
    history = join_file(csv_text)
    assert (history.next_earnings.day, history.next_earnings.is_estimated) == (date(2024, 7, 2), False)
    np.testing.assert_equal(get_next_announcement(history), [2, expected_after_close_flag])


@pytest.mark.parametrize(
    ("expected_after_close_flag", "time_texts"),
    [
        (
            1,
            [
                "16:30",
                "4:30 p.m.",
                "4.30PM",
                "4 pm",
                "1:30 PM PT",
                "3:05 PM CT",
                "press release 16:30",
                "16h30",
                "16:30:00 PM",
            ],
        ),
        (
            1,
            [
                "1:30 pm Pacific Time",
                "13:30 (America/Los_Angeles)",
                "22:05 CEST",
                "20:30 UTC",
                "13:30 UTC-7",
                "Los Angeles 13:30",
            ],
        ),
        (1, ["AMC", "After Market Close", "time-after-hours", "post-market", "after 4:30", "1899-12-30 16:30:00"]),
        (
            0,
            [
                "08:30",
                "8:30 AM",
                "15:59",
                "12:30 PM PT",
                "17:00 London",
                "16:30 UTC+2",
                "BeforeMarket",
                "time-pre-market",
            ],
        ),
        (np.nan, ["TNS", "time-not-supplied", "after the open", "00:00"]),
    ],
)
def test_earnings_time_spelling(join_file, expected_after_close_flag, time_texts):
    flags = {text: get_next_announcement(join_file(f"date,time\n2024-07-02,{text}"))[1] for text in time_texts}
    np.testing.assert_equal(flags, dict.fromkeys(time_texts, expected_after_close_flag))


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [
        ("a,b\n1,2", "Its header is 'a', 'b'"),
        ("date,time\n2024-07-02,4:30", "Line 2 has '4:30', which could be AM or PM"),
        ("date,time\n2024-04-02,16:30\n2024-07-02,4:30", "Line 3 has '4:30', which could be AM or PM"),
        ("date,time\n2024-04-02,4:30 PM\n2024-07-02,6:00", "Line 3 has '6:00', which could be AM or PM"),
        ("date,time\n2024-07-02,16:30+99:99", "unknown zone"),
        ("date,time\n2024-07-02,before midnight", "is not a time of day"),
        ("date,time\n2024-07-02,1630", "is not a time of day"),
        ("date,time\n2024-07-02,25:30", "is not a time of day"),
        ("date,time\n2024-07-02,16:30 XYZT", "unknown zone"),
        ("date,time\n2024-07-02,release 16:05 call 08:30", "second time"),
        ("date,time\n2024-07-02,BMO 16:30", "two different times"),
        ("report_date,earnings_date\n2024-06-30,2024-07-02", "report_date and earnings_date could each be"),
        ("date\n2023-12-31\n2024-03-31\n2024-06-30", "as a quarter's end is"),
        ("company,date\nOne Inc,2024-07-01\nTwo Inc,2024-07-02", "company names several companies"),
        ("Wertpapier,date\nXYZ,2024-07-01\nQRS,2024-07-02", "wertpapier names several companies"),
        ("date\n02/07/2024", "--date-format"),
    ],
)
def test_earnings_file_is_refused(join_file, csv_text, expected_message):
    with pytest.raises(UserError, match=f"earnings.csv: .*{expected_message}"):
        join_file(csv_text)


def test_earnings_file_accepts_morning_time_beside_24_hour_times(join_file):
    assert get_next_announcement(join_file("date,time\n2024-04-02,16:30\n2024-07-02,7:00")) == [2, 0]


def test_date_format_applies_to_earnings_file_beside_iso_prices(join_file, tmp_path):
    save_read_options(synthetic_data.write_csv(BARS, tmp_path / "bars.csv"), None, "%d/%m/%Y")
    assert join_file("date\n02/07/2024").next_earnings.day == date(2024, 7, 2)


def test_date_format_of_prices_does_not_match_part_of_iso_date(join_file, tmp_path):
    save_read_options(synthetic_data.write_csv(BARS, tmp_path / "bars.csv"), None, "%d-%m-%y")
    assert join_file("date\n2024-07-02").next_earnings.day == date(2024, 7, 2)


@pytest.mark.parametrize(("ticker", "expected_day"), [("ABC", date(2024, 7, 2)), ("XYZ", None)])
def test_list_keeps_earnings_file_without_tickers_for_first_ticker(join_file, tmp_path, ticker, expected_day):
    forecast_list = create_list("a", "sample", None)
    forecast_list = forecast_list.apply_changes(ListChanges("sample", {}, str(tmp_path / "earnings.csv")), ["ABC"])
    covariates = forecast_list.apply_changes(ListChanges("sample", {}), [ticker]).covariates
    assert join_file("date\n2024-07-02", ticker, covariates=covariates).next_earnings.day == expected_day


def test_earnings_file_that_has_run_out_gives_previous_day(join_file):
    next_earnings = join_file("date\n2024-01-23\n2024-04-23").next_earnings
    assert (next_earnings.day, next_earnings.previous_day) == (None, date(2024, 4, 23))


@pytest.mark.parametrize(
    ("last_lines", "expected_sessions"),
    [
        pytest.param(["2024-04-23,16:30"], ["2024-04-24"], id="usual_time"),
        pytest.param(["2024-04-23,"], ["2024-04-24"], id="unknown_time"),
        pytest.param(["2024-04-23,BMO"], ["2024-04-23", "2024-04-24"], id="time_contradicted_by_past_moves"),
        pytest.param(["2024-04-23,AMC", "2024-04-24,AMC"], ["2024-04-24", "2024-04-25"], id="moved_date"),
    ],
)
def test_earnings_file_widens_possible_sessions(join_file, last_lines, expected_sessions):
    csv_text = "\n".join(["date,time", *(f"{day},AMC" for day in PAST_DAYS), *last_lines])
    assert list_wide_sessions(join_file(csv_text, bars=MOVED_BARS).bars, "2024-03-01") == expected_sessions


def test_moved_date_counts_once_over_long_horizon(join_file):
    def compute_features(*last_days):
        bars = join_file(
            "\n".join(["date,time", *(f"{day},AMC" for day in (*PAST_DAYS, *last_days))]), bars=MOVED_BARS
        ).bars
        return compute_feature_matrix(bars[:"2024-04-15"]).compute_horizon_features(np.array([20]), 0)[0, -1]

    np.testing.assert_allclose(compute_features("2024-04-23", "2024-04-24"), compute_features("2024-04-23"))
