"""The sandboxes' part in terminating an org."""

from dataclasses import dataclass

from sqlalchemy import select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import SnapshotStatus
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_services.errors import StockadeError


@dataclass
class Termination:
    _store: Store
    _catalog: Catalog
    _removal: Removal
    _snapshots: Snapshots

    async def forget_org(self, principal: Principal) -> None:
        """Delete every sandbox and snapshot. A repeat finishes what is left."""
        org_id, failure = principal.org_id, None
        for sandbox in await self._catalog.alive(org_id=org_id):
            try:
                await self._removal.delete(principal, sandbox.id, reason="org_terminated")
            except StockadeError as error:  # A silent host must not keep those on the others running.
                failure = error
        stored = select(SnapshotRow.id).where(
            SnapshotRow.org_id == org_id, SnapshotRow.status != SnapshotStatus.DELETED
        )
        async with self._store.read() as session:
            snapshot_ids = (await session.scalars(stored)).all()
        for snapshot_id in snapshot_ids:
            await self._snapshots.discard(principal, snapshot_id, "org_terminated")
        if failure:
            raise failure
        theirs = update(SandboxRow).filter_by(org_id=org_id)
        async with self._store.change() as change:
            await change.execute(theirs.values(labels={}, request_digest=None))
            await change.execute(theirs.filter_by(unsettled=False).values(settings={}))
