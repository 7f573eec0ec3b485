"""Making assessments and packs on request, and filing a pack for each month."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, func, insert, select
from sqlalchemy.exc import IntegrityError

from stockade_auditd.auditd import Auditd
from stockade_auditd.evidence.assessment import assess
from stockade_auditd.evidence.pack import SAMPLE_SIZE, build_pack
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_auditd.evidence.tables import filed_packs
from stockade_auditd.reading import Filter
from stockade_auditd.records import log_of, tenant_of
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import NotFound
from stockade_services.events import new_event, system_caller
from stockade_services.logs import get_logger

# Records of a month's last moments may still be in an outbox when it ends.
SETTLING = timedelta(hours=6)
AT_ONCE = 2
logger = get_logger()


class Evidence:
    def __init__(self, auditd: Auditd, settings: EvidenceSettings) -> None:
        self._auditd = auditd
        self._settings = settings
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def assessment(self, caller: Caller, start: datetime, end: datetime) -> Json:
        async with self._turns:
            return (
                await assess(self._auditd, log_of(caller.tenant), start, end, self._settings.thresholds)
            ).document

    async def pack(
        self, caller: Caller, start: datetime, end: datetime, *, count: int = SAMPLE_SIZE, seed: str = ""
    ) -> bytes:
        log = log_of(caller.tenant)
        async with self._turns:
            assessed = await assess(self._auditd, log, start, end, self._settings.thresholds)
            archive = await build_pack(self._auditd, assessed, self._settings, caller, count=count, seed=seed)
        details = {
            "from": assessed.document["from"],
            "to": assessed.document["to"],
            "sha256": hashlib.sha256(archive).hexdigest(),
            "results": {control["id"]: control["result"] for control in assessed.document["controls"]},
        }
        await self._auditd.appender.record(
            new_event(
                "evidence.packed",
                caller,
                action="evidence.pack",
                resource=("audit_log", log),
                details=details,
            )
        )
        return archive

    async def filed(self, caller: Caller) -> list[Json]:
        columns = (filed_packs.c.month, filed_packs.c.filed_at, func.length(filed_packs.c.archive))
        query = (
            select(*columns).where(filed_packs.c.log == log_of(caller.tenant)).order_by(filed_packs.c.month)
        )
        async with self._auditd.engine.connect() as connection:
            rows = (await connection.execute(query)).all()
        return [{"month": month, "filed_at": format_time(at), "size_bytes": size} for month, at, size in rows]

    async def filed_pack(self, caller: Caller, month: str) -> bytes:
        which = (filed_packs.c.log == log_of(caller.tenant), filed_packs.c.month == month)
        async with self._auditd.engine.connect() as connection:
            archive: bytes | None = await connection.scalar(select(filed_packs.c.archive).where(*which))
        if archive is None:
            raise NotFound(f"No pack was filed for {month}. `stockade evidence ls` lists those that were.")
        return archive

    async def file_due(self, now: datetime | None = None) -> None:
        """File each finished month that lacks a pack. A pack holds records, so it expires as they do."""
        now = now or datetime.now(UTC)
        oldest = now - timedelta(days=self._auditd.settings.retention_days.security_audit)
        async with self._auditd.engine.begin() as connection:
            await connection.execute(delete(filed_packs).where(filed_packs.c.month < f"{oldest:%Y-%m}"))
        for log in sorted({PLATFORM_LOG, *await self._auditd.trees.sizes()}):
            try:
                await self._file_log(log, oldest, now)
            except Exception:
                logger.exception("a monthly pack could not be filed", log=log)

    async def _file_log(self, log: str, oldest: datetime, now: datetime) -> None:
        reader, caller = self._auditd.reader, system_caller("auditd", tenant_of(log))
        first = await reader.first(log, Filter(), 1)
        if not first or (
            log != PLATFORM_LOG and await reader.first(log, Filter(events=["org.terminated"]), 1)
        ):
            return
        began = max(oldest, datetime.fromisoformat(first[0].parsed()["occurred_at"]))
        done = {row["month"] for row in await self.filed(caller)}
        for start, end in _months(began, now - SETTLING):
            if (month := f"{start:%Y-%m}") not in done:
                row = {
                    "log": log,
                    "month": month,
                    "filed_at": now,
                    "archive": await self.pack(caller, start, end),
                }
                with suppress(IntegrityError):  # Another auditd filed it first.
                    async with self._auditd.engine.begin() as connection:
                        await connection.execute(insert(filed_packs).values(row))


def _months(since: datetime, until: datetime) -> Iterator[tuple[datetime, datetime]]:
    start = datetime(since.year, since.month, 1, tzinfo=UTC)
    while (end := (start + timedelta(days=32)).replace(day=1)) <= until:
        yield start, end
        start = end
