# mypy: disable-error-code="no-untyped-def"
"""The path for a layer that fits neither kernel: a cuBLAS product and a kernel for the gates at each step."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .equations import step_backward, step_forward

BLOCK_SIZE = 128  # cells of a program, counted across all windows


@triton.jit
def _load_gates(z, cell, mask):
    return [tl.load(z + 4 * cell + gate, mask) for gate in (0, 1, 2, 3)]


@triton.jit(do_not_specialize=["cell_count"])
def forward_kernel(z, S_previous, S, y, cell_count, BLOCK_SIZE: tl.constexpr):
    cell = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = cell < cell_count
    S_t, y_t = step_forward(_load_gates(z, cell, mask), tl.load(S_previous + cell, mask))
    tl.store(S + cell, S_t, mask)
    tl.store(y + cell, y_t, mask)


@triton.jit(do_not_specialize=["cell_count"])
def backward_kernel(z, S_previous, S, dy, dS, cell_count, BLOCK_SIZE: tl.constexpr):
    cell = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = cell < cell_count
    S_previous_t, S_t, dy_t, dS_t = [tl.load(array + cell, mask) for array in (S_previous, S, dy, dS)]
    dz, dS_t = step_backward(_load_gates(z, cell, mask), S_previous_t, S_t, dy_t, dS_t)
    for gate in tl.static_range(4):
        tl.store(z + 4 * cell + gate, dz[gate], mask)
    tl.store(dS + cell, dS_t, mask)


def _launch(kernel: triton.JITFunction, *arrays: Tensor) -> None:
    cell_count = arrays[-1].numel()
    kernel[(triton.cdiv(cell_count, BLOCK_SIZE),)](*arrays, cell_count, BLOCK_SIZE, enable_fp_fusion=True)


def run_forward(z: Tensor, S: Tensor, y: Tensor, b: Tensor, W_y: Tensor) -> None:
    """Run every step of one layer."""
    z += b
    for t in range(len(z)):
        if t:
            z[t].addmm_(y[t - 1], W_y)
        _launch(forward_kernel, z[t], S[t - 1] if t else torch.zeros_like(S[t]), S[t], y[t])


def run_backward(z: Tensor, S: Tensor, dy: Tensor, dS: Tensor, W_y: Tensor) -> None:
    """Run every step of one layer in reverse. `z` is overwritten with its gradient."""
    dS.zero_()
    for t in reversed(range(len(z))):
        _launch(backward_kernel, z[t], S[t - 1] if t else torch.zeros_like(S[t]), S[t], dy[t], dS)
        if t:
            dy[t - 1].addmm_(z[t], W_y.T)
