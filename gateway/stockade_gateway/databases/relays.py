"""Carrying a granted guest's connections out through the agent's channel. Its network stays closed."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.databases.guest.relay import CALL
from stockade_gateway.databases.sessions import Origin, Sessions
from stockade_gateway.databases.tables import GrantRow
from stockade_gateway.databases.wire import Wire
from stockade_gateway.guests.commands import Command, Events, collect
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.ingress.tunnel import Tunnel
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_protos.host.v1.guest_pb2 import TunnelHeader, TunnelRequest
from stockade_services.errors import Conflict, StockadeError
from stockade_services.tasks import Tasks

APP_PURPOSE, APP_LABEL = "app", "app_id"
_PROGRAM = (Path(__file__).parent / "guest" / "relay.py").read_text()
_MAX_CONNECTIONS = 128
_RETRY_SECONDS = 2.0


class _Route(NamedTuple):
    org_id: str
    database_id: str
    sandbox_id: str
    host_id: str
    port: int


@dataclass
class Relays:
    _store: Store
    _tasks: Tasks
    _orgs: Orgs
    _hosts: Hosts
    _sandboxes: Catalog
    _sessions: Sessions
    _stepping: asyncio.Lock = field(default_factory=asyncio.Lock)
    _serving: dict[_Route, asyncio.Task[None]] = field(default_factory=dict)

    async def step(self) -> None:
        """Serve each grant in each running sandbox that it covers, and nowhere else."""
        async with self._stepping:
            async with self._store.read() as session:
                grants = (await session.scalars(select(GrantRow))).all()
            wanted = await self._routes(grants)
            for route in [
                route for route, task in self._serving.items() if route not in wanted or task.done()
            ]:
                self._serving.pop(route).cancel()
            for route in wanted - set(self._serving):
                self._serving[route] = self._tasks.spawn(self._serve(route), name="database relay")

    async def install_everywhere(self, principal: Principal, grant: GrantRow) -> None:
        for route in await self._routes([grant]):
            host = await self._hosts.wait_for(route.host_id)
            await self.install(principal, host, route.sandbox_id, route.port)

    async def install(self, principal: Principal, host: Host, sandbox_id: str, port: int) -> int:
        """Start the guest's relay unless it runs, and return the port on which it takes carriers."""
        argv = ["/.stockade/agent/python", "-c", _PROGRAM, str(port)]
        request = Command.parse(argv=argv, user="root", cwd="/", timeout_seconds=60).message()
        request.caller.CopyFrom(principal.caller)
        request.sandbox_id = sandbox_id

        async def events() -> Events:
            async for reply in host.guest.Exec(request):
                yield reply.event

        finished = await collect(events(), 200)
        if finished.exit.exit_code or not finished.stdout.strip().isdigit() or len(finished.stdout) > 7:
            said = finished.stderr.decode(errors="replace").strip()
            raise Conflict(f"The relay did not start in {sandbox_id}. {said}", code="relay_failed")
        return int(finished.stdout)

    async def _routes(self, grants: Sequence[GrantRow]) -> set[_Route]:
        sandboxes = list((await self._sandboxes.rows([grant.grantee_id for grant in grants])).values())
        by_grantee: dict[tuple[str, str], list[GrantRow]] = {}
        for grant in grants:
            by_grantee.setdefault((grant.org_id, grant.grantee_id), []).append(grant)
        for org_id in {grant.org_id for grant in grants}:
            sandboxes += await self._sandboxes.alive(org_id=org_id, purpose=APP_PURPOSE)
        return {
            _Route(sandbox.org_id, grant.database_id, sandbox.id, sandbox.host_id or "", grant.port)
            for sandbox in sandboxes
            if sandbox.status == Status.RUNNING
            for grantee_id in (sandbox.id, _app_of(sandbox))
            for grant in by_grantee.get((sandbox.org_id, grantee_id), ())
        }

    async def _serve(self, route: _Route) -> None:
        """Keep one carrier waiting. Cancelling this cuts every connection of the route."""
        system = await self._orgs.system(route.org_id)
        room, meeting_port, failures = asyncio.Semaphore(_MAX_CONNECTIONS), 0, 0
        async with Tasks() as connections:
            while True:
                await room.acquire()
                try:
                    host = self._hosts.get(route.host_id)
                    meeting_port = meeting_port or await self.install(
                        system, host, route.sandbox_id, route.port
                    )
                    called: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                    carrier = self._carry(system, host, route, meeting_port, called)
                    connections.spawn(carrier, name="granted connection").add_done_callback(
                        lambda _: room.release()
                    )
                except StockadeError:
                    room.release()
                    await asyncio.sleep(15 * _RETRY_SECONDS)
                    continue
                try:
                    await called
                    failures = 0
                except StockadeError as error:
                    # A command would resume a sandbox that is paused on its way to hibernation.
                    meeting_port = meeting_port if error.code == "sandbox_paused" else 0
                    await asyncio.sleep(min(failures, 15) * _RETRY_SECONDS + 0.1)
                    failures += 1

    async def _carry(
        self, system: Principal, host: Host, route: _Route, meeting_port: int, called: asyncio.Future[None]
    ) -> None:
        call = host.guest.Tunnel()
        tunnel = Tunnel(call)
        client = Wire(tunnel.read, tunnel.write)
        header = TunnelHeader(
            caller=system.caller, sandbox_id=route.sandbox_id, port=meeting_port, passive=True
        )
        failure: StockadeError = Conflict("The relay closed its carrier.", code="relay_failed")
        try:
            with suppress(OSError):
                await call.write(TunnelRequest(header=header))
                if await client.exactly(1) == CALL and not called.done():
                    called.set_result(None)
                    await client.send(CALL)
                    origin = Origin(sandbox_id=route.sandbox_id, only_database=route.database_id)
                    await self._sessions.serve(client, origin)
                    await tunnel.end()
                    # Cancelling at once would drop the last words.
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await client.read()
        except StockadeError as error:
            failure = error
        finally:
            call.cancel()
            if not called.done():
                called.set_exception(failure)


def _app_of(sandbox: SandboxInfo) -> str:
    """Anyone can put a label on a sandbox, but only the gateway chooses its purpose."""
    return sandbox.labels.get(APP_LABEL, "") if sandbox.purpose == APP_PURPOSE else ""
