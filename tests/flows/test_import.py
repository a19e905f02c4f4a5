"""What importing and running a flow leave unchanged in the calling program."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from .conftest import PROJECT_ROOT, get_shared_server_environment

OWN_FLOW_SCRIPT = """
import logging, flows.data, prefect
from prefect.settings import get_current_settings

@prefect.flow
def own_flow():
    prefect.get_run_logger().info("A line of the caller's flow.")

print(own_flow(return_state=True).state_details.flow_run_id, get_current_settings().home)
logging.basicConfig(level=logging.INFO, format="late: %(message)s")
logging.getLogger("caller").info("A line of the caller.")
logging.getLogger("prefect").info("A line of Prefect.")
"""


def run_python(arguments, home_directory):
    """Run Python with `arguments` as a user's program, which has none of the command line's variables."""
    shared_environment = get_shared_server_environment()
    environment = {
        name: value
        for name, value in shared_environment.items()
        if name in ("NEXTBAR_HOME", "NEXTBAR_YAHOO_URL") or name.startswith(("PREFECT_API_", "OMP_"))
    }
    environment |= {"HOME": str(home_directory), "PYTHONPATH": str(PROJECT_ROOT), "PATH": os.environ["PATH"]}
    process = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture(scope="module")
def calling_program(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("log") / "caller.log"
    process = run_python(["-m", "tests.flows.calling_program", log_path], tmp_path_factory.mktemp("home"))
    return SimpleNamespace(observations=json.loads(process.stdout), log=log_path.read_text())


@pytest.fixture(scope="module")
def own_flow_program(tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("home")
    process = run_python(["-c", OWN_FLOW_SCRIPT], home_directory)
    run_id, prefect_home = process.stdout.split()
    return SimpleNamespace(stderr=process.stderr, run_id=run_id, prefect_home=prefect_home, home=home_directory)


@pytest.mark.parametrize("step", ["import", "run"])
def test_flow_preserves_caller_loggers(calling_program, step):
    assert calling_program.observations[step]["loggers"] == calling_program.observations["start"]["loggers"]
    assert f"The caller logs after {step}." in calling_program.log


@pytest.mark.parametrize("step", ["import", "run"])
def test_flow_leaves_no_prefect_home(calling_program, step):
    assert not [path for path in calling_program.observations[step]["home"] if path.endswith(".prefect")]


def test_logging_can_be_configured_after_import(own_flow_program):
    assert "late: A line of the caller." in own_flow_program.stderr
    assert own_flow_program.stderr.count("A line of Prefect.") == 1


def test_caller_flow_keeps_its_prefect_home(own_flow_program):
    assert own_flow_program.prefect_home == str(own_flow_program.home / ".prefect")


def test_caller_flow_logs_to_console_and_api(own_flow_program, prefect_client):
    from prefect.client.schemas.filters import LogFilter

    logs = prefect_client.read_logs(LogFilter(flow_run_id={"any_": [own_flow_program.run_id]}))
    assert "A line of the caller's flow." in [log.message for log in logs]
    assert own_flow_program.stderr.count("A line of the caller's flow.") == 1
