"""Synthetic files in vendors' layouts. `vendor_files-expected.csv` has the expected results (model-labelled)."""

import json
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from model.errors import UserError
from tasks.sources.calendar import Calendar
from tasks.sources.earnings import load_dates_from_file
from tasks.sources.factory import save_read_options
from tests import synthetic_data
from tests.sources import get_finding_dates, load_market_data

DIRECTORY = Path(__file__).with_name("vendor_files")
EXPECTED_RESULTS = pd.read_csv(DIRECTORY.with_name("vendor_files-expected.csv"), index_col="file")
PRICE_FILE_NAMES = [
    name for name in EXPECTED_RESULTS.index if name.endswith(".csv") and not name.startswith("earnings")
]
DROPPED_ROW_COUNTS = {"crsp_layout.csv": 2}  # days without a trade


@pytest.fixture
def load_history(home, monkeypatch):
    monkeypatch.setenv("NEXTBAR_NOW", "2026-02-01T17:00+05:30")
    save_read_options(str(DIRECTORY / "kraken_no_header.csv"), "date=1,open=2,high=3,low=4,close=5,volume=6", None)

    def load_file_history(file_name):
        ticker = EXPECTED_RESULTS.at[file_name, "ticker"]
        return load_market_data([ticker], str(DIRECTORY / file_name)).histories[ticker]

    return load_file_history


@pytest.mark.parametrize("file_name", PRICE_FILE_NAMES)
def test_price_file_yields_expected_bars(load_history, file_name):
    bars, expected = load_history(file_name).bars, EXPECTED_RESULTS.loc[file_name]
    assert len(bars) == expected["rows"] - DROPPED_ROW_COUNTS.get(file_name, 0)
    assert (str(bars.index[-1].date()), bars["close"].iloc[-1]) == (expected["last_date"], expected["last_close"])
    assert bars["volume"].notna().all()
    assert bars["close"].pct_change().abs().max() < 0.05


@pytest.mark.parametrize(
    ("file_name", "expected"), [("euronext_number_of_shares.csv", 126742), ("euronext_title_rows.csv", 125693)]
)
def test_number_of_shares_is_volume(load_history, file_name, expected):
    assert load_history(file_name).bars["volume"].iloc[-1] == expected


def test_price_alias_takes_precedence_over_vendor_abbreviation(tmp_path):
    bars = synthetic_data.generate_bars(30)
    source = synthetic_data.write_csv(bars.rename(columns={"close": "price"}).assign(prc=1.2), tmp_path / "a.csv")
    assert load_market_data(None, source).bars_by_ticker["A"]["close"].tolist() == bars["close"].tolist()


def test_reused_ticker_belongs_to_latest_security(tmp_path):
    bars = synthetic_data.generate_bars(30).assign(ticker="ABC", permno=[1] * 10 + [2] * 20)
    bars_by_ticker = load_market_data(None, synthetic_data.write_csv(bars, tmp_path / "a.csv")).bars_by_ticker
    assert {ticker: len(ticker_bars) for ticker, ticker_bars in bars_by_ticker.items()} == {"1": 10, "ABC": 20}


def test_sh_suffix_selects_shanghai_calendar(load_history):
    assert load_history("tushare_sh_suffix.csv").calendar.name == "XSHG"


def test_special_session_is_unfinished_before_regular_close(load_history, monkeypatch):
    monkeypatch.setenv("NEXTBAR_NOW", "2026-02-01T12:00+05:30")
    assert get_finding_dates(load_history("nse_sunday_session.csv"))["UNFINISHED"] == ["2026-02-01"]


def test_fixed_width_file_is_refused_by_name(load_history):
    with pytest.raises(UserError, match="fixed-width text"):
        load_history("b3_fixed_width.TXT")


@pytest.mark.parametrize("file_name", [name for name in EXPECTED_RESULTS.index if name.startswith("earnings")])
def test_earnings_file_yields_expected_dates(tmp_path, file_name):
    market = load_market_data(["ABC"], synthetic_data.write_csv(synthetic_data.generate_bars(30), tmp_path / "a.csv"))
    earnings_dates = load_dates_from_file(DIRECTORY / file_name, market.histories, None, None)["ABC"]
    last_date = str(max(earnings_date.day for earnings_date in earnings_dates))
    assert [len(earnings_dates), last_date] == EXPECTED_RESULTS.loc[file_name, ["rows", "last_date"]].tolist()


def test_long_holiday_in_year_without_holiday_data_is_not_stale(yahoo, home, monkeypatch):
    monkeypatch.setenv("NEXTBAR_NOW", "2028-01-31T17:00+08:00")
    chart, expected = (
        json.loads((DIRECTORY / "yahoo_long_holiday.json").read_text()),
        EXPECTED_RESULTS.loc["yahoo_long_holiday.json"],
    )
    (result,) = chart["chart"]["result"]
    if pd.Timestamp.now().timestamp() > result["timestamp"][-1]:  # until then, yfinance drops this spare row itself
        for values in (
            result["timestamp"],
            *result["indicators"]["quote"][0].values(),
            *result["indicators"]["adjclose"][0].values(),
        ):
            values.pop()
    yahoo.charts[expected["ticker"]] = chart
    history = load_market_data([expected["ticker"]], "yahoo").histories[expected["ticker"]]
    assert (len(history.bars), str(history.bars.index[-1].date())) == (expected["rows"], expected["last_date"])
    assert (history.staleness, history.closed_until) == (None, pd.Timestamp("2028-01-31"))


@pytest.mark.parametrize(("time", "expected_date"), [("21:00", "2024-06-27"), ("22:30", "2024-06-28")])
def test_frankfurt_bar_is_final_after_evening_trading(time, expected_date):
    now = pd.Timestamp(f"2024-06-28 {time}", tz="Europe/Berlin")
    assert Calendar.from_exchange("XFRA").get_last_completed_session(now) == pd.Timestamp(expected_date)


@pytest.fixture
def workbook_path(tmp_path):
    synthetic_data.generate_bars(30).to_excel(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_workbook_with_distant_cell_is_refused(workbook_path):
    workbook = openpyxl.load_workbook(workbook_path)
    workbook.active["CU1000000"] = 1
    workbook.save(workbook_path)
    with pytest.raises(UserError, match="spans over 10,000,000 cells"):
        load_market_data(None, str(workbook_path))


def test_workbook_with_distant_formatted_empty_cell_is_read(workbook_path):
    with pd.ExcelWriter(workbook_path, engine="xlsxwriter") as writer:
        synthetic_data.generate_bars(30).to_excel(writer)
        writer.sheets["Sheet1"].write_blank("CU1000000", None, writer.book.add_format({"bold": True}))
    assert len(load_market_data(None, str(workbook_path)).bars_by_ticker["A"]) == 30


def test_ods_workbook_with_repeated_cells_is_refused(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="1" table:number-columns-repeated="100"/>'
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        row = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>'
        archive.writestr("content.xml", f"<table:table>{row}</table:table>")
    with pytest.raises(UserError, match="spans over"):
        load_market_data(None, str(tmp_path / "a.ods"))
