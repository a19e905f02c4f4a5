"""A NumPy emulator that runs the GPU kernels' source on a CPU. Triton's interpreter does not support Gluon.

Layouts do not change a kernel's values, so they are ignored. Programs that wait for each other run in threads.
Inline assembly is replaced with Python, so only the tests on a GPU cover its text.
"""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
import triton

from model.lstm.gpu import equations, exchange, narrow, stepwise, time_loop, wavefront, wide

POLL_TIMEOUT_SECONDS = 20
LAYOUT = MagicMock()
current_program = threading.local()


def round_to_tf32(values):
    rounded = ((np.asarray(values).view(np.int32) + (1 << 12)) & -(1 << 13)).view(np.float32)
    return view_as_block(np.where(np.isfinite(values), rounded, values))


class Block(np.ndarray):
    """A Gluon tensor, which is immutable."""

    type = SimpleNamespace(layout=LAYOUT)
    numel = np.ndarray.size
    permute = np.ndarray.transpose
    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return view_as_block(array)

    def to(self, dtype, bitcast=False):
        return self.view(dtype) if bitcast else self.astype(dtype)


def view_as_block(values):
    return np.asarray(values).view(Block)


class Pointer:
    def __init__(self, memory, offsets):
        self.memory, self.offsets = memory, np.asarray(offsets, np.int64)

    @classmethod
    def from_argument(cls, argument):
        if isinstance(argument, tuple):
            return tuple(map(cls.from_argument, argument))
        if not isinstance(argument, torch.Tensor):
            return argument
        return cls(argument.new_empty(0).set_(argument.untyped_storage()).numpy(), argument.storage_offset())

    def __add__(self, offsets):
        return Pointer(self.memory, self.offsets + np.asarray(offsets))

    def __sub__(self, offsets):
        return self + -offsets

    def select_offsets(self, mask):
        mask = np.broadcast_to(mask, self.offsets.shape)
        assert (self.offsets[mask] >= 0).all()
        return mask, self.offsets[mask]


def load_block(pointer, mask=True, other=np.nan):
    mask, offsets = pointer.select_offsets(mask)
    values = np.full(mask.shape, other, np.float32).astype(pointer.memory.dtype)
    values[mask] = pointer.memory[offsets]
    return view_as_block(values)


def store_block(pointer, values, mask=True, cache_modifier=None):
    mask, offsets = pointer.select_offsets(mask)
    pointer.memory[offsets] = np.asarray(values)[mask]


class SharedMemory:
    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def store(self, values):
        self.values[:] = values

    def slice(self, start, length):
        return SharedMemory(self.values[start : start + length])

    def load(self, layout):
        return view_as_block(self.values.copy())


def run_assembly(assembly, constraints, arguments, dtype, is_pure, pack):
    if assembly.startswith("cvt.rna.tf32"):
        return round_to_tf32(arguments[0])
    pointer, tag = arguments
    deadline = time.monotonic() + POLL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(current_program.random.uniform(0, 0.004))  # randomises the order of the programs
        if ((words := load_block(pointer, other=0)) & 1 == tag).all():
            return words
    raise TimeoutError("A program waited for a tag that did not arrive.")


def multiply_on_tensor_cores(a, b, accumulator, precision):
    truncated_a, truncated_b = ((np.asarray(x).view(np.int32) & -(1 << 13)).view(np.float32) for x in (a, b))
    return accumulator + truncated_a @ truncated_b


LANGUAGE = SimpleNamespace(
    **dict.fromkeys(["BlockedLayout", "SliceLayout", "DotOperandLayout", "NVMMADistributedLayout"], lambda *_: LAYOUT),
    SwizzledSharedLayout=lambda *_: LAYOUT,
    PropagateNan=LAYOUT,
    float32=np.float32,
    int32=np.int32,
    int64=np.int64,
    program_id=lambda axis: view_as_block(np.int32(current_program.index[axis])),
    num_programs=lambda axis: current_program.grid[axis],
    num_warps=lambda: 1,
    static_range=range,
    cdiv=triton.cdiv,
    arange=lambda start, end, layout=None: view_as_block(np.arange(start, end, dtype=np.int32)),
    zeros=lambda shape, dtype, layout: view_as_block(np.zeros(shape, dtype)),
    abs=np.abs,
    clamp=lambda x, low, high, propagate_nan: np.clip(x, low, high),
    sum=np.sum,
    split=lambda x: (x[..., 0], x[..., 1]),
    join=lambda a, b: view_as_block(np.stack([a, b], axis=-1)),
    convert_layout=lambda x, layout: x,
    load=load_block,
    store=store_block,
    allocate_shared_memory=lambda dtype, shape, layout: SharedMemory(np.full(shape, np.nan, dtype)),
    inline_asm_elementwise=run_assembly,
)


class Kernel:
    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return self.function(*arguments)

    def __getitem__(self, grid):
        def launch_grid(*arguments, launch_cooperative_grid=False, **options):
            def run_program(index):
                vars(current_program).update(index=index, grid=grid, random=random.Random(str(index)))
                self.function(*Pointer.from_argument(arguments))

            indices = list(itertools.product(*map(range, grid)))
            with ThreadPoolExecutor(len(indices) if launch_cooperative_grid else 1) as executor:
                list(executor.map(run_program, indices))

        return launch_grid


def install_emulator(monkeypatch):
    for module in (equations, exchange, narrow, stepwise, time_loop, wavefront, wide):
        for attribute_name, value in list(vars(module).items()):
            if attribute_name in ("gl", "tl"):
                monkeypatch.setattr(module, attribute_name, LANGUAGE)
            elif isinstance(value, triton.runtime.jit.JITCallable):
                monkeypatch.setattr(module, attribute_name, Kernel(value.fn))
            elif isinstance(value, triton.language.constexpr):
                monkeypatch.setattr(module, attribute_name, value.value)
    monkeypatch.setattr(wide, "mma_v2", multiply_on_tensor_cores)
    monkeypatch.setattr(wavefront, "OPERAND_TYPES", {"fp32": np.float32})
