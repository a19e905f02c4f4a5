"""The cell's equations and their derivatives, in the paper's symbols.

Arrays are (layer, step, window, unit). z holds the pre-activations of the four gates, concatenated in the order c, i,
f, o. y and S have one step more than z: index 0 is the zero initial state, and index t + 1 the state after step t.
Windows are independent, so each thread runs its own range of windows through every layer and step.
The dtype of the packed weights and of `scratch` selects the precision of the products.
"""

from typing import Any

from .bfloat16 import Operand, count_words, pair_rows
from .products import FloatArray, multiply_packed, multiply_transposed
from .simd import (
    LANE_COUNT,
    clamp_max,
    clamp_min,
    compile_entry_point,
    compile_internal,
    exceeds_magnitude,
    load_vector,
    prefetch_line,
    store_vector,
)

BLOCK_STEP_COUNT = 16  # steps whose input products are computed together, so that W_x is read once for all of them
FLUSH_THRESHOLD = 1e-24  # a smaller gradient becomes 0 before it turns denormal, which is slow on Intel processors


@compile_internal
def sigma(x: Any) -> Any:
    return clamp_max(clamp_min(0.2 * x + 0.5, 0.0), 1.0)


@compile_internal
def differentiate_sigma(x: Any) -> Any:
    return 0.2 - 0.2 * exceeds_magnitude(x, 2.5)


@compile_internal
def tanh(x: Any) -> Any:
    """Return a minimax rational approximation, exact to float32 rounding. The C library's tanh takes no vectors."""
    x = clamp_max(clamp_min(x, -8.5), 8.5)
    x2 = x * x
    numerator = (((1.433303427e-8 * x2 + 2.129939152e-5) * x2 + 3.537078985e-3) * x2 + 0.1341585983) * x2 + 1.0
    denominator = (((8.171892294e-7 * x2 + 3.353773091e-4) * x2 + 2.603449273e-2) * x2 + 0.4674918607) * x2 + 1.0
    return x * numerator / denominator


@compile_internal
def load_preactivations(z: FloatArray, b: FloatArray, row: int, unit: int) -> tuple[Any, Any, Any, Any]:
    """Return z + b of the gates c, i, f and o, for the vector of units that starts at `unit`."""
    width = b.shape[0] // 4
    remaining_count = width - unit
    c, i, f, o = unit, width + unit, 2 * width + unit, 3 * width + unit
    return (
        load_vector(z, (row, c), remaining_count) + load_vector(b, (c,), remaining_count),
        load_vector(z, (row, i), remaining_count) + load_vector(b, (i,), remaining_count),
        load_vector(z, (row, f), remaining_count) + load_vector(b, (f,), remaining_count),
        load_vector(z, (row, o), remaining_count) + load_vector(b, (o,), remaining_count),
    )


@compile_internal
def prefetch_units(z: FloatArray, S: FloatArray, row: int, unit: int) -> None:
    """Prefetch from a later step's `z` and `S` while the gates are computed. A window does not fit in the cache."""
    width = z.shape[1] // 4
    for gate in range(4):
        prefetch_line(z, (row, gate * width + unit))
    prefetch_line(S, (row, unit))


@compile_internal
def run_forward_step(
    z: FloatArray, b: FloatArray, S_previous: FloatArray, S: FloatArray, y: FloatArray,
    prefetch_arrays: tuple[FloatArray, FloatArray],
) -> None:  # fmt: skip
    for row in range(len(z)):
        for unit in range(0, b.shape[0] // 4, LANE_COUNT):
            z_c, z_i, z_f, z_o = load_preactivations(z, b, row, unit)
            prefetch_units(*prefetch_arrays, row, unit)
            state = sigma(z_i) * tanh(z_c) + sigma(z_f) * load_vector(S_previous, (row, unit), LANE_COUNT)
            store_vector(S, (row, unit), LANE_COUNT, state)
            store_vector(y, (row, unit), LANE_COUNT, sigma(z_o) * tanh(state))


@compile_internal
def flush_to_zero(gradient: Any) -> Any:
    return gradient * exceeds_magnitude(gradient, FLUSH_THRESHOLD)


@compile_internal
def run_backward_step(
    z: FloatArray, b: FloatArray, S_previous: FloatArray, S: FloatArray, dy: FloatArray, dS: FloatArray,
    prefetch_arrays: tuple[FloatArray, FloatArray],
) -> None:  # fmt: skip
    """Overwrite `z` with its gradient, and propagate `dS` one step back. Gates cost less to recompute than to store."""
    width = b.shape[0] // 4
    for row in range(len(z)):
        for unit in range(0, width, LANE_COUNT):
            remaining_count = width - unit
            z_c, z_i, z_f, z_o = load_preactivations(z, b, row, unit)
            prefetch_units(*prefetch_arrays, row, unit)
            c, phi = tanh(z_c), tanh(load_vector(S, (row, unit), LANE_COUNT))
            d_y = flush_to_zero(load_vector(dy, (row, unit), remaining_count))
            d_S = flush_to_zero(load_vector(dS, (row, unit), LANE_COUNT) + d_y * sigma(z_o) * (1.0 - phi * phi))
            store_vector(z, (row, unit), remaining_count, d_S * sigma(z_i) * (1.0 - c * c))
            store_vector(z, (row, width + unit), remaining_count, d_S * c * differentiate_sigma(z_i))
            d_f = d_S * load_vector(S_previous, (row, unit), LANE_COUNT)
            store_vector(z, (row, 2 * width + unit), remaining_count, d_f * differentiate_sigma(z_f))
            store_vector(z, (row, 3 * width + unit), remaining_count, d_y * phi * differentiate_sigma(z_o))
            store_vector(dS, (row, unit), LANE_COUNT, d_S * sigma(z_f))


@compile_entry_point
def run_forward(
    x: FloatArray, W_x: Operand, W_y: Operand, b: FloatArray, z: FloatArray, S: FloatArray, y: FloatArray,
    scratch: Operand, start_window: int, stop_window: int,
) -> None:  # fmt: skip
    """Fill `z`, `S` and `y`. For inference, `z` and `S` may be ring buffers of BLOCK_STEP_COUNT and 2 steps."""
    width, rows = b.shape[1] // 4, slice(start_window, stop_window)
    pairs = scratch[:, rows]
    for layer in range(len(b)):
        inputs = x[:, rows] if layer == 0 else y[layer - 1, 1:, rows, :width]
        zs, Ss, ys = z[layer, :, rows, : 4 * width], S[layer, :, rows], y[layer, :, rows]
        Ss[0], ys[0] = 0, 0
        for t in range(len(x)):
            z_index = t % len(zs)
            if t % BLOCK_STEP_COUNT == 0:
                input_block = inputs[t : t + BLOCK_STEP_COUNT]
                multiply_packed(zs[z_index : z_index + len(input_block)], input_block, W_x[layer], pairs, False)
            if t > 0:
                multiply_packed(zs[z_index : z_index + 1], ys[t : t + 1, :, :width], W_y[layer], pairs, True)
            prefetch_arrays = zs[(t + BLOCK_STEP_COUNT) % len(zs)], Ss[(t + 2) % len(Ss)]
            run_forward_step(zs[z_index], b[layer], Ss[t % len(Ss)], Ss[(t + 1) % len(Ss)], ys[t + 1], prefetch_arrays)


@compile_entry_point
def run_backward(
    W_x: Operand, W_y: Operand, b: FloatArray, z: FloatArray, S: FloatArray, dy: FloatArray, dS: FloatArray,
    scratch: Operand, first_output_step: int, dx_column_count: int, start_window: int, stop_window: int,
) -> None:  # fmt: skip
    """Overwrite `z` with its gradient, given that of the top layer's outputs in `dy[first_output_step:]`.

    `W_x` and `W_y` are transposed. Each layer writes the gradient of its input to `dy`, for the layer below. The bottom
    layer writes `dx_column_count` columns.
    """
    width, rows = b.shape[1] // 4, slice(start_window, stop_window)
    dys, dSs, pairs = dy[:, rows], dS[rows], scratch[:, rows]
    for layer in range(len(b) - 1, -1, -1):
        zs, Ss = z[layer, :, rows, : 4 * width], S[layer, :, rows]
        dSs[:] = 0
        for t in range(len(zs) - 1, -1, -1):
            prefetch_arrays = zs[t - 1], Ss[t - 1]
            run_backward_step(zs[t], b[layer], Ss[t], Ss[t + 1], dys[t], dSs, prefetch_arrays)
            if t > 0:
                has_gradient = layer < len(b) - 1 or t - 1 >= first_output_step
                multiply_packed(dys[t - 1 : t, :, :width], zs[t : t + 1], W_y[layer], pairs, has_gradient)
            if t % BLOCK_STEP_COUNT == 0:
                d_inputs = dys[t : t + BLOCK_STEP_COUNT, :, : width if layer else dx_column_count]
                multiply_packed(d_inputs, zs[t : t + BLOCK_STEP_COUNT], W_x[layer], pairs, False)


@compile_entry_point
def compute_weight_gradients(
    x: FloatArray, y: FloatArray, dz: FloatArray, dW_x: FloatArray, dW_y: FloatArray, db: FloatArray,
    scratch: Operand, block_sample_count: int, start_column: int, stop_column: int,
) -> None:  # fmt: skip
    """Write columns `start_column:stop_column` of one layer's `dW_x`, `dW_y` and `db`.

    The layer's inputs `x`, its previous outputs `y` and `dz` are each (sample, unit). They are summed in blocks of
    `block_sample_count` samples. `scratch` is (2, pair of samples, unit), and must not be shared between threads.
    """
    db[start_column:stop_column] = 0
    columns, padded_stop_column = slice(start_column, stop_column), -(-stop_column // LANE_COUNT) * LANE_COUNT
    for start_row in range(0, len(dz), block_sample_count):
        rows = slice(start_row, start_row + block_sample_count)
        dz_block = dz[rows]
        for row in range(len(dz_block)):
            for j in range(start_column, stop_column, LANE_COUNT):
                total = load_vector(db, (j,), stop_column - j) + load_vector(dz_block, (row, j), LANE_COUNT)
                store_vector(db, (j,), stop_column - j, total)
        word_count = count_words(scratch, len(dz_block))
        dz_operand = pair_rows(scratch[0], dz_block[:, start_column:padded_stop_column])[:word_count]
        multiply_transposed(dW_y[:, columns], pair_rows(scratch[1], y[rows]), dz_operand, start_row > 0)
        multiply_transposed(dW_x[:, columns], pair_rows(scratch[1], x[rows]), dz_operand, start_row > 0)
