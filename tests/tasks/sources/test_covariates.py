from dataclasses import replace

import pandas as pd
import pytest

from model.errors import UserError
from tasks.reporting.failures import format_failures
from tasks.sources import calendar
from tasks.sources.covariates import Covariates, join_covariates
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.sources import load_market_data

BARS = synthetic_data.generate_bars(130)


def load_csv_market(directory, ticker="ABC", bars=BARS):
    return load_market_data([ticker], synthetic_data.write_csv(bars, directory / "bars.csv"))


def join_input_file(directory, csv_text, market):
    (path := directory / "input.csv").write_text(csv_text)
    return join_covariates(market, Covariates.from_arguments(None, [str(path)]))


def build_vix_csv(time_suffix=""):
    """Return a CSV series whose value is the day of the month, with `time_suffix` appended to each date."""
    return "date,VIX\n" + "".join(f"{day.date()}{time_suffix},{day.day}\n" for day in BARS.index)


def test_join_covariates_rejects_input_file_without_overlap(tmp_path):
    market = load_csv_market(tmp_path)
    with pytest.raises(UserError, match="vix has no value"):
        join_input_file(tmp_path, "date,VIX\n2001-01-02,20", market)


@pytest.mark.parametrize(
    ("ticker", "time_suffix", "expected_lag"),
    [
        ("ABC", "", 0),
        ("ABC", " 18:00", 1),
        ("ABC", " 6:00 p.m.", 1),
        ("ABC", " 15:00 PST", 1),
        ("ABC", " 12:00 PT", 0),
        ("ABC", " 18h00", 1),
        ("7203.T", "", 1),
        ("SAP.DE", "", 1),
        ("SAP.DE", "T09:00:00+01:00", 0),
    ],
)
def test_join_covariates_lags_input_after_exchange_close(tmp_path, ticker, time_suffix, expected_lag):
    market = join_input_file(tmp_path, build_vix_csv(time_suffix), load_csv_market(tmp_path, ticker, BARS[-7:]))
    assert market.bars_by_ticker[ticker]["input:vix"].iloc[-1] == 28 - expected_lag


def test_join_covariates_lags_input_for_unknown_exchange(tmp_path):
    bars = synthetic_data.generate_bars(dates=pd.bdate_range("2024-01-01", "2024-06-28"))
    market = join_input_file(tmp_path, build_vix_csv(), load_csv_market(tmp_path, bars=bars))
    assert market.bars_by_ticker["ABC"]["input:vix"].iloc[-1] == 27


def test_join_covariates_lags_input_for_futures_contract(tmp_path):
    market = load_csv_market(tmp_path, "GC=F")
    market.histories["GC=F"] = replace(market.histories["GC=F"], calendar=calendar.infer_calendar_from_symbol("GC=F"))
    market = join_input_file(tmp_path, build_vix_csv(), market)
    assert market.bars_by_ticker["GC=F"]["input:vix"].iloc[-1] == 27


def test_join_covariates_loads_input_from_yahoo_symbol(yahoo, home):
    yahoo.charts |= {
        "^VIX": build_chart_response(BARS, "America/Chicago", "INDEX"),
        "^FTSE": build_chart_response(BARS, "Europe/London", "INDEX"),
    }
    market = join_covariates(load_market_data(["^FTSE", "^VIX"], "yahoo"), Covariates.from_arguments(None, ["^vix"]))
    assert [bars["input:^vix"].iloc[-1] for bars in market.bars_by_ticker.values()] == BARS["close"][-2:].tolist()


@pytest.fixture
def market_with_stale_input(tmp_path):
    """Market data joined with two files that each have a `close` column. The second file ends 25 sessions early."""
    BARS["close"].to_csv(tmp_path / "vix.csv")
    BARS["close"][:-25].to_csv(tmp_path / "oil.csv")
    covariates = Covariates.from_arguments(None, [str(tmp_path / "vix.csv"), str(tmp_path / "oil.csv")])
    return join_covariates(load_csv_market(tmp_path), covariates, strict=False)


def test_join_covariates_prefixes_conflicting_columns_with_file_name(market_with_stale_input):
    input_columns = market_with_stale_input.bars_by_ticker["ABC"].filter(like="input:").columns
    assert list(input_columns) == ["input:vix_close", "input:oil_close"]


def test_join_covariates_reports_stale_input_file(market_with_stale_input):
    messages = format_failures(market_with_stale_input.covariate_failures)
    assert f"oil.csv ends on {BARS.index[-26].date()}" in messages["outside inputs"]


def list_input_failures(directory, table):
    """Return the messages of joining the input `table` to the bars of ABC and XYZ."""
    table.to_csv(directory / "input.csv")
    pd.concat({"ABC": BARS, "XYZ": BARS}, names=["ticker"]).to_csv(directory / "bars.csv")
    market = load_market_data(None, str(directory / "bars.csv"))
    covariates = Covariates.from_arguments(None, [str(directory / "input.csv")])
    return list(format_failures(join_covariates(market, covariates, strict=False).covariate_failures).values())


@pytest.mark.parametrize(
    ("table", "expected_label"),
    [
        pytest.param(pd.DataFrame({"a": BARS["low"], "b": BARS["low"][:-25]}), "input.csv (b)", id="column"),
        pytest.param(BARS["low"][:-25].reindex(BARS.index), "input.csv", id="trailing_blanks"),
        pytest.param(
            pd.concat({"ABC": BARS["low"], "XYZ": BARS["low"][:-25]}, names=["ticker"]), "input.csv (XYZ)", id="ticker"
        ),
    ],
)
def test_join_covariates_reports_series_that_stops(tmp_path, table, expected_label):
    (message,) = list_input_failures(tmp_path, table)
    assert f"{expected_label} ends on {BARS.index[-26].date()}" in message


@pytest.mark.parametrize("name", ["hours", "dt", "reported", "published"])
def test_join_covariates_accepts_input_named_like_key_column(tmp_path, name):
    market = join_input_file(tmp_path, build_vix_csv().replace("VIX", name), load_csv_market(tmp_path))
    assert market.bars_by_ticker["ABC"][f"input:{name}"].iloc[-1] == 28


@pytest.mark.parametrize(("heading", "cell"), [("Time (PT)", "15:00"), ("timestamp", "{day} 18:00"), ("at", "18:00")])
def test_join_covariates_lags_input_by_time_column(tmp_path, heading, cell):
    lines = (f"{day.date()},{cell.format(day=day.date())},{day.day},checked\n" for day in BARS.index)
    market = join_input_file(tmp_path, f"date,{heading},vix,remarks\n{''.join(lines)}", load_csv_market(tmp_path))
    assert market.bars_by_ticker["ABC"].filter(like="input:").iloc[-1].tolist() == [27]


def test_join_covariates_dates_input_by_publication(tmp_path):
    csv_text = "date,release_date,cpi\n2024-04-30,2024-05-15,1\n2024-05-31,2024-06-12,2"
    values = join_input_file(tmp_path, csv_text, load_csv_market(tmp_path)).bars_by_ticker["ABC"]["input:cpi"]
    assert values[["2024-06-11", "2024-06-12"]].tolist() == [1, 2]


def test_join_covariates_lags_input_with_unix_time_after_close(tmp_path):
    csv_text = "timestamp,vix\n" + "".join(f"{day.timestamp() + 22 * 3600:.0f},{day.day}\n" for day in BARS.index)
    assert (
        join_input_file(tmp_path, csv_text, load_csv_market(tmp_path)).bars_by_ticker["ABC"]["input:vix"].iloc[-1] == 27
    )


def test_join_covariates_keeps_input_after_one_without_overlap(tmp_path):
    (tmp_path / "old.csv").write_text("date,old\n2001-01-02,20")
    (tmp_path / "vix.csv").write_text(build_vix_csv())
    covariates = Covariates.from_arguments(None, [str(tmp_path / "old.csv"), str(tmp_path / "vix.csv")])
    market = join_covariates(load_csv_market(tmp_path), covariates, strict=False)
    assert len(market.covariate_failures) == 1
    assert "input:vix" in market.bars_by_ticker["ABC"]
