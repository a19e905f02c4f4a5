# mypy: disable-error-code="no-untyped-def, annotation-unchecked"
"""How the programs of one launch pass values to each other through global memory, with no barrier or atomic counter.

Every 32-bit word carries a tag in the lowest bit of its mantissa, and a reader polls each word until it has the tag of
the expected step. A word therefore validates itself, and no ordering between words is needed.

Steps use two slots alternately, and a slot's tag flips each time that it is reused. No program can overwrite an unread
slot: to write step `index + 2` it needs every program's step `index + 1`, which each wrote after reading step `index`.
The buffer starts as zeros, which are valid values of step 0.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def _create_polling_loop(word_count):
    """Return PTX that loads a thread's `word_count` words until all of its warp's words have the tag."""
    words, tag = range(word_count), f"${2 * word_count}"
    loads = "".join(f"ld.relaxed.gpu.global.b32 ${n}, [${word_count + n}];" for n in words)
    comparisons = "".join(f"lop3.b32 mismatch, mismatch, ${n}, {tag}, 0xF6;" for n in words)  # a | (b ^ c)
    return f"""{{
        .reg .b32 mismatch; .reg .pred is_stale;
        poll: {loads}
        mov.b32 mismatch, 0; {comparisons}
        and.b32 mismatch, mismatch, 1;
        setp.ne.b32 is_stale, mismatch, 0;
        vote.sync.any.pred is_stale, is_stale, 0xFFFFFFFF;
        @is_stale bra.uni poll;
    }}"""


@gluon.constexpr_function
def _list_constraints(word_count):
    return ",".join(["=r"] * word_count + ["l"] * word_count + ["r"] * word_count)


@gluon.jit
def _compute_tag(index):
    return (index + 1) >> 1 & 1


@gluon.jit
def publish(slots, offsets, values, index, SLOT_SIZE: gl.constexpr):
    """Write the float32 `values` of step `index`. A `.cg` store compiles to the same instruction as a relaxed one."""
    words = values.to(gl.int32, bitcast=True) & -2 | _compute_tag(index)
    gl.store(slots + (index & 1) * SLOT_SIZE + offsets, words, cache_modifier=".cg")


@gluon.jit
def collect(slots, offsets, index, SLOT_SIZE: gl.constexpr):
    """Wait for the values of step `index`, and return them.

    The loop is in assembly because a Gluon loop has one condition for all threads, which costs a barrier for each poll.
    """
    WORD_COUNT: gl.constexpr = offsets.numel // (32 * gl.num_warps())
    arguments = slots + (index & 1) * SLOT_SIZE + offsets, _compute_tag(index)
    words = gl.inline_asm_elementwise(
        _create_polling_loop(WORD_COUNT), _list_constraints(WORD_COUNT), arguments, gl.int32, False, WORD_COUNT
    )
    return words.to(gl.float32, bitcast=True)
