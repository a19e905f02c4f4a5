"""The GPU kernels against the reference cell: on a GPU where there is one, and otherwise in an emulator.

They need only the `model` package: `pytest --noconftest tests/model/lstm/test_gpu.py`.
"""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from model.errors import UserError  # noqa: E402
from model.lstm.cell import run_reference_lstm  # noqa: E402
from model.lstm.gpu import autograd, plan, wavefront  # noqa: E402
from model.lstm.gpu.autograd import run_lstm  # noqa: E402
from model.lstm.gpu.plan import DeviceProperties, choose_plan  # noqa: E402
from model.lstm.gpu.self_check import check_kernels, compute_max_error  # noqa: E402
from model.lstm.network import LSTM  # noqa: E402

from .gpu_emulator import install_emulator  # noqa: E402

HAS_GPU = torch.cuda.is_available()
H100 = DeviceProperties(processor_count=132, has_tf32=True)
# Layers, width, windows and steps.
SMALL_SHAPES = [
    (1, 1, 1, 2), (2, 6, 3, 5), (3, 10, 2, 8), (1, 50, 2, 3), (2, 100, 2, 4),
    (2, 101, 9, 6), (3, 101, 9, 9), (1, 260, 2, 4), (2, 513, 2, 3),
]  # fmt: skip
LARGE_SHAPES = [
    (1, 8, 60, 64), (3, 50, 20, 256), (3, 100, 20, 256), (3, 250, 20, 256), (2, 500, 20, 256),
    (3, 250, 20, 195), (8, 30, 300, 67), (2, 500, 70, 33), (1, 1100, 20, 32),
]  # fmt: skip


def create_inputs_and_weights(layer_count, width, window_count, step_count, device="cuda" if HAS_GPU else "cpu"):
    generator = torch.Generator().manual_seed(0)
    lstm = LSTM(5, width, layer_count, generator)
    for b in lstm.weights[2::3]:  # all layers are initialised with equal biases
        b.data += 0.1 * torch.randn(b.shape, generator=generator)
    lstm.to(device)
    return 2 * torch.randn(window_count, step_count, 5, generator=generator).to(device), lstm.weights


def compute_gradients(x, weights, precision="fp32"):
    return torch.autograd.grad(run_lstm(x, weights, 2, precision).square().sum(), weights)


def use_processor_count(monkeypatch, processor_count):
    monkeypatch.setattr(autograd, "get_device_properties", lambda device: DeviceProperties(processor_count, True))


@pytest.fixture
def kernels(monkeypatch):
    """Make the kernels runnable, with chunks so short that small shapes are wavefronts too."""
    monkeypatch.setattr(plan, "MIN_CHUNK_LENGTH", 2)
    if not HAS_GPU:
        install_emulator(monkeypatch)
        use_processor_count(monkeypatch, H100.processor_count)


def is_tf32_width(width):
    return plan.MAX_NARROW_WIDTH < width <= plan.MAX_WIDE_WIDTH


@pytest.mark.parametrize("shape", SMALL_SHAPES, ids=str)
def test_kernels_match_reference(kernels, shape):
    tolerance = 3e-4 if is_tf32_width(shape[1]) else 1e-5
    assert compute_max_error(*create_inputs_and_weights(*shape), output_step_count=2) < tolerance


@pytest.mark.skipif(not HAS_GPU, reason="requires a GPU")
@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_kernels_match_reference_on_large_shapes(shape):
    """The tolerance allows for gates that rounding moves across a corner of the hard sigmoid."""
    tolerance = 2e-2 if is_tf32_width(shape[1]) else 2e-3
    assert compute_max_error(*create_inputs_and_weights(*shape), output_step_count=shape[3]) < tolerance


@pytest.mark.skipif(not HAS_GPU, reason="requires a GPU")
@pytest.mark.parametrize("shape", [(2, 101, 9, 6), (3, 250, 20, 256), (2, 500, 20, 256)], ids=str)
def test_bf16_kernels_match_reference(shape):
    x, weights = create_inputs_and_weights(*shape)
    assert compute_max_error(x, weights, 2, "fp32") < compute_max_error(x, weights, 2, "bf16") < 5e-2


def test_input_gradient_matches_reference(kernels):
    x, weights = create_inputs_and_weights(2, 6, 3, 4)
    x.requires_grad_()
    actual, expected = (torch.autograd.grad(lstm(x, weights, 4).sum(), x) for lstm in (run_lstm, run_reference_lstm))
    torch.testing.assert_close(actual, expected)


def test_programs_loop_over_window_groups_on_small_device(kernels, monkeypatch):
    x, weights = create_inputs_and_weights(1, 101, 20, 4)
    expected = compute_gradients(x, weights)
    use_processor_count(monkeypatch, 4)
    assert choose_plan(1, 101, 4, 20, DeviceProperties(4, True)).grid == (8, 1)
    torch.testing.assert_close(compute_gradients(x, weights), expected, rtol=0, atol=0)


@pytest.mark.parametrize("width", [6, 101, 513])
def test_run_lstm_confines_nan_to_window(kernels, width):
    x, weights = create_inputs_and_weights(1, width, 3, 4)
    x[0, 0, 0] = float("nan")
    assert run_lstm(x, weights, 1).isnan().all(dim=2).flatten().tolist() == [True, False, False]


@pytest.mark.parametrize("width", [6, 101, 513])
def test_self_check_accepts_nan_input(kernels, width):
    x, weights = create_inputs_and_weights(1, width, 3, 4)
    x[0, 0, 0] = float("nan")
    check_kernels(x, weights, 1)


def test_self_check_rejects_wrong_kernel(kernels, monkeypatch):
    x, weights = create_inputs_and_weights(1, 6, 3, 5)
    check_kernels(x, weights, 1)
    monkeypatch.setattr(wavefront.Wavefront, "run_backward", lambda *_: None)
    with pytest.raises(UserError, match="differs from the reference"):
        check_kernels(x, weights, 1)


@pytest.mark.skipif(not HAS_GPU, reason="requires a GPU")
@pytest.mark.parametrize("shape", [(3, 250, 20, 256), (2, 500, 20, 256)], ids=str)
def test_exchange_is_bit_exact_on_busy_gpu(shape):
    x, weights = create_inputs_and_weights(*shape)
    expected, matrix, other_stream = compute_gradients(x, weights), x.new_ones(2048, 2048), torch.cuda.Stream()
    for _ in range(100):
        with torch.cuda.stream(other_stream):
            matrix @ matrix
        torch.testing.assert_close(compute_gradients(x, weights), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("layer_count", "width", "step_count", "device", "expected_kernel", "expected_chunk_count"),
    [
        (1, 50, 256, H100, "narrow", 1),
        (3, 100, 256, H100, "narrow", 4),
        (3, 100, 251, H100, "narrow", 1),
        (3, 250, 256, H100, "wide", 4),
        (3, 500, 256, H100, "wide", 1),
        (1, 513, 256, H100, "stepwise", 1),
        (1, 500, 256, DeviceProperties(processor_count=20, has_tf32=True), "stepwise", 1),
        (1, 250, 256, DeviceProperties(processor_count=40, has_tf32=False), "stepwise", 1),
    ],
)
def test_choose_plan_matches_shape_to_device(
    layer_count, width, step_count, device, expected_kernel, expected_chunk_count
):
    chosen_plan = choose_plan(layer_count, width, step_count, 20, device)
    assert (chosen_plan.kernel, chosen_plan.chunk_count) == (expected_kernel, expected_chunk_count)


@pytest.mark.parametrize("capability", [80, 89, 90, 120])
def test_kernels_compile_without_spills(capability, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # the key of a kernel's binaries
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    binaries, run_kernel = [], triton.JITFunction.run

    def compile_without_launch(kernel, *arguments, warmup, **options):
        binaries.append(run_kernel(kernel, *arguments, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_without_launch)
    use_processor_count(monkeypatch, H100.processor_count)
    for width, precision in [(100, "fp32"), (250, "fp32"), (500, "fp32"), (500, "bf16"), (513, "fp32")]:
        compute_gradients(*create_inputs_and_weights(1, width, 20, 2, device="cpu"), precision)

    assert len(set(binaries)) == 10
    for binary in set(binaries):
        (path := tmp_path / "kernel.cubin").write_bytes(binary.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
        assert int(re.search(r"STACK:(\d+)", usage)[1]) <= 64
        assert binary.metadata.shared * plan.WARPS_PER_PROCESSOR // binary.metadata.num_warps <= 48 * 1024
