"""Begins a trace for each HTTP request, and times it."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade_gateway.http.requests import PROBES
from stockade_services import telemetry

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class Timed:
    """A caller's own `traceparent` is ignored: a tenant must not be able to write into another's trace."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        recorder = telemetry.active()
        if recorder is None or scope["type"] != "http" or scope["path"] in PROBES:
            return await self._app(scope, receive, send)
        status = 0

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        with recorder.http_request() as labels:
            try:
                await self._app(scope, receive, watched)
            except Exception as error:
                status = status or getattr(error, "http_status", 500)
                raise
            finally:
                labels["method"] = scope["method"] if scope["method"] in _METHODS else "other"
                # The route's pattern, never its URL, which can name a customer's file.
                labels["route"] = getattr(scope.get("route"), "path", "other")
                labels["status"] = str(status)
