"""Files that have only closes, and files that resemble them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flows.cli.output_files import write_table_file
from model.data.bars import FIELDS
from model.data.close_only import RANGE_FIELDS, clear_close_only_ranges
from model.errors import UserError
from tasks.reporting.failures import format_cause, serialize_data_check
from tasks.sources.factory import save_read_options
from tests import synthetic_data
from tests.sources import get_failure_messages, load_market_data

VENDOR_DIRECTORY = Path(__file__).with_name("vendor_files")
BARS = synthetic_data.generate_bars(80).round(2).rename_axis("Date")
CLOSES = BARS["close"]
TICKERS = ["LOW", "C", "V", "O", "T", "H", "L", "BRK-B", "7203.T", "^GSPC", "AAPL"]
CLOSES_BY_TICKER = pd.DataFrame(
    {ticker: synthetic_data.generate_bars(80, seed)["close"] * seed for seed, ticker in enumerate(TICKERS, 1)}
).rename_axis("Date")
WIDE_TABLE = CLOSES_BY_TICKER[["AAPL", "LOW"]].assign(LOW=CLOSES_BY_TICKER["LOW"][60:])
ALIAS_TICKER_LISTS = ["LOW", "V", "C,V", "LOW,C,V,O", "T,AAPL", "7203.T,^GSPC,BRK-B", ",".join(TICKERS)]


def build_csv(**columns):
    return pd.DataFrame(columns, BARS.index).to_csv()


def build_bar_csv(header):
    return BARS.to_csv(header=header.split(","))


SINGLE_SERIES_CASES = {
    **{
        heading: build_csv(**{heading: CLOSES})
        for heading in ("Close", "CLOSE", "Adj Close", "NAV", "Net asset value", "Price", "Value", "Price USD", "C")
    },
    "series_name": build_csv(**{"S&P 500": CLOSES}),
    "volume": build_csv(Close=CLOSES, Volume=BARS["volume"]),
    "single_letters": build_csv(C=CLOSES, V=BARS["volume"]),
    "fund_columns": build_csv(NAV=CLOSES, **{"Repurchase Price": CLOSES * 0.99, "Change": CLOSES.diff()}),
    "previous_close": build_csv(Close=CLOSES, **{"Prev Close": CLOSES.shift()}),
    "blank_range": build_csv(Open=np.nan, High=np.nan, Low=np.nan, Close=CLOSES),
    "zero_range": build_csv(Open=0, High=0, Low=0, Close=CLOSES, Volume=0),
    "unnamed_date": build_csv(Close=CLOSES).removeprefix("Date"),
    "row_numbers": CLOSES.reset_index().to_csv(),
    "title_and_footer": f"My fund,daily\n\n{build_csv(Close=CLOSES)}\nAverage,100\n",
    "summary_table": f"Date,Price\n2024-06-28,1\n\n{build_csv(Close=CLOSES)}",
    "units_row": build_csv(Close=CLOSES).replace("\n", "\n,USD\n", 1),
    "concatenated_exports": CLOSES[:5].to_csv() + CLOSES[5:].to_csv(),
    "german_locale": CLOSES.rename("Schlusskurs").to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "month_names": CLOSES.to_csv(date_format="%B %d, %Y"),
    "filled_weekends": CLOSES.asfreq("D").ffill().to_csv(),
    "fred_holidays": CLOSES.asfreq("B").rename("ABC").rename_axis("DATE").to_csv(na_rep="."),
    "long_format": build_csv(Symbol="ABC", Close=CLOSES),
    "long_format_with_value": build_csv(Symbol="ABC", Value=CLOSES),
}
MULTI_TICKER_CASES = {
    "column_per_ticker": WIDE_TABLE.to_csv(),
    "lower_case": WIDE_TABLE.set_axis(["aapl", "LOW"], axis=1).to_csv(),
    "units_row": WIDE_TABLE.to_csv().replace("\n", "\n(local),USD,USD\n", 1),
    "multi_index_with_date_column": WIDE_TABLE.to_csv().replace("Date,", "Date,Close,Close\n,"),
    "field_in_heading": WIDE_TABLE.add_suffix(" Close").to_csv(),
    "multi_index": pd.concat({"Close": WIDE_TABLE}, axis=1, names=["Price", "Ticker"]).to_csv(),
    "long_format": WIDE_TABLE.melt(var_name="Ticker", value_name="Close", ignore_index=False).to_csv(),
    "date_column_per_ticker": pd.concat(
        [closes.dropna().reset_index() for _, closes in WIDE_TABLE.items()], axis=1
    ).to_csv(index=False),
}
REJECTED_CASES = {  # the content, and a pattern for the expected error message
    "unknown_range_names": (build_bar_csv("Avaus,Ylin,Alin,Close,Volume"), "open=NAME,high=NAME,low=NAME"),
    "unknown_names": (build_bar_csv("Avaus,Ylin,Alin,Loppu,Vaihto"), "open=NAME,high=NAME,low=NAME,close=NAME"),
    "unknown_upper_case_names": (build_bar_csv("OPN,HI,LO,CLS,VLM"), "look like the open, high, low and close"),
    "unknown_close_name": (build_bar_csv("OPEN,HIGH,LOW,SETTLE,VOL"), "no column for close"),
    "open_and_close": (BARS[["open", "close"]].to_csv(), "no column for high, low.*date=NAME,close=NAME"),
    "open_and_close_letters": (build_csv(O=BARS["open"], C=CLOSES), "look like the open"),
    "unknown_open_and_close": (build_csv(OPN=BARS["open"], CLS=CLOSES), "look like the open"),
    "value_and_other_numbers": (build_csv(Value=CLOSES, Capitalisation=CLOSES * 1e6), "none is named Close"),
    "only_open": (BARS["open"].to_csv(), "no column for high, low, close"),
    "partial_ticker_headings": (BARS[["open", "close"]].add_prefix("ABC ").to_csv(), "no column for"),
    "summary_above_unknown_names": ("Date,Close\n2024-06-28,1\n" + build_bar_csv("a,b,d,e,f"), "open=NAME"),
    "duplicate_close": (WIDE_TABLE.to_csv(header=["Close", "Close"]), "Several columns are named 'Close'"),
    "returns": (WIDE_TABLE.pct_change().to_csv(), "negative values"),
    "header_only": ("Date,Close\n", "no row with a date"),
    "no_header": (CLOSES.to_csv(header=False), "no header row.*date=1,close=2"),
    "reordered_second_header": (WIDE_TABLE[:70].to_csv() + WIDE_TABLE.iloc[70:, ::-1].to_csv(), "Line 72 is a header"),
    "missing_date": (CLOSES.to_csv().replace("2024-06-03", ""), "has prices but no date"),
    "intraday": (CLOSES.set_axis(pd.date_range("2024-01-02", periods=80, freq="h")).to_csv(), "intraday"),
}
OTHER_DATA_CASES = {
    "holdings": "Symbol,Price,Date\nXYZ,99,2024-01-02\nUVW,12,2024-01-02",
    "positions": build_csv(Symbol="XYZ", Shares=10, Close=CLOSES),
    "transactions": build_csv(Symbol="XYZ", Action="Buy", Quantity=10, Price=CLOSES),
    "earnings": "ticker,date,time\nXYZ,2024-01-25,AMC\nXYZ,2024-04-25,AMC",
    "earnings_per_share": "DATE,EPS\n2024-01-25,1.2\n2024-04-25,1.3",
    "exogenous_series": build_csv(vix=CLOSES),
    "exogenous_series_by_ticker": build_csv(ticker="XYZ", sentiment=CLOSES),
    "monthly_series": CLOSES.rename("CPIAUCSL").set_axis(pd.date_range("2015", periods=80, freq="MS")).to_csv(),
    "account_value": build_csv(Value=CLOSES),
    "dividends": build_csv(Dividends=0.2),
    "forecast_rows": build_csv(ticker="XYZ", as_of=BARS.index, field="close", last_close=CLOSES, forecast=CLOSES),
    "odds_rows": build_csv(ticker="XYZ", horizon=1, side="below", price=CLOSES, touches=0.1, closes=0.05),
}


def write_file(directory, content, file_name="abc.csv"):
    path = directory / file_name
    path.write_text(content)
    return str(path)


def assert_closes_equal(market, expected_closes_by_ticker):
    assert not market.failures
    assert list(market.histories) == list(expected_closes_by_ticker)
    for ticker, expected_closes in expected_closes_by_ticker.items():
        bars = market.histories[ticker].bars
        for field in FIELDS:
            pd.testing.assert_series_equal(bars[field], expected_closes.dropna(), check_names=False, check_freq=False)


@pytest.mark.parametrize(
    ("file_name", "ticker", "bar_count", "last_close"),
    [
        ("close_only_sheet.csv", "ABC", 63, 48.03),
        ("close_only_fred.csv", "ABCIDX", 63, 3878.42),
        ("close_only_coingecko.csv", "ABC-USD", 60, 771.02),
        ("close_only_px_last.csv", "ABC", 63, 56.0),
        ("close_only_wide.csv", "ABC", 63, 42.94),
    ],
)
def test_load_vendor_file(file_name, ticker, bar_count, last_close):
    history = load_market_data([ticker], str(VENDOR_DIRECTORY / file_name)).histories[ticker]
    summary = serialize_data_check(history.build_data_check())
    assert (summary["bars"], summary["last"], summary["findings"]) == (bar_count, "2024-06-28", ["closes only"])
    assert history.bars["close"].iloc[-1] == last_close


@pytest.mark.parametrize("case_name", SINGLE_SERIES_CASES)
def test_load_single_series(tmp_path, case_name):
    assert_closes_equal(load_market_data(None, write_file(tmp_path, SINGLE_SERIES_CASES[case_name])), {"ABC": CLOSES})


@pytest.mark.parametrize("case_name", MULTI_TICKER_CASES)
def test_load_tickers_with_different_first_dates(tmp_path, case_name):
    assert_closes_equal(load_market_data(None, write_file(tmp_path, MULTI_TICKER_CASES[case_name])), WIDE_TABLE)


@pytest.mark.parametrize("tickers", ALIAS_TICKER_LISTS)
def test_load_tickers_that_equal_aliases(tmp_path, tickers):
    table = CLOSES_BY_TICKER[tickers.split(",")]
    assert_closes_equal(load_market_data(None, write_file(tmp_path, table.to_csv())), table)


def test_load_lower_case_ticker_that_equals_close_alias(tmp_path):
    table = CLOSES_BY_TICKER[["AAPL", "C"]]
    assert_closes_equal(load_market_data(None, write_file(tmp_path, table.to_csv(header=["aapl", "c"]))), table)


@pytest.mark.parametrize(("suffix", "method_name"), [(".parquet", "to_parquet"), (".xlsx", "to_excel")])
@pytest.mark.parametrize("has_multi_index", [False, True])
def test_load_binary_format(tmp_path, suffix, method_name, has_multi_index):
    table = pd.concat({"Close": WIDE_TABLE}, axis=1, names=["Price", "Ticker"]) if has_multi_index else WIDE_TABLE
    getattr(table, method_name)(tmp_path / f"all{suffix}")
    assert_closes_equal(load_market_data(None, str(tmp_path / f"all{suffix}")), WIDE_TABLE)


@pytest.mark.parametrize(("sheet_name", "expected_tickers"), [("Summary", ["ABC"]), ("FUND", ["XYZ", "FUND"])])
def test_load_sheet_of_closes_beside_bars_only_if_named_as_ticker(tmp_path, sheet_name, expected_tickers):
    with pd.ExcelWriter(tmp_path / "abc.xlsx") as writer:
        BARS.to_excel(writer, sheet_name="XYZ")
        CLOSES.to_excel(writer, sheet_name=sheet_name)
    assert list(load_market_data(None, str(tmp_path / "abc.xlsx")).histories) == expected_tickers


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_load_prefers_later_header_with_four_prices(tmp_path, delimiter):
    path = write_file(tmp_path, "Date,Close\n2024-06-28,1\n\n" + BARS.to_csv(sep=delimiter))
    np.testing.assert_array_equal(load_market_data(None, path).bars_by_ticker["ABC"], BARS)


@pytest.mark.parametrize("case_name", REJECTED_CASES)
def test_load_rejects_ambiguous_file(tmp_path, case_name):
    content, expected_message = REJECTED_CASES[case_name]
    with pytest.raises(UserError, match=expected_message):
        load_market_data(None, write_file(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (BARS[["open", "close"]].to_csv(), "date=Date,close=close"),
        (build_csv(Osto=CLOSES - 0.1, Myynti=CLOSES), "close=Myynti"),
        ("Prices,daily\n" + build_csv(Loppu=CLOSES), "date=1,close=2"),
        (CLOSES.to_csv(header=False), "date=1,close=2"),
    ],
    ids=["open_and_close", "unknown_names", "title", "no_header"],
)
def test_load_applies_column_overrides(tmp_path, content, columns):
    path = write_file(tmp_path, content)
    save_read_options(path, columns, None)
    assert_closes_equal(load_market_data(None, path), {"ABC": CLOSES})


def test_load_directory_keeps_four_prices_despite_close_override(tmp_path):
    write_file(tmp_path, BARS.to_csv())
    write_file(tmp_path, CLOSES.to_csv(header=False), "fund.csv")
    save_read_options(str(tmp_path), "date=1,close=2", None)
    bars_by_ticker = load_market_data(None, str(tmp_path)).bars_by_ticker
    np.testing.assert_array_equal(bars_by_ticker["ABC"], BARS)
    np.testing.assert_array_equal(bars_by_ticker["FUND"]["close"], CLOSES)


def test_load_directory_of_closes(tmp_path):
    write_file(tmp_path, build_csv(NAV=CLOSES))
    write_file(tmp_path, WIDE_TABLE.to_csv(), "all.csv")
    write_file(tmp_path, build_csv(SP500=CLOSES), "fredgraph.csv")
    assert_closes_equal(load_market_data(None, str(tmp_path)), {"ABC": CLOSES, **WIDE_TABLE, "SP500": CLOSES})


def test_load_directory_finds_requested_ticker_in_heading(tmp_path):
    write_file(tmp_path, WIDE_TABLE.to_csv(), "all.csv")
    assert_closes_equal(load_market_data(["LOW"], str(tmp_path)), WIDE_TABLE[["LOW"]])


@pytest.mark.parametrize("case_name", OTHER_DATA_CASES)
def test_load_directory_skips_other_data(tmp_path, case_name):
    write_file(tmp_path, BARS.to_csv())
    write_file(tmp_path, OTHER_DATA_CASES[case_name], "other.csv")
    market = load_market_data(None, str(tmp_path))
    assert market.tickers == ["ABC"]
    assert "other.csv was skipped" in format_cause(market.skipped[0].cause)


def test_load_directory_reads_series_of_requested_file(tmp_path):
    write_file(tmp_path, build_csv(vix=CLOSES), "vix.csv")
    assert_closes_equal(load_market_data(["VIX"], str(tmp_path)), {"VIX": CLOSES})


def test_load_directory_reports_invalid_close(tmp_path):
    write_file(tmp_path, CLOSES.to_csv().replace("2024-06-03,", "2024-06-03,x"))
    write_file(tmp_path, BARS.to_csv(), "xyz.csv")
    assert "not a number" in get_failure_messages(load_market_data(None, str(tmp_path)))["ABC"]


def test_load_directory_prefers_bars_to_closes(tmp_path):
    write_file(tmp_path, BARS.to_csv())
    write_file(tmp_path, build_csv(ABC=CLOSES * 0.9), "closes.csv")
    np.testing.assert_array_equal(load_market_data(None, str(tmp_path)).bars_by_ticker["ABC"], BARS)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("close_only_rows", [slice(None), slice(30), slice(50, None)], ids=["all", "first", "last"])
def test_load_round_trips_output_rows(tmp_path, suffix, close_only_rows):
    bars = BARS.rename_axis("date")
    for field in RANGE_FIELDS:
        bars.loc[bars.index[close_only_rows], field] = CLOSES
    write_table_file(clear_close_only_ranges(bars).reset_index().assign(ticker="ABC"), tmp_path / f"rows{suffix}")
    pd.testing.assert_frame_equal(load_market_data(None, str(tmp_path / f"rows{suffix}")).bars_by_ticker["ABC"], bars)
