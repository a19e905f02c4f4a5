# mypy: disable-error-code="no-untyped-def"
"""The loops over time steps that the narrow and the wide kernel share.

A program owns some cells: pairs of a window and a unit. Its kernel supplies the recurrent product as two functions:
`send(channel, value, index)` passes on a step's y or dz, and `receive(channel, index)` returns its product with W_y.
`index` counts the steps that the pass has completed. The third grid axis is the layer, and each layer runs one chunk
of steps behind the layer below it.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .equations import step_backward, step_forward


@gluon.constexpr_function
def create_cell_layout(cell_count, warp_count):
    """Return the layout of a (cell, gate) tensor. Adjacent lanes share a cell if there are more threads than cells."""
    lanes_per_cell = 32 * warp_count // cell_count
    return gl.BlockedLayout([1, 4], [32 // lanes_per_cell, lanes_per_cell], [warp_count, 1], [1, 0])


@gluon.jit
def _split_gates(z, LAYOUT: gl.constexpr):
    c_and_f, i_and_o = gl.split(z.reshape(z.shape[0], 2, 2))
    z_c, z_f = gl.split(c_and_f)
    z_i, z_o = gl.split(i_and_o)
    return [gl.convert_layout(gate, gl.SliceLayout(1, LAYOUT)) for gate in (z_c, z_i, z_f, z_o)]


@gluon.jit
def _join_gates(z, LAYOUT: gl.constexpr):
    z_c, z_i, z_f, z_o = z
    return gl.convert_layout(gl.join(gl.join(z_c, z_f), gl.join(z_i, z_o)).reshape(z_c.shape[0], 4), LAYOUT)


@gluon.jit
def run_forward(
    arrays, sizes, window, unit, channel, send: gl.constexpr, receive: gl.constexpr,
    WIDTH: gl.constexpr, LAYOUT: gl.constexpr,
):  # fmt: skip
    """Run one chunk. z holds the input products, and is overwritten with the whole pre-activations."""
    z, S, y, b = arrays
    first_step, chunk_length, step_count, window_count = sizes
    layer, stride = gl.program_id(2), window_count * WIDTH
    first_step -= layer * chunk_length
    cell, mask = window * WIDTH + unit, (window < window_count) & (unit < WIDTH)
    gate = gl.arange(0, 4, gl.SliceLayout(0, LAYOUT))[None, :]
    start = (layer * step_count + first_step).to(gl.int64) * stride
    z, S, y = z + 4 * start + (4 * cell[:, None] + gate), S + start + cell, y + start + cell

    bias = gl.load(b + 4 * (layer * WIDTH + unit[:, None]) + gate, mask[:, None], 0.0)
    S_t = gl.load(S - stride, mask & (first_step > 0), 0.0)
    send(channel, gl.load(y - stride, mask & (first_step > 0), 0.0), first_step)
    z_next = gl.load(z, mask[:, None], 0.0)
    for t in range(first_step, first_step + chunk_length):
        z_t = z_next + bias
        z_next = gl.load(z + 4 * stride, mask[:, None] & (t + 1 < first_step + chunk_length), 0.0)
        z_t += gl.convert_layout(receive(channel, t), LAYOUT)
        S_t, y_t = step_forward(_split_gates(z_t, LAYOUT), S_t)
        send(channel, y_t, t + 1)
        gl.store(z, z_t, mask[:, None])
        gl.store(S, S_t, mask)
        gl.store(y, y_t, mask)
        z, S, y = z + 4 * stride, S + stride, y + stride


@gluon.jit
def run_backward(
    arrays, sizes, window, unit, channel, send: gl.constexpr, receive: gl.constexpr,
    WIDTH: gl.constexpr, LAYOUT: gl.constexpr,
):  # fmt: skip
    """Run one chunk in reverse. z is overwritten with its gradient, and dS carries that of S to the next chunk."""
    z, S, dy, dS = arrays
    first_step, chunk_length, step_count, window_count = sizes
    layer, stride = gl.program_id(2), window_count * WIDTH
    last_step = first_step - layer * chunk_length + chunk_length - 1
    first_index = step_count - 1 - last_step
    cell, mask = window * WIDTH + unit, (window < window_count) & (unit < WIDTH)
    gate = gl.arange(0, 4, gl.SliceLayout(0, LAYOUT))[None, :]
    start = (layer * step_count + last_step).to(gl.int64) * stride
    z, S, dy = z + 4 * start + (4 * cell[:, None] + gate), S + start + cell, dy + start + cell
    dS += layer * stride + cell

    dS_t = gl.load(dS, mask & (first_index > 0), 0.0)
    send(channel, gl.load(z + 4 * stride, mask[:, None] & (first_index > 0), 0.0), first_index)
    z_next, dy_next, S_t = gl.load(z, mask[:, None], 0.0), gl.load(dy, mask, 0.0), gl.load(S, mask, 0.0)
    S_next = gl.load(S - stride, mask & (last_step > 0), 0.0)
    for index in range(first_index, first_index + chunk_length):
        has_next = index + 1 < first_index + chunk_length
        z_t, dy_t, S_previous = z_next, dy_next, S_next
        z_next = gl.load(z - 4 * stride, mask[:, None] & has_next, 0.0)
        dy_next = gl.load(dy - stride, mask & has_next, 0.0)
        S_next = gl.load(S - 2 * stride, mask & (index + 2 < step_count), 0.0)
        dy_t += gl.convert_layout(receive(channel, index), gl.SliceLayout(1, LAYOUT))
        dz_gates, dS_t = step_backward(_split_gates(z_t, LAYOUT), S_previous, S_t, dy_t, dS_t)
        dz = _join_gates(dz_gates, LAYOUT)
        send(channel, dz, index + 1)
        gl.store(z, dz, mask[:, None])
        S_t = S_previous
        z, S, dy = z - 4 * stride, S - stride, dy - stride
    gl.store(dS, dS_t, mask)
