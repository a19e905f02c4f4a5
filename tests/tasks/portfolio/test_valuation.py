"""From a positions file and a directory of bars to a valued portfolio."""

from dataclasses import replace

import pandas as pd
import pytest

from model.forecasters.registry import get_network
from model.recipe import CALIBRATED
from tasks.portfolio.assessment import describe_coverage
from tasks.portfolio.histories import list_held_tickers, select_usable_histories
from tasks.portfolio.price_units import PriceUnit, resolve_price_unit
from tasks.portfolio.valuation import ValuationOptions, value_holdings
from tasks.records import portfolio as records
from tasks.records.holdings import Holding, HoldingKind
from tasks.reporting.coverage import format_coverage_sentence, format_position_notices, format_uncovered_lines
from tasks.sources.calendar import infer_calendar_from_symbol
from tasks.sources.factory import create_source
from tasks.sources.market_data import PriceHistory
from tasks.sources.positions.reader import read_positions
from tasks.storage.settings import get_current_time
from tests import synthetic_data

WEEKDAYS = pd.bdate_range(end="2024-06-28", periods=300)


def generate_bars_at(last_close, bar_count=300, **options):
    bars = synthetic_data.generate_bars(bar_count, **options)
    return bars * ([last_close / bars["close"].iloc[-1]] * 4 + [1])


@pytest.fixture
def value_file(tmp_path):
    """Return a function that values the positions in `text` on `bars_by_ticker`."""

    def value_text(text, bars_by_ticker, currency=None):
        (directory := tmp_path / "bars").mkdir(exist_ok=True)
        for ticker, bars in bars_by_ticker.items():
            synthetic_data.write_csv(bars, directory / f"{ticker}.csv")
        (path := tmp_path / "positions.csv").write_text(text)
        holdings, source, network = read_positions(path), create_source(directory), get_network(CALIBRATED)
        market = source.load(list_held_tickers(holdings, source.name))
        market = select_usable_histories(market, source, network, get_current_time())
        options = ValuationOptions(currency, None, expects_current_bars=False)
        valuation = value_holdings(holdings, market, source, network, options, get_current_time())
        coverage = describe_coverage(valuation)
        assert len(format_uncovered_lines(coverage)) >= 2 * bool(coverage.uncovered)  # every cause has a text
        assert bool(format_position_notices(coverage)) == bool(coverage.notices)
        return valuation

    return value_text


def get_values(valuation):
    return {position.ticker: position.value for position in valuation.portfolio.positions}


def get_cause_types(valuation):
    return {holding.label: type(holding.cause) for holding in valuation.uncovered}


def test_quantity_and_value_of_one_ticker_add_up(value_file):
    valuation = value_file("ticker,quantity,value\nA,10,\nA,,-500\n", {"A": generate_bars_at(100)})
    assert (valuation.currency, get_values(valuation)) == ("USD", pytest.approx({"A": 500}))
    assert valuation.portfolio.positions[0].quantity == pytest.approx(5)


def test_share_class_is_found_under_another_spelling(value_file):
    assert get_values(value_file("ticker,quantity\nBRK/B,2\n", {"BRK.B": generate_bars_at(400)})) == pytest.approx(
        {"BRK.B": 800}
    )


def test_pence_are_converted_through_pounds(value_file):
    bars_by_ticker = {"A": generate_bars_at(100), "V.L": generate_bars_at(80), "GBPUSD=X": generate_bars_at(1.25)}
    valuation = value_file("ticker,quantity\nA,1\nV.L,1000\n", bars_by_ticker)
    assert get_values(valuation) == pytest.approx({"V.L": 1000, "A": 100})
    assert valuation.notices == [("V.L", records.AssumedMinorUnit("GBp"))]


def test_requested_currency_makes_dollars_foreign(value_file):
    valuation = value_file(
        "ticker,quantity\nA,10\n", {"A": generate_bars_at(100), "EURUSD": generate_bars_at(1.25)}, "EUR"
    )
    assert get_values(valuation) == pytest.approx({"A": 800})
    assert valuation.portfolio.foreign_currencies == ["USD"]


def test_uncovered_share_is_independent_of_currency(value_file):
    bars_by_ticker = {"A": generate_bars_at(100), "USDJPY=X": generate_bars_at(150)}
    text = "Symbol,Quantity,Current Value\nA,10,$1000\nA 03/19/2027 65.00 C,1,$250\n"
    coverages = [describe_coverage(value_file(text, bars_by_ticker, currency)) for currency in ("USD", "JPY")]
    assert [coverage.compute_share(coverage.uncovered) for coverage in coverages] == pytest.approx([0.2, 0.2])


@pytest.mark.parametrize(("price", "expected"), [(80, {"A": 1000}), (8, {})])
def test_share_quoted_in_account_currency_is_matched_by_price(value_file, price, expected):
    bars_by_ticker = {"A": generate_bars_at(100), "EURUSD": generate_bars_at(1.25)}
    valuation = value_file(f"ticker,quantity,price,currency\nA,10,{price},EUR\n", bars_by_ticker)
    assert get_values(valuation) == pytest.approx(expected)


def test_position_without_exchange_rate_is_not_covered(value_file):
    valuation = value_file(
        "ticker,quantity\nA,1\n1.T,100\n", {"A": generate_bars_at(100), "1.T": generate_bars_at(3000)}
    )
    assert list(get_values(valuation)) == ["A"]
    assert "Supply USDJPY=X" in str(valuation.uncovered[0].cause)


def test_unknown_currency_is_not_added_to_known_one(value_file):
    valuation = value_file(
        "ticker,quantity\nA,1\nB,1\n", {"A": generate_bars_at(100), "B": generate_bars_at(100, dates=WEEKDAYS)}
    )
    assert get_cause_types(valuation) == {"B": records.UnknownCurrency}


def test_positions_that_all_lack_a_currency_are_added_with_notice(value_file):
    bars = generate_bars_at(100, dates=WEEKDAYS)
    valuation = value_file("ticker,quantity\nA,1\nB,1\n", {"A": bars, "B": bars})
    assert valuation.notices == [(ticker, records.AssumedCurrency("")) for ticker in "AB"]


def test_stale_position_counts_its_missed_sessions(value_file):
    bars_by_ticker = {"A": generate_bars_at(100), "B": generate_bars_at(50, end_date="2024-06-25")}
    valuation = value_file("ticker,quantity\nA,1\nB,1\n", bars_by_ticker)
    assert [position.missed_session_count for position in valuation.portfolio.positions] == [0, 3]


def test_failed_ticker_counts_at_its_cached_close(value_file, tmp_path):
    value_file("ticker,quantity\nA,1\nB,1\n", {"A": generate_bars_at(100), "B": generate_bars_at(50)})
    (tmp_path / "bars/B.csv").write_text("no prices")
    valuation = value_file("ticker,quantity\nA,1\nB,1\n", {})
    assert get_values(valuation) == pytest.approx({"A": 100, "B": 50})
    assert format_position_notices(describe_coverage(valuation))[0].startswith("B: Failed to load.")


def test_delisted_and_very_young_tickers_are_not_covered(value_file):
    bars_by_ticker = {
        "A": generate_bars_at(100),
        "OLD": generate_bars_at(50, end_date="2023-06-28"),
        "NEW": generate_bars_at(50, 30),
    }
    valuation = value_file("ticker,value\nA,800\nOLD,100\nNEW,100\n", bars_by_ticker)
    assert get_cause_types(valuation).keys() == {"OLD", "NEW"}
    assert "2 holdings (20.0% of the value)" in format_coverage_sentence(describe_coverage(valuation))


@pytest.mark.parametrize(
    ("ticker", "source_unit", "file_unit", "file_price", "expected"),
    [
        ("V.L", "GBp", "GBP", 1.0, PriceUnit("GBp")),
        ("V.L", "GBp", None, 100.0, PriceUnit("GBp")),
        ("V.L", "USD", None, None, PriceUnit("USD")),
        ("V.L", None, "GBP", 1.0, PriceUnit("GBp")),
        ("V.L", None, "GBP", 100.0, PriceUnit("GBP")),
        ("V.L", None, "GBp", 10_000.0, PriceUnit("GBP")),
        ("V.L", None, "USD", 100.0, PriceUnit("USD")),
        ("V.L", None, "EUR", 1.2, PriceUnit("GBp", is_assumed_minor=True)),
        ("V.L", None, "GBP", None, records.AmbiguousUnit("GBP", "GBp")),
        ("1.T", "JPY", "USD", 0.7, PriceUnit("JPY")),
        ("1.T", None, "USD", 0.7, PriceUnit("JPY")),
        ("VOD", "USD", "GBP", 0.7, records.CurrencyConflict("GBP", "USD")),
        ("VOD", None, "GBP", 0.7, records.CurrencyConflict("GBP", "USD")),
        ("A", None, "JPY", None, records.CurrencyConflict("JPY", "USD")),
        ("1.T", None, "USD", None, PriceUnit("JPY")),
        ("INFY", "USD", None, 8300.0, records.PriceMismatch(8300, 100)),
        ("A", "USD", None, 400.0, PriceUnit("USD", mismatch=records.PriceMismatch(400, 100))),
    ],
)
def test_price_unit_of_last_close_100(ticker, source_unit, file_unit, file_price, expected):
    calendar = infer_calendar_from_symbol(ticker)
    history = replace(PriceHistory(ticker, pd.DataFrame({"close": [100.0]}), calendar), currency=source_unit)
    holding = Holding(ticker, HoldingKind.SECURITY, 1.0, None, None, file_price, file_unit)
    assert resolve_price_unit(holding, history) == expected
