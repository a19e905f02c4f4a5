"""`python -m tasks.servers.prefect_server FD embedded|full` serves Prefect on a socket that already listens.

`prefect server start` can neither take a socket nor leave out its scheduler, so this builds the app itself.
"""

import asyncio
import gc
import socket
import sys

lazy import uvicorn

from ..storage.locks import create_lock
from .compat import create_prefect_app, create_prefect_database
from .retry_middleware import retry_run_creation


async def serve_prefect(listener: socket.socket, is_embedded: bool) -> None:
    gc.disable()  # the lazy imports below create millions of objects that are never freed
    app = create_prefect_app(is_embedded)
    with create_lock("prefect-database"):  # two commands may create it concurrently
        await create_prefect_database()
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(
        retry_run_creation(app), log_level="warning", timeout_graceful_shutdown=3, timeout_keep_alive=60
    )
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run(serve_prefect(socket.socket(fileno=int(sys.argv[1])), is_embedded=sys.argv[2] == "embedded"))
