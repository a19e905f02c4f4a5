from dataclasses import asdict

import numpy as np
import pytest
import torch

from model.evaluation.periods import create_latest_year_split
from model.fitting import compute_training_data, share_training_data
from model.forecasters.calibrated import ABLATION, NETWORK
from model.forecasters.forecast import LEVELS
from model.recipe import Recipe
from model.training.dataset import create_window_views
from tests import synthetic_data

BARS_BY_TICKER = {"A": synthetic_data.generate_bars(700)}
RECIPE = Recipe(recipe="calibrated", batch=5)
SPLIT = create_latest_year_split(BARS_BY_TICKER, RECIPE)


@pytest.mark.parametrize("head_start", [True, False])
def test_shared_training_data_equals_that_of_ablation(head_start):
    recipe = RECIPE.model_copy(update={"head_start": head_start})
    actual = share_training_data(compute_training_data(recipe, BARS_BY_TICKER, SPLIT, NETWORK), recipe, SPLIT, ABLATION)
    np.testing.assert_equal(asdict(actual), asdict(compute_training_data(recipe, BARS_BY_TICKER, SPLIT, ABLATION)))


def compute_reference_loss(objective, arrays, row_indices, has_market):
    """Return the ablation's loss on the rows (member, window, step), computed for one head at a time."""
    weights, levels, losses = objective.network.state_dict(keep_vars=True), torch.tensor(LEVELS).float(), []
    architecture = objective.architecture
    for head, (horizon, scale) in enumerate(zip(architecture.head_horizons, architecture.head_scales, strict=True)):
        rows = {name: torch.tensor(array[row_indices[..., :: 4 if head else 1]]) for name, array in arrays.items()}
        W, W_market, W_reports, b = (weights[name][:, head, None] for name in ("W", "W_market", "W_reports", "b"))
        outputs = scale * (rows["inputs"] @ W + (rows["market_features"] * has_market[..., None, None]) @ W_market)
        outputs = outputs + rows[f"horizon_features_{horizon}"] @ W_reports + b[:, None]
        quantiles = weights["shape"][horizon - 1] * torch.exp(outputs @ weights["loadings"])
        targets = rows[f"targets_{horizon}"][..., None]
        error = targets.nan_to_num() - quantiles.unflatten(-1, (4, -1))
        losses.append((torch.maximum(levels * error, (levels - 1) * error) * ~targets.isnan()).mean())
    return losses[0] + objective.LONG_HORIZON_LOSS_WEIGHT * sum(losses[1:])


def test_loss_and_gradients_match_reference():
    training_data, rng = compute_training_data(RECIPE, BARS_BY_TICKER, SPLIT, ABLATION), np.random.default_rng(0)
    for name, array in training_data.arrays.items():
        if "features" in name:
            array += rng.normal(0, 0.3, array.shape)
    objective = ABLATION.create_objective(RECIPE, training_data)
    (windows,) = create_window_views(training_data, [16], "cpu")
    window_indices, noise_indices, has_market = next(objective.sample_batches(16, rng))
    window_indices[0, 0] = training_data.row_counts[0] - 16  # its long targets are NaN

    actual = objective.compute_loss(windows, *map(torch.tensor, (window_indices, noise_indices, has_market)))
    row_indices = window_indices[..., None] + np.arange(2, 16)
    expected = compute_reference_loss(objective, training_data.arrays, row_indices, torch.tensor(has_market))

    weights = list(objective.network.parameters())
    actual, expected = ([loss, *torch.autograd.grad(loss, weights)] for loss in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-8)
