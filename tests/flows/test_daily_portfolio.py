"""`forecast --positions` and `up --positions`."""

import json
import uuid
from pathlib import Path

import pandas as pd
import pytest
from prefect.client.schemas.filters import ArtifactFilter

from flows.command import Incomplete
from flows.forecast import forecast
from flows.scheduler import scheduled_lists, schedules
from model.errors import UserError
from tasks.forecasting import list_editing, lists
from tasks.portfolio import ledger
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import run_nextbar
from tests.flows.forecast_helpers import get_run_id, set_clock_after_close

ACCOUNT_NUMBER = "73915428"
BARS_BY_TICKER = {ticker: synthetic_data.generate_bars(130, seed) for seed, ticker in enumerate(["AA", "BRK.B", "CC"])}


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def positions_path(tmp_path):
    path = tmp_path / f"account-{ACCOUNT_NUMBER}.csv"
    path.write_text("ticker,quantity\nAA,10\nBRK.B,-5\nGONE,3\n")
    return path


@pytest.fixture
def start_evening(tmp_path, monkeypatch):
    """Return a function that sets the clock to the evening of `day`, and returns a directory of the bars until then."""

    def write_bars(day):
        set_clock_after_close(monkeypatch, day)
        (directory := tmp_path / "prices").mkdir(exist_ok=True)
        for ticker, bars in BARS_BY_TICKER.items():
            synthetic_data.write_csv(bars[:day], directory / f"{ticker}.csv")
        return directory

    return write_bars


def find_list(name):
    return list_editing.find_existing_list(name, None, None)


def compute_expected_pnl(start_day, end_day, quantities):
    closes = pd.DataFrame({ticker: BARS_BY_TICKER[ticker]["close"] for ticker in quantities})
    return pytest.approx((closes.loc[end_day] - closes.loc[start_day]) @ pd.Series(quantities))


def test_evenings_record_and_score_portfolio(name, positions_path, start_evening, prefect_client):
    first_result = forecast(source=start_evening("2024-06-25"), name=name, positions=positions_path)
    first_portfolio, list_id = first_result.summary["portfolio"], first_result.summary["list"]
    assert find_list(name).members == ["AA", "BRK.B"]
    assert [holding["name"] for holding in first_portfolio["uncovered"]] == ["GONE"]

    positions_path.write_text("ticker,quantity\nAA,20\nCC,1\n")
    first_records = ledger.read_records(list_id)
    limited_portfolio = forecast("AA", name=name).summary["portfolio"]
    assert {row["ticker"] for row in limited_portfolio["positions"]} == {"AA", "CC"}
    assert ledger.read_records(list_id) == first_records

    list_editing.remove_tickers(find_list(name), ["BRK.B"])
    start_evening("2024-06-27")
    result = forecast(name=name, exchange="XNYS")
    (outcome,) = result.summary["portfolio"]["outcomes"]
    assert outcome["pnl"] == compute_expected_pnl("2024-06-25", "2024-06-26", {"AA": 10, "BRK.B": -5})
    assert outcome["var"] == first_portfolio["risk"][0]["var"]
    assert find_list(name).members == ["AA", "CC"]

    run = get_mlflow_client().get_run(get_run_id(result))
    assert run.data.metrics["portfolio.pnl"] == outcome["pnl"]
    assert run.data.metrics["portfolio.var_95"] == result.summary["portfolio"]["risk"][0]["var"]
    artifacts = prefect_client.read_artifacts(artifact_filter=ArtifactFilter(key={"any_": [f"forecast-{list_id}"]}))
    page = Path(result.summary["page"]).read_text()
    assert "Contributions" in page
    for text in (page, str(artifacts)):
        assert "On Wed 2024-06-26 the portfolio" in text
    assert ACCOUNT_NUMBER not in str([page, artifacts, run, prefect_client.read_flow_runs(), result.summary])

    archive_directory = list_editing.delete_list(find_list(name))
    assert len(pd.read_parquet(archive_directory / "_portfolio").groupby(["end_date", "horizon"])) == 6


def test_missing_file_costs_no_forecast_or_outcome(name, positions_path, start_evening):
    forecast(source=start_evening("2024-06-27"), name=name, positions=positions_path)
    refusal = run_nextbar("forecast", "--name", name, "--out", positions_path)
    assert refusal.returncode and positions_path.read_text().startswith("ticker,quantity\n")
    list_output = run_nextbar("list", "--name", name, "--json").stdout
    assert json.loads(list_output)["lists"][0]["positions"] == "account-***.csv"

    positions_path.unlink()
    start_evening("2024-06-28")
    with pytest.raises(Incomplete, match=r"portfolio: account-\*\*\*.csv: There is no such file") as error_info:
        forecast(name=name)
    result = error_info.value.result
    assert set(result.rows["ticker"]) == {"AA", "BRK.B"}
    assert [outcome["date"] for outcome in result.summary["portfolio"]["outcomes"]] == ["2024-06-28"]

    assert forecast(name=name, positions="").summary["portfolio"] is None
    assert (find_list(name).positions, find_list(name).failures) == (None, {})


def test_model_run_records_nothing(name, positions_path, start_evening):
    uri = forecast("AA", start_evening("2024-06-28"), name=name).summary["models"][0]["model"]
    stored_list = find_list(name)
    assert forecast(name=name, model=uri, positions=positions_path).summary["portfolio"]["model"] == uri
    assert (find_list(name), ledger.read_records(stored_list.id)) == (stored_list, [])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("", "account-"), ("ticker,quantity\nGONE,1\n", "no holding with usable prices")],
)
def test_unusable_argument_stores_no_list(name, positions_path, start_evening, content, expected_message):
    positions_path.write_text(content)
    with pytest.raises(UserError, match=expected_message):
        forecast(source=start_evening("2024-06-28"), name=name, positions=positions_path)
    assert not lists.is_stored(lists.find_list(name, None, None))


@pytest.mark.parametrize("tickers", [[], ["CC"]])
def test_up_schedules_holdings(home, yahoo, positions_path, tickers):
    yahoo.charts |= {ticker.replace(".", "-"): build_chart_response(bars) for ticker, bars in BARS_BY_TICKER.items()}
    new_list, changes = lists.create_list(None, "yahoo", None), lists.ListChanges("", {}, positions=str(positions_path))
    assert scheduled_lists.update_list(new_list, tickers, changes) == []
    stored_list = lists.read_list(new_list.id)
    (schedule,) = schedules.build_schedules([stored_list], "").values()
    assert (schedule.tickers, stored_list.positions) == (["AA", "BRK-B", *tickers], str(positions_path))
