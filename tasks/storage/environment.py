"""Environment variables for Prefect and MLflow. Values that the user has set take precedence."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

LOOPBACK_HOSTS = "127.0.0.1,localhost"
COMMAND_LINE_VARIABLE = "NEXTBAR_COMMAND_LINE"  # set in the processes whose logging nextbar configures


def _set_defaults(defaults: Mapping[str, str]) -> None:
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def disable_telemetry() -> None:
    _set_defaults(
        {
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
    )


def _build_client_variables() -> dict[str, str]:
    """Return MLflow's client settings, and `no_proxy` extended with the loopback hosts.

    A proxy would receive the servers' password, and could not reach the local loopback interface anyway.
    """
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if no_proxy != "*" and not no_proxy.endswith(LOOPBACK_HOSTS):
        no_proxy = f"{no_proxy},{LOOPBACK_HOSTS}".lstrip(",")
    defaults = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "4",  # 30 s if the server is down; the default takes 4 minutes
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }
    mlflow_variables = {name: os.environ.get(name, default) for name, default in defaults.items()}
    return mlflow_variables | {"no_proxy": no_proxy, "NO_PROXY": no_proxy}


def configure_process_environment(home: Path, verbose: bool) -> None:
    """Set the variables for the CLI and its subprocesses. Never call this in a program that only imports the flows."""
    os.environ.update(_build_client_variables() | {COMMAND_LINE_VARIABLE: "1"})
    _set_defaults({"PREFECT_HOME": str(home / "prefect")})
    if not verbose:
        _set_defaults({"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "MLFLOW_LOGGING_LEVEL": "ERROR"})
    warnings.filterwarnings("ignore", "Failed to create the Prefect home")  # a server creates it on demand


@contextmanager
def use_flow_environment() -> Iterator[None]:
    """Set the client variables for the block, then restore their previous values and MLflow's credentials."""
    client_variables = _build_client_variables()
    variable_names = (*client_variables, "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
    previous_values = {name: os.environ.get(name) for name in variable_names}
    os.environ.update(client_variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
