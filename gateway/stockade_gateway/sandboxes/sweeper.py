"""Does what falls due with time, and what a request left owing."""

from sqlalchemy import select

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotKind, SnapshotRow, SnapshotStatus, Status
from stockade_gateway.sandboxes.turns import Turns
from stockade_gateway.tables import now

_REASONS = {
    SnapshotKind.SNAPSHOT: "orphan_expired",
    SnapshotKind.HIBERNATION: "woken",
    SnapshotKind.FORK: "forked",
}


async def expire(gateway: Gateway) -> None:
    """Hibernated sandboxes past their deadline, orphaned snapshots, and the images of woken sandboxes."""
    sandboxes = select(SandboxRow.id).where(
        SandboxRow.status == Status.HIBERNATED, SandboxRow.host_id.is_(None), SandboxRow.expires_at <= now()
    )
    snapshots = select(SnapshotRow).where(
        SnapshotRow.status == SnapshotStatus.READY, SnapshotRow.expires_at <= now()
    )
    async with gateway.read() as session:
        sandbox_ids, rows = (await session.scalars(sandboxes)).all(), (await session.scalars(snapshots)).all()
    for sandbox_id in sandbox_ids:
        await gateway.use(Power).expire(sandbox_id)
    for row in rows:
        reason = _REASONS[SnapshotKind(row.kind)]
        await gateway.use(Snapshots).discard(await gateway.use(Orgs).system(row.org_id), row.id, reason)


async def settle(gateway: Gateway) -> None:
    async with gateway.read() as session:
        unsettled = (await session.scalars(select(SandboxRow.id).filter_by(unsettled=True))).all()
    for sandbox_id in unsettled:
        if not gateway.use(Turns).is_taken(f"end {sandbox_id}"):
            await gateway.use(Removal).settle_soon(sandbox_id)
