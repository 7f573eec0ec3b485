"""Ends sandboxes, and sees to all that they leave behind."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Select, bindparam, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.change import Change
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog, may_see
from stockade_gateway.sandboxes.events import SnapshotDeleted, SnapshotKept
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.jobs import ExpireSnapshot, SettleSandbox
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.model import (
    ENDED,
    SandboxInfo,
    SnapshotInfo,
    SnapshotKind,
    SnapshotStatus,
    Status,
)
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1.store_pb2 import KIND_SNAPSHOT
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger

DESTROY_SECONDS = 120.0
_RACE_SECONDS = 10.0
_SETTLE_SECONDS = 3.0
_STORED = (
    select(SnapshotRow)
    .where(SnapshotRow.sandbox_id == bindparam("sandbox"), SnapshotRow.status != SnapshotStatus.DELETED)
    .with_for_update()
)
log = get_logger()


def snapshot_artifacts(row: SnapshotInfo) -> Sequence[artifacts.Artifact]:
    label = "hibernated_image" if row.kind == SnapshotKind.HIBERNATION else "snapshot"
    return artifacts.bundle(KIND_SNAPSHOT, row.id, label=label, key_owner=row.id, hosts=row.hosts)


def mark_deleted(
    change: Change, row: SnapshotRow, deletion_id: str, reason: str, *, refused: bool = False
) -> None:
    """It is recorded unless its host `refused` it: the log may show one as made whose answer never came."""
    if row.status == SnapshotStatus.READY or not refused:
        deleted = SnapshotDeleted(row.id, sandbox_id=row.sandbox_id, kind_=row.kind, deletion_id=deletion_id)
        change.record(deleted, reason=reason)
    row.status, row.deleted_at, row.deletion_id = SnapshotStatus.DELETED, now(), deletion_id
    row.name, row.settings = None, {}
    change.cancel(ExpireSnapshot(snapshot_id=row.id))


@dataclass
class Removal:
    _store: Store
    _locks: Locks
    _orgs: Orgs
    _hosts: Hosts
    _deletions: Deletions
    _catalog: Catalog
    _ledger: Ledger
    _hooks: Hooks

    async def delete(
        self,
        principal: Principal,
        sandbox_id: str,
        *,
        keep_snapshots: bool = False,
        forks: bool = False,
        reason: str = "client_kill",
    ) -> SandboxInfo:
        """Returns once the machine has gone. `deletion_id` names the receipt for the rest.

        It works in any state. A repeat never takes the snapshots that the first call kept.
        """
        await self._catalog.get(principal, sandbox_id, ended=True)
        return await self._locks.carry_out(
            self._delete_all(principal, sandbox_id, keep_snapshots, forks, reason)
        )

    @asynccontextmanager
    async def racing(self, principal: Principal, sandbox_id: str) -> AsyncIterator[None]:
        """Around work that a delete can cut short anywhere: whatever then fails, the cause is its end."""
        try:
            yield
        except Exception:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RACE_SECONDS), self._locks.take(f"end {sandbox_id}"):
                    pass  # A delete that is under way has not marked the row yet.
            await self._catalog.get(principal, sandbox_id)
            raise

    async def abandon(self, principal: Principal, sandbox_id: str, host: Host) -> None:
        """Close a sandbox that failed to start. Should its machine turn up, reconciliation destroys it."""
        report = None
        with suppress(StockadeError):
            report = await self.destroy(principal, sandbox_id, host, "create_failed")
        async with self._ledger.editing(sandbox_id) as (change, row):
            if report:
                await self._ledger.apply(change, row, host.id, report)
            if not row.ended:
                await self._ledger.end(change, row, "create_failed")
        await self.settle_soon(sandbox_id)

    async def destroy(
        self, principal: Principal, sandbox_id: str, host: Host, reason: str
    ) -> host_pb2.Sandbox | None:
        """The host's part alone. Returns its last word on the machine, if it knew one."""
        call = host_pb2.DestroySandboxRequest(caller=principal.caller, sandbox_id=sandbox_id, reason=reason)
        reply = await host.machines.DestroySandbox(call, timeout=DESTROY_SECONDS)
        return reply.sandbox if reply.HasField("sandbox") else None

    async def settle(self, sandbox_id: str) -> None:
        """Do what is owed since its machine went: the receipt and the hooks."""
        async with self._locks.take(f"end {sandbox_id}"):
            row = await self._catalog.row(sandbox_id)
            if row and row.unsettled:
                await self._settle(row)

    async def run_settle(self, job: SettleSandbox) -> None:
        await self.settle(job.sandbox_id)

    async def settle_soon(self, sandbox_id: str) -> None:
        """Spares the caller a wait for the job, which stays in case this fails."""
        try:
            await self.settle(sandbox_id)
        except Exception:
            log.warning("a sandbox's clean-up will be tried again", sandbox=sandbox_id, exc_info=True)

    async def _delete_all(
        self, principal: Principal, sandbox_id: str, keep_snapshots: bool, forks: bool, reason: str
    ) -> SandboxInfo:
        if forks:
            async with self._store.read() as session:
                living = await _living_forks(session, sandbox_id)
            for fork in reversed(living):
                if may_see(principal, principal.org_id, fork):
                    await self._delete(principal, fork, keep_snapshots, reason)
        return await self._delete(principal, sandbox_id, keep_snapshots, reason)

    async def _delete(
        self, principal: Principal, sandbox_id: str, keep_snapshots: bool, reason: str
    ) -> SandboxInfo:
        async with self._locks.take(f"end {sandbox_id}"):
            while not (row := await self._try_to_end(principal, sandbox_id, keep_snapshots, reason)):
                log.info("a sandbox woke while it was being deleted", sandbox=sandbox_id)
        await self.settle_soon(sandbox_id)
        return row

    async def _try_to_end(
        self, principal: Principal, sandbox_id: str, keep_snapshots: bool, reason: str
    ) -> SandboxInfo | None:
        seen = await self._catalog.get(principal, sandbox_id, ended=True)
        report = None
        if seen.host_id and not seen.ended:
            host = await self._hosts.wait_for(seen.host_id)
            report = await self.destroy(principal, sandbox_id, host, reason)
        async with self._ledger.editing(sandbox_id, principal) as (change, row):
            if not row.ended:
                if row.host_id and row.host_id != seen.host_id:
                    return None
                if report and seen.host_id:
                    await self._ledger.apply(change, row, seen.host_id, report)
            if not row.ended:
                await self._ledger.end_without_host(change, row, principal, reason)
            await self._begin_deletion(change, row, snapshots="keep" if keep_snapshots else "delete")
            change.postpone(SettleSandbox(sandbox_id=row.id), _SETTLE_SECONDS)
        return row

    async def _begin_deletion(self, change: Change, row: SandboxRow, *, snapshots: str) -> None:
        """`snapshots` is "delete", "keep", or "orphan" for an end that nobody asked for."""
        doomed, staying = [], []
        for snapshot in await change.scalars(_STORED, {"sandbox": row.id}):
            if snapshot.kind != SnapshotKind.SNAPSHOT or (snapshots == "delete" and not snapshot.kept):
                doomed.append(snapshot)
                continue
            staying.append(snapshot.id)
            if snapshots == "keep" and not snapshot.kept:
                snapshot.kept, snapshot.expires_at = True, None
                change.record(SnapshotKept(snapshot.id, sandbox_id=row.id))
                change.cancel(ExpireSnapshot(snapshot_id=snapshot.id))
        if row.deletion_id and not doomed:
            return
        remains = [artifact for snapshot in doomed for artifact in snapshot_artifacts(snapshot)]
        if row.host_id:
            remains.append(artifacts.machine(row.id, row.host_id))
        row.deletion_id = await self._deletions.begin(
            change,
            change.actor,
            resource=("sandbox", row.id),
            artifacts=remains,
            living_forks=await _living_forks(change, row.id),
            kept_snapshots=staying,
        )
        for snapshot in doomed:
            mark_deleted(change, snapshot, row.deletion_id, "sandbox_deleted")

    async def _settle(self, row: SandboxInfo) -> None:
        # No receipt for a decommissioned host's machine: nobody can check that its disk has gone.
        if row.status == Status.DELETED and not row.deletion_id and row.end_reason != "host_decommissioned":
            async with self._ledger.editing(row.id, await self._orgs.system(row.org_id)) as (change, current):
                await self._begin_deletion(change, current, snapshots="orphan")
            row = current
        for hook in self._hooks:
            await hook.released(row)
        if row.ended:
            for hook in self._hooks:
                await hook.ended(row)
        async with self._ledger.editing(row.id) as (change, current):
            if current.status == row.status:
                current.unsettled = False
                change.cancel(SettleSandbox(sandbox_id=row.id))


async def _living_forks(session: AsyncSession, sandbox_id: str) -> list[str]:
    """Forks of forks too, oldest first, whether or not those between them still live."""
    return list(await session.scalars(_forks_query(), {"sandbox": sandbox_id}))


@cache
def _forks_query() -> "Select[Any]":
    columns = (SandboxRow.id, SandboxRow.status, SandboxRow.created_at)
    tree = select(*columns).where(SandboxRow.parent_id == bindparam("sandbox")).cte(recursive=True)
    tree = tree.union_all(select(*columns).join(tree, SandboxRow.parent_id == tree.c.id))
    return select(tree.c.id).where(tree.c.status.not_in(ENDED)).order_by(tree.c.created_at)
