"""The calibrated network's batches, loss and learning rate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...data.bars import FIELDS
from ...recipe import Recipe
from ...training.dataset import SlidingWindows, TrainingData
from ...training.objective import Batch
from ..architecture import read_architecture
from ..forecast import LEVELS
from .heads import apply_heads, compute_quantiles

if TYPE_CHECKING:
    from torch import Tensor


class CalibratedObjective:
    """The pinball loss on sampled windows. Every constant here was chosen on data up to 2015.

    Tickers are correlated, so a pool has few independent days and a network overfits quickly. Weight decay, noise on
    the LSTMs' inputs and a short schedule regularise it.
    """

    BATCHES_PER_EPOCH = 20
    MEMBER_COUNT = 4  # their outputs are averaged
    MARKET_DROPOUT_RATE = 0.5  # of the windows, so that the model also forecasts without market inputs
    NOISE_STD = 0.3
    NOISE_ROW_COUNT = 8192
    REFERENCE_BAR_COUNT = 200_000  # ten years of 85 tickers, the size of the pretraining set
    LONG_HORIZON_LOSS_WEIGHT = 0.05
    LONG_HORIZON_STRIDE = 4  # adjacent days have nearly the same targets
    REFERENCE_WEIGHT_DECAY = 0.5
    FINE_TUNING_RATE_FACTOR = 0.1

    def __init__(self, recipe: Recipe, training_data: TrainingData, has_lstms: bool = True) -> None:
        import torch

        from ...lstm.network import Ensemble

        self.recipe, self.has_lstms, self.row_counts = recipe, has_lstms, training_data.row_counts
        self.architecture = architecture = read_architecture(training_data.constants)
        feature_count = len(architecture.feature_names)
        self.noise = torch.empty(self.NOISE_ROW_COUNT, feature_count, dtype=torch.float32, device=recipe.device)
        self.levels = torch.tensor(LEVELS, dtype=torch.float32, device=recipe.device)
        self.head_scales = self.levels.new_tensor(architecture.head_scales)

        lstm_sizes = feature_count, recipe.hidden if has_lstms else 0, recipe.layers
        head_input_sizes = len(architecture.horizon_feature_names), len(architecture.market_feature_names)
        output_shape = len(architecture.head_horizons), len(training_data.constants["loadings"])
        self.network = Ensemble(
            self.MEMBER_COUNT, *lstm_sizes, *head_input_sizes, output_shape, recipe.seed, recipe.precision
        )
        for name, constant in training_data.constants.items():
            self.network.register_buffer(name, torch.tensor(constant))
        relative_size = min(training_data.bar_count / self.REFERENCE_BAR_COUNT, 1)
        if training_data.pretrained_weights:  # a smaller training set gets fewer updates
            self.network.load_pretrained_weights(training_data.pretrained_weights)
            self.batches_per_epoch = max(2, round(self.BATCHES_PER_EPOCH * relative_size**0.5))
            self.peak_learning_rate = recipe.learning_rate * self.FINE_TUNING_RATE_FACTOR
            self.weight_decay = self.REFERENCE_WEIGHT_DECAY
        else:
            self.batches_per_epoch = self.BATCHES_PER_EPOCH
            self.peak_learning_rate = recipe.learning_rate
            self.weight_decay = min(self.REFERENCE_WEIGHT_DECAY / relative_size**0.7, 25.0)
        self.network.to(recipe.device)

    def count_batches(self, window_length: int) -> int:
        return self.batches_per_epoch

    def sample_batches(self, window_length: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield the indices of the windows and of their noise, and their market mask, each (member, window).

        No window spans two tickers.
        """
        if self.has_lstms:
            self.noise.copy_(self.noise.new_tensor(self.NOISE_STD * rng.standard_normal(self.noise.shape, np.float32)))
        cumulative_window_counts = np.cumsum(self.row_counts - window_length + 1)
        for _ in range(self.batches_per_epoch):
            samples = rng.integers(cumulative_window_counts[-1], size=(self.MEMBER_COUNT, self.recipe.batch))
            history_indices = np.searchsorted(cumulative_window_counts, samples, side="right")
            noise_indices = rng.integers(self.NOISE_ROW_COUNT - window_length + 1, size=samples.shape)
            has_market = rng.random(samples.shape) >= self.MARKET_DROPOUT_RATE
            yield samples + (window_length - 1) * history_indices, noise_indices, has_market

    def compute_loss(self, windows: SlidingWindows, *batch: "Tensor") -> "Tensor":
        (window_indices, noise_indices, has_market), length = batch, windows.length
        # The first eighth of a window only initialises the LSTMs' state.
        scored_step_count = 1 if self.recipe.loss_on == "last" else length - length // 8
        x = windows.gather("inputs", window_indices, length if self.has_lstms else scored_step_count)
        y = x[..., :0]  # like x, (member, window, step, column)
        if self.has_lstms:
            noise_windows = SlidingWindows.from_rows({"noise": self.noise}, length)
            y = self.network(noise_windows.gather("noise", noise_indices, length).add_(x), scored_step_count)
        market_features = windows.gather("market_features", window_indices, scored_step_count)
        head_inputs = y, x[:, :, -scored_step_count:], market_features.mul_(has_market[:, :, None, None])
        one_session_loss, long_horizon_loss = (
            self._compute_heads_loss(heads, stride, head_inputs, windows, window_indices)
            for heads, stride in ((slice(0, 1), 1), (slice(1, None), self.LONG_HORIZON_STRIDE))
        )
        return one_session_loss + self.LONG_HORIZON_LOSS_WEIGHT * long_horizon_loss

    def _compute_heads_loss(
        self, heads: slice, stride: int, head_inputs: "tuple[Tensor, ...]", windows: SlidingWindows,
        window_indices: "Tensor",
    ) -> "Tensor":  # fmt: skip
        """Return the sum of the mean losses of `heads`, on the scored steps at intervals of `stride`."""
        import torch

        def select_days(steps: "Tensor") -> "Tensor":
            return steps[:, :, ::stride].flatten(1, 2)

        weights, losses = self.network.state_dict(keep_vars=True), []
        head_outputs = apply_heads(weights, heads, self.head_scales, *map(select_days, head_inputs)).unbind(1)
        for horizon, outputs, W_reports in zip(
            self.architecture.head_horizons[heads], head_outputs, weights["W_reports"][:, heads].unbind(1), strict=True
        ):
            horizon_features, targets = (
                select_days(windows.gather(f"{name}_{horizon}", window_indices, head_inputs[0].shape[2])).mT
                for name in ("horizon_features", "targets")
            )
            outputs = outputs + W_reports.mT @ horizon_features
            quantiles = compute_quantiles(weights["shape"][horizon - 1], outputs, weights["loadings"], torch.exp)
            targets = targets.contiguous()[:, :, None]  # (member, field, 1, day)
            error = quantiles.unflatten(1, (len(FIELDS), -1)) - targets.nan_to_num()
            # The slope is 1 - level where the quantile exceeds the target, -level elsewhere, and 0 without a target.
            slope = error.detach().sign().add_(1 - 2 * self.levels[:, None]).mul_(targets.isfinite() / 2)
            losses.append(error.flatten() @ slope.flatten() / error.numel())
        return torch.stack(losses).sum()

    def compute_learning_rate(self, progress: float) -> float:
        return self.peak_learning_rate * min(progress / 0.25, (1 - progress) / 0.75 + 0.01)
