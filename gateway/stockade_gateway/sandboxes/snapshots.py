"""Snapshots: memory and disk together, each under a key of its own."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from sqlalchemy import func, select

from stockade_gateway.deletions.jobs import Deletions
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.principal import Principal
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.catalog import gone, may_see
from stockade_gateway.sandboxes.launcher import outcome_is_unknown
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.removal import mark_deleted, snapshot_artifacts
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotKind, SnapshotRow, SnapshotStatus
from stockade_gateway.sandboxes.turns import Turns
from stockade_gateway.tables import now
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Exhausted, NotFound
from stockade_services.ids import new_id

STORE_SECONDS = 900.0
MAX_SNAPSHOTS = 10_000


class Snapshots:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def get(self, principal: Principal, snapshot_id: str, *, deleted: bool = False) -> SnapshotRow:
        async with self._gateway.read() as session:
            row = None if "\0" in snapshot_id else await session.get(SnapshotRow, snapshot_id)
        wanted = (SnapshotStatus.READY, SnapshotStatus.DELETED) if deleted else (SnapshotStatus.READY,)
        if (
            row is None
            or not may_see(principal, row.org_id, row.sandbox_id)
            or row.kind != SnapshotKind.SNAPSHOT
            or row.status not in wanted
        ):
            raise NotFound("There is no such snapshot. It may have been deleted.", code="snapshot_not_found")
        return row

    async def find(self, principal: Principal, sandbox_id: str | None = None) -> Sequence[SnapshotRow]:
        query = select(SnapshotRow).filter_by(
            org_id=principal.org_id, kind=SnapshotKind.SNAPSHOT, status=SnapshotStatus.READY
        )
        if sandbox_id:
            query = query.filter_by(sandbox_id=sandbox_id)
        async with self._gateway.read() as session:
            return (await session.scalars(query.order_by(SnapshotRow.created_at, SnapshotRow.id))).all()

    async def delete(self, principal: Principal, snapshot_id: str) -> SnapshotRow:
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
    ) -> SnapshotRow:
        """`again` is for one that may have been written to since it was deleted."""
        async with self._gateway.write() as session:
            row = await session.get_one(SnapshotRow, snapshot_id, with_for_update=True)
            if row.status == SnapshotStatus.DELETED and not again:
                return row
            if row.status == SnapshotStatus.READY and unless_ready:
                return row
            deletion_id = await self._gateway.use(Deletions).begin(
                session, principal, resource=("snapshot", row.id), artifacts=snapshot_artifacts(row)
            )
            events = mark_deleted(principal, row, deletion_id, reason)
        await self._gateway.outbox.post(*events)
        return row

    async def access(self, row: SnapshotRow) -> store_pb2.Access:
        return _access(row, await self._gateway.use(Keyring).open(row.org_id, row.id))

    async def image_key(self, sandbox: SandboxRow) -> bytes:
        return b"".join([await hook.image_key(sandbox) for hook in self._gateway.hooks])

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
        # Reconciliation takes a pending row whose turn is free for one whose call has broken off.
        async with self._gateway.use(Turns).take(snapshot_id):
            row = await self._add_pending(snapshot_id, sandbox_id, host, kind, name, kept)
            try:
                yield _access(row, await self._gateway.use(Keyring).create(row.org_id, row.id))
            except Exception as error:
                # The host may still be writing it, or have hibernated into it. Reconciliation finds out.
                if not outcome_is_unknown(error):
                    await self.discard(principal, row.id, "failed", again=True)
                raise

    async def _add_pending(
        self, snapshot_id: str, sandbox_id: str, host: Host, kind: SnapshotKind, name: str | None, kept: bool
    ) -> SnapshotRow:
        async with self._gateway.use(Ledger).editing(sandbox_id) as (session, sandbox):
            if sandbox.ended:
                raise gone(sandbox)
            if kind == SnapshotKind.SNAPSHOT:
                held = select(func.count()).where(
                    SnapshotRow.org_id == sandbox.org_id, SnapshotRow.status == SnapshotStatus.READY
                )
                if (await session.execute(held)).scalar_one() >= MAX_SNAPSHOTS:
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
                compatibility=host.info.compatibility,
                size_bytes=0,
                kept=kept,
                created_at=now(),
            )
            session.add(row)
        return row


def _access(row: SnapshotRow, key: bytes) -> store_pb2.Access:
    return store_pb2.Access(
        ref=store_pb2.Ref(kind=store_pb2.KIND_SNAPSHOT, org_id=row.org_id, id=row.id), key=key
    )
