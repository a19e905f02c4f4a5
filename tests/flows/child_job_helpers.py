"""Helpers for the tests of flows that train child jobs: a sweep's cells and a backtest's folds."""

from flows import child_jobs
from tests import synthetic_data
from tests.flows.conftest import find_runs_by_source


def find_child_runs(source):
    return [run for run in find_runs_by_source(source) if "mlflow.parentRunId" in run.data.tags]


def inject_job_failure(monkeypatch, should_fail):
    """Make each child job for which `should_fail(job)` is true raise ZeroDivisionError."""
    original_train_and_evaluate = child_jobs.train_and_evaluate

    def train_or_raise(job, title, run):
        return 1 / 0 if should_fail(job) else original_train_and_evaluate(job, title, run)

    monkeypatch.setattr(child_jobs, "train_and_evaluate", train_or_raise)


def write_price_directory(bars_by_ticker, directory):
    """Create `directory` with one CSV file per ticker in `bars_by_ticker`, and return its path as a source name."""
    directory.mkdir()
    for ticker, bars in bars_by_ticker.items():
        synthetic_data.write_csv(bars, directory / f"{ticker}.csv")
    return str(directory)
