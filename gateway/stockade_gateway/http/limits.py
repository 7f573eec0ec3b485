"""Refuses what no route should have to read."""

from collections.abc import Callable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade_services.errors import InvalidArgument

F = TypeVar("F", bound=Callable[..., object])

MAX_BODY_BYTES = 4 << 20
_streaming_endpoints: set[object] = set()


def streams_body(endpoint: F) -> F:
    """Lifts the limit for a route that reads its body piece by piece and bounds it itself."""
    _streaming_endpoints.add(endpoint)
    return endpoint


class Limits:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise InvalidArgument("A URL cannot hold a NUL character.")
        received = 0

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES and scope.get("endpoint") not in _streaming_endpoints:
                # FastAPI would turn any other class of error into "cannot parse the body".
                raise HTTPException(
                    413, f"A request body can be {MAX_BODY_BYTES >> 20} MiB. Upload larger content as a file."
                )
            return message

        await self._app(scope, bounded, send)
