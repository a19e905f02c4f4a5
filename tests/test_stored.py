"""Files of format 1, from the sample's ^IXIC. Every later release must read them, so never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from model.evaluation.live_record import compute_daily_sums, compute_live_record
from model.forecasters.artifact import ModelArtifact
from model.recipe import Recipe
from model.reporting import format_finding
from tasks.sources import cache
from tasks.storage import legacy_ledger
from tasks.tracking import checkpoints
from tests import synthetic_data
from tests.sources import load_market_data
from tests.training import TrainingHarness

FORMAT_1_DIRECTORY = Path(__file__).parent / "stored" / "1"


def copy_stored_file(file_name, destination):
    destination.parent.mkdir(parents=True)
    shutil.copy(FORMAT_1_DIRECTORY / file_name, destination)


def read_expected_forecast(recipe_name, role):
    forecasts = json.loads((FORMAT_1_DIRECTORY / "forecasts.json").read_text())
    return pytest.approx(forecasts[recipe_name][role], rel=1e-5)


def create_training_harness(recipe_name, bars):
    recipe = Recipe(**ModelArtifact.load(FORMAT_1_DIRECTORY / recipe_name).metadata["recipe"])
    return TrainingHarness(recipe, {"^IXIC": bars})


@pytest.fixture
def bars():
    return load_market_data(None, "sample").bars_by_ticker["^IXIC"][-560:]


@pytest.fixture
def history(home):
    copy_stored_file("bars.parquet", cache.get_cache_path("old", "^IXIC"))
    return cache.read_history("old", "^IXIC")


@pytest.fixture
def ledger_rows(home):
    copy_stored_file("ledger.parquet", legacy_ledger.get_file_path("old"))
    return legacy_ledger.read_merged_ledger("old")


def test_read_history_restores_bars(history, bars):
    assert history.bars.equals(bars)


def test_read_history_restores_calendar(history):
    assert history.calendar.name == "XNYS"


def test_read_history_restores_findings(history):
    assert [*map(format_finding, history.findings)] == ["days without volume: 1 (2018-01-09)"]


def test_read_ledger_restores_rows(ledger_rows, bars):
    assert len(ledger_rows) == 12
    assert str(ledger_rows["date"].max().date()) == "2019-01-02"
    assert ledger_rows["actual"][:8].tolist() == pytest.approx(bars.iloc[-2:, :4].to_numpy().ravel())


def test_compute_live_record_counts_stored_sessions(ledger_rows):
    assert compute_live_record(compute_daily_sums(ledger_rows)).sessions == 2


@pytest.mark.parametrize("recipe_name", ["paper", "calibrated"])
def test_stored_network_reproduces_forecast(bars, recipe_name):
    forecaster = ModelArtifact.load(FORMAT_1_DIRECTORY / recipe_name).get_forecaster("^IXIC", bars)
    assert forecaster.predict(bars, -1).point[0] == read_expected_forecast(recipe_name, "serving")


@pytest.mark.parametrize("recipe_name", ["paper", "calibrated"])
def test_stored_baseline_reproduces_forecast(bars, recipe_name):
    baseline = ModelArtifact.load(FORMAT_1_DIRECTORY / recipe_name).get_baseline("^IXIC", bars)
    assert baseline.predict(bars, -1).point[0] == read_expected_forecast(recipe_name, "baseline")


@pytest.mark.parametrize(("recipe_name", "is_training_unchanged"), [("paper", True), ("calibrated", False)])
def test_stored_checkpoint_losses_match_only_unchanged_training(bars, recipe_name, is_training_unchanged):
    checkpoint = checkpoints.read_checkpoint(FORMAT_1_DIRECTORY / f"{recipe_name}.checkpoint")
    stored_losses = [epoch.loss for epoch in checkpoint.history]
    losses = [epoch.loss for epoch in create_training_harness(recipe_name, bars).run_epochs()]
    assert (losses[: len(stored_losses)] == pytest.approx(stored_losses, rel=1e-5)) == is_training_unchanged


def test_paper_checkpoint_resumes_to_stored_forecast(bars):
    checkpoint = checkpoints.read_checkpoint(FORMAT_1_DIRECTORY / "paper.checkpoint")
    harness = create_training_harness("paper", bars)
    harness.trainer.restore_state(checkpoint.state, checkpoint.history)
    assert len(list(harness.run_epochs())) == 1
    assert harness.fit().predict(bars, -1).point[0] == read_expected_forecast("paper", "serving")


@pytest.mark.parametrize("role", ["serving", "baseline"])
@pytest.mark.parametrize("is_resaved", [False, True])
def test_format_2_range_model_reproduces_quantiles(tmp_path, role, is_resaved):
    """The model has the pretrained weights of release 0.2.0, and `har_online` as its baseline."""
    directory = FORMAT_1_DIRECTORY.with_name("2") / "range-model"
    bars = synthetic_data.generate_bars(400).assign(next_report_in=63.0 - (np.arange(400) + 37) % 63)
    if is_resaved:
        ModelArtifact.load(directory).save(tmp_path)
    (forecaster,) = getattr(ModelArtifact.load(tmp_path if is_resaved else directory), role).values()
    for horizon, expected in json.loads((directory / "quantiles.json").read_text())[role].items():
        np.testing.assert_allclose(forecaster.predict(bars, -1, int(horizon)).quantiles[0], expected, rtol=1e-6)
