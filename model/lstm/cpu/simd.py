"""Float32 vectors for Numba, and the register tile that computes every matrix product.

All of the kernel's address arithmetic is here. The last axis of every array must be contiguous. With
`NUMBA_BOUNDSCHECK=1` each access is checked, which is how the tests show that none is out of bounds.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_CPU_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# A tile of TILE_HEIGHT x 2 vectors has to fit the register file: AVX-512 has 32 registers, AVX2 has 16.
LANE_COUNT, TILE_HEIGHT = (16, 10) if "+avx512f" in _CPU_FEATURES else (8, 5)
HAS_BFLOAT16_INSTRUCTIONS = "+avx512bf16" in _CPU_FEATURES
PANEL_WIDTH = 2 * LANE_COUNT
FLOATS_PER_CACHE_LINE = 16

# The decorator of functions that only compiled code calls. Nothing in the kernel allocates. Without reference counts, a
# view of an array costs a few integer operations. Numba has no public option for them, so a test checks that `_nrt`
# still disables them.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy"}
INTERNAL_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compile_internal = njit(**INTERNAL_OPTIONS)
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def compile_entry_point(function: Callable[..., None]) -> Any:
    """Return `function` compiled for calls from Python, with its machine code cached on disk.

    Numba detects changes only in the file of `function`, so the cache's name includes a checksum of all kernel files.
    """
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:x}"
    return njit(function, cache=True, **_OPTIONS)


_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LLVM_WORDS = ir.VectorType(_INT32, LANE_COUNT)


class _VectorType(types.Type):
    """LANE_COUNT floats. It supports Python's arithmetic operators, which broadcast a scalar to all lanes."""


_NUMBA_VECTOR = _VectorType("vector")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR))


def _emit_call(builder: Any, function_name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, function_name), arguments)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector_type = ir.VectorType(scalar.type, LANE_COUNT)
    vector = builder.insert_element(vector_type(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANE_COUNT)(None))


def _create_elementwise_intrinsic(emit_instructions: Callable[..., Any]) -> Any:
    """Return a Numba function of two vectors or scalars, whose LLVM code comes from `emit_instructions`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            argument
            if numba_type == _NUMBA_VECTOR
            else _emit_broadcast(builder, context.cast(builder, argument, numba_type, types.float32))
            for argument, numba_type in zip(arguments, signature.args, strict=True)
        ]
        return emit_instructions(builder, *vectors)

    return intrinsic(lambda _, a, b: (_NUMBA_VECTOR(a, b), generate_code))


def _overload_operator(python_operator: Any, instruction: str) -> None:
    # "contract" lets LLVM fuse a multiplication and an addition. Nothing is reordered.
    apply_operator = _create_elementwise_intrinsic(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    overload(python_operator)(lambda a, b: (lambda a, b: apply_operator(a, b)) if _NUMBA_VECTOR in (a, b) else None)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")

# Both clamps propagate a NaN in `a`, so that a diverging training shows in its loss.
clamp_min = _create_elementwise_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
clamp_max = _create_elementwise_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
# 1 where |a| > b, else 0.
exceeds_magnitude = _create_elementwise_intrinsic(
    lambda builder, a, b: builder.uitofp(
        builder.fcmp_ordered(">", _emit_call(builder, f"llvm.fabs.v{LANE_COUNT}f32", _LLVM_VECTOR, a), b), _LLVM_VECTOR
    )
)


def _emit_bfloat16_pair(builder: Any, low: Any, high: Any) -> Any:
    """Return words whose halves are `low` and `high`, rounded to the nearest bfloat16 with ties to even."""

    def emit_rounding(vector: Any) -> Any:
        words = builder.bitcast(vector, _LLVM_WORDS)
        last_bit = builder.and_(builder.lshr(words, _LLVM_WORDS(16)), _LLVM_WORDS(1))
        return builder.add(words, builder.add(last_bit, _LLVM_WORDS(0x7FFF)))

    low_half = builder.lshr(emit_rounding(low), _LLVM_WORDS(16))
    high_half = builder.and_(emit_rounding(high), _LLVM_WORDS(-0x10000))
    return builder.bitcast(builder.or_(low_half, high_half), _LLVM_VECTOR)


pack_bfloat16_pair = _create_elementwise_intrinsic(_emit_bfloat16_pair)


class _BFloat16Type(ir.Type):
    """LLVM's bfloat, for which llvmlite has no class."""

    def _to_string(self) -> str:
        return "bfloat"


_LLVM_PAIRS = ir.VectorType(_BFloat16Type(), 2 * LANE_COUNT)


def _get_multiply_adds(dtype: Any) -> list[Callable[[Any, Any, Any, Any], Any]]:
    """Return the functions `emit(builder, a, b, total)` that together add a * b to total, for operands of `dtype`.

    A uint32 operand is a pair of bfloat16 values. Without the instruction vdpbf16ps, two multiply-adds emulate it.
    They follow its documented order of additions, but do not flush denormals to zero.
    """

    def emit_float32(builder: Any, a: Any, b: Any, total: Any) -> Any:
        return _emit_call(builder, f"llvm.fmuladd.v{LANE_COUNT}f32", _LLVM_VECTOR, a, b, total)

    def emit_pair(builder: Any, a: Any, b: Any, total: Any) -> Any:
        pairs = (builder.bitcast(operand, _LLVM_PAIRS) for operand in (a, b))
        return _emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _LLVM_VECTOR, total, *pairs)

    def emit_half(instruction: str, constant: int, builder: Any, a: Any, b: Any, total: Any) -> Any:
        words = (builder.bitcast(operand, _LLVM_WORDS) for operand in (a, b))
        halves = (getattr(builder, instruction)(word, _LLVM_WORDS(constant)) for word in words)
        a_half, b_half = (builder.bitcast(half, _LLVM_VECTOR) for half in halves)
        return emit_float32(builder, a_half, b_half, total)

    if dtype != types.uint32:
        return [emit_float32]
    if HAS_BFLOAT16_INSTRUCTIONS:
        return [emit_pair]
    return [partial(emit_half, "and_", -0x10000), partial(emit_half, "shl", 16)]


class _ArrayAccessor:
    """An emitter of the loads and stores of one array of 32-bit words, which it treats as floats."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self.context, self.builder, self.data = context, builder, array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = [*cgutils.unpack_tuple(builder, array.strides)[:-1], _INT64(4)]

    def _emit_byte_pointer(self, index: Sequence[Any]) -> Any:
        builder, offset = self.builder, _INT64(0)
        for axis_index, stride in zip(index, self.strides, strict=True):
            offset = builder.add(offset, builder.mul(axis_index, stride))
        return builder.gep(builder.bitcast(self.data, cgutils.voidptr_t), [offset])

    def _emit_vector_pointer(self, index: Sequence[Any], lane_count: Any) -> Any:
        """Return the address of `lane_count` floats that start at `index` and run along the last axis."""
        builder = self.builder
        if config.BOUNDSCHECK:
            last_index = builder.add(index[-1], builder.sub(lane_count, _INT64(1)))
            for axis_index, size in zip([*index, last_index], [*self.shape, self.shape[-1]], strict=True):
                with builder.if_then(builder.icmp_unsigned(">=", axis_index, size)):
                    self.context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
        return builder.bitcast(self._emit_byte_pointer(index), _LLVM_VECTOR.as_pointer())

    def emit_broadcast_load(self, index: Sequence[Any]) -> Any:
        pointer = self.builder.bitcast(self._emit_vector_pointer(index, _INT64(1)), ir.FloatType().as_pointer())
        return _emit_broadcast(self.builder, self.builder.load(pointer))

    def emit_load(self, index: Sequence[Any], lane_count: Any = None) -> Any:
        """Return the vector at `index`. With `lane_count`, load only that many lanes and set the others to zero."""
        if lane_count is None:
            return self.builder.load(self._emit_vector_pointer(index, _INT64(LANE_COUNT)), align=4)
        function_name = f"llvm.masked.load.v{LANE_COUNT}f32.p0"
        pointer, mask = self._emit_vector_pointer(index, lane_count), self._emit_mask(lane_count)
        return _emit_call(self.builder, function_name, _LLVM_VECTOR, pointer, _INT32(4), mask, _LLVM_VECTOR(None))

    def emit_store(self, index: Sequence[Any], vector: Any, lane_count: Any = None) -> None:
        if lane_count is None:
            self.builder.store(vector, self._emit_vector_pointer(index, _INT64(LANE_COUNT)), align=4)
        else:
            function_name = f"llvm.masked.store.v{LANE_COUNT}f32.p0"
            pointer, mask = self._emit_vector_pointer(index, lane_count), self._emit_mask(lane_count)
            _emit_call(self.builder, function_name, ir.VoidType(), vector, pointer, _INT32(4), mask)

    def emit_prefetch(self, index: Sequence[Any]) -> None:
        """Emit a hint to the processor. It never faults, so `index` may be out of bounds."""
        pointer = self._emit_byte_pointer(index)
        _emit_call(self.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(1), _INT32(3), _INT32(1))

    def _emit_mask(self, lane_count: Any) -> Any:
        builder, lane_indices = self.builder, ir.VectorType(_INT32, LANE_COUNT)(list(range(LANE_COUNT)))
        return builder.icmp_signed("<", lane_indices, _emit_broadcast(builder, builder.trunc(lane_count, _INT32)))


def _emit_full_or_masked(builder: Any, float_count: Any, emit_access: Callable[[Any], Any]) -> None:
    """Emit `emit_access(None)` for a full vector, and `emit_access(float_count)` for a partial one.

    Masks are slow on some processors, so only the vector at the end of a row uses one.
    """
    is_full = builder.icmp_signed(">=", float_count, _INT64(LANE_COUNT))
    with builder.if_else(is_full, likely=True) as (full_branch, masked_branch):
        with full_branch:
            emit_access(None)
        with masked_branch:
            emit_access(float_count)


@intrinsic
def load_vector(_: Any, array: Any, index: Any, float_count: Any) -> Any:
    """Return the min(`float_count`, LANE_COUNT) floats that start at `array[index]`, padded with zeros."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _ArrayAccessor(context, builder, array, arguments[0])
        indices = cgutils.unpack_tuple(builder, arguments[1])
        result = cgutils.alloca_once(builder, _LLVM_VECTOR)
        _emit_full_or_masked(
            builder, arguments[2], lambda lane_count: builder.store(source.emit_load(indices, lane_count), result)
        )
        return builder.load(result)

    return _NUMBA_VECTOR(array, types.UniTuple(types.int64, array.ndim), types.int64), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, float_count: Any, vector: Any) -> Any:
    """Write the first min(`float_count`, LANE_COUNT) floats of `vector`, starting at `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _ArrayAccessor(context, builder, array, arguments[0])
        indices = cgutils.unpack_tuple(builder, arguments[1])
        _emit_full_or_masked(
            builder, arguments[2], lambda lane_count: target.emit_store(indices, arguments[3], lane_count)
        )

    return types.void(array, types.UniTuple(types.int64, array.ndim), types.int64, _NUMBA_VECTOR), generate_code


@intrinsic
def prefetch_line(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`, without blocking."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _ArrayAccessor(context, builder, array, arguments[0]).emit_prefetch(cgutils.unpack_tuple(builder, arguments[1]))

    return types.void(array, types.UniTuple(types.int64, array.ndim)), generate_code


def _disable_unrolling(module: Any, back_edge: Any) -> None:
    """Disable unrolling of the loop of `back_edge`. An unrolled tile spills registers and takes up to twice as long."""
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_node = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_node.operands = (loop_node, hint)  # LLVM requires a loop's metadata node to reference itself
    back_edge.set_metadata("llvm.loop", loop_node)


def create_tile_product(row_count: int, vector_count: int, is_transposed: bool) -> Any:
    """Return `f(c, a, b, start_row, should_accumulate)`, which sets or adds to `row_count` rows of c = a @ b.

    `b` is (k, at least `vector_count` * LANE_COUNT). `c` is wider than `vector_count` - 1 vectors, and may end inside
    the last. `a` is (m, k), or (k, m) if `is_transposed`. All accumulators stay in registers. Every sum runs in order
    of k, so no result depends on the tile's shape. `a` and `b` are both float32, or both uint32 pairs of bfloat16.
    """
    tile_indices = [(i, j) for i in range(row_count) for j in range(vector_count)]

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        c, a, b = (_ArrayAccessor(context, builder, signature.args[index], arguments[index]) for index in range(3))
        start_row, should_accumulate = arguments[3:]
        rows = [builder.add(start_row, _INT64(i)) for i in range(row_count)]
        columns = [_INT64(j * LANE_COUNT) for j in range(vector_count)]
        accumulators = {(i, j): cgutils.alloca_once_value(builder, _LLVM_VECTOR(None)) for i, j in tile_indices}
        for i, j in tile_indices:
            c.emit_prefetch([rows[i], columns[j]])  # the load overlaps with the loop over k

        with cgutils.for_range(builder, b.shape[0]) as loop:
            b_vectors = [b.emit_load([loop.index, column]) for column in columns]
            if is_transposed:  # the weight gradients, whose next block of b follows this one in memory
                for column in columns[:: FLOATS_PER_CACHE_LINE // LANE_COUNT]:
                    b.emit_prefetch([builder.add(loop.index, b.shape[0]), column])
            for emit_multiply_add, i in product(_get_multiply_adds(signature.args[2].dtype), range(row_count)):
                a_vector = a.emit_broadcast_load([loop.index, rows[i]] if is_transposed else [rows[i], loop.index])
                for j in range(vector_count):
                    total = emit_multiply_add(builder, a_vector, b_vectors[j], builder.load(accumulators[i, j]))
                    builder.store(total, accumulators[i, j])
            loop_body = builder.block
        _disable_unrolling(builder.module, loop_body.terminator)

        def emit_stores(last_lane_count: Any) -> None:
            stores = [
                ([rows[i], columns[j]], accumulators[i, j], last_lane_count if j == vector_count - 1 else None)
                for i, j in tile_indices
            ]
            with builder.if_then(should_accumulate):
                for index, accumulator, lane_count in stores:
                    builder.store(builder.fadd(builder.load(accumulator), c.emit_load(index, lane_count)), accumulator)
            for index, accumulator, lane_count in stores:
                c.emit_store(index, builder.load(accumulator), lane_count)

        _emit_full_or_masked(builder, builder.sub(c.shape[1], columns[-1]), emit_stores)

    def infer_signature(_: Any, c: Any, a: Any, b: Any, start_row: Any, should_accumulate: Any) -> Any:
        return types.void(c, a, b, types.int64, types.boolean), generate_code

    return intrinsic(infer_signature)
