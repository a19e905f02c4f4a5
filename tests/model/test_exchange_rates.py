import numpy as np
import pandas as pd
import pytest

from model.errors import UserError
from model.exchange_rates import MissingRateError, compute_exchange_rates

DATES = pd.bdate_range("2024-01-01", periods=40)
USDJPY = pd.Series(np.linspace(140, 150, len(DATES)), DATES)
EURUSD = pd.Series(np.linspace(1.1, 1.05, len(DATES)), DATES)


def assert_rates_equal(rates, expected):
    pd.testing.assert_series_equal(rates, expected, check_names=False, check_freq=False)


@pytest.mark.parametrize("name", ["USDJPY=X", "JPY=X", "USDJPY", "USD/JPY", "USD_JPY"])
def test_compute_exchange_rates_inverts_pair(name):
    assert_rates_equal(compute_exchange_rates({name: USDJPY}, "JPY", "USD"), 1 / USDJPY)


def test_compute_exchange_rates_uses_direct_pair():
    assert_rates_equal(compute_exchange_rates({"JPYUSD=X": 1 / USDJPY}, "JPY", "USD"), 1 / USDJPY)


def test_compute_exchange_rates_prefers_pair_with_more_digits():
    closes_by_ticker = {"JPYUSD=X": (1 / USDJPY).round(4), "JPY=X": USDJPY}
    assert_rates_equal(compute_exchange_rates(closes_by_ticker, "JPY", "USD"), 1 / USDJPY)


def test_compute_exchange_rates_crosses_through_usd():
    assert_rates_equal(compute_exchange_rates({"JPY=X": USDJPY, "EURUSD": EURUSD}, "EUR", "JPY"), EURUSD * USDJPY)


def test_cross_rate_uses_earlier_rate_of_missing_leg():
    rates = compute_exchange_rates({"JPY=X": USDJPY.drop(DATES[[0, 5]]), "EURUSD": EURUSD}, "EUR", "JPY")
    assert (rates.index[0], rates[DATES[5]]) == (DATES[1], pytest.approx(EURUSD.iloc[5] * USDJPY.iloc[4]))


def test_cross_rate_ends_after_stale_leg():
    assert compute_exchange_rates({"JPY=X": USDJPY[:10], "EURUSD": EURUSD}, "EUR", "JPY").index[-1] == DATES[14]


def test_compute_exchange_rates_drops_invalid_closes():
    closes = USDJPY.mask(DATES[3] == DATES, 0).mask(DATES[4] == DATES)[::-1]
    assert_rates_equal(compute_exchange_rates({"JPY=X": closes}, "USD", "JPY"), USDJPY.drop(DATES[3:5]))


def test_compute_exchange_rates_drops_closes_before_change_of_scale():
    closes = pd.concat([1000 * USDJPY[:30], USDJPY[30:]])
    assert_rates_equal(compute_exchange_rates({"JPY=X": closes}, "USD", "JPY"), USDJPY[30:])


@pytest.mark.parametrize(
    ("closes_by_ticker", "expected"), [({}, "Supply USDJPY=X and EURUSD=X."), ({"EURUSD": EURUSD}, "Supply USDJPY=X.")]
)
def test_missing_rate_error_names_symbols(closes_by_ticker, expected):
    with pytest.raises(MissingRateError, match=expected):
        compute_exchange_rates(closes_by_ticker, "JPY", "EUR")


@pytest.mark.parametrize(
    ("closes", "expected"),
    [
        (1000 * USDJPY, "MetaTrader's points"),
        (pd.concat([USDJPY[:-2], 1000 * USDJPY[-2:]]), "MetaTrader's points"),
        (1 / USDJPY, "inverted. If so, name it JPYUSD=X"),
    ],
)
def test_compute_exchange_rates_rejects_implausible_magnitude(closes, expected):
    with pytest.raises(UserError, match=expected):
        compute_exchange_rates({"USDJPY": closes}, "JPY", "USD")
