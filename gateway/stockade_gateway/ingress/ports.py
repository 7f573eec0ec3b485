"""Listing a sandbox's ports, and opening one. Every way in comes through here, and is recorded."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.ingress.events import IngressOpened
from stockade_gateway.ingress.tunnel import Tunnel
from stockade_gateway.sandboxes.access import Access
from stockade_protos.host.v1.guest_pb2 import ListPortsRequest
from stockade_services.errors import Exhausted, InvalidArgument

RECORD_SECONDS = 60
_MAX_RECORDS_REMEMBERED = 100_000


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    domain: str = Field("", pattern=r"^([a-z0-9-]+(\.[a-z0-9-]+)*)?$")
    """With `*.domain` pointing at the gateway, each port gets an origin of its own."""
    connections: int = Field(256, gt=0)
    """Into one sandbox at once, through one gateway."""
    answer_seconds: float = Field(300, gt=0)
    """How long a guest's server may take to begin its answer."""


class Port(BaseModel):
    port: int
    address: str = Field(description="What it is bound to in the guest.")
    listening: bool = True
    proxy_url: str = Field(description="Reaches it with an API key; relative to the gateway.")


def check_port(port: int) -> None:
    if not 1 <= port <= 65535:
        raise InvalidArgument("A port is from 1 to 65535.")


@dataclass
class Ports:
    _store: Store
    _access: Access
    _settings: Settings
    _open: Counter[str] = field(default_factory=Counter)
    _recorded: set[tuple[object, ...]] = field(default_factory=set)
    _recorded_since: float = field(default_factory=time.monotonic)

    async def listening(self, principal: Principal, sandbox_id: str) -> list[Port]:
        row, host = await self._access.reach(principal, sandbox_id)
        reply = await host.guest.ListPorts(ListPortsRequest(caller=principal.caller, sandbox_id=row.id))
        by_port = {found.port: found.address for found in reversed(reply.ports)}
        return [
            Port(port=port, address=address, proxy_url=f"/v1/sandboxes/{row.id}/proxy/{port}/")
            for port, address in sorted(by_port.items())
        ]

    @asynccontextmanager
    async def connect(
        self, principal: Principal, sandbox_id: str, port: int, kind: str, via: str = "api_key"
    ) -> AsyncIterator[Tunnel]:
        """Checks ownership and wakes the sandbox. `kind` and `via` are for the record."""
        check_port(port)
        row, host = await self._access.reach(principal, sandbox_id)
        most = self._settings.connections
        if self._open[row.id] >= most:
            raise Exhausted(f"Sandbox {row.id} already has {most} connections open into it.", retry_after=1)
        self._open[row.id] += 1
        try:
            async with Tunnel.open(host, principal.caller, row.id, port) as tunnel:
                await self._record(principal, IngressOpened(row.id, port=port, kind_=kind, via=via))
                yield tunnel
        finally:
            self._open[row.id] -= 1
            if not self._open[row.id]:
                del self._open[row.id]

    async def _record(self, principal: Principal, opened: IngressOpened) -> None:
        """A page's many requests make one event a minute."""
        if (
            time.monotonic() - self._recorded_since > RECORD_SECONDS
            or len(self._recorded) > _MAX_RECORDS_REMEMBERED
        ):
            self._recorded, self._recorded_since = set(), time.monotonic()
        key = (principal.actor_id, principal.source_ip, *astuple(opened))
        if key not in self._recorded:
            await self._store.record(principal, opened)
            self._recorded.add(key)  # Only now: a request whose record failed must not cover for the next.
