"""Ends sandboxes, and sees to all that they leave behind."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.jobs import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.principal import Principal
from stockade_gateway.sandboxes.catalog import Catalog, may_see
from stockade_gateway.sandboxes.ledger import Ledger, owe, owed
from stockade_gateway.sandboxes.tables import (
    ENDED,
    SandboxRow,
    SnapshotKind,
    SnapshotRow,
    SnapshotStatus,
    Status,
)
from stockade_gateway.sandboxes.turns import Turns
from stockade_gateway.tables import now
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import StockadeError
from stockade_services.events import new_event
from stockade_services.logs import get_logger

DESTROY_SECONDS = 120.0
log = get_logger()


def snapshot_artifacts(row: SnapshotRow) -> Sequence[artifacts.Artifact]:
    return artifacts.snapshot(
        row.id, label="hibernated_image" if row.kind == SnapshotKind.HIBERNATION else "snapshot"
    )


def mark_deleted(principal: Principal, row: SnapshotRow, deletion_id: str, reason: str) -> list[Event]:
    """Returns the event to record, unless the snapshot never came to be."""
    details = {"sandbox_id": row.sandbox_id, "kind": row.kind, "deletion_id": deletion_id}
    event = new_event(
        "snapshot.deleted",
        principal.caller,
        action="snapshot.delete",
        resource=("snapshot", row.id),
        reason=reason,
        details=details,
    )
    existed = row.status == SnapshotStatus.READY
    row.status, row.deleted_at, row.deletion_id = SnapshotStatus.DELETED, now(), deletion_id
    row.name, row.settings = None, {}
    return [event] if existed else []


class Removal:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._catalog = gateway.use(Catalog)
        self._ledger = gateway.use(Ledger)
        self._turns = gateway.use(Turns)

    async def delete(
        self,
        principal: Principal,
        sandbox_id: str,
        *,
        keep_snapshots: bool = False,
        forks: bool = False,
        reason: str = "client_kill",
    ) -> SandboxRow:
        """Returns once the machine has gone. `deletion_id` names the receipt for the rest.

        It works in any state. A repeat never takes the snapshots that the first call kept.
        """
        await self._catalog.get(principal, sandbox_id, ended=True)
        return await self._turns.carry_out(
            self._delete_all(principal, sandbox_id, keep_snapshots, forks, reason)
        )

    async def abandon(self, principal: Principal, sandbox_id: str, host: Host) -> None:
        """Close a sandbox that failed to start. Should its machine turn up, reconciliation destroys it."""
        report = None
        with suppress(StockadeError):
            report = await self.destroy(principal, sandbox_id, host, "create_failed")
        async with self._ledger.editing(sandbox_id) as (session, row):
            if report:
                await self._ledger.apply(session, row, host.id, report)
            if not row.ended:
                await self._ledger.end(session, row, "create_failed")
        await self.settle_soon(sandbox_id)

    async def destroy(
        self, principal: Principal, sandbox_id: str, host: Host, reason: str
    ) -> host_pb2.Sandbox | None:
        """The host's part alone. Returns its last word on the machine, if it knew one."""
        call = host_pb2.DestroySandboxRequest(caller=principal.caller, sandbox_id=sandbox_id, reason=reason)
        reply = await host.machines.DestroySandbox(call, timeout=DESTROY_SECONDS)
        return reply.sandbox if reply.HasField("sandbox") else None

    async def settle(self, sandbox_id: str) -> None:
        """Do what is owed since its machine went: the record, the receipt and the hooks."""
        async with self._turns.take(f"end {sandbox_id}"):
            row = await self._catalog.row(sandbox_id)
            if row and row.unsettled:
                await self._settle(row)

    async def settle_soon(self, sandbox_id: str) -> None:
        """Try now. The sweeper tries again until it works."""
        try:
            await self.settle(sandbox_id)
        except Exception:
            log.warning("a sandbox's clean-up will be tried again", sandbox=sandbox_id, exc_info=True)

    async def _delete_all(
        self, principal: Principal, sandbox_id: str, keep_snapshots: bool, forks: bool, reason: str
    ) -> SandboxRow:
        if forks:
            async with self._gateway.read() as session:
                living = await _living_forks(session, sandbox_id)
            for fork in reversed(living):
                if may_see(principal, principal.org_id, fork):
                    await self._delete(principal, fork, keep_snapshots, reason)
        return await self._delete(principal, sandbox_id, keep_snapshots, reason)

    async def _delete(
        self, principal: Principal, sandbox_id: str, keep_snapshots: bool, reason: str
    ) -> SandboxRow:
        async with self._turns.take(f"end {sandbox_id}"):
            while not (row := await self._try_to_end(principal, sandbox_id, keep_snapshots, reason)):
                log.info("a sandbox woke while it was being deleted", sandbox=sandbox_id)
        await self.settle_soon(sandbox_id)
        return row

    async def _try_to_end(
        self, principal: Principal, sandbox_id: str, keep_snapshots: bool, reason: str
    ) -> SandboxRow | None:
        seen = await self._catalog.get(principal, sandbox_id, ended=True)
        report = None
        if seen.host_id and not seen.ended:
            host = await self._gateway.use(Hosts).wait_for(seen.host_id)
            report = await self.destroy(principal, sandbox_id, host, reason)
        async with self._ledger.editing(sandbox_id) as (session, row):
            if not row.ended:
                if row.host_id and row.host_id != seen.host_id:
                    return None
                if report and seen.host_id:
                    await self._ledger.apply(session, row, seen.host_id, report)
            if not row.ended:
                await self._ledger.end_without_host(session, row, principal, reason)
            await self._begin_deletion(
                session, row, principal, snapshots="keep" if keep_snapshots else "delete"
            )
        return row

    async def _begin_deletion(
        self, session: AsyncSession, row: SandboxRow, principal: Principal, *, snapshots: str
    ) -> None:
        """`snapshots` is "delete", "keep", or "orphan" for an end that nobody asked for."""
        stored = select(SnapshotRow).where(
            SnapshotRow.sandbox_id == row.id, SnapshotRow.status != SnapshotStatus.DELETED
        )
        doomed, staying = [], []
        for snapshot in await session.scalars(stored.with_for_update()):
            if snapshot.kind != SnapshotKind.SNAPSHOT or (snapshots == "delete" and not snapshot.kept):
                doomed.append(snapshot)
                continue
            staying.append(snapshot.id)
            if snapshots == "keep" and not snapshot.kept:
                snapshot.kept, snapshot.expires_at = True, None
                resource, details = ("snapshot", snapshot.id), {"sandbox_id": row.id}
                owe(
                    row,
                    new_event(
                        "snapshot.kept",
                        principal.caller,
                        action="snapshot.keep",
                        resource=resource,
                        details=details,
                    ),
                )
        if row.deletion_id and not doomed:
            return
        remains = [artifact for snapshot in doomed for artifact in snapshot_artifacts(snapshot)]
        if row.host_id:
            remains.append(artifacts.machine(row.id, row.host_id))
        row.deletion_id = await self._gateway.use(Deletions).begin(
            session,
            principal,
            resource=("sandbox", row.id),
            artifacts=remains,
            living_forks=await _living_forks(session, row.id),
            kept_snapshots=staying,
        )
        for snapshot in doomed:
            for event in mark_deleted(principal, snapshot, row.deletion_id, "sandbox_deleted"):
                owe(row, event)

    async def _settle(self, row: SandboxRow) -> None:
        # No receipt for a decommissioned host's machine: nobody can check that its disk has gone.
        if row.status == Status.DELETED and not row.deletion_id and row.end_reason != "host_decommissioned":
            system = await self._gateway.use(Orgs).system(row.org_id)
            async with self._ledger.editing(row.id) as (session, row):
                await self._begin_deletion(session, row, system, snapshots="orphan")
        if events := owed(row):
            await self._gateway.outbox.post(*events)
        for hook in self._gateway.hooks:
            await hook.released(row)
        if row.ended:
            for hook in self._gateway.hooks:
                await hook.ended(row)
        async with self._ledger.editing(row.id) as (_, current):
            if (current.status, current.owed_events) == (row.status, row.owed_events):
                current.unsettled, current.owed_events = False, None


async def _living_forks(session: AsyncSession, sandbox_id: str) -> list[str]:
    """Forks of forks too, oldest first, whether or not those between them still live."""
    columns = (SandboxRow.id, SandboxRow.status, SandboxRow.created_at)
    tree = select(*columns).where(SandboxRow.parent_id == sandbox_id).cte(recursive=True)
    tree = tree.union_all(select(*columns).join(tree, SandboxRow.parent_id == tree.c.id))
    living = select(tree.c.id).where(tree.c.status.not_in(ENDED)).order_by(tree.c.created_at)
    return list(await session.scalars(living))
