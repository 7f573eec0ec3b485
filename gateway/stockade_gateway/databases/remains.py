"""The step of a deletion that sees a database's machines gone."""

from sqlalchemy import ColumnElement, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.databases.machines import PURPOSE, Machines
from stockade_gateway.databases.supervisor import Supervisor
from stockade_gateway.databases.tables import DatabaseRow
from stockade_gateway.deletions.artifacts import Artifact
from stockade_gateway.deletions.tables import DeletionRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.sandboxes.lifecycle import Filter, Sandboxes
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.volumes.lifecycle import owned_prefix
from stockade_services.errors import Unavailable


class Remains:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def remove(self, principal: Principal, artifact: Artifact) -> str:
        async with self._gateway.read() as session:
            database = await session.get_one(DatabaseRow, artifact.id)
        database.sandbox_id = database.volume_id = database.fallback_volume_id = None
        let_go = self._gateway.use(Supervisor).has_let_go(database)
        await self._gateway.use(Machines).tidy(principal, database)
        if not let_go:
            raise Unavailable("A gateway may still be working on the database.")
        wanted = Filter(tuple(Status), purpose=PURPOSE, metadata={"database_id": database.id})
        sandboxes = await self._gateway.use(Sandboxes).find(principal, wanted)
        had: ColumnElement[bool] = DeletionRow.resource_id.in_([sandbox.id for sandbox in sandboxes])
        had |= DeletionRow.resource_id.startswith(owned_prefix(database.id), autoescape=True)
        pending = select(DeletionRow.id).filter_by(org_id=database.org_id, completed_at=None)
        async with self._gateway.read() as session:
            waiting = await session.scalar(pending.where(had).limit(1))
        if waiting or any(sandbox.unsettled for sandbox in sandboxes):
            raise Unavailable("The deletion of one of its machines or earlier volumes is still pending.")
        return f"Its machines ({len(sandboxes)}) are destroyed, and the receipts of all it had are complete."
