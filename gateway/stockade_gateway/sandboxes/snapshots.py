"""Snapshots: memory and disk together, each under a key of its own."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import func, select

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.usage import Usage
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.catalog import gone, may_see
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.launcher import outcome_is_unknown
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.model import SandboxInfo, SnapshotInfo, SnapshotKind, SnapshotStatus
from stockade_gateway.sandboxes.removal import mark_deleted, snapshot_artifacts
from stockade_gateway.sandboxes.tables import SnapshotRow
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Exhausted, NotFound
from stockade_services.ids import new_id

STORE_SECONDS = 900.0
MAX_SNAPSHOTS = 10_000


@dataclass
class Snapshots:
    _store: Store
    _locks: Locks
    _keyring: Keyring
    _deletions: Deletions
    _ledger: Ledger
    _hooks: Hooks
    _usage: Usage

    async def row(self, snapshot_id: str) -> SnapshotInfo | None:
        """Whoever owns it. For the gateway's own work only."""
        return await self._store.look_up(lambda session: session.get(SnapshotRow, snapshot_id))

    async def get(self, principal: Principal, snapshot_id: str, *, deleted: bool = False) -> SnapshotInfo:
        row = None if "\0" in snapshot_id else await self.row(snapshot_id)
        wanted = (SnapshotStatus.READY, SnapshotStatus.DELETED) if deleted else (SnapshotStatus.READY,)
        if (
            row is None
            or not may_see(principal, row.org_id, row.sandbox_id)
            or row.kind != SnapshotKind.SNAPSHOT
            or row.status not in wanted
        ):
            raise NotFound("There is no such snapshot. It may have been deleted.", code="snapshot_not_found")
        return row

    async def find(self, principal: Principal, sandbox_id: str | None = None) -> Sequence[SnapshotInfo]:
        query = select(SnapshotRow).filter_by(
            org_id=principal.org_id, kind=SnapshotKind.SNAPSHOT, status=SnapshotStatus.READY
        )
        if sandbox_id:
            query = query.filter_by(sandbox_id=sandbox_id)
        async with self._store.read() as session:
            return (await session.scalars(query.order_by(SnapshotRow.created_at, SnapshotRow.id))).all()

    async def delete(self, principal: Principal, snapshot_id: str) -> SnapshotInfo:
        """Sandboxes that were made from it go on working. `deletion_id` names the receipt."""
        await self.get(principal, snapshot_id, deleted=True)
        return await self.discard(principal, snapshot_id, "client_request")

    async def discard(
        self,
        principal: Principal,
        snapshot_id: str,
        reason: str,
        *,
        again: bool = False,
        unless_ready: bool = False,
    ) -> SnapshotInfo:
        """`again` is for one that may have been written to since it was deleted."""
        async with self._store.change(principal) as change:
            row = await change.get_one(SnapshotRow, snapshot_id, with_for_update=True)
            if row.status == SnapshotStatus.DELETED and not again:
                return row
            if row.status == SnapshotStatus.READY and unless_ready:
                return row
            deletion_id = await self._deletions.begin(
                change, principal, resource=("snapshot", row.id), artifacts=snapshot_artifacts(row)
            )
            mark_deleted(change, row, deletion_id, reason, refused=again)
        return row

    async def access(self, row: SnapshotInfo) -> store_pb2.Access:
        return _access(row, await self._keyring.open(row.org_id, row.id))

    async def image_key(self, sandbox: SandboxInfo) -> bytes:
        return b"".join([await hook.image_key(sandbox) for hook in self._hooks])

    @asynccontextmanager
    async def storing(
        self,
        principal: Principal,
        sandbox_id: str,
        host: Host,
        kind: SnapshotKind,
        *,
        name: str | None = None,
        kept: bool = False,
    ) -> AsyncIterator[store_pb2.Access]:
        """A pending row and its key, for a host to fill. A failure leaves neither, and no object."""
        snapshot_id = new_id("snap")
        # Reconciliation takes a pending row whose lock is free for one whose call has broken off.
        async with self._locks.take(snapshot_id):
            row = await self._add_pending(snapshot_id, sandbox_id, host, kind, name, kept)
            try:
                yield _access(row, await self._keyring.create(row.org_id, row.id))
            except Exception as error:
                # The host may still be writing it, or have hibernated into it. Reconciliation finds out.
                if not outcome_is_unknown(error):
                    await self.discard(principal, row.id, "failed", again=True)
                raise

    async def _add_pending(
        self, snapshot_id: str, sandbox_id: str, host: Host, kind: SnapshotKind, name: str | None, kept: bool
    ) -> SnapshotInfo:
        async with self._ledger.editing(sandbox_id) as (change, sandbox):
            if sandbox.ended:
                raise gone(sandbox)
            if kind == SnapshotKind.SNAPSHOT:
                await self._usage.require_storage(change, sandbox.org_id)
                held = select(func.count()).where(
                    SnapshotRow.org_id == sandbox.org_id, SnapshotRow.status == SnapshotStatus.READY
                )
                if (await change.execute(held)).scalar_one() >= MAX_SNAPSHOTS:
                    raise Exhausted(
                        f"An org can have {MAX_SNAPSHOTS} snapshots. Delete some.", code="snapshot_quota"
                    )
            row = SnapshotRow(
                id=snapshot_id,
                org_id=sandbox.org_id,
                sandbox_id=sandbox.id,
                kind=kind,
                status=SnapshotStatus.PENDING,
                name=name,
                template=sandbox.template,
                generation=sandbox.generation,
                settings=sandbox.settings,
                host_id=host.id,
                hosts=[host.id],
                compatibility=host.info.compatibility,
                size_bytes=0,
                kept=kept,
                created_at=now(),
            )
            change.add(row)
        return row


def _access(row: SnapshotInfo, key: bytes) -> store_pb2.Access:
    return store_pb2.Access(
        ref=store_pb2.Ref(kind=store_pb2.KIND_SNAPSHOT, org_id=row.org_id, id=row.id), key=key
    )
