from pathlib import Path

import pandas as pd
import pytest

from model.errors import UserError
from tasks.records.holdings import format_file_label
from tasks.sources.positions.reader import read_positions
from tasks.sources.positions.symbols import parse_ticker


@pytest.fixture
def read_text(tmp_path):
    def read_holdings(text, file_name="positions.csv"):
        (path := tmp_path / file_name).write_text(text)
        return read_positions(path).items

    return read_holdings


@pytest.mark.parametrize(
    "ticker",
    ["NA", "NAN", "TRUE", "CASH", "USD", "ALL", "BOND", "CALL", "SUM", "TOT", "NAV", "0700.HK", "7203.T", "BTC-USD",
     "^GSPC", "VOD.L", "SHOP.TO", "MUV2.DE", "M&M.NS", "EURUSD=X", "005930.KS", "BAC-PL", "C", "SIX"],
)  # fmt: skip
@pytest.mark.parametrize("column", ["quantity", "value"])
def test_plain_ticker_is_preserved(ticker, column, read_text):
    (holding,) = read_text(f"ticker,{column}\n{ticker},-10")
    assert (holding.label, holding.kind, getattr(holding, column)) == (ticker, "security", -10)


@pytest.mark.parametrize(
    ("symbol", "exchange", "expected"),
    [
        *[(symbol, "", "BRK-B") for symbol in ("BRKB", "BRK/B", "BRK.B", "BRK B", "brk.b", "BRK/B US Equity")],
        *[(symbol, "", "AAPL") for symbol in ("NASDAQ:AAPL", "AAPL US Equity", "AAPL:xnas", "AAPL.US", "AAPL_US_EQ")],
        *[(symbol, "", "VOD.L") for symbol in ("LON:VOD", "VOD LN", "VOD.UK", "vod.l")],
        ("BAC PRL", "", "BAC-PL"),
        ("NDA FI", "XHEL", "NDA-FI.HE"),
        ("NYSE:O", "", "O"),
        ("RCI.B.TO", "", "RCI-B.TO"),
        ("700", "Hong Kong Exchanges And Clearing Ltd", "0700.HK"),
        ("7203", "TSE", "7203.T"),
        ("ERIC B", "Nasdaq Stockholm", "ERIC-B.ST"),
        ("KO", "New York Stock Exchange Inc.", "KO"),
        *[(symbol, "", None) for symbol in ("Apple Inc", "Microsoft", "US0378331005", "037833100", "")],
    ],
)
def test_symbol_is_normalized(symbol, exchange, expected):
    ticker = parse_ticker(symbol, exchange)
    assert (ticker and ticker.label) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ticker quantity\naapl 10", 10),
        ("Stock,Shares\nAAPL,10 shares", 10),
        ("ticker,quantity\nAAPL,(10)", -10),
        ("ticker,quantity\nAAPL,10-", -10),
        ("ticker,quantity\nAAPL,\N{MINUS SIGN}10", -10),
        ("ticker,quantity\nAAPL,2.375", 2.375),
        ("ticker;quantity\nAAPL;0,125", 0.125),
        ("ticker,quantity,side\nAAPL,10,Short", -10),
        ("ticker,quantity,currency\nAAPL,4,USD\n# a comment, with a comma\nAAPL,6,", 10),
        ("ticker,quantity,price\nAAPL,10,200\nTLT,,90", 10),
        ("ticker,position,shares\nAAPL,Short,10", -10),
        ('ticker,quantity,price,value\nAAPL,"1,200",60,72000', 1200),
        ('ticker,quantity,price,value\nAAPL,"1,200",60,72', 1.2),
        ("ticker,quantity\nAAPL,0.1\nAAPL,0.2\n,0.3", 0.3),
        ("ticker,quantity\nAAPL,10\n\nAccount,12345678\nExported,2027-01-05", 10),
        ('ticker,quantity,note\nAAPL,4,"unclosed\nAAPL,6,', 10),
    ],
)
def test_quantity_is_parsed(text, expected, read_text):
    assert [(holding.label, holding.quantity) for holding in read_text(text)] == [("AAPL", expected)]


def test_rows_may_have_either_quantity_or_value(read_text):
    holdings = read_text("ticker,quantity,value,currency\nAAPL,10,,USD\nMSFT,,-5000,EUR")
    assert [(holding.quantity, holding.currency, holding.value, holding.value_currency) for holding in holdings] == [
        (10, "USD", None, None),
        (None, None, -5000, "EUR"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "ticker,quantity,price (p),value (£)\nVOD,1000,70,700",
        "ticker,quantity,price,currency\nVOD,1000,70,GBX",
        "ticker,quantity,price,value,currency\nVOD.L,1000,70,700,GBP",
        "ticker,quantity,price,value\nVOD,1000,70p,£700",
    ],
)
def test_pence_are_not_pounds(text, read_text):
    (holding,) = read_text(text)
    assert (holding.label, holding.price, holding.currency) == ("VOD.L", 70, "GBp")
    assert (holding.value, holding.value_currency) == (700, "GBP")


def test_converted_value_lacks_quote_currency(read_text):
    (holding,) = read_text("ticker,quantity,price,value,currency\nAAPL,10,200,1800,USD")
    assert (holding.currency, holding.value_currency) == ("USD", None)


def test_symbol_in_two_currencies_is_two_holdings(read_text):
    holdings = read_text("ticker,quantity,currency\nSHOP,1,CAD\nSHOP,2,USD\nSHOP,3,USD")
    assert [(holding.currency, holding.quantity) for holding in holdings] == [("CAD", 1), ("USD", 5)]


@pytest.mark.parametrize("column", ["quantity", "value"])
def test_offsetting_lots_give_no_holding(column, read_text):
    assert read_text(f"ticker,{column}\nAAPL,0.1\nAAPL,0.2\nAAPL,-0.3") == []


def test_bond_fund_is_security(read_text):
    holdings = read_text(
        "ticker,name,quantity,asset class\nTLT,Bond ETF,1,Fixed Income\nT,AT&T 3.5% 2053,1,Fixed Income"
    )
    assert [holding.kind for holding in holdings] == ["security", "bond"]


def test_parquet_file(tmp_path):
    pd.DataFrame({"ticker": ["NA", "KO"], "quantity": [2.375, -1]}).to_parquet(path := tmp_path / "positions.parquet")
    assert [(holding.label, holding.quantity) for holding in read_positions(path).items] == [("NA", 2.375), ("KO", -1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("AAPL,10\nKO,5", "No header"),
        ("ticker,quantity\n", "No row"),
        ("ticker,weight\nAAPL,0.5", "only weights"),
        ("ticker,amount\nAAPL,5", "shares or money"),
        ("ticker,quantity,shares\nAAPL,5,6", "'quantity' and 'shares' differ"),
        ('ticker,quantity\nAAPL,"1,200"', "Line 2 .* comma could mark thousands or decimals"),
        ("ticker;quantity\nAAPL;1.200", "Line 2 .* dot could mark"),
        ("ticker,quantity\nAAPL,1,200", "Line 2 has more cells"),
        ("ticker,quantity\nKO,1\nAAPL,ten", "quantity on line 3 is not a number"),
        ("ticker,quantity\nKO,1\nApple,ten", "quantity on line 3 is not a number"),
        ("ticker,quantity\nKO,1\nAAPL,#REF!", "quantity on line 3"),
        ("ticker,quantity\nAAPL,50%", "quantity on line 2"),
        ("ticker,quantity\nAAPL,$500", "quantity on line 2"),
        ("ticker,quantity\nAAPL,1e999", "quantity on line 2"),
        ("ticker,quantity\nKO,1\nAAPL,", "Line 3 has a ticker but no quantity"),
        ("ticker,quantity,price\nKO,1,60\nAAPL,n/a,200", "Line 3 has a ticker but no quantity"),
        ("ticker,quantity,quantity\nKO,1,\nAAPL,,1", "differ"),
        ("ticker,quantity\nKO,1\n,7", "Line 3 .* no ticker"),
        ("ticker,quantity,currency\nKO,1,dollars", "currency on line 2"),
        ("ticker,quantity,side\nKO,1,both", "side on line 2"),
        ("Date,Action,Symbol,Quantity,Price\n01/05/2027,Buy,KO,1,60", "transactions"),
        ("ReportDate,Symbol,Quantity\n20270104,KO,1\n20270105,KO,1", "another report date"),
        pytest.param("ticker,quantity\n" + "".join(f"A{index},1\n" for index in range(5001)), "5,000", id="holdings"),
        pytest.param("ticker,quantity\n" + "KO,1\n" * 2_100_000, "10 MB", id="bytes"),
    ],
)
def test_invalid_file_names_cause(text, message, read_text):
    with pytest.raises(UserError, match=f"^positions.csv: .*{message}"):
        read_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "Account 7654321\nfoo,bar",
        "ticker,quantity\nKO,U7654321",
        "ticker,quantity,currency\nKO,1,7654321",
        "Symbol,Description,Quantity,Value\nKO,,1,60\nJane Doe IRA,,,75\n,Cash 7654321,,5\n7654321,,,9",
    ],
)
def test_account_is_not_disclosed(text, read_text):
    try:
        output = repr(read_text(text, "U7654321_2027.csv"))
    except UserError as error:
        output = str(error)
    assert "7654321" not in output
    assert "Jane" not in output


@pytest.mark.parametrize(
    ("name", "expected"), [("U1234567_2027.csv", "U***.csv"), ("XXXX1234.csv", "XXXX***.csv"), ("2027.csv", "2027.csv")]
)
def test_file_label_masks_account_number(name, expected):
    assert format_file_label(Path("/exports") / name) == expected
