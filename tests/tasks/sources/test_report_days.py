"""The shipped weights, which end in 2014, on the real report days of later years."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tasks.sources.covariates import Covariates, join_covariates
from tests.earnings import compute_widths, score_report_days, serve_as_yahoo_hours
from tests.sources import load_market_data

pytestmark = pytest.mark.xdist_group("report_days")


@pytest.fixture(scope="module")
def market(test_data_directory):
    return load_market_data(None, str(test_data_directory / "panel"))


@pytest.fixture(scope="module")
def timed_dates(test_data_directory):
    return pd.read_csv(test_data_directory / "earnings_timed.csv", parse_dates=["date"])


@pytest.fixture(scope="module")
def timed_scores(market, timed_dates, test_data_directory):
    histories = join_covariates(market, Covariates(str(test_data_directory / "earnings_timed.csv"))).histories
    return score_report_days(histories, timed_dates)


def select_ticker(market, ticker, end_date=None):
    history = market.histories[ticker]
    return replace(market, histories={ticker: replace(history, bars=history.bars[:end_date])})


def test_report_day_coverage_with_timed_file(timed_scores):
    assert timed_scores["is_covered"].mean() >= 0.85


@pytest.mark.parametrize("is_volatile", [False, True])
def test_report_day_coverage_in_calm_and_volatile_periods(timed_scores, is_volatile):
    assert 0.83 <= timed_scores["is_covered"][timed_scores["is_volatile"] == is_volatile].mean() <= 0.95


def test_report_day_coverage_with_yahoo_hour_before_close(market, timed_dates, yahoo, home):
    serve_as_yahoo_hours(yahoo, timed_dates, "3 PM")
    histories = {ticker: market.histories[ticker] for ticker in timed_dates["ticker"]}
    yahoo_market = join_covariates(replace(market, source_name="yahoo", histories=histories), Covariates())
    assert score_report_days(yahoo_market.histories, timed_dates)["is_covered"].mean() >= 0.82


def test_winter_report_at_3_pm_widens_next_session(market, timed_dates, yahoo, home, set_clock):
    set_clock("2020-01-30 17:00")
    serve_as_yahoo_hours(yahoo, timed_dates, "4 PM")
    yahoo.earnings_pages["AMZN"].append("January 30, 2020 at 3 PM EST")
    amzn_market = replace(select_ticker(market, "AMZN", "2020-01-30"), source_name="yahoo")
    widths = compute_widths(join_covariates(amzn_market, Covariates()).bars_by_ticker["AMZN"])
    assert widths["2020-01-30"] > 2 * widths["2020-01-28"]


def test_report_in_crash_has_plausible_width(market, test_data_directory):
    covariates = Covariates(str(test_data_directory / "earnings.csv"))
    bars = join_covariates(select_ticker(market, "IBM"), covariates).bars_by_ticker["IBM"]
    largest_move = np.log(bars["close"]).diff().abs().max()
    assert compute_widths(bars)["2020-04-20"] / 2 < 1.5 * largest_move
