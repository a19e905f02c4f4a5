"""Worker processes give the same results as the calling process."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import loky
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from model.errors import UserError
from model.evaluation import periods
from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.forecasters.calibrated import ABLATION, NETWORK
from model.forecasters.forecaster import FittedForecaster
from model.recipe import CALIBRATED
from tasks.evaluation import evaluate_model
from tasks.experiments.planning import create_job
from tasks.forecasting.prediction import build_forecast_rows
from tasks.reporting.failures import format_failures
from tasks.servers import process_pool
from tasks.servers.process_pool import count_workers, map_in_processes, raise_user_errors
from tasks.sources.factory import create_source
from tests import synthetic_data
from tests.flows.conftest import PROJECT_ROOT, wait_until

pytestmark = pytest.mark.xdist_group("process_pool")

TRAINED_FORECASTERS = [
    FittedForecaster(forecaster, forecaster.load_pretrained_weights(CALIBRATED, date.max))
    for forecaster in (NETWORK, ABLATION)
]


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prices")
    for seed, (ticker, bar_count) in enumerate({"AAA": 700, "BBB": 650, "NEW": 30}.items()):
        synthetic_data.write_csv(synthetic_data.generate_bars(bar_count, seed), directory / f"{ticker}.csv")
    (directory / "BAD.csv").write_text("Date,Open,High,Low,Close\n2024-06-28,1,x,1,1\n")
    (directory / "notes.csv").write_text("name,quantity\nAAA,3\n")
    return directory


@pytest.fixture
def use_worker(monkeypatch):
    """Return a function after which a worker takes the first items of every map, even of a short one."""
    submitted_functions, submit = [], loky.ProcessPoolExecutor.submit

    def submit_and_wait_for_preparation(executor, function, *arguments):
        future = submit(executor, function, *arguments)
        if function is process_pool._prepare_worker:
            future.result()
        else:
            submitted_functions.append(function)
        return future

    def enable_worker():
        monkeypatch.setattr(process_pool, "MIN_ITEMS_PER_WORKER", 1)
        monkeypatch.setattr(process_pool, "MAX_PENDING_PER_WORKER", 5)
        monkeypatch.setattr(loky, "cpu_count", lambda: 2)
        monkeypatch.setattr(loky.ProcessPoolExecutor, "submit", submit_and_wait_for_preparation)
        return submitted_functions

    return enable_worker


def test_map_keeps_order_across_processes(use_worker):
    def identify_process(index):
        time.sleep(0.02)
        return index, os.getpid()

    use_worker()
    indices, process_ids = zip(*map_in_processes(identify_process, zip(range(30)), worker_count=1), strict=True)
    assert indices == tuple(range(30))
    assert len(set(process_ids)) == 2


def test_map_returns_user_error_of_worker(use_worker):
    def reject_ticker(ticker):
        raise UserError(f"{ticker} is invalid.")

    use_worker()
    (error,) = map_in_processes(reject_ticker, [("AAA",)], worker_count=1)
    assert repr(error) == "UserError('AAA is invalid.')"


def test_map_raises_other_error_of_worker(use_worker):
    use_worker()
    with pytest.raises(ZeroDivisionError):
        list(map_in_processes(lambda divisor: 1 / divisor, [(0,)], worker_count=1))


def test_map_completes_after_worker_dies(use_worker):
    def exit_in_worker(index, parent_id):
        if os.getpid() != parent_id:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.05)
        return index

    use_worker()
    argument_tuples = [(index, os.getpid()) for index in range(20)]
    assert list(map_in_processes(exit_in_worker, argument_tuples, worker_count=1)) == list(range(20))


def test_abandoned_map_restores_blas_thread_count():
    def reject_ticker():
        raise UserError("AAA is invalid.")

    with threadpool_limits(2, "blas"):
        results = raise_user_errors(map_in_processes(reject_ticker, [()] * 3, worker_count=1))
        with pytest.raises(UserError):
            next(results)
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}


@pytest.fixture
def parent_and_worker():
    """A process that has started a worker and then sleeps, and that worker."""
    script = (
        "import os, time; from tasks.servers.process_pool import _start_workers;"
        "print(_start_workers(1, 'os')[0].submit(os.getpid).result(), flush=True); time.sleep(60)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=PROJECT_ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        yield parent, psutil.Process(int(parent.stdout.readline()))
        parent.kill()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_worker_exits_with_killed_parent(parent_and_worker):
    parent, worker = parent_and_worker
    parent.kill()
    start_time = time.monotonic()
    wait_until(lambda: not is_alive(worker))
    assert time.monotonic() - start_time < process_pool.IDLE_TIMEOUT_SECONDS


def test_worker_ignores_interrupt(parent_and_worker):
    _, worker = parent_and_worker
    worker.send_signal(signal.SIGINT)
    time.sleep(1)
    assert is_alive(worker)


def test_worker_follows_change_of_home(use_worker, monkeypatch, tmp_path):
    use_worker()
    for name in ("first", "second"):
        monkeypatch.setenv("NEXTBAR_HOME", str(tmp_path / name))
        assert list(map_in_processes(lambda: os.environ["NEXTBAR_HOME"], [()], 1)) == [str(tmp_path / name)]


def test_other_thread_starts_no_workers(use_worker):
    use_worker()
    with ThreadPoolExecutor(1) as executor:
        assert (count_workers(100), executor.submit(count_workers, 100).result()) == (1, 0)


def test_worker_loads_same_market_data(use_worker, source_directory):
    expected = create_source(str(source_directory)).load()
    submitted_functions = use_worker()
    actual = create_source(str(source_directory)).load()
    assert len(submitted_functions) == 5 + 3
    assert list(actual.histories) == ["AAA", "BBB", "NEW"]
    assert format_failures(actual.failures) == format_failures(expected.failures) != {}
    assert [notice.ticker for notice in actual.skipped] == ["NOTES"]
    pd.testing.assert_frame_equal(pd.concat(actual.bars_by_ticker), pd.concat(expected.bars_by_ticker), rtol=0, atol=0)


def test_worker_builds_same_forecast_rows(use_worker, source_directory):
    market = create_source(str(source_directory)).load()
    artifact = ModelArtifact(*({ANY_TICKER: forecaster} for forecaster in TRAINED_FORECASTERS), {})
    arguments = market, artifact, [1, 5, 20], "har_online", datetime(2024, 6, 29, tzinfo=UTC)
    expected_rows, expected_failures = build_forecast_rows(*arguments)
    submitted_functions = use_worker()
    actual_rows, actual_failures = build_forecast_rows(*arguments)
    assert len(submitted_functions) == 3
    assert format_failures(actual_failures) == format_failures(expected_failures) != {}
    pd.testing.assert_frame_equal(actual_rows, expected_rows, rtol=1e-12)


def test_worker_gives_same_evaluation(use_worker, source_directory):
    market = create_source(str(source_directory)).load(["AAA", "BBB"])
    job = create_job(market, "train", CALIBRATED, periods.create_latest_year_split(market.bars_by_ticker, CALIBRATED))
    with threadpool_limits(1, "blas"):
        expected = evaluate_model.fn(*TRAINED_FORECASTERS, job)[1]
    submitted_functions = use_worker()
    actual = evaluate_model.fn(*TRAINED_FORECASTERS, job)[1]
    assert len(submitted_functions) == 2
    pd.testing.assert_frame_equal(actual.rows, expected.rows, rtol=1e-12)
    pd.testing.assert_frame_equal(actual.loss_table, expected.loss_table, check_exact=True)
