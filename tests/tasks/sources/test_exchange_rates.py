"""The currency of Yahoo's bars, and loading exchange rates."""

import pandas as pd
import pytest
from yfinance.scrapers.history import PriceHistory as YfinanceHistory

from model.data.bars import FIELDS
from tasks.sources import cache
from tasks.sources.dataframe import DataFrameSource
from tasks.sources.exchange_rates import load_exchange_rates
from tasks.sources.factory import create_source
from tasks.storage import parquet
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.sources import load_market_data

DATES = pd.bdate_range(end="2024-06-27", periods=80)


def scale_prices(bars, factor):
    return bars.assign(**{field: bars[field] * factor for field in FIELDS})


SHARE_BARS = synthetic_data.generate_bars(dates=DATES)
LAST_CLOSE = SHARE_BARS["close"].iloc[-1]
USDJPY = synthetic_data.remove_overnight_gaps(scale_prices(synthetic_data.generate_bars(seed=1, dates=DATES), 1.5))
EURUSD = synthetic_data.remove_overnight_gaps(scale_prices(synthetic_data.generate_bars(seed=2, dates=DATES), 0.011))


@pytest.fixture(autouse=True)
def empty_cache():
    for path in cache.get_cache_path("yahoo", "A").parent.glob("*"):
        path.unlink()


def load_london_share(yahoo, bars, currency="GBp", quote_price=LAST_CLOSE):
    yahoo.charts["ABC.L"] = build_chart_response(bars, "Europe/London", currency=currency, quote_price=quote_price)
    return load_market_data(["ABC.L"], "yahoo").histories["ABC.L"]


def add_yahoo_pair(yahoo, symbol, bars):
    yahoo.charts[symbol] = build_chart_response(bars.fillna(0), "Europe/London", "CURRENCY", "00:00:00")


def assert_rates_equal(rates, expected):
    assert rates.to_dict() == pytest.approx(expected.to_dict())


@pytest.mark.parametrize("currency", ["GBp", "ZAc", "ILA", "GBP", "USD"])
def test_yahoo_bars_keep_quoted_unit(yahoo, currency):
    history = load_london_share(yahoo, SHARE_BARS, currency)
    assert (history.currency, history.bars["close"].iloc[-1]) == (currency, pytest.approx(LAST_CLOSE))


def test_failed_repair_keeps_pence(yahoo, monkeypatch):
    def raise_error(*_):
        raise ValueError

    monkeypatch.setattr(YfinanceHistory, "_fix_bad_div_adjust", raise_error)  # follows the conversion to pounds
    history = load_london_share(yahoo, SHARE_BARS)
    assert (history.currency, history.bars["close"].iloc[-1]) == ("GBp", pytest.approx(LAST_CLOSE))


@pytest.mark.parametrize("pound_days", [slice(None), slice(40), slice(40, None), slice(-3, None), slice(-1, None)])
def test_currency_matches_bars_with_days_in_pounds(yahoo, pound_days):
    bars = SHARE_BARS.copy()
    bars.iloc[pound_days, :4] /= 100
    history = load_london_share(yahoo, bars)
    pence = history.bars["close"].iloc[-1] * {"GBp": 1, "GBP": 100}[history.currency]
    assert pence == pytest.approx(SHARE_BARS["close"][history.bars.index[-1]])


@pytest.mark.parametrize(("currency", "expected"), [("GBp", "GBp"), ("USX", None), (None, None)])
def test_currency_without_quote_is_metadata_currency(yahoo, currency, expected):
    assert load_london_share(yahoo, SHARE_BARS, currency, quote_price=None).currency == expected


def test_cache_stores_currency(yahoo):
    load_london_share(yahoo, SHARE_BARS)
    assert cache.read_history("yahoo", "ABC.L").currency == "GBp"


def test_cache_without_currency_opens(yahoo):
    load_london_share(yahoo, SHARE_BARS)
    path = cache.get_cache_path("yahoo", "ABC.L")
    bars, metadata = parquet.read_table(path, cache.FORMAT_VERSION)
    del metadata["currency"]
    parquet.write_table(path, bars, cache.FORMAT_VERSION, metadata)
    assert cache.read_history("yahoo", "ABC.L").currency is None


def test_base_currency_needs_no_request(yahoo):
    assert load_exchange_rates(create_source("yahoo"), ["GBP", "GBp"], "GBP", "yahoo") == ({}, {})
    assert not yahoo.chart_requests


def test_yahoo_rates_cross_through_usd(yahoo):
    add_yahoo_pair(yahoo, "USDJPY=X", USDJPY)
    add_yahoo_pair(yahoo, "EURUSD=X", EURUSD)
    rates, errors = load_exchange_rates(create_source("yahoo"), ["JPY", "USD", "CHF"], "EUR", None)
    assert_rates_equal(rates["JPY"], 1 / USDJPY["close"] / EURUSD["close"])
    assert_rates_equal(rates["USD"], 1 / EURUSD["close"])
    assert "Yahoo has no prices for USDCHF=X" in str(errors["CHF"])


def test_yahoo_rates_are_cached(yahoo):
    add_yahoo_pair(yahoo, "USDJPY=X", USDJPY)
    load_exchange_rates(create_source("yahoo"), ["JPY"], "USD", None)
    yahoo.chart_requests.clear()
    assert "JPY" in load_exchange_rates(create_source("yahoo"), ["JPY"], "USD", None)[0]
    assert not yahoo.chart_requests


def test_yahoo_closes_that_repeat_open_are_rebuilt(yahoo):
    add_yahoo_pair(yahoo, "USDJPY=X", USDJPY.assign(close=USDJPY["open"]))
    rates, _ = load_exchange_rates(create_source("yahoo"), ["JPY"], "USD", None)
    assert_rates_equal(rates["JPY"][:-1], 1 / USDJPY["close"][:-1])


@pytest.mark.parametrize("file_name", ["USDJPY=X.csv", "jpy=x.csv", "USDJPY.csv"])
@pytest.mark.parametrize("columns", [FIELDS, ["close"]])
def test_directory_supplies_rates(tmp_path, file_name, columns):
    synthetic_data.write_csv(USDJPY[columns], tmp_path / file_name)
    assert_rates_equal(
        load_exchange_rates(create_source(tmp_path), ["JPY"], "USD", None)[0]["JPY"], 1 / USDJPY["close"]
    )


@pytest.mark.parametrize("is_file", [True, False])
def test_ticker_column_supplies_rates(tmp_path, is_file):
    frame = pd.concat({"ABC": SHARE_BARS, "USDJPY=X": USDJPY}, names=["ticker"]).reset_index()
    frame.to_csv(tmp_path / "bars.csv", index=False)
    source = create_source(tmp_path / "bars.csv") if is_file else DataFrameSource(frame)
    assert_rates_equal(load_exchange_rates(source, ["JPY"], "USD", None)[0]["JPY"], 1 / USDJPY["close"])


@pytest.mark.parametrize("file_name", ["export.csv", "USDJPY.csv", None])
def test_source_without_ticker_column_is_no_rate(tmp_path, file_name):
    path = file_name and synthetic_data.write_csv(SHARE_BARS, tmp_path / file_name)
    rates, errors = load_exchange_rates(
        create_source(path) if path else DataFrameSource(SHARE_BARS), ["JPY"], "USD", None
    )
    assert not rates and "Supply USDJPY=X" in str(errors["JPY"])


@pytest.mark.parametrize(("market_origin", "expected"), [(None, []), ("", []), ("yahoo", ["JPY"])])
def test_file_source_downloads_only_for_yahoo_market_origin(yahoo, tmp_path, market_origin, expected):
    add_yahoo_pair(yahoo, "USDJPY=X", USDJPY)
    source = create_source(synthetic_data.write_csv(SHARE_BARS, tmp_path / "ABC.csv"))
    assert list(load_exchange_rates(source, ["JPY"], "USD", market_origin)[0]) == expected
    assert bool(yahoo.chart_requests) == bool(expected)


def test_market_path_supplies_rates(tmp_path):
    path = synthetic_data.write_csv(USDJPY, tmp_path / "USDJPY.csv")
    assert_rates_equal(
        load_exchange_rates(create_source("sample"), ["JPY"], "USD", path)[0]["JPY"], 1 / USDJPY["close"]
    )


def test_unreadable_pair_fails_only_its_currency(tmp_path):
    synthetic_data.write_csv(USDJPY, tmp_path / "USDJPY.csv")
    (tmp_path / "EURUSD.csv").write_text("no prices")
    rates, errors = load_exchange_rates(create_source(tmp_path), ["JPY", "EUR"], "USD", None)
    assert list(rates) == ["JPY"] and "EURUSD.csv" in str(errors["EUR"])


def test_devaluation_is_no_split(tmp_path):
    closes = pd.concat([USDJPY[:-10], scale_prices(USDJPY[-10:], 2)])["close"]
    synthetic_data.write_csv(closes.to_frame(), tmp_path / "USDARS.csv")
    assert_rates_equal(load_exchange_rates(create_source(tmp_path), ["ARS"], "USD", None)[0]["ARS"], 1 / closes)


def test_metatrader_points_are_refused(test_data_directory):
    source = create_source(test_data_directory / "other_markets" / "fx.parquet")
    rates, errors = load_exchange_rates(source, ["JPY", "GBp", "CAD"], "EUR", None)
    assert not rates and all("MetaTrader's points" in str(errors[currency]) for currency in ("JPY", "GBP", "CAD"))
