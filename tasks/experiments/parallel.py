"""The task runners for sweep cells and backtest folds: this machine's threads, or a Dask cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from model.errors import UserError
from model.lstm.cpu import threads
from model.training.devices import STREAMS_PER_GPU

from ..tracking.client import get_mlflow_client
from ..tracking.runs import Run
from .cancellation import cancel_event
from .job import TrainingJob

CONNECT_TIMEOUT_SECONDS = 10


def _create_dask_runner(address: str, parent_run: Run) -> TaskRunner[Any]:
    if get_mlflow_client().get_run(parent_run.id).info.artifact_uri.startswith(("file:", "/")):
        raise UserError(
            "Workers share no disk, so --cluster needs an MLflow server that proxies artifacts. "
            "Point MLFLOW_TRACKING_URI and PREFECT_API_URL at servers that the workers can reach."
        )
    try:
        from distributed import Client
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise UserError("--cluster needs prefect-dask. Install nextbar with its `cluster` extra.") from None
    try:
        Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False).close()
    except OSError, ValueError:
        raise UserError(
            f"Cannot connect to a Dask scheduler at {address}. Give its address as tcp://HOST:PORT."
        ) from None
    return DaskTaskRunner(address=address)


def _create_thread_runner(jobs: Iterable[TrainingJob]) -> TaskRunner[Any]:
    gpu_count = torch.cuda.device_count() if any(job.recipe.device == "cuda" for job in jobs) else 0
    gpu_job_count = (STREAMS_PER_GPU + 1) * gpu_count  # one more job is evaluated while the streams train
    runner: Any = ThreadPoolTaskRunner(max_workers=max(threads.max_thread_count, gpu_job_count))
    return runner


@contextmanager
def open_task_runner(
    jobs: Iterable[TrainingJob], parent_run: Run, cluster_address: str | None
) -> Iterator[TaskRunner[Any]]:
    """Yield a task runner for `jobs`. If the block raises, cancel the trainings in this process and wait for them."""
    try:
        with (
            _create_dask_runner(cluster_address, parent_run)
            if cluster_address
            else _create_thread_runner(jobs) as runner
        ):
            try:
                yield runner
            except BaseException:
                cancel_event.set()  # the runner's exit waits for the threads, which now close their runs
                raise
    finally:
        cancel_event.clear()
