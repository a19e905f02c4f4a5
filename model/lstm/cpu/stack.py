"""A stack of LSTM layers over NumPy arrays: shape validation, buffers, and the dispatch of the passes to threads."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from . import passes, threads
from .bfloat16 import OPERAND_DTYPES, Operand, pair_panels
from .products import HALF_TILE_HEIGHT, FloatArray, pack_matrix
from .simd import FLOATS_PER_CACHE_LINE, LANE_COUNT, PANEL_WIDTH, TILE_HEIGHT

BLOCK_ROW_COUNT = 128  # operand rows summed into a weight gradient at a time: a panel of them stays in the L1 cache
FLOPS_PER_PACKED_FLOAT = 40  # copying a float takes about as long as this many operations


def _compute_row_stride(width: int) -> int:
    """Return `width` padded to an odd number of cache lines, so that rows map to different cache sets."""
    return (-(-width // FLOATS_PER_CACHE_LINE) | 1) * FLOATS_PER_CACHE_LINE


def _allocate_aligned(*shape: int) -> FloatArray:
    """Return zeros of `shape` that start at a cache line boundary."""
    size = math.prod(shape)
    buffer = np.zeros(size + FLOATS_PER_CACHE_LINE, np.float32)
    offset = -buffer.ctypes.data % (4 * FLOATS_PER_CACHE_LINE) // 4
    return buffer[offset : offset + size].reshape(shape)


def infer_dimensions(
    x: FloatArray, weights: Sequence[FloatArray], output_step_count: int
) -> tuple[int, int, int, int, int]:
    """Return the layer count, width, window count, step count and input size.

    Raise ValueError if an argument is inconsistent with them, because the passes do no bounds checks.
    """
    if x.ndim != 3 or not x.size or not weights or len(weights) % 3 or not weights[1].size:
        raise ValueError(
            "Expected non-empty x of (window, step, input), and W_x, W_y and b for each layer, "
            f"got x of shape {x.shape} and weights of shapes {[weight.shape for weight in weights]}."
        )
    layer_count, width, (window_count, step_count, input_size) = len(weights) // 3, len(weights[1]), x.shape
    expected_shapes = [
        shape
        for layer_index in range(layer_count)
        for shape in ((width if layer_index else input_size, 4 * width), (width, 4 * width), (4 * width,))
    ]
    if (actual_shapes := [weight.shape for weight in weights]) != expected_shapes:
        raise ValueError(f"Expected weights of shapes {expected_shapes}, got {actual_shapes}.")
    if any(weight.dtype != np.float32 or not weight.flags.c_contiguous for weight in weights):
        raise ValueError("The weights must be C-contiguous float32 arrays.")
    if not 1 <= output_step_count <= step_count:
        raise ValueError(f"output_step_count must be between 1 and {step_count}, got {output_step_count}.")
    return layer_count, width, window_count, step_count, input_size


class LayerStack:
    """The buffers for one shape of network and batch, which are reused between training steps."""

    def __init__(
        self, layer_count: int, width: int, window_count: int, step_count: int, input_size: int, precision: str,
        is_training: bool,
    ) -> None:  # fmt: skip
        self.operand_dtype, self.is_paired = OPERAND_DTYPES[precision], precision == "bf16"
        self.layer_count, self.width, self.input_size = layer_count, width, input_size
        self.window_count, self.step_count = window_count, step_count
        self.flop_count = 2 * window_count * step_count * 4 * width * (input_size + width * (2 * layer_count - 1))
        max_fan_in, state_stride = max(width, input_size), _compute_row_stride(width)
        z_step_count, S_step_count = (step_count, step_count + 1) if is_training else (passes.BLOCK_STEP_COUNT, 2)
        self.x = _allocate_aligned(step_count, window_count, input_size)
        self.b = _allocate_aligned(layer_count, 4 * width)
        # W_x and W_y, packed in panels.
        self.W = _allocate_aligned(2, layer_count, -(-4 * width // PANEL_WIDTH), max_fan_in, PANEL_WIDTH)
        self.z = _allocate_aligned(layer_count, z_step_count, window_count, _compute_row_stride(4 * width))
        self.S = _allocate_aligned(layer_count, S_step_count, window_count, state_stride)
        self.y = _allocate_aligned(layer_count, step_count + 1, window_count, state_stride)
        self.scratch = self._allocate_scratch(passes.BLOCK_STEP_COUNT, window_count, max(2 * width, input_size))
        if is_training:
            self.W_transposed = _allocate_aligned(2, layer_count, -(-max_fan_in // PANEL_WIDTH), 4 * width, PANEL_WIDTH)
            self.dy = _allocate_aligned(step_count, window_count, _compute_row_stride(max_fan_in))
            self.dS = _allocate_aligned(window_count, state_stride)

    def load_weights(self, weights: Sequence[FloatArray]) -> None:
        self.b[:] = weights[2::3]
        self._pack_weights(self.W, weights, is_transposed=False)

    def run_forward(self, x: FloatArray, output_step_count: int) -> FloatArray:
        """Return the top layer's last `output_step_count` outputs, as (window, step, unit).

        `x` has at most `window_count` windows.
        """
        self.x[:, : len(x)] = x.swapaxes(0, 1)
        panels = self.W.view(self.operand_dtype)
        run_windows = partial(passes.run_forward, self.x, *panels, self.b, self.z, self.S, self.y, self.scratch)
        threads.run_in_parallel(run_windows, len(x), HALF_TILE_HEIGHT, self.flop_count)
        return self.y[-1, -output_step_count:, : len(x), : self.width].swapaxes(0, 1).copy()

    def run_backward(
        self, weights: Sequence[FloatArray], d_outputs: FloatArray, needs_input_gradient: bool
    ) -> list[FloatArray | None]:
        """Return the gradient of x (None unless `needs_input_gradient`), followed by those of `weights`.

        The pass overwrites z, so it can run only once after each forward pass.
        """
        first_output_step = self.step_count - d_outputs.shape[1]
        self.dy[first_output_step:, :, : self.width] = d_outputs.swapaxes(0, 1)
        self._pack_weights(self.W_transposed, weights, is_transposed=True)
        buffers = *self.W_transposed.view(self.operand_dtype), self.b, self.z, self.S, self.dy, self.dS, self.scratch
        run_windows = partial(passes.run_backward, *buffers, first_output_step, self.input_size * needs_input_gradient)
        threads.run_in_parallel(run_windows, self.window_count, HALF_TILE_HEIGHT, self.flop_count)

        gradients = [np.empty_like(weight) for weight in weights]

        def compute_gradient_columns(start_column: int, stop_column: int) -> None:
            column_count = max(stop_column - start_column, self.y.shape[3], self.input_size)
            scratch = self._allocate_scratch(2, BLOCK_ROW_COUNT, column_count)
            block = scratch, 2 * BLOCK_ROW_COUNT if self.is_paired else BLOCK_ROW_COUNT
            for layer_index in range(self.layer_count):
                inputs = self.y[layer_index - 1, 1:] if layer_index else self.x
                arrays = inputs, self.y[layer_index, :-1], self.z[layer_index]
                samples = (array.reshape(-1, array.shape[2]) for array in arrays)
                layer_gradients = gradients[3 * layer_index : 3 * layer_index + 3]
                passes.compute_weight_gradients(*samples, *layer_gradients, *block, start_column, stop_column)

        threads.run_in_parallel(compute_gradient_columns, 4 * self.width, LANE_COUNT, self.flop_count)
        dx = self.dy[:, :, : self.input_size].swapaxes(0, 1).copy() if needs_input_gradient else None
        return [dx, *gradients]

    def _allocate_scratch(self, matrix_count: int, row_count: int, column_count: int) -> Operand:
        """Return a buffer for operands that are rounded to bfloat16. In float32 it is unused, and empty."""
        row_stride = _compute_row_stride(column_count) if self.is_paired else 0
        return _allocate_aligned(matrix_count, row_count, row_stride).view(self.operand_dtype)

    def _pack_weights(self, panels: FloatArray, weights: Sequence[FloatArray], is_transposed: bool) -> None:
        def pack_panels(start_panel: int, stop_panel: int) -> None:
            for layer_index in range(self.layer_count):
                for matrix_panels, matrix in zip(panels[:, layer_index], weights[3 * layer_index :], strict=False):
                    pack_matrix(matrix_panels, matrix, is_transposed, start_panel, stop_panel)
                    if self.is_paired:
                        row_count = matrix.shape[is_transposed]
                        pair_panels(matrix_panels.view(self.operand_dtype), row_count, start_panel, stop_panel)

        threads.run_in_parallel(pack_panels, panels.shape[2], 1, FLOPS_PER_PACKED_FLOAT * panels.size)


def get_layer_weights(parameters: Mapping[str, FloatArray], prefix: str) -> list[FloatArray]:
    """Return W_x, W_y and b of each layer in order, for the LSTM that `parameters` stores under `prefix`."""
    layer_count = sum(name.startswith(f"{prefix}.W_y") for name in parameters)
    return [parameters[f"{prefix}.{name}{index}"] for index in range(layer_count) for name in ("W_x", "W_y", "b")]


def run_inference(x: FloatArray, weights: Sequence[FloatArray], output_step_count: int) -> FloatArray:
    """Return the top layer's last `output_step_count` outputs. Windows run in batches, so the buffers stay small."""
    layer_count, width, window_count, step_count, input_size = infer_dimensions(x, weights, output_step_count)
    batch_size = min(window_count, 3 * TILE_HEIGHT * threads.max_thread_count)
    stack = LayerStack(layer_count, width, batch_size, step_count, input_size, "fp32", is_training=False)
    stack.load_weights(weights)
    batches = (x[offset : offset + batch_size] for offset in range(0, window_count, batch_size))
    return np.concatenate([stack.run_forward(batch, output_step_count) for batch in batches])
