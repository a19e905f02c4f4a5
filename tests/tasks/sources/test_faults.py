"""Small synthetic files with one fault each. `faults-expected.csv` has the expected results (model-labelled)."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from model.data.returns import compute_log_returns
from model.findings import select_data_warnings
from model.reporting import format_finding
from tests.sources import get_failure_messages, get_finding_dates, load_market_data

pytestmark = pytest.mark.xdist_group("faults")

TEST_DIRECTORY = Path(__file__).parent
EXPECTED_RESULTS = pd.read_csv(TEST_DIRECTORY / "faults-expected.csv", index_col="file")
READABLE_FILE_NAMES = EXPECTED_RESULTS.index.drop("bhavcopy_two_series.csv")
EXPECTED_FINDINGS = {  # the kind of the finding, and its last date
    "weekend_fillers.csv": ("FILLER", "2024-06-23"),
    "dividend_missing_in_adj.csv": ("DIVIDEND_MISMATCH", "2024-05-31"),
    "dividend_counted_twice.csv": ("DIVIDEND_MISMATCH", "2024-05-31"),
    "one_bar_at_half.csv": ("STRAY", "2024-05-31"),
    "negative_adj_close.csv": ("NEGATIVE_ADJUSTED_CLOSE", "2024-05-30"),
    "thin_london_share.csv": ("MID_QUOTE", "2024-06-20"),
    "three_days_in_pounds.csv": ("STRAY", "2024-05-20"),
    "fx_close_equals_open.csv": ("CLOSE_UNKNOWN", "2024-06-28"),
    "limit_up.csv": ("LOCKED", "2024-06-28"),
    "repeat_differs_by_cents.csv": ("REPEATED", "2024-05-31"),
}


@cache
def load_fault_file(file_name):
    """Return the market data of `file_name`. The result is shared between tests, which must not mutate it."""
    return load_market_data(None, str(TEST_DIRECTORY / "faults" / file_name))


def load_first_history(file_name):
    return next(iter(load_fault_file(file_name).histories.values()))


@pytest.mark.parametrize("file_name", READABLE_FILE_NAMES)
def test_load_fault_file_yields_expected_bars(file_name):
    bars, expected = load_first_history(file_name).bars, EXPECTED_RESULTS.loc[file_name]
    assert len(bars) == expected["rows"]
    assert str(bars.index[-1].date()) == expected["last_date"]
    assert bars["close"].iloc[-1] == pytest.approx(expected["last_close"], abs=1e-4)


@pytest.mark.parametrize("file_name", EXPECTED_FINDINGS)
def test_load_reports_data_fault(file_name):
    expected_kind, expected_date = EXPECTED_FINDINGS[file_name]
    assert get_finding_dates(load_first_history(file_name))[expected_kind][-1] == expected_date


@pytest.mark.parametrize("file_name", READABLE_FILE_NAMES.drop(list(EXPECTED_FINDINGS)))
def test_load_reports_no_price_finding_for_format_fault(file_name):
    assert get_finding_dates(load_first_history(file_name)).keys() <= {"NO_VOLUME"}


@pytest.mark.parametrize(
    "file_name",
    [file_name for file_name in READABLE_FILE_NAMES if not file_name.startswith(("limit_up", "fx", "weekend"))],
)
def test_load_fault_file_yields_no_outlier_return(file_name):
    close_returns = compute_log_returns(load_first_history(file_name).bars)[:, 3]
    assert np.abs(close_returns).max() < 0.04


def test_load_infers_weekday_calendar_despite_weekend_fillers():
    calendar = load_first_history("weekend_fillers.csv").calendar
    assert calendar.get_session_after(pd.Timestamp("2024-06-28")).name.day_name() == "Monday"


def test_load_reads_no_of_shares_column_as_volume():
    assert load_first_history("volume_no_of_shares.csv").bars["volume"].notna().all()


@pytest.mark.parametrize(
    ("file_name", "finding_kind", "expected_date_count"),
    [("thin_london_share.csv", "MID_QUOTE", 6), ("fx_close_equals_open.csv", "CLOSE_REBUILT", 199)],
)
def test_load_lists_every_affected_date_in_finding(file_name, finding_kind, expected_date_count):
    assert len(get_finding_dates(load_first_history(file_name))[finding_kind]) == expected_date_count


def test_load_warns_of_locked_limit_up_bars():
    history = load_first_history("limit_up.csv")
    assert "locked" in format_finding(select_data_warnings(history.findings, history.bars.index)[0])


def test_load_separates_tickers_by_ts_code_column():
    bars_by_ticker = load_fault_file("two_ts_codes.csv").bars_by_ticker
    assert [len(bars) for bars in bars_by_ticker.values()] == [30, 30]


def test_load_names_column_that_distinguishes_conflicting_rows():
    assert "column SERIES" in get_failure_messages(load_fault_file("bhavcopy_two_series.csv"))["TWOSERIES"]
