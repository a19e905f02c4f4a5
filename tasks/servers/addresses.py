"""The addresses of Prefect and MLflow: from the environment, else from a running `nextbar up`, else embedded."""

import json
import os
import secrets
from functools import cache
from pathlib import Path

from ..storage.locks import is_lock_held
from ..storage.settings import ensure_directory, get_settings, restrict_home_permissions
from .processes import HOST, Process, bind_port, start_prefect

UP_LOCK = "up"
ADDRESS_VARIABLES = {"prefect": "PREFECT_API_URL", "mlflow": "MLFLOW_TRACKING_URI"}  # for external servers


def get_server_credentials() -> str:
    """Return user:password for the servers of `up`. Without it, any local user or web page could control them."""
    path = ensure_directory() / "password"
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(f"nextbar:{secrets.token_urlsafe(18)}")
    return path.read_text().strip()


def get_addresses_path() -> Path:
    return get_settings().home / "up.json"


def read_up_addresses() -> dict[str, str]:
    """Return the addresses of the servers that a running `up` has started, by name."""
    try:
        addresses = json.loads(get_addresses_path().read_text())
    except OSError, ValueError:
        return {}
    return addresses if is_lock_held(UP_LOCK) else {}


@cache
def _start_embedded_prefect(home: Path) -> tuple[str, str, Process]:
    """Start one server for each `home`, and return its URL, password and process.

    Prefect's own temporary server starts only after Prefect is imported, has no password, and survives `kill -9`.
    """
    listener, password = bind_port(0, "Prefect"), f"nextbar:{secrets.token_urlsafe(18)}"
    url = f"http://{HOST}:{listener.getsockname()[1]}/api"
    return url, password, start_prefect(listener, password, get_prefect_ui_url(), is_embedded=True)


def ensure_prefect_api() -> tuple[str, str | None]:
    """Return Prefect's API URL and password. Call it early, since an embedded server starts in the background."""
    restrict_home_permissions()
    if url := os.environ.get("PREFECT_API_URL"):
        return url, os.environ.get("PREFECT_API_AUTH_STRING")
    if address := read_up_addresses().get("prefect"):
        return f"{address}/api", get_server_credentials()
    return _start_embedded_prefect(get_settings().home)[:2]


def get_mlflow_database_path() -> Path:
    return get_settings().home / "mlflow.db"


def get_local_mlflow_uri() -> str:
    return f"sqlite:///{get_mlflow_database_path()}"


def get_mlflow_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or read_up_addresses().get("mlflow") or get_local_mlflow_uri()


def _strip_credentials(url: str) -> str:
    scheme, _, location = url.partition("://")
    return f"{scheme}://{location.rpartition('@')[2].rstrip('/')}"


def get_prefect_ui_url() -> str:
    """Return the URL for a browser. For an embedded server, return the one that `up` will use."""
    configured_url = os.environ.get("PREFECT_UI_URL") or os.environ.get("PREFECT_API_URL", "").rstrip("/").removesuffix(
        "/api"
    )
    return _strip_credentials(
        configured_url or read_up_addresses().get("prefect") or f"http://{HOST}:{get_settings().prefect_port}"
    )


def get_mlflow_ui_url() -> str:
    uri = get_mlflow_uri()
    return _strip_credentials(
        get_settings().mlflow_ui_url
        or (uri if uri.startswith("http") else f"http://{HOST}:{get_settings().mlflow_port}")
    )


def uses_up_servers() -> bool:
    return any(not os.environ.get(ADDRESS_VARIABLES[name]) for name in read_up_addresses())


def describe_connection_error(error: BaseException) -> str | None:
    """Return a message for the user if `error` is a failed connection or login to a server, or else None."""
    message, library = str(error), type(error).__module__.partition(".")[0]
    if library == "mlflow" and "error code 401" in message:
        return "MLflow rejects the credentials. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    if library == "mlflow" and "API request to" in message:
        return (
            f"MLflow is unreachable at {_strip_credentials(get_mlflow_uri())}. Start it, or check MLFLOW_TRACKING_URI."
        )
    if (
        library == "httpx"
        or "Failed to reach API" in message
        or (library == "prefect" and "401 Unauthorized" in message)
    ):
        if url := os.environ.get("PREFECT_API_URL"):
            return f"Prefect at {_strip_credentials(url)} is unreachable. Check PREFECT_API_URL and its password."
        return f"The Prefect server is unreachable. See {ensure_directory('logs') / 'prefect.log'}."
    return None
