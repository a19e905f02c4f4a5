# mypy: ignore-errors
"""The kernel for layers whose W_y fits the registers of one program. It computes in float32.

A program owns one window and every unit. The vector that a step passes on goes through shared memory.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from .time_loop import create_cell_layout, run_backward, run_forward

ELEMENTS_PER_LANE = gl.constexpr(2)  # of the vector, in one load from shared memory


@gluon.jit
def _send(channel, value, index):
    vector, _ = channel
    vector.store(value.reshape(vector.shape))


@gluon.jit
def _multiply(channel, index):
    """Return the product of the weight tiles, each (output, a few inputs), with the vector."""
    vector, tiles = channel
    LAYOUT: gl.constexpr = tiles[0].type.layout
    TILE_LENGTH: gl.constexpr = tiles[0].shape[1]
    product = gl.zeros(tiles[0].shape, gl.float32, LAYOUT)
    for n in gl.static_range(len(tiles)):
        product += tiles[n] * vector.slice(n * TILE_LENGTH, TILE_LENGTH).load(gl.SliceLayout(0, LAYOUT))[None, :]
    return gl.sum(product, 1)


@gluon.jit
def _multiply_by_gate(channel, index):
    product = _multiply(channel, index)
    return product.reshape(product.shape[0] // 4, 4)


@gluon.jit(do_not_specialize=["first_step", "chunk_length", "step_count", "window_count"])
def narrow_kernel(
    arrays, W_y, first_step, chunk_length, step_count, window_count,
    WIDTH: gl.constexpr, UNITS: gl.constexpr, WARPS: gl.constexpr, FORWARD: gl.constexpr,
):  # fmt: skip
    """Run one chunk of one window and layer. UNITS is WIDTH rounded up to a power of two."""
    # The product has OUTPUTS rows. A thread accumulates four of them, and LANES threads split their inputs.
    OUTPUTS: gl.constexpr = 4 * UNITS if FORWARD else UNITS
    INPUTS: gl.constexpr = UNITS if FORWARD else 4 * UNITS
    LANES: gl.constexpr = 4 * 32 * WARPS // OUTPUTS
    TILE_LENGTH: gl.constexpr = LANES * ELEMENTS_PER_LANE
    TILE: gl.constexpr = gl.BlockedLayout([4, ELEMENTS_PER_LANE], [32 // LANES, LANES], [WARPS, 1], [1, 0])
    CELLS: gl.constexpr = create_cell_layout(UNITS, WARPS)

    row = gl.arange(0, OUTPUTS, gl.SliceLayout(1, TILE))[:, None]
    column = gl.arange(0, TILE_LENGTH, gl.SliceLayout(0, TILE))[None, :]
    row_stride: gl.constexpr = 1 if FORWARD else 4 * WIDTH
    column_stride: gl.constexpr = 4 * WIDTH if FORWARD else 1
    W_y += gl.program_id(2) * WIDTH * 4 * WIDTH + row * row_stride + column * column_stride
    tiles = ()
    for offset in gl.static_range(0, WIDTH * INPUTS // UNITS, TILE_LENGTH):
        tiles += (gl.load(W_y + offset * column_stride, row < WIDTH * OUTPUTS // UNITS, 0.0),)
    vector = gl.allocate_shared_memory(gl.float32, [INPUTS], gl.SwizzledSharedLayout(1, 1, 1, [0]))

    sizes = first_step, chunk_length, step_count, window_count
    window, unit = gl.program_id(1), gl.arange(0, UNITS, gl.SliceLayout(1, CELLS))
    if FORWARD:
        run_forward(arrays, sizes, window, unit, (vector, tiles), _send, _multiply_by_gate, WIDTH, CELLS)
    else:
        run_backward(arrays, sizes, window, unit, (vector, tiles), _send, _multiply, WIDTH, CELLS)
