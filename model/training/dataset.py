"""A network's training data, and its sliding windows. Windows are views, so only the current batch is copied."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class TrainingData:
    """Inputs and targets with a row for each history and day. They contain no day after the training period."""

    arrays: dict[str, np.ndarray]  # each (row, column) in float32, with the histories concatenated
    row_counts: np.ndarray  # of each history
    bar_count: int  # of all tickers
    constants: dict[str, np.ndarray]  # stored with the weights, and not trained
    pretrained_weights: dict[str, np.ndarray] | None = None


@dataclass(frozen=True)
class SlidingWindows:
    """All windows of one length, at stride 1. Window n starts at row n."""

    length: int
    views: "dict[str, Tensor]"  # (window, step, column), by the name of the array

    @classmethod
    def from_rows(cls, tensors: "dict[str, Tensor]", length: int) -> "SlidingWindows":
        return cls(length, {name: rows.unfold(0, length, 1).transpose(1, 2) for name, rows in tensors.items()})

    def gather(self, name: str, window_indices: "Tensor", step_count: int) -> "Tensor":
        """Return the last `step_count` steps of array `name`, as (*window_indices.shape, step, column)."""
        steps = self.views[name][:, -step_count:]
        return steps.index_select(0, window_indices.flatten()).unflatten(0, window_indices.shape)


def create_window_views(training_data: TrainingData, lengths: Iterable[int], device: str) -> list[SlidingWindows]:
    """Return the windows for each of `lengths`. All share one copy of `training_data` on a GPU, and none on a CPU."""
    import torch  # a served model imports this module, and may lack torch

    tensors = {name: torch.as_tensor(array, device=device) for name, array in training_data.arrays.items()}
    return [SlidingWindows.from_rows(tensors, length) for length in lengths]
