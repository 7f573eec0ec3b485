"""What a restore of the gateway's own database must not undo."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.removal import DatabaseRemoval
from stockade_gateway.databases.tables import DatabaseRow, GrantRow, Phase
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_services.errors import NotFound


@dataclass
class DatabaseReplay(Replayer):
    _store: Store
    _sandboxes: Catalog
    _lifecycle: Sandboxes
    _catalog: DatabaseCatalog
    _credentials: Credentials
    _removal: DatabaseRemoval

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "database.deleted": self._deleted,
            "database.credentials_reset": self._credentials_reset,
            "database.granted": self._granted,
            "database.grant_revoked": self._grant_revoked,
            "database.failed_over": self._failed_over,
        }

    async def begin(self) -> None:
        """Each database is woken for a base backup, which owes nothing to the segments that are forgotten."""
        async with self._store.change() as change:
            for row in await change.scalars(select(DatabaseRow)):
                row.archive_in_doubt, row.last_used_at, row.hosts = True, now(), None
                change.enqueue(SuperviseDatabase(database_id=row.id), org_id=row.org_id)

    async def _deleted(self, system: Principal, event: Logged) -> bool:
        with suppress(NotFound):
            return bool(await self._removal.delete(system, event["resource"]["id"]))
        return False

    async def _credentials_reset(self, system: Principal, event: Logged) -> bool | Lost:
        """The password that replaced the row's went with the row, so there is a third."""
        with suppress(NotFound):
            row = await self._catalog.row(event["resource"]["id"])
            if row.sealed_password and occurred_at(event) > (row.password_reset_at or row.created_at):
                await self._credentials.renew(system, row)
                return _lost(system, row, "had its password reset, and has a new one. Fetch its URL again.")
        return False

    async def _granted(self, system: Principal, event: Logged) -> bool:
        """The way to the database is lost, but the guest still has the password."""
        async with self._store.change() as change:
            database = f"database:{event['resource']['id']}"
            await self._lifecycle.note_password(change, event["details"]["grantee_id"], database)
        return False

    async def _grant_revoked(self, system: Principal, event: Logged) -> bool:
        named = {"database_id": event["resource"]["id"], "grantee_id": event["details"]["grantee_id"]}
        revoke = delete(GrantRow).filter_by(**named).where(GrantRow.created_at <= occurred_at(event))
        async with self._store.change() as change:
            return bool(await change.scalar(revoke.returning(GrantRow.port)))

    async def _failed_over(self, system: Principal, event: Logged) -> bool | Lost:
        """Its old volume has been deleted, and the key of its new one is not in the backup."""
        if not await self._sandboxes.row(event["details"]["sandbox_id"]):
            with suppress(NotFound):
                row = await self._catalog.update(event["resource"]["id"], phase=Phase.FAILING_OVER)
                return _lost(system, row, "failed over, and goes back to its archive as of the backup.")
        return False


def _lost(system: Principal, database: DatabaseRow, what: str) -> Lost:
    return Lost(f"The database {database.id} of {system.org_slug} has since {what}")
