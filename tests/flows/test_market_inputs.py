"""The market inputs in the real flows and commands."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from flows import champion_training
from flows.backtest import backtest
from flows.forecast import forecast
from flows.scheduler.scheduled_lists import update_list
from flows.score import score
from flows.sweep import sweep
from flows.train import train
from model.errors import UserError
from model.features.market import get_market_mask
from model.recipe import Grid, Recipe
from model.symbols import MARKET_TICKERS
from tasks.forecasting import lists
from tasks.forecasting.odds import OddsRequest, Threshold, compute_list_odds
from tasks.reporting.messages import format_warnings
from tasks.sources.cache import get_cache_path
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import isolate_module_fixture, run_nextbar, write_prices_csv
from tests.flows.forecast_helpers import ONE_EPOCH_RECIPE, get_list_id, get_serving_version
from tests.market_inputs import generate_market_bars, publish_market_bars, write_price_directory

pytestmark = pytest.mark.xdist_group("market_inputs")

SHORT_BARS = synthetic_data.generate_bars(252)  # too few to train a network
STALE_MESSAGE = "end on 2024-06-26, before the session of 2024-06-28."


def list_market_notes(result):
    return [note["detail"] for note in result.summary["notes"] if note["kind"] == "no_market_inputs"]


def get_run_parameters(run_id):
    return get_mlflow_client().get_run(run_id).data.params


@pytest.fixture
def published_yahoo(yahoo):
    """Return the fake Yahoo server with ABC, SPY and ^VIX, after deleting their bars from the shared home's cache."""

    def delete_cached_bars():
        for ticker in ("ABC", "XYZ", *MARKET_TICKERS):
            get_cache_path("yahoo", ticker).unlink(missing_ok=True)

    delete_cached_bars()
    yahoo.charts["ABC"] = build_chart_response(SHORT_BARS)
    publish_market_bars(yahoo, generate_market_bars())
    yield yahoo
    delete_cached_bars()


@pytest.fixture
def short_prices_csv(tmp_path):
    return synthetic_data.write_csv(SHORT_BARS, tmp_path / "abc.csv")


@pytest.fixture
def name(tmp_path):
    """Return a list name that no other test uses."""
    return tmp_path.name


@pytest.fixture
def training_markets(monkeypatch):
    """Return a list that receives the market data of each retrain."""
    markets, original_train_champion = [], champion_training.train_champion

    def train_with_recording(model_name, market, *arguments, **options):
        markets.append(market)
        return original_train_champion(model_name, market, *arguments, **options)

    monkeypatch.setattr("flows.retraining.train_champion", train_with_recording)
    return markets


def test_yahoo_forecast_uses_market_inputs_by_default(published_yahoo, name, training_markets):
    result = forecast(["ABC"], name=name)
    assert get_market_mask(training_markets[0].bars_by_ticker["ABC"]).all()
    assert lists.read_list(get_list_id(result)).members == ["ABC"]
    assert [check.ticker for check in result.record.checks] == ["ABC"]
    assert not list_market_notes(result)


def test_retrain_joins_market_inputs_to_other_members(published_yahoo, name, training_markets):
    published_yahoo.charts["XYZ"] = build_chart_response(synthetic_data.generate_bars(252, seed=1))
    forecast(["ABC", "XYZ"], name=name)
    forecast(["ABC"], name=name, retrain=True)
    assert get_market_mask(training_markets[-1].bars_by_ticker["XYZ"]).all()


def test_list_remembers_that_market_inputs_are_off(published_yahoo, name):
    results = [forecast(["ABC"], name=name, market=""), forecast(name=name)]
    assert set(published_yahoo.chart_requests) == {"ABC"}
    assert not any(map(list_market_notes, results))


def test_forecast_succeeds_after_one_failed_market_request(published_yahoo, name):
    published_yahoo.inject_fault = lambda symbol: (503, "<html>") if symbol in MARKET_TICKERS else None
    (note,) = list_market_notes(forecast(["ABC"], name=name))
    assert note.endswith("Yahoo cannot be reached (HTTP 503).")
    market_requests = [symbol for symbol in published_yahoo.chart_requests if symbol != "ABC"]
    assert market_requests == ["SPY"] * 2  # one attempt, which yfinance repeats with its other cookie strategy


def test_forecast_reports_stale_yahoo_market_inputs(published_yahoo, name):
    publish_market_bars(published_yahoo, generate_market_bars(end_date="2024-06-26"))
    (note,) = list_market_notes(forecast(["ABC"], name=name))
    assert note.endswith(STALE_MESSAGE)


def test_plain_file_forecast_has_no_market_note(yahoo, short_prices_csv):
    assert not list_market_notes(forecast(source=short_prices_csv))
    assert not yahoo.chart_requests


@pytest.fixture(scope="module")
def stored_path(tmp_path_factory):
    """Forecast with --market, then without it after the files have become stale, and after they were deleted."""
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = synthetic_data.write_csv(SHORT_BARS, directory / "abc.csv")
        origin = write_price_directory(directory / "market", generate_market_bars())
        initial_result = forecast(source=source, market=Path(origin))
        forecast_list = lists.read_list(get_list_id(initial_result))
        write_price_directory(Path(origin), generate_market_bars(end_date="2024-06-26"))
        stale_result = forecast(source=source)
        stale_page = stale_result.record.page_path.read_text()
        stale_odds = compute_list_odds(forecast_list, ["ABC"], OddsRequest([Threshold("below", 50)]))
        overwrite_process = run_nextbar("history", "--out", Path(origin) / "SPY.csv")
        shutil.rmtree(origin)
        deleted_process = run_nextbar("forecast", "--source", source, "--json")
        model_result = forecast(source=source, model=f"models:/{forecast_list.id}@champion")
    return SimpleNamespace(**locals())


def test_list_stores_market_path(stored_path):
    assert stored_path.forecast_list.market == stored_path.origin
    assert not list_market_notes(stored_path.initial_result)


def test_stale_market_path_is_reported_once_in_each_output(stored_path):
    result = stored_path.stale_result
    texts = [*list_market_notes(result), *format_warnings(result.record), stored_path.stale_page]
    assert "".join(texts).count(STALE_MESSAGE) == 3


def test_odds_warn_of_stale_market_path(stored_path):
    assert any(warning.endswith(STALE_MESSAGE) for warning in stored_path.stale_odds.as_dict()["warnings"])


def test_deleted_market_path_keeps_exit_status(stored_path):
    assert stored_path.deleted_process.returncode == 0
    (note,) = list_market_notes(SimpleNamespace(summary=json.loads(stored_path.deleted_process.stdout)))
    assert note.endswith("There is no such file or directory.")


def test_deleted_market_path_is_a_note_with_model_option(stored_path):
    assert len(list_market_notes(stored_path.model_result)) == 1


def test_out_refuses_stored_market_path(stored_path):
    assert f"would write into the source, {stored_path.origin}" in stored_path.overwrite_process.stderr


def test_out_refuses_relative_market_argument(short_prices_csv, tmp_path):
    write_price_directory(tmp_path / "market", generate_market_bars())
    arguments = "--source", short_prices_csv, "--market", "market", "--out", "market/SPY.csv"
    assert "would write into the source" in run_nextbar("backtest", *arguments, cwd=tmp_path).stderr


def test_changed_market_setting_retrains_once(short_prices_csv, tmp_path):
    origin = write_price_directory(tmp_path / "market", generate_market_bars())
    versions = [
        get_serving_version(forecast(source=short_prices_csv, market=market)) for market in (None, origin, origin, None)
    ]
    assert versions == [1, 2, 2, 2]


def test_list_without_stored_market_setting_does_not_retrain(published_yahoo, name):
    path = lists.get_list_path(get_list_id(forecast(["ABC"], name=name)))
    fields = json.loads(path.read_text())
    del fields["market"], fields["attempt"]["market"]
    path.write_text(json.dumps(fields))
    assert get_serving_version(forecast(name=name)) == 1


def test_forecast_does_not_store_unusable_market_path(short_prices_csv, tmp_path):
    list_id = get_list_id(forecast(source=short_prices_csv))
    origin = write_price_directory(tmp_path / "market", {"SPY": generate_market_bars()["SPY"]})
    with pytest.raises(UserError, match=r"--market .* lacks \^VIX"):
        forecast(source=short_prices_csv, market=origin)
    assert lists.read_list(list_id).market is None


def test_up_stores_only_usable_market_path(short_prices_csv, tmp_path):
    forecast_list = lists.create_list(None, short_prices_csv, None)
    changes = lists.ListChanges(short_prices_csv, {}, market=str(tmp_path / "market"))
    with pytest.raises(UserError, match="no such file"):
        update_list(forecast_list, [], changes)
    assert not lists.is_stored(forecast_list)
    write_price_directory(tmp_path / "market", generate_market_bars())
    update_list(forecast_list, [], changes)
    assert lists.read_list(forecast_list.id).market == changes.market


@pytest.mark.parametrize("flow", [train, backtest, forecast])
def test_paper_recipe_refuses_market_argument(short_prices_csv, flow):
    with pytest.raises(UserError, match="reads only the bars"):
        flow(source=short_prices_csv, recipe="paper", market="yahoo")


def test_paper_recipe_fetches_no_market_inputs(published_yahoo):
    published_yahoo.charts["ABC"] = build_chart_response(synthetic_data.generate_bars(700))
    result = train(["ABC"], recipe=Recipe(hidden=3, epochs=1, window=4))
    assert set(published_yahoo.chart_requests) == {"ABC"}
    assert get_run_parameters(result.record.runs[0].run_id)["market_inputs"] == "False"


@pytest.fixture(scope="module")
def partial_training(tmp_path_factory):
    """Train with market inputs that end two sessions before the bars."""
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        origin = write_price_directory(directory / "market", generate_market_bars(end_date="2024-06-26"))
        arguments = {"source": write_prices_csv(directory), "market": origin}
        result = train(recipe=ONE_EPOCH_RECIPE, **arguments)
    return SimpleNamespace(arguments=arguments, result=result, run_id=result.record.runs[0].run_id)


def assert_reports_two_missing_days(result):
    assert result.summary["notes"]["market inputs"].startswith("No market inputs on 2 of the 700 days")


def test_train_logs_market_inputs_parameter(partial_training):
    assert get_run_parameters(partial_training.run_id)["market_inputs"] == "True"


def test_train_reports_incomplete_market_inputs(partial_training, tmp_path):
    assert_reports_two_missing_days(partial_training.result)
    page_path = get_mlflow_client().download_artifacts(partial_training.run_id, "report.html", tmp_path)
    assert "No market inputs on 2 of" in Path(page_path).read_text()


def test_score_reports_incomplete_market_inputs(partial_training, tmp_path):
    partial_training.result.rows.to_csv(tmp_path / "forecasts.csv", index=False)
    assert_reports_two_missing_days(score(tmp_path / "forecasts.csv", **partial_training.arguments))


def test_backtest_reports_incomplete_market_inputs(partial_training):
    recipe = Recipe(recipe="calibrated", epochs=1, test="2024:")
    assert_reports_two_missing_days(backtest(recipe=recipe, **partial_training.arguments))


def test_sweep_reports_incomplete_market_inputs(partial_training):
    assert_reports_two_missing_days(sweep(lists=Grid(recipe=["calibrated"], epochs=[1]), **partial_training.arguments))
