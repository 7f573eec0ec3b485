"""Keeps the rows in step with what hosts report. A row's state changes nowhere else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.events import DeadlineChanged, SandboxDestroyed, SandboxFound
from stockade_gateway.sandboxes.jobs import ExpireSandbox, ExpireSnapshot, RestartSandbox, SettleSandbox
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotKind, SnapshotStatus, Status
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_protos.host.v1 import host_pb2

LIVE_STATES = {host_pb2.SANDBOX_STATE_RUNNING: Status.RUNNING, host_pb2.SANDBOX_STATE_PAUSED: Status.PAUSED}
_LOCKED = select(SandboxRow).filter_by(id=bindparam("sandbox")).with_for_update()
_ORPHANS = (
    select(SnapshotRow)
    .filter_by(sandbox_id=bindparam("sandbox"), kind=SnapshotKind.SNAPSHOT, kept=False, deleted_at=None)
    .with_for_update()
)


def expire_snapshot(change: Change, row: SnapshotRow, at: datetime) -> None:
    row.expires_at = at
    change.enqueue(ExpireSnapshot(snapshot_id=row.id), at=at, org_id=row.org_id)


def is_news(row: SandboxInfo, host_id: str, report: host_pb2.Sandbox) -> bool:
    if row.ended or row.host_id != host_id or report.state == host_pb2.SANDBOX_STATE_CREATING:
        return False
    if report.state == host_pb2.SANDBOX_STATE_HIBERNATED and row.status == Status.HIBERNATED:
        return False
    return report.revision > row.revision or (row.status == Status.LOST and report.revision == row.revision)


@dataclass
class Ledger:
    _store: Store
    _settings: GatewaySettings
    _orgs: Orgs

    @asynccontextmanager
    async def editing(
        self, sandbox_id: str, actor: Principal = PLATFORM
    ) -> AsyncIterator[tuple[Change, SandboxRow]]:
        async with self._store.change(actor) as change:
            yield change, (await change.scalars(_LOCKED, {"sandbox": sandbox_id})).one()

    async def observe(self, host_id: str, report: host_pb2.Sandbox) -> SandboxInfo:
        async with self.editing(report.id) as (change, row):
            await self.apply(change, row, host_id, report)
        return row

    async def apply(self, change: Change, row: SandboxRow, host_id: str, report: host_pb2.Sandbox) -> None:
        if not is_news(row, host_id, report):
            return
        if row.status == Status.LOST:
            change.record(SandboxFound.of(row), by=await self._orgs.system(row.org_id, change))
        row.revision = report.revision
        row.memory_lost, row.reboots = report.memory_lost or None, report.reboots
        row.boundary = report.boundary or row.boundary
        row.guest_kernel = report.guest_kernel or row.guest_kernel
        if row.started_at is None and report.end_reason != "create_failed":
            row.started_at = report.created_at.ToDatetime(UTC) if report.HasField("created_at") else now()
        row.expires_at = report.expires_at.ToDatetime(UTC) if report.HasField("expires_at") else None
        if report.state in LIVE_STATES:
            await self._release_image(change, row)
            row.status = LIVE_STATES[report.state]
            row.guest_ip = report.guest_address or None
            row.timings_ms = {stage: round(ms, 2) for stage, ms in sorted(report.stage_ms.items())}
        elif report.state == host_pb2.SANDBOX_STATE_HIBERNATED:
            await self._hibernated(change, row, report)
        else:
            ended_at = report.ended_at.ToDatetime(UTC) if report.HasField("ended_at") else None
            await self.end(change, row, report.end_reason, ended_at)

    async def end(self, change: Change, row: SandboxRow, reason: str, at: datetime | None = None) -> None:
        """Its snapshots become orphans, unless a delete goes on to remove or keep them."""
        if row.status == Status.HIBERNATED:
            change.cancel(ExpireSandbox(sandbox_id=row.id))
        row.status = Status.FAILED if reason == "create_failed" else Status.DELETED
        row.ended_at, row.end_reason = at or now(), reason
        if row.status == Status.FAILED:
            row.idempotency_key = None
        _unsettle(change, row)
        for orphan in await change.scalars(_ORPHANS, {"sandbox": row.id}):
            expire_snapshot(change, orphan, now() + timedelta(seconds=self._settings.orphan_snapshot_seconds))

    async def end_without_host(
        self, change: Change, row: SandboxRow, principal: Principal, reason: str
    ) -> None:
        """Ends and records a sandbox whose end no host will record."""
        destroyed = SandboxDestroyed.of(
            row, hibernated=row.status == Status.HIBERNATED, persistent=row.persistent
        )
        await self.end(change, row, reason)
        if row.started_at:
            change.record(destroyed, reason=reason, by=principal)

    async def _hibernated(self, change: Change, row: SandboxRow, report: host_pb2.Sandbox) -> None:
        image = await change.get(SnapshotRow, report.hibernated_as, with_for_update=True)
        system = await self._orgs.system(row.org_id, change)
        if image is None or image.sandbox_id != row.id or image.status != SnapshotStatus.PENDING:
            # As after a restore of an older database: there is no key with which to wake it.
            await self.end_without_host(change, row, system, "image_lost")
            return
        image.status = SnapshotStatus.READY
        row.status, row.image_id, row.host_id = Status.HIBERNATED, image.id, None
        _unsettle(change, row)
        if report.restart and row.purpose != "database":  # That gets a new machine on its volume instead.
            change.enqueue(RestartSandbox(sandbox_id=row.id, image_id=image.id), org_id=row.org_id)
        if image.kept and not row.persistent:
            previous, row.expires_at = (
                row.expires_at,
                now() + timedelta(seconds=self._settings.hibernated_seconds),
            )
            moved = DeadlineChanged.of(
                row, expires_at=row.expires_at, previous_expires_at=previous, persistent=False
            )
            change.record(moved, reason="hibernated", by=system)
        if row.expires_at:
            change.enqueue(ExpireSandbox(sandbox_id=row.id), at=row.expires_at, org_id=row.org_id)

    async def _release_image(self, change: Change, row: SandboxRow) -> None:
        """A woken sandbox has no use for its image, and its host keeps its deadline."""
        if row.image_id:
            expire_snapshot(change, await change.get_one(SnapshotRow, row.image_id), now())
            change.cancel(ExpireSandbox(sandbox_id=row.id))
            row.image_id = None


def _unsettle(change: Change, row: SandboxRow) -> None:
    row.unsettled = True
    change.enqueue(SettleSandbox(sandbox_id=row.id), org_id=row.org_id)
