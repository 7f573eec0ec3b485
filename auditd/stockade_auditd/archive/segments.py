"""Closed segments. Each class is an object of its own, so that a lock ends when that class expires."""

import asyncio
import json
import zlib
from collections import defaultdict
from datetime import datetime

from sqlalchemy import delete, exists, insert, select, update

from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import now_ms, to_ms
from stockade_auditd.reading import Stored
from stockade_auditd.tables import archived, bodies, segments

MAX_SEGMENT_BYTES = 16 << 20
HEADERS = "headers"


class _Gzip:
    def __init__(self) -> None:
        self._compressor = zlib.compressobj(level=1, wbits=31)
        self.data = bytearray()

    def write(self, line: bytes) -> None:
        self.data += self._compressor.compress(line)

    def finish(self) -> bytes:
        return bytes(self.data + self._compressor.flush())


class _Draft:
    def __init__(self, start: int) -> None:
        self.stop = start
        self.objects: dict[str, _Gzip] = defaultdict(_Gzip)
        self.expiries: dict[str, str] = {}

    def add(self, page: list[Stored]) -> None:
        for stored in page:
            header = json.loads(stored.header)
            kind = header["retention_class"]
            self.objects[HEADERS].write(stored._replace(body=None).line())
            if stored.body:
                self.objects[kind].write(stored.line())
            # Noted for erased entries too: an attempt that was cut short may have stored their bodies.
            if header["expires_at"]:
                self.expiries[kind] = max(header["expires_at"], self.expiries.get(kind, ""))
            self.stop = stored.idx + 1

    @property
    def full(self) -> bool:
        return sum(len(part.data) for part in self.objects.values()) > MAX_SEGMENT_BYTES


class Segments:
    def __init__(self, auditd: Auditd, bucket: Bucket) -> None:
        self._auditd = auditd
        self._bucket = bucket

    async def close_due(self, log: str, start: int, size: int) -> None:
        """Close what is due from `start`, among the `size` entries of a checkpoint that is published."""
        most = self._auditd.settings.segment_entries
        while start < size and (size - start >= most or await self._is_old(log, start)):
            start = await self._close(log, start, min(start + most, size))

    async def _is_old(self, log: str, index: int) -> bool:
        page = await anext(self._auditd.reader.entries(log, index, index + 1))
        age = now_ms() - _milliseconds(json.loads(page[0].header)["recorded_at"])
        return age >= self._auditd.settings.segment_seconds * 1000

    async def _close(self, log: str, start: int, stop: int) -> int:
        draft = _Draft(start)
        async for page in self._auditd.reader.entries(log, start, stop):
            await asyncio.to_thread(draft.add, page)
            if draft.full:
                break
        expiries = {kind: _milliseconds(text) for kind, text in draft.expiries.items()}
        for kind, part in draft.objects.items():
            keep_until = expiries.get(kind) or self._bucket.longest_retention()
            await self._bucket.put(self._key(log, start, kind), part.finish(), keep_until)
        async with self._auditd.engine.begin() as connection:
            await connection.execute(
                update(archived).where(archived.c.log == log).values(segments_end=draft.stop)
            )
            for kind, expires_ms in expiries.items():
                row = {"log": log, "start": start, "stop": draft.stop, "retention_class": kind}
                await connection.execute(insert(segments).values(**row, expires_ms=expires_ms))
        return draft.stop

    async def purge_expired(self) -> None:
        """An object goes once the database has erased all that it holds, so legal holds bind it too."""
        still_kept = exists().where(
            bodies.c.log == segments.c.log,
            bodies.c.idx >= segments.c.start,
            bodies.c.idx < segments.c.stop,
            bodies.c.retention_class == segments.c.retention_class,
        )
        async with self._auditd.engine.connect() as connection:
            due = (
                await connection.execute(
                    select(segments).where(segments.c.expires_ms < now_ms(), ~still_kept)
                )
            ).all()
        for row in due:
            await self._bucket.purge(self._key(row.log, row.start, row.retention_class))
            async with self._auditd.engine.begin() as connection:
                same = (column == getattr(row, column.name) for column in segments.primary_key)
                await connection.execute(delete(segments).where(*same))

    def _key(self, log: str, start: int, kind: str) -> str:
        return f"{self._auditd.notary.origin(log)}/segments/{start:012}/{kind}.jsonl.gz"


def _milliseconds(text: str) -> int:
    return to_ms(datetime.fromisoformat(text))
