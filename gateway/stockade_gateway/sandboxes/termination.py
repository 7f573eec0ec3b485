"""The sandboxes' and keys' part in terminating an org."""

from sqlalchemy import select, update

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.identity.tables import KeyRow, OrgRow
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.requests import Filter
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow, SnapshotStatus
from stockade_gateway.tables import now


class Termination:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def terminate(self, principal: Principal, org: OrgRow) -> None:
        """Shut the org's keys out, then delete every sandbox and snapshot. A repeat finishes what is left."""
        inside = principal.in_org(org.id, org.slug)
        async with self._gateway.write(lock=f"sandboxes {org.id}") as session:
            await session.execute(
                update(OrgRow).filter_by(id=org.id, terminated_at=None).values(terminated_at=now())
            )
            await session.execute(
                update(KeyRow).filter_by(org_id=org.id, revoked_at=None).values(revoked_at=now())
            )
        for sandbox in await self._gateway.use(Catalog).find(inside, Filter(purpose=None)):
            await self._gateway.use(Removal).delete(inside, sandbox.id, reason="org_terminated")
        stored = select(SnapshotRow.id).where(
            SnapshotRow.org_id == org.id, SnapshotRow.status != SnapshotStatus.DELETED
        )
        async with self._gateway.read() as session:
            snapshot_ids = (await session.scalars(stored)).all()
        for snapshot_id in snapshot_ids:
            await self._gateway.use(Snapshots).discard(inside, snapshot_id, "org_terminated")
        async with self._gateway.write() as session:
            await session.execute(
                update(SandboxRow).filter_by(org_id=org.id).values(labels={}, request_digest=None)
            )
            await session.execute(
                update(SandboxRow).filter_by(org_id=org.id, unsettled=False).values(settings={})
            )
