import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import model
from model.lstm.cell import run_reference_lstm
from model.lstm.cpu import threads
from model.lstm.cpu.simd import compile_internal
from model.lstm.cpu.stack import run_inference
from model.lstm.network import LSTM

PROJECT_ROOT = Path(model.__file__).parent.parent


@pytest.fixture(autouse=True, scope="module")
def emulate_bfloat16():
    """Keep bf16 on a processor without its instructions, where the kernel emulates them."""
    with mock.patch("model.lstm.network.select_precision", lambda requested_precision: requested_precision):
        yield


def create_case(layer_count, width, window_count, step_count, input_size, scale=1.0, precision="fp32"):
    generator = torch.Generator().manual_seed(0)
    lstm = LSTM(input_size, width, layer_count, generator, precision)
    for bias in lstm.weights[2::3]:
        bias.data += scale * torch.randn(bias.shape, generator=generator) / 2
    return lstm, (scale * torch.randn(window_count, step_count, input_size, generator=generator)).requires_grad_()


def compute_results(y, x, weights):
    """Return `y`, followed by the gradients of `x` and `weights` for a fixed random gradient of `y`."""
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    return [y, *torch.autograd.grad(y, [x, *weights], dy)]


def convert_to_arrays(lstm, x):
    return x.detach().numpy(), [weight.detach().numpy() for weight in lstm.weights]


def force_thread_count(monkeypatch, thread_count):
    monkeypatch.setattr(threads, "MIN_FLOPS_PER_THREAD", 1)
    monkeypatch.setattr(threads, "max_thread_count", thread_count)


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 33), st.integers(1, 40), st.integers(1, 40)),
    scale=st.sampled_from([0.02, 1.0, 6.0]),  # 6.0 saturates most gates
    output_fraction=st.floats(0, 1),
    thread_count=st.integers(1, 5),
)
def test_kernel_matches_reference(shape, scale, output_fraction, thread_count):
    """Cover every entry point, because other tests rerun this one under different Numba settings."""
    lstm, x = create_case(*shape, scale)
    output_step_count = max(1, round(output_fraction * x.shape[1]))
    with pytest.MonkeyPatch.context() as monkeypatch:
        force_thread_count(monkeypatch, thread_count)
        actual_results = compute_results(lstm(x, output_step_count), x, lstm.weights)
        inference_outputs = run_inference(*convert_to_arrays(lstm, x), output_step_count)
    reference_x, *reference_weights = (tensor.detach().double().requires_grad_() for tensor in (x, *lstm.weights))
    reference_y = run_reference_lstm(reference_x, reference_weights, output_step_count)
    expected_results = compute_results(reference_y, reference_x, reference_weights)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert (actual - expected).norm() <= 1e-4 * expected.norm() + 1e-7
    assert np.array_equal(inference_outputs, actual_results[0].detach().numpy())


class RoundedProduct(torch.autograd.Function):
    """A matrix product whose operands are rounded to bfloat16, in both directions."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.operands = a, b = a.bfloat16().double(), b.bfloat16().double()
        return a.mm(b)

    @staticmethod
    def backward(ctx, gradient):
        (a, b), gradient = ctx.operands, gradient.bfloat16().double()
        return gradient.mm(b.T), a.T.mm(gradient)


def compute_bf16_errors(shape, scale):
    """Return the relative error of each bf16 result, against the reference cell with rounded products."""
    lstm, x = create_case(*shape, scale, "bf16")
    actual_results = compute_results(lstm(x, x.shape[1]), x, lstm.weights)
    reference_x, *reference_weights = (tensor.detach().double().requires_grad_() for tensor in (x, *lstm.weights))
    with mock.patch.object(torch.Tensor, "__matmul__", lambda a, b: RoundedProduct.apply(a, b)):
        reference_y = run_reference_lstm(reference_x, reference_weights, x.shape[1])
    pairs = zip(actual_results, compute_results(reference_y, reference_x, reference_weights), strict=True)
    return [((actual - expected).norm() / (expected.norm() + 1e-7)).item() for actual, expected in pairs]


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 33), st.integers(1, 20), st.integers(1, 40)),
    thread_count=st.integers(1, 5),
)
def test_kernel_matches_reference_in_bf16(shape, thread_count):
    """The tolerance allows for operands that the two sides round in different directions."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        force_thread_count(monkeypatch, thread_count)
        assert max(compute_bf16_errors(shape, scale=0.3)) < 5e-3


def test_bf16_rounds_only_operands_of_products():
    """Omitting one rounding, or rounding a state or a sum, gives errors of about 2e-3."""
    assert max(compute_bf16_errors((2, 7, 3, 4, 5), scale=1.0)) < 1e-5


@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x86-64 processor")
def test_bf16_tile_compiles_to_dot_product_instructions(tmp_path):
    """The loop has one vdpbf16ps for each of the 20 accumulators, and spills none. It is compiled, and never run."""
    script = (
        "from numba import boolean, float32, uint32; from model.lstm.cpu import simd;"
        "tile = simd.create_tile_product(simd.TILE_HEIGHT, 2, False);"
        "function = simd.compile_internal(lambda c, a, b, flag: tile(c, a, b, 0, flag));"
        "function.compile((float32[:, :], uint32[:, :], uint32[:, :], boolean));"
        "print(*function.inspect_asm().values())"
    )
    variables = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16"}
    command = [sys.executable, "-c", script]
    assembly = subprocess.check_output(command, env=os.environ | variables, cwd=PROJECT_ROOT, text=True)
    loop_body = assembly[assembly.index("vdpbf16ps") : assembly.rindex("vdpbf16ps")]
    assert assembly.count("vdpbf16ps") == 20
    assert "(%rsp)" not in loop_body


def test_kernel_matches_reference_on_paper_shape():
    lstm, x = create_case(2, 50, 20, 256, 5, scale=0.3)
    actual_results = compute_results(lstm(x, 1), x, lstm.weights)
    expected_results = compute_results(run_reference_lstm(x, lstm.weights, 1), x, lstm.weights)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert (actual - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("thread_count", [2, 3, 7])
def test_kernel_is_bit_exact_across_thread_counts(thread_count, precision, monkeypatch):
    lstm, x = create_case(2, 37, 23, 19, 5, precision=precision)
    force_thread_count(monkeypatch, 1)
    expected = compute_results(lstm(x, 3), x, lstm.weights)
    force_thread_count(monkeypatch, thread_count)
    torch.testing.assert_close(compute_results(lstm(x, 3), x, lstm.weights), expected, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("thread_count", [1, 3, 7])
def test_kernel_ignores_stale_buffer_contents(thread_count, precision, monkeypatch):
    lstm, x = create_case(2, 37, 23, 19, 5, precision=precision)
    force_thread_count(monkeypatch, thread_count)
    expected = compute_results(lstm(x, 3), x, lstm.weights)
    lstm(x * float("nan"), 19).sum().backward()
    torch.testing.assert_close(compute_results(lstm(x, 3), x, lstm.weights), expected, rtol=0, atol=0)


def test_pending_forward_passes_use_separate_buffers():
    lstm, x = create_case(1, 9, 4, 6, 3)
    lstm(x, 1).sum().backward()  # fills the buffer cache
    actual = compute_results(lstm(x, 1) + lstm(2 * x, 1), x, lstm.weights)
    reference_y = run_reference_lstm(x, lstm.weights, 1) + run_reference_lstm(2 * x, lstm.weights, 1)
    torch.testing.assert_close(actual, compute_results(reference_y, x, lstm.weights))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_kernel_propagates_nan_within_window(precision):
    lstm, x = create_case(1, 9, 2, 6, 3, precision=precision)
    x.data[0, 0, 0] = float("nan")
    assert lstm(x, 1).isnan().all(dim=2).flatten().tolist() == [True, False]


@pytest.mark.parametrize("index", [np.s_[..., :4], np.s_[:0]], ids=["input_size", "empty"])
def test_run_inference_rejects_invalid_input(index):
    x, weights = convert_to_arrays(*create_case(2, 8, 3, 4, 5))
    with pytest.raises(ValueError):
        run_inference(x[index], weights, 1)


@pytest.mark.parametrize(
    "apply_corruption",
    [lambda weight: weight[:7], lambda weight: weight.astype(float), np.asfortranarray],
    ids=["width", "dtype", "memory_order"],
)
def test_run_inference_rejects_invalid_weight(apply_corruption):
    x, weights = convert_to_arrays(*create_case(2, 8, 3, 4, 5))
    weights[4] = apply_corruption(weights[4])
    with pytest.raises(ValueError):
        run_inference(x, weights, 1)


def test_run_inference_rejects_excessive_output_step_count():
    x, weights = convert_to_arrays(*create_case(2, 8, 3, 4, 5))
    with pytest.raises(ValueError, match="output_step_count"):
        run_inference(x, weights, 5)


def assert_reference_test_passes(cache_directory, **variables):
    """Run the two property tests in a subprocess with the environment `variables`."""
    tests = test_kernel_matches_reference, test_kernel_matches_reference_in_bf16
    command = [sys.executable, "-m", "pytest", "-q", *(f"{__file__}::{test.__name__}" for test in tests)]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)} | variables
    process = subprocess.run(command, env=environment, cwd=PROJECT_ROOT, capture_output=True, text=True)
    assert "2 passed" in process.stdout, process.stdout


def test_kernel_stays_in_bounds(tmp_path):
    assert_reference_test_passes(tmp_path, NUMBA_BOUNDSCHECK="1")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x86-64 processor")
def test_kernel_matches_reference_with_sse2(tmp_path):
    """SSE2 has narrower vectors and no fused multiply-add."""
    assert_reference_test_passes(tmp_path, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+sse2")


@pytest.fixture(scope="module")
def cache_hit_counts(tmp_path_factory):
    """Numba's cache hits in three successive processes, for a copy of the package with an unwritable `__pycache__`."""
    directory = tmp_path_factory.mktemp("numba_cache")
    shutil.copytree(PROJECT_ROOT / "model", directory / "model_copy", ignore=shutil.ignore_patterns("__pycache__"))
    kernel_directory = directory / "model_copy" / "lstm" / "cpu"
    (kernel_directory / "__pycache__").touch()  # unlike permissions, a regular file also blocks root
    script = (
        "import numpy as np; from model_copy.lstm.cpu.products import pack_matrix;"
        "pack_matrix(np.zeros((1, 1, 32), 'f4'), np.ones((1, 1), 'f4'), False, 0, 1);"
        "print(len(pack_matrix.stats.cache_hits))"
    )
    environment = {"HOME": str(directory), "XDG_CACHE_HOME": str(directory / "cache")}

    def count_cache_hits():
        return int(subprocess.check_output([sys.executable, "-c", script], cwd=directory, env=environment))

    hit_counts = {"cold": count_cache_hits(), "warm": count_cache_hits()}
    with (kernel_directory / "simd.py").open("a") as file:
        file.write("# changed\n")
    return hit_counts | {"after_edit": count_cache_hits()}


@pytest.mark.xdist_group("numba_cache")
def test_entry_point_is_cached_outside_unwritable_package(cache_hit_counts):
    assert cache_hit_counts["cold"] == 0
    assert cache_hit_counts["warm"] == 1


@pytest.mark.xdist_group("numba_cache")
def test_entry_point_cache_is_invalidated_by_other_kernel_file(cache_hit_counts):
    assert cache_hit_counts["after_edit"] == 0


def test_compile_internal_disables_reference_counting():
    with pytest.raises(Exception, match="NRT"):
        compile_internal(lambda: np.zeros(3)).compile(())
