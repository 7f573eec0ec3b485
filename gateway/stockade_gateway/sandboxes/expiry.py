"""Deletes snapshots that fall due: orphans, and the images of sandboxes that have woken or forked."""

from dataclasses import dataclass

from stockade_gateway.core.tables import now
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.jobs import ExpireSnapshot
from stockade_gateway.sandboxes.model import SnapshotKind
from stockade_gateway.sandboxes.snapshots import Snapshots

_REASONS = {
    SnapshotKind.SNAPSHOT: "orphan_expired",
    SnapshotKind.HIBERNATION: "woken",
    SnapshotKind.FORK: "forked",
}


@dataclass
class Expiry:
    _orgs: Orgs
    _snapshots: Snapshots

    async def expire(self, job: ExpireSnapshot) -> float | None:
        row = await self._snapshots.row(job.snapshot_id)
        if row is None or row.expires_at is None:
            return None
        if row.expires_at > now():
            return (row.expires_at - now()).total_seconds()
        await self._snapshots.discard(
            await self._orgs.system(row.org_id), row.id, _REASONS[SnapshotKind(row.kind)]
        )
        return None
