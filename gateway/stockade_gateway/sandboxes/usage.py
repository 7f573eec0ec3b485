"""What sandboxes and snapshots count towards their org's limits."""

from collections.abc import Sequence

from sqlalchemy import BigInteger, cast, func, select

from stockade_gateway.identity.usage import ORG_ID, Meter, Resource
from stockade_gateway.sandboxes.model import ALIVE, SandboxInfo, SnapshotStatus
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow

_ALIVE = (SandboxRow.org_id == ORG_ID, SandboxRow.status.in_(ALIVE))
_ON_A_HOST = (*_ALIVE, SandboxRow.host_id.is_not(None))

METER: Meter = {
    Resource.SANDBOXES: [select(func.count(SandboxRow.id)).where(*_ALIVE)],
    Resource.VCPUS: [select(func.sum(SandboxRow.cpu)).where(*_ON_A_HOST)],
    Resource.MEMORY: [select(func.sum(SandboxRow.memory_mb)).where(*_ON_A_HOST)],
    # One that hibernates keeps its share. That bounds hibernation, which is never refused.
    Resource.DISK: [select(func.sum(SandboxRow.disk_mb)).where(*_ALIVE)],
    Resource.STORED: [
        select(func.sum(SnapshotRow.size_bytes)).where(
            SnapshotRow.org_id == ORG_ID, SnapshotRow.status == SnapshotStatus.READY
        ),
        # One that is being taken counts as its guest's memory, so that many at once cannot pass the limit.
        select(func.sum(cast(SandboxRow.memory_mb, BigInteger) * (1 << 20)))
        .join_from(SnapshotRow, SandboxRow, SnapshotRow.sandbox_id == SandboxRow.id)
        .where(SnapshotRow.org_id == ORG_ID, SnapshotRow.status == SnapshotStatus.PENDING),
    ],
}


def to_run(rows: Sequence[SandboxInfo]) -> dict[Resource, int]:
    return {
        Resource.VCPUS: sum(row.cpu for row in rows),
        Resource.MEMORY: sum(row.memory_mb for row in rows),
    }


def to_create(rows: Sequence[SandboxInfo]) -> dict[Resource, int]:
    return {Resource.SANDBOXES: len(rows), **to_run(rows), Resource.DISK: sum(row.disk_mb for row in rows)}
