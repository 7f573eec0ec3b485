"""Deleting a database: its machine, volumes, base backups, WAL, password and grants."""

from dataclasses import dataclass

from sqlalchemy import delete, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.jobs import Jobs
from stockade_gateway.core.principal import Principal
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.events import DatabaseDeleted
from stockade_gateway.databases.machines import PURPOSE, Machines
from stockade_gateway.databases.tables import ArchivedRow, DatabaseRow, GrantRow
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.artifacts import Artifact
from stockade_gateway.deletions.receipts import Receipts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.grants.rows import take
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.volumes.lifecycle import Volumes, owned_prefix
from stockade_protos.snapshot.v1.store_pb2 import KIND_BACKUP
from stockade_services.errors import Unavailable

MACHINES = "database_machines"


@dataclass
class DatabaseRemoval:
    _jobs: Jobs
    _deletions: Deletions
    _receipts: Receipts
    _sandboxes: Sandboxes
    _volumes: Volumes
    _catalog: DatabaseCatalog
    _machines: Machines

    async def delete(self, principal: Principal, database_id: str) -> str:
        """Returns the id of the receipt. It needs no host to answer."""
        tests = select(DatabaseRow).filter_by(restore_from=database_id, is_restore_test=True)
        async with self._catalog.editing(database_id, principal) as (change, database):
            await change.execute(delete(GrantRow).filter_by(database_id=database_id))
            await change.execute(delete(ArchivedRow).filter_by(database_id=database_id))
            parts = await self.erase(change, database, *await change.scalars(tests.with_for_update()))
            parts.append(
                artifacts.removed(
                    "credentials", database_id, "The sealed password and the grants were erased."
                )
            )
            parts += artifacts.bundle(
                KIND_BACKUP,
                database_id,
                label="base_backups_and_wal",
                key_owner=database_id,
                hosts=database.hosts,
            )
            deletion_id = await self._deletions.begin(
                change, principal, resource=("database", database_id), artifacts=parts
            )
            await take(change, "resource_deleted", resource=database.resource)
            change.record(DatabaseDeleted(database_id, deletion_id=deletion_id))
        return deletion_id

    async def delete_all(self, principal: Principal) -> None:
        for database in await self._catalog.all(principal.org_id):
            await self.delete(principal, database.id)

    async def erase(self, change: Change, *rows: DatabaseRow) -> list[Artifact]:
        """Remove the rows and their volumes, and name what the deletion must see gone."""
        parts = []
        for row in rows:
            await change.delete(row)
            change.cancel(SuperviseDatabase(database_id=row.id))
            parts.append(Artifact(type=MACHINES, of="database", id=row.id))
            parts += await self._volumes.delete_with(change, row.id)
        return parts

    async def remove_machines(self, principal: Principal, artifact: Artifact) -> str:
        # Asked first, as a job that is still running could start another.
        busy = await self._jobs.pending(SuperviseDatabase(database_id=artifact.id))
        await self._machines.tidy(principal, artifact.id)
        if busy:
            raise Unavailable("A gateway may still be working on the database.")
        wanted = Filter(tuple(Status), purpose=PURPOSE, metadata={"database_id": artifact.id})
        sandboxes = await self._sandboxes.find(principal, wanted)
        had = (owned_prefix(artifact.id), *(sandbox.id for sandbox in sandboxes))
        pending = await self._receipts.pending(principal.org_id)
        if any(each.startswith(had) for each in pending) or any(each.unsettled for each in sandboxes):
            raise Unavailable("The deletion of one of its machines or earlier volumes is still pending.")
        return f"Its machines ({len(sandboxes)}) are destroyed, and the receipts of all it had are complete."
