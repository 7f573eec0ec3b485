"""Gives each request an id, answers whatever it raises, and records its metadata."""

import asyncio
import json
import time
from collections import Counter
from contextlib import suppress

from fastapi.routing import APIRoute
from fastapi.sse import format_sse_event
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade_gateway.core.cutoff import Cutoff
from stockade_gateway.core.principal import Principal, Requester
from stockade_gateway.core.store import Store
from stockade_gateway.http.errors import error_response, explain
from stockade_gateway.http.floods import PROMPT_REFUSALS, Floods
from stockade_gateway.http.sse import late_error
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services import logs
from stockade_services.errors import StockadeError
from stockade_services.events import Retention, new_event

FLUSH_SECONDS = 1.0
ANONYMOUS_PER_FLUSH = 100
COUNT_SECONDS = 10.0
REFUSALS_STORED_SINGLY = 10
"""For each log and status, between two counts."""
PROBES = ("/healthz", "/readyz")
_EVENT_STREAM, _POLICY_VIOLATION = "text/event-stream", 1008
log = logs.get_logger()


class RequestLog:
    """Gathers the metadata of requests, so that none of them waits for the disk. A flood is only counted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._events: list[Event] = []
        self._anonymous = 0
        self._refusals: Counter[tuple[str, str, int]] = Counter()

    def add(self, principal: Principal, status: int, details: dict[str, object]) -> bool:
        """False if it was only counted."""
        if status in PROMPT_REFUSALS:
            kind = (principal.org_id, principal.org_slug, status)
            self._refusals[kind] += 1
            if self._refusals[kind] > REFUSALS_STORED_SINGLY:
                return False
        elif principal.actor_type == "anonymous":
            self._anonymous += 1
            if self._anonymous > ANONYMOUS_PER_FLUSH:
                return False
        self._events.append(_event(principal, status, {"status": status, **details}))
        return True

    async def flush(self) -> None:
        if self._anonymous > ANONYMOUS_PER_FLUSH:
            self._count(Principal.system(), 0, {"count": self._anonymous - ANONYMOUS_PER_FLUSH})
        events, self._events, self._anonymous = self._events, [], 0
        if events:
            async with self._store.change() as change:
                change.events += events

    async def summarize(self) -> None:
        """For as long as a flood lasts, none of it is stored singly again."""
        floods = {kind: count for kind, count in self._refusals.items() if count > REFUSALS_STORED_SINGLY}
        self._refusals = Counter(dict.fromkeys(floods, REFUSALS_STORED_SINGLY))
        for (org_id, slug, status), count in floods.items():
            details: dict[str, object] = {"status": status, "count": count - REFUSALS_STORED_SINGLY}
            self._count(Principal.system(org_id, slug), status, details)
        await self.flush()

    def _count(self, system: Principal, status: int, details: dict[str, object]) -> None:
        self._events.append(_event(system, status, details))
        self._events[-1].outcome.reason = "summary"


def _event(principal: Principal, status: int, details: dict[str, object]) -> Event:
    return new_event(
        "http.request",
        principal.caller,
        action="http.request",
        resource=("request", principal.caller.request_id),
        status="denied" if status in (401, 403) else "failed" if status >= 400 else "completed",
        details=details,
        retention=Retention.HTTP_REQUEST,
    )


async def _say_why(refusal: StockadeError, scope: Scope, send: Send) -> None:
    """The last words on a WebSocket or on one of the API's own event streams."""
    if scope["type"] == "websocket":
        message: Message = {"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": refusal.code}
    elif isinstance(scope.get("route"), APIRoute):
        frame = format_sse_event(event="error", data_str=json.dumps(late_error(refusal)))
        message = {"type": "http.response.body", "body": frame, "more_body": True}
    else:
        return
    with suppress(OSError, RuntimeError):  # It may have gone, or stopped reading.
        await asyncio.wait_for(send(message), 1)


class Requests:
    def __init__(self, app: ASGIApp, request_log: RequestLog, cutoff: Cutoff) -> None:
        self._app = app
        self._cutoff = cutoff
        self._log = request_log
        self._floods = Floods()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The id is always ours: it ties audit events together, so a caller must not be able to borrow one.
        request_id = logs.begin_request()
        who = Requester(Principal(source_ip=scope["client"][0] if scope.get("client") else ""))
        began = time.monotonic()
        status, events = 0, False

        async def watched(message: Message) -> None:
            nonlocal status, events
            if message["type"] in (
                "http.response.start",
                "websocket.http.response.start",
                "websocket.accept",
            ):
                status = message.get("status", 101)
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id.encode())]
                events = Headers(raw=message["headers"]).get("content-type", "").startswith(_EVENT_STREAM)
                await self._floods.slow(who.principal, status)
            await send(message)

        try:
            async with self._cutoff.guarding(who):
                await self._app(scope, receive, watched)
        except Exception as error:
            if status and who.cut_by and (status == 101 or (events and scope["path"].startswith("/v1/"))):
                await _say_why(who.cut_by, scope, send)
            if status:
                # Leaving the response unfinished makes the server cut the connection, which the client sees.
                log.info("response cut short", code=explain(error.__cause__ or error).code)
            else:
                await error_response(error)(scope, receive, watched)
        finally:
            if scope["path"] not in PROBES:
                # The route's pattern, never its URL, which can name a customer's file.
                details: dict[str, object] = {
                    "method": scope.get("method", "GET"),
                    "route": getattr(scope.get("route"), "path", ""),
                    "duration_ms": round((time.monotonic() - began) * 1000, 1),
                }
                agent = Headers(scope=scope).get("user-agent", "")[:256]
                if self._log.add(who.principal, status, {**details, "user_agent": agent}):
                    log.info("request", status=status, **details)
