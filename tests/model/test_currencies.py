import pytest

from model.currencies import get_major_currency, infer_currency_from_symbol, infer_price_unit, normalize_currency
from model.data import exchanges


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "USD": "USD", " eur ": "EUR", "GBP": "GBP", "gbp": "GBP", "GBp": "GBp", "GBX": "GBp", "Pence": "GBp",
        "ZAC": "ZAc", "ZAc": "ZAc", "ILa": "ILA", "CNH": "CNY", "": None, "$": None, "IBM": None, "Total": None,
    }.items(),
)  # fmt: skip
def test_normalize_currency(text, expected):
    assert normalize_currency(text) == expected


@pytest.mark.parametrize(
    ("currency", "expected"),
    [("GBp", ("GBP", 0.01)), ("ZAc", ("ZAR", 0.01)), ("ILA", ("ILS", 0.01)), ("GBP", ("GBP", 1)), ("USD", ("USD", 1))],
)
def test_get_major_currency(currency, expected):
    assert get_major_currency(currency) == expected


@pytest.mark.parametrize(
    ("ticker", "expected"),
    {
        "7203.T": "JPY", "BP.L": "GBp", "BT-A.L": "GBp", "NPN.JO": "ZAc", "TEVA.TA": "ILA", "sap.de": "EUR",
        "AAPL.US": "USD", "SH600000": "CNY", "^FTSE": "GBP", "^GSPC": "USD", "BTC-USD": "USD", "ETH-EUR": "EUR",
        "EURUSD=X": "USD", "JPY=X": "JPY", "AAPL": None, "BRK-B": None, "BRK.B": None, "ETH-BTC": None, "ZC=F": None,
    }.items(),
)  # fmt: skip
def test_infer_currency_from_symbol(ticker, expected):
    assert infer_currency_from_symbol(ticker) == expected


@pytest.mark.parametrize("exchange", exchanges.EXCHANGES)
def test_suffixes_of_exchange_have_one_currency(exchange):
    (currency,) = {infer_currency_from_symbol(f"ABC.{suffix}") for suffix in exchanges.EXCHANGES[exchange].split()[1:]}
    assert currency and normalize_currency(currency) == currency


@pytest.mark.parametrize(("symbol", "exchange"), exchanges._EXCHANGE_BY_INDEX_SYMBOL.items())
def test_index_has_major_currency_of_its_exchange(symbol, exchange):
    share_currency = infer_currency_from_symbol(f"ABC.{exchanges.EXCHANGES[exchange].split()[1]}")
    assert infer_currency_from_symbol(symbol) == get_major_currency(share_currency)[0]


@pytest.mark.parametrize(
    ("quote_currency", "price", "expected"),
    [("GBp", 480, "GBp"), ("GBp", 4.8, "GBP"), ("GBP", 48_000, "GBp"), ("GBp", 48_000, "GBp"), ("USD", 4.8, "USD")],
)
def test_infer_price_unit(quote_currency, price, expected):
    assert infer_price_unit(quote_currency, 500, price) == expected
