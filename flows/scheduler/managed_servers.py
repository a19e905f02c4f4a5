"""The servers that `nextbar up` manages: Prefect and MLflow, each unless an environment variable sets its URL."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx

from model.errors import UserError
from tasks.servers import addresses
from tasks.servers.processes import HOST, Process, bind_port, start_mlflow, start_prefect
from tasks.storage.locks import acquire_exclusive_lock
from tasks.storage.settings import ensure_directory, get_settings, restrict_home_permissions
lazy from tasks.tracking.client import get_mlflow_client

STARTUP_TIMEOUT_SECONDS = 180
SHUTDOWN_TIMEOUT_SECONDS = 15

ProcessesByName = dict[str, Process]


def _stop_servers(processes: ProcessesByName) -> None:
    for process in processes.values():
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=SHUTDOWN_TIMEOUT_SECONDS)  # closes stdin, and the server exits on EOF
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # a child process may outlive the server


def check_servers_alive(processes: ProcessesByName) -> None:
    for name, process in processes.items():
        if process.poll() is not None:
            raise UserError(f"The {name} server has stopped. See {ensure_directory('logs') / name}.log.")


def _wait_until_healthy(health_url: str, processes: ProcessesByName) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        check_servers_alive(processes)
        with suppress(httpx.TransportError):
            if httpx.get(health_url, timeout=2, trust_env=False).is_success:
                return
        time.sleep(0.2)
    raise UserError(
        f"{health_url} did not respond within {STARTUP_TIMEOUT_SECONDS} s. See the logs in {ensure_directory('logs')}."
    )


@contextmanager
def run_managed_servers() -> Iterator[ProcessesByName]:
    """Start the servers and yield their processes.

    Once they are healthy, their URLs are written to nextbar's home, where other commands read them.
    """
    processes: ProcessesByName = {}
    urls_by_name, settings = {}, get_settings()
    restrict_home_permissions()
    with ExitStack() as stack:
        stack.enter_context(
            acquire_exclusive_lock(addresses.UP_LOCK, "`nextbar up` is already running for this home. Stop it first.")
        )
        addresses.get_addresses_path().unlink(missing_ok=True)
        stack.callback(_stop_servers, processes)
        stack.callback(addresses.get_addresses_path().unlink, missing_ok=True)
        if not os.environ.get("PREFECT_API_URL"):
            listener = bind_port(settings.prefect_port, "Prefect")
            processes["prefect"] = start_prefect(
                listener, addresses.get_server_credentials(), addresses.get_prefect_ui_url(), is_embedded=False
            )
            urls_by_name["prefect"] = f"http://{HOST}:{settings.prefect_port}"
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            bind_port(settings.mlflow_port, "MLflow").close()
            get_mlflow_client()  # creates the database under nextbar's lock, before the server can race with a command
            processes["mlflow"] = start_mlflow(
                settings.mlflow_port, addresses.get_server_credentials(), addresses.get_local_mlflow_uri()
            )
            urls_by_name["mlflow"] = f"http://{HOST}:{settings.mlflow_port}"
        for name, url in urls_by_name.items():
            _wait_until_healthy(f"{url}/api/health" if name == "prefect" else f"{url}/health", processes)
        addresses.get_addresses_path().write_text(json.dumps(urls_by_name))
        yield processes
