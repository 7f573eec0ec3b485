"""Explicit permission for a sandbox or an app to reach a database of its own org."""

from sqlalchemy import delete, select

from stockade_gateway.apps.catalog import Apps
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog
from stockade_gateway.databases.credentials import DATABASE, ROLE, Credentials
from stockade_gateway.databases.relays import Relays
from stockade_gateway.databases.requests import Grant, NewGrant
from stockade_gateway.databases.tables import GrantRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.sandboxes.access import Access
from stockade_services.errors import Conflict, Exhausted

MAX_PER_GRANTEE = 8


class Grants:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._catalog = gateway.use(DatabaseCatalog)
        self._relays = gateway.use(Relays)

    async def give(self, principal: Principal, database_id: str, request: NewGrant) -> Grant:
        """When it returns, a running grantee can connect. A repeat is harmless."""
        database = await self._catalog.get(principal.org_id, database_id)
        password = await self._gateway.use(Credentials).password(database)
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
        async with self._catalog.editing(database.id) as (session, _):
            others = select(GrantRow).filter_by(grantee_id=grant.grantee_id)
            ports = [g.port for g in await session.scalars(others) if g.database_id != database.id]
            if grant.port in ports:
                raise Conflict(f"Port {grant.port} leads to another database there. Grant another port.")
            if len(ports) >= MAX_PER_GRANTEE:
                raise Exhausted(f"A sandbox or app can reach {MAX_PER_GRANTEE} databases.")
            await session.merge(grant)
        await self._record(principal, "database.granted", "database.grant", grant)
        await self._relays.step()
        url = f"postgresql://{ROLE}:{password}@127.0.0.1:{grant.port}/{DATABASE}?sslmode=disable"
        return Grant.model_validate(grant).model_copy(update={"connection_url": url})

    async def find(self, principal: Principal, database_id: str) -> list[Grant]:
        database = await self._catalog.get(principal.org_id, database_id)
        query = select(GrantRow).filter_by(database_id=database.id).order_by(GrantRow.created_at)
        async with self._gateway.read() as session:
            return [Grant.model_validate(grant) for grant in await session.scalars(query)]

    async def revoke(self, principal: Principal, database_id: str, grantee_id: str) -> None:
        """Its open connections are cut too. A repeat is harmless."""
        database = await self._catalog.get(principal.org_id, database_id)
        async with self._gateway.write() as session:
            grant = None if "\0" in grantee_id else await session.get(GrantRow, (database.id, grantee_id))
            if grant is None:
                return
            await session.delete(grant)
        await self._record(principal, "database.grant_revoked", "database.revoke_grant", grant)
        await self._relays.step()

    async def forget(self, grantee_id: str) -> None:
        """For a grantee that has ended."""
        async with self._gateway.read() as session:
            held = await session.scalar(select(GrantRow.port).filter_by(grantee_id=grantee_id).limit(1))
        if held:
            async with self._gateway.write() as session:
                await session.execute(delete(GrantRow).filter_by(grantee_id=grantee_id))

    async def _grantee(self, principal: Principal, request: NewGrant) -> str:
        if request.app_id:
            return (await self._gateway.use(Apps).get(principal, request.app_id)).id
        sandbox, _ = await self._gateway.use(Access).reach(principal, request.sandbox_id or "")
        return sandbox.id

    async def _record(self, principal: Principal, name: str, action: str, grant: GrantRow) -> None:
        details = {"grantee_id": grant.grantee_id, "port": grant.port}
        await self._gateway.post(
            principal, name, action=action, resource=("database", grant.database_id), details=details
        )
