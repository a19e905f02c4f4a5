"""Synthetic exports in brokers' layouts. `positions-expected.csv` has the expected quantities (model-labelled)."""

import csv
import io
import re
from pathlib import Path

import pandas as pd
import pytest

from model.errors import UserError
from tasks.records.holdings import HoldingKind
from tasks.sources.positions.reader import read_positions

DIRECTORY = Path(__file__).with_name("positions")
EXPECTED_ROWS = pd.read_csv(DIRECTORY.with_name("positions-expected.csv"), index_col="file").drop(
    "degiro_Portfolio.csv"
)
FILE_NAMES = list(EXPECTED_ROWS.index.unique())

# Each layout's text, and the (label, kind, quantity, value) of its holdings.
LAYOUTS = {
    "schwab_accounts": (
        """"Positions for All-Accounts as of 06:10 PM ET, 01/05/2027"

Individual ...123
Symbol,Description,Quantity,Price,Market Value,Security Type
KO,COCA-COLA,"1,200",$60.00,"$72,000.00",Equity
Cash & Cash Investments,--,--,--,$50.00,Cash and Money Market
Account Total,--,--,--,"$72,050.00",--

IRA ...456
Symbol,Description,Quantity,Price,Market Value,Security Type
KO,COCA-COLA,10,$60.00,$600.00,Equity
CASH,PATHWARD FINANCIAL,2,$70.00,$140.00,Equity
Account Total,--,--,--,$740.00,--""",
        [("KO", "security", 1210, 72600), ("Cash & Cash Investments", "cash", None, 50), ("CASH", "security", 2, 140)],
    ),
    "etrade": (
        """Account Summary
Account,Net Account Value,Total Gain $,Cash Purchasing Power
Brokerage -1234,2350,0,50

View Summary - All Positions
Filters applied:
Symbol,Security type(s),Sort by,Sort order,
,All,Symbol,Asc,

Symbol,Last Price $,Change $,Change %,Quantity,Price Paid $,Day's Gain $,Total Gain %,Value $
AAPL,200,0,0,10,150,0,0,2000
     03/02/2026,200,0,0,10,150,0,0,2000
AAPL Mar 19 '27 $250 Call,3,0,0,1,2,0,0,300
CASH,,,,,,,,50,
TOTAL,,,,,1700,0,0,2350,

Generated at Jan 5 2027 06:10 PM ET""",
        [("AAPL", "security", 10, 2000), ("AAPL Mar 19 '27 $250 Call", "option", 1, 300), ("CASH", "cash", None, 50)],
    ),
    "merrill": (
        """Symbol ,Description,Quantity,Price,Day's Price $ Chg,Value,Unrealized Gain/Loss $ Chg % Chg
ALL ,ALLSTATE CORP,(10),$200.00,$0.00,"($2,000.00)",$0.00 0.00%
BOND ,PIMCO ACTIVE BOND ETF,5,$90.00,$0.00,$450.00,--
Balances,,,,,,
Money accounts,ML DIRECT DEPOSIT PROGRM,75,$1.00,$0.00,$75.00,--
Total,,,,,"-$1,475.00",""",
        [("ALL", "security", -10, -2000), ("BOND", "security", 5, 450), ("Money accounts", "cash", 75, 75)],
    ),
    "robinhood": (
        "Name,Symbol,Shares,Price,Average cost,Total return,Equity\nmagicJack,CALL,3,$8.00,$7.00,$3.00,$24.00",
        [("CALL", "security", 3, 24)],
    ),
    "tastytrade": (
        """Account,Symbol,Type,Quantity,Exp Date,Strike Price,Call/Put,Mark,Net Liq
5WT00001,SPY,STOCK,-5,,,,600,"-3,000.00"
5WT00001,SPY   270319P00500000,OPTION,1,"Mar 19, 2027",500,Put,4,400.00
5WT00001,/ESH7,FUTURES,1,,,,6000,-25.00""",
        [("SPY", "security", -5, -3000), ("SPY 270319P00500000", "option", 1, 400), ("/ESH7", "future", 1, -25)],
    ),
    "thinkorswim_statement": (
        """Account Trade History
,Exec Time,Spread,Side,Qty,Pos Effect,Symbol,Price
,1/5/27 10:00:00,STOCK,BUY,+7,TO OPEN,NVDA,150

Equities
Symbol,Description,Qty,Trade Price,Mark,Mark Value
AAPL,APPLE INC COM,+10,150,200,"$2,000.00"
,OVERALL TOTALS,,,,"$2,000.00"

Options
Symbol,Option Code,Exp,Strike,Type,Qty,Trade Price,Mark,Mark Value
AAPL,AAPL270319C250,19 MAR 27,250,CALL,-1,2,3,($300.00)

Profits and Losses
Symbol,Description,P/L Open,P/L %,Margin Req,Mark Value
AAPL,APPLE INC COM,$400.00,+1%,$0.00,"$1,700.00"

Account Summary
Net Liquidating Value,"$1,700.00"
""",
        [("AAPL", "security", 10, 2000), ("AAPL", "option", -1, -300)],
    ),
    "thinkorswim_positions": (
        """Instrument,Qty,Days,Trade Price,Mark,P/L Open
AAPL,,,,,$400.00
APPLE INC COM,+10,,150,200,$500.00
100 19 MAR 27 250 CALL,-1,73,2,3,($100.00)
Subtotals:,,,,,$400.00""",
        [("AAPL", "security", 10, 2000), ("100 19 MAR 27 250 CALL", "option", -1, None)],
    ),
    "ibkr_flex": (
        """ClientAccountID,CurrencyPrimary,AssetClass,Symbol,ListingExchange,Multiplier,Quantity,MarkPrice,PositionValue,Side,LevelOfDetail
U1234567,CAD,STK,SHOP,TSE,1,10,140,1400,Long,SUMMARY
U1234567,CAD,STK,SHOP,TSE,1,10,140,1400,Long,LOT
U1234567,USD,STK,SHOP,NASDAQ,1,-5,100,-500,Short,SUMMARY""",
        [("SHOP.TO", "security", 10, 1400), ("SHOP", "security", -5, -500)],
    ),
    "ibkr_sections": (
        "Notes,Data,filler\n" * 200
        + """Open Positions,Header,Asset Category,Currency,Symbol,Quantity,Close Price,Value
Open Positions,Data,Stocks,EUR,SAP,4,200,800
Forex Balances,Header,Asset Category,Currency,Description,Quantity,Close Price,Value in USD,Code
Forex Balances,Data,Forex,USD,EUR,100,1.1,110,
Open Dividend Accruals,Header,Currency,Symbol,Ex Date,Quantity,Gross Amount
Open Dividend Accruals,Data,EUR,SAP,2027-01-04,4,8
Financial Instrument Information,Header,Asset Category,Symbol,Description,Listing Exch
Financial Instrument Information,Data,Stocks,SAP,SAP SE,IBIS""",
        [("SAP.DE", "security", 4, 800), ("EUR", "cash", 100, 110)],
    ),
    "ibkr_portfolio": (
        "Financial Instrument,Position,Currency,Market Price,Market Value\nBRK B,2,USD,450,900\nUSD CASH,,USD,,75",
        [("BRK-B", "security", 2, 900), ("USD CASH", "cash", None, 75)],
    ),
    "wealthsimple": (
        """Account Number,Symbol,Exchange,MIC,Name,Security Type,Quantity,Position Direction,Market Price,Market Value
HQ0000001,NA,TSX,XTSE,National Bank,EQUITY,10,LONG,130,1300
HQ0000001,REI.UN,TSX,XTSE,RioCan,EQUITY,10,LONG,20,200
HQ0000001,BTC,,,Bitcoin,CRYPTOCURRENCY,0.01,LONG,90000,900""",
        [("NA.TO", "security", 10, 1300), ("REI-UN.TO", "security", 10, 200), ("BTC-USD", "security", 0.01, 900)],
    ),
    "hargreaves_lansdown": (
        """Client Name:,A Person
Client Number:,1234567
Stock value:,"1,900.00"

Code,Stock,Units held,Price (pence),Value (£),Cost (£)
BP.,BP Plc,100,400.00,400.00,380.00
BT.A,BT Group,"1,000",150.00,"1,500.00","1,400.00"
B59G4Q7,Index Fund,10,100.00,10.00,9.00
,Totals,,,"1,910.00","1,789.00"
""",
        [("BP.L", "security", 100, 400), ("BT-A.L", "security", 1000, 1500), ("Index Fund", "unidentified", 10, 10)],
    ),
    "saxo": (
        "Instrument,L/S,Symbol,Amount,Current price,Market value\nNovo Nordisk,Short,NOVO B:xcse,10,700,7000",
        [("NOVO-B.CO", "security", -10, -7000)],
    ),
    "avanza": (
        """Kontonummer;Namn;Kortnamn;Volym;Marknadsvärde;GAV (SEK);Valuta;ISIN;Marknad;Typ
9999-1234567;Volvo B;VOLV B;1 000;280000,00;250,00;SEK;SE0000115446;XSTO;STOCK""",
        [("VOLV-B.ST", "security", 1000, 280000)],
    ),
    "german": (
        "Stück/Nom.;Bezeichnung;Kürzel;Akt. Kurs;Wert in EUR\n1.200;SAP SE;SAP.DE;200,00;240.000,00\n"
        "5-;BASF;BAS.DE;50,00;250,00-\n;Summe;;;239.750,00",
        [("SAP.DE", "security", 1200, 240000), ("BAS.DE", "security", -5, -250)],
    ),
    "spdr": (
        """Fund Name:,Made-up ETF
Ticker Symbol:,ABC

Name,Ticker,Identifier,SEDOL,Weight,Sector,Shares Held,Local Currency
BERKSHIRE HATH,BRK.B,084670702,2073390,60.5,-,300,USD
US DOLLAR,-,999USDZ92,-,0.1,-,250.5,USD""",
        [("BRK-B", "security", 300, None), ("US DOLLAR", "cash", 250.5, 250.5)],
    ),
}  # fmt: skip


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_export_has_expected_quantities(file_name):
    expected_rows = EXPECTED_ROWS.loc[[file_name]].dropna(subset="quantity")
    holdings = read_positions(DIRECTORY / file_name).items
    quantities = {holding.label: holding.quantity for holding in holdings if holding.kind is HoldingKind.SECURITY}
    assert quantities == dict(zip(expected_rows["ticker"], expected_rows["quantity"], strict=True))


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_export_returns_other_holdings_with_kind(file_name):
    expected_kinds = (
        EXPECTED_ROWS.loc[[file_name], "note"].str.extract("skipped: (cash|option|bond|future)")[0].dropna()
    )
    holdings = [holding for holding in read_positions(DIRECTORY / file_name).items if holding.kind != "security"]
    assert [holding.kind for holding in holdings] == list(expected_kinds)
    assert all(holding.value is not None for holding in holdings)


def test_export_without_symbols_is_refused():
    with pytest.raises(UserError, match=r"only by name or ISIN.*Add a column `ticker`"):
        read_positions(DIRECTORY / "degiro_Portfolio.csv")


def test_statement_gives_base_currency():
    assert read_positions(DIRECTORY / "ibkr_activity_statement.csv").base_currency == "USD"


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(name, tmp_path):
    text, expected = LAYOUTS[name]
    (path := tmp_path / "positions.csv").write_text(text)
    holdings = read_positions(path).items
    assert [(holding.label, holding.kind, holding.quantity, holding.value) for holding in holdings] == expected


def resave_rows(rows, variant, directory):
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    if variant == "xlsx":
        pd.DataFrame(rows).to_excel(path := directory / "positions.xlsx", header=False, index=False)
        return path
    if variant == "decimal_comma":
        swap = str.maketrans(".,", ",.")
        rows = [[cell.translate(swap) if re.fullmatch(r"[-+$\d.,%]+", cell) else cell for cell in row] for row in rows]
    delimiter, encoding = {"padded": (",", "utf-8"), "utf16": ("\t", "utf-16"), "decimal_comma": (";", "cp1252")}[
        variant
    ]
    with (path := directory / "positions.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


@pytest.mark.parametrize("variant", ["padded", "utf16", "decimal_comma", "xlsx"])
@pytest.mark.parametrize("name", [*FILE_NAMES, *sorted(LAYOUTS.keys() - {"avanza", "german"})])
def test_resaved_file_gives_same_holdings(name, variant, tmp_path):
    text = LAYOUTS[name][0] if name in LAYOUTS else (DIRECTORY / name).read_text("utf-8-sig")
    (original_path := tmp_path / "original.csv").write_text(text)
    resaved_path = resave_rows(list(csv.reader(io.StringIO(text))), variant, tmp_path)
    assert read_positions(resaved_path) == read_positions(original_path)
