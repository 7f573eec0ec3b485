"""Refuses what no route should have to read."""

from collections.abc import Callable
from typing import TypeVar

from fastapi.params import Form
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade_gateway.core.bodies import TOO_MANY_VALUES, has_too_many_values
from stockade_services.errors import InvalidArgument

F = TypeVar("F", bound=Callable[..., object])

MAX_BODY_BYTES = 4 << 20
MAX_FORM_BYTES = 16 << 10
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
        body = bytearray()

        async def bounded() -> Message:
            message = await receive()
            if message["type"] == "http.request" and scope.get("endpoint") not in _streaming_endpoints:
                body.extend(message.get("body", b""))
                _check(scope, body, is_whole=not message.get("more_body"))
            return message

        await self._app(scope, bounded, send)


def _check(scope: Scope, body: bytearray, *, is_whole: bool) -> None:
    """FastAPI would turn any other class of error into "cannot parse the body"."""
    if len(body) > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"A request body can be {MAX_BODY_BYTES >> 20} MiB. Upload larger content as a file."
        )
    if parsed_as := getattr(scope.get("route"), "body_field", None):
        if isinstance(parsed_as.field_info, Form) and len(body) > MAX_FORM_BYTES:
            raise HTTPException(413, f"This form can be {MAX_FORM_BYTES >> 10} KiB.")
        if is_whole and has_too_many_values(bytes(body)):
            raise HTTPException(400, TOO_MANY_VALUES)
    if is_whole:
        body.clear()
