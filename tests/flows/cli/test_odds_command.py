"""`nextbar odds` with --chance, --risk, percentages and several tickers."""

import json
import math
import re
from types import SimpleNamespace

import pandas as pd
import pytest

from flows.cli.odds_command import parse_chance, parse_threshold
from flows.forecast import forecast
from tests import synthetic_data
from tests.flows.conftest import isolate_module_fixture, run_nextbar
from tests.flows.forecast_helpers import set_clock_after_close

pytestmark = pytest.mark.xdist_group("odds_command")

BARS = synthetic_data.generate_bars(252)  # too few to train a network, so the pretrained weights serve
LAST_CLOSE = BARS["close"].iloc[-1]


@pytest.fixture(scope="module")
def odds_runs(tmp_path_factory):
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        set_clock_after_close(monkeypatch, "2024-06-28")
        (source := directory / "bars").mkdir()
        synthetic_data.write_csv(BARS, source / "ABC.csv")
        forecast(source=str(source))
        for ticker, bars in {"ABC.L": BARS, "FUND": BARS[["close"]], "YOUNG": BARS[-5:]}.items():
            synthetic_data.write_csv(bars, source / f"{ticker}.csv")
        synthetic_data.write_csv(BARS * 1000, source / "BTC-USD.csv")

        def run_odds(*arguments):
            return run_nextbar("odds", *arguments, "--source", source, "--horizon", 5)

        stop_options, output_path = ("--chance", "15%", "--risk", 500), directory / "odds.csv"
        single = run_odds("ABC", *stop_options)
        stops = {side: price for price, side in re.findall(r"([\d.]+) \(\S+\) or (\w+)", single.stdout)}
        inverse = run_odds("ABC", "--below", stops["below"], "--above", stops["above"], "--above", "5%", "--json")
        tickers = "ABC", "ABSENT", "ABC.L", "YOUNG", "FUND"
        return SimpleNamespace(
            single=single,
            inverse=json.loads(inverse.stdout),
            several=run_odds(*tickers, *stop_options, "--out", output_path),
            rows=pd.read_csv(output_path),
            summary=json.loads(run_odds(*tickers, "--below", 1000, "--risk", 500, "--json").stdout),
            unverified=run_odds("ABC", "--chance", "0.01%"),
            crypto=json.loads(run_odds("ABC", "BTC-USD", *stop_options, "--json").stdout),
            crypto_text=run_odds("BTC-USD", *stop_options).stdout,
            median=run_odds("FUND", "--chance", "50%"),
        )


@pytest.mark.parametrize("raw_value", ["10%", "0.1", " 10 % ", ".1"])
def test_parse_chance(raw_value):
    assert parse_chance(raw_value) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [("10", "10% or 0.1"), ("1", "1% or 0.01"), *((text, "between") for text in ("0", "100%", "-5%", "nan", "0,1"))],
)
def test_parse_chance_rejects_invalid_value(raw_value, expected):
    with pytest.raises(ValueError, match=expected):
        parse_chance(raw_value)


@pytest.mark.parametrize(
    ("side", "raw_value", "expected"),
    [
        ("below", "150", {"price": 150}),
        ("below", "5%", {"move": -0.05}),
        ("below", "-5%", {"move": -0.05}),
        ("above", "+150%", {"move": 1.5}),
    ],
)
def test_parse_threshold(side, raw_value, expected):
    assert parse_threshold(side, raw_value) == expected


@pytest.mark.parametrize("raw_value", ["0", "-1", "inf", "nan", "nan%", "0%", "100%", "+5%", "low"])
def test_parse_threshold_rejects_invalid_value(raw_value):
    with pytest.raises(ValueError, match="positive price"):
        parse_threshold("below", raw_value)


def test_printed_stops_give_chance_back(odds_runs):
    assert [row["touches"] for row in odds_runs.inverse["odds"][:2]] == pytest.approx([0.15, 0.15], abs=0.002)


def test_percentage_is_distance_from_last_close(odds_runs):
    assert odds_runs.inverse["odds"][2]["price"] == round(1.05 * LAST_CLOSE, 2)


def test_single_ticker_json_keeps_top_level_keys(odds_runs):
    assert odds_runs.inverse.keys() >= {"last_close", "model", "report", "report_is_estimate", "warnings", "late"}


def test_new_columns_follow_existing_ones(odds_runs):
    expected = "ticker,as_of,date,horizon,side,price,touches,closes,volatility,shares,value,currency"
    assert ",".join(odds_runs.rows) == expected


def test_shares_are_largest_position_within_risk(odds_runs):
    rows = odds_runs.rows.query("ticker == 'ABC'")
    assert rows["shares"].tolist() == [math.floor(500 / abs(price - LAST_CLOSE)) for price in rows["price"]]
    assert rows["value"].tolist() == pytest.approx((rows["shares"] * LAST_CLOSE).tolist())


def test_price_on_winning_side_has_no_shares(odds_runs):
    assert {row["shares"] for row in odds_runs.summary["odds"]} == {None}


def test_close_only_ticker_gets_prices_of_close(odds_runs):
    rows = odds_runs.rows.query("ticker == 'FUND'")
    assert rows["touches"].isna().all() and rows["closes"].tolist() == pytest.approx([0.15, 0.15], abs=0.002)
    assert "FUND: The prices for --chance are those of the close." in odds_runs.several.stdout


def test_stops_warn_of_gap(odds_runs):
    assert all("A gap can jump a stop" in process.stdout for process in (odds_runs.single, odds_runs.several))


def test_risk_in_pence_is_converted_to_pounds(odds_runs):
    assert re.search(r"ABC\.L: .* it is 5 GBP\. To risk 500 GBP, give --risk 50000\.", odds_runs.several.stdout)


def test_failed_tickers_do_not_stop_others(odds_runs):
    assert (odds_runs.several.returncode, list(odds_runs.rows["ticker"].unique())) == (1, ["ABC", "ABC.L", "FUND"])


def test_json_names_failed_tickers(odds_runs):
    assert odds_runs.summary["failures"].keys() == {"ABSENT", "YOUNG"}


def test_chance_beyond_bound_is_rejected(odds_runs):
    assert "give a chance from 0.1% to 50%" in odds_runs.unverified.stderr


def test_stop_on_wrong_side_is_rejected(odds_runs):
    assert "would trigger at once" in " ".join(odds_runs.median.stderr.split())


def test_new_york_calendar_implies_usd(odds_runs):
    assert odds_runs.crypto["tickers"]["ABC"]["currency"] == "USD"


def test_crypto_has_fractional_size(odds_runs):
    row = odds_runs.crypto["odds"][-1]
    assert 499.99 < row["shares"] * (row["price"] - odds_runs.crypto["tickers"]["BTC-USD"]["last_close"]) <= 500
    assert f"{row['shares']} units short" in odds_runs.crypto_text


@pytest.mark.parametrize(("option", "raw_value"), [("--chance", "10"), ("--below", "low")])
def test_invalid_value_is_shown_as_typed(option, raw_value):
    process = run_nextbar("odds", "ABC", option, "5%", option, raw_value)
    assert f'Invalid value "{raw_value}" for {option}.' in process.stderr
    assert (process.returncode, process.stderr.count("Invalid value")) == (2, 1)
