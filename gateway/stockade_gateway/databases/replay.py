"""What a restore of the gateway's own database must not undo."""

from sqlalchemy import delete, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Logged as Event
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import LIVING, DatabaseCatalog
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.removal import DatabaseRemoval
from stockade_gateway.databases.tables import DatabaseRow, GrantRow
from stockade_gateway.gateway import Gateway
from stockade_services.errors import NotFound


class DatabaseReplay:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def deleted(self, system: Principal, event: Event) -> bool:
        if database := await self._find(system, event):
            await self._gateway.use(DatabaseRemoval).delete(system, database.id)
        return database is not None

    async def credentials_reset(self, system: Principal, event: Event) -> bool:
        """The password that replaced the row's went with the row, so there is a third."""
        if (database := await self._find(system, event)) and database.sealed_password:
            await self._gateway.use(Credentials).renew(database)
        return database is not None

    async def grant_revoked(self, system: Principal, event: Event) -> bool:
        named = {"database_id": event["resource"]["id"], "grantee_id": event["details"]["grantee_id"]}
        revoke = delete(GrantRow).filter_by(org_id=system.org_id, **named)
        async with self._gateway.write() as session:
            return bool(await session.scalar(revoke.returning(GrantRow.port)))

    async def doubt_archives(self) -> None:
        """Each database is woken for a base backup, which owes nothing to the segments that are forgotten."""
        doubt = update(DatabaseRow).where(LIVING).values(archive_in_doubt=True, last_used_at=now())
        async with self._gateway.write() as session:
            await session.execute(doubt)

    async def _find(self, system: Principal, event: Event) -> DatabaseRow | None:
        try:
            return await self._gateway.use(DatabaseCatalog).get(system.org_id, event["resource"]["id"])
        except NotFound:
            return None
