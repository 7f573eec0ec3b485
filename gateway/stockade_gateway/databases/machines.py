"""Giving a database a machine: for a new cluster, from an archive, or on the volume that it has."""

from contextlib import suppress

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.archive import Archive
from stockade_gateway.databases.catalog import DatabaseCatalog
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.server import MOUNT_PATH, Server
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase
from stockade_gateway.gateway import Gateway
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes, SandboxRequest
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_services.errors import StockadeError, TimedOut, Unavailable

PURPOSE = "database"
FAILOVER_FAILED = "failover_failed"


class Machines:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._catalog = gateway.use(DatabaseCatalog)
        self._archive = gateway.use(Archive)

    async def bring_up(self, principal: Principal, database: DatabaseRow) -> None:
        """It can be cut short anywhere: the next attempt throws away what this one made."""
        if not database.initialised:
            async with self._gateway.store.change(principal) as change:
                volume_id = self._gateway.use(Volumes).create_for(change, database.id, database.storage_mb)
            database = await self._catalog.update(database.id, volume_id=volume_id)
        # A machine on a silent host keeps its volume, and with it keeps a second server off that volume.
        with suppress(Unavailable, TimedOut):
            await self.tidy(principal, database)
        sandbox = await self._gateway.use(Sandboxes).create(
            principal,
            SandboxRequest.parse(
                template=database.template, persistent=True, metadata={"database_id": database.id}
            ),
            options={"egress": "deny-all", "owned_volume": (database.id, database.volume_id, MOUNT_PATH)},
            purpose=PURPOSE,
        )
        await self._prepare(principal, database, Server(self._gateway, principal, sandbox.id))
        async with self._catalog.editing(database.id) as (_, row):
            failed_over = row.fallback_volume_id is not None
            row.sandbox_id, row.initialised, row.fallback_volume_id = sandbox.id, True, None
            row.last_used_at = now()
            if row.error_code != FAILOVER_FAILED:
                row.error = row.error_code = None
            if row.phase != Phase.FAILING_OVER:
                row.phase = Phase.RUNNING
        if not database.is_restore_test:
            origin = "volume" if database.initialised else "archive" if database.restore_from else "new"
            await self._gateway.post(
                principal,
                "database.failed_over" if failed_over else "database.started",
                action="database.fail_over" if failed_over else "database.start",
                resource=("database", database.id),
                details={"sandbox_id": sandbox.id, "host": sandbox.host_id, "origin": origin},
            )

    async def give_up(self, principal: Principal, database_id: str, error: StockadeError) -> None:
        """A failover that cannot restore goes back to the volume that it left."""
        async with self._catalog.editing(database_id) as (_, row):
            if fallback := row.fallback_volume_id:
                row.volume_id, row.fallback_volume_id, row.initialised = fallback, None, True
                row.error = f"The failover failed, so the database went back to its volume. {error.message}"
                row.error_code = FAILOVER_FAILED
            else:
                row.phase = Phase.FAILED
        if not row.is_restore_test:
            await self._gateway.post(
                principal,
                "database.failover_failed" if fallback else "database.failed",
                action="database.fail_over" if fallback else "database.start",
                resource=("database", database_id),
                status="failed",
                reason=error.code,
            )

    async def tidy(self, principal: Principal, database: DatabaseRow) -> None:
        """Delete the machines and volumes that a database has had and no longer uses."""
        sandboxes, volumes = self._gateway.use(Sandboxes), self._gateway.use(Volumes)
        await volumes.delete_of(
            principal, database.id, keep=(database.volume_id, database.fallback_volume_id)
        )
        wanted = Filter(purpose=PURPOSE, metadata={"database_id": database.id}, newest_first=True)
        for sandbox in await sandboxes.find(principal, wanted):
            if sandbox.id != database.sandbox_id:
                await sandboxes.delete(principal, sandbox.id, reason="database_released")

    async def _prepare(self, principal: Principal, database: DatabaseRow, server: Server) -> None:
        credentials = self._gateway.use(Credentials)
        await server.claim()
        if not database.initialised and database.restore_from:
            await self._archive.restore(database.org_id, database.restore_from, database.target_time, server)
        elif not database.initialised:
            await server.create_cluster()
        await server.start(self._gateway.configured(Settings).archive_seconds)
        if database.is_restore_test:
            await server.read_everything()
            return
        if database.sealed_password is None:
            await self._gateway.use(Keyring).create(database.org_id, database.id)
            await credentials.renew(database)
        else:  # The archive, or the volume that a failover left, may be from before the last reset.
            await self._catalog.update(database.id, password_applied=False)
        await credentials.apply(database.id, server)
        if not database.initialised:
            await self._archive.back_up(principal, database, server)
