"""The training loop: stages of increasing window length, with early stopping and a resumable state."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..lstm.cpu.threads import share_threads
from .adam import Adam
from .dataset import SlidingWindows
from .objective import Objective
from .steps import EagerStep, create_step

Weights = dict[str, np.ndarray]
StepCallback = Callable[[], None]
LOSS_TOLERANCE = 1e-5  # the relative rounding difference of an epoch's loss between processors
MIN_BENCHMARK_SECONDS = 0.03


@dataclass(frozen=True)
class Epoch:
    """The field names are stored in checkpoints."""

    length: int  # the window length
    loss: float
    validation: float | None  # the validation loss
    seconds: float


@dataclass(frozen=True)
class EarlyStopping:
    patience: int  # epochs without improvement
    compute_validation_loss: Callable[[Weights], float]


@contextmanager
def use_one_torch_thread() -> Iterator[None]:
    """Limit torch to one thread. More would compete with the kernel's, and make results depend on their number."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


def _copy_to_numpy(weights: dict[str, Tensor]) -> Weights:
    return {name: weight.cpu().numpy().copy() for name, weight in weights.items()}


class Trainer:
    """The state of one training. It holds no training data, so `copy.deepcopy` gives a cheap, independent trainer."""

    def __init__(
        self, objective: Objective, schedule: list[int], seed: int, early_stopping: EarlyStopping | None
    ) -> None:
        """`schedule` is the window length of each epoch."""
        self.objective = objective
        self.schedule = schedule
        self.seed = seed
        self.early_stopping = early_stopping
        self.adam = Adam(objective.network, objective.weight_decay)
        self.history: list[Epoch] = []
        self._best_weights = {name: weight.clone() for name, weight in self._weights.items()} if early_stopping else {}
        batch_counts = {length: objective.count_batches(length) for length in dict.fromkeys(schedule)}
        self._batch_counts = [batch_counts[length] for length in schedule]

    @property
    def _weights(self) -> dict[str, Tensor]:
        return self.objective.network.state_dict()

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that, with `history`, determine the rest of the training. They are not copies."""
        groups = {"weights": self._weights, "adam": self.adam.get_state(), "best": self._best_weights}
        return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}

    def restore_state(self, state: dict[str, Tensor], history: list[Epoch]) -> None:
        """Continue from `state` and `history`. The network's buffers are constants, and keep their values."""
        buffer_names = {name for name, _ in self.objective.network.named_buffers()}
        for name, tensor in self.get_state().items():
            if name.partition("/")[2] not in buffer_names:
                tensor.copy_(state[name])
        self.history = list(history)

    def has_reproduced(self, history: list[Epoch]) -> bool:
        """Return whether the completed epochs cover every window length and match the first losses of `history`.

        The code that produced `history` then computes the same as this code, so its checkpoint is valid here.
        """
        actual, expected = ([(epoch.length, epoch.loss) for epoch in epochs] for epochs in (self.history, history))
        return (
            {epoch.length for epoch in self.history} == set(self.schedule)
            and len(actual) < len(expected)
            and np.allclose(actual, expected[: len(actual)], rtol=LOSS_TOLERANCE, atol=0)
        )

    def count_time_steps(self, epoch_count: int | None = None) -> int:
        """Return the LSTM time steps in the first `epoch_count` epochs, or in all. Duration is proportional to it."""
        return sum(map(math.prod, zip(self.schedule[:epoch_count], self._batch_counts, strict=False)))

    def run_stage(self, windows: SlidingWindows, on_step: StepCallback = lambda: None) -> Iterator[Epoch]:
        """Train the remaining epochs at the length of `windows`, and yield each. Call `on_step` after each batch."""
        with use_one_torch_thread(), share_threads(), closing(self._create_step(windows)) as step:
            while self._get_next_window_length() == windows.length:
                self.history.append(self._run_epoch(step, windows.length, on_step))
                if self._count_epochs_since_best() == 0:
                    for name, best_weight in self._best_weights.items():
                        best_weight.copy_(self._weights[name])
                yield self.history[-1]

    def get_weights(self) -> Weights:
        """Return a copy of the weights with the lowest validation loss, or without early stopping, the latest."""
        return _copy_to_numpy(self._best_weights or self._weights)

    def estimate_seconds(self, windows: SlidingWindows) -> float:
        """Return the schedule's duration, extrapolated from a few steps on `windows`. Discard the trainer after it."""
        durations: list[float] = []
        with use_one_torch_thread(), closing(self._create_step(windows)) as step:
            batch = next(self.objective.sample_batches(windows.length, np.random.default_rng(0)))
            while sum(durations[step.slow_step_count :]) < MIN_BENCHMARK_SECONDS:
                start_time = time.perf_counter()
                step(batch, 0.0).item()
                durations.append(time.perf_counter() - start_time)
        return min(durations) * self.count_time_steps() / windows.length

    def _create_step(self, windows: SlidingWindows) -> EagerStep:
        return create_step(partial(self.objective.compute_loss, windows), self.adam)

    def _get_next_window_length(self) -> int | None:
        """Return the next epoch's window length, or None after the last epoch or an early stop."""
        has_stopped = self.early_stopping and self._count_epochs_since_best() >= self.early_stopping.patience
        return None if has_stopped or len(self.history) >= len(self.schedule) else self.schedule[len(self.history)]

    def _run_epoch(self, step: EagerStep, window_length: int, on_step: StepCallback) -> Epoch:
        start_time, epoch_index = time.perf_counter(), len(self.history)
        completed_step_count, total_step_count = sum(self._batch_counts[:epoch_index]), sum(self._batch_counts)
        rng = np.random.default_rng([self.seed, epoch_index])  # seeded per epoch, so that resumption is exact
        losses = []
        for step_number, batch in enumerate(
            self.objective.sample_batches(window_length, rng), completed_step_count + 1
        ):
            losses.append(step(batch, self.objective.compute_learning_rate(step_number / total_step_count)))
            on_step()
        mean_loss = torch.stack(losses).double().mean().item()  # the epoch's only GPU synchronisation
        if not math.isfinite(mean_loss):
            raise UserError(
                f"The loss became {mean_loss} in epoch {epoch_index + 1}, at window length {window_length}. "
                "Look for invalid prices or volumes with `nextbar data --out`, or try another --seed."
            )
        validation_loss = None
        if self.early_stopping and window_length == self.schedule[-1]:
            validation_loss = self.early_stopping.compute_validation_loss(_copy_to_numpy(self._weights))
        return Epoch(window_length, mean_loss, validation_loss, time.perf_counter() - start_time)

    def _count_epochs_since_best(self) -> int:
        losses = [epoch.validation for epoch in self.history if epoch.validation is not None]
        return len(losses) - 1 - int(np.argmin(losses)) if losses else 0
