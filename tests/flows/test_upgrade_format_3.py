"""A complete home that 0.3.0 stored, from synthetic bars. Never regenerate it.

`home.tar.xz` contains the home, without caches, Prefect's database and training reports, and the user's files:

- the calibrated list "Mine", renamed from "First", with a directory of prices, market inputs, an input, earnings dates
  from a DataFrame, a positions file and a schedule. It was retrained once, and CCC was removed from it;
- a paper list from Yahoo, whose tickers needed `--accept` and `--split`, and a deleted list;
- four days of forecasts and portfolio risk up to LAST_DATE, one of them late, and a void forecast of BBB;
- the state of notifications, with a summary that only one of two destinations accepted;
- a training that was stopped after 7 of its 10 epochs.

`saved-model` is from `TrainedModel.save`. The other stored files are 0.3.0's output on LAST_DATE, on NEXT_DATE, for the
resumed training, for the saved model and for a short request to the champion.
"""

import mlflow.pyfunc
import pandas as pd
import pytest

import model
from flows.cli.notify_command import notify
from flows.cli.status import read_status
from flows.data import data
from flows.forecast import forecast
from flows.scheduler.schedules import build_schedules
from flows.scheduler.watch_list import read_watch_list
from flows.train import train
from model.recipe import Recipe
from tasks.forecasting import lists
from tasks.forecasting.history import read_past_forecasts
from tasks.portfolio import ledger as portfolio_ledger
from tasks.sources import cache
from tasks.storage import ledger
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.flows.conftest import PROJECT_ROOT
from tests.flows.stored_homes import (
    assert_champion_statuses_equal,
    assert_rows_equal,
    publish_quotes,
    read_expected_rows,
    restore_home,
)

STORED_DIRECTORY = PROJECT_ROOT / "tests/stored/3"
LAST_DATE, NEXT_DATE = "2024-06-04", "2024-06-05"
CHAMPION_VERSIONS = {"list-first": 2, "paper-yahoo": 3}
FORECAST_ARGUMENTS = {"list-first": {"name": "Mine", "horizon": [1, 5, 20]}, "paper-yahoo": {"recipe": "paper"}}
PORTFOLIO_KEY_COLUMNS = ["end_date", "horizon", "level", "scope", "ticker"]
PENDING_TITLE = "nextbar Mine, Tue 4 Jun"
RELATIVE_TOLERANCE = 1e-5  # float32 sums are ordered differently with AVX2 and AVX-512


@pytest.fixture(scope="module")
def quotes():
    return pd.read_parquet(STORED_DIRECTORY / "quotes.parquet")


@pytest.fixture
def set_date(home, yahoo, set_clock, quotes):
    """Return a function that sets the clock and the price sources to 18:00 on `date`."""

    def set_current_date(date):
        set_clock(f"{date} 18:00")
        publish_quotes(quotes, date, home, yahoo)

    return set_current_date


@pytest.fixture(autouse=True)
def stored_home(home, set_date):
    restore_home(3, home)
    set_date(LAST_DATE)


def read_portfolio_rows():
    months = ["2024-05", "2024-06", "2024-07"]
    return pd.concat(portfolio_ledger.read_partitions("list-first", months).values())


def get_champion_directory():
    return get_mlflow_client().get_model_version_download_uri("list-first", str(CHAMPION_VERSIONS["list-first"]))


def test_stored_ledger_covers_each_row_state():
    stored_rows = ledger.read_ledger("list-first")
    assert ledger.list_months("list-first") == ["2024-05", "2024-06"]
    assert set(stored_rows["actual"].isna()) == set(stored_rows["late"]) == {False, True}
    assert set(stored_rows["void_reason"].dropna()) == {"corrected_bar"}


def test_stored_portfolio_ledger_covers_each_record_state():
    records = portfolio_ledger.read_records("list-first")
    assert len(records) == 12
    assert {record.pnl is None for record in records} == {record.is_late for record in records} == {False, True}


def test_read_history_restores_bars(quotes):
    expected_bars = quotes.loc["FALL"][:LAST_DATE]
    pd.testing.assert_frame_equal(cache.read_history("yahoo", "FALL").bars[expected_bars.columns], expected_bars)


@pytest.mark.parametrize(("list_id", "expected_version"), CHAMPION_VERSIONS.items())
def test_stored_list_reproduces_forecasts_end_to_end(set_date, list_id, expected_version):
    stored_rows, expected_rows = ledger.read_ledger(list_id), read_expected_rows(STORED_DIRECTORY / f"{list_id}.csv")
    for date in (LAST_DATE, NEXT_DATE):
        set_date(date)
        result = forecast(**FORECAST_ARGUMENTS[list_id])
        assert result.summary["models"][0]["model"] == f"models:/{list_id}/{expected_version}"
        assert_rows_equal(result.rows, expected_rows[expected_rows["as_of"] == date], RELATIVE_TOLERANCE)

    assert int(get_mlflow_client().get_model_version_by_alias(list_id, "champion").version) == expected_version
    ledger_rows = ledger.read_ledger(list_id)
    old_rows = ledger_rows[ledger_rows["as_of"] <= LAST_DATE]
    assert_rows_equal(old_rows, stored_rows.drop(columns=["actual", "last_price"]), rtol=0)
    assert_rows_equal(ledger_rows, pd.read_parquet(STORED_DIRECTORY / f"{list_id}-ledger.parquet"), RELATIVE_TOLERANCE)


def test_stored_portfolio_ledger_continues(set_date):
    stored_rows = read_portfolio_rows()
    set_date(NEXT_DATE)
    forecast(name="Mine")
    rows, expected_rows = read_portfolio_rows(), pd.read_parquet(STORED_DIRECTORY / "portfolio-ledger.parquet")
    assert_rows_equal(rows[rows["as_of"] <= LAST_DATE], stored_rows.drop(columns="pnl"), 0, PORTFOLIO_KEY_COLUMNS)
    # A relative error of 1e-5 in a price is one of 1e-3 in a return of 1%.
    assert_rows_equal(rows, expected_rows, 100 * RELATIVE_TOLERANCE, PORTFOLIO_KEY_COLUMNS)


def test_stored_directory_list_gains_only_new_file(home):
    bars = synthetic_data.generate_bars(200, end_date=LAST_DATE)
    synthetic_data.write_csv(bars, home.parent / "files/prices/DDD.csv")
    assert set(forecast(name="Mine").rows["ticker"]) == {"AAA", "BBB", "DDD"}


def test_status_shows_stored_champions_with_live_records():
    assert_champion_statuses_equal(STORED_DIRECTORY / "status-champions.json")


def test_status_shows_undelivered_message():
    (message,) = read_status().as_dict()["undelivered"]
    assert (message["title"], message["error"]) == (
        PENDING_TITLE,
        "In NEXTBAR_NOTIFY_URL, URL 2 (JSON) answered with HTTP 503.",
    )


def test_history_shows_stored_rows():
    row_counts = read_past_forecasts([], None, None, None, [])["list"].value_counts()
    assert row_counts.to_dict() == {"Mine": 120, "paper-yahoo": 32}


def test_forecast_sends_only_undelivered_message(notification_server, monkeypatch):
    """The paper list's summary of LAST_DATE is stored as reported."""
    monkeypatch.setenv("NEXTBAR_NOTIFY_ON", "always")
    forecast(recipe="paper")
    (message,) = notification_server.messages
    assert message["title"] == PENDING_TITLE
    assert message["message"].startswith("Portfolio: a 1 in 20 chance of losing over 201 USD")
    assert read_status().undelivered_messages == []


def test_notify_sends_stored_summary(notification_server):
    notify(name="Mine")
    pending_message, summary = notification_server.messages
    assert summary == pending_message


def test_data_applies_stored_corrections(quotes):
    closes = data(["FALL", "SPLIT"], refresh=True).rows.pivot(index="date", columns="ticker", values="close")
    assert closes.loc["2024-05-03", "FALL"] == pytest.approx(quotes.loc["FALL"].at["2024-05-03", "close"])
    assert closes.loc["2024-05-17", "SPLIT"] == pytest.approx(quotes.loc["SPLIT"].at["2024-05-17", "close"] / 2)


def test_stopped_training_resumes(capfd):
    recipe = Recipe(hidden=8, epochs=6, window=32, train="2022:2023", test="2024-01-01:2024-04-30")
    rows = train(["SPLIT"], recipe=recipe).rows
    assert "resuming after epoch 7" in capfd.readouterr().err
    assert_rows_equal(rows.tail(20), read_expected_rows(STORED_DIRECTORY / "resumed-training.csv"), RELATIVE_TOLERANCE)


def test_saved_model_reproduces_forecast_from_stored_history(quotes):
    rows = model.load(STORED_DIRECTORY / "saved-model").predict_next(quotes.loc["AAA"][-70:], [1, 5, 20])
    expected_rows = read_expected_rows(STORED_DIRECTORY / "saved-model.csv").drop(columns="doubts")
    assert_rows_equal(rows, expected_rows, RELATIVE_TOLERANCE, ["horizon", "field"])


@pytest.mark.parametrize("uses_bundled_code", [False, True])
def test_champion_completes_short_request_from_stored_history(home, quotes, uses_bundled_code):
    files_directory = home.parent / "files"
    market_bars = [
        pd.read_csv(path, parse_dates=["Date"]).rename(columns=str.lower).assign(ticker=path.stem)
        for path in files_directory.glob("market/*.csv")
    ]
    sentiment = pd.read_csv(files_directory / "sentiment.csv", index_col="date", parse_dates=True)
    bars = pd.concat([quotes.loc["BBB"].join(sentiment).reset_index().assign(ticker="BBB")[-150:], *market_bars])
    if uses_bundled_code:
        rows = mlflow.pyfunc.load_model(get_champion_directory()).predict(bars)
    else:
        rows = model.load(get_champion_directory().removeprefix("file://")).predict_next(bars)
    expected_rows = pd.read_csv(STORED_DIRECTORY / "champion-short-request.csv")
    assert_rows_equal(rows[rows["ticker"] == "BBB"], expected_rows, RELATIVE_TOLERANCE, ["field"])


def test_watch_list_restores_schedule():
    watch_list = read_watch_list()
    (schedule,) = build_schedules([*map(lists.read_list, watch_list.list_ids)], watch_list.cron).values()
    assert (schedule.tickers, watch_list.cron) == (["AAA", "BBB"], "30 18 * * 1-5")
