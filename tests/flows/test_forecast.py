import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest

from flows.command import Incomplete
from flows.forecast import forecast
from model.data.bars import FIELDS
from model.errors import UserError
from model.forecasters.forecast import QUANTILE_COLUMNS
from model.symbols import MARKET_TICKERS
from tasks.sources.yahoo import YahooSource
from tasks.storage import ledger
from tasks.tracking.client import get_mlflow_client
from tasks.tracking.loading import load_model
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import (
    BIN_DIRECTORY,
    find_free_port,
    find_runs_by_source,
    get_shared_server_environment,
    isolate_module_fixture,
    run_nextbar,
    run_process,
    wait_until,
)
from tests.flows.forecast_helpers import (
    ONE_EPOCH_RECIPE,
    get_list_id,
    get_serving_version,
    list_version_decisions,
    set_clock_after_close,
    stub_holdout_gain,
)
from tests.replay import replay_sessions

pytestmark = pytest.mark.xdist_group("forecast")


@pytest.fixture
def short_prices_csv(tmp_path):
    """Return the path of a price file with enough bars for a baseline, but too few to train a network."""
    return synthetic_data.write_csv(synthetic_data.generate_bars(252), tmp_path / "a.csv")


@pytest.fixture(scope="module")
def repeated_forecast(tmp_path_factory):
    """Run two `nextbar forecast` commands concurrently on a new list, then the flow on the same bars."""
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = synthetic_data.write_csv(synthetic_data.load_sample_bars(1500), directory / "abc.csv")
        arguments = ["forecast", "--source", source, "--epochs", 1, "--json"]
        environment = get_shared_server_environment()
        with ThreadPoolExecutor() as executor:
            futures = [executor.submit(run_nextbar, *arguments, env=environment) for _ in range(2)]
        cli_summaries = [json.loads(future.result().stdout) for future in futures]
        result = forecast(source=source)
    return SimpleNamespace(
        source=source,
        cli_summaries=cli_summaries,
        rows=result.rows,
        list_id=get_list_id(result),
        model_uri=cli_summaries[0]["models"][0]["model"],
        runs=find_runs_by_source(source),  # queried here, because a forecast with `model` adds a run
    )


def test_concurrent_forecasts_agree(repeated_forecast):
    first_summary, second_summary = repeated_forecast.cli_summaries
    assert first_summary["forecasts"] == second_summary["forecasts"]


def test_forecast_targets_next_session(repeated_forecast):
    assert repeated_forecast.cli_summaries[0]["forecasts"][0]["date"] == "2024-07-01"


def test_repeated_forecast_registers_one_version(repeated_forecast):
    assert list_version_decisions(repeated_forecast.list_id) == [("lstm", "promoted")]


def test_repeated_forecast_records_rows_once(repeated_forecast):
    assert len(ledger.read_ledger(repeated_forecast.list_id).query("horizon == 1")) == len(FIELDS)


def test_repeated_forecast_logs_no_duplicate_runs(repeated_forecast):
    assert len(repeated_forecast.runs) == 2


def test_ledger_marks_forecast_of_past_session_late(repeated_forecast):
    assert ledger.read_ledger(repeated_forecast.list_id)["late"].all()


@pytest.fixture(scope="module")
def model_uri_forecast(repeated_forecast, tmp_path_factory):
    (ledger_path,) = ledger.get_ledger_directory(repeated_forecast.list_id).iterdir()
    original_ledger_bytes = ledger_path.read_bytes()
    with isolate_module_fixture(tmp_path_factory):
        rows = forecast(source=repeated_forecast.source, model=repeated_forecast.model_uri).rows
    return SimpleNamespace(rows=rows, ledger_path=ledger_path, original_ledger_bytes=original_ledger_bytes)


def test_forecast_with_model_uri_matches_champion(repeated_forecast, model_uri_forecast):
    pd.testing.assert_frame_equal(model_uri_forecast.rows, repeated_forecast.rows)


def test_forecast_with_model_uri_leaves_ledger_unchanged(model_uri_forecast):
    assert model_uri_forecast.ledger_path.read_bytes() == model_uri_forecast.original_ledger_bytes


def test_forecast_rejects_unknown_model_uri(prices_csv):
    with pytest.raises(UserError, match="cannot be loaded"):
        forecast(source=prices_csv, model="models:/nothing/1")


def test_mlflow_model_server_matches_forecast(repeated_forecast, tmp_path):
    (tmp_path / "model.py").write_text("raise SystemExit('model.py in the working directory shadowed the package')")
    port, model_uri = find_free_port(), f"models:/{repeated_forecast.list_id}@champion"
    command = [BIN_DIRECTORY / "mlflow", "models", "serve", "-m", model_uri, "--env-manager", "local", "-p", port]
    variables = {
        "MLFLOW_TRACKING_URI": get_mlflow_client().tracking_uri,
        "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}",
    }
    with (
        run_process(command, cwd=tmp_path, env=os.environ | variables),
        httpx.Client(transport=httpx.HTTPTransport(retries=9), timeout=120) as client,
    ):
        response = client.post(
            f"http://127.0.0.1:{port}/invocations",
            content=Path(repeated_forecast.source).read_text(),
            headers={"Content-Type": "text/csv"},
        )
    served_rows, columns = pd.DataFrame(response.json()["predictions"]), ["field", "forecast", *QUANTILE_COLUMNS]
    pd.testing.assert_frame_equal(served_rows[columns], repeated_forecast.rows[columns], rtol=1e-9)


@pytest.fixture(scope="module")
def named_list(tmp_path_factory):
    """Forecast a named list on four days, during which its directory moves and its tickers change."""
    bars_by_ticker = {
        "AA": synthetic_data.generate_bars(500),
        "BB": synthetic_data.generate_bars(500, seed=1),
        "NEW": synthetic_data.generate_bars(50, seed=2),
    }
    bars_by_ticker["AA"].loc["2024-06-06", "low"] *= 0.85  # outside the forecast's 90% interval
    scenario = SimpleNamespace(bars_by_ticker=bars_by_ticker)
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        original_directory, moved_directory = directory / "original", directory / "moved"

        def run_forecast(date, tickers, source_directory=None, **options):
            """Forecast `tickers` after the close of `date`. Without `source_directory`, use the stored source."""
            set_clock_after_close(monkeypatch, date)
            price_directory = source_directory or moved_directory
            price_directory.mkdir(exist_ok=True)
            for ticker, bars in bars_by_ticker.items():
                synthetic_data.write_csv(bars.loc[:date], price_directory / f"{ticker}.csv")
            source = str(source_directory) if source_directory else None
            return forecast(tickers, source, ONE_EPOCH_RECIPE, name="My list", **options)

        stub_holdout_gain(monkeypatch, gain=0.1)
        scenario.initial_result = run_forecast("2024-06-03", None, original_directory)
        shutil.rmtree(original_directory)
        scenario.moved_result = run_forecast("2024-06-04", ["AA"], moved_directory)
        scenario.retrain_result = run_forecast("2024-06-05", ["AA"], retrain=True)

        export_path = directory / "history.xlsx"
        scenario.history_stdout = run_nextbar("history", "bb", "--name", "my list", "--out", export_path).stdout
        scenario.exported_rows = pd.read_excel(export_path, engine="openpyxl").query("horizon == 1")

        run_forecast("2024-06-06", ["AA"])
        process = run_nextbar("history", "--name", "My list", "--misses", "--since", "2024-06-06", "--json")
        scenario.missed_rows = json.loads(process.stdout)["forecasts"]
    return scenario


def test_forecast_skips_short_history_without_failure(named_list):
    assert "Insufficient history" in named_list.initial_result.summary["notes"][0]["detail"]
    assert not named_list.initial_result.failures


def test_named_list_keeps_champion_after_source_moves(named_list):
    assert get_serving_version(named_list.moved_result) == 1


def test_named_list_keeps_id_after_source_moves(named_list):
    assert get_list_id(named_list.retrain_result) == get_list_id(named_list.initial_result)


def test_named_list_retrains_on_recent_tickers(named_list):
    assert load_model(f"models:/{get_list_id(named_list.retrain_result)}/2").metadata["tickers"] == ["AA", "BB"]


def test_history_export_starts_with_forecast_columns(named_list):
    assert list(named_list.exported_rows)[:8] == list(named_list.initial_result.rows)[:8]


def test_history_prints_session_date(named_list):
    assert "Tue 2024-06-04" in named_list.history_stdout


def test_history_has_outcome_of_unrequested_ticker(named_list):
    expected_prices = named_list.bars_by_ticker["BB"].loc["2024-06-04", FIELDS].tolist()
    assert named_list.exported_rows["actual"].tolist() == pytest.approx(expected_prices)


def test_history_misses_include_outcome_outside_interval(named_list):
    assert ("AA", "low") in {(row["ticker"], row["field"]) for row in named_list.missed_rows}


def test_history_misses_exclude_outcomes_inside_interval(named_list):
    assert not any(row["q05"] <= row["actual"] <= row["q95"] for row in named_list.missed_rows)


def test_forecast_rejects_constant_price(tmp_path):
    bars = synthetic_data.generate_bars(200)
    bars[FIELDS] = 0.05  # the interval would have zero width
    with pytest.raises(Incomplete, match="moved too seldom"):
        forecast(source=synthetic_data.write_csv(bars, tmp_path / "penny.csv"))


def test_forecast_fails_when_latest_bars_are_dropped(yahoo, set_clock):
    bars = synthetic_data.generate_bars(252)
    bars.iloc[-2:, :4] = [[17, 18, -40, -25], [-14, 13, -16, 9]]
    yahoo.charts["CL=F"] = build_chart_response(bars, instrument_type="FUTURE")
    set_clock("2024-06-29 01:00")
    with pytest.raises(Incomplete, match=r"price of zero or less dropped: 2 \(2024-06-27, 2024-06-28"):
        forecast(["CL=F"], name="oil")


def test_manual_forecast_accepts_stale_file(short_prices_csv, set_clock):
    set_clock("2024-08-16 17:00")
    assert forecast(source=short_prices_csv).rows["late"].all()


def test_scheduled_forecast_rejects_stale_file(short_prices_csv, set_clock):
    set_clock("2024-08-16 17:00")
    with pytest.raises(Incomplete, match="Stale: the bars end on 2024-06-28"):
        forecast(source=short_prices_csv, waits=1)


def test_forecast_without_eligible_ticker_does_not_load_champion(short_prices_csv, set_clock, monkeypatch):
    set_clock("2024-08-16 17:00")
    forecast(source=short_prices_csv)
    monkeypatch.setattr("model.forecasters.artifact.FORMAT_VERSION", 0)  # loading would raise NewerFormatError
    with pytest.raises(Incomplete, match="Stale"):
        forecast(source=short_prices_csv, waits=1)


def test_forecast_uses_baseline_when_history_is_too_short_to_train(short_prices_csv):
    assert set(forecast(source=short_prices_csv, recipe={"hidden": 9}).rows["model"]) == {"har_online"}


def test_forecast_does_not_overwrite_corrupt_ledger(short_prices_csv, request):
    (ledger_path,) = ledger.get_ledger_directory(get_list_id(forecast(source=short_prices_csv))).iterdir()
    request.addfinalizer(ledger_path.unlink)  # other tests read every ledger in the shared home
    ledger_path.write_bytes(b"corrupt")
    with pytest.raises(UserError, match=r"ledger .* is corrupt"):
        forecast(source=short_prices_csv)
    assert ledger_path.read_bytes() == b"corrupt"


def test_timed_out_forecast_releases_list_lock(short_prices_csv, monkeypatch):
    expected_rows = forecast(source=short_prices_csv).rows
    with monkeypatch.context() as patch:
        patch.setattr("tasks.forecast.build_forecast_rows", lambda *_, **__: wait_until(lambda: False))
        state = forecast(source=short_prices_csv, limit_hours=3 / 3600, return_state=True)
    assert state.name == "Failed"  # an automation matches the name, which Prefect would set to TimedOut
    assert "timed out" in state.message
    assert forecast(source=short_prices_csv).rows.equals(expected_rows)


def test_forecast_prints_findings_of_latest_bars(tmp_path, set_clock):
    bars = synthetic_data.generate_bars(252)
    bars.iloc[[50, -2], :4] *= 1.25
    set_clock("2024-06-28 12:00")
    stdout = run_nextbar("forecast", "--source", synthetic_data.write_csv(bars, tmp_path / "a.csv")).stdout
    assert "A: bars of an unfinished session dropped: 1 (2024-06-28)" in stdout
    assert "A: overnight moves like a small split" in stdout


@pytest.fixture(scope="module")
def bar_correction(tmp_path_factory):
    """Forecast from a last bar that is 10% too high, then from the corrected bar."""
    bars = synthetic_data.generate_bars(252)
    erroneous_bars = pd.concat([bars[:-1], bars[-1:] * 1.1])
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        original_result = forecast(source=synthetic_data.write_csv(erroneous_bars, directory / "a.csv"))
        corrected_result = forecast(source=synthetic_data.write_csv(bars, directory / "a.csv"))
    return SimpleNamespace(bars=bars, original_result=original_result, corrected_result=corrected_result)


def test_forecast_uses_corrected_bar(bar_correction):
    assert bar_correction.corrected_result.rows["last_close"][0] == bar_correction.bars["close"].iloc[-1]


def test_forecast_from_corrected_bar_is_marked_unrecorded(bar_correction):
    assert not bar_correction.corrected_result.summary["forecasts"][0]["entered"]


def test_ledger_keeps_original_forecast_after_bar_correction(bar_correction):
    ledger_rows = ledger.read_ledger(get_list_id(bar_correction.original_result))
    assert ledger_rows["forecast"][: len(FIELDS)].equals(bar_correction.original_result.rows["forecast"])


def test_scheduled_forecast_recovers_unavailable_ticker(yahoo, set_clock, monkeypatch):
    bars = synthetic_data.generate_bars(252)
    set_clock("2024-06-27 17:00")
    yahoo.charts["ONE"] = build_chart_response(bars[:-1])
    with pytest.raises(Incomplete):
        forecast(["ONE", "TWO"], name="two")

    read_count, original_read_market_data = 0, YahooSource._read_market_data

    def read_with_call_count(source, tickers, *arguments):
        nonlocal read_count
        read_count += tuple(tickers) != MARKET_TICKERS
        return original_read_market_data(source, tickers, *arguments)

    monkeypatch.setattr(YahooSource, "_read_market_data", read_with_call_count)
    set_clock("2024-06-28 17:00")
    yahoo.charts |= {"ONE": build_chart_response(bars), "TWO": build_chart_response(bars)}
    yahoo.inject_fault = lambda symbol: (429, "Too Many Requests") if symbol == "TWO" and read_count < 2 else None
    result = forecast(["ONE", "TWO"], waits=1, name="two")
    assert read_count == 2
    assert set(result.rows["date"].astype(str)) == {"2024-07-01"}
    assert load_model(f"models:/{get_list_id(result)}@champion").metadata["tickers"] == ["ONE", "TWO"]


def test_forecast_handles_holiday_of_unknown_exchange(yahoo, set_clock):
    bars = synthetic_data.generate_bars(252, end_date="2024-07-05")
    expected_session_by_date = {"2024-07-04": "2024-07-04", "2024-07-05": "2024-07-05", "2024-07-06": "2024-07-08"}
    for date, expected_session in expected_session_by_date.items():
        set_clock(f"{date} 01:00")
        yahoo.charts["GC=F"] = build_chart_response(bars[bars.index < date], instrument_type="FUTURE")
        assert forecast(["GC=F"], name="gold").rows["date"][0] == pd.Timestamp(expected_session)
    actual_prices = ledger.read_ledger("list-gold")["actual"][: len(FIELDS)]
    assert actual_prices.tolist() == pytest.approx(bars[FIELDS].iloc[-1].tolist())


def test_forecast_replay_with_injected_faults_end_to_end(home, yahoo):
    ledger_rows = replay_sessions(yahoo, 12)
    assert ledger_rows["version"].max() > 1
    assert not list(home.glob("artifacts/*"))  # the replay moved the home, and nothing writes to its old path
