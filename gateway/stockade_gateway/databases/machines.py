"""Giving a database a machine: for a new cluster, from an archive, or on the volume that it has."""

from contextlib import suppress
from dataclasses import dataclass

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.archive import Archive
from stockade_gateway.databases.catalog import DatabaseCatalog
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.events import DatabaseStarted, FailedOver
from stockade_gateway.databases.server import MOUNT_PATH, Server, Servers
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.entry import PART_OF
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes, SandboxRequest
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_services.errors import TimedOut, Unavailable

PURPOSE = "database"
FAILOVER_FAILED = "failover_failed"


@dataclass
class Machines:
    _settings: Settings
    _keyring: Keyring
    _sandboxes: Sandboxes
    _volumes: Volumes
    _catalog: DatabaseCatalog
    _servers: Servers
    _archive: Archive
    _credentials: Credentials

    async def bring_up(self, principal: Principal, database: DatabaseRow) -> None:
        """It can be cut short anywhere: the next attempt throws away what this one made."""
        if not database.initialised:
            async with self._catalog.editing(database.id, principal) as (change, database):
                database.volume_id = self._volumes.create_for(change, database.id, database.storage_mb)
        # A machine on a silent host keeps its volume, and with it keeps a second server off that volume.
        with suppress(Unavailable, TimedOut):
            await self.tidy(principal, database.id, *database.in_use)
        sandbox = await self._sandboxes.create(
            principal,
            SandboxRequest.parse(
                template=database.template, persistent=True, metadata={"database_id": database.id}
            ),
            options={"egress": "deny-all", "owned_volume": (database.id, database.volume_id, MOUNT_PATH)},
            settings={PART_OF: database.resource},
            purpose=PURPOSE,
        )
        await self._prepare(principal, database, self._servers.of(principal, sandbox.id))
        origin = "volume" if database.initialised else "archive" if database.restore_from else "new"
        async with self._catalog.editing(database.id, principal) as (change, row):
            if not row.is_restore_test:
                event = FailedOver if row.fallback_volume_id else DatabaseStarted
                change.record(event(row.id, sandbox_id=sandbox.id, host=sandbox.host_id, origin=origin))
            row.sandbox_id, row.initialised, row.fallback_volume_id = sandbox.id, True, None
            row.last_used_at, row.start_failures = now(), 0
            if row.error_code != FAILOVER_FAILED:
                row.error = row.error_code = None
            if row.phase != Phase.FAILING_OVER:
                row.phase = Phase.RUNNING

    async def tidy(self, principal: Principal, database_id: str, *keep: str | None) -> None:
        """Delete the machines and volumes that a database has had, but for those whose ids are given."""
        await self._volumes.delete_of(principal, database_id, keep)
        wanted = Filter(purpose=PURPOSE, metadata={"database_id": database_id}, newest_first=True)
        for sandbox in await self._sandboxes.find(principal, wanted):
            if sandbox.id not in keep:
                await self._sandboxes.delete(principal, sandbox.id, reason="database_released")

    async def _prepare(self, principal: Principal, database: DatabaseRow, server: Server) -> None:
        await server.claim()
        if not database.initialised and database.restore_from:
            await self._archive.restore(database.org_id, database.restore_from, database.target_time, server)
        elif not database.initialised:
            await server.create_cluster()
        await server.start(self._settings.archive_seconds)
        if database.is_restore_test:
            await server.read_everything()
            return
        if database.sealed_password is None:
            await self._keyring.create(database.org_id, database.id)
            await self._credentials.renew(principal, database)
        else:  # The archive, or the volume that a failover left, may be from before the last reset.
            await self._catalog.update(database.id, password_applied=False)
        await self._credentials.apply(database.id, server)
        if not database.initialised:
            await self._archive.back_up(principal, database, server)
