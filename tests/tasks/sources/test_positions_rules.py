"""Titles, subtotals, markets and tax lots in synthetic positions files."""

import pandas as pd
import pytest

from model.errors import UserError
from tasks.sources.positions.reader import read_positions
from tasks.sources.positions.symbols import parse_ticker

HEADER = "Symbol,Description,Quantity,Price,Value\n"
LONG_ROW, SHORT_ROW = "KO,,10,60,600\n", "XOM,,5,61,305\n"


@pytest.fixture
def read_holdings(tmp_path):
    def read_text(text, encoding="utf-8"):
        (path := tmp_path / "positions.csv").write_text(text, encoding)
        return read_positions(path).items

    return read_text


def get_quantities(holdings):
    return {holding.label: holding.quantity for holding in holdings}


@pytest.mark.parametrize(
    "title",
    ["Short Positions", "SHORTS", "Equities - Short", "Securities Sold Short", "Short Positions (USD),2027-01-05"],
)
@pytest.mark.parametrize(
    "template",
    [
        "Long Positions\n{header}{long}\n{title}\n{header}{short}",
        "{title}\nAccount 1\n\n{header}Energy\n{short}\nOther Holdings\n{header}{long}",
        "{title}\n{header}{short}\nAccount,12345678\n{header}{long}",
        "{header}{long}{title}\n{short}",
        "{header}{title}\n{short}Long Positions\n{long}",
        "{header}{long}\n{title}\n{header}XOM,,-2,61,-122\n{header}XOM,,3,61,183",
    ],
)
def test_short_title_negates_its_rows(template, title, read_holdings):
    holdings = read_holdings(template.format(header=HEADER, long=LONG_ROW, short=SHORT_ROW, title=title))
    assert {holding.label: (holding.quantity, holding.value) for holding in holdings} == {
        "KO": (10, 600),
        "XOM": (-5, -305),
    }


@pytest.mark.parametrize(
    "title",
    ["Short-Term Holdings", "Long and Short Positions", "Long/Short", "Short Positions,0", "Short Positions\nNone"],
)
def test_other_title_keeps_rows_long(title, read_holdings):
    assert get_quantities(read_holdings(f"{title}\n{HEADER}{LONG_ROW}")) == {"KO": 10}


def test_short_title_keeps_sign_of_cash(read_holdings):
    assert read_holdings(f"Short Positions\n{HEADER}{SHORT_ROW}Cash,,,,70")[-1].value == 70


@pytest.mark.parametrize("account", ["Roth IRA 287654322", "Jane Doe", "Cash Management 287654322", "IRA"])
@pytest.mark.parametrize(
    "template",
    [
        "Joint 287654321,,,,120\nKO,,2,60,120\n{account},,,,905\n{rows}",
        "KO,,2,60,120\nJoint 287654321,,,,120\n{rows}{account},,,,905",
        "KO,,2,60,120\n\n{rows}{account},,,,905",
        "Household,,,,1025\n{account},,,,905\n{rows}Joint 287654321,,,,120\nKO,,2,60,120",
    ],
)
def test_account_subtotal_is_not_holding(template, account, read_holdings):
    holdings = read_holdings(HEADER + template.format(account=account, rows=LONG_ROW + SHORT_ROW))
    assert get_quantities(holdings) == {"KO": 12, "XOM": 5}


@pytest.mark.parametrize("row", ["Private loan,,,,900", "Cash,,,,905"])
def test_other_row_without_quantity_is_kept(row, read_holdings):
    assert len(read_holdings(f"{HEADER}{row}\n{LONG_ROW}{SHORT_ROW}")) == 3


@pytest.mark.parametrize(
    ("symbol", "isin", "expected"),
    [
        ("AAPL", "", ("AAPL.L", ("AAPL",), "GBp", 15000)),
        ("BRKB", "", ("BRKB.L", ("BRKB", "BRK-B"), "GBp", 15000)),
        ("AAPL", "US0378331005", ("AAPL", (), "USD", None)),
        ("ABC.L", "US0000000001", ("ABC.L", (), "GBp", 15000)),
    ],
)
def test_us_share_priced_in_pence(symbol, isin, expected, read_holdings):
    (holding,) = read_holdings(f"Code,ISIN,Units held,Price (pence),Value (£)\n{symbol},{isin},10,15000,1500")
    assert (holding.label, holding.alternative_labels, holding.currency, holding.price) == expected
    assert (holding.value, holding.value_currency) == (1500, "GBP")


@pytest.mark.parametrize("encoding", ["utf-8", "cp932"])
@pytest.mark.parametrize(
    "header",
    [
        "銘柄コード・ティッカー,銘柄,保有数量,現在値,時価評価額[円]",
        "銘柄コード,銘柄名,保有株数,現在値,評価額",
        "コード,銘柄名称,保有数量［株］,現在値（円）,評価額（円）",  # noqa: RUF001
    ],
)
def test_japanese_export(header, encoding, read_holdings):
    rows = '7203,トヨタ自動車,100株,"2,500","250,000"\n130A,見本,10,500,5000\nAAPL,アップル,2,200,60000\n合計,,,,315000'
    holdings = read_holdings(f"■保有商品\n{header}\n{rows}", encoding)
    assert get_quantities(holdings) == {"7203.T": 100, "130A.T": 10, "AAPL": 2}


def test_tokyo_code_beside_name(read_holdings):
    assert get_quantities(read_holdings("銘柄(コード),数量,売買\n7203 トヨタ自動車,100,売建")) == {"7203.T": -100}


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [("US.MSFT", "MSFT"), ("US.V", "V"), ("US.BRK.B", "BRK-B"), ("HK.00700", "0700.HK"), ("SH.600519", "600519.SS")],
)
def test_market_prefix(symbol, expected):
    assert parse_ticker(symbol).label == expected


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("BTC,Bitcoin,", "BTC-USD"),
        ("ETH,Ethereum (ETH),", "ETH-USD"),
        ("ABC,,Digital Asset", "ABC-USD"),
        ("BTC,Grayscale Bitcoin Mini Trust,", "BTC"),
        ("BTC,Grayscale Bitcoin Mini Trust,Crypto", "BTC"),
        ("BTC,,Crypto ETF", "BTC"),
        ("BTC,,", "BTC"),
    ],
)
def test_coin_is_distinguished_from_fund(row, expected, read_holdings):
    assert get_quantities(read_holdings(f"Symbol,Name,Type,Quantity\n{row},0.5")) == {expected: 0.5}


@pytest.mark.parametrize(
    ("headings", "cells", "expected_price"),
    [
        ("Current Price", "60", 60),
        ("Purchase Price,Price,Value", "50,60,600", 60),
        ("Price,Market Value", "50,600", None),
        ("Settlement Date,Net Amount,Last Price", "2026-03-04,501,60", 60),
    ],
)
def test_open_lots_are_holdings(headings, cells, expected_price, read_holdings):
    (holding,) = read_holdings(
        f"Symbol,Trade Date,Quantity,Commission,{headings}\n" + f"KO,2026-03-02,10,1,{cells}\n" * 2
    )
    assert (holding.quantity, holding.value, holding.price) == (20, 1200, expected_price)


@pytest.mark.parametrize(
    ("headings", "cells"), [("Price", "50"), ("Action,Settlement Date,Last Price", "Sell,2026-03-04,60")]
)
def test_trades_are_refused(headings, cells, read_holdings):
    with pytest.raises(UserError, match="transactions"):
        read_holdings(f"Symbol,Trade Date,Quantity,Commission,{headings}\nKO,2026-03-02,10,1,{cells}")


def test_sheet_named_short_positions_is_short(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "positions.xlsx") as writer:
        for name, ticker in (("Short Positions", "XOM"), ("Holdings", "AAPL")):
            pd.DataFrame({"Symbol": [ticker], "Quantity": [10]}).to_excel(writer, sheet_name=name, index=False)
    assert {holding.label: holding.quantity for holding in read_positions(path).items} == {"XOM": -10, "AAPL": 10}
