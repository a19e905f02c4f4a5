"""The list of the built-in forecasters, and lookups by name, loss and recipe."""

from ..errors import UserError
from ..recipe import Recipe, get_recipe_defaults
from . import calibrated, online_baselines, paper, point_baselines, range_baselines
from .forecaster import Baseline, Forecaster, Loss, NeuralForecaster, TrainableForecaster
from .plugins.discovery import PluginError, find_entry_points, load_plugin
from .plugins.forecaster import PLUGIN_PREFIX, PluginForecaster

FORECASTERS: dict[str, Forecaster] = {
    forecaster.name: forecaster
    for module in (paper, calibrated, point_baselines, range_baselines, online_baselines)
    for forecaster in module.FORECASTERS
}
_NETWORKS_BY_RECIPE = {"paper": paper.NETWORK, "calibrated": calibrated.NETWORK}


def get_forecaster(name: str) -> Forecaster:
    """Return the forecaster of a stored `name`. A plug-in need not be installed until it predicts."""
    if name.startswith(PLUGIN_PREFIX):
        return PluginForecaster.from_name(name.removeprefix(PLUGIN_PREFIX))
    if name not in FORECASTERS:
        raise UserError(f"This version of nextbar has no forecaster {name!r}. Upgrade nextbar.")
    return FORECASTERS[name]


def get_baselines(loss: Loss | None = None) -> dict[str, Baseline]:
    """Return the baselines that are scored by `loss`, or all of them, by name."""
    return {
        name: forecaster
        for name, forecaster in FORECASTERS.items()
        if isinstance(forecaster, Baseline) and loss in (None, forecaster.loss)
    }


def get_serving_name(baseline_name: str) -> str:
    """Return the name of the baseline with online calibration that serves for `baseline_name`, or else that name."""
    online_name = baseline_name + online_baselines.ONLINE_SUFFIX
    return online_name if online_name in FORECASTERS else baseline_name


def get_network(recipe: Recipe) -> NeuralForecaster:
    """Return the network of `recipe`, which is not a plug-in's."""
    return _NETWORKS_BY_RECIPE[recipe.recipe]


def get_recipe_forecaster(recipe: Recipe) -> TrainableForecaster:
    """Return the network or the plug-in of `recipe`. Raise PluginError if that plug-in cannot be imported."""
    name = recipe.recipe
    if not recipe.is_plugin:
        return get_network(recipe)
    if any(name == forecaster.label for forecaster in FORECASTERS.values()) and find_entry_points(name):
        raise PluginError(f"The plug-in {name!r} has the name of a built-in forecaster. Rename its entry point.")
    load_plugin(name)
    return PluginForecaster.from_name(name)


def get_min_training_bar_count(recipe: Recipe) -> int:
    """Return the number of bars that a ticker needs in the training period. It grows with `recipe.window`."""
    extra_bar_count = max(0, recipe.window - get_recipe_defaults(recipe.recipe).window)
    return get_recipe_forecaster(recipe).min_training_bar_count + extra_bar_count
