"""The task runs, dependencies and logs that Prefect records for real flow runs."""

import re
from dataclasses import dataclass
from uuid import uuid4

import pytest
from prefect import get_client, tags
from prefect.client.schemas.filters import FlowRunFilter, LogFilter

from flows.backtest import backtest
from flows.command import connect_to_prefect
from flows.forecast import forecast
from flows.sweep import sweep
from flows.train import train
from model.recipe import Grid, Recipe
from tests import synthetic_data
from tests.flows.conftest import wait_until

pytestmark = pytest.mark.xdist_group("task_graph")

WINDOW_LENGTHS = [2, 4, 8, 16, 32, 64, 128, 256]
PAPER_CHAIN = [
    "compute_returns",
    "build_sliding_windows",
    *(f"train_stage window={length} ABC" for length in WINDOW_LENGTHS),
    "evaluate_model",
    "log_metrics",
    "log_artifacts",
]
TRAIN_CHAIN = ["download_bars", *PAPER_CHAIN, "register_model"]


@dataclass(frozen=True)
class RecordedRun:
    flow_run_id: object
    task_runs: list  # in start order

    @property
    def task_names(self):
        """Return the names of `task_runs`, without the random suffix that Prefect appends by default."""
        return [re.sub(r"^(\w+)-[0-9a-f]{3}$", r"\1", task_run.name) for task_run in self.task_runs]

    def list_upstream_names(self, task_name):
        names_by_id = dict(zip((task_run.id for task_run in self.task_runs), self.task_names, strict=True))
        task_inputs = self.task_runs[self.task_names.index(task_name)].task_inputs.values()
        return {names_by_id.get(dependency.id) for dependencies in task_inputs for dependency in dependencies}


def record_run(flow, last_task_name, **parameters):
    """Run `flow` with `parameters`, and return its RecordedRun once Prefect's server has recorded `last_task_name`."""
    with tags(tag := uuid4().hex):
        flow(**parameters)
    with connect_to_prefect(), get_client(sync_client=True) as client:
        (flow_run,) = client.read_flow_runs(flow_run_filter=FlowRunFilter(tags={"all_": [tag]}))

        def read_complete_run():
            task_runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
            if not all(task_run.state and task_run.state.is_completed() for task_run in task_runs):
                return None
            recorded_run = RecordedRun(flow_run.id, sorted(task_runs, key=lambda task_run: task_run.start_time))
            return recorded_run if recorded_run.task_names[-1:] == [last_task_name] else None

        return wait_until(read_complete_run)


def write_ticker_csv_files(directory, tickers):
    for seed, ticker in enumerate(tickers):
        synthetic_data.write_csv(synthetic_data.generate_bars(700, seed), directory / f"{ticker}.csv")
    return directory


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_ticker_csv_files(tmp_path_factory.mktemp("prices"), ["ABC"])


@pytest.fixture(scope="module")
def train_run(source):
    return record_run(train, "register_model", source=source, recipe=Recipe(hidden=4, epochs=2))


def test_train_runs_chain_with_eight_stages(train_run):
    assert train_run.task_names == TRAIN_CHAIN


@pytest.mark.parametrize("index", range(1, len(TRAIN_CHAIN)), ids=TRAIN_CHAIN[1:])
def test_train_task_depends_on_previous_task(train_run, index):
    assert TRAIN_CHAIN[index - 1] in train_run.list_upstream_names(TRAIN_CHAIN[index])


def test_train_stage_depends_only_on_previous_stage(train_run):
    assert train_run.list_upstream_names("train_stage window=8 ABC") == {"train_stage window=4 ABC"}


@pytest.mark.parametrize("window_length", WINDOW_LENGTHS)
def test_train_stage_logs_loss_with_remaining_time(train_run, prefect_client, window_length):
    task_run = train_run.task_runs[train_run.task_names.index(f"train_stage window={window_length} ABC")]
    pattern = rf"\(window {window_length}\) ended with loss \d\S*, \d+ s left\."

    def read_matching_logs():
        logs = prefect_client.read_logs(LogFilter(task_run_id={"any_": [task_run.id]}))
        return [log for log in logs if re.search(pattern, log.message)]

    assert len(wait_until(read_matching_logs)) == 1


def test_train_runs_one_chain_for_pooled_tickers(tmp_path):
    source = write_ticker_csv_files(tmp_path, [f"T{index}" for index in range(6)])
    recorded_run = record_run(
        train, "register_model", source=source, recipe=Recipe(recipe="calibrated", epochs=1, window=4)
    )
    stage_task_names = ["train_stage window=2 6 tickers", "train_stage window=4 6 tickers"]
    task_names = recorded_run.task_names
    task_names.remove("train_ablation")  # it runs concurrently with the stages
    assert task_names == [*TRAIN_CHAIN[:3], *stage_task_names, *TRAIN_CHAIN[-4:]]
    assert recorded_run.list_upstream_names("train_ablation") == {"compute_returns"}


def test_sweep_cell_runs_training_chain(source):
    recorded_run = record_run(sweep, "log_sweep_report", source=source, lists=Grid(hidden=[3], epochs=[1]))
    assert recorded_run.task_names == [
        "download_bars",
        "estimate_durations",
        "ABC 1x3 seed=0",
        *PAPER_CHAIN,
        "log_sweep_report",
    ]


def test_backtest_fold_runs_training_chain(source):
    recipe = Recipe(hidden=3, epochs=1, test="2024-01-01:")
    recorded_run = record_run(backtest, "log_artifacts", source=source, recipe=recipe)
    assert recorded_run.task_names[3 : 3 + len(PAPER_CHAIN)] == PAPER_CHAIN


def test_first_forecast_runs_training_chain_before_forecasting(source):
    recorded_run = record_run(forecast, "queue_notification", source=source, recipe=Recipe(hidden=3, epochs=1))
    expected_prefix = ["download_bars", "verify_bars", "select_eligible_tickers", "score_ledger", *PAPER_CHAIN]
    expected_suffix = [
        "register_model",
        "promote_model",
        "forecast_with_champion",
        "record_forecasts",
        "write_daily_report",
        "queue_notification",
    ]
    assert recorded_run.task_names[: len(expected_prefix)] == expected_prefix
    assert recorded_run.task_names[-len(expected_suffix) :] == expected_suffix
