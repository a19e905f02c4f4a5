"""File sources on real exports. These tests are skipped unless NEXTBAR_TEST_DATA is set."""

import numpy as np
import pandas as pd
import pytest

from model.data.bars import BAR_COLUMNS
from model.data.returns import compute_log_returns
from model.errors import UserError
from model.reporting import format_finding
from tests.sources import load_market_data

pytestmark = pytest.mark.xdist_group("real_files")

HEADERLESS_EXPORT = "metatrader4_EURUSD.csv"
TRUNCATED_EXPORT = "Google_Stock_Price_Train.csv"


@pytest.fixture(scope="module")
def exports(test_data_directory):
    """(expected result, bars) pairs for `formats-expected.csv`, except the two exports with separate tests."""
    expected_results = pd.read_csv(test_data_directory / "formats-expected.csv")
    return [
        (expected, load_export_bars(test_data_directory, expected.file, expected.ticker))
        for expected in expected_results.itertuples()
        if expected.file not in (HEADERLESS_EXPORT, TRUNCATED_EXPORT)
    ]


@pytest.fixture(scope="module")
def panel(test_data_directory):
    return load_market_data(None, str(test_data_directory / "panel"))


def load_export_bars(test_data_directory, file_name, ticker):
    return load_market_data([ticker], str(test_data_directory / "formats" / file_name)).bars_by_ticker[ticker]


def test_load_rejects_headerless_export(test_data_directory):
    with pytest.raises(UserError, match="no header row"):
        load_export_bars(test_data_directory, HEADERLESS_EXPORT, "EURUSD")


def test_load_truncates_export_with_inconsistent_early_bars(test_data_directory):
    assert load_export_bars(test_data_directory, TRUNCATED_EXPORT, "GOOG").index[0] == pd.Timestamp("2014-03-27")


def test_load_exports_yields_expected_bar_count(exports):
    for expected, bars in exports:
        dropped_row_count = 1 if expected.file == "investing_com_AAPL.csv" else 0
        assert len(bars) == expected.rows - dropped_row_count, expected.file


def test_load_exports_yields_expected_date_range(exports):
    for expected, bars in exports:
        date_range = [str(timestamp.date()) for timestamp in bars.index[[0, -1]]]
        assert date_range == [expected.first_date, expected.last_date], expected.file


def test_load_exports_yields_expected_last_bar(exports):
    for expected, bars in exports:
        expected_values = [getattr(expected, f"last_{column}") for column in BAR_COLUMNS]
        np.testing.assert_allclose(bars.iloc[-1], expected_values, err_msg=expected.file)


def test_load_exports_yields_no_unadjusted_split(exports):
    for expected, bars in exports:
        assert np.abs(compute_log_returns(bars)).max() < 0.32, expected.file


def test_load_panel_yields_no_dropped_bar_finding(panel):
    messages = [format_finding(finding) for check in panel.build_data_checks() for finding in check.findings]
    assert not [message for message in messages if "left out" in message]


def test_load_panel_yields_one_bar_per_row(panel, test_data_directory):
    paths = (test_data_directory / "panel").glob("*.csv")
    expected_bar_counts = {path.stem: len(path.read_text().splitlines()) - 1 for path in paths}
    assert {ticker: len(bars) for ticker, bars in panel.bars_by_ticker.items()} == expected_bar_counts


@pytest.mark.parametrize(
    ("ticker", "date", "expected_return"),
    [("GOOG", "2015-07-17", 0.16), ("OXY", "2020-03-09", -0.52), ("AIG", "2008-09-15", -0.61)],
)
def test_load_panel_preserves_extreme_return(panel, ticker, date, expected_return):
    assert round(panel.bars_by_ticker[ticker]["close"].pct_change()[date], 2) == expected_return


def test_load_panel_yields_no_spurious_price_drop(panel):
    assert panel.bars_by_ticker["MO"]["close"].pct_change().min() > -0.15
