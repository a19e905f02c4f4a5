import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from model.data.bars import FIELDS
from model.errors import UserError
from model.evaluation.outcomes import fill_outcomes
from model.evaluation.reference_closes import verify_continuity
from tasks.forecasting import lists
from tasks.forecasting.history import read_past_forecasts
from tasks.forecasting.migration import migrate_list, read_current_summary
from tasks.storage import ledger, legacy_ledger, parquet
from tests import synthetic_data
from tests.flows.conftest import PROJECT_ROOT
from tests.ledgers import build_forecast_rows
from tests.sources import load_market_data

LIST_ID = "list-a"
BARS = synthetic_data.generate_bars(60)
ERROR_DATE = "2024-06-04"


def write_format_1_list(source, last_request_dates):
    fields = {"format": 1, "id": LIST_ID, "name": "a", "source": source, "options": {"recipe": "calibrated"}}
    lists.get_list_path(LIST_ID).parent.mkdir(parents=True, exist_ok=True)
    lists.get_list_path(LIST_ID).write_text(json.dumps(fields | {"tickers": last_request_dates}))


def migrate_stored_list():
    return migrate_list(lists.read_list(LIST_ID))


def read_history():
    return read_past_forecasts([], "a", None, None, [])


@pytest.fixture
def source(home, tmp_path):
    """Store a list and a ledger as 0.2.0 did, after the bar of ERROR_DATE was read 3% too high and then corrected."""
    (directory := tmp_path / "prices").mkdir()
    synthetic_data.write_csv(BARS, directory / "A.csv")
    load_market_data(None, str(directory))
    write_format_1_list(str(directory), {"A": "2024-06-28"})
    quoted_bars = BARS.copy()
    quoted_bars.loc[ERROR_DATE, FIELDS] *= 1.03
    rows = build_forecast_rows(quoted_bars, BARS.index[1:].append(pd.DatetimeIndex(["2024-07-01"])))
    rows["actual"] = rows["last_close"] * BARS[FIELDS].shift(-1).div(BARS["close"], axis=0).to_numpy().ravel()
    ledger.get_ledger_root().mkdir()
    parquet.write_table(legacy_ledger.get_file_path(LIST_ID), rows, 2, {})
    return directory


def iterate_crashed_homes(operation_name, home, monkeypatch):
    """Select each copy of `home` in which `operation_name` was killed at another file system call."""
    command = [sys.executable, "-m", "tests.tasks.forecasting.crash_injection", operation_name, home]
    subprocess.run(command, cwd=PROJECT_ROOT, check=True)
    crashed_homes = list(home.parent.glob(f"{home.name}-*"))
    assert len(crashed_homes) > 3 * len(ledger.split_by_month(read_history()))
    for crashed_home in crashed_homes:
        monkeypatch.setenv("NEXTBAR_HOME", str(crashed_home))
        yield crashed_home


def test_migration_partitions_ledger_by_month(source):
    migrate_stored_list()
    assert ledger.list_months(LIST_ID) == ["2024-04", "2024-05", "2024-06"]


def test_migration_archives_original_file(source):
    original_bytes = legacy_ledger.get_file_path(LIST_ID).read_bytes()
    migrate_stored_list()
    assert (ledger.get_ledger_root() / f"0.2.0/{LIST_ID}.parquet").read_bytes() == original_bytes


def test_migration_recomputes_outcome_after_correction(source):
    migrate_stored_list()
    rows = ledger.read_ledger(LIST_ID)
    np.testing.assert_allclose(rows["actual"], BARS[FIELDS].shift(-1).to_numpy().ravel())
    assert set(rows["as_of"][rows["void_reason"].notna()].astype(str)) == {ERROR_DATE}


def test_migration_keeps_outcomes_without_cached_bars(source, home):
    original_rows = pd.read_parquet(legacy_ledger.get_file_path(LIST_ID))
    next(home.glob("bars/*/A.parquet")).unlink()
    migrate_stored_list()
    assert ledger.read_ledger(LIST_ID)["actual"].equals(original_rows["actual"])


def test_history_and_summary_before_migration_equal_those_after(source):
    original_rows, original_summary = read_history(), read_current_summary(lists.read_list(LIST_ID))
    assert read_current_summary(migrate_stored_list()) == original_summary
    pd.testing.assert_frame_equal(read_history(), original_rows)


def test_migration_lets_correct_bars_repair_ledger_of_other_company(source):
    other_bars = synthetic_data.generate_bars(60, seed=1)
    synthetic_data.write_csv(other_bars, source / "A.csv")
    load_market_data(None, str(source))
    rows = build_forecast_rows(pd.concat([BARS[:-2], other_bars[-2:-1]]), BARS.index[1:]).assign(actual=1.0)
    parquet.write_table(legacy_ledger.get_file_path(LIST_ID), rows, 2, {})
    migrate_stored_list()
    repaired_rows = fill_outcomes(ledger.read_ledger(LIST_ID), {"A": BARS})
    np.testing.assert_allclose(repaired_rows["actual"], BARS[FIELDS][1:].to_numpy().ravel())


def test_migration_drops_ticker_that_was_taken_from_file_name(home, tmp_path):
    source = synthetic_data.write_csv(BARS, tmp_path / "export.csv")
    write_format_1_list(source, {"KO": "2024-06-27", "EXPORT": "2024-06-28"})
    migrated_list = migrate_stored_list()
    assert (migrated_list.members, migrated_list.file_ticker) == (["KO"], "KO")


def test_migration_adds_reference_closes_to_latest_forecast(source):
    migrate_stored_list()
    assert verify_continuity(ledger.read_ledger(LIST_ID).tail(len(FIELDS)), {"A": BARS}) == {"A": True}


def test_migration_keeps_original_file_if_partition_reads_back_differently(source, monkeypatch):
    monkeypatch.setattr(ledger, "read_partition", lambda *_: pd.DataFrame())
    with pytest.raises(UserError, match="does not read back"):
        migrate_stored_list()
    assert legacy_ledger.get_file_path(LIST_ID).exists()


def test_migration_makes_recent_tickers_members(home):
    write_format_1_list("yahoo", {"OLD": "2024-05-01", "A": "2024-06-10", "B": "2024-06-28"})
    assert migrate_stored_list().members == ["A", "B"]


@pytest.mark.parametrize(("members", "expected"), [(["A"], False), (["A", "B"], True)])
def test_migration_follows_source_if_most_files_are_members(source, members, expected):
    for ticker in ("B", "C"):
        synthetic_data.write_csv(BARS, source / f"{ticker}.csv")
    write_format_1_list(str(source), dict.fromkeys(members, "2024-06-28"))
    assert migrate_stored_list().follows_source is expected


def test_migration_loses_nothing_when_killed_at_any_call(source, home, monkeypatch):
    original_rows, migrated_ledgers = read_history(), []
    for _ in iterate_crashed_homes("migrate", home, monkeypatch):
        pd.testing.assert_frame_equal(read_history(), original_rows)
        assert migrate_stored_list().members == ["A"]
        migrated_ledgers.append(ledger.read_ledger(LIST_ID))
    assert len(migrated_ledgers[0]) == len(original_rows)
    assert all(rows.equals(migrated_ledgers[0]) for rows in migrated_ledgers)


def test_ledger_write_loses_nothing_when_killed_at_any_call(source, home, monkeypatch):
    migrate_stored_list()
    original_rows = read_history()
    for _ in iterate_crashed_homes("write", home, monkeypatch):
        rows, record = read_history(), ledger.read_summary(LIST_ID).record
        pd.testing.assert_frame_equal(rows.drop(columns="late"), original_rows.drop(columns="late"))
        counted_rows = rows.query("field == 'close' and not late and void_reason.isna() and actual.notna()")
        assert (record.close_count if record else 0) == len(counted_rows)
