"""A complete home that 0.2.0 stored, from the sample's prices under other names and dates. Never regenerate it.

`home.tar.xz` contains the home, without caches and training reports, and the user's files:

- the calibrated list "Mine", with a directory of prices, an earnings file and an input, and its schedule;
- a paper list from Yahoo, whose tickers needed `--accept` and `--split`. An LSTM serves FALL, and VAR serves SPLIT;
- five days of forecasts up to LAST_DATE, one of them late, and a retraining of each list;
- a training that was stopped after 10 of its 13 epochs.

The other stored files are 0.2.0's output on LAST_DATE, on NEXT_DATE, and for the resumed training.
"""

import mlflow.pyfunc
import pandas as pd
import pytest

from flows.data import data
from flows.forecast import forecast
from flows.train import train
from model.data.bars import FIELDS
from model.recipe import Recipe
from tasks.forecasting.history import read_past_forecasts
from tasks.storage import ledger, legacy_ledger
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.flows.conftest import PROJECT_ROOT, run_up_command, use_free_ports
from tests.flows.stored_homes import (
    assert_champion_statuses_equal,
    assert_rows_equal,
    publish_quotes,
    read_expected_rows,
    restore_home,
)

STORED_DIRECTORY = PROJECT_ROOT / "tests/stored/2"
LAST_DATE, NEXT_DATE = "2024-06-24", "2024-06-25"
CHAMPION_VERSIONS = {"list-mine": 2, "paper-yahoo": 4}
FORECAST_ARGUMENTS = {
    "list-mine": {"name": "Mine", "horizon": [1, 5, 20]},
    "paper-yahoo": {"tickers": ["FALL", "SPLIT"], "recipe": {"recipe": "paper"}},
}


@pytest.fixture
def set_date(home, yahoo, set_clock):
    """Return a function that sets the clock and the price sources to 18:00 on `date`."""
    quotes = pd.read_parquet(STORED_DIRECTORY / "quotes.parquet")

    def set_current_date(date):
        set_clock(f"{date} 18:00")
        publish_quotes(quotes, date, home, yahoo)

    return set_current_date


@pytest.fixture(autouse=True)
def stored_home(home, set_date):
    """Unpack the home, relocate its file sources, and set the date to `LAST_DATE`."""
    restore_home(2, home)
    set_date(LAST_DATE)


@pytest.mark.parametrize("list_id", CHAMPION_VERSIONS)
def test_stored_ledger_covers_each_row_state(list_id):
    stored_rows = pd.read_parquet(legacy_ledger.get_file_path(list_id))
    assert stored_rows["actual"].notna().any()
    assert stored_rows["actual"].isna().any()
    assert stored_rows["late"].any()


@pytest.mark.parametrize(("list_id", "expected_version"), CHAMPION_VERSIONS.items())
def test_stored_list_reproduces_forecasts_end_to_end(set_date, list_id, expected_version):
    stored_rows = pd.read_parquet(legacy_ledger.get_file_path(list_id))
    expected_rows = read_expected_rows(STORED_DIRECTORY / f"{list_id}.csv")
    for date in (LAST_DATE, NEXT_DATE):
        set_date(date)
        result = forecast(**FORECAST_ARGUMENTS[list_id])
        assert result.summary["models"][0]["model"] == f"models:/{list_id}/{expected_version}"
        assert_rows_equal(result.rows, expected_rows[expected_rows["as_of"] == date])

    assert int(get_mlflow_client().get_model_version_by_alias(list_id, "champion").version) == expected_version
    ledger_rows = ledger.read_ledger(list_id)
    old_rows = ledger_rows[ledger_rows["as_of"] <= LAST_DATE]
    assert_rows_equal(old_rows, stored_rows.drop(columns=["actual", "last_price"]), rtol=0)
    expected_ledger_rows = pd.read_parquet(STORED_DIRECTORY / f"{list_id}-ledger.parquet")
    assert_rows_equal(ledger_rows, expected_ledger_rows.drop(columns="last_price"))
    assert_rows_equal(ledger_rows.dropna(subset="actual"), expected_ledger_rows.dropna(subset="actual"))
    assert ledger_rows["void_reason"].isna().all()
    assert pd.read_parquet(ledger.get_ledger_root() / f"0.2.0/{list_id}.parquet").equals(stored_rows)


def test_stored_directory_list_gains_new_file(home, set_date):
    set_date(NEXT_DATE)
    synthetic_data.write_csv(
        synthetic_data.generate_bars(200, end_date=NEXT_DATE), home.parent / "files/prices/CCC.csv"
    )
    assert set(forecast(name="Mine").rows["ticker"]) == {"AAA", "BBB", "CCC"}


def test_stored_yahoo_list_forecasts_members_without_tickers():
    assert set(forecast(recipe="paper").rows["ticker"]) == {"FALL", "SPLIT"}


def test_status_shows_stored_champions_with_live_records():
    assert_champion_statuses_equal(STORED_DIRECTORY / "status-champions.json")


def test_history_shows_stored_rows():
    row_counts = read_past_forecasts([], None, None, None, [])["list"].value_counts()
    assert row_counts.to_dict() == {"Mine": 120, "paper-yahoo": 40}


def test_data_applies_stored_corrections():
    closes = data(["FALL", "SPLIT"], refresh=True).rows.pivot(index="date", columns="ticker", values="close")
    returns = closes.pct_change()
    assert returns.loc["2024-05-06", "FALL"] == pytest.approx(-0.5, abs=0.03)
    assert returns.loc["2024-05-20", "SPLIT"] == pytest.approx(0, abs=0.03)


def test_stopped_training_resumes(capfd):
    rows = train(source="sample", recipe=Recipe(hidden=8, epochs=6, train="2016:2017", test="2018:2018")).rows
    assert "resuming after epoch 10" in capfd.readouterr().err
    assert_rows_equal(rows.tail(20), read_expected_rows(STORED_DIRECTORY / "resumed-training.csv"), rtol=1e-5)


def test_registered_model_serves_with_bundled_code():
    served_model = mlflow.pyfunc.load_model(get_mlflow_client().get_model_version_download_uri("paper-yahoo", "4"))
    bars = pd.read_parquet(STORED_DIRECTORY / "quotes.parquet").loc[["FALL"]].reset_index()
    bars.loc[bars["date"] < "2024-05-06", FIELDS] /= 2  # a served model rejects the jump, which precedes its window
    expected_rows = read_expected_rows(STORED_DIRECTORY / "paper-yahoo.csv")
    expected_rows = expected_rows.query("ticker == 'FALL'").tail(len(FIELDS))
    assert served_model.predict(bars)["forecast"].tolist() == pytest.approx(expected_rows["forecast"].tolist())


def test_up_restores_schedule(monkeypatch):
    use_free_ports(monkeypatch)
    with run_up_command() as (_, summary, _):
        schedules = [(schedule["tickers"], schedule["cron"]) for schedule in summary["schedules"]]
    assert schedules == [(["AAA", "BBB"], "0 17 * * 1,2,3,4,5")]
