from types import SimpleNamespace

import pandas as pd
import pytest

import model
from flows.score import score
from flows.train import train
from model.recipe import Recipe
from tasks.tracking.client import get_mlflow_client
from tasks.tracking.scorecard_metrics import build_scorecard_metrics
from tests import synthetic_data
from tests.flows.conftest import (
    isolate_module_fixture,
    list_artifact_paths,
    run_nextbar,
    write_prices_csv,
)

pytestmark = pytest.mark.xdist_group("score")

EXPERIMENT_NAME = "custom-experiment"


@pytest.fixture(
    scope="module",
    params=[Recipe(hidden=4, epochs=1, train="2021:2022"), Recipe(recipe="calibrated", epochs=1, patience=2)],
    ids=lambda recipe: recipe.recipe,
)
def rescored_training(request, tmp_path_factory):
    """Train a model, then score the exported rows of its test period."""
    recipe = request.param
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = synthetic_data.write_csv(synthetic_data.generate_bars(1100), directory / "abc.csv")
        train_result = train(source=source, recipe=recipe, horizon=[1, 5] if recipe.recipe == "calibrated" else None)
        train_result.rows.to_csv(directory / "forecasts.csv", index=False)
        score_result = score(directory / "forecasts.csv", source, experiment=EXPERIMENT_NAME)
    return SimpleNamespace(
        frame_scorecard=model.score(train_result.rows, pd.read_csv(source), recipe=recipe),
        train_scorecards=[scored_run.scorecard for scored_run in train_result.record.runs],
        score_scorecards=[scored_run.scorecard for scored_run in score_result.record.runs],
        score_run=get_mlflow_client().get_run(score_result.record.runs[-1].run_id),
    )


def test_score_reproduces_training_verdict(rescored_training):
    for actual, expected in zip(rescored_training.score_scorecards, rescored_training.train_scorecards, strict=True):
        assert actual.verdict == expected.verdict


def test_score_reproduces_training_metrics(rescored_training):
    for actual, expected in zip(rescored_training.score_scorecards, rescored_training.train_scorecards, strict=True):
        assert build_scorecard_metrics(actual, True) == pytest.approx(build_scorecard_metrics(expected, True))


def test_model_score_with_recipe_reproduces_training_verdict(rescored_training):
    expected = [scorecard.verdict for scorecard in rescored_training.train_scorecards]
    assert rescored_training.frame_scorecard["verdict"].dropna().tolist() == expected


def test_score_logs_to_requested_experiment(rescored_training):
    assert get_mlflow_client().get_experiment(rescored_training.score_run.info.experiment_id).name == EXPERIMENT_NAME


def test_score_logs_model_name(rescored_training):
    assert rescored_training.score_run.data.params["model"] == "lstm"


def test_score_logs_report(rescored_training):
    assert "report.html" in list_artifact_paths(rescored_training.score_run.info.run_id)


@pytest.fixture(scope="module")
def comparison_stdout(tmp_path_factory):
    """Score one file against another. Both have a title line, German number and date formats, and a Saturday row."""
    directory = tmp_path_factory.mktemp("comparison")
    closes = synthetic_data.generate_bars(700)["close"]
    for model_name, lag in [("fresh", 1), ("stale", 5)]:
        rows = pd.DataFrame({"Symbol": "abc", "Field": "Close", "Forecast": closes.shift(lag)})[-100:]
        rows.loc[pd.Timestamp("2024-06-29")] = rows.iloc[-1]
        csv_text = rows.rename_axis("Date").to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")
        (directory / f"{model_name}.csv").write_text(f"My forecasts\n\n{csv_text}")
    source = write_prices_csv(directory)
    process = run_nextbar("score", "fresh.csv", "--against", "stale.csv", "--source", source, cwd=directory)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_score_compares_spreadsheet_exports(comparison_stdout):
    assert "fresh is better than stale" in comparison_stdout


def test_score_reports_forecast_without_bar(comparison_stdout):
    assert "with no bar (2024-06-29)" in comparison_stdout


@pytest.fixture(scope="module")
def scored_frames(tmp_path_factory):
    """Score darts' weekly quantiles of the unadjusted close, with blank days, through the flow and `model.score`."""
    bars = synthetic_data.generate_bars(230).assign(ticker="ABC")
    bars["adj close"] = bars["close"] * 0.98
    bars.loc[bars.index[-10:], "adj close"] = bars["close"]
    last_closes = bars["close"].shift(5)[-100:]
    rows = pd.DataFrame({"Close_q0.025": last_closes * 0.94, "Close_q0.975": last_closes * 1.06, "horizon": 5})
    reference_rows = rows.assign(**{"Close_q0.025": last_closes * 0.8, "Close_q0.975": last_closes * 1.2})
    rows.iloc[20:30, :2] = None
    with isolate_module_fixture(tmp_path_factory):
        (scored_run,) = score(rows, bars, against=reference_rows).record.runs
    return SimpleNamespace(
        scored_run=scored_run,
        table=model.score(rows, bars, against=reference_rows),
        mlflow_run=get_mlflow_client().get_run(scored_run.run_id),
    )


def test_score_of_frames_matches_model_score(scored_frames):
    summary, table = scored_frames.scored_run.as_dict(), scored_frames.table
    assert [summary["scorecard"]["verdict"], summary["against"]["verdict"]] == table["verdict"].dropna().tolist()
    assert (summary["left_out"], summary["notes"]) == (table.attrs["left_out"], table.attrs["notes"])


@pytest.mark.parametrize("expected", ["10 days with a blank price", "unadjusted close", "Scored 90 rows", "95% covers"])
def test_score_report_states_what_was_scored(scored_frames, expected):
    assert expected in scored_frames.scored_run.page_html


def test_score_logs_fields_and_levels(scored_frames):
    assert "pinball.close.q025_q975" in scored_frames.mlflow_run.data.metrics
    assert scored_frames.mlflow_run.data.tags["scored_levels"] == "0.025,0.975"
