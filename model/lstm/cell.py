"""The reference implementation of the paper's cell. It is slow, and the tests compare every kernel with it."""

from collections.abc import Sequence

import torch
from torch import Tensor


def sigma(x: Tensor) -> Tensor:
    """Return the paper's hard sigmoid of `x`. torch.nn.Hardsigmoid has a slope of 1/6, not 0.2."""
    return torch.clamp(0.2 * x + 0.5, 0, 1)


def run_reference_layer(x: Tensor, W_x: Tensor, W_y: Tensor, b: Tensor) -> Tensor:
    """Return (window, step, unit) for `x` of (window, step, input), by the paper's six equations from a zero state."""
    W_cx, W_ix, W_fx, W_ox = W_x.chunk(4, dim=1)
    W_cy, W_iy, W_fy, W_oy = W_y.chunk(4, dim=1)
    b_c, b_i, b_f, b_o = b.chunk(4)
    y = S = x.new_zeros(len(x), len(W_y))
    outputs = []
    for x_t in x.unbind(dim=1):
        c = torch.tanh(x_t @ W_cx + y @ W_cy + b_c)
        i = sigma(x_t @ W_ix + y @ W_iy + b_i)
        f = sigma(x_t @ W_fx + y @ W_fy + b_f)
        o = sigma(x_t @ W_ox + y @ W_oy + b_o)
        S = i * c + f * S
        y = o * torch.tanh(S)
        outputs.append(y)
    return torch.stack(outputs, dim=1)


def run_reference_lstm(x: Tensor, weights: Sequence[Tensor], output_step_count: int) -> Tensor:
    """Return the top layer's last `output_step_count` outputs. `weights` is W_x, W_y and b of each layer in order."""
    for offset in range(0, len(weights), 3):
        x = run_reference_layer(x, *weights[offset : offset + 3])
    return x[:, -output_step_count:]
