import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from flows.command import connect_to_prefect
from tests import synthetic_data
from tests.notification_servers import run_json_server

BIN_DIRECTORY = Path(sys.executable).parent
PROJECT_ROOT = Path(__file__).parents[2]


def unpack_stored_home(format_version, directory):
    shutil.unpack_archive(PROJECT_ROOT / f"tests/stored/{format_version}/home.tar.xz", directory)
    for checkpoint_path in directory.rglob("checkpoints/*"):
        checkpoint_path.touch()  # a checkpoint expires 30 days after its modification time


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def use_free_ports(monkeypatch):
    """Make `nextbar up` listen on free ports, and poll for scheduled runs every second."""
    for server_name in ("PREFECT", "MLFLOW"):
        monkeypatch.setenv(f"NEXTBAR_{server_name}_PORT", str(find_free_port()))
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    monkeypatch.setenv("PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS", "1")


def wait_until(predicate, timeout_seconds=180):
    """Poll `predicate`, and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"The predicate was still false after {timeout_seconds=}."
        time.sleep(0.1)
    return result


@contextmanager
def run_process(command, **popen_options):
    """Start `command` with `popen_options`, yield its process, and terminate its process group on exit."""
    # A shell's background job ignores SIGINT, and its children inherit that. A handler is instead reset to the default.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([*map(str, command)], start_new_session=True, text=True, **popen_options)
    try:
        yield process
    finally:
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(30)


def get_shared_server_environment():
    """Return an environment in which a command uses this process's Prefect server instead of starting one."""
    from tasks.servers import addresses

    url, auth_string = addresses.ensure_prefect_api()
    return os.environ | {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": auth_string}


def build_pausing_command(epoch_count, marker_directory):
    """Return a CLI prefix whose trainings pause after `epoch_count` epochs and write a file in `marker_directory`."""
    return [sys.executable, "-c", "from tests.flows.pausing_cli import main; main()", epoch_count, marker_directory]


def run_nextbar(*arguments, **run_options):
    """Run the CLI with `arguments`, passing `run_options` to `subprocess.run`, and return the completed process."""
    environment = run_options.pop("env", None) or get_shared_server_environment()
    run_options = {"env": environment, "timeout": 300} | run_options
    return subprocess.run(
        [BIN_DIRECTORY / "nextbar", *map(str, arguments)], capture_output=True, text=True, **run_options
    )


def find_runs_by_source(source):
    from tasks.tracking.client import search_all_runs

    return search_all_runs(f"params.source = '{source}'")


def list_artifact_paths(run_id):
    from tasks.tracking.client import get_mlflow_client

    return {artifact.path for artifact in get_mlflow_client().list_artifacts(run_id)}


@contextmanager
def run_up_command(*arguments, **popen_options):
    """Run `nextbar up` with `arguments`, and yield its process, its --json summary and a Prefect API client."""
    command = [BIN_DIRECTORY / "nextbar", "up", "--json", *arguments]
    with run_process(command, stdout=subprocess.PIPE, **popen_options) as process:
        summary = json.loads("".join(iter(lambda: process.stdout.readline() or "}\n", "}\n")) + "}")
        credentials = tuple(summary["password"].split(":"))
        with httpx.Client(base_url=f"{summary['prefect']}/api", auth=credentials, timeout=60) as api:
            yield process, summary, api


@contextmanager
def isolate_module_fixture(tmp_path_factory):
    """Yield the equivalents of `tmp_path` and `monkeypatch` for the setup of a module-scoped fixture.

    Like a test, the block runs in an empty working directory and must leave it empty.
    """
    working_directory = tmp_path_factory.mktemp("working")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(working_directory)
        yield tmp_path_factory.mktemp("fixture"), patch
    assert not list(working_directory.iterdir())


def write_prices_csv(directory):
    """Write 700 synthetic bars of ticker ABC in `directory`, and return the path."""
    return synthetic_data.write_csv(synthetic_data.generate_bars(700), directory / "abc.csv")


@pytest.fixture
def prefect_client():
    from prefect import get_client

    with connect_to_prefect(), get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def notification_server(monkeypatch):
    with run_json_server() as server:
        monkeypatch.setenv("NEXTBAR_NOTIFY_URL", server.url)
        yield server


@pytest.fixture
def prices_csv(tmp_path):
    """Return the path of a price file. The path is unique, so the test shares its source with no other."""
    return write_prices_csv(tmp_path)


@contextmanager
def open_browser(**page_options):
    """Yield a Chromium page, created with `page_options`, that resolves no host except 127.0.0.1."""
    from playwright.sync_api import sync_playwright

    if not (executable_path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable_path, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        page = browser.new_page(**{"viewport": {"width": 1500, "height": 1000}} | page_options)
        page.set_default_timeout(60_000)
        yield page
        browser.close()
