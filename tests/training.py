"""A trainer with its windows, for tests that inspect or interrupt a training. GPU hosts run this on Python 3.12."""

from model.evaluation.periods import choose_split
from model.fitting import compute_training_data, create_trainer
from model.forecasters.forecaster import FittedForecaster
from model.forecasters.registry import get_network
from model.training.dataset import create_window_views


class TrainingHarness:
    def __init__(self, recipe, bars_by_ticker):
        self.network, self.split = get_network(recipe), choose_split(bars_by_ticker, recipe)
        training_data = compute_training_data(recipe, bars_by_ticker, self.split, self.network)
        self.stages = create_window_views(training_data, recipe.window_lengths, recipe.device)
        self.trainer = create_trainer(recipe, bars_by_ticker, self.split, self.network, training_data)

    def run_epochs(self, on_step=lambda: None):
        """Train the remaining epochs of all stages, and yield each. Call `on_step` at each training step."""
        for windows in self.stages:
            yield from self.trainer.run_stage(windows, on_step)

    def fit(self):
        """Train the remaining epochs, and return the fitted forecaster."""
        list(self.run_epochs())
        return FittedForecaster(self.network, self.trainer.get_weights())
