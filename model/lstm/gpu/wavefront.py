"""The forward and backward pass of a stack of layers, as a sequence of waves.

The steps are cut into chunks. In wave n, layer l runs chunk n - l, and one launch runs all of a wave's layers. Between
the waves, one batched cuBLAS product passes each finished chunk to the next layer. With a single chunk, that is one
layer after another. The backward pass runs the same waves in reverse.

Arrays are (layer, step, window, unit), and z has each unit's four gates side by side.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import stepwise
from .narrow import narrow_kernel
from .plan import WINDOWS_PER_PROGRAM, Plan
from .wide import wide_kernel

OPERAND_TYPES = {"fp32": tl.float32, "bf16": tl.bfloat16}


@dataclass(frozen=True)
class Wavefront:
    plan: Plan
    precision: str
    layer_count: int
    step_count: int
    window_count: int

    def run_forward(self, z: Tensor, S: Tensor, y: Tensor, b: Tensor, W_x: Tensor, W_y: Tensor) -> None:
        """Fill `z`, `S` and `y`, given the first layer's input products in z[0]. `W_x` starts at the second layer."""
        exchange = self._allocate_exchange(z.device, writer_count=1)
        for wave, layers in self._list_waves():
            if upper_layers := range(max(1, layers.start), layers.stop):
                lower_y, upper_z, upper_W_x = self._select_chunks(wave, upper_layers, y, z, W_x)
                torch.bmm(lower_y, upper_W_x, out=upper_z)
            self._launch(wave, layers, (z, S, y, b), W_y, exchange, forward=True)

    def run_backward(self, z: Tensor, S: Tensor, dy: Tensor, W_x: Tensor, W_y: Tensor) -> None:
        """Overwrite `z` with its gradient, given that of the top layer's outputs in dy[-1]."""
        exchange = self._allocate_exchange(z.device, writer_count=self.plan.grid[0])
        dS = S.new_empty(S[:, 0].shape)
        for wave, layers in reversed(self._list_waves()):
            self._launch(wave, layers, (z, S, dy, dS), W_y, exchange, forward=False)
            if upper_layers := range(max(1, layers.start), layers.stop):
                lower_dy, upper_dz, upper_W_x = self._select_chunks(wave, upper_layers, dy, z, W_x)
                torch.bmm(upper_dz, upper_W_x.mT, out=lower_dy)

    def _list_waves(self) -> list[tuple[int, range]]:
        """Return each wave's number with the layers that run in it."""
        chunk_count = self.plan.chunk_count
        return [
            (wave, range(max(0, wave - chunk_count + 1), min(wave + 1, self.layer_count)))
            for wave in range(chunk_count + self.layer_count - 1)
        ]

    def _select_chunks(self, wave: int, layers: range, y: Tensor, z: Tensor, W_x: Tensor) -> tuple[Tensor, ...]:
        """Return views of the chunks that `layers` run in `wave`: of `y` one layer below, of `z`, and their `W_x`."""
        chunk_count = self.plan.chunk_count
        first_index, stride = wave + layers.start * (chunk_count - 1), max(1, chunk_count - 1)
        y_chunks, z_chunks = (array.view(self.layer_count * chunk_count, -1, array.shape[-1]) for array in (y, z))
        return (
            y_chunks[first_index - chunk_count :: stride][: len(layers)],
            z_chunks[first_index::stride][: len(layers)],
            W_x[layers.start - 1 : layers.stop - 1],
        )

    def _allocate_exchange(self, device: torch.device, writer_count: int) -> Tensor:
        group_count = triton.cdiv(self.window_count, WINDOWS_PER_PROGRAM) if self.plan.kernel == "wide" else 0
        shape = self.layer_count, group_count, 2, writer_count, self.plan.padded_width, WINDOWS_PER_PROGRAM
        return torch.zeros(shape, dtype=torch.int32, device=device)

    def _launch(
        self, wave: int, layers: range, arrays: tuple[Tensor, ...], W_y: Tensor, exchange: Tensor, forward: bool
    ) -> None:
        plan, first_layer = self.plan, layers.start
        arrays = tuple(array[first_layer] for array in arrays)
        if plan.kernel == "stepwise":
            (stepwise.run_forward if forward else stepwise.run_backward)(*arrays, W_y[first_layer])  # type: ignore[call-arg]
            return
        grid, chunk_length = (*plan.grid, len(layers)), self.step_count // plan.chunk_count
        sizes = (wave - first_layer) * chunk_length, chunk_length, self.step_count, self.window_count
        constants = plan.padded_width, plan.units_per_program, plan.warp_count, forward
        options = {"num_warps": plan.warp_count, "enable_fp_fusion": True}
        if plan.kernel == "narrow":
            narrow_kernel[grid](arrays, W_y[first_layer], *sizes, *constants, **options)
        else:
            wide_kernel[grid](
                arrays, W_y[first_layer], exchange[first_layer], *sizes, *constants, OPERAND_TYPES[self.precision],
                launch_cooperative_grid=True, **options,
            )  # fmt: skip
