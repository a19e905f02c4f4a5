"""A stack of layers as a differentiable torch function. cuBLAS does the products that need no earlier step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from .plan import choose_plan, get_device_properties
from .wavefront import Wavefront


def _pack_weights(weights: Sequence[Tensor], padded_width: int) -> Tensor:
    """Return all `weights` as the rows of one matrix, padded with zeros, with each unit's four gates side by side."""
    (first_W_x, *upper_W_x), W_y, b = weights[0::3], weights[1::3], weights[2::3]
    width = len(W_y[0])
    zero_rows = first_W_x.new_zeros(padded_width - width, 4 * width)
    padded_rows = [rows for matrix in (*W_y, *upper_W_x) for rows in (matrix, zero_rows)]
    matrix = torch.cat([*padded_rows, *(bias[None] for bias in b), first_W_x])
    return pad(matrix.unflatten(1, (4, width)).mT, (0, 0, 0, padded_width - width)).flatten(1)


def _split_weights(packed: Tensor, layer_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return views of `packed`: every layer's W_y, the upper layers' W_x, every layer's b, and the first W_x."""
    width = packed.shape[1] // 4
    first_bias_row = (2 * layer_count - 1) * width
    matrices, b, first_W_x = packed.tensor_split([first_bias_row, first_bias_row + layer_count])
    W_y, upper_W_x = matrices.unflatten(0, (-1, width)).tensor_split([layer_count])
    return W_y, upper_W_x, b, first_W_x


def _sum_outer_products(inputs: Tensor, dz: Tensor, out: Tensor) -> None:
    """Write to `out` each layer's sum over steps and windows of `inputs` times `dz`: a weight matrix's gradient."""
    for layer_inputs, layer_dz, gradient in zip(inputs, dz, out, strict=True):
        torch.mm(layer_inputs.flatten(0, 1).T, layer_dz.flatten(0, 1), out=gradient)


class FusedLSTM(torch.autograd.Function):
    """`apply(wavefront, output_step_count, x, packed)`: the top layer's last `output_step_count` outputs.

    `x` is (step, window, input).
    """

    @staticmethod
    def forward(ctx: Any, wavefront: Wavefront, output_step_count: int, x: Tensor, packed: Tensor) -> Tensor:
        W_y, upper_W_x, b, first_W_x = _split_weights(packed, wavefront.layer_count)
        shape, width = (wavefront.layer_count, *x.shape[:2]), wavefront.plan.padded_width
        z, S, y = x.new_empty(*shape, 4 * width), x.new_empty(*shape, width), x.new_empty(*shape, width)
        torch.mm(x.flatten(0, 1), first_W_x, out=z[0].flatten(0, 1))
        wavefront.run_forward(z, S, y, b, upper_W_x, W_y)
        ctx.state = wavefront, x, packed, z, S, y
        return y[-1, -output_step_count:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.state is None:
            raise RuntimeError("The fused LSTM supports only one backward pass for each forward pass.")
        (wavefront, x, packed, z, S, y), ctx.state = ctx.state, None
        W_y, upper_W_x, _, first_W_x = _split_weights(packed, wavefront.layer_count)
        dy = torch.empty_like(y)
        dy[-1, : -len(d_outputs)] = 0
        dy[-1, -len(d_outputs) :] = d_outputs
        wavefront.run_backward(z, S, dy, upper_W_x, W_y)
        dz, d_packed = z, torch.empty_like(packed)
        dW_y, d_upper_W_x, db, d_first_W_x = _split_weights(d_packed, wavefront.layer_count)
        _sum_outer_products(y[:, :-1], dz[:, 1:], dW_y)
        _sum_outer_products(y[:-1], dz[1:], d_upper_W_x)
        _sum_outer_products(x[None], dz[:1], d_first_W_x[None])
        torch.sum(dz, (1, 2), out=db)
        return None, None, dz[0] @ first_W_x.T if ctx.needs_input_grad[2] else None, d_packed


def run_lstm(x: Tensor, weights: Sequence[Tensor], output_step_count: int, precision: str = "fp32") -> Tensor:
    """Return the top layer's last `output_step_count` outputs for `x` of (window, step, input), like the reference."""
    layer_count, width, (window_count, step_count, _) = len(weights) // 3, len(weights[1]), x.shape
    plan = choose_plan(layer_count, width, step_count, window_count, get_device_properties(x.device))
    wavefront = Wavefront(plan, precision, layer_count, step_count, window_count)
    packed = _pack_weights(weights, plan.padded_width)
    y = FusedLSTM.apply(wavefront, output_step_count, x.transpose(0, 1).contiguous(), packed)
    return y[..., :width].transpose(0, 1)
