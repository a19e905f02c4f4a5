import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from prefect.client.schemas.filters import FlowRunFilter

from flows.command import Incomplete
from flows.train import train
from model.data.bars import FIELDS
from model.errors import NewerFormatError, UserError
from model.forecasters.artifact import ANY_TICKER
from model.recipe import Recipe
from tasks.storage.settings import ensure_directory
from tasks.tracking import checkpoints, loading
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import (
    build_pausing_command,
    find_runs_by_source,
    get_shared_server_environment,
    isolate_module_fixture,
    list_artifact_paths,
    open_browser,
    run_nextbar,
    run_process,
    wait_until,
    write_prices_csv,
)
from tests.sources import load_market_data
from tests.training import TrainingHarness

pytestmark = pytest.mark.xdist_group("train")

SMALL_RECIPE = Recipe(hidden=6, epochs=2)
TEST_SESSION_COUNT = 252
RUN_STATUS_BY_SIGNAL = {signal.SIGINT: "KILLED", signal.SIGTERM: "KILLED", signal.SIGKILL: "RUNNING"}
MARKUP_TICKER = "=[/B]<IMG SRC=X>$_^$"  # a spreadsheet formula, Rich markup, HTML and Matplotlib mathtext
PHONE_VIEWPORT = {"width": 390, "height": 800}


def get_run_summary(result):
    (run_summary,) = result.summary["runs"]
    return run_summary


def get_flow_run_id(run):
    return UUID(run.data.tags["prefect.flow_run_id"])


def read_prefect_artifacts_by_type(prefect_client, run):
    flow_run_filter = FlowRunFilter(id={"any_": [get_flow_run_id(run)]})
    return {artifact.type: artifact.data for artifact in prefect_client.read_artifacts(flow_run_filter=flow_run_filter)}


def count_logged_epochs(source):
    client = get_mlflow_client()
    return sum(len(client.get_metric_history(run.info.run_id, "loss")) for run in find_runs_by_source(source))


@pytest.fixture(scope="module")
def paper_training(tmp_path_factory):
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        bars = synthetic_data.generate_bars(700)
        result = train(source=synthetic_data.write_csv(bars, directory / "abc.csv"), recipe=SMALL_RECIPE)
    run = get_mlflow_client().get_run(get_run_summary(result)["run_id"])
    return SimpleNamespace(bars=bars, rows=result.rows, run=run)


def test_train_rows_have_expected_columns(paper_training):
    expected_columns = ["ticker", "as_of", "date", "field", "last_close", "forecast", "actual", "model", "horizon"]
    assert list(paper_training.rows) == expected_columns


def test_train_rows_are_as_of_previous_session(paper_training):
    expected_dates = paper_training.bars.index[-TEST_SESSION_COUNT - 1 : -1]
    assert paper_training.rows["as_of"][:: len(FIELDS)].tolist() == list(expected_dates)


def test_train_logs_relative_rmse(paper_training):
    previous_prices = paper_training.bars[FIELDS][-TEST_SESSION_COUNT - 1 : -1].to_numpy().ravel()
    relative_errors = (paper_training.rows["forecast"] - paper_training.rows["actual"]) / previous_prices
    assert paper_training.run.data.metrics["rmse"] == pytest.approx((relative_errors**2).mean() ** 0.5)


def test_train_logs_params(paper_training):
    assert paper_training.run.data.params.keys() >= {*Recipe.model_fields, "data_digest", "data_range"}


def test_train_logs_tags(paper_training):
    assert paper_training.run.data.tags.keys() >= {"nextbar.version", "nextbar.code", "verdict"}


def test_train_logs_stage_per_epoch(paper_training):
    points = get_mlflow_client().get_metric_history(paper_training.run.info.run_id, "stage")
    assert sorted((point.step, point.value) for point in points) == list(enumerate(SMALL_RECIPE.schedule, 1))


def test_train_logs_artifacts(paper_training):
    assert list_artifact_paths(paper_training.run.info.run_id) >= {
        "model", "report.html", "forecasts.parquet", "scorecard.json", "data_checks.json",
        "learning_curve.png", "returns.png", "errors.png",
    }  # fmt: skip


def test_mlflow_run_links_to_flow_run(paper_training):
    assert str(get_flow_run_id(paper_training.run)) in paper_training.run.data.tags["mlflow.note.content"]


def test_flow_run_links_to_mlflow_run(paper_training, prefect_client):
    markdown = read_prefect_artifacts_by_type(prefect_client, paper_training.run)["markdown"]
    assert paper_training.run.info.run_id in markdown


def test_flow_run_shows_scorecard(paper_training, prefect_client):
    assert "| lstm |" in read_prefect_artifacts_by_type(prefect_client, paper_training.run)["markdown"]


def test_flow_run_progress_reaches_100(paper_training, prefect_client):
    assert read_prefect_artifacts_by_type(prefect_client, paper_training.run)["progress"] == 100


def test_train_from_yahoo_with_unknown_ticker_fails_only_flow_run(yahoo, prefect_client):
    bars = synthetic_data.generate_bars(700)
    yahoo.charts["^GSPC"] = build_chart_response(bars, instrument_type="INDEX")
    with pytest.raises(Incomplete, match="NOPE: Yahoo has no prices") as raised:
        train(["^gspc", "NOPE"], recipe=SMALL_RECIPE)
    result = raised.value.result
    assert result.rows["actual"].tolist() == bars[FIELDS][-TEST_SESSION_COUNT:].to_numpy().ravel().tolist()
    run = get_mlflow_client().get_run(get_run_summary(result)["run_id"])
    assert run.info.status == "FINISHED"
    assert prefect_client.read_flow_run(get_flow_run_id(run)).state.is_failed()


def test_train_uses_cache_during_yahoo_outage(yahoo, set_clock):
    yahoo.charts["DOWN"] = build_chart_response(synthetic_data.generate_bars(700))
    load_market_data(["DOWN"], "yahoo")
    set_clock("2024-07-10")
    yahoo.inject_fault = lambda symbol: (503, "<html>")
    result = train(["DOWN"], recipe=SMALL_RECIPE)
    assert "cache ends on 2024-06-28" in result.summary["data"][0]["findings"][0]


def test_train_fails_without_cache_during_yahoo_outage(yahoo):
    yahoo.inject_fault = lambda symbol: (503, "<html>")
    with pytest.raises(Incomplete, match="cannot be reached"):
        train(["NEVER"], recipe=SMALL_RECIPE)


@pytest.fixture(scope="module")
def calibrated_training(tmp_path_factory):
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = write_prices_csv(directory)
        result = train(source=source, recipe=Recipe(recipe="calibrated", epochs=1))
    return SimpleNamespace(source=source, rows=result.rows, run_summary=get_run_summary(result))


def test_registered_model_loads_without_nextbar(calibrated_training, tmp_path):
    (tmp_path / "model.py").write_text("raise SystemExit('model.py in the working directory shadowed the package')")
    script = f"""
import sys, mlflow, pandas
sys.modules.update(flows=None, tasks=None, torch=None)
mlflow.set_tracking_uri({get_mlflow_client().tracking_uri!r})
served_model = mlflow.pyfunc.load_model({calibrated_training.run_summary["model"]!r})
print(served_model.predict(pandas.read_csv({calibrated_training.source!r})[:-1])["forecast"].tolist())
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    expected_forecasts = calibrated_training.rows["forecast"][-len(FIELDS) :].tolist()
    assert json.loads(stdout) == pytest.approx(expected_forecasts, rel=1e-9)


def test_registered_model_requirements_exclude_nextbar(calibrated_training, tmp_path):
    run_id = calibrated_training.run_summary["run_id"]
    requirements_path = get_mlflow_client().download_artifacts(run_id, "model/requirements.txt", tmp_path)
    assert "nextbar" not in Path(requirements_path).read_text()


@pytest.fixture(scope="module")
def dataframe_training(tmp_path_factory):
    bars = synthetic_data.generate_bars(700).rename(columns=str.title)
    recipe = Recipe(recipe="calibrated", epochs=1, window=32, batch=10, learning_rate=0.01)
    with isolate_module_fixture(tmp_path_factory):
        return SimpleNamespace(bars=bars, result=train(bars, recipe=recipe))


def test_train_result_model_reproduces_rows(dataframe_training):
    predictions = dataframe_training.result.model.predict(dataframe_training.bars)[: -len(FIELDS)]
    assert predictions["q95"].tolist() == pytest.approx(dataframe_training.result.rows["q95"].tolist())


def test_train_result_model_records_recipe(dataframe_training):
    assert dataframe_training.result.model.artifact.metadata["recipe"]["window"] == 32


def test_train_uses_next_report_column_of_dataframe():
    bars = synthetic_data.generate_bars(700)
    earnings_dates = bars.index[::63]
    bars["next_report"] = pd.Series(earnings_dates[1:], earnings_dates[:-1]).reindex(bars.index, method="ffill")
    result = train(bars, recipe=Recipe(recipe="calibrated", epochs=1))
    rows_with_earnings = result.model.predict(bars)[: -len(FIELDS)]
    rows_without_earnings = result.model.predict(bars.drop(columns="next_report"))[: -len(FIELDS)]
    assert result.rows["q95"].tolist() == pytest.approx(rows_with_earnings["q95"].tolist())
    assert result.rows["q95"].tolist() != pytest.approx(rows_without_earnings["q95"].tolist())


@pytest.mark.parametrize(
    "arguments", [{"horizon": "x"}, {"recipe": {"hidden": 0}}, {"unknown_parameter": 1}, {"horizon": 5}], ids=str
)
def test_train_rejects_invalid_argument(arguments):
    with pytest.raises(UserError):
        train("GOOG", **arguments)


def interrupt_training(source, recipe, signal_number, marker_directory):
    """Train `recipe` on `source` through the CLI, and send `signal_number` after three more epochs.

    Return the exit code, stderr and MLflow run. `marker_directory` is created for the pause marker.
    """
    marker_directory.mkdir()
    command = build_pausing_command(count_logged_epochs(source) + 3, marker_directory)
    command += ["train", "--source", source, "--hidden", recipe.hidden, "--epochs", recipe.epochs]
    with run_process(command, env=get_shared_server_environment(), stderr=subprocess.PIPE) as process:
        wait_until(lambda: list(marker_directory.iterdir()))
        process.send_signal(signal_number)
        _, stderr = process.communicate(timeout=60)
    (run,) = find_runs_by_source(source)
    return SimpleNamespace(exit_code=process.returncode, stderr=stderr, run=run)


@pytest.fixture(scope="module")
def resumed_training(tmp_path_factory):
    """Interrupt one training with each signal in turn, then run it to completion."""
    recipe = Recipe(hidden=40, epochs=5)
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = write_prices_csv(directory)
        interruptions = {
            signal_number: interrupt_training(source, recipe, signal_number, directory / signal_number.name)
            for signal_number in RUN_STATUS_BY_SIGNAL
        }
        run_summary = get_run_summary(train(source=source, recipe=recipe))
    return SimpleNamespace(source=source, recipe=recipe, interruptions=interruptions, run_summary=run_summary)


@pytest.mark.parametrize(("signal_number", "expected_status"), RUN_STATUS_BY_SIGNAL.items())
def test_train_leaves_expected_run_status_after_signal(resumed_training, signal_number, expected_status):
    assert resumed_training.interruptions[signal_number].run.info.status == expected_status


@pytest.mark.parametrize("signal_number", RUN_STATUS_BY_SIGNAL)
def test_train_fails_without_traceback_after_signal(resumed_training, signal_number):
    interruption = resumed_training.interruptions[signal_number]
    assert interruption.exit_code != 0
    assert "Traceback" not in interruption.stderr


def test_train_reports_resumption_only_after_interruption(resumed_training):
    interruptions = resumed_training.interruptions.values()
    assert ["resuming after epoch" in interruption.stderr for interruption in interruptions] == [False, True, True]


def test_resumed_training_reuses_run(resumed_training):
    assert resumed_training.run_summary["run_id"] == resumed_training.interruptions[signal.SIGKILL].run.info.run_id


def test_resumed_training_logs_each_epoch_once(resumed_training):
    assert count_logged_epochs(resumed_training.source) == len(resumed_training.recipe.schedule)


def test_resumed_training_marks_killed_flow_run_crashed(resumed_training, prefect_client):
    killed_run = resumed_training.interruptions[signal.SIGKILL].run
    assert prefect_client.read_flow_run(get_flow_run_id(killed_run)).state.is_crashed()


def test_resumed_training_deletes_checkpoints(resumed_training):
    assert not list(ensure_directory("checkpoints").glob(f"{resumed_training.run_summary['run_id']}*"))


def test_resumed_training_matches_uninterrupted_weights(resumed_training):
    reference_harness = TrainingHarness(
        resumed_training.recipe, load_market_data(None, resumed_training.source).bars_by_ticker
    )
    list(reference_harness.run_epochs())
    resumed_forecaster = loading.load_model(resumed_training.run_summary["model"]).serving[ANY_TICKER]
    np.testing.assert_equal(resumed_forecaster.parameters, reference_harness.trainer.get_weights())


def test_train_resumes_only_unfinished_run_with_same_job_key(prices_csv, monkeypatch):
    def run_training(recipe=SMALL_RECIPE):
        """Train `recipe` on `prices_csv`, and return the MLflow run ID."""
        return get_run_summary(train(source=prices_csv, recipe=recipe))["run_id"]

    monkeypatch.setattr("tasks.experiments.run_logging.write_training_page", lambda path, *_: path.touch())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("flows.train.log_artifacts", lambda *_: 1 / 0)
        run_training()
    (failed_run,) = find_runs_by_source(prices_csv)
    assert failed_run.info.status == "FAILED"

    other_recipe_run_id = run_training(Recipe(hidden=6, epochs=2, seed=1))
    synthetic_data.write_csv(synthetic_data.generate_bars(700, seed=1), prices_csv)
    other_data_run_id = run_training()
    synthetic_data.write_csv(synthetic_data.generate_bars(700), prices_csv)
    with monkeypatch.context() as patch:
        patch.setattr("tasks.experiments.job.compute_code_digest", lambda: "other-digest")
        other_code_run_id = run_training()
    resumed_run_id = run_training()
    repeated_run_id = run_training()
    assert resumed_run_id == failed_run.info.run_id
    assert len({resumed_run_id, other_recipe_run_id, other_data_run_id, other_code_run_id, repeated_run_id}) == 5


@pytest.mark.parametrize(
    ("learning_rate", "expected"),
    [(SMALL_RECIPE.learning_rate, [False, True]), (0.0011, [False, False])],
    ids=["same_losses", "different_losses"],
)
def test_has_reproduced_requires_same_losses_at_every_window_length(learning_rate, expected):
    bars_by_ticker = {"A": synthetic_data.generate_bars(700)}
    checkpoint_recipe = SMALL_RECIPE.model_copy(update={"learning_rate": learning_rate})
    checkpoint_history = list(TrainingHarness(checkpoint_recipe, bars_by_ticker).run_epochs())
    harness = TrainingHarness(SMALL_RECIPE, bars_by_ticker)
    has_reproduced_by_epoch = [harness.trainer.has_reproduced(checkpoint_history) for _ in harness.run_epochs()]
    assert has_reproduced_by_epoch[6:8] == expected  # the last stage starts at index 7


@pytest.fixture(
    scope="module",
    params=[Recipe(hidden=5, epochs=9, patience=2), Recipe(recipe="calibrated", epochs=3)],
    ids=lambda recipe: recipe.recipe,
)
def checkpointed_training(request, tmp_path_factory):
    """Run a training to completion, writing a checkpoint after the second epoch of its last stage."""
    recipe, bars_by_ticker = request.param, {"A": synthetic_data.generate_bars(700)}
    checkpoint_path = tmp_path_factory.mktemp("checkpoint") / "checkpoint"
    harness = TrainingHarness(recipe, bars_by_ticker)
    for _ in harness.run_epochs():
        if len(harness.trainer.history) == len(recipe.schedule) - recipe.epochs + 2:
            checkpoints.write_checkpoint(checkpoint_path, harness.trainer)
    return SimpleNamespace(
        recipe=recipe, bars_by_ticker=bars_by_ticker, trainer=harness.trainer, checkpoint_path=checkpoint_path
    )


def test_trainer_restored_from_checkpoint_matches_uninterrupted_training(checkpointed_training):
    restored_harness = TrainingHarness(checkpointed_training.recipe, checkpointed_training.bars_by_ticker)
    restored_harness.trainer.restore_state(**vars(checkpoints.read_checkpoint(checkpointed_training.checkpoint_path)))
    remaining_epochs = list(restored_harness.run_epochs())
    assert len(remaining_epochs) < len(restored_harness.trainer.history)
    assert len(restored_harness.trainer.history) == len(checkpointed_training.trainer.history)
    np.testing.assert_equal(restored_harness.trainer.get_weights(), checkpointed_training.trainer.get_weights())


def test_read_checkpoint_rejects_newer_format(checkpointed_training, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(NewerFormatError):
        checkpoints.read_checkpoint(checkpointed_training.checkpoint_path)


def test_read_checkpoint_ignores_truncated_file(checkpointed_training, tmp_path):
    truncated_path = tmp_path / "checkpoint"
    truncated_path.write_bytes(checkpointed_training.checkpoint_path.read_bytes()[:-50])
    assert checkpoints.read_checkpoint(truncated_path) is None


@pytest.fixture(scope="module")
def markup_training(tmp_path_factory):
    """Run `nextbar train` on a file whose ticker names contain markup."""
    directory = tmp_path_factory.mktemp("markup")
    tickers = [MARKUP_TICKER, f"{MARKUP_TICKER}2"]
    frames = [synthetic_data.generate_bars(400, seed).assign(ticker=ticker) for seed, ticker in enumerate(tickers)]
    pd.concat(frames).to_csv(directory / "a.csv")
    arguments = ["train", "--source", "a.csv", "--recipe", "calibrated", "--epochs", 1, "--out", "out.csv"]
    process = run_nextbar(*arguments, cwd=directory)
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(directory=directory, stdout=process.stdout)


@pytest.fixture(scope="module")
def rendered_report(markup_training):
    """Open the training's HTML report in `PHONE_VIEWPORT`, and return the rendered values."""
    run_id = find_runs_by_source(markup_training.directory / "a.csv")[0].info.run_id
    report_path = get_mlflow_client().download_artifacts(run_id, "report.html", markup_training.directory)
    with open_browser() as page:
        page.goto(Path(report_path).as_uri())
        page.set_viewport_size(PHONE_VIEWPORT)
        return SimpleNamespace(
            html=page.content(),
            scroll_width=page.evaluate("document.documentElement.scrollWidth"),
            verdict_text=page.locator(".verdict").inner_text(),
            checks_text=page.locator(".checks").inner_text(),
            is_embedded_by_image=page.evaluate(
                "[...document.images].map(image => image.src.startsWith('data:') && image.naturalWidth > 0)"
            ),
        )


def test_train_terminal_output_escapes_ticker_markup(markup_training):
    assert MARKUP_TICKER in markup_training.stdout


def test_train_csv_output_escapes_ticker_formula(markup_training):
    assert pd.read_csv(markup_training.directory / "out.csv")["ticker"][0] == f"'{MARKUP_TICKER}"


def test_training_report_escapes_ticker_markup(rendered_report):
    assert MARKUP_TICKER in rendered_report.checks_text


def test_training_report_fits_phone_viewport(rendered_report):
    assert rendered_report.scroll_width == PHONE_VIEWPORT["width"]


def test_training_report_includes_touch_probabilities(rendered_report):
    assert "touched below" in rendered_report.html


def test_training_report_verdict_matches_terminal(markup_training, rendered_report):
    assert rendered_report.verdict_text in markup_training.stdout


def test_training_report_embeds_images(rendered_report):
    assert rendered_report.is_embedded_by_image == [True] * 4
