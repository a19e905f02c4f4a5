"""A comparison of the kernels with the reference cell, which each training runs on its own GPU."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...errors import UserError
from ..cell import run_reference_lstm
from .autograd import run_lstm
from .plan import MIN_CHUNK_LENGTH

MAX_STEP_COUNT = 2 * MIN_CHUNK_LENGTH  # enough for a wavefront; the reference is slow
MAX_WINDOW_COUNT = 20  # the reference takes three times the kernels' memory
TOLERANCE = 0.05  # TF32 moves a whole network's gradients by up to a hundredth


def compute_max_error(x: Tensor, weights: Sequence[Tensor], output_step_count: int, precision: str = "fp32") -> float:
    """Return the largest relative error of the outputs and of each weight's gradient, against float64."""
    results = []
    for lstm, dtype in ((partial(run_lstm, precision=precision), torch.float32), (run_reference_lstm, torch.float64)):
        leaves = [weight.detach().to(dtype).requires_grad_() for weight in weights]
        y = lstm(x.detach().to(dtype), leaves, output_step_count)
        dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
        results.append([y.detach(), *torch.autograd.grad(y, leaves, dy)])
    errors = [(actual - expected).norm() / (expected.norm() + 1e-12) for actual, expected in zip(*results, strict=True)]
    return torch.stack(errors).max().item()


def check_kernels(x: Tensor, weights: Sequence[Tensor], output_step_count: int, precision: str = "fp32") -> None:
    """Raise UserError if the kernels differ from the reference. Non-finite data passes, and shows in the loss."""
    error = compute_max_error(x, weights, output_step_count, precision)
    if error <= TOLERANCE or not run_reference_lstm(x, weights, output_step_count).isfinite().all():
        return
    raise UserError(
        f"On this GPU the kernel differs from the reference cell by {error:.1%}, so nothing more was trained. "
        "Use --device cpu, and please report the GPU and the versions of torch and Triton."
    )
