"""Networks of the paper's cell, with the paper's weight initialisation."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from .cpu.autograd import BufferCache, FusedLSTM, select_precision


def sample_glorot_uniform(fan_in: int, fan_out: int, generator: torch.Generator) -> Tensor:
    bound = math.sqrt(6 / (fan_in + fan_out))
    return torch.empty(fan_in, fan_out).uniform_(-bound, bound, generator=generator)


def sample_orthonormal(size: int, generator: torch.Generator) -> Tensor:
    U, _, _ = torch.linalg.svd(torch.randn(size, size, generator=generator, dtype=torch.float64))
    return U.float()


class LSTM(nn.Module):
    """A stack of layers, initialised gate by gate as in the paper. It runs the kernel for its input's device."""

    def __init__(
        self, input_size: int, hidden_size: int, layer_count: int, generator: torch.Generator, precision: str = "fp32"
    ) -> None:
        super().__init__()
        self.weights: list[nn.Parameter] = []
        self.buffer_cache = BufferCache()
        self.precision = precision
        self.checked_step_counts: set[int] = set()
        for layer_index in range(layer_count):
            fan_in = hidden_size if layer_index else input_size
            W_x = torch.cat([sample_glorot_uniform(fan_in, hidden_size, generator) for _ in "cifo"], dim=1)
            W_y = torch.cat([sample_orthonormal(hidden_size, generator) for _ in "cifo"], dim=1)
            b = torch.cat([torch.full((hidden_size,), float(gate == "f")) for gate in "cifo"])
            for name, weight in {"W_x": W_x, "W_y": W_y, "b": b}.items():
                self.weights.append(nn.Parameter(weight.contiguous()))
                self.register_parameter(f"{name}{layer_index}", self.weights[-1])

    def forward(self, x: Tensor, output_step_count: int) -> Tensor:
        """Return the top layer's last `output_step_count` outputs, for `x` of (window, step, input)."""
        if x.is_cpu:
            return FusedLSTM.apply(
                self.buffer_cache, select_precision(self.precision), output_step_count, x, *self.weights
            )
        from .gpu import autograd, self_check  # they need Triton

        sample = x[: self_check.MAX_WINDOW_COUNT, : self_check.MAX_STEP_COUNT]
        if sample.shape[1] not in self.checked_step_counts:
            self_check.check_kernels(sample, self.weights, output_step_count, self.precision)
            self.checked_step_counts.add(sample.shape[1])
        return autograd.run_lstm(x, self.weights, output_step_count, self.precision)


class DenseLSTM(nn.Module):
    """The paper's network: an LSTM followed by a dense layer."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        layer_count: int,
        output_size: int,
        generator: torch.Generator,
        precision: str = "fp32",
    ) -> None:
        super().__init__()
        self.lstm = LSTM(input_size, hidden_size, layer_count, generator, precision)
        self.W = nn.Parameter(sample_glorot_uniform(hidden_size, output_size, generator))
        self.b = nn.Parameter(torch.zeros(output_size))

    def forward(self, x: Tensor, output_step_count: int) -> Tensor:
        """Return (window, step, output) for the last `output_step_count` steps of `x`, (window, step, input)."""
        return self.lstm(x, output_step_count) @ self.W + self.b


class Ensemble(nn.Module):
    """Independent small LSTMs with zero-initialised dense heads, which read the inputs and further features too."""

    def __init__(
        self,
        member_count: int,
        input_size: int,
        hidden_size: int,
        layer_count: int,
        horizon_feature_count: int,
        market_feature_count: int,
        output_shape: tuple[int, int],
        seed: int,
        precision: str,
    ) -> None:
        """`output_shape` is the number of heads and the size of each. If `hidden_size` is 0, there are no LSTMs."""
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        head_count, head_size = output_shape
        lstm_count = member_count if hidden_size else 0
        self.members = nn.ModuleList(
            LSTM(input_size, hidden_size, layer_count, generator, precision) for _ in range(lstm_count)
        )
        self.W = nn.Parameter(torch.zeros(member_count, head_count, hidden_size + input_size, head_size))
        self.W_reports = nn.Parameter(torch.zeros(member_count, head_count, horizon_feature_count, head_size))
        self.W_market = nn.Parameter(torch.zeros(member_count, head_count, market_feature_count, head_size))
        self.b = nn.Parameter(torch.zeros(member_count, head_count, head_size))

    def load_pretrained_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy `weights` into the parameters. Trailing inputs that `weights` lacks get zero weights."""
        for name, weight in self.named_parameters():
            pretrained_weight = torch.tensor(weights[name])
            weight.data.zero_()[tuple(map(slice, pretrained_weight.shape))] = pretrained_weight

    def forward(self, x: Tensor, output_step_count: int) -> Tensor:
        """Return the LSTMs' last `output_step_count` outputs, without the heads.

        `x` is (member, window, step, input), and the result is (member, window, step, unit).
        """
        outputs = [member(member_x, output_step_count) for member, member_x in zip(self.members, x, strict=True)]
        return torch.stack(outputs)
