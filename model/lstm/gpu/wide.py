# mypy: ignore-errors
"""The kernel for layers whose W_y is spread over the registers of several programs. It uses the tensor cores.

A program owns WINDOWS windows and UNITS units. Going forward it publishes its part of y, and collects the whole.
Going backward it publishes its partial sum of every unit's dy, and collects and adds those of its own units. The order
of every sum is fixed, so no result depends on timing. The programs wait for each other, so the launch is cooperative.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from .exchange import collect, publish
from .plan import WINDOWS_PER_PROGRAM
from .time_loop import create_cell_layout, run_backward, run_forward

WINDOWS = gl.constexpr(WINDOWS_PER_PROGRAM)


@gluon.jit
def _round_to(values, DTYPE: gl.constexpr):
    """Round to bfloat16, or for float32 to TF32. The tensor cores would truncate, which biases every product."""
    if gl.float32 == DTYPE:
        return gl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", (values,), gl.float32, True, 1)
    else:
        return values.to(DTYPE)


@gluon.jit
def _send_y(channel, y, index):
    weights, slots, write_offsets, read_offsets = channel
    publish(slots, write_offsets, _round_to(y, weights.dtype).to(gl.float32), index, read_offsets.numel)


@gluon.jit
def _receive_z(channel, index):
    """Each warp multiplies one slice of y, so that no word is loaded twice. Return the sum over the warps."""
    weights, slots, write_offsets, read_offsets = channel
    WARPS: gl.constexpr = weights.shape[0]
    CELLS: gl.constexpr = write_offsets.numel
    LANES: gl.constexpr = 32 * WARPS // CELLS
    y = collect(slots, read_offsets, index, read_offsets.numel).to(weights.dtype)
    MMA: gl.constexpr = weights.type.layout.parent
    partial_sums = mma_v2(weights, y, gl.zeros((WARPS, weights.shape[1], WINDOWS), gl.float32, MMA), "tf32")
    partial_sums = (
        partial_sums.reshape(WARPS, CELLS // WINDOWS, 4, WINDOWS).permute(0, 1, 3, 2).reshape(WARPS, CELLS, 4)
    )
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1, 4], [LANES, 32 // LANES, 1], [1, WARPS, 1], [2, 0, 1])
    return gl.sum(gl.convert_layout(partial_sums, LAYOUT), 0)


@gluon.jit
def _send_dz(channel, dz, index):
    weights, slots, write_offsets, read_offsets = channel
    GATES: gl.constexpr = weights.shape[1]
    MMA: gl.constexpr = weights.type.layout.parent
    dz = _round_to(dz, weights.dtype).reshape(GATES // 4, WINDOWS, 4).permute(0, 2, 1).reshape(GATES, WINDOWS)
    dz = gl.convert_layout(dz, gl.DotOperandLayout(1, MMA, weights.type.layout.k_width))
    partial_sums = mma_v2(weights, dz, gl.zeros(write_offsets.shape, gl.float32, MMA), "tf32")
    publish(slots, write_offsets, partial_sums, index, read_offsets.shape[0] * write_offsets.numel)


@gluon.jit
def _receive_dy(channel, index):
    _, slots, write_offsets, read_offsets = channel
    return gl.sum(collect(slots, read_offsets, index, read_offsets.shape[0] * write_offsets.numel), 0)


@gluon.jit
def _create_offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, row_stride, LAYOUT: gl.constexpr):
    row, column = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT)), gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))
    return row[:, None].to(gl.int64) * row_stride + column[None, :]


@gluon.jit
def _create_3d_offsets(SHAPE: gl.constexpr, STRIDES: gl.constexpr, LAYOUT: gl.constexpr):
    matrix = gl.arange(0, SHAPE[0], gl.SliceLayout(1, gl.SliceLayout(2, LAYOUT)))[:, None, None]
    row = gl.arange(0, SHAPE[1], gl.SliceLayout(0, gl.SliceLayout(2, LAYOUT)))[None, :, None]
    column = gl.arange(0, SHAPE[2], gl.SliceLayout(0, gl.SliceLayout(1, LAYOUT)))[None, None, :]
    return matrix.to(gl.int64) * STRIDES[0] + row.to(gl.int64) * STRIDES[1] + column * STRIDES[2]


@gluon.jit(do_not_specialize=["first_step", "chunk_length", "step_count", "window_count"])
def wide_kernel(
    arrays, W_y, exchange, first_step, chunk_length, step_count, window_count,
    WIDTH: gl.constexpr, UNITS: gl.constexpr, WARPS: gl.constexpr, FORWARD: gl.constexpr, DTYPE: gl.constexpr,
):  # fmt: skip
    """Run one chunk of some units of one layer. WIDTH is a power of two.

    `exchange` is (layer, group of windows, slot, unit, window), and backward has the writing program after the slot.
    """
    PROGRAMS: gl.constexpr = WIDTH // UNITS
    CELL_COUNT: gl.constexpr = UNITS * WINDOWS
    CELLS: gl.constexpr = create_cell_layout(CELL_COUNT, WARPS)
    K_WIDTH: gl.constexpr = 1 if gl.float32 == DTYPE else 2
    program, layer = gl.program_id(0), gl.program_id(2)
    cell = gl.arange(0, CELL_COUNT, gl.SliceLayout(1, CELLS))
    W_y += layer * WIDTH * 4 * WIDTH + program * 4 * UNITS

    if FORWARD:
        SLICE: gl.constexpr = WIDTH // WARPS
        SLOT_SIZE: gl.constexpr = WIDTH * WINDOWS
        MMA: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [WARPS, 1, 1], [1, 16, 8])
        weight_offsets = _create_3d_offsets(
            (WARPS, 4 * UNITS, SLICE), (SLICE * 4 * WIDTH, 1, 4 * WIDTH), gl.DotOperandLayout(0, MMA, K_WIDTH)
        )
        write_offsets = program * CELL_COUNT + cell
        read_offsets = _create_3d_offsets(
            (WARPS, SLICE, WINDOWS), (SLICE * WINDOWS, WINDOWS, 1), gl.DotOperandLayout(1, MMA, K_WIDTH)
        )
    else:
        LANES: gl.constexpr = 32 * WARPS // CELL_COUNT
        SLOT_SIZE: gl.constexpr = PROGRAMS * WIDTH * WINDOWS
        MMA: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [WARPS, 1], [16, 8])
        SUMS: gl.constexpr = gl.BlockedLayout([1, 1], [LANES, 32 // LANES], [1, WARPS], [0, 1])
        weight_offsets = _create_offsets(WIDTH, 4 * UNITS, 4 * WIDTH, gl.DotOperandLayout(0, MMA, K_WIDTH))
        write_offsets = program * WIDTH * WINDOWS + _create_offsets(WIDTH, WINDOWS, WINDOWS, MMA)
        read_offsets = program * CELL_COUNT + _create_offsets(PROGRAMS, CELL_COUNT, WIDTH * WINDOWS, SUMS)
    weights = _round_to(gl.load(W_y + weight_offsets), DTYPE)

    sizes, group_count = (first_step, chunk_length, step_count, window_count), gl.cdiv(window_count, WINDOWS)
    for group in range(gl.program_id(1), group_count, gl.num_programs(1)):
        slots = exchange + (layer * group_count + group) * 2 * SLOT_SIZE
        channel = weights, slots, write_offsets, read_offsets
        window, unit = group * WINDOWS + cell % WINDOWS, program * UNITS + cell // WINDOWS
        if FORWARD:
            run_forward(arrays, sizes, window, unit, channel, _send_y, _receive_z, WIDTH, CELLS)
        else:
            run_backward(arrays, sizes, window, unit, channel, _send_dz, _receive_dy, WIDTH, CELLS)
