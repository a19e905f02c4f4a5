"""The steps from bars to a fitted forecaster. The flows run each as a task, and `fit_recipe` runs them in one call."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .data.bars import BarsByTicker
from .evaluation.holdout import compute_mean_loss
from .evaluation.periods import Split, select_trainable_bars
from .forecasters.forecast import Parameters
from .forecasters.forecaster import FittedForecaster, NeuralForecaster
from .forecasters.plugins.forecaster import PluginForecaster
from .forecasters.plugins.training import fit_plugin
from .forecasters.registry import get_min_training_bar_count, get_network, get_recipe_forecaster
from .lstm.cpu.autograd import select_precision
from .recipe import Recipe
from .training.curriculum import EarlyStopping, Trainer, use_one_torch_thread
from .training.dataset import TrainingData, create_window_views
from .training.devices import use_device

ProgressCallback = Callable[[float], None]  # it receives the completed fraction


def get_precision_warning(recipe: Recipe) -> str | None:
    """Return a message if this processor cannot train in the precision of `recipe`."""
    if recipe.device != "cpu" or select_precision(recipe.precision) == recipe.precision:
        return None
    return f"This processor lacks AVX-512 BF16, which precision {recipe.precision} needs, so the training uses fp32."


def compute_training_data(
    recipe: Recipe, bars_by_ticker: BarsByTicker, split: Split, network: NeuralForecaster
) -> TrainingData:
    """Return the inputs and targets of `network`, from the bars in `split.train` only."""
    training_bars = select_trainable_bars(bars_by_ticker, split.train, get_min_training_bar_count(recipe))
    pretrained_weights = network.load_pretrained_weights(recipe, split.first_holdout_day)
    return network.compute_training_data(recipe, training_bars, pretrained_weights)


def share_training_data(
    training_data: TrainingData, recipe: Recipe, split: Split, ablation: NeuralForecaster
) -> TrainingData:
    """Return the `training_data` of a network for its `ablation`, which differs only in the pretrained weights."""
    return replace(training_data, pretrained_weights=ablation.load_pretrained_weights(recipe, split.first_holdout_day))


def create_trainer(
    recipe: Recipe, bars_by_ticker: BarsByTicker, split: Split, network: NeuralForecaster, training_data: TrainingData
) -> Trainer:
    """Return a trainer with the initial weights. With `recipe.patience`, it validates on `split.validation`."""
    with use_one_torch_thread():
        objective = network.create_objective(recipe, training_data)

    def compute_validation_loss(weights: Parameters) -> float:
        assert split.validation
        tickers = select_trainable_bars(bars_by_ticker, split.train, get_min_training_bar_count(recipe))
        validation_bars = {ticker: bars_by_ticker[ticker] for ticker in tickers}
        return compute_mean_loss(FittedForecaster(network, weights), validation_bars, split.validation)

    early_stopping = EarlyStopping(recipe.patience, compute_validation_loss) if recipe.patience else None
    return Trainer(objective, recipe.schedule, recipe.seed, early_stopping)


def fit_network(
    recipe: Recipe,
    bars_by_ticker: BarsByTicker,
    split: Split,
    network: NeuralForecaster,
    on_progress: ProgressCallback = lambda fraction: None,
    training_data: TrainingData | None = None,
) -> FittedForecaster:
    """Return `network` trained through all stages, without checkpoints. By default `training_data` is computed."""
    with use_device(recipe.device, recipe.state_count):
        training_data = training_data or compute_training_data(recipe, bars_by_ticker, split, network)
        trainer = create_trainer(recipe, bars_by_ticker, split, network, training_data)
        completed_count, total_count = 0, trainer.count_time_steps()

        def record_step(window_length: int) -> None:
            nonlocal completed_count
            completed_count += window_length
            on_progress(completed_count / total_count)

        for windows in create_window_views(training_data, recipe.window_lengths, recipe.device):
            for _ in trainer.run_stage(windows, partial(record_step, windows.length)):
                pass
        if completed_count < total_count:  # it stopped early
            on_progress(1.0)
        return FittedForecaster(network, trainer.get_weights())


def fit_recipe(
    recipe: Recipe, bars_by_ticker: BarsByTicker, split: Split, on_progress: ProgressCallback = lambda fraction: None
) -> FittedForecaster:
    """Return the network or the plug-in of `recipe`, trained on `split.train`. A plug-in is checked for look-ahead."""
    forecaster = get_recipe_forecaster(recipe)
    if isinstance(forecaster, PluginForecaster):
        training_bars = select_trainable_bars(bars_by_ticker, split.train, get_min_training_bar_count(recipe))
        return fit_plugin(forecaster, training_bars, bars_by_ticker, recipe.seed, on_progress)
    return fit_network(recipe, bars_by_ticker, split, get_network(recipe), on_progress)
