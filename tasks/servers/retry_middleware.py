"""ASGI middleware that repeats a request to create a flow run while Prefect's database is locked.

Prefect responds with status 503 and rolls the transaction back. Its Python client retries, but its UI does not.
"""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApp = Callable[[Message, Receive, Send], Awaitable[None]]

RUN_CREATION_PATHS = ("/create_flow_run", "/flow_runs/")
RETRY_DELAYS_SECONDS = (0.1, 0.2, 0.5, 1, 2, 4)


class ServiceUnavailableError(Exception):
    pass


def retry_run_creation(app: AsgiApp) -> AsgiApp:
    async def serve_request(scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not scope["path"].endswith(RUN_CREATION_PATHS):
            return await app(scope, receive, send)
        received_messages: list[Message] = []

        def replay_request() -> Receive:
            """Return a `receive` that first repeats the messages which earlier attempts have consumed."""
            pending_messages = list(received_messages)

            async def receive_and_record() -> Message:
                if pending_messages:
                    return pending_messages.pop(0)
                received_messages.append(message := await receive())
                return message

            return receive_and_record

        async def send_unless_unavailable(message: Message) -> None:
            if message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE:
                raise ServiceUnavailableError
            await send(message)

        for delay in RETRY_DELAYS_SECONDS:
            with suppress(ServiceUnavailableError):
                return await app(dict(scope), replay_request(), send_unless_unavailable)
            await asyncio.sleep(delay)
        return await app(scope, replay_request(), send)

    return serve_request
