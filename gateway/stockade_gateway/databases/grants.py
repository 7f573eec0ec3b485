"""Explicit permission for a sandbox or an app to reach a database of its own org."""

from dataclasses import dataclass

from sqlalchemy import bindparam, delete, select

from stockade_gateway.apps.catalog import AppCatalog
from stockade_gateway.core.change import Change
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog
from stockade_gateway.databases.credentials import DATABASE, ROLE, Credentials
from stockade_gateway.databases.events import Granted, GrantRevoked
from stockade_gateway.databases.relays import APP_LABEL, APP_PURPOSE, Relays
from stockade_gateway.databases.requests import Grant, NewGrant
from stockade_gateway.databases.tables import GrantRow
from stockade_gateway.hosts.host import Host
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_services.errors import Conflict, Exhausted

MAX_PER_GRANTEE = 8
_PORTS = select(GrantRow.port).filter_by(org_id=bindparam("org"), grantee_id=bindparam("grantee"))


@dataclass
class Grants(SandboxHook):
    _store: Store
    _locks: Locks
    _access: Access
    _sandboxes: Sandboxes
    _apps: AppCatalog
    _catalog: DatabaseCatalog
    _credentials: Credentials
    _relays: Relays

    async def give(self, principal: Principal, database_id: str, request: NewGrant) -> Grant:
        """When it returns, a running grantee can connect. A repeat is harmless."""
        database = await self._catalog.use(principal, database_id)
        password = await self._credentials.password(database)
        if password is None:
            raise Conflict("The database has no password yet. Try again when it runs.", code="not_ready")
        grant = GrantRow(
            database_id=database.id,
            grantee_id=await self._grantee(principal, request),
            org_id=database.org_id,
            port=request.port,
            created_at=now(),
        )
        await self._relays.install_everywhere(principal, grant)
        # Under the sandbox's lock, since a wake writes back the settings that it read.
        async with (
            self._locks.take(grant.grantee_id),
            self._catalog.editing(database.id, principal) as (change, _),
        ):
            others = select(GrantRow).filter_by(grantee_id=grant.grantee_id)
            ports = [g.port for g in await change.scalars(others) if g.database_id != database.id]
            if grant.port in ports:
                raise Conflict(f"Port {grant.port} leads to another database there. Grant another port.")
            if len(ports) >= MAX_PER_GRANTEE:
                raise Exhausted(f"A sandbox or app can reach {MAX_PER_GRANTEE} databases.")
            await change.merge(grant)
            await self._sandboxes.note_password(change, grant.grantee_id, database.resource)
            change.record(Granted(database.id, grantee_id=grant.grantee_id, port=grant.port))
        await self._relays.step()
        url = f"postgresql://{ROLE}:{password}@127.0.0.1:{grant.port}/{DATABASE}?sslmode=disable"
        return Grant.model_validate(grant).model_copy(update={"connection_url": url})

    async def find(self, principal: Principal, database_id: str) -> list[Grant]:
        database = await self._catalog.use(principal, database_id)
        query = select(GrantRow).filter_by(database_id=database.id).order_by(GrantRow.created_at)
        async with self._store.read() as session:
            return [Grant.model_validate(grant) for grant in await session.scalars(query)]

    async def revoke(self, principal: Principal, database_id: str, grantee_id: str) -> None:
        """Its open connections are cut too. A repeat is harmless."""
        database = await self._catalog.use(principal, database_id)
        async with self._store.change(principal) as change:
            grant = None if "\0" in grantee_id else await change.get(GrantRow, (database.id, grantee_id))
            if grant is None:
                return
            await change.delete(grant)
            change.record(GrantRevoked(database.id, grantee_id=grantee_id, port=grant.port))
        await self._relays.step()

    async def forget(self, change: Change, grantee_id: str) -> None:
        """For a grantee that has ended."""
        await change.execute(delete(GrantRow).filter_by(grantee_id=grantee_id))

    async def started(self, launch: Launch, host: Host) -> None:
        """An app connects as it starts, so its relays must listen before that."""
        if launch.spec.purpose == APP_PURPOSE and (launch.origin != "wake" or launch.booted):
            for port in await self._ports(launch.principal.org_id, launch.spec.metadata.get(APP_LABEL, "")):
                await self._relays.install(launch.principal, host, launch.sandbox_id, port)

    async def ended(self, sandbox: SandboxInfo) -> None:
        if await self._ports(sandbox.org_id, sandbox.id):
            async with self._store.change() as change:
                await self.forget(change, sandbox.id)

    async def _ports(self, org_id: str, grantee_id: str) -> list[int]:
        named = {"org": org_id, "grantee": grantee_id}
        return await self._store.look_up(lambda session: list(session.scalars(_PORTS, named)))

    async def _grantee(self, principal: Principal, request: NewGrant) -> str:
        if request.app_id:
            return (await self._apps.get(principal, request.app_id)).id
        sandbox, _ = await self._access.reach(principal, request.sandbox_id or "")
        return sandbox.id
