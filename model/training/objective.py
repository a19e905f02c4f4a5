"""The interface between a recipe and the training loop."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from .dataset import SlidingWindows

if TYPE_CHECKING:
    from torch import Tensor, nn

Batch = tuple[np.ndarray, ...]


class Objective(Protocol):
    """A network with its batch sampling, its loss and the optimiser's settings."""

    @property
    def network(self) -> "nn.Module": ...

    @property
    def weight_decay(self) -> float: ...

    def count_batches(self, window_length: int) -> int:
        """Return the number of batches in an epoch at `window_length`."""

    def sample_batches(self, window_length: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield an epoch's batches: the window indices, followed by any other random indices."""

    def compute_loss(self, windows: SlidingWindows, *batch: "Tensor") -> "Tensor": ...

    def compute_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`, the fraction of all steps that is complete."""
