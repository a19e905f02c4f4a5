"""`nextbar up`"""

import asyncio
import signal
from collections.abc import Callable, Sequence

from tasks.forecasting.lists import ListChanges
from tasks.servers import addresses
lazy from tasks.reporting.status import SchedulerStatus, ScheduleStatus
lazy from tasks.tracking.runs import get_runs_page_url

from .managed_servers import check_servers_alive, run_managed_servers
from .watch_list import WatchList, read_watch_list, write_watch_list
lazy from ..command import connect_to_prefect
lazy from . import deployments, scheduled_lists, schedules


def run_scheduler(
    tickers: list[str],
    names: Sequence[str] | None,
    list_changes: ListChanges,
    cron: str | None,
    show_status: Callable[[SchedulerStatus], None],
) -> None:
    """Run the servers and the deployments until SIGINT or SIGTERM, and call `show_status` once they have started.

    If `names` or `cron` is None, or the source of `list_changes` is empty, the stored value applies.
    """
    watch_list = read_watch_list() or WatchList(list_ids=[])
    cron = watch_list.cron if cron is None else cron
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The servers start before the lazy imports are resolved.
    with run_managed_servers() as processes, connect_to_prefect():
        schedules.validate_cron(cron)
        forecast_lists = scheduled_lists.find_lists(watch_list, tickers, names, list_changes)
        failures = [
            failure
            for forecast_list in forecast_lists
            for failure in scheduled_lists.update_list(forecast_list, tickers, list_changes)
        ]
        list_ids = [forecast_list.id for forecast_list in forecast_lists]
        write_watch_list(list_ids, cron)
        synchronizer = schedules.ScheduleSynchronizer(list_ids, cron, has_cron_changed=cron != watch_list.cron)

        def report_startup(schedule_statuses: list[ScheduleStatus], is_paused: bool) -> None:
            password = addresses.get_server_credentials() if processes else None
            urls = addresses.get_prefect_ui_url(), addresses.get_mlflow_ui_url(), get_runs_page_url()
            show_status(SchedulerStatus(*urls, password, schedule_statuses, is_paused, failures))

        asyncio.run(deployments.serve_deployments(synchronizer, report_startup, lambda: check_servers_alive(processes)))
