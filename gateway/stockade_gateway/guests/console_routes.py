"""What the host sees of a guest: its serial console and its counters."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.guests.metrics import Metrics, Sample
from stockade_gateway.http.sse import EVENT_STREAM, Frames, event_stream
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.sandboxes.access import Access
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, NotFound

POLL_SECONDS = 0.5
_ANCHOR_BYTES = 4096


def unseen(before: bytes, after: bytes) -> bytes:
    """What is new in a window over the end of a growing log."""
    if after.startswith(before):
        return after[len(before) :]
    anchor = before[-_ANCHOR_BYTES:]
    return after.rpartition(anchor)[2]


def routes(access: Access, metrics: Metrics, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", tags=["sandboxes"])

    @router.get("/logs", response_class=PlainTextResponse, responses=EVENT_STREAM)
    async def read_console(
        principal: SandboxUser,
        sandbox_id: str,
        follow: bool = False,
        stream: Literal["both", "stdout", "stderr"] = "both",
    ) -> Response:
        """The end of the serial console, which is one stream whatever `stream` says.

        With `follow`, events named `line` until the machine goes.
        """
        _, host = await access.reach(principal, sandbox_id)
        call = host_pb2.GetConsoleLogRequest(caller=principal.caller, sandbox_id=sandbox_id)
        first = (await host.machines.GetConsoleLog(call)).output
        if not follow:
            return PlainTextResponse(first.decode(errors="replace"))

        async def lines() -> Frames:
            window, pending = first, first
            while True:
                *whole, pending = pending[-len(window) :].split(b"\n")
                for line in whole:
                    yield "line", {"line": line.decode(errors="replace").rstrip("\r")}
                await asyncio.sleep(POLL_SECONDS)
                try:
                    latest = (await host.machines.GetConsoleLog(call)).output
                except (NotFound, Conflict):
                    return
                window, pending = latest, pending + unseen(window, latest)

        return event_stream(lines(), settings.keepalive_seconds)

    @router.get("/metrics")
    async def read_metrics(principal: SandboxUser, sandbox_id: str) -> list[Sample]:
        """Recent readings by the host, oldest first. They count from its last start. It wakes nothing."""
        return await metrics.history(principal, sandbox_id)

    return router
