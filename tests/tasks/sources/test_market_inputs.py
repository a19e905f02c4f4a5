from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from model.data.bars import FIELDS
from model.data.trading_days import EVERY_DAY, WEEKDAYS
from model.errors import UserError
from model.evaluation.periods import Period, Split
from model.features.market import (
    MARKET_PREFIX,
    WARM_UP_DAY_COUNT,
    compute_market_state,
    get_market_mask,
)
from model.recipe import Recipe
from model.symbols import MARKET_TICKERS
from tasks.download import download_bars
from tasks.experiments.planning import create_job
from tasks.reporting.notices import format_incomplete_market_inputs, format_notice
from tasks.sources.calendar import NYSE_CALENDAR, Calendar
from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.dataframe import DataFrameSource
from tasks.sources.factory import create_source
from tasks.sources.market_coverage import find_incomplete_market_inputs, find_missing_market_inputs
from tasks.sources.market_data import PriceHistory
from tasks.sources.market_inputs import get_us_session_dates, join_market_state
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.market_inputs import generate_market_bars, publish_market_bars, write_price_directory
from tests.sources import load_market_data

BARS, MARKET_BARS = synthetic_data.generate_bars(300), generate_market_bars()
CALENDARS = {
    "new_york": NYSE_CALENDAR,
    "london": Calendar.from_exchange("XLON"),
    "tokyo": Calendar.from_exchange("XTKS"),
    "sydney": Calendar.from_exchange("XASX"),
    "crypto": Calendar(EVERY_DAY, "UTC"),
    "currency": Calendar(WEEKDAYS, "Europe/London"),
    "unknown": Calendar(WEEKDAYS, "UTC"),
}
SAME_DAY_CALENDAR_NAMES = ("new_york", "crypto")
EARLY_CLOSE_DATES = (date(2023, 7, 3), date(2023, 11, 24))


def join_market(source, tickers=None, origin=None, **options):
    covariates = Covariates.from_arguments(None, None, origin)
    return join_covariates(load_market_data(tickers, source), covariates, **options)


def get_market_columns(bars):
    return bars.filter(like=MARKET_PREFIX)


def get_last_vix(market, ticker="ABC"):
    return np.exp(market.bars_by_ticker[ticker][f"{MARKET_PREFIX}log_vix"].iloc[-1])


def assert_has_latest_vix(market):
    assert get_last_vix(market) == pytest.approx(MARKET_BARS["^VIX"]["close"].iloc[-1], rel=1e-5)


def concatenate_tickers(bars_by_ticker):
    return pd.concat(bars.assign(ticker=ticker) for ticker, bars in bars_by_ticker.items())


@pytest.fixture
def prices_csv(tmp_path):
    return synthetic_data.write_csv(BARS, tmp_path / "abc.csv")


@pytest.fixture
def published_yahoo(home, yahoo):
    yahoo.charts["ABC"] = build_chart_response(BARS)
    publish_market_bars(yahoo, MARKET_BARS)
    return yahoo


@pytest.mark.parametrize(
    "calendar_name, day, expected_date",
    [
        ("new_york", "2024-06-28", "2024-06-28"),
        ("new_york", "2023-11-24", "2023-11-24"),  # an early close
        ("london", "2024-06-28", "2024-06-27"),
        ("london", "2023-11-24", "2023-11-22"),  # 90 minutes before the early close, after Thanksgiving
        ("london", "2024-05-06", "2024-05-03"),  # a bar on a bank holiday
        ("tokyo", "2024-06-24", "2024-06-21"),
        ("sydney", "2024-06-20", "2024-06-18"),  # after Juneteenth
        ("crypto", "2024-06-28", "2024-06-28"),
        ("crypto", "2024-06-30", "2024-06-28"),
        ("currency", "2024-06-28", "2024-06-27"),
        ("unknown", "2024-06-28", "2024-06-27"),
        ("new_york", "1962-01-02", None),
    ],
)
def test_get_us_session_dates(calendar_name, day, expected_date):
    session_dates = get_us_session_dates(CALENDARS[calendar_name], pd.DatetimeIndex([day]))
    assert session_dates.tolist() == [pd.Timestamp(expected_date)]


@pytest.mark.parametrize("calendar_name", CALENDARS)
@given(day=st.dates(date(2023, 1, 10), date(2024, 6, 20)), changed_ticker=st.sampled_from(MARKET_TICKERS))
@example(day=EARLY_CLOSE_DATES[0], changed_ticker="SPY")
@example(day=EARLY_CLOSE_DATES[1], changed_ticker="^VIX")
def test_join_market_state_has_no_look_ahead(calendar_name, day, changed_ticker):
    calendar = CALENDARS[calendar_name]
    bars = synthetic_data.generate_bars(dates=calendar.list_sessions("2023-01-01", "2024-06-28"))
    as_of, us_dates = bars[: str(day)].index[-1], MARKET_BARS["SPY"].index
    # The oracle compares dates, independently of the close times that the join uses.
    is_known = us_dates <= as_of if calendar_name in SAME_DAY_CALENDAR_NAMES else us_dates < as_of

    def join_with_changed_sessions(dates):
        changed_bars = MARKET_BARS[changed_ticker].copy()
        changed_bars.loc[dates, FIELDS] *= 1.05
        state = compute_market_state(*(MARKET_BARS | {changed_ticker: changed_bars}).values())
        history = join_market_state({"ABC": PriceHistory("ABC", bars, calendar)}, state)["ABC"]
        return get_market_columns(history.bars)[:as_of]

    expected_columns = join_with_changed_sessions([])
    assert expected_columns.notna().all(axis=None)
    assert join_with_changed_sessions(us_dates[~is_known]).equals(expected_columns)
    assert not join_with_changed_sessions(us_dates[is_known][-1:]).iloc[-1].equals(expected_columns.iloc[-1])


def test_missing_session_is_not_filled(prices_csv, tmp_path):
    vix_bars = MARKET_BARS["^VIX"].drop(pd.Timestamp("2024-06-12"))
    origin = write_price_directory(tmp_path / "market", MARKET_BARS | {"^VIX": vix_bars})
    bars = join_market(prices_csv, origin=origin).bars_by_ticker["ABC"]
    assert bars.index[~get_market_mask(bars)].tolist() == [pd.Timestamp("2024-06-12")]


@pytest.mark.parametrize("vix_name", ["^VIX", "VIX", "vix"])
def test_market_directory_accepts_vix_name(prices_csv, tmp_path, vix_name):
    origin = write_price_directory(tmp_path / "market", {"SPY": MARKET_BARS["SPY"], vix_name: MARKET_BARS["^VIX"]})
    assert_has_latest_vix(join_market(prices_csv, origin=origin))


def test_market_file_with_ticker_column(prices_csv, tmp_path):
    origin = synthetic_data.write_csv(concatenate_tickers(MARKET_BARS), tmp_path / "market.csv")
    assert_has_latest_vix(join_market(prices_csv, origin=origin))


@pytest.mark.parametrize("columns", [FIELDS, ["close"]], ids=["bars", "close_only"])
@pytest.mark.parametrize("factor", [2, 4])
def test_vix_jump_is_not_a_split(tmp_path, columns, factor):
    vix_bars = MARKET_BARS["^VIX"][columns].copy()
    vix_bars.loc["2024-06-20":] *= factor
    market = join_market(write_price_directory(tmp_path, MARKET_BARS | {"^VIX": vix_bars, "ABC": BARS}))
    assert not market.failures
    assert get_last_vix(market) == pytest.approx(vix_bars["close"].iloc[-1], rel=1e-5)


@pytest.mark.parametrize(
    "bars_by_ticker, expected_message",
    [
        ({"SPY": MARKET_BARS["SPY"]}, r"lacks \^VIX"),
        ({"^VIX": MARKET_BARS["^VIX"]}, "lacks SPY"),
        (generate_market_bars(1), "more than 20 common sessions"),
        (MARKET_BARS | {"SPY": MARKET_BARS["SPY"][["close"]]}, "SPY has only closes"),
        (MARKET_BARS | {"SPY": MARKET_BARS["SPY"][["volume"]]}, "SPY.csv: "),
        ({}, "has 0 CSV"),
    ],
    ids=["no_vix", "no_spy", "too_short", "close_only_spy", "unreadable", "empty"],
)
def test_unusable_market_argument_raises(prices_csv, tmp_path, bars_by_ticker, expected_message):
    origin = write_price_directory(tmp_path / "market", bars_by_ticker)
    with pytest.raises(UserError, match=f"--market {origin} cannot be used.*{expected_message}"):
        join_market(prices_csv, origin=origin, strict=False)


def test_unusable_stored_market_path_is_a_notice(prices_csv, tmp_path):
    covariates = Covariates(market=str(tmp_path / "absent"), is_market_stored=True)
    notice = find_missing_market_inputs(join_covariates(load_market_data(None, prices_csv), covariates, strict=True))
    assert format_notice(notice) == (
        f"Forecast without market inputs: SPY and ^VIX from {tmp_path / 'absent'} did not load. "
        "There is no such file or directory."
    )


@pytest.mark.parametrize("tickers", [None, ["ABC"], ["ABC", "SPY"]])
@pytest.mark.parametrize("layout", ["directory", "file", "dataframe"])
def test_source_with_both_tickers_supplies_them(tmp_path, layout, tickers):
    bars_by_ticker = MARKET_BARS | {"ABC": BARS}
    if layout == "dataframe":
        source = DataFrameSource(concatenate_tickers(bars_by_ticker))
    elif layout == "file":
        source = create_source(synthetic_data.write_csv(concatenate_tickers(bars_by_ticker), tmp_path / "all.csv"))
    else:
        source = create_source(write_price_directory(tmp_path, bars_by_ticker))
    market = join_covariates(source.load(tickers), Covariates())
    assert market.tickers == sorted(tickers or bars_by_ticker)
    assert_has_latest_vix(market)


@pytest.mark.parametrize("ticker", ["ABC", "SPY", "^VIX"])
def test_file_without_ticker_column_has_no_market_inputs(published_yahoo, prices_csv, ticker):
    market = join_market(prices_csv, [ticker])
    assert market.market_inputs is None
    assert not published_yahoo.chart_requests


def test_directory_with_only_spy_has_no_market_inputs(tmp_path):
    assert join_market(write_price_directory(tmp_path, {"ABC": BARS, "SPY": MARKET_BARS["SPY"]})).market_inputs is None


def test_file_source_takes_market_inputs_from_yahoo_on_request(published_yahoo, prices_csv):
    assert_has_latest_vix(join_market(prices_csv, origin="yahoo"))


def test_yahoo_source_fetches_market_inputs_by_default(published_yahoo):
    market = join_market("yahoo", ["ABC"])
    assert_has_latest_vix(market)
    assert [check.ticker for check in market.build_data_checks()] == ["ABC"]


def test_empty_origin_fetches_no_market_inputs(published_yahoo):
    assert join_market("yahoo", ["ABC"], "").market_inputs is None
    assert set(published_yahoo.chart_requests) == {"ABC"}


def test_market_columns_are_not_cached(published_yahoo):
    join_market("yahoo", ["ABC", "SPY"])
    for ticker in ("ABC", *MARKET_TICKERS):
        assert get_market_columns(create_source("yahoo").read_cached_history(ticker).bars).empty


def test_current_cache_needs_no_request(published_yahoo):
    join_market("yahoo", ["ABC"])
    published_yahoo.chart_requests.clear()
    assert_has_latest_vix(join_market("yahoo", ["ABC"]))
    assert not published_yahoo.chart_requests


def test_provisional_market_bar_is_refreshed(published_yahoo, prices_csv, set_clock):
    set_clock("2024-06-28 16:30")
    publish_market_bars(published_yahoo, {ticker: bars * 1.01 for ticker, bars in MARKET_BARS.items()})
    join_market(prices_csv, origin="yahoo")
    set_clock("2024-06-28 18:00")
    publish_market_bars(published_yahoo, MARKET_BARS)
    assert_has_latest_vix(join_market(prices_csv, origin="yahoo"))


def test_cached_final_periods_need_no_request(published_yahoo, set_clock):
    arguments = create_source("yahoo"), ["ABC"], Covariates(), [Recipe(recipe="calibrated", test="2024:2024-06-28")]
    download_bars.fn(*arguments)
    set_clock("2024-08-01")
    published_yahoo.chart_requests.clear()
    assert_has_latest_vix(download_bars.fn(*arguments))
    assert not published_yahoo.chart_requests


def test_data_digest_ignores_later_market_bars(prices_csv, tmp_path):
    def compute_data_digest(end_date):
        bars_by_ticker = {ticker: bars[:end_date] for ticker, bars in MARKET_BARS.items()}
        market = join_market(prices_csv, origin=write_price_directory(tmp_path / end_date, bars_by_ticker))
        return create_job(market, "train", Recipe(), Split(Period(end=date(2024, 6, 3)))).data_digest

    assert compute_data_digest("2024-06-03") == compute_data_digest("2024-06-28") != compute_data_digest("2024-05-31")


def test_failed_spy_request_ends_market_requests(published_yahoo):
    published_yahoo.inject_fault = lambda symbol: (503, "<html>") if symbol in MARKET_TICKERS else None
    message = format_notice(find_missing_market_inputs(join_market("yahoo", ["ABC"])))
    assert message.endswith("SPY and ^VIX from Yahoo did not load. Yahoo cannot be reached (HTTP 503).")
    assert "^VIX" not in published_yahoo.chart_requests


def test_yahoo_outage_causes_no_market_request(published_yahoo, set_clock):
    join_market("yahoo", ["ABC"])
    set_clock("2024-07-01 17:00")
    published_yahoo.inject_fault = lambda symbol: (503, "<html>")
    published_yahoo.chart_requests.clear()
    market = join_market("yahoo", ["ABC"])
    assert set(published_yahoo.chart_requests) == {"ABC"}
    assert_has_latest_vix(market)


def test_notice_names_only_affected_tickers(tmp_path):
    tokyo_bars = synthetic_data.generate_bars(dates=CALENDARS["tokyo"].list_sessions("2023-06-01", "2024-06-28"))
    source = write_price_directory(tmp_path / "prices", {"ABC": BARS, "7203.T": tokyo_bars})
    origin = write_price_directory(tmp_path / "market", generate_market_bars(end_date="2024-06-27"))
    assert format_notice(find_missing_market_inputs(join_market(source, origin=origin))) == (
        f"Forecast without market inputs for ABC: SPY and ^VIX from {origin} end on 2024-06-27, "
        "before the session of 2024-06-28."
    )


@pytest.mark.parametrize(
    "market_bars, end_date, expected_count",
    [
        (MARKET_BARS, "2024-06-28", 0),
        (generate_market_bars(len(BARS)), "2024-06-28", 0),
        (generate_market_bars(len(BARS) - 30), "2024-06-28", 30 + WARM_UP_DAY_COUNT),
        (generate_market_bars(end_date="2024-06-27"), "2024-06-28", 1),
        (generate_market_bars(end_date="2024-06-27"), "2024-06-27", 0),
    ],
    ids=["complete", "only_warm_up", "late_start", "early_end", "end_after_periods"],
)
def test_find_incomplete_market_inputs(prices_csv, tmp_path, market_bars, end_date, expected_count):
    market = join_market(prices_csv, origin=write_price_directory(tmp_path / "market", market_bars))
    splits = [Split(Period(end=date(2023, 12, 31)), test=Period(date(2024, 1, 1), date.fromisoformat(end_date)))]
    notice = find_incomplete_market_inputs(market.market_inputs, market.bars_by_ticker, splits)
    assert bool(notice) == bool(expected_count)
    if notice:
        assert f"on {expected_count} of the 300 days" in format_incomplete_market_inputs(notice)


@pytest.mark.parametrize("calendar", CALENDARS.values(), ids=CALENDARS)
def test_close_only_price_uses_previous_us_session(calendar):
    assert get_us_session_dates(calendar, pd.DatetimeIndex(["2024-06-27"]), True)[0] == pd.Timestamp("2024-06-26")
