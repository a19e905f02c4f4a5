"""The servers, as child processes that exit with this one."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence

from model.errors import UserError

from ..storage.settings import ensure_directory

HOST = "127.0.0.1"
AIRPLAY_PORT = 5000
MAX_LOG_BYTES = 10_000_000

Process = subprocess.Popen[bytes]


def _spawn_module(
    name: str, arguments: Sequence[str], environment: dict[str, str], inherited_fds: Sequence[int] = ()
) -> Process:
    """Run the module `arguments[0]` in NEXTBAR_HOME, logging to logs/`name`.log. It exits when its stdin closes."""
    log_path = ensure_directory("logs") / f"{name}.log"
    with log_path.open("w" if log_path.exists() and log_path.stat().st_size > MAX_LOG_BYTES else "a") as log_file:
        return subprocess.Popen(
            [sys.executable, "-m", "tasks.servers.parent_watchdog", *arguments],
            cwd=ensure_directory(),
            env=os.environ | {"NEXTBAR_HOME": str(ensure_directory())} | environment,
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            pass_fds=inherited_fds,
            start_new_session=True,  # Ctrl-C must reach this process first, to record the run's final state
        )


def bind_port(port: int, server_name: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        hint = " (on macOS, AirPlay Receiver)" if port == AIRPLAY_PORT and sys.platform == "darwin" else ""
        raise UserError(
            f"Port {port}, for {server_name}, cannot be used: {os.strerror(error.errno or 0)}. "
            f"Stop what uses it{hint}, or choose another with NEXTBAR_{server_name.upper()}_PORT."
        ) from None


def start_prefect(listener: socket.socket, password: str, ui_url: str, is_embedded: bool) -> Process:
    """Start Prefect on `listener`. The socket already queues requests, so a client need not wait for the start."""
    with listener:
        environment = {
            "PREFECT_HOME": str(ensure_directory("prefect")),
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{listener.getsockname()[1]}",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(not is_embedded),
            # Prefect records the block types as registered even if it has skipped them.
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
            "PREFECT_UI_URL": ui_url,  # for the links in notifications
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(ensure_directory("cache", "prefect-ui")),
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        }
        arguments = ["tasks.servers.prefect_server", str(listener.fileno()), "embedded" if is_embedded else "full"]
        return _spawn_module("prefect", arguments, environment, [listener.fileno()])


def start_mlflow(port: int, password: str, database_uri: str) -> Process:
    """Start MLflow on `port`. Artifacts are not proxied, so models keep local paths and load without a server."""
    arguments = [
        "mlflow", "server", "--app-name", "nextbar", "--host", HOST, "--port", str(port), "--workers", "1",
        "--backend-store-uri", database_uri, "--default-artifact-root", ensure_directory("artifacts").as_uri(),
        "--no-serve-artifacts", "--allowed-hosts", f"{HOST}:{port},localhost:{port}",
    ]  # fmt: skip
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "NEXTBAR_SERVER_PASSWORD": password}
    return _spawn_module("mlflow", arguments, environment)
