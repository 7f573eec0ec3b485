"""Keeps the rows in step with what hosts report. A row's state changes nowhere else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotKind, SnapshotRow, SnapshotStatus, Status
from stockade_gateway.tables import now
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, Event, SequencedEvent
from stockade_protos.host.v1 import host_pb2
from stockade_services.events import Status as Outcome
from stockade_services.events import new_event

LIVE_STATES = {host_pb2.SANDBOX_STATE_RUNNING: Status.RUNNING, host_pb2.SANDBOX_STATE_PAUSED: Status.PAUSED}


def sandbox_event(
    principal: Principal,
    row: SandboxRow,
    name: str,
    action: str,
    *,
    status: Outcome = "completed",
    reason: str = "",
    details: dict[str, object] | None = None,
) -> Event:
    """An event about a sandbox that no host is there to write."""
    event = new_event(
        name,
        principal.caller,
        action=action,
        resource=("sandbox", row.id),
        status=status,
        reason=reason,
        details=details,
    )
    event.host = row.host_id or ""
    event.image.template, event.image.generation = row.template, row.generation
    return event


def owe(row: SandboxRow, event: Event) -> None:
    """Commit an event with the row. Settling posts it, so a crash between the two loses nothing."""
    # Serialized messages that are joined read as one, with their repeated fields appended.
    addition = AppendRequest(events=[SequencedEvent(event=event)]).SerializeToString()
    row.owed_events, row.unsettled = (row.owed_events or b"") + addition, True


def owed(row: SandboxRow) -> list[Event]:
    return [entry.event for entry in AppendRequest.FromString(row.owed_events or b"").events]


def is_news(row: SandboxRow, host_id: str, report: host_pb2.Sandbox) -> bool:
    if row.ended or row.host_id != host_id or report.state == host_pb2.SANDBOX_STATE_CREATING:
        return False
    if report.state == host_pb2.SANDBOX_STATE_HIBERNATED and row.status == Status.HIBERNATED:
        return False
    return report.revision > row.revision or (row.status == Status.LOST and report.revision == row.revision)


class Ledger:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @asynccontextmanager
    async def editing(self, sandbox_id: str) -> AsyncIterator[tuple[AsyncSession, SandboxRow]]:
        async with self._gateway.write() as session:
            yield session, await session.get_one(SandboxRow, sandbox_id, with_for_update=True)

    async def observe(self, host_id: str, report: host_pb2.Sandbox) -> SandboxRow:
        async with self.editing(report.id) as (session, row):
            await self.apply(session, row, host_id, report)
        return row

    async def apply(
        self, session: AsyncSession, row: SandboxRow, host_id: str, report: host_pb2.Sandbox
    ) -> None:
        if not is_news(row, host_id, report):
            return
        if row.status == Status.LOST:
            # Local and durable, so it can wait inside the transaction.
            system = await self._system(session, row)
            await self._gateway.outbox.post(sandbox_event(system, row, "sandbox.found", "sandbox.reconcile"))
        row.revision = report.revision
        row.boundary = report.boundary or row.boundary
        row.guest_kernel = report.guest_kernel or row.guest_kernel
        if row.started_at is None and report.end_reason != "create_failed":
            row.started_at = report.created_at.ToDatetime(UTC) if report.HasField("created_at") else now()
        row.expires_at = report.expires_at.ToDatetime(UTC) if report.HasField("expires_at") else None
        if report.state in LIVE_STATES:
            await self._release_image(session, row)
            row.status = LIVE_STATES[report.state]
            row.guest_ip = report.guest_address or None
            row.timings_ms = {stage: round(ms, 2) for stage, ms in sorted(report.stage_ms.items())}
        elif report.state == host_pb2.SANDBOX_STATE_HIBERNATED:
            await self._hibernated(session, row, report)
        else:
            ended_at = report.ended_at.ToDatetime(UTC) if report.HasField("ended_at") else None
            await self.end(session, row, report.end_reason, ended_at)

    async def end(
        self, session: AsyncSession, row: SandboxRow, reason: str, at: datetime | None = None
    ) -> None:
        """Its snapshots become orphans, unless a delete goes on to remove or keep them."""
        row.status = Status.FAILED if reason == "create_failed" else Status.DELETED
        row.ended_at, row.end_reason, row.unsettled = at or now(), reason, True
        if row.status == Status.FAILED:
            row.idempotency_key = None
        expiry = now() + timedelta(seconds=self._gateway.settings.orphan_snapshot_seconds)
        orphans = update(SnapshotRow).where(
            SnapshotRow.sandbox_id == row.id, SnapshotRow.kind == SnapshotKind.SNAPSHOT, ~SnapshotRow.kept
        )
        await session.execute(orphans.values(expires_at=expiry))

    async def end_without_host(
        self, session: AsyncSession, row: SandboxRow, principal: Principal, reason: str
    ) -> None:
        """Ends a sandbox whose end no host will record, and so owes the record."""
        hibernated = row.status == Status.HIBERNATED
        await self.end(session, row, reason)
        if row.started_at is None:
            return
        details: dict[str, object] = {"hibernated": hibernated, "persistent": row.persistent}
        event = sandbox_event(
            principal, row, "sandbox.destroyed", "sandbox.destroy", reason=reason, details=details
        )
        event.lifetime_ms = max(0, int((now() - row.started_at).total_seconds() * 1000))
        event.data_disposition = "hibernated_image_key_destroyed" if hibernated else "unverified"
        event.isolation.boundary, event.isolation.guest_kernel = row.boundary or "", row.guest_kernel or ""
        owe(row, event)

    async def _hibernated(self, session: AsyncSession, row: SandboxRow, report: host_pb2.Sandbox) -> None:
        image = await session.get(SnapshotRow, report.hibernated_as, with_for_update=True)
        if image is None or image.sandbox_id != row.id or image.status != SnapshotStatus.PENDING:
            # As after a restore of an older database: there is no key with which to wake it.
            await self.end_without_host(session, row, await self._system(session, row), "image_lost")
            return
        image.status = SnapshotStatus.READY
        row.status, row.image_id, row.host_id, row.unsettled = Status.HIBERNATED, image.id, None, True
        if image.kept and not row.persistent:
            previous = row.expires_at
            row.expires_at = now() + timedelta(seconds=self._gateway.settings.hibernated_seconds)
            details: dict[str, object] = {
                "expires_at": row.expires_at.isoformat(),
                "previous_expires_at": previous and previous.isoformat(),
                "persistent": False,
            }
            system = await self._system(session, row)
            event = sandbox_event(
                system,
                row,
                "sandbox.deadline_changed",
                "sandbox.set_lifetime",
                reason="hibernated",
                details=details,
            )
            owe(row, event)

    async def _release_image(self, session: AsyncSession, row: SandboxRow) -> None:
        """A woken sandbox has no use for its image, which the sweeper then deletes."""
        if row.image_id:
            await session.execute(update(SnapshotRow).filter_by(id=row.image_id).values(expires_at=now()))
            row.image_id = None

    async def _system(self, session: AsyncSession, row: SandboxRow) -> Principal:
        return Principal.system(row.org_id, (await session.get_one(OrgRow, row.org_id)).slug)
