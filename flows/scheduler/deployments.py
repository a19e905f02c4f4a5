"""The deployments that `nextbar up` serves."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.deployments.runner import EntrypointType
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner

from model.errors import UserError
from tasks.reporting.status import ScheduleStatus
from tasks.servers.compat import exclude_schedules_from_update
from tasks.storage.settings import ensure_directory

from ..arguments import SERVED_ENVIRONMENT_VARIABLE
from ..backtest import backtest
from ..command import Command, close_abandoned_runs
from ..forecast import forecast
from ..sweep import sweep
from ..train import train
from . import missed_runs
from .schedules import ScheduleSynchronizer, build_list_parameters

MAINTENANCE_INTERVAL_SECONDS = 5
STALE_DATA_RETRY_COUNT = 6
FORECAST_TIMEOUT_HOURS = 12  # a run that hangs must end before the next session opens
USER_MANAGED_ATTRIBUTES = ("paused", "tags", "job_variables")  # a deployment keeps the values that were set in Prefect


async def _register_deployment(
    runner: Runner, flow: Command, defaults: dict[str, Any], overrides: dict[str, Any]
) -> UUID:
    """Add a deployment of `flow` to `runner`, and return its ID. Existing schedules are preserved.

    Its parameters are, in increasing precedence, `defaults`, those that the user set in Prefect, and `overrides`.
    """
    deployment = await flow.ato_deployment(flow.name, entrypoint_type=EntrypointType.MODULE_PATH)
    deployment.parameters = defaults | overrides
    async with get_client() as client:
        with suppress(ObjectNotFound):
            stored_deployment = await client.read_deployment_by_name(f"{flow.name}/{flow.name}")
            user_parameters = {name: value for name, value in stored_deployment.parameters.items() if value is not None}
            deployment.parameters = defaults | user_parameters | overrides
            for attribute in USER_MANAGED_ATTRIBUTES:
                setattr(deployment, attribute, getattr(stored_deployment, attribute))
    exclude_schedules_from_update(deployment)
    return await runner.aadd_deployment(deployment)


async def serve_deployments(
    synchronizer: ScheduleSynchronizer,
    report_startup: Callable[[list[ScheduleStatus], bool], None],
    check_servers: Callable[[], None],
) -> None:
    """Serve the deployments for the lists of `synchronizer` until SIGINT or SIGTERM, or until `check_servers` raises.

    The forecast has a dedicated runner, so no other run delays it. Once both runners have started,
    `report_startup` receives the schedules, and whether the forecast's deployment is paused.
    """
    os.environ[SERVED_ENVIRONMENT_VARIABLE] = "1"
    runners = [Runner(name=name, limit=1, pause_on_shutdown=False) for name in ("forecast", "on-demand")]
    forecast_runner, on_demand_runner = runners
    forecast_lists = synchronizer.read_lists()
    first_list, list_parameters = forecast_lists[0], build_list_parameters(forecast_lists)
    source_parameters = {
        "tickers": None if first_list.follows_source else first_list.members,
        "source": first_list.source,
    }
    forecast_defaults = {"waits": STALE_DATA_RETRY_COUNT, "limit_hours": FORECAST_TIMEOUT_HOURS}
    forecast_deployment_id = await _register_deployment(forecast_runner, forecast, forecast_defaults, list_parameters)
    deployment_ids = [
        forecast_deployment_id,
        await _register_deployment(on_demand_runner, train, {"recipe": {"recipe": "paper"}}, source_parameters),
        await _register_deployment(on_demand_runner, backtest, {"recipe": {"recipe": "calibrated"}}, source_parameters),
        await _register_deployment(on_demand_runner, sweep, {}, source_parameters),
    ]
    await asyncio.to_thread(synchronizer.synchronize_deployment, forecast_deployment_id)
    schedule_statuses, is_paused = await asyncio.to_thread(synchronizer.read_statuses, forecast_deployment_id)

    def run_maintenance() -> None:
        check_servers()
        with suppress(Exception):  # a server may be restarting, and the next iteration retries
            close_abandoned_runs()
            missed_runs.retry_crashed_runs(forecast_deployment_id)
            missed_runs.cancel_superseded_runs(forecast_deployment_id)
            synchronizer.synchronize_deployment(forecast_deployment_id)

    await asyncio.to_thread(missed_runs.close_interrupted_runs, deployment_ids)
    await asyncio.to_thread(run_maintenance)

    heartbeat_path = ensure_directory() / "heartbeat"
    stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
    runner_tasks = [asyncio.create_task(runner.start()) for runner in runners]
    try:
        while not all(runner.started for runner in runners) and not any(task.done() for task in runner_tasks):
            await asyncio.sleep(0.05)
        for signal_number in (signal.SIGINT, signal.SIGTERM):  # replaces the handler that the runners set at startup
            loop.add_signal_handler(signal_number, stop_event.set)
        report_startup(schedule_statuses, is_paused)
        awaited_tasks = [asyncio.create_task(stop_event.wait()), *runner_tasks]
        while True:
            completed_tasks, _ = await asyncio.wait(
                awaited_tasks, timeout=MAINTENANCE_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if completed_tasks:
                break
            await asyncio.to_thread(run_maintenance)
            if last_poll_time := forecast_runner.last_polled:  # the file's age measures the scheduler's health
                heartbeat_path.touch()
                os.utime(heartbeat_path, (last_poll_time.timestamp(), last_poll_time.timestamp()))
    finally:
        for task in runner_tasks:
            task.cancel()
        runner_errors = await asyncio.gather(*runner_tasks, return_exceptions=True)
    if not stop_event.is_set():
        raise UserError(f"The scheduler stopped. {' '.join(str(error) for error in runner_errors if error)}")
    await asyncio.to_thread(missed_runs.close_interrupted_runs, deployment_ids)
