"""The kernel as a differentiable torch function."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import simd
from .stack import LayerStack, infer_dimensions

MAX_CACHED_SHAPE_COUNT = 2  # a full batch, and the smaller one that ends an epoch


def select_precision(requested_precision: str) -> str:
    """Return `requested_precision` if this processor has instructions for it, and else "fp32"."""
    return requested_precision if simd.HAS_BFLOAT16_INSTRUCTIONS else "fp32"


class BufferCache(dict[tuple[int, ...], LayerStack]):
    """Scratch buffers by shape, for one precision, which are reused between steps."""

    def __deepcopy__(self, memo: object) -> "BufferCache":
        """Return an empty cache. Copies of the buffers would lose their alignment."""
        return BufferCache()


class FusedLSTM(torch.autograd.Function):
    """`apply(cache, precision, output_step_count, x, *weights)` returns the top layer's last outputs.

    `x` is (window, step, input). A forward pass removes its buffers from `cache`, and its backward pass returns them.
    """

    @staticmethod
    def forward(
        ctx: Any, cache: BufferCache, precision: str, output_step_count: int, x: Tensor, *weights: Tensor
    ) -> Tensor:
        x_array, *weight_arrays = (tensor.detach().numpy() for tensor in (x, *weights))
        dimensions = infer_dimensions(x_array, weight_arrays, output_step_count)
        stack = cache.pop(dimensions, None) or LayerStack(*dimensions, precision, is_training=True)
        ctx.state = cache, dimensions, stack
        ctx.save_for_backward(*weights)
        stack.load_weights(weight_arrays)
        return torch.from_numpy(stack.run_forward(x_array, output_step_count))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.state is None:
            raise RuntimeError("The fused LSTM supports only one backward pass for each forward pass.")
        (cache, dimensions, stack), ctx.state = ctx.state, None
        weights = [weight.detach().numpy() for weight in ctx.saved_tensors]
        gradients = stack.run_backward(weights, d_outputs.numpy(), needs_input_gradient=ctx.needs_input_grad[3])
        cache[dimensions] = stack
        if len(cache) > MAX_CACHED_SHAPE_COUNT:
            del cache[next(iter(cache))]
        return None, None, None, *(None if gradient is None else torch.from_numpy(gradient) for gradient in gradients)
