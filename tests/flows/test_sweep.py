import signal
import subprocess
from types import SimpleNamespace

import pandas as pd
import pytest

from flows.command import Incomplete
from flows.sweep import sweep
from model.errors import UserError
from model.lstm.cpu import threads
from model.recipe import Grid
from tests import synthetic_data
from tests.flows.child_job_helpers import find_child_runs, inject_job_failure, write_price_directory
from tests.flows.conftest import (
    build_pausing_command,
    find_runs_by_source,
    get_shared_server_environment,
    isolate_module_fixture,
    list_artifact_paths,
    run_nextbar,
    run_process,
    wait_until,
    write_prices_csv,
)

pytestmark = pytest.mark.xdist_group("sweep")

LEARNING_RATE_GRID = Grid(
    recipe=["calibrated"], epochs=[1], head_start=[False], learning_rate=[0.001, 0.02], test=["2024:2024"]
)


@pytest.fixture(scope="module")
def retried_sweep(tmp_path_factory):
    """Run a sweep whose last cell fails, then rerun it with a failure injected into each of the other cells."""
    grid = Grid(hidden=[4, 5], seed=[0, 1], epochs=[2], patience=[1])

    def is_last_cell(job):
        return (job.recipe.hidden, job.recipe.seed) == (5, 1)

    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        source = write_prices_csv(directory)
        with monkeypatch.context() as patch, pytest.raises(Incomplete) as raised:
            inject_job_failure(patch, is_last_cell)
            sweep(source=source, lists=grid)
        inject_job_failure(monkeypatch, lambda job: not is_last_cell(job))
        result = sweep(source=source, lists=grid)
    return SimpleNamespace(error=raised.value, result=result, cell_runs=find_child_runs(source))


def test_sweep_error_names_failed_cell(retried_sweep):
    assert "ABC 1x5 seed=1: division by zero" in str(retried_sweep.error)


def test_sweep_with_failed_cell_returns_other_cells(retried_sweep):
    pd.testing.assert_frame_equal(retried_sweep.error.result.rows, retried_sweep.result.rows[:3])


def test_sweep_page_names_failed_cell(retried_sweep):
    assert "ABC 1x5 seed=1 failed" in retried_sweep.error.result.record.page_html


def test_sweep_cell_run_names_show_shared_options(retried_sweep):
    assert any(
        run.info.run_name.startswith("ABC 1x5 seed=1 paper epochs=2 patience=1") for run in retried_sweep.cell_runs
    )


def test_sweep_retries_only_failed_cell(retried_sweep):
    assert [run.info.status for run in retried_sweep.cell_runs] == ["FINISHED"] * 4


def test_sweep_cells_log_same_mlflow_keys(retried_sweep):
    assert len({(*sorted(run.data.params), *sorted(run.data.metrics)) for run in retried_sweep.cell_runs}) == 1


def test_sweep_logs_artifacts(retried_sweep):
    assert list_artifact_paths(retried_sweep.result.summary["run_id"]) >= {"heat_map.png", "table.parquet"}


def test_sweep_selects_cell_with_lowest_validation_loss(retried_sweep):
    rows, summary = retried_sweep.result.rows, retried_sweep.result.summary
    best_cell = rows.loc[rows["validation_loss"].idxmin()]
    assert summary["best_on_validation"] == f"ABC 1x{best_cell['hidden']} seed={best_cell['seed']}"


def test_sweep_of_custom_grid_has_no_paper_rmse(retried_sweep):
    assert retried_sweep.result.rows["paper_rmse"].isna().all()


@pytest.fixture(scope="module")
def period_sweep_error(tmp_path_factory):
    """Sweep over three training periods, in which zero, one and two tickers have enough bars."""
    bars_by_ticker = {"old": synthetic_data.generate_bars(900), "new": synthetic_data.generate_bars(380, seed=1)}
    grid = Grid(recipe=["calibrated"], epochs=[1], train=[":2019", ":2022", ":2023"], test=["2024:2024"])
    with isolate_module_fixture(tmp_path_factory) as (directory, _), pytest.raises(Incomplete) as raised:
        sweep(source=write_price_directory(bars_by_ticker, directory / "prices"), lists=grid)
    return raised.value


def test_sweep_reports_period_with_insufficient_history(period_sweep_error):
    assert "2 tickers train=:2019: Insufficient history" in str(period_sweep_error)


def test_sweep_shows_ticker_count_per_period(period_sweep_error):
    summary = period_sweep_error.result.summary
    assert [cell["tickers_scored"] for cell in summary["cells"]] == [1, 2]
    assert "tickers_scored" in summary["columns"]


def test_sweep_shows_baselines_per_period(period_sweep_error):
    summary = period_sweep_error.result.summary
    assert [row["train"] for row in summary["baselines"]] == [cell["train"] for cell in summary["cells"]]


@pytest.fixture(scope="module")
def resumed_sweep(tmp_path_factory):
    """Send SIGTERM to `nextbar sweep` during its trainings, then run it to completion."""
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source, table_path = write_prices_csv(directory), directory / "table.csv"
        arguments = ["sweep", "--source", source, "--hidden", "30,40", "--epochs", 3, "--out", table_path]
        pausing_command = [*build_pausing_command(8, directory), *arguments]
        with run_process(pausing_command, env=get_shared_server_environment(), stderr=subprocess.PIPE) as process:
            wait_until(lambda: len(list(directory.glob("paused-*"))) == min(2, threads.max_thread_count))
            process.send_signal(signal.SIGTERM)
            _, interrupted_stderr = process.communicate(timeout=60)
        interrupted_runs = find_runs_by_source(source)
        resumed_process = run_nextbar(*arguments)
    return SimpleNamespace(
        interrupted_stderr=interrupted_stderr,
        interrupted_runs=interrupted_runs,
        process=resumed_process,
        runs=find_runs_by_source(source),
        table=pd.read_csv(table_path),
    )


def test_sweep_prints_network_count(resumed_sweep):
    assert "2 networks to train. From scratch" in resumed_sweep.interrupted_stderr


def test_interrupted_sweep_prints_no_traceback(resumed_sweep):
    assert "Traceback" not in resumed_sweep.interrupted_stderr


def test_interrupted_sweep_marks_runs_killed(resumed_sweep):
    assert {run.info.status for run in resumed_sweep.interrupted_runs} == {"KILLED"}


def test_resumed_sweep_restores_checkpoints(resumed_sweep):
    assert "resuming after epoch" in resumed_sweep.process.stderr


def test_resumed_sweep_finishes_interrupted_runs(resumed_sweep):
    assert [run.info.status for run in resumed_sweep.runs] == ["FINISHED"] * 3


def test_sweep_without_validation_selects_no_cell(resumed_sweep):
    assert "Best on" not in resumed_sweep.process.stdout


def test_sweep_writes_one_row_per_cell(resumed_sweep):
    assert resumed_sweep.table[["layers", "hidden", "seed"]].to_numpy().tolist() == [[1, 30, 0], [1, 40, 0]]


def test_sweep_writes_positive_rmse_per_cell(resumed_sweep):
    assert (resumed_sweep.table["rmse"] > 0).all()


def test_sweep_rejects_cluster_with_local_artifact_store(prices_csv):
    with pytest.raises(UserError, match="proxies artifacts"):
        sweep(source=prices_csv, lists=Grid(hidden=[3]), cluster="tcp://127.0.0.1:9")


@pytest.fixture(scope="module")
def validated_sweep(tmp_path_factory):
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = write_prices_csv(directory)
        result = sweep(source=source, lists=LEARNING_RATE_GRID, validate="2023-07-01:2023-12-31")
    best_index = result.rows["validation_loss"].idxmin()
    return SimpleNamespace(source=source, rows=result.rows, summary=result.summary, best_index=best_index)


def test_validated_sweep_evaluates_only_best_cell_on_test_period(validated_sweep):
    rows = validated_sweep.rows
    assert rows.index[rows["pinball"].notna()].tolist() == [validated_sweep.best_index]


def test_validated_sweep_names_best_cell(validated_sweep):
    best_learning_rate = validated_sweep.rows["learning_rate"][validated_sweep.best_index]
    assert f"learning_rate={best_learning_rate}" in validated_sweep.summary["best_on_validation"]


def test_validated_sweep_evaluates_each_cell_on_validation_period(validated_sweep):
    start_months = [run.data.params["test"][:7] for run in find_child_runs(validated_sweep.source)]
    assert sorted(start_months) == ["2023-07", "2023-07", "2024-01"]


def test_validated_sweep_reports_baselines(validated_sweep):
    baseline_row = validated_sweep.summary["baselines"][0]
    assert baseline_row["validation"] == "2023-07-03:2023-12-29"
    assert "har" in baseline_row


def test_sweep_rejects_validation_period_overlapping_test_period(prices_csv):
    with pytest.raises(UserError, match="has to end before the test"):
        sweep(source=prices_csv, lists=LEARNING_RATE_GRID, validate="2023:2024")
