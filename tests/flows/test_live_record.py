"""What `forecast`, `status`, `history` and `odds` do with corrected, discontinuous, stale and missing bars."""

import json
import re
from types import SimpleNamespace

import pandas as pd
import pytest

from flows.command import Incomplete
from flows.forecast import forecast
from model.errors import UserError
from tasks.forecasting import lists
from tasks.storage import ledger
from tests import synthetic_data
from tests.flows.conftest import isolate_module_fixture, run_nextbar
from tests.flows.forecast_helpers import get_list_id, set_clock_after_close

BARS, OTHER_BARS = synthetic_data.generate_bars(130), synthetic_data.generate_bars(130, seed=9)


@pytest.fixture(scope="module")
def faulty_list(tmp_path_factory):
    """Forecast a directory on three days, and keep the commands' output of the last.

    The close of CORRECTED is 3% too high on the second day. LATE falls by 8% on that day, and lacks the third day's
    bar. The file of DELETED is then missing.
    """
    bars_by_ticker = {
        ticker: synthetic_data.generate_bars(130, seed) for seed, ticker in enumerate(["CORRECTED", "LATE", "DELETED"])
    }
    bars_by_ticker["LATE"].loc["2024-06-27", ["low", "close"]] *= 0.92
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        monkeypatch.setenv("NEXTBAR_HOME", str(tmp_path_factory.mktemp("home")))
        for date in ("2024-06-26", "2024-06-27"):
            set_clock_after_close(monkeypatch, date)
            for ticker, bars in bars_by_ticker.items():
                published_bars = bars.loc[:date].copy()
                if (ticker, date) == ("CORRECTED", "2024-06-27"):
                    published_bars.loc[date, ["high", "close"]] *= 1.03
                synthetic_data.write_csv(published_bars, directory / f"{ticker}.csv")
            previous_report = forecast(source=directory, name="a").record
        previous_page = previous_report.page_path.read_text()

        set_clock_after_close(monkeypatch, "2024-06-28")
        synthetic_data.write_csv(bars_by_ticker["CORRECTED"], directory / "CORRECTED.csv")
        stale_process = run_nextbar("forecast", "--name", "a")
        stale_page = previous_report.page_path.read_text()
        (directory / "DELETED.csv").unlink()
        scenario = SimpleNamespace(
            bars_by_ticker=bars_by_ticker,
            previous_page=previous_page,
            stale_process=stale_process,
            stale_page=stale_page,
            missing_process=run_nextbar("forecast", "--name", "a"),
            page=previous_report.page_path.read_text(),
            status_stdout=run_nextbar("status").stdout,
            history_rows=pd.DataFrame(json.loads(run_nextbar("history", "--horizon", 1, "--json").stdout)["forecasts"]),
            miss_stdouts={
                arguments: run_nextbar("history", "--misses", *arguments.split()).stdout
                for arguments in ("TYPO", "TYPO LATE", "--horizon 7", "--horizon 20")
            },
            odds_stdouts={},
        )
        for time in ("2024-06-28T17:00", "2024-07-01T12:00", "2024-10-01T12:00"):
            monkeypatch.setenv("NEXTBAR_NOW", f"{time}-04:00")
            scenario.odds_stdouts[time] = run_nextbar("odds", "CORRECTED", "--name", "a", "--below", 90).stdout
    return scenario


@pytest.mark.xdist_group("faulty_list")
class TestFaultyList:
    def test_outcome_after_corrected_bar_is_traded_price(self, faulty_list):
        rows = faulty_list.history_rows.query("ticker == 'CORRECTED' and field == 'close'")
        assert rows["actual"][:2].tolist() == faulty_list.bars_by_ticker["CORRECTED"]["close"][-2:].tolist()

    def test_forecast_from_corrected_bar_is_void(self, faulty_list):
        void_rows = faulty_list.history_rows.dropna(subset="void_reason")
        assert void_rows[["ticker", "as_of"]].drop_duplicates().to_numpy().tolist() == [["CORRECTED", "2024-06-27"]]

    def test_displayed_coverage_counts_closes_in_history(self, faulty_list):
        rows = faulty_list.history_rows.query("field == 'close' and actual.notna() and void_reason.isna()")
        expected_text = f"held {rows['actual'].between(rows['q05'], rows['q95']).sum()} of {len(rows)} closes"
        for text in (faulty_list.missing_process.stdout, faulty_list.page, faulty_list.status_stdout):
            assert expected_text in text

    def test_terminal_marks_void_forecast(self, faulty_list):
        assert re.search(r"CORRECTED .*% +void ", faulty_list.stale_process.stdout)

    def test_stale_member_does_not_fail_manual_run(self, faulty_list):
        assert faulty_list.stale_process.returncode == 0

    def test_terminal_names_stale_members_first(self, faulty_list):
        assert faulty_list.stale_process.stdout.splitlines()[:3] == [
            "Forecast for Mon 2024-07-01",
            "",
            "DELETED, LATE: Stale: the bars end on 2024-06-27, before the session of 2024-06-28.",
        ]

    def test_terminal_marks_passed_session(self, faulty_list):
        assert re.search(r"LATE \(old\) .* Fri 28 Jun \(passed\)", faulty_list.stale_process.stdout)

    def test_page_names_stale_members_first(self, faulty_list):
        assert re.search("<li[^>]*>([^<]*)", faulty_list.stale_page)[1].startswith("DELETED, LATE: Stale")

    def test_page_omits_move_of_earlier_day(self, faulty_list):
        assert "LATE fell" in faulty_list.previous_page
        assert "LATE fell" not in faulty_list.stale_page

    def test_missing_member_fails_run(self, faulty_list):
        assert faulty_list.missing_process.returncode == 1
        assert "Error: DELETED: " in faulty_list.missing_process.stderr

    def test_terminal_names_missing_member_first(self, faulty_list):
        assert faulty_list.missing_process.stdout.splitlines()[2].startswith("No forecast for DELETED.")

    def test_page_names_missing_member_first(self, faulty_list):
        assert re.search("<li[^>]*>([^<]*)", faulty_list.page)[1].startswith("DELETED failed.")

    def test_status_names_missing_and_stale_members_first(self, faulty_list):
        problems = faulty_list.status_stdout.partition("Servers of")[0]
        assert problems.startswith("Failed on 2024-06-28 in the list a: DELETED.")
        assert re.search("LATE +2024-06-27 +2024-06-28", problems)

    @pytest.mark.parametrize(
        ("arguments", "expected"),
        [
            ("TYPO", "No such forecast has been made yet."),
            ("TYPO LATE", "No such forecast has been made of TYPO."),
            ("--horizon 7", "No such forecast has been made yet."),
            ("--horizon 20", "No such forecast has an outcome and a range yet."),
        ],
    )
    def test_history_misses_without_outcomes_claims_no_hits(self, faulty_list, arguments, expected):
        assert faulty_list.miss_stdouts[arguments].startswith(expected)

    @pytest.mark.parametrize(
        ("time", "expected_prefix"),
        [
            ("2024-06-28T17:00", "CORRECTED closed at"),
            ("2024-07-01T12:00", "These odds are late: the session of 2024-07-01 has opened"),
            (
                "2024-10-01T12:00",
                "CORRECTED: Stale: the bars end on 2024-06-28, before the session of 2024-09-30.\nThese odds are old",
            ),
        ],
    )
    def test_odds_start_with_age_of_bars(self, faulty_list, time, expected_prefix):
        assert faulty_list.odds_stdouts[time].startswith(expected_prefix)


def test_forecast_of_old_files_is_titled_old(tmp_path, set_clock):
    set_clock("2025-06-30 17:00")
    page = forecast(source=synthetic_data.write_csv(BARS, tmp_path / "a.csv")).record.page_path.read_text()
    assert "<h1>Old forecast for Mon 2024-07-01, which has passed</h1>" in page


@pytest.fixture
def stored_list(tmp_path, set_clock):
    """Return a list of KO and PEP that was forecast on the two days before the last of BARS."""
    (directory := tmp_path / "prices").mkdir()
    synthetic_data.write_csv(BARS, directory / "KO.csv")
    synthetic_data.write_csv(OTHER_BARS, directory / "PEP.csv")
    for date in ("2024-06-26", "2024-06-27"):
        set_clock(f"{date} 17:00")
        result = forecast(["KO", "PEP"], directory, name=tmp_path.name)
    set_clock("2024-06-28 17:00")
    return lists.read_list(get_list_id(result))


def read_stored_bytes(list_id):
    return {
        path: path.read_bytes()
        for path in (lists.get_list_path(list_id), *ledger.get_ledger_directory(list_id).iterdir())
    }


@pytest.mark.parametrize(
    ("ticker", "bars", "expected_message"),
    [
        pytest.param("KO", OTHER_BARS, "Its prices of KO differ", id="other_company"),
        pytest.param("KO", BARS, "It lacks PEP", id="missing_member"),
        pytest.param(
            None,
            pd.concat({"KO": BARS[:70], "PEP": OTHER_BARS[:70]}, names=["ticker"]).reset_index(0),
            "none of the prices",
            id="no_overlap",
        ),
    ],
)
def test_discontinuous_source_changes_nothing(stored_list, tmp_path, ticker, bars, expected_message):
    original_bytes = read_stored_bytes(stored_list.id)
    with pytest.raises(UserError, match=f"{expected_message}.*--replace-history"):
        forecast(ticker, synthetic_data.write_csv(bars, tmp_path / "export.csv"), name=stored_list.name)
    assert read_stored_bytes(stored_list.id) == original_bytes


def test_discontinuous_file_fails_only_its_ticker(stored_list, tmp_path):
    original_rows = ledger.read_ledger(stored_list.id, {"ticker": ["KO"]})
    synthetic_data.write_csv(OTHER_BARS, tmp_path / "prices/KO.csv")
    with pytest.raises(Incomplete, match=r"^KO: These prices differ") as raised:
        forecast(name=stored_list.name)
    assert set(raised.value.result.rows["ticker"]) == {"PEP"}
    pd.testing.assert_frame_equal(ledger.read_ledger(stored_list.id, {"ticker": ["KO"]}), original_rows)


def test_replace_history_keeps_earlier_outcomes(stored_list, tmp_path):
    source = synthetic_data.write_csv(OTHER_BARS, tmp_path / "export.csv")
    forecast("KO", source, name=stored_list.name, replace_history=True)
    forecast("KO", name=stored_list.name)  # the option is needed only once
    rows = ledger.read_ledger(stored_list.id).query("ticker == 'KO' and horizon == 1 and field == 'close'")
    assert rows["actual"].dropna().tolist() == [BARS.at["2024-06-27", "close"]]
    assert rows["void_reason"].fillna("").tolist() == ["", "replaced_history", ""]


def test_replace_history_records_second_forecast_of_same_evening(stored_list, tmp_path, set_clock):
    set_clock("2024-06-27 18:00")
    source = synthetic_data.write_csv(OTHER_BARS, tmp_path / "export.csv")
    assert forecast("KO", source, name=stored_list.name, replace_history=True).summary["forecasts"][0]["entered"]


def test_odds_rejects_discontinuous_file(stored_list, tmp_path):
    synthetic_data.write_csv(OTHER_BARS, tmp_path / "prices/KO.csv")
    assert "KO: These prices differ" in run_nextbar("odds", "KO", "--name", stored_list.name, "--below", 90).stderr


def test_unnamed_list_accepts_any_dataframe_without_ticker(set_clock):
    set_clock("2024-06-28 17:00")
    forecast(BARS)
    assert forecast(OTHER_BARS).rows["last_close"][0] == OTHER_BARS["close"].iloc[-1]
