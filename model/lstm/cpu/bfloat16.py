"""The operands of bfloat16 products, in which each 32-bit word holds two terms of a sum over k.

A uint32 array holds such pairs, so it has the addressing of a float32 array with half as many terms. Term k is paired
with term k + ceil(count / 2), which requires no shuffle. Numba compiles the kernel once for each dtype.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from .simd import INTERNAL_OPTIONS, LANE_COUNT, compile_entry_point, load_vector, pack_bfloat16_pair, store_vector

Operand = NDArray[Any]  # float32 values, or uint32 pairs of bfloat16 values
OPERAND_DTYPES = {"fp32": np.float32, "bf16": np.uint32}


def _compile_conversion[Value](convert: Callable[[Operand, Value], Value]) -> Callable[[Operand, Value], Value]:
    """Compile `convert(pairs, value)` for uint32 `pairs`. For float32 `pairs`, the call returns `value` unchanged."""
    overload(convert, jit_options=INTERNAL_OPTIONS, strict=False)(
        lambda pairs, value: convert if pairs.dtype == types.uint32 else lambda pairs, value: value
    )
    return convert


@_compile_conversion
def count_words(pairs: Operand, term_count: int) -> int:
    """Return the length along k that `term_count` terms take in `pairs`."""
    return (term_count + 1) // 2


@_compile_conversion
def pair_rows(pairs: Operand, values: Operand) -> Operand:
    """Write `values`, (k, column), to the start of `pairs`, and return it. The two may be the same memory."""
    pair_count, column_count = count_words(pairs, len(values)), values.shape[1]
    for k in range(pair_count):
        for j in range(0, column_count, LANE_COUNT):
            first = load_vector(values, (k, j), column_count - j)
            if pair_count + k < len(values):
                pair = pack_bfloat16_pair(first, load_vector(values, (pair_count + k, j), column_count - j))
            else:
                pair = pack_bfloat16_pair(first, 0.0)
            store_vector(pairs, (k, j), LANE_COUNT, pair)
    return pairs


@_compile_conversion
def pair_columns(pairs: Operand, values: Operand) -> Operand:
    """Write `values`, (step, row, k), to the start of `pairs`, and return it."""
    pair_count = count_words(pairs, values.shape[2])
    for t in range(len(values)):
        for row in range(values.shape[1]):
            for k in range(0, pair_count, LANE_COUNT):
                first = load_vector(values, (t, row, k), values.shape[2] - k)
                remaining_count = values.shape[2] - pair_count - k
                if remaining_count > 0:
                    pair = pack_bfloat16_pair(first, load_vector(values, (t, row, pair_count + k), remaining_count))
                else:
                    pair = pack_bfloat16_pair(first, 0.0)
                store_vector(pairs, (t, row, k), LANE_COUNT, pair)
    return pairs


@compile_entry_point
def pair_panels(panels: Operand, row_count: int, start_panel: int, stop_panel: int) -> None:
    """Convert the first `row_count` float32 rows of each of `panels[start_panel:stop_panel]` to pairs, in place."""
    for panel in range(start_panel, stop_panel):
        pair_rows(panels[panel], panels[panel, :row_count])
