"""When the `forecast` flow retrains a list's model, and which version serves afterwards."""

import io
import shutil
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from flows.cli import terminal
from flows.cli.status import read_status
from flows.command import Incomplete
from flows.forecast import forecast
from model.data.bars import FIELDS
from model.errors import UserError
from model.evaluation.live_record import LiveRecord
from model.recipe import Recipe
from tasks.forecasting import champion, lists
from tasks.storage import ledger
from tasks.tracking.client import get_mlflow_client
from tasks.tracking.loading import load_model
from tests import synthetic_data
from tests.flows.conftest import isolate_module_fixture
from tests.flows.forecast_helpers import (
    ONE_EPOCH_RECIPE,
    get_list_id,
    get_model_summary,
    get_serving_version,
    list_version_decisions,
    set_clock_after_close,
    stub_holdout_gain,
)

pytestmark = pytest.mark.xdist_group("retraining")


def forecast_after_close(directory, monkeypatch, date, recipe=ONE_EPOCH_RECIPE, **options):
    """Run `forecast` with `recipe` and `options` after the close of `date`, on a price file in `directory`."""
    set_clock_after_close(monkeypatch, date)
    source = synthetic_data.write_csv(synthetic_data.generate_bars(700).loc[:date], directory / "abc.csv")
    return forecast(source=source, recipe=recipe, **options)


@pytest.fixture(scope="module")
def weekly_retrains(tmp_path_factory):
    """Run four retrains, in which the network is rejected, is promoted, fails to register, and is rejected."""
    scenario = SimpleNamespace()
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        run_forecast = partial(forecast_after_close, directory, monkeypatch)
        with monkeypatch.context() as patch:
            stub_holdout_gain(patch, gain=-0.1)
            initial_result = run_forecast("2024-05-01")
        list_id = get_list_id(initial_result)
        scenario.initial_model_name = initial_result.rows["model"][0]
        scenario.initial_decisions = list_version_decisions(list_id)
        scenario.initial_ledger_rows = ledger.read_ledger(list_id)

        with monkeypatch.context() as patch:
            stub_holdout_gain(patch, gain=0.1)
            scenario.version_by_date = {
                date: get_serving_version(run_forecast(date)) for date in ("2024-05-07", "2024-05-08", "2024-05-09")
            }
        scenario.promoted_metadata = load_model(f"models:/{list_id}@champion").metadata

        with monkeypatch.context() as patch, pytest.raises(Incomplete) as raised:
            stub_holdout_gain(patch, gain=0.1)
            patch.setattr("tasks.registration._verify_registered_model", lambda *_: 1 / 0)
            run_forecast("2024-05-15")
        scenario.raised = raised

        stub_holdout_gain(monkeypatch, gain=-0.1)
        run_forecast("2024-05-16")
        scenario.final_model_summary = get_model_summary(run_forecast("2024-05-17"))
        scenario.final_decisions = list_version_decisions(list_id)
    return scenario


def test_retrain_promotes_baseline_when_network_is_rejected(weekly_retrains):
    assert weekly_retrains.initial_model_name != "lstm"
    assert weekly_retrains.initial_decisions == [("lstm", "rejected"), (weekly_retrains.initial_model_name, "promoted")]


def test_serving_baseline_is_not_its_own_ledger_baseline(weekly_retrains):
    assert weekly_retrains.initial_model_name not in set(weekly_retrains.initial_ledger_rows["baseline"])


def test_forecast_precedes_due_retrain(weekly_retrains):
    assert weekly_retrains.version_by_date == {"2024-05-07": 2, "2024-05-08": 2, "2024-05-09": 3}


def test_promoted_network_is_trained_up_to_latest_bar(weekly_retrains):
    assert weekly_retrains.promoted_metadata["periods"]["train"].endswith("2024-05-08")


def test_failed_retrain_reports_cause(weekly_retrains):
    weekly_retrains.raised.match(r"retrain failed.*ZeroDivisionError")


def test_failed_retrain_keeps_champion_forecast(weekly_retrains):
    result = weekly_retrains.raised.value.result
    assert get_serving_version(result) == 3
    assert len(result.rows) == len(FIELDS)


def test_failed_retrain_is_retried_next_day(weekly_retrains):
    decisions = [decision for _, decision in weekly_retrains.final_decisions[2:]]
    assert decisions == ["promoted", "not proven", "rejected", "promoted"]


def test_retrain_replaces_champion_network_with_better_baseline(weekly_retrains):
    assert weekly_retrains.final_model_summary["serving"] != "lstm"


def test_forecast_summary_gives_reason_for_serving_baseline(weekly_retrains):
    assert "is worse at" in weekly_retrains.final_model_summary["reason"]


def test_release_rejects_list_without_champion(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="has no model to release"):
        forecast_after_close(tmp_path, monkeypatch, "2024-05-01", release=True)


@pytest.fixture(scope="module")
def rollback(tmp_path_factory):
    """Trigger a retrain with a poor live record, move the champion alias back to version 1, then release it."""
    scenario = SimpleNamespace()
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        run_forecast = partial(forecast_after_close, directory, monkeypatch)
        stub_holdout_gain(monkeypatch, gain=0.1)
        list_id = get_list_id(run_forecast("2024-05-01"))
        with monkeypatch.context() as patch:
            patch.setattr(
                ledger, "compute_live_record", lambda *_, **__: LiveRecord(60, 1.0, 1.0, 0.8, 0.5, 0.62, 62, 100)
            )
            with pytest.raises(Incomplete) as raised:
                run_forecast("2024-05-02")
            scenario.raised = raised
            scenario.alert_html = raised.value.result.record.page_path.read_text()
            scenario.versions_after_alert = [
                get_serving_version(run_forecast(date)) for date in ("2024-05-03", "2024-05-06")
            ]
            with redirect_stdout(io.StringIO()) as stdout:  # in this process, because the record is patched
                terminal.show_status(read_status())
            scenario.status_stdout = stdout.getvalue()

        get_mlflow_client().set_registered_model_alias(list_id, "champion", "1")
        scenario.pinned_model_summary = get_model_summary(run_forecast("2024-06-03"))
        run_forecast("2024-06-04", release=True)
        scenario.released_champion = champion.get_champion(list_id)
    return scenario


def test_poor_live_record_raises_alert(rollback):
    rollback.raised.match(r"gone bad.*only 62 of 100 closes \(62%\)")


def test_daily_report_shows_alert_once(rollback):
    assert rollback.alert_html.count("has gone bad") == 1


def test_status_shows_alert(rollback):
    assert "only 62 of 100 closes" in rollback.status_stdout


def test_poor_live_record_triggers_one_retrain(rollback):
    assert rollback.versions_after_alert == [2, 2]


def test_manually_moved_alias_pins_champion(rollback):
    assert rollback.pinned_model_summary["version"] == 1
    assert rollback.pinned_model_summary["pinned"]


def test_release_allows_champion_replacement(rollback):
    assert rollback.released_champion.version == 3


def test_release_unpins_champion(rollback):
    assert not rollback.released_champion.is_pinned


@pytest.fixture(scope="module")
def reconfigured_list(tmp_path_factory):
    """Change a list's options, then run it without options after dating its last retrain in the future."""
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        run_forecast = partial(forecast_after_close, directory, monkeypatch)
        stub_holdout_gain(monkeypatch, gain=0.1)
        list_id = get_list_id(run_forecast("2024-05-01"))
        version_after_change = get_serving_version(run_forecast("2024-05-02", recipe={"hidden": 5}))
        forecast_list = lists.read_list(list_id)
        forecast_list.attempt.at = forecast_list.attempt.at.replace(year=2030)
        lists.write_list(forecast_list)
        run_forecast("2024-05-03", recipe={})
    return SimpleNamespace(list_id=list_id, version_after_change=version_after_change)


def test_changed_option_triggers_retrain(reconfigured_list):
    assert reconfigured_list.version_after_change == 2


def test_future_attempt_timestamp_does_not_suspend_retrains(reconfigured_list):
    assert champion.get_champion(reconfigured_list.list_id).version == 3


def test_retrain_uses_stored_options(reconfigured_list):
    recipe_options = load_model(f"models:/{reconfigured_list.list_id}/3").metadata["recipe"]
    assert (recipe_options["hidden"], recipe_options["epochs"]) == (5, 1)


def corrupt_weights(model_directory):
    weights_path = model_directory / "data/bundle/weights.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-4] + b"\1\2\3\4")


@pytest.fixture(scope="module", params=[shutil.rmtree, corrupt_weights], ids=["deleted", "corrupt"])
def unloadable_champion(request, tmp_path_factory):
    """Make a champion's files unloadable, then forecast on two more days."""
    invalidate_model = request.param
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        run_forecast = partial(forecast_after_close, directory, monkeypatch)
        stub_holdout_gain(monkeypatch, gain=0.1)
        list_id = get_list_id(run_forecast("2024-05-01"))
        invalidate_model(Path(get_mlflow_client().get_model_version(list_id, "1").source.removeprefix("file://")))
        fallback_result = run_forecast("2024-05-02")
        next_result = run_forecast("2024-05-03")
    return SimpleNamespace(list_id=list_id, fallback_result=fallback_result, next_result=next_result)


def test_unloadable_champion_falls_back_to_baseline(unloadable_champion):
    assert set(unloadable_champion.fallback_result.rows["model"]) == {"har_online"}


def test_unloadable_champion_is_reported(unloadable_champion):
    assert unloadable_champion.fallback_result.summary["notes"][0]["kind"] == "champion_broken"


def test_unloadable_champion_is_replaced(unloadable_champion):
    assert get_serving_version(unloadable_champion.next_result) == 2


def test_unloadable_champion_leaves_no_missing_forecast(unloadable_champion):
    assert ledger.read_ledger(unloadable_champion.list_id)["forecast"].notna().all()


@pytest.fixture(scope="module")
def paper_list_results(tmp_path_factory):
    """Forecast AA and then BB with the paper's recipe, which trains one network per ticker."""
    tickers = ["AA", "BB"]
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        stub_holdout_gain(monkeypatch, gain=0.1)
        for seed, ticker in enumerate(tickers):
            synthetic_data.write_csv(synthetic_data.generate_bars(600, seed), directory / f"{ticker}.csv")
        return [forecast(ticker, directory, Recipe(hidden=3, epochs=1)) for ticker in tickers]


def test_paper_champion_serves_added_ticker(paper_list_results):
    new_model = load_model(get_model_summary(paper_list_results[1])["model"])
    assert list(new_model.serving) == ["AA", "BB"]


def test_paper_champion_describes_all_its_tickers(paper_list_results):
    assert load_model(get_model_summary(paper_list_results[1])["model"]).metadata["tickers"] == ["AA", "BB"]


def test_paper_champion_keeps_existing_network_when_ticker_is_added(paper_list_results):
    old_model, new_model = (load_model(get_model_summary(result)["model"]) for result in paper_list_results)
    assert (new_model.serving["AA"].parameters["W"] == old_model.serving["AA"].parameters["W"]).all()


def test_paper_list_tickers_share_ledger(paper_list_results):
    assert set(ledger.read_ledger(get_list_id(paper_list_results[0]))["ticker"]) == {"AA", "BB"}
