"""Time each command, the Python interfaces and a served model, with peak memory, relative to `floor.py`.

    python benchmarks/commands.py DATA [SUITE...]

DATA holds GOOG.csv and a directory `panel` of Yahoo CSV files. The suites are start, one, paper, panel, large,
backtests, python and serve. Each runs in a new home directory, and the kernel is compiled before any timing.
"""

import itertools
import json
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pandas as pd
import psutil

import tasks  # noqa: F401  (disables the libraries' telemetry, also for floor.py)

BIN_DIRECTORY = Path(sys.executable).parent
NEXTBAR = BIN_DIRECTORY / "nextbar"
FLOOR_COMMAND = [sys.executable, Path(__file__).resolve().with_name("floor.py")]
WARM_UP_COMMAND = [NEXTBAR, "forecast", "--source", "sample", "--epochs", "1"]
SESSIONS_IN_FIVE_YEARS = 1260

RENDER_PAGE_SCRIPT = """
import sys, time
from flows.forecast import forecast
from tasks.reporting.daily_page import render_daily_page
from tasks.storage.settings import get_current_time
report = forecast(source=sys.argv[1]).record
start_time = time.perf_counter()
byte_count = len(render_daily_page(report, get_current_time()).encode())
seconds = time.perf_counter() - start_time
print(f"{'':5} {'of a forecast, the page':48} {seconds:7.2f} s, a file of {byte_count / 1e6:.2f} MB")
"""

REPEAT_FLOWS_SCRIPT = """
import sys, time
from flows.data import data
from flows.forecast import forecast
from flows.train import train
from model.recipe import CALIBRATED
for name, flow, options in [("data", data, {}), ("train", train, {"recipe": CALIBRATED}), ("forecast", forecast, {})]:
    flow(source=sys.argv[1], **options)
    start_time = time.perf_counter()
    flow(source=sys.argv[1], **options)
    seconds = time.perf_counter() - start_time
    print(f"{'warm':5} {name + '(), called again in one process':48} {seconds:7.2f} s", flush=True)
"""

MODEL_CALLS_SCRIPT = """
import pathlib, sys, time, pandas as pd, model
source = pathlib.Path(sys.argv[1])
paths = sorted(source.glob("*.csv")) if source.is_dir() else [source]
bars = pd.concat(pd.read_csv(path).assign(ticker=path.stem) for path in paths)
def time_call(name, function, *arguments, **options):
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    print(f"{'':5} {name + ', ' + sys.argv[2]:48} {time.perf_counter() - start_time:7.2f} s", flush=True)
    return result
trained = time_call("model.fit, with torch's import", model.fit, bars, train="2005:2019", progress=False)
time_call("predict_next", trained.predict_next, bars, [1, 5, 20])
rows = time_call("predict", trained.predict, bars)
time_call("model.score", model.score, rows, bars)
time_call("predict_risk", trained.predict_risk, bars, dict.fromkeys(bars["ticker"].unique(), 10))
time_call("plot of one ticker", trained.plot, bars, tickers=paths[0].stem)
time_call("save and model.load", lambda: trained.save(sys.argv[2]) or model.load(sys.argv[2]))
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def measure_resident_bytes(root_process):
    """Return the resident memory of `root_process` and its descendants, or 0 if one of them has exited."""
    try:
        return sum(process.memory_info().rss for process in (root_process, *root_process.children(recursive=True)))
    except psutil.Error:
        return 0


def measure_command(command, working_directory, environment):
    """Return the seconds that `command` takes, and its peak resident megabytes including its embedded server."""
    start_time, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as stderr_file:
        process = psutil.Popen(
            [*map(str, command)], cwd=working_directory, env=environment, stdout=subprocess.DEVNULL, stderr=stderr_file
        )
        for poll_index in itertools.count():
            if process.poll() is not None:
                break
            if poll_index % 20 == 10:
                peak_bytes = max(peak_bytes, measure_resident_bytes(process))
            time.sleep(0.01)
        seconds = time.perf_counter() - start_time
        stderr_file.seek(0)
        assert process.returncode in (0, 2), stderr_file.read().decode()  # 2 is the status of an invalid option
    time.sleep(0.5)  # an embedded server is still shutting down
    return seconds, peak_bytes / 1e6


class CommandTimer:
    """Times commands in a new home directory, relative to `floor.py`, which runs in a separate one."""

    def __init__(self, temporary_directory):
        self.home_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
        self.floor_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
        self.environment = os.environ | {
            "NEXTBAR_PREFECT_PORT": find_free_port(),
            "NEXTBAR_MLFLOW_PORT": find_free_port(),
            "NEXTBAR_HOME": str(self.home_directory),
            "PREFECT_HOME": str(self.home_directory / "prefect"),
        }
        self.floor_environment = os.environ | {
            "PREFECT_HOME": str(self.floor_directory),
            "MLFLOW_TRACKING_URI": f"sqlite:///{self.floor_directory}/mlflow.db",
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
        }
        self.state, self.floor_seconds = "", None

    def time_floor(self, state, repeat_count=3):
        """Time `floor.py` as the reference for later commands. `state` is cold, warm or up, and labels their rows."""
        self.state, self.floor_seconds = state, None
        self.floor_seconds = self.time_command("floor", FLOOR_COMMAND, repeat_count, is_floor=True)

    def time_command(self, label, command, repeat_count=1, is_floor=False):
        """Print a row for `command`, and return its median seconds."""
        directory = self.floor_directory if is_floor else self.home_directory
        environment = self.floor_environment if is_floor else self.environment
        measurements = [measure_command(command, directory, environment) for _ in range(repeat_count)]
        durations, peak_megabytes = zip(*measurements, strict=True)
        seconds = statistics.median(durations)
        ratio = f"{seconds / self.floor_seconds:.2f}x the floor" if self.floor_seconds else ""
        print(f"{self.state:5} {label:48} {seconds:7.2f} s {max(peak_megabytes):6.0f} MB  {ratio}", flush=True)
        return seconds

    def time_nextbar(self, label, source, arguments, repeat_count=1):
        source_arguments = ["--source", source] if source else []
        return self.time_command(label, [NEXTBAR, *arguments.split(), *source_arguments], repeat_count)

    def run_script(self, script, *arguments):
        command = [sys.executable, "-c", script, *arguments]
        subprocess.run(command, env=self.environment, cwd=self.home_directory, check=True)

    def warm_up_directories(self):
        measure_command(FLOOR_COMMAND, self.floor_directory, self.floor_environment)
        measure_command(WARM_UP_COMMAND, self.home_directory, self.environment)
        self.time_floor("warm")

    @contextmanager
    def run_servers(self):
        """Run `nextbar up`, and point `floor.py` at its servers."""
        command = [NEXTBAR, "up", "--source", "sample", "--cron", "0 0 1 1 *", "--json"]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                status = json.loads("".join(iter(lambda: process.stdout.readline() or "}\n", "}\n")) + "}")
                username, _, password = status["password"].partition(":")
                self.floor_environment |= {
                    "MLFLOW_TRACKING_USERNAME": username,
                    "MLFLOW_TRACKING_PASSWORD": password,
                    "PREFECT_API_URL": f"{status['prefect']}/api",
                    "PREFECT_API_AUTH_STRING": status["password"],
                    "MLFLOW_TRACKING_URI": status["mlflow"],
                }
                self.time_floor("up")
                yield
            finally:
                process.terminate()


def time_daily_commands(timer, source, size_label, repeat_count):
    """Time data, train and forecast. The ledger is deleted before each repeated forecast, so that it is recomputed."""
    timer.time_nextbar(f"data, {size_label}", source, "data", repeat_count)
    train_arguments = "train --recipe calibrated"
    timer.time_nextbar(f"{train_arguments}, {size_label}", source, f"{train_arguments} --out rows.parquet")
    if timer.state == "warm":
        timer.time_nextbar(f"forecast that trains, {size_label}", source, "forecast")
    delete_ledger_prefix = ["sh", "-c", 'rm -rf "$NEXTBAR_HOME/ledger"; exec "$@"', "-"]
    command = [*delete_ledger_prefix, NEXTBAR, "forecast", "--source", source]
    timer.time_command(f"forecast with a champion, {size_label}", command, repeat_count)


def time_query_commands(timer, source, size_label, repeat_count):
    """Time the read-only commands, and the imports that they require."""
    ticker = min(source.glob("*.csv")).stem if source.is_dir() else source.stem
    import_command = [sys.executable, "-c", "import pandas, pyarrow, mlflow"]
    timer.time_command("import pandas, pyarrow and mlflow", import_command, repeat_count)
    timer.time_nextbar(f"odds, {size_label}", source, f"odds {ticker} --below 50 --horizon 5", repeat_count)
    timer.time_nextbar(f"odds --chance, {size_label}", source, f"odds {ticker} --chance 10% --risk 500", repeat_count)
    timer.time_nextbar(f"list, {size_label}", None, "list", repeat_count)
    timer.time_nextbar(f"history, {size_label}", None, "history", repeat_count)
    timer.time_nextbar(f"status, {size_label}", None, "status", repeat_count)


def write_positions(timer, price_paths):
    path = timer.home_directory / "positions.csv"
    path.write_text("ticker,quantity\n" + "".join(f"{price_path.stem},10\n" for price_path in price_paths))
    return path


def time_all_commands(timer, source, size_label, repeat_count):
    timer.warm_up_directories()
    time_daily_commands(timer, source, size_label, repeat_count)
    timer.time_nextbar(f"forecast --horizon 1,5,10,25, {size_label}", source, "forecast --horizon 1,5,10,25")
    timer.time_nextbar(f"score, {size_label}", source, "score rows.parquet")
    paths = sorted(source.glob("*.csv")) if source.is_dir() else [source]
    timer.time_nextbar(f"risk, {size_label}", source, f"risk {write_positions(timer, paths)}")
    time_query_commands(timer, source, size_label, 3)
    timer.run_script(RENDER_PAGE_SCRIPT, source)


def backfill_ledger(home_directory):
    """Prepend five years of forecasts to a one-day ledger, and return its row count.

    Each is the day's forecast, rescaled to an earlier close and scored against the cached bars.
    """
    from model.evaluation.outcomes import add_scoring_columns, fill_outcomes
    from tasks.sources import cache
    from tasks.storage import ledger

    with mock.patch.dict(os.environ, NEXTBAR_HOME=str(home_directory)):
        (list_id,) = (path.name for path in home_directory.glob("ledger/*-file-*"))
        latest_rows, source_key = ledger.read_ledger(list_id), list_id.partition("-")[2]
        bars_by_ticker = {
            ticker: cache.read_history(source_key, ticker).bars for ticker in latest_rows["ticker"].unique()
        }
        closes = pd.DataFrame({ticker: bars["close"] for ticker, bars in bars_by_ticker.items()})
        days = closes.index[-SESSIONS_IN_FIVE_YEARS - 21 :]
        past_rows = latest_rows.loc[np.tile(latest_rows.index, SESSIONS_IN_FIVE_YEARS)].reset_index(drop=True)
        day_indices = np.arange(SESSIONS_IN_FIVE_YEARS).repeat(len(latest_rows))
        past_rows = past_rows.assign(as_of=days[day_indices], date=days[day_indices + past_rows["horizon"]], late=False)
        past_closes = closes.loc[days].to_numpy()[day_indices, closes.columns.get_indexer(past_rows["ticker"])]
        prices = past_rows.filter(regex=r"forecast$|q\d\d$|last_close")
        past_rows[prices.columns] = prices.mul(past_closes / past_rows["last_close"], axis=0)
        past_rows = add_scoring_columns(past_rows.assign(last_price=np.nan), {})
        ledger_rows = fill_outcomes(pd.concat([past_rows, latest_rows], ignore_index=True), bars_by_ticker)
        for month, partition in ledger.split_by_month(ledger_rows).items():
            ledger.write_partition(list_id, month, partition, ledger.build_partition_metadata(partition))
    return len(ledger_rows)


@cache
def create_large_panel(temporary_directory, data_directory):
    """Return a directory with ten copies of the panel, each with independent noise on its prices."""
    output_directory, rng = Path(tempfile.mkdtemp(dir=temporary_directory)), np.random.default_rng(0)
    for path in (data_directory / "panel").glob("*.csv"):
        bars = pd.read_csv(path, index_col=0)
        for copy_index in range(10):
            noisy_prices = bars.drop(columns="Volume").mul(np.exp(rng.normal(0, 0.002, len(bars))), axis=0).round(6)
            noisy_prices.join(bars["Volume"]).to_csv(output_directory / f"{path.stem}{copy_index}.csv")
    return output_directory


def get_sources_by_size(temporary_directory, data_directory):
    return {
        "1 ticker": data_directory / "GOOG.csv",
        "panel": data_directory / "panel",
        "10 panels": create_large_panel(temporary_directory, data_directory),
    }


def benchmark_cold_start(temporary_directory, data_directory):
    timer = CommandTimer(temporary_directory)
    for arguments in ("--help", "--version", "train --hiden 3"):
        timer.time_nextbar(arguments, None, arguments, 7)
    timer.time_floor("cold", 1)
    timer.time_nextbar("forecast, 1 ticker", data_directory / "GOOG.csv", "forecast")


def benchmark_one_ticker(temporary_directory, data_directory):
    timer, source = CommandTimer(temporary_directory), data_directory / "GOOG.csv"
    time_all_commands(timer, source, "1 ticker", 3)
    with timer.run_servers():
        time_daily_commands(timer, source, "1 ticker", 3)


def benchmark_paper_recipe(temporary_directory, data_directory):
    import step
    import torch

    from tasks.tracking.client import get_mlflow_client

    timer, source = CommandTimer(temporary_directory), data_directory / "GOOG.csv"
    timer.warm_up_directories()
    timer.time_nextbar("train, the paper's 100 epochs", source, "train GOOG")
    client = get_mlflow_client(f"sqlite:///{timer.home_directory}/mlflow.db")
    (run,) = client.search_runs(["1"], "params.recipe = 'paper'")
    training_end_time = client.get_metric_history(run.info.run_id, "train_seconds")[0].timestamp / 1000
    print(f"      of which {run.data.metrics['train_seconds']:.2f} s in epochs, ", end="")
    print(f"and {training_end_time - run.info.start_time / 1000:.2f} s from the run's start to the last epoch's end")
    thread_counts = {"ours": 1, "torch.nn.LSTM": 2}
    loop_seconds = dict.fromkeys(thread_counts, 0.0)
    for window_length, epoch_count in [*((2**exponent, 1) for exponent in range(1, 8)), (256, 100)]:
        step_functions = step.create_cpu_steps(1, 50, window_length, is_inference=False)
        for (label, thread_count), run_step in zip(thread_counts.items(), step_functions, strict=True):
            torch.set_num_threads(thread_count)
            run_step()
            start_time = time.perf_counter()
            for _ in range(epoch_count * math.ceil((2516 - window_length) / 20)):
                run_step()
            loop_seconds[label] += time.perf_counter() - start_time
    loop_summary = ", ".join(f"{label} {seconds:.2f} s" for label, seconds in loop_seconds.items())
    print("      bare loops of the same steps:", loop_summary)
    timer.time_nextbar("sweep of 4 such cells", source, "sweep GOOG --hidden 50 --seed 0,1,2,3")


def benchmark_panel(temporary_directory, data_directory):
    timer, source = CommandTimer(temporary_directory), data_directory / "panel"
    time_all_commands(timer, source, "panel", 1)
    print(f"      with a ledger of five years, {backfill_ledger(timer.home_directory):,} rows:", flush=True)
    time_query_commands(timer, source, "panel", 3)
    ticker = min(source.glob("*.csv")).stem
    timer.time_nextbar("history of one ticker's misses", None, f"history {ticker} --misses", 3)


def benchmark_large_panel(temporary_directory, data_directory):
    timer = CommandTimer(temporary_directory)
    time_all_commands(timer, create_large_panel(temporary_directory, data_directory), "10 panels", 1)


def benchmark_backtests(temporary_directory, data_directory):
    timer = CommandTimer(temporary_directory)
    timer.warm_up_directories()
    for size_label, source in get_sources_by_size(temporary_directory, data_directory).items():
        timer.time_nextbar(f"backtest of 5 folds, {size_label}", source, "backtest --test 2011:2015")


def benchmark_python_api(temporary_directory, data_directory):
    timer = CommandTimer(temporary_directory)
    timer.warm_up_directories()
    timer.run_script(REPEAT_FLOWS_SCRIPT, data_directory / "GOOG.csv")
    for size_label, source in get_sources_by_size(temporary_directory, data_directory).items():
        timer.run_script(MODEL_CALLS_SCRIPT, source, size_label)


def measure_median_latency(client, port, bars):
    """Return the median seconds of 60 prediction requests for `bars`."""
    url = f"http://127.0.0.1:{port}/invocations"
    body = json.dumps({"dataframe_split": bars.to_dict("split", index=False)})
    responses = [client.post(url, content=body, headers={"Content-Type": "application/json"}) for _ in range(60)]
    return statistics.median(response.raise_for_status().elapsed.total_seconds() for response in responses)


def benchmark_serving(temporary_directory, data_directory):
    import mlflow.pyfunc

    warnings.filterwarnings("ignore", ".*Add type hints")
    timer, source = CommandTimer(temporary_directory), data_directory / "GOOG.csv"
    noop_script_path, noop_model_path = Path(temporary_directory, "noop.py"), Path(temporary_directory, "noop")
    noop_script_path.write_text(
        "import mlflow\ndef predict(model_input): return [0]\nmlflow.models.set_model(predict)\n"
    )
    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=timer.floor_environment["MLFLOW_TRACKING_URI"]):
        mlflow.pyfunc.save_model(noop_model_path, python_model=str(noop_script_path), pip_requirements=[])
    train_command = [NEXTBAR, "train", "--recipe", "calibrated", "--source", source]
    measure_command(train_command, timer.home_directory, timer.environment)
    bars = pd.read_csv(source)
    for label, model_path in (
        ("a model that does nothing", noop_model_path),
        ("the calibrated model", next(timer.home_directory.glob("artifacts/*/*/model"))),
    ):
        port = find_free_port()
        command = [BIN_DIRECTORY / "mlflow", "models", "serve", "-m", model_path, "--env-manager", "local", "-p", port]
        environment = timer.floor_environment | {"PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"}
        server = psutil.Popen(
            command, env=environment, cwd=temporary_directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=9), timeout=120) as client:
                for bar_count in (252, len(bars)):
                    seconds = measure_median_latency(client, port, bars.tail(bar_count))
                    row_label, megabytes = f"{label}, {bar_count} bars", measure_resident_bytes(server) / 1e6
                    print(f"serve {row_label:48} {1000 * seconds:7.1f} ms {megabytes:5.0f} MB", flush=True)
        finally:
            for process in (*server.children(recursive=True), server):
                process.kill()


SUITES = {
    "start": benchmark_cold_start,
    "one": benchmark_one_ticker,
    "paper": benchmark_paper_recipe,
    "panel": benchmark_panel,
    "large": benchmark_large_panel,
    "backtests": benchmark_backtests,
    "python": benchmark_python_api,
    "serve": benchmark_serving,
}


def main():
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        timer = CommandTimer(temporary_directory)
        measure_command(WARM_UP_COMMAND, timer.home_directory, timer.environment)  # compiles the kernel
        for suite_name in sys.argv[2:] or SUITES:
            SUITES[suite_name](temporary_directory, Path(sys.argv[1]).resolve())


if __name__ == "__main__":
    main()
