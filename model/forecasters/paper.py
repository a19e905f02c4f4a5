"""The paper's network, exactly as published. Only training imports torch."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..data.bars import FIELDS, BarsByTicker, get_prices
from ..data.returns import compute_percent_returns
from ..data.targets import compute_target_bars
from ..data.windows import view_sliding_windows
from ..errors import UserError
from ..lstm.cpu.stack import get_layer_weights, run_inference
from ..recipe import Recipe
from ..training.dataset import SlidingWindows, TrainingData
from ..training.objective import Batch
from .forecast import Forecast, Parameters
from .forecaster import NeuralForecaster

if TYPE_CHECKING:
    from torch import Tensor

PAPER_WINDOW_LENGTH = 256
# The paper's Table 1, by layer count and hidden size.
PUBLISHED_RMSE = {
    (1, 50): 0.0154, (1, 100): 0.0236, (1, 250): 0.0139, (1, 500): 0.0135,
    (2, 50): 0.0152, (2, 100): 0.0166, (2, 250): 0.0141, (2, 500): 0.0152,
    (3, 50): 0.0141, (3, 100): 0.0134, (3, 250): 0.0105, (3, 500): 0.0130,
}  # fmt: skip
PUBLISHED_NO_CHANGE_RMSE = 0.0265
PAPER_TASK = {
    "tickers": ["GOOG"],
    "train": "2005-01-03:2014-12-31",
    "validation": None,
    "test": "2015-01-02:2015-12-31",
}


def get_published_rmse(recipe: Recipe, tickers: list[str], periods: dict[str, str | None]) -> float | None:
    """Return the paper's RMSE if `tickers` and `periods` are its task and `recipe` is one of its networks."""
    is_paper_task = recipe.recipe == "paper" and {"tickers": tickers, **periods} == PAPER_TASK
    return PUBLISHED_RMSE.get((recipe.layers, recipe.hidden)) if is_paper_task else None


def compute_training_data(
    recipe: Recipe, bars_by_ticker: BarsByTicker, pretrained_weights: Parameters | None = None
) -> TrainingData:
    """Return one ticker's percent returns, with the next day's as targets. An unknown target is NaN."""
    (bars,) = bars_by_ticker.values()
    returns = {"inputs": compute_percent_returns(bars), "targets": compute_target_bars(bars, 1) / get_prices(bars) - 1}
    # The first day has no return, and the last day no target.
    arrays = {name: array[1:-1].astype(np.float32) for name, array in returns.items()}
    return TrainingData(arrays, np.array([len(bars) - 2]), len(bars), {"window": np.array([recipe.window])})


class PaperObjective:
    """The mean squared error of the next day's returns. An epoch visits every window once."""

    weight_decay = 0.0

    def __init__(self, recipe: Recipe, training_data: TrainingData) -> None:
        import torch

        from ..lstm.network import DenseLSTM

        self.recipe = recipe
        self.is_target_unknown = np.isnan(training_data.arrays["targets"][:, :1])
        input_size, generator = training_data.arrays["inputs"].shape[1], torch.Generator().manual_seed(recipe.seed)
        self.network = DenseLSTM(input_size, recipe.hidden, recipe.layers, len(FIELDS), generator, recipe.precision)
        self.network.register_buffer("window", torch.tensor(training_data.constants["window"]))
        self.network.to(recipe.device)

    def _count_scored_steps(self, window_length: int) -> int:
        return 1 if self.recipe.loss_on == "last" else window_length

    def _list_window_indices(self, window_length: int) -> np.ndarray:
        """Return the indices of the windows whose scored targets are all known."""
        windows = view_sliding_windows(self.is_target_unknown, window_length)
        has_unknown_target = windows[:, -self._count_scored_steps(window_length) :].any(axis=(1, 2))
        if has_unknown_target.all():
            raise UserError(f"Every window of {window_length} days contains a dropped bar. Use --loss-on last.")
        return np.flatnonzero(~has_unknown_target)

    def count_batches(self, window_length: int) -> int:
        return -(-len(self._list_window_indices(window_length)) // self.recipe.batch)

    def sample_batches(self, window_length: int, rng: np.random.Generator) -> Iterator[Batch]:
        window_indices = rng.permutation(self._list_window_indices(window_length))
        for offset in range(0, len(window_indices), self.recipe.batch):
            yield (window_indices[offset : offset + self.recipe.batch],)

    def compute_loss(self, windows: SlidingWindows, *batch: "Tensor") -> "Tensor":
        from torch.nn.functional import mse_loss

        (window_indices,) = batch
        scored_step_count = self._count_scored_steps(windows.length)
        inputs = windows.gather("inputs", window_indices, windows.length)  # (window, step, input)
        targets = windows.gather("targets", window_indices, scored_step_count)  # (window, scored step, field)
        return mse_loss(self.network(inputs, scored_step_count), targets)

    def compute_learning_rate(self, progress: float) -> float:
        return self.recipe.learning_rate


def predict(parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]) -> list[Forecast]:
    """Return the forecast from each day of `bars[start_index:]` that ends a full window of returns."""
    window_length = int(parameters["window"][0]) if "window" in parameters else PAPER_WINDOW_LENGTH
    if len(bars) <= window_length:
        raise UserError(f"The paper's network needs {window_length + 1} bars to make a forecast, and got {len(bars)}.")
    start_index = max(start_index, window_length)
    windows = view_sliding_windows(compute_percent_returns(bars).astype(np.float32), window_length)
    y = run_inference(windows[start_index - window_length + 1 :], get_layer_weights(parameters, "lstm"), 1)
    returns = y[:, 0].astype(np.float64) @ parameters["W"] + parameters["b"]
    return [Forecast.from_points(bars, start_index, 1, get_prices(bars)[start_index:] * (1 + returns))]


NETWORK = NeuralForecaster(
    name="paper",
    title="the LSTM",
    description="the paper's network",
    loss="squared",
    predict=predict,
    compute_training_data=compute_training_data,
    create_objective=PaperObjective,
    is_pooled=False,
    min_training_bar_count=300,
    min_forecast_bar_count=PAPER_WINDOW_LENGTH + 1,
    fallback_name="var",
    default_periods=("2005:2014", "2015:2015"),
)
FORECASTERS = [NETWORK]
