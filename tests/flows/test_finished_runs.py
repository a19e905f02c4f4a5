"""The names and artifacts of MLflow runs, and `--report`."""

from pathlib import Path

import pytest

from flows.forecast import forecast
from model.recipe import Recipe
from tasks.experiments.run_names import format_recipe_labels
from tasks.tracking.client import get_mlflow_client
from tasks.tracking.runs import Run, open_run
from tests import synthetic_data
from tests.flows.conftest import run_nextbar
from tests.flows.forecast_helpers import get_run_id


def read_page(run_id):
    return Path(get_mlflow_client().download_artifacts(run_id, "evening.html")).read_text()


def test_changed_daily_report_gets_new_run(tmp_path, monkeypatch):
    upload_statuses, upload_artifacts = [], Run.upload_artifacts

    def record_status(run):
        upload_statuses.append(get_mlflow_client().get_run(run.id).info.status)
        return upload_artifacts(run)

    monkeypatch.setattr(Run, "upload_artifacts", record_status)
    for ticker in ("AA", "BB"):
        synthetic_data.write_csv(synthetic_data.generate_bars(130), tmp_path / f"{ticker}.csv")
    first_id, second_id, repeated_id = (
        get_run_id(forecast(tickers, tmp_path)) for tickers in (["AA"], ["AA", "BB"], ["AA", "BB"])
    )
    assert first_id != second_id == repeated_id
    assert [">BB<" in read_page(run_id) for run_id in (first_id, second_id)] == [False, True]
    assert set(upload_statuses) == {"RUNNING"}


def test_recipe_labels_omit_defaults():
    recipe = Recipe(recipe="calibrated", epochs=16, seed=3)
    assert format_recipe_labels(recipe) == ["calibrated", "1x8", "seed=3"]


def test_run_name_is_numbered_for_another_key():
    names = []
    for key in "aba":
        with open_run("numbered 'run'", key, {}) as run:
            names.append(get_mlflow_client().get_run(run.id).info.run_name)
    assert names == ["numbered 'run'", "numbered 'run' (2)", "numbered 'run'"]


def test_report_combines_models_after_partial_failure(tmp_path):
    for ticker in ("AA", "BB"):
        synthetic_data.write_csv(synthetic_data.generate_bars(700), tmp_path / f"{ticker}.csv")
    options = ["--source", ".", "--epochs", 1, "--window", 4, "--hidden", 2, "--report", "report.html"]
    process = run_nextbar("train", "AA", "BB", "MISSING", *options, cwd=tmp_path)
    assert process.returncode == 1
    html = (tmp_path / "report.html").read_text()
    assert html.count('<section id="report-') == 2
    assert "MISSING failed" in html


@pytest.mark.parametrize("command", [["train"], ["backtest"], ["sweep"], ["score", "missing.csv"]])
def test_report_path_is_validated_first(command):
    assert "--report cannot write" in run_nextbar(*command, "--report", "missing/report.html").stderr
