"""A complete home that 0.1.0 stored from the sample, without its reports. Never regenerate it.

It results from `forecast` for ^IXIC, then for both indices on two days, a training that was killed, and `up`.
"""

import io
import json
from contextlib import redirect_stderr
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from flows.cli.status import read_status
from flows.forecast import forecast
from flows.train import train
from model.data.bars import FIELDS
from model.forecasters.artifact import ANY_TICKER
from model.recipe import Recipe
from tasks.forecasting.history import read_past_forecasts
from tasks.storage import ledger, legacy_ledger
from tasks.tracking import loading
from tasks.tracking.client import get_mlflow_client
from tests.flows.conftest import isolate_module_fixture, run_nextbar, run_up_command, unpack_stored_home, use_free_ports
from tests.sources import load_market_data
from tests.training import TrainingHarness

pytestmark = pytest.mark.xdist_group("upgrade_format_1")

# 0.1.0 registered one model per set of tickers. The migration merges both into one list.
ONE_TICKER_MODEL_NAME = "calibrated-sample-IXIC-79d1b8b4"
TWO_TICKER_MODEL_NAME = "calibrated-sample-2-tickers-16561b74"
LIST_ID = "calibrated-sample"
KILLED_TRAINING_RECIPE = Recipe(hidden=8, epochs=400, train="2016:2017", test="2018:2018")
LAST_RUN_TIME, NEXT_RUN_TIME = "2018-12-28T18:00-05:00", "2018-12-31T18:00-05:00"


@pytest.fixture(scope="module")
def upgrade_scenario(tmp_path_factory):
    """Read the stored home, then start `up` on it, forecast on two days, and resume the killed training."""
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        scenario = SimpleNamespace(home=directory / "home")
        unpack_stored_home(1, scenario.home)
        monkeypatch.setenv("NEXTBAR_HOME", str(scenario.home))
        monkeypatch.setenv("NEXTBAR_NOW", LAST_RUN_TIME)
        scenario.stored_ledgers = {
            model_name: pd.read_parquet(legacy_ledger.get_file_path(model_name))
            for model_name in (ONE_TICKER_MODEL_NAME, TWO_TICKER_MODEL_NAME)
        }
        scenario.stored_champions = read_status().as_dict()["champions"]
        scenario.stored_history_rows = read_past_forecasts([], None, None, None, [])

        use_free_ports(monkeypatch)
        with run_up_command() as (_, up_summary, prefect_api):
            scenario.schedules = up_summary["schedules"]
            scenario.deployment = prefect_api.get("/deployments/name/forecast/forecast").json()
            scenario.same_day_rows = forecast(["^IXIC", "^GSPC"], "sample").rows
            scenario.old_uri_rows = forecast(
                ["^IXIC"], "sample", model=f"models:/{ONE_TICKER_MODEL_NAME}@champion"
            ).rows

            monkeypatch.setenv("NEXTBAR_NOW", NEXT_RUN_TIME)
            scenario.next_day_summary = forecast(["^IXIC"], "sample").summary
            scenario.ledger_rows = ledger.read_ledger(LIST_ID).query("horizon == 1")
            scenario.status = json.loads(run_nextbar("status", "--json").stdout)

            with redirect_stderr(io.StringIO()) as stderr:
                (run_summary,) = train(source="sample", recipe=KILLED_TRAINING_RECIPE).summary["runs"]
            scenario.train_stderr = stderr.getvalue()
            scenario.resumed_run = get_mlflow_client().get_run(run_summary["run_id"])
            scenario.resumed_forecaster = loading.load_model(run_summary["model"]).serving[ANY_TICKER]
    return scenario


def test_status_shows_stored_champion(upgrade_scenario):
    assert [champion["model"] for champion in upgrade_scenario.stored_champions] == [
        f"models:/{TWO_TICKER_MODEL_NAME}/1"
    ]


def test_history_shows_stored_rows(upgrade_scenario):
    assert len(upgrade_scenario.stored_history_rows) == 16


def test_up_restores_schedule(upgrade_scenario):
    schedules = [(schedule["tickers"], schedule["cron"]) for schedule in upgrade_scenario.schedules]
    assert schedules == [(["^GSPC", "^IXIC"], "0 17 * * 1,2,3,4,5")]


def test_up_updates_deployment_parameters(upgrade_scenario):
    assert "name" in upgrade_scenario.deployment["parameter_openapi_schema"]["properties"]


def test_forecast_reproduces_stored_rows(upgrade_scenario):
    expected_quantiles = upgrade_scenario.stored_ledgers[TWO_TICKER_MODEL_NAME]["q95"][-2 * len(FIELDS) :]
    np.testing.assert_allclose(upgrade_scenario.same_day_rows["q95"], expected_quantiles, rtol=1e-6)


def test_forecast_accepts_old_model_uri(upgrade_scenario):
    assert len(upgrade_scenario.old_uri_rows) == len(FIELDS)


def test_migration_registers_champion_under_list_id(upgrade_scenario):
    assert upgrade_scenario.next_day_summary["models"][0]["model"] == f"models:/{LIST_ID}/1"


def test_migrated_ledger_is_scored(upgrade_scenario):
    assert upgrade_scenario.ledger_rows["actual"].count() == 16


def test_migration_keeps_earlier_of_duplicate_forecasts(upgrade_scenario):
    expected_forecasts = upgrade_scenario.stored_ledgers[ONE_TICKER_MODEL_NAME]["forecast"].tolist()
    assert upgrade_scenario.ledger_rows["forecast"][: len(FIELDS)].tolist() == expected_forecasts


def test_migration_archives_old_ledgers(upgrade_scenario):
    archived_names = sorted(path.stem for path in (upgrade_scenario.home / "ledger/0.1.0").iterdir())
    assert archived_names == [TWO_TICKER_MODEL_NAME, ONE_TICKER_MODEL_NAME]


def test_migration_keeps_training_options(upgrade_scenario):
    assert upgrade_scenario.status["champions"][0]["options"]["epochs"] == 1


def test_killed_training_resumes(upgrade_scenario):
    assert "resuming after epoch" in upgrade_scenario.train_stderr


def test_resumed_run_stores_artifacts_in_moved_home(upgrade_scenario):
    assert upgrade_scenario.resumed_run.info.artifact_uri.startswith(upgrade_scenario.home.as_uri())


def test_resumed_training_matches_uninterrupted_forecast(upgrade_scenario):
    bars_by_ticker = load_market_data(None, "sample").bars_by_ticker
    reference_forecaster = TrainingHarness(KILLED_TRAINING_RECIPE, bars_by_ticker).fit()
    expected_prices = reference_forecaster.predict(bars_by_ticker["^IXIC"], -1).point
    actual_prices = upgrade_scenario.resumed_forecaster.predict(bars_by_ticker["^IXIC"], -1).point
    assert actual_prices == pytest.approx(expected_prices, rel=0.02)
