from dataclasses import asdict, replace

import pandas as pd
import pytest

from model.data.bars import FIELDS
from model.errors import UserError
from model.evaluation.live_record import compute_daily_sums, compute_live_record
from model.evaluation.outcomes import fill_outcomes
from tasks.storage import ledger, parquet
from tests import synthetic_data
from tests.ledgers import build_ledger

BARS = synthetic_data.generate_bars(252)
LAST_BAR_DATES = {"A": BARS.index[-1]}


@pytest.fixture(autouse=True)
def stored_rows(home):
    """Store a year of forecasts of A up to June 2024, and forecasts of PAUSED up to December 2023."""
    rows = pd.concat([build_ledger(BARS), build_ledger(BARS[:"2023-12-15"], ticker="PAUSED")], ignore_index=True)
    rows = fill_outcomes(rows, {"A": BARS, "PAUSED": BARS}).sort_values("as_of", kind="stable", ignore_index=True)
    for month, partition in ledger.split_by_month(rows).items():
        ledger.write_partition("a", month, partition, ledger.build_partition_metadata(partition))
    return rows


def test_read_ledger_restores_rows(stored_rows):
    pd.testing.assert_frame_equal(ledger.read_ledger("a"), stored_rows)


def test_ledger_directory_is_parquet_dataset(stored_rows):
    assert len(pd.read_parquet(ledger.get_ledger_directory("a"))) == len(stored_rows)


def test_open_ledger_reads_only_latest_months():
    assert list(ledger.split_by_month(ledger.open_ledger("a", LAST_BAR_DATES).rows)) == [
        "2024-04",
        "2024-05",
        "2024-06",
    ]


def test_open_ledger_reads_last_months_of_paused_ticker():
    rows = ledger.open_ledger("a", {"PAUSED": BARS.index[-1]}).rows
    assert list(ledger.split_by_month(rows))[:3] == ["2023-11", "2023-12", "2024-04"]


def test_open_ledger_reads_all_months_of_replaced_ticker():
    assert not ledger.open_ledger("a", LAST_BAR_DATES, replaced_tickers=["A"]).closed_months


def test_open_ledger_reads_month_of_old_last_bar():
    assert "2023-08" in ledger.split_by_month(ledger.open_ledger("a", {"NEW": pd.Timestamp("2023-08-15")}).rows)


def test_find_changed_partitions_omits_unchanged_months():
    open_ledger = ledger.open_ledger("a", LAST_BAR_DATES)
    corrected_bars = BARS.copy()
    corrected_bars.loc["2024-05-15", FIELDS] *= 1.03
    rows = fill_outcomes(open_ledger.rows, {"A": corrected_bars})
    assert list(ledger.find_changed_partitions(replace(open_ledger, rows=rows))) == ["2024-05"]


def test_read_summary_matches_rows_without_reading_them(stored_rows, monkeypatch):
    monkeypatch.delattr(parquet, "read_table")
    expected_record = compute_live_record(compute_daily_sums(stored_rows))
    assert asdict(ledger.read_summary("a").record) == pytest.approx(asdict(expected_record))


def test_read_summary_names_corrupt_partition():
    (ledger.get_ledger_directory("a") / "2023-09.parquet").write_bytes(b"corrupt")
    with pytest.raises(UserError, match=r"2023-09\.parquet is corrupt"):
        ledger.read_summary("a")


def test_ticker_coverages_sum_to_live_record():
    summary = ledger.read_summary("a")
    coverages = summary.coverages_by_ticker.values()
    assert sum(coverage.covered_count for coverage in coverages) == summary.record.covered_close_count
    assert sum(coverage.close_count for coverage in coverages) == summary.record.close_count


def test_ticker_coverage_starts_after_partition_without_it():
    rows = ledger.read_partition("a", "2024-04")
    metadata = ledger.build_partition_metadata(rows)
    del metadata["ticker_coverages"]
    ledger.write_partition("a", "2024-04", rows, metadata)
    coverage = ledger.read_summary("a").coverages_by_ticker["A"]
    assert (str(coverage.start_date), coverage.close_count) == ("2024-05-02", len(BARS["2024-05-02":]))
