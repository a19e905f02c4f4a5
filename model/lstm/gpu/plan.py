"""Which kernel runs a stack of layers on a device, and how its work is divided into programs and chunks.

The sizes are those that ran fastest on an H200.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import triton

MAX_NARROW_WIDTH = 100  # its W_y takes 200 of a thread's 255 registers
MAX_WIDE_WIDTH = 512
WINDOWS_PER_PROGRAM = 8  # in the wide kernel: the columns of a tensor core's product
WARPS_PER_PROCESSOR = 8  # that are resident if each thread has 255 registers
MIN_CHUNK_LENGTH = 64


@dataclass(frozen=True)
class DeviceProperties:
    processor_count: int
    has_tf32: bool


def get_device_properties(device: torch.device) -> DeviceProperties:
    properties = torch.cuda.get_device_properties(device)
    return DeviceProperties(properties.multi_processor_count, properties.major >= 8)


@dataclass(frozen=True)
class Plan:
    kernel: Literal["narrow", "wide", "stepwise"]
    padded_width: int  # the extra units have zero weights, so their outputs and gradients are zero
    units_per_program: int = 0
    warp_count: int = 0
    grid: tuple[int, int] = (0, 0)  # a layer's programs across the units, and across the windows
    chunk_count: int = 1  # above 1, the layers run at the same time, each one chunk behind the layer below


def _count_chunks(step_count: int) -> int:
    """Return the largest number of equal chunks that have at least MIN_CHUNK_LENGTH steps."""
    return max((count for count in range(1, step_count // MIN_CHUNK_LENGTH + 1) if step_count % count == 0), default=1)


def choose_plan(layer_count: int, width: int, step_count: int, window_count: int, device: DeviceProperties) -> Plan:
    power_of_two = max(16, triton.next_power_of_2(width))
    aligned_width = 4 * triton.cdiv(width, 4)  # cuBLAS needs 16-byte rows for its fastest kernels
    is_narrow = width <= MAX_NARROW_WIDTH
    units = power_of_two if is_narrow else 16
    warp_count = power_of_two // 16 if is_narrow else max(4, power_of_two // 64)
    capacity = device.processor_count * (WARPS_PER_PROCESSOR // warp_count)
    unit_programs = power_of_two // units
    if not is_narrow and (width > MAX_WIDE_WIDTH or unit_programs > capacity or not device.has_tf32):
        return Plan("stepwise", aligned_width)
    window_programs = window_count if is_narrow else triton.cdiv(window_count, WINDOWS_PER_PROGRAM)
    is_wavefront = layer_count > 1 and layer_count * unit_programs * window_programs <= capacity
    chunk_count = _count_chunks(step_count) if is_wavefront else 1
    if is_narrow:
        return Plan("narrow", aligned_width, units, warp_count, (1, window_programs), chunk_count)
    grid = unit_programs, min(window_programs, capacity // unit_programs)
    return Plan("wide", power_of_two, units, warp_count, grid, chunk_count)
