"""Deleting a database: its machine, volumes, base backups, WAL, password and grants."""

from sqlalchemy import delete, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.databases.catalog import LIVING, DatabaseCatalog
from stockade_gateway.databases.tables import ArchivedRow, DatabaseRow, GrantRow, Phase
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_protos.snapshot.v1.store_pb2 import KIND_BACKUP

MACHINES = "database_machines"


class DatabaseRemoval:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def delete(self, principal: Principal, database_id: str) -> str:
        """Returns the id of the receipt. It needs no host to answer."""
        deletions, volumes = self._gateway.use(Deletions), self._gateway.use(Volumes)
        tests = select(DatabaseRow).filter_by(restore_from=database_id, is_restore_test=True).where(LIVING)
        async with self._gateway.use(DatabaseCatalog).editing(database_id) as (session, database):
            remains = []
            for row in (database, *await session.scalars(tests)):
                row.phase, row.sealed_password, row.label, row.error = Phase.DELETED, None, None, None
                remains.append(artifacts.Artifact(type=MACHINES, of="database", id=row.id))
                remains += await volumes.delete_with(session, row.id)
            if not database.is_restore_test:
                await session.execute(delete(GrantRow).filter_by(database_id=database_id))
                await session.execute(delete(ArchivedRow).filter_by(database_id=database_id))
                remains += [
                    artifacts.removed(
                        "credentials", database_id, "The sealed password and the grants were erased."
                    ),
                    *artifacts.bundle(
                        KIND_BACKUP, database_id, label="base_backups_and_wal", key_owner=database_id
                    ),
                ]
            kind = "restore_test" if database.is_restore_test else "database"
            deletion_id = await deletions.begin(
                session, principal, resource=(kind, database_id), artifacts=remains
            )
        if not database.is_restore_test:
            details = {"deletion_id": deletion_id}
            await self._gateway.post(
                principal, "database.deleted", resource=("database", database_id), details=details
            )
        return deletion_id

    async def delete_all(self, principal: Principal) -> None:
        for database in await self._gateway.use(DatabaseCatalog).all(principal.org_id):
            await self.delete(principal, database.id)
