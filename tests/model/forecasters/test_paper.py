import tracemalloc

import numpy as np
import pytest
import torch

from model.data.bars import get_prices
from model.data.returns import compute_percent_returns
from model.errors import UserError
from model.forecasters.paper import PaperObjective, compute_training_data
from model.lstm.cell import run_reference_lstm
from model.recipe import Recipe
from model.training.dataset import create_window_views
from tests import synthetic_data

from .fitted_forecasters import BARS, fit_forecaster


def create_objective(bar_count, **options):
    recipe = Recipe(**options)
    return PaperObjective(recipe, compute_training_data(recipe, {"A": synthetic_data.generate_bars(bar_count)}))


def sample_epoch(objective, window_length):
    """Return the window indices of each batch."""
    return [indices for (indices,) in objective.sample_batches(window_length, np.random.default_rng(0))]


@pytest.mark.parametrize("loss_on", ["last", "all"])
def test_sample_batches_yields_batches_of_twenty(loss_on):
    objective = create_objective(100, loss_on=loss_on)
    assert list(map(len, sample_epoch(objective, 8))) == [20, 20, 20, 20, 11]


@pytest.mark.parametrize("loss_on", ["last", "all"])
def test_count_batches_includes_partial_batch(loss_on):
    objective = create_objective(100, loss_on=loss_on)
    assert objective.count_batches(8) == 5


@pytest.mark.parametrize("loss_on", ["last", "all"])
def test_sample_batches_permutes_all_windows(loss_on):
    window_indices = np.concatenate(sample_epoch(create_objective(100, loss_on=loss_on), 8)).tolist()
    assert sorted(window_indices) == list(range(91))
    assert window_indices != list(range(91))


@pytest.mark.parametrize(("loss_on", "scored_step_count"), [("last", 1), ("all", 8)])
def test_loss_is_mean_squared_error_of_next_day_returns(loss_on, scored_step_count):
    bars, recipe = synthetic_data.generate_bars(100), Recipe(loss_on=loss_on)
    data = compute_training_data(recipe, {"A": bars})
    objective = PaperObjective(recipe, data)
    (windows,) = create_window_views(data, [8], "cpu")
    window_indices = sample_epoch(objective, 8)[0]

    loss = objective.compute_loss(windows, torch.from_numpy(window_indices)).item()

    returns = torch.tensor(compute_percent_returns(bars), dtype=torch.float32)
    x = torch.stack([returns[index + 1 : index + 9] for index in window_indices])
    targets = torch.stack([returns[index + 10 - scored_step_count : index + 10, :4] for index in window_indices])
    assert loss == pytest.approx((objective.network(x, 8)[:, -scored_step_count:] - targets).square().mean().item())


def test_objective_uses_paper_optimiser_settings():
    objective = create_objective(100)
    assert objective.compute_learning_rate(0.5) == 1e-3
    assert objective.weight_decay == 0


def test_sample_batches_does_not_materialise_windows():
    objective = create_objective(6000)
    tracemalloc.start()
    for _ in objective.sample_batches(256, np.random.default_rng(0)):
        pass
    _, peak_byte_count = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_byte_count < 6000 * 256 / 4


def test_predict_matches_reference_on_last_256_returns():
    forecaster = fit_forecaster("paper")
    weights = {weight_name: torch.from_numpy(array) for weight_name, array in forecaster.parameters.items()}
    lstm_weights = [
        weights[f"lstm.{weight_name}{layer_index}"] for layer_index in (0, 1) for weight_name in ("W_x", "W_y", "b")
    ]
    x = torch.tensor(compute_percent_returns(BARS)[None, -256:], dtype=torch.float32)
    y = run_reference_lstm(x, lstm_weights, 1)
    expected = get_prices(BARS)[-1] * (1 + (y @ weights["W"] + weights["b"]).numpy().ravel())
    np.testing.assert_allclose(forecaster.predict(BARS, -1).point[0], expected, rtol=1e-6)


def test_predict_rejects_history_shorter_than_window():
    with pytest.raises(UserError, match="257 bars"):
        fit_forecaster("paper").predict(BARS[:256])
