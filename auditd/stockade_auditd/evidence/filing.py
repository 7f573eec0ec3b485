"""Files a pack for each month, unasked."""

from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import delete, insert, select
from sqlalchemy.exc import IntegrityError

from stockade_auditd.auditd import Auditd
from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.evidence.tables import filed_packs, filed_parts
from stockade_auditd.reading import Filter
from stockade_auditd.records import log_of, tenant_of
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import NotFound
from stockade_services.events import system_caller
from stockade_services.ids import new_id
from stockade_services.logs import get_logger

# Records of a month's last moments may still be in an outbox when it ends. The pack shows them as late.
SETTLING = timedelta(hours=6)
CHUNK_BYTES = 1 << 20
logger = get_logger()


def chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


class Filing:
    def __init__(self, auditd: Auditd, evidence: Evidence) -> None:
        self._auditd = auditd
        self._evidence = evidence
        self._days = auditd.settings.retention_days.security_audit

    async def filed(self, caller: Caller) -> list[Json]:
        query = select(filed_packs).where(filed_packs.c.log == log_of(caller.tenant))
        async with self._auditd.engine.connect() as connection:
            rows = await connection.execute(query.order_by(filed_packs.c.month))
        return [
            {"month": r.month, "filed_at": format_time(r.filed_at), "size_bytes": r.size_bytes} for r in rows
        ]

    async def read(self, caller: Caller, month: str) -> AsyncIterator[bytes]:
        which = (filed_packs.c.log == log_of(caller.tenant), filed_packs.c.month == month)
        async with self._auditd.engine.connect() as connection:
            row = (await connection.execute(select(filed_packs).where(*which))).first()
        if row is None:
            raise NotFound(f"No pack was filed for {month}. `stockade evidence ls` lists those that were.")
        sent = 0
        while sent < row.size_bytes:
            query = select(filed_parts.c.data).where(filed_parts.c.id == row.id, filed_parts.c.start == sent)
            async with self._auditd.engine.connect() as connection:
                part: bytes = (await connection.execute(query)).scalar_one()
            for start in range(0, len(part), CHUNK_BYTES):
                yield part[start : start + CHUNK_BYTES]
            sent += len(part)

    async def file_due(self, now: datetime | None = None) -> None:
        """File each finished month that lacks a pack."""
        now = now or datetime.now(UTC)
        await self._expire(now)
        for log in sorted({PLATFORM_LOG, *await self._auditd.trees.sizes()}):
            try:
                await self._file_log(log, now)
            except Exception:
                logger.exception("a monthly pack could not be filed", log=log)

    async def _expire(self, now: datetime) -> None:
        """A pack holds records, so it expires as they do: a shorter period set later does not hasten that."""
        async with self._auditd.engine.connect() as connection:
            rows = (await connection.execute(select(filed_packs))).all()
        for row in rows:
            if row.month < f"{now - timedelta(days=row.kept_days or self._days):%Y-%m}":
                await self._remove(row.id)
        unowned = select(filed_parts.c.id).where(
            filed_parts.c.id.not_in(select(filed_packs.c.id)),
            filed_parts.c.filed_at < now - timedelta(days=1),
        )
        async with self._auditd.engine.connect() as connection:
            abandoned = set(await connection.scalars(unowned))
        for pack_id in abandoned:
            await self._remove(pack_id)

    async def _remove(self, pack_id: str) -> None:
        async with self._auditd.engine.begin() as connection:
            for table in (filed_packs, filed_parts):
                await connection.execute(delete(table).where(table.c.id == pack_id))

    async def _file_log(self, log: str, now: datetime) -> None:
        reader, caller = self._auditd.reader, system_caller("auditd", tenant_of(log))
        first = await reader.first(log, Filter(), 1)
        if not first or (
            log != PLATFORM_LOG and await reader.first(log, Filter(events=["org.terminated"]), 1)
        ):
            return
        began = max(
            now - timedelta(days=self._days), datetime.fromisoformat(first[0].parsed()["occurred_at"])
        )
        done = {row["month"] for row in await self.filed(caller)}
        for start, end in _months(began, now - SETTLING):
            if (month := f"{start:%Y-%m}") not in done:
                async with self._evidence.pack(caller, start, end) as archive:
                    await self._store(log, month, archive, now)

    async def _store(self, log: str, month: str, archive: Path, now: datetime) -> None:
        """In parts, each in a commit of its own, since appends wait while SQLite writes one."""
        row, size = {"id": new_id("pack_"), "filed_at": now}, 0
        for part in chunks(archive):
            async with self._auditd.engine.begin() as connection:
                await connection.execute(insert(filed_parts).values(**row, start=size, data=part))
            size += len(part)
        filed = insert(filed_packs).values(**row, log=log, month=month, size_bytes=size, kept_days=self._days)
        try:
            async with self._auditd.engine.begin() as connection:
                await connection.execute(filed)
        except IntegrityError:  # Another auditd filed it first.
            await self._remove(str(row["id"]))


def _months(since: datetime, until: datetime) -> Iterator[tuple[datetime, datetime]]:
    start = datetime(since.year, since.month, 1, tzinfo=UTC)
    while (end := (start + timedelta(days=32)).replace(day=1)) <= until:
        yield start, end
        start = end
