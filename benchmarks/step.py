"""Time a complete training step (forward, loss, backward, Adam) against torch.nn.LSTM, in interleaved rounds."""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import mse_loss

from model.lstm.cpu import threads
from model.lstm.cpu.autograd import select_precision
from model.lstm.cpu.stack import run_inference
from model.lstm.network import DenseLSTM
from model.training import devices
from model.training.adam import Adam
from model.training.steps import create_step

INPUT_SIZE, OUTPUT_SIZE, BATCH_SIZE, TEST_DAY_COUNT = 5, 4, 20, 252
GPU_STEPS_PER_SYNC = 10
ROUND_SECONDS = 0.15  # per function
HIDDEN_SIZES = [50, 100, 250, 500]
TORCH_THREAD_COUNTS = sorted({1, min(4, threads.max_thread_count), threads.max_thread_count})


class ReferenceLSTM(torch.nn.Module):
    def __init__(self, hidden_size, layer_count):
        super().__init__()
        self.lstm = torch.nn.LSTM(INPUT_SIZE, hidden_size, layer_count)
        self.dense = torch.nn.Linear(hidden_size, OUTPUT_SIZE)

    def forward(self, x):
        return self.dense(self.lstm(x)[0][-1])


def create_cpu_steps(layer_count, hidden_size, window_length, is_inference, precision="fp32"):
    """Return nextbar's step function and the reference's, each with its input in its preferred layout."""
    network = DenseLSTM(INPUT_SIZE, hidden_size, layer_count, OUTPUT_SIZE, torch.Generator(), precision)
    reference = ReferenceLSTM(hidden_size, layer_count)
    x = 0.02 * torch.randn(TEST_DAY_COUNT if is_inference else BATCH_SIZE, window_length, INPUT_SIZE)
    time_major_x = x.swapaxes(0, 1).contiguous()
    if is_inference:
        *lstm_weights, W, b = (weight.detach().numpy() for weight in (*network.lstm.weights, network.W, network.b))
        run_reference_inference = torch.inference_mode()(lambda: reference(time_major_x))
        return lambda: run_inference(x.numpy(), lstm_weights, 1) @ W + b, run_reference_inference
    target = 0.02 * torch.randn(BATCH_SIZE, 1, OUTPUT_SIZE)
    adam, reference_adam = Adam(network), torch.optim.Adam(reference.parameters(), fused=True)

    def run_reference_step():
        reference_adam.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = mse_loss(reference(time_major_x), target[:, 0])
        loss.backward()
        reference_adam.step()

    return lambda: adam.apply_gradients(mse_loss(network(x, 1), target), 1e-3), run_reference_step


def time_functions(cases, round_count):
    """Return the median milliseconds per call for each (function, torch thread count) in `cases`, interleaving them."""
    samples_by_case = [[] for _ in cases]
    for _ in range(round_count):
        for (function, thread_count), samples in zip(cases, samples_by_case, strict=True):
            torch.set_num_threads(thread_count)
            time.sleep(0.03)  # lets the previous function's OpenMP threads stop spinning
            function()
            start_time, call_count = time.perf_counter(), 0
            while (elapsed_seconds := time.perf_counter() - start_time) < ROUND_SECONDS:
                function()
                call_count += 1
            samples.append(1000 * elapsed_seconds / call_count)
    return [statistics.median(samples) for samples in samples_by_case]


def time_gpu_step(layer_count, hidden_size, options):
    """Return the milliseconds of nextbar's step as a training runs it, and of cuDNN's, eager and in a CUDA graph."""
    x = 0.02 * torch.randn(BATCH_SIZE, options.window, INPUT_SIZE).cuda()
    target = 0.02 * torch.randn(BATCH_SIZE, 1, OUTPUT_SIZE).cuda()
    time_major_x, batch = x.swapaxes(0, 1).contiguous(), (np.arange(BATCH_SIZE),)

    def create_nextbar_step(precision):
        network = DenseLSTM(INPUT_SIZE, hidden_size, layer_count, OUTPUT_SIZE, torch.Generator(), precision).cuda()
        return create_step(lambda row_indices: mse_loss(network(x[row_indices], 1), target), Adam(network))

    def create_graphed_reference_step(dtype):
        reference = ReferenceLSTM(hidden_size, layer_count).cuda()

        def compute_loss(row_indices):
            with torch.autocast("cuda", dtype, enabled=dtype is not None, cache_enabled=False):
                return mse_loss(reference(time_major_x), target[:, 0])

        return create_step(compute_loss, Adam(reference))

    eager_reference = ReferenceLSTM(hidden_size, layer_count).cuda()
    adam = torch.optim.Adam(eager_reference.parameters(), fused=True)

    def run_eager_reference_step(*_):
        adam.zero_grad()
        mse_loss(eager_reference(time_major_x), target[:, 0]).backward()
        adam.step()

    def repeat_step(step):
        for _ in range(GPU_STEPS_PER_SYNC):
            step(batch, 1e-3)
        torch.cuda.synchronize()

    steps = {
        "fp32": create_nextbar_step("fp32"),
        "cudnn": run_eager_reference_step,
        "cudnn_graph": create_graphed_reference_step(None),
        "bf16": create_nextbar_step("bf16"),
        "cudnn_graph_bf16": create_graphed_reference_step(torch.bfloat16),
        "cudnn_graph_fp16": create_graphed_reference_step(torch.float16),
    }
    durations_ms = time_functions([(partial(repeat_step, step), 1) for step in steps.values()], options.rounds)
    return {"layers": layer_count, "hidden": hidden_size} | {
        f"{name}_ms": duration_ms / GPU_STEPS_PER_SYNC for name, duration_ms in zip(steps, durations_ms, strict=True)
    }


def print_gpu_table(rows):
    table = pd.DataFrame(rows).set_index(["layers", "hidden"])
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print(table.round(3).to_string())
    table["cudnn_graph_half_ms"] = table[["cudnn_graph_bf16_ms", "cudnn_graph_fp16_ms"]].min(axis=1)
    for candidate, reference in itertools.product(["fp32", "bf16"], ["cudnn", "cudnn_graph", "cudnn_graph_half"]):
        speedups = table[f"{reference}_ms"] / table[f"{candidate}_ms"]
        mean_speedup = statistics.geometric_mean(speedups)
        print(f"{candidate} against {reference}: {mean_speedup:.2f}x, at least {speedups.min():.2f}x")


def measure_peak_gflops():
    """Return the GFLOP/s of a large float32 matrix product, with the faster of torch's BLAS and its oneDNN."""
    matrix = torch.randn(2048, 2048)
    onednn_matrix = matrix.to_mkldnn()
    cases = [
        (lambda: matrix @ matrix, threads.max_thread_count),
        (lambda: torch.nn.functional.linear(onednn_matrix, onednn_matrix), threads.max_thread_count),
    ]
    return 2 * 2048**3 / min(time_functions(cases, 5)) / 1e6


def time_cpu_step(layer_count, hidden_size, options):
    """Return the milliseconds of nextbar's step, and of torch's at its best thread count, and nextbar's GFLOP/s.

    A training step is also timed in bf16, if the processor has its instructions.
    """
    precisions = ["fp32"] if options.inference or select_precision("bf16") == "fp32" else ["fp32", "bf16"]
    cases = []
    for precision in precisions:
        step, reference_step = create_cpu_steps(layer_count, hidden_size, options.window, options.inference, precision)
        cases += [(step, 1), *((reference_step, thread_count) for thread_count in TORCH_THREAD_COUNTS)]
    durations_ms = np.reshape(time_functions(cases, options.rounds), (len(precisions), -1)).tolist()
    nextbar_ms, *reference_durations_ms = durations_ms[0]
    flops_per_window = options.window * 8 * hidden_size * (INPUT_SIZE + hidden_size * (2 * layer_count - 1))
    flop_count = flops_per_window * (TEST_DAY_COUNT if options.inference else 3 * BATCH_SIZE)
    row = {
        "layers": layer_count,
        "hidden": hidden_size,
        "ours_ms": nextbar_ms,
        "torch_ms": min(reference_durations_ms),
        "gflops": flop_count / nextbar_ms / 1e6,
    }
    if "bf16" in precisions:
        row |= {"ours_bf16_ms": durations_ms[1][0], "torch_bf16_ms": min(durations_ms[1][1:])}
    if options.busy:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            try:
                row["busy_ms"] = time_functions(cases[:1], options.rounds)[0]
            finally:
                busy_process.kill()
    return row


def format_speedup(rows, suffix):
    """Return the geometric mean and the minimum of the speed-ups in the columns with `suffix`."""
    if f"ours{suffix}_ms" not in rows[0]:
        return "not timed, as it needs a training step and AVX-512 BF16"
    speedups = [row[f"torch{suffix}_ms"] / row[f"ours{suffix}_ms"] for row in rows]
    return f"{statistics.geometric_mean(speedups):.2f}x, and at least {min(speedups):.2f}x"


def print_cpu_table(rows):
    peak_gflops = measure_peak_gflops()
    print(
        "network   ours ms  torch ms  speed-up  GFLOP/s  of peak"
        + "   ours bf16  torch bf16" * ("ours_bf16_ms" in rows[0])
    )
    for row in rows:
        nextbar_ms, reference_ms, gflops = row["ours_ms"], row["torch_ms"], row["gflops"]
        timings = f"{nextbar_ms:8.2f} {reference_ms:9.2f} {reference_ms / nextbar_ms:8.2f}x"
        throughput = f"{gflops:8.0f} {gflops / peak_gflops:8.0%}"
        slowdown = f"  {row['busy_ms'] / nextbar_ms:.2f}x slower when busy" if "busy_ms" in row else ""
        bf16_timings = "".join(f"{row[name]:12.2f}" for name in ("ours_bf16_ms", "torch_bf16_ms") if name in row)
        print(f"{row['layers']} x {row['hidden']:<4} {timings} {throughput}{bf16_timings}{slowdown}")
    print(f"Peak {peak_gflops:.0f} GFLOP/s on {threads.max_thread_count} threads.")
    print(f"Speed-up in fp32: {format_speedup(rows, '')}. In bf16: {format_speedup(rows, '_bf16')}.")


def parse_integers(text):
    return [int(item) for item in text.split(",")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=parse_integers, default=[1, 2, 3], help="comma-separated layer counts")
    parser.add_argument("--hidden", type=parse_integers, default=HIDDEN_SIZES, help="comma-separated hidden sizes")
    parser.add_argument("--window", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--inference", action="store_true", help="forecast 252 windows instead of training")
    parser.add_argument("--busy", action="store_true", help="also time nextbar while another process occupies one core")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    is_gpu = options.device == "cuda"
    time_step, print_table = (time_gpu_step, print_gpu_table) if is_gpu else (time_cpu_step, print_cpu_table)
    with devices.use_device(options.device):
        rows = [
            time_step(layer_count, hidden_size, options)
            for hidden_size, layer_count in itertools.product(options.hidden, options.layers)
        ]
    if options.json:
        print(json.dumps(rows))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()
