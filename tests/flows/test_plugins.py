"""A plug-in in the flows: its promotion, its rejection, and its list after it has changed or been uninstalled."""

import json
import re
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import pytest

from flows.backtest import backtest
from flows.cli.status import read_status
from flows.command import Incomplete
from flows.forecast import forecast
from flows.risk import risk
from flows.sweep import sweep
from model.errors import UserError
from model.recipe import Grid, Recipe, RecipeChanges
from tasks.experiments.planning import create_training_jobs
from tasks.forecasting import list_editing
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.flows.conftest import (
    find_runs_by_source,
    get_shared_server_environment,
    isolate_module_fixture,
    run_nextbar,
    write_prices_csv,
)
from tests.flows.forecast_helpers import get_list_id, list_version_decisions, set_clock_after_close, stub_holdout_gain
from tests.plugins import build_plugin_source, install_plugin
from tests.sources import load_market_data

pytestmark = pytest.mark.xdist_group("plugins")

RECIPE = Recipe(recipe="ranges")


@pytest.fixture(scope="module")
def plugin_list(tmp_path_factory):
    """Forecast a list with version 1.0 of a plug-in and then with 2.0, which is uninstalled afterwards."""
    scenario = SimpleNamespace()
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        scenario.source = source = write_prices_csv(directory)
        set_clock_after_close(monkeypatch, "2024-06-28")
        stub_holdout_gain(monkeypatch, 0.01)
        with install_plugin(directory):
            forecast(source=source, recipe=RECIPE)
        with install_plugin(directory, version="2.0"):
            scenario.result = forecast(source=source, recipe=RECIPE)
            scenario.list_id = get_list_id(scenario.result)
            (directory / "positions.csv").write_text("ticker,quantity\nABC,10\n")
            scenario.risk_result = risk(str(directory / "positions.csv"), source, recipe="ranges")
            model_uri = get_mlflow_client().get_model_version_download_uri(scenario.list_id, "2")
            scenario.served_rows = mlflow.pyfunc.load_model(model_uri).predict(
                synthetic_data.generate_bars(700).reset_index().assign(ticker="ABC")
            )
    return scenario


def test_changed_plugin_is_retrained_before_forecast(plugin_list):
    assert list_version_decisions(plugin_list.list_id) == [("ranges", "promoted")] * 2
    assert plugin_list.result.record.rows["version"].eq(2).all()


def test_plugin_is_not_called_lstm(plugin_list):
    run_names = [run.info.run_name for run in find_runs_by_source(plugin_list.source)]
    texts = [
        *run_names,
        json.dumps(plugin_list.result.summary, default=str),
        plugin_list.result.record.page_path.read_text(),
    ]
    assert "retrain ABC 2024-06-28 ranges" in run_names
    assert re.findall(r"(?i).{0,30}(?:\blstm\b|\b1x8\b).{0,30}", "\n".join(texts)) == []


def test_risk_uses_list_of_recipe(plugin_list):
    assert plugin_list.risk_result.record.model == f"models:/{plugin_list.list_id}/2"


def test_served_plugin_agrees_with_forecast(plugin_list):
    np.testing.assert_allclose(plugin_list.served_rows["q95"], plugin_list.result.rows["q95"], rtol=1e-6)


def test_status_shows_list_of_uninstalled_plugin(plugin_list):
    status = read_status()
    assert plugin_list.list_id in [list_status.id for list_status in status.lists]


def test_forecast_names_uninstalled_plugin(plugin_list):
    with pytest.raises(UserError, match="'ranges' is neither built in nor an installed plug-in"):
        forecast(source=plugin_list.source, recipe=RECIPE)


def test_list_add_refuses_unknown_recipe(prices_csv):
    with pytest.raises(UserError, match="'rangs' is neither built in"):
        list_editing.add_tickers(None, prices_csv, "rangs", ["ABC"], follow_source=False)


def test_forecast_refuses_lstm_option_for_plugin(tmp_path, prices_csv):
    with install_plugin(tmp_path), pytest.raises(UserError, match="omit --epochs"):
        forecast(source=prices_csv, recipe=RecipeChanges(recipe="ranges", epochs=3))


def test_look_ahead_is_not_registered(tmp_path, monkeypatch, prices_csv):
    set_clock_after_close(monkeypatch, "2024-06-28")
    leaking_source = build_plugin_source(scale="day_range.shift(-1).ffill()")
    with install_plugin(tmp_path, leaking_source), pytest.raises(Incomplete) as raised:
        forecast(source=prices_csv, recipe=RECIPE)
    assert "'ranges' looks ahead" in raised.value.failures["retrain"]
    assert list_version_decisions(get_list_id(raised.value.result)) == [("har_online", "promoted")]


def test_look_ahead_through_file_is_rejected(tmp_path, monkeypatch, prices_csv):
    set_clock_after_close(monkeypatch, "2024-06-28")
    later_ranges = f"pd.read_csv({prices_csv!r}, index_col=0, parse_dates=True).eval('log(High / Low)').shift(-1)"
    with install_plugin(tmp_path, build_plugin_source(scale=f"{later_ranges}.reindex(bars.index).fillna(0.01)")):
        result = forecast(source=prices_csv, recipe=RECIPE)
    rejected, promoted = list_version_decisions(get_list_id(result))
    assert rejected == ("ranges", "rejected")
    assert promoted[0].endswith("_online")
    assert "too good to be true" in result.summary["models"][0]["reason"]


def test_job_key_follows_plugin(tmp_path, prices_csv):
    market, keys = load_market_data(None, prices_csv), []
    for index, change in enumerate([{}, {}, {"version": "2.0"}, {"source": build_plugin_source(scale="day_range")}]):
        with install_plugin(tmp_path / str(index), **change):
            keys.append(create_training_jobs(market, "sweep", [RECIPE])[0][0].key)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_sweep_compares_plugin_with_network(tmp_path, prices_csv):
    with install_plugin(tmp_path):
        cells = sweep(source=prices_csv, lists=Grid(recipe="calibrated,ranges", epochs=1)).rows.set_index("recipe")
    assert cells["pinball"].notna().all()
    assert cells["hidden"].isna().to_dict() == {"calibrated": False, "ranges": True}


def test_backtest_scores_plugin(tmp_path, prices_csv):
    with install_plugin(tmp_path):
        rows = backtest(source=prices_csv, recipe=Recipe(recipe="ranges", test="2023:"), horizon=[1, 10]).rows
    assert set(zip(rows["model"], rows["horizon"], strict=True)) == {("ranges", 1), ("ranges", 10)}


def test_printing_plugin_keeps_json_valid(tmp_path, prices_csv):
    with install_plugin(tmp_path, build_plugin_source(result="print('predicting') or quantiles")) as site_directory:
        environment = get_shared_server_environment() | {"PYTHONPATH": str(site_directory)}
        process = run_nextbar("train", "--source", prices_csv, "--recipe", "ranges", "--json", env=environment)
    assert json.loads(process.stdout)["failures"] == {}
    assert "predicting" in process.stderr
