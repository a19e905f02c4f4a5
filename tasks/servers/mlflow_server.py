"""`mlflow server --app-name nextbar`: MLflow behind the password in NEXTBAR_SERVER_PASSWORD."""

import base64
import os
import secrets
import signal
import threading
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .compat import get_mlflow_app

UNAUTHENTICATED_PATH = "/health"


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when `parent_pid` does. `mlflow server` runs the app in a child, which would otherwise keep the port."""
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)


def create_app() -> ASGIApp:
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    app = get_mlflow_app()
    expected_authorization = b"Basic " + base64.b64encode(os.environ["NEXTBAR_SERVER_PASSWORD"].encode())

    async def authenticate_request(scope: Scope, receive: Receive, send: Send) -> None:
        handler: ASGIApp = app
        if scope["type"] != "lifespan" and scope["path"] != UNAUTHENTICATED_PATH:
            headers = Headers(scope=scope)
            # A browser that has logged in adds the password to other pages' requests too.
            if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
                handler = PlainTextResponse("Other pages cannot use this server.", 403)
            elif not secrets.compare_digest(headers.get("authorization", "").encode(), expected_authorization):
                challenge = {"WWW-Authenticate": 'Basic realm="nextbar", charset="UTF-8"'}
                handler = PlainTextResponse(
                    "Log in with the user and password that `nextbar up` prints.", 401, challenge
                )
        await handler(scope, receive, send)

    return authenticate_request
