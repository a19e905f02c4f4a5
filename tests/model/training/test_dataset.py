import numpy as np
import pytest

from model.forecasters.registry import get_network
from model.recipe import Recipe
from model.training.dataset import create_window_views
from tests import synthetic_data


@pytest.mark.parametrize("recipe_name", ["paper", "calibrated"])
def test_window_views_share_memory_with_training_data(recipe_name):
    recipe = Recipe(recipe=recipe_name)
    data = get_network(recipe).compute_training_data(recipe, {"A": synthetic_data.generate_bars(400)}, None)
    stages = create_window_views(data, recipe.window_lengths, "cpu")
    assert [windows.length for windows in stages] == recipe.window_lengths
    for windows in stages:
        for array_name, array in data.arrays.items():
            assert np.shares_memory(windows.views[array_name].numpy(), array), (array_name, windows.length)
