"""Matrix products, computed by register tiles over panels of PANEL_WIDTH columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bfloat16 import Operand, count_words, pair_columns
from .simd import (
    LANE_COUNT,
    PANEL_WIDTH,
    TILE_HEIGHT,
    compile_entry_point,
    compile_internal,
    create_tile_product,
    load_vector,
    store_vector,
)

FloatArray = NDArray[np.float32]
HALF_TILE_HEIGHT = TILE_HEIGHT // 2
NARROW_TILE_HEIGHT = 10  # for a tile one vector wide: with fewer accumulators, each addition stalls on the previous one


def _create_panel_product(vector_count: int, is_transposed: bool) -> Any:
    """Return a compiled function for c = a @ b, with any number of rows and up to `vector_count` vectors of columns."""
    max_height = NARROW_TILE_HEIGHT if vector_count == 1 else TILE_HEIGHT
    multiply_tall_tile, multiply_full_tile, multiply_half_tile, multiply_row = (
        create_tile_product(height, vector_count, is_transposed)
        for height in (max_height, TILE_HEIGHT, HALF_TILE_HEIGHT, 1)
    )

    def multiply_panel(c: FloatArray, a: Operand, b: Operand, should_accumulate: bool) -> None:
        row = 0
        while max_height > TILE_HEIGHT and row + max_height <= len(c):
            multiply_tall_tile(c, a, b, row, should_accumulate)
            row += max_height
        while row + TILE_HEIGHT <= len(c):
            multiply_full_tile(c, a, b, row, should_accumulate)
            row += TILE_HEIGHT
        while row + HALF_TILE_HEIGHT <= len(c):
            multiply_half_tile(c, a, b, row, should_accumulate)
            row += HALF_TILE_HEIGHT
        while row < len(c):
            multiply_row(c, a, b, row, should_accumulate)
            row += 1

    # Cached machine code is linked by name, so each variant needs a unique name.
    multiply_panel.__qualname__ = f"multiply_panel_{vector_count}_{is_transposed}"
    return compile_internal(multiply_panel)


_multiply_wide_panel = _create_panel_product(2, is_transposed=False)
_multiply_narrow_panel = _create_panel_product(1, is_transposed=False)
_multiply_wide_panel_transposed = _create_panel_product(2, is_transposed=True)
_multiply_narrow_panel_transposed = _create_panel_product(1, is_transposed=True)


@compile_entry_point
def pack_matrix(panels: FloatArray, matrix: FloatArray, is_transposed: bool, start_panel: int, stop_panel: int) -> None:
    """Copy `matrix`, or its transpose, into `panels[start_panel:stop_panel]`.

    `panels` is (panel, k, PANEL_WIDTH), which is the order in which a tile reads it.
    """
    if is_transposed:
        for panel in range(start_panel, stop_panel):
            rows = matrix[panel * PANEL_WIDTH : (panel + 1) * PANEL_WIDTH]
            for k in range(matrix.shape[1]):
                for j in range(len(rows)):
                    panels[panel, k, j] = rows[j, k]
    else:
        for k in range(len(matrix)):
            for j in range(start_panel * PANEL_WIDTH, min(stop_panel * PANEL_WIDTH, matrix.shape[1]), LANE_COUNT):
                vector = load_vector(matrix, (k, j), matrix.shape[1] - j)
                store_vector(panels, (j // PANEL_WIDTH, k, j % PANEL_WIDTH), LANE_COUNT, vector)


@compile_internal
def multiply_packed(c: FloatArray, a: FloatArray, panels: Operand, scratch: Operand, should_accumulate: bool) -> None:
    """Compute c[t] = a[t] @ the matrix in `panels` for each step t, or += if `should_accumulate`.

    Each panel is used for all steps while it is in the cache. In bfloat16, `scratch` receives the rounded `a`.
    """
    if c.shape[2] == 0:
        return
    operand = pair_columns(scratch, a)
    for column in range(0, c.shape[2], PANEL_WIDTH):
        b = panels[column // PANEL_WIDTH, : count_words(panels, a.shape[2])]
        for t in range(len(c)):
            c_panel = c[t, :, column : column + PANEL_WIDTH]
            if c_panel.shape[1] > LANE_COUNT:
                _multiply_wide_panel(c_panel, operand[t], b, should_accumulate)
            else:
                _multiply_narrow_panel(c_panel, operand[t], b, should_accumulate)


@compile_internal
def multiply_transposed(c: FloatArray, a: Operand, b: Operand, should_accumulate: bool) -> None:
    """Compute c = a.T @ b, or += if `should_accumulate`. The rows of `b` must be padded to whole vectors."""
    for column in range(0, c.shape[1], PANEL_WIDTH):
        c_panel = c[:, column : column + PANEL_WIDTH]
        if c_panel.shape[1] > LANE_COUNT:
            _multiply_wide_panel_transposed(c_panel, a, b[:, column:], should_accumulate)
        else:
            _multiply_narrow_panel_transposed(c_panel, a, b[:, column:], should_accumulate)
