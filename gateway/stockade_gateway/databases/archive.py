"""A database's base backups and WAL, which the gateway carries between the guest and sealed storage."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog
from stockade_gateway.databases.events import BackedUp
from stockade_gateway.databases.server import Server
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import ArchivedRow, DatabaseRow
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.hosts.host import Host
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.keys.keyring import Keyring
from stockade_protos.snapshot.v1 import store_pb2
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services.errors import Conflict, NotFound, Unavailable
from stockade_services.ids import new_id

# A restore puts all the segments between two base backups on the guest's scratch disk.
_MOST_SEGMENTS_PER_BASE = 500
_PRUNED_AT_ONCE = 200
_FILE = "content"
_IS_BASE = ArchivedRow.wal_after.is_not(None)


@dataclass
class Archive:
    _store: Store
    _settings: Settings
    _locks: Locks
    _hosts: Hosts
    _keyring: Keyring
    _deletions: Deletions
    _catalog: DatabaseCatalog

    async def ship(self, database: DatabaseRow, server: Server) -> None:
        """Store the finished segments. The guest keeps each until its row is written."""
        async with self._locks.take(f"WAL of {database.id}"):
            for name in await server.spooled():
                try:
                    stored_bytes = await self._upload(database, name, server.segment(name))
                except NotFound:
                    if name in await server.spooled():
                        raise
                    continue  # Another gateway has shipped it meanwhile.
                async with self._catalog.editing(database.id) as (change, _):
                    await _list(change, database, name, stored_bytes, now())
                await server.forget_segment(name)

    async def flush(self, database: DatabaseRow, server: Server) -> None:
        """Archive every commit so far."""
        await server.finish_segment()
        await self.ship(database, server)

    async def back_up(self, principal: Principal, database: DatabaseRow, server: Server) -> None:
        async with self._store.read() as session:
            wal_after = await session.scalar(select(func.max(ArchivedRow.position))) or 0
        name = new_id("base-")
        content = server.base_backup(2 * database.storage_mb << 20)
        upload = asyncio.ensure_future(self._upload(database, name, content))
        try:
            while (await asyncio.wait([upload], timeout=2))[1]:
                await self.ship(database, server)
        finally:
            upload.cancel()
        stored_bytes, ended_at = upload.result(), now()
        # Every commit up to `ended_at` is listed before the backup is. The backup cannot be restored without
        # them, and a restore to an earlier time reads no further than the backup's row.
        await self.flush(database, server)
        async with self._catalog.editing(database.id, principal) as (change, row):
            await _list(change, database, name, stored_bytes, ended_at, wal_after)
            row.archive_in_doubt = False
            change.record(BackedUp(database.id, stored_bytes=stored_bytes))

    async def backup_is_due(self, database: DatabaseRow) -> bool:
        bases = await self.bases(database.id)
        if not bases or bases[-1].lineage != database.volume_id:  # A restore follows the latest one.
            return True
        if database.archive_in_doubt:
            return True
        since = select(func.count()).where(
            ArchivedRow.database_id == database.id, ArchivedRow.position > bases[-1].position
        )
        async with self._store.read() as session:
            segments = await session.scalar(since) or 0
        age = (now() - bases[-1].created_at).total_seconds()
        return segments >= _MOST_SEGMENTS_PER_BASE or (segments > 0 and age >= self._settings.backup_seconds)

    async def bases(self, database_id: str) -> Sequence[ArchivedRow]:
        query = select(ArchivedRow).filter_by(database_id=database_id).where(_IS_BASE)
        async with self._store.read() as session:
            return (await session.scalars(query.order_by(ArchivedRow.position))).all()

    async def last_archived_at(self, database_id: str) -> datetime | None:
        query = select(func.max(ArchivedRow.created_at)).filter_by(database_id=database_id)
        async with self._store.read() as session:
            return await session.scalar(query)

    async def plan(self, database_id: str, until: datetime | None) -> list[ArchivedRow]:
        """The base backup to start from, then the segments to replay."""
        bases = await self.bases(database_id)
        earlier = [base for base in bases if until is None or base.created_at <= until]
        if not earlier:
            reason = f"reaches back to {bases[0].created_at.isoformat()}" if bases else "has no base backup"
            raise Conflict(f"The archive of {database_id} {reason}.", code="not_in_archive")
        base, later = earlier[-1], bases[len(earlier) :]
        query = select(ArchivedRow).filter_by(database_id=database_id, lineage=base.lineage, wal_after=None)
        query = query.where(ArchivedRow.position > base.wal_after).order_by(ArchivedRow.name)
        if later:
            query = query.where(ArchivedRow.position < later[0].position)
        async with self._store.read() as session:
            return [base, *await session.scalars(query)]

    async def restore(self, org_id: str, source_id: str, until: datetime | None, server: Server) -> None:
        base, *segments = await self.plan(source_id, until)
        _check_unbroken([segment.name for segment in segments])
        key = await self._keyring.open(org_id, source_id)
        await server.unpack(self._download(_access(org_id, source_id, base.lineage, base.name, key)))
        for segment in segments:
            access = _access(org_id, source_id, segment.lineage, segment.name, key)
            await server.give_segment(segment.name, self._download(access))
        await server.replay(until)

    async def prune(self, principal: Principal, database: DatabaseRow) -> None:
        """Keep the last base backup from before the retention period, and all that comes after it."""
        cutoff = now() - timedelta(seconds=self._settings.retention_seconds)
        expired = [base for base in await self.bases(database.id) if base.created_at <= cutoff]
        if not expired:
            return
        needless = select(ArchivedRow).where(
            ArchivedRow.database_id == database.id, ArchivedRow.position <= expired[-1].wal_after
        )
        # Base backups go first, so that none is ever listed without its WAL.
        needless = needless.order_by(_IS_BASE.desc(), ArchivedRow.position).limit(_PRUNED_AT_ONCE)
        async with self._catalog.editing(database.id) as (change, database):
            expiring: list[artifacts.Artifact] = []
            for row in (await change.scalars(needless)).all():
                label = "wal" if row.wal_after is None else "base_backup"
                version = f"{row.lineage}.{row.name}"
                expiring += artifacts.bundle(
                    store_pb2.KIND_BACKUP, database.id, label=label, version=version, hosts=database.hosts
                )
                await change.delete(row)
            if expiring:
                await self._deletions.begin(
                    change, principal, resource=("database_archive", database.id), artifacts=expiring
                )

    async def _upload(self, database: DatabaseRow, name: str, content: AsyncIterable[bytes]) -> int:
        key = await self._keyring.open(database.org_id, database.id)
        access = _access(database.org_id, database.id, database.volume_id or "", name, key)

        async def parts() -> AsyncIterator[store_pb2.UploadRequest]:
            yield store_pb2.UploadRequest(bundle=access, name=_FILE)
            async for data in content:
                yield store_pb2.UploadRequest(name=_FILE, data=data)
            yield store_pb2.UploadRequest(last=True)

        snapshotd = StoreServiceStub((await self._host(access.ref)).snapshotd)
        return (await snapshotd.Upload(parts())).bundle.stored_bytes

    async def _host(self, ref: store_pb2.Ref) -> Host:
        """The content passes through it unsealed, so it is one that may run the org's machines."""
        for host in await self._hosts.open_to(ref.org_id):
            if (given := (await self._catalog.row(ref.id)).hosts) is not None and host.id not in given:
                async with self._catalog.editing(ref.id) as (_, row):
                    row.hosts = [*(row.hosts or ()), host.id]
            return host
        raise Unavailable("No host that is open to this org can be reached.", code="hostd_unavailable")

    async def _download(self, access: store_pb2.Access) -> AsyncIterator[bytes]:
        snapshotd = StoreServiceStub((await self._host(access.ref)).snapshotd)
        async for part in snapshotd.Download(store_pb2.DownloadRequest(bundle=access, name=_FILE)):
            yield part.data


async def _list(
    change: Change, database: DatabaseRow, name: str, size: int, at: datetime, wal_after: int | None = None
) -> None:
    identity = {"database_id": database.id, "lineage": database.volume_id, "name": name}
    if not await change.scalar(select(ArchivedRow.position).filter_by(**identity)):
        change.add(ArchivedRow(**identity, wal_after=wal_after, stored_bytes=size, created_at=at))


def _access(org_id: str, database_id: str, lineage: str, name: str, key: bytes) -> store_pb2.Access:
    ref = store_pb2.Ref(
        kind=store_pb2.KIND_BACKUP, org_id=org_id, id=database_id, version=f"{lineage}.{name}"
    )
    return store_pb2.Access(ref=ref, key=key)


def _check_unbroken(names: Sequence[str]) -> None:
    """PostgreSQL takes a missing segment for the end of the archive, and would report success."""
    numbers = [int(name[8:16], 16) * 1024 + int(name[16:], 16) for name in names]
    for name, number, following in zip(names, numbers, numbers[1:], strict=False):
        if following != number + 1:
            raise Conflict(f"The archive lacks the WAL segment after {name}.", code="archive_broken")
