"""One client's connection, carried to its database. PostgreSQL itself checks the password."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

from sqlalchemy import update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.databases import wire
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.events import Connected, Refused
from stockade_gateway.databases.server import PORT
from stockade_gateway.databases.tables import DatabaseRow, Phase
from stockade_gateway.databases.wire import Wire
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.ingress.tunnel import Tunnel, until_first_ends
from stockade_gateway.sandboxes.access import Access
from stockade_services.errors import InvalidArgument, NotFound, StockadeError, Unavailable

OPENING_SECONDS = 30.0
_DENIAL_EVENT_SECONDS = 10.0


@dataclass(frozen=True)
class Origin:
    source_ip: str = ""
    sandbox_id: str = ""
    only_database: str = ""
    """Set for a connection through a grant, which leads to that database whatever the client names."""


@dataclass
class Sessions:
    _store: Store
    _orgs: Orgs
    _access: Access
    _catalog: DatabaseCatalog
    _open: Counter[str] = field(default_factory=Counter)
    _by_cancel_key: dict[bytes, list[str]] = field(default_factory=dict)
    _denials: dict[str, tuple[float, int]] = field(default_factory=dict)

    async def serve(self, client: Wire, origin: Origin) -> None:
        with suppress(OSError):
            try:
                async with asyncio.timeout(OPENING_SECONDS):
                    code, body = await client.first_packet()
                    while code in (wire.SSL_REQUEST, wire.GSS_REQUEST):
                        await client.send(b"N")
                        code, body = await client.first_packet()
                if code == wire.CANCEL_REQUEST:
                    await self.cancel(body)
                else:
                    await self._carry(client, code, wire.parse_startup(code, body), origin)
            except StockadeError as error:
                state = "28000" if isinstance(error, NotFound | InvalidArgument) else "57P03"
                await client.send(wire.refusal(state, error.message))

    async def cancel(self, key: bytes) -> None:
        """The key is the secret that the server gave one session."""
        for database_id in set(self._by_cancel_key.get(key, ())):
            with suppress(StockadeError, TimeoutError):
                async with asyncio.timeout(OPENING_SECONDS):
                    database = await self._catalog.row(database_id)
                    system = await self._orgs.system(database.org_id)
                    async with self._connect(system, database) as server:
                        await server.send(wire.packet(wire.CANCEL_REQUEST, key))
                        await server.read()

    async def note_use(self) -> None:
        """Tell whichever gateway looks after them that these databases are not idle."""
        if self._open:
            async with self._store.change() as change:
                used = update(DatabaseRow).where(DatabaseRow.id.in_(list(self._open)))
                await change.execute(used.values(last_used_at=now()))

    async def _carry(self, client: Wire, code: int, parameters: dict[bytes, bytes], origin: Origin) -> None:
        user = parameters.get(b"user", b"")
        role, _, named = user.rpartition(b".")
        database_id = origin.only_database or named.decode(errors="replace")
        if origin.only_database and named != database_id.encode():
            role = user
        try:
            database = await self._catalog.row(database_id)
        except NotFound:
            raise NotFound("There is no such database. The user name is ROLE.DATABASE_ID.") from None
        if database.phase != Phase.RUNNING or database.is_restore_test:
            raise Unavailable("The database is not running. `stockade database show` says why.")
        system = await self._orgs.system(database.org_id)
        peer = replace(system, actor_type="anonymous", actor_id="", subject="", source_ip=origin.source_ip)
        peer = replace(peer, is_visitor=True)
        if now() - database.last_used_at > timedelta(seconds=1):
            async with self._catalog.editing(database.id, system) as (change, row):
                row.last_used_at = now()
                change.enqueue(SuperviseDatabase(database_id=row.id))  # It seldom looks at one that sleeps.
        self._open[database.id] += 1
        try:
            async with self._connect(peer, database) as server:
                await server.send(wire.startup(code, parameters | {b"user": role}))
                await until_first_ends(
                    client.carry_to(server), self._answer(server, client, peer, database.id, origin)
                )
        finally:
            self._open -= Counter([database.id])

    async def _answer(
        self, server: Wire, client: Wire, peer: Principal, database_id: str, origin: Origin
    ) -> None:
        """Follow the greeting, to learn whether the client got in, and the key that cancels its queries."""
        key = b""
        while (message := await server.message())[:1] not in (b"Z", b"E"):
            key = message[5:] if message[:1] == b"K" else key
            await client.send(message)
        await self._record(peer, database_id, origin, admitted=message[:1] == b"Z")
        holders = self._by_cancel_key.setdefault(key, [])
        holders.append(database_id)
        try:
            await client.send(message)
            await server.carry_to(client)
        finally:
            holders.remove(database_id)
            if not holders:
                del self._by_cancel_key[key]

    async def _record(self, peer: Principal, database_id: str, origin: Origin, *, admitted: bool) -> None:
        via, sandbox_id = "grant" if origin.only_database else "tls", origin.sandbox_id or None
        if admitted:
            await self._store.record(peer, Connected(database_id, via=via, sandbox_id=sandbox_id))
            return
        # Anyone can try a password, and must not be able to flood the log by it.
        recorded_at, unrecorded = self._denials.get(database_id, (-_DENIAL_EVENT_SECONDS, 0))
        if time.monotonic() - recorded_at < _DENIAL_EVENT_SECONDS:
            self._denials[database_id] = recorded_at, unrecorded + 1
            return
        self._denials[database_id] = time.monotonic(), 0
        refused = Refused(database_id, via=via, sandbox_id=sandbox_id, count=unrecorded + 1)
        await self._store.record(peer, refused, status="denied")

    @asynccontextmanager
    async def _connect(self, principal: Principal, database: DatabaseRow) -> AsyncIterator[Wire]:
        try:
            sandbox, host = await self._access.reach(principal, database.sandbox_id or "")
        except NotFound:
            raise Unavailable("The database is recovering. Try again shortly.") from None
        async with Tunnel.open(host, principal.caller, sandbox.id, PORT) as tunnel:
            yield Wire(tunnel.read, tunnel.write)
