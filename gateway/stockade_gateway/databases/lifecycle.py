"""What callers can do with databases: the use cases that both faces call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from sqlalchemy import func, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.databases.archive import Archive
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.credentials import DATABASE, ROLE, Credentials
from stockade_gateway.databases.events import (
    DatabaseChanged,
    DatabaseCreated,
    FailoverRequested,
    WakeRequested,
)
from stockade_gateway.databases.listener import Listener
from stockade_gateway.databases.machines import FAILOVER_FAILED
from stockade_gateway.databases.removal import DatabaseRemoval
from stockade_gateway.databases.requests import Clone, Connection, Database, NewDatabase
from stockade_gateway.databases.restore_tests import RestoreTests
from stockade_gateway.databases.server import Servers
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase, new_database
from stockade_gateway.grants.rows import give_to_maker
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.templates.first_use import FirstUse
from stockade_gateway.templates.registry import manifest_of
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.usage import Room
from stockade_services.errors import Conflict, Exhausted, InvalidArgument, PermissionDenied

_FAILOVER_WAIT_SECONDS = 270.0


@dataclass
class Databases:
    _store: Store
    _settings: Settings
    _orgs: Orgs
    _sandboxes: Catalog
    _volumes: Volumes
    _templates: FirstUse
    _catalog: DatabaseCatalog
    _servers: Servers
    _archive: Archive
    _credentials: Credentials
    _listener: Listener
    _restore_tests: RestoreTests
    _removal: DatabaseRemoval
    _room: Room

    async def create(self, principal: Principal, request: NewDatabase) -> Database:
        """Returns at once, with the status `provisioning`."""
        row = await self._draft(principal, request.size, request.storage_mb, request.cpu, request.memory_mb)
        row.label, row.always_on = request.label, request.always_on
        return await self._enrol(principal, row)

    async def clone(self, principal: Principal, source_id: str, request: Clone) -> Database:
        """A new database from the source's archive, as of `target_time` or else of now."""
        source, until = await self._row(principal, source_id), request.target_time
        if until and until > now():
            raise InvalidArgument("target_time is in the future.")
        await self._archive.plan(source.id, until)
        row = await self._draft(principal, request.size or source.size, source.storage_mb)
        status, archived_at = await self._status(source), await self._archive.last_archived_at(source.id)
        if status == Status.RUNNING:
            await self._archive.flush(source, self._servers.of(principal, source.sandbox_id))
        elif status != Status.HIBERNATED and until and archived_at and until > archived_at:
            raise Conflict(
                f"The database is {status}, and its archive ends at {archived_at.isoformat()}. "
                "Give a time before that, or none.",
                code="not_in_archive",
            )
        row.label = request.label or (source.label and f"{source.label} (clone)"[:200])
        row.restore_from = row.cloned_from = source.id
        row.target_time, row.always_on = until, source.always_on
        return await self._enrol(principal, row)

    async def get(self, principal: Principal, database_id: str) -> Database:
        """With its password only for one who is granted it."""
        row = await self._catalog.get(principal.org_id, database_id)
        return await self._describe(row, with_password=await self._catalog.may_use(principal, row))

    async def find(self, principal: Principal) -> list[Database]:
        """Without their passwords."""
        return [await self._describe(row) for row in await self._catalog.all(principal.org_id)]

    async def connection(self, principal: Principal, database_id: str) -> Connection:
        described = await self._describe(await self._row(principal, database_id), with_password=True)
        if described.connection_url is None:
            raise Conflict(f"The database is {described.status}, and has no password yet.", code="not_ready")
        certificate = self._listener.own_certificate
        return Connection(connection_url=described.connection_url, ca_certificate=certificate)

    async def set_always_on(self, principal: Principal, database_id: str, always_on: bool) -> Database:
        async with self._editing(principal, database_id) as (change, row):
            row.always_on = always_on
            change.record(DatabaseChanged(row.id, always_on=always_on))
        return await self.get(principal, database_id)

    async def wake(self, principal: Principal, database_id: str) -> Database:
        """Also gives a failed database another try."""
        async with self._editing(principal, database_id) as (change, row):
            row.last_used_at = now()
            change.record(WakeRequested(row.id), status="started")
            if row.phase == Phase.FAILED:
                row.phase = Phase.RECOVERING if row.initialised else Phase.PROVISIONING
                row.error = row.error_code = None
        described = await self._describe(row)
        described.status = "waking" if described.status == Status.HIBERNATED else described.status
        return described

    async def reset_credentials(self, principal: Principal, database_id: str) -> Database:
        """Returns once the old password is refused and its sessions have ended."""
        row = await self._row(principal, database_id)
        if (status := await self._status(row)) not in (Status.RUNNING, Status.HIBERNATED):
            raise Conflict(f"The database is {status}. Try again when it runs.", code="not_ready")
        await self._credentials.renew(principal, row, reset=True)
        await self._credentials.apply(row.id, self._servers.of(principal, row.sandbox_id))
        return await self.get(principal, database_id)

    async def fail_over(self, principal: Principal, database_id: str, *, wait: bool = True) -> Database:
        """Rebuild it from its archive on a host that answers. It goes on if this returns `recovering`."""
        await self._archive.plan((await self._row(principal, database_id)).id, None)
        async with self._editing(principal, database_id) as (change, row):
            if row.fallback_volume_id is None:
                row.phase, row.error, row.error_code = Phase.FAILING_OVER, None, None
            change.record(FailoverRequested(row.id), status="started")
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAILOVER_WAIT_SECONDS):
                while wait and (row.phase == Phase.FAILING_OVER or row.fallback_volume_id):
                    await asyncio.sleep(0.5)
                    row = await self._catalog.row(database_id)
        if row.error_code == FAILOVER_FAILED:
            raise Conflict(row.error or "", code=FAILOVER_FAILED)
        return await self.get(principal, database_id)

    async def test_restore(self, principal: Principal, database_id: str) -> Database:
        """Start a restore test now. Its result comes as an event, and in the description."""
        row = await self._row(principal, database_id)
        await self._archive.plan(row.id, None)
        await self._restore_tests.begin(principal, row.id)
        return await self._describe(row)

    async def delete(self, principal: Principal, database_id: str) -> str:
        await self._row(principal, database_id)
        return await self._removal.delete(principal, database_id)

    async def _row(self, principal: Principal, database_id: str) -> DatabaseRow:
        return await self._catalog.use(principal, database_id)

    @asynccontextmanager
    async def _editing(
        self, principal: Principal, database_id: str
    ) -> AsyncIterator[tuple[Change, DatabaseRow]]:
        """Its supervisor acts on the change at once."""
        await self._row(principal, database_id)
        async with self._catalog.editing(database_id, principal) as (change, row):
            yield change, row
            change.enqueue(SuperviseDatabase(database_id=row.id))

    async def _draft(
        self,
        principal: Principal,
        size: str | None,
        storage_mb: int,
        cpu: int | None = None,
        memory_mb: int | None = None,
    ) -> DatabaseRow:
        sizes = self._settings.sizes
        size = size or next(iter(sizes))
        if size not in sizes:
            raise InvalidArgument(f"This install has no size {size!r}. It has: {', '.join(sizes)}.")
        if not (await self._orgs.get(principal.org_id)).allow_persistent:
            raise PermissionDenied(
                "A database has no deadline, and this org may not have such machines. An operator can allow "
                f"them: stockade org update {principal.org_slug} --allow-persistent",
                code="persistent_not_allowed",
            )
        self._volumes.check_size(storage_mb)
        shape = manifest_of(await self._templates.resolve(principal, sizes[size]))
        if (cpu or 0) > shape.cpu or (memory_mb or 0) > shape.memory_mb:
            raise InvalidArgument(
                f"The size {size} has {shape.cpu} CPU and {shape.memory_mb} MiB. "
                f"The sizes are: {', '.join(sizes)}."
            )
        test_interval = timedelta(seconds=self._settings.restore_test_seconds)
        return new_database(principal.org_id, size, sizes[size], storage_mb, test_interval)

    async def _enrol(self, principal: Principal, row: DatabaseRow) -> Database:
        held = select(func.count()).where(DatabaseRow.org_id == row.org_id, ~DatabaseRow.is_restore_test)
        free = await self._room.free_disk(row.org_id)
        async with self._store.change(principal, lock=f"databases of {row.org_id}") as change:
            if (await change.scalar(held) or 0) >= self._settings.max_per_org:
                raise Exhausted(
                    f"An org can have {self._settings.max_per_org} databases. Delete some.",
                    code="database_quota",
                )
            await self._room.require(change, free, row.storage_mb)
            change.add(row)
            change.record(
                DatabaseCreated(
                    row.id,
                    template=row.template,
                    storage_mb=row.storage_mb,
                    cloned_from=row.cloned_from,
                    target_time=row.target_time,
                )
            )
            await give_to_maker(change, row.resource)
            change.enqueue(SuperviseDatabase(database_id=row.id))
        return await self._describe(row)

    async def _status(self, row: DatabaseRow) -> str:
        if row.phase != Phase.RUNNING:
            return Phase.RECOVERING if row.phase == Phase.FAILING_OVER else row.phase
        sandbox = await self._sandboxes.row(row.sandbox_id or "")
        return Phase.RECOVERING if sandbox is None or sandbox.ended else sandbox.status

    async def _describe(self, row: DatabaseRow, *, with_password: bool = False) -> Database:
        listener, username = self._listener, f"{ROLE}.{row.id}"
        password = await self._credentials.password(row) if with_password else None
        host = f"[{listener.host}]" if ":" in listener.host else listener.host
        url = (
            password
            and f"postgresql://{username}:{quote(password)}@{host}:{listener.port}/{DATABASE}?sslmode=require"
        )
        bases = await self._archive.bases(row.id)
        return Database(
            **{name: getattr(row, name) for name in Database.model_fields if hasattr(row, name)},
            status=await self._status(row),
            host=listener.host,
            port=listener.port,
            database=DATABASE,
            username=username,
            password=password,
            connection_url=url,
            failover_available=bool(bases),
            restorable_from=bases[0].created_at if bases else None,
            last_archived_at=await self._archive.last_archived_at(row.id),
        )
