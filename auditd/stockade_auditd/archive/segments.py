"""Closed segments. Each class is an object of its own, so that a lock ends when that class expires."""

import asyncio
import json
import zlib
from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import delete, exists, insert, select

from stockade_auditd.archive.bucket import Bucket
from stockade_auditd.archive.layout import HEADERS, Layout
from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import now_ms, parse_ms
from stockade_auditd.reading import Stored
from stockade_auditd.tables import archived, bodies, segments

MAX_SEGMENT_BYTES = 16 << 20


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
        self.expiries: dict[str, int] = {}

    def add(self, page: list[Stored]) -> None:
        for stored in page:
            header = json.loads(stored.header)
            kind = header["retention_class"]
            self.objects[HEADERS].write(stored._replace(body=None).line())
            if stored.body:
                self.objects[kind].write(stored.line())
            # Noted for erased entries too: an attempt that was cut short may have stored their bodies.
            if header["expires_at"]:
                self.expiries[kind] = max(parse_ms(header["expires_at"]), self.expiries.get(kind, 0))
            self.stop = stored.idx + 1

    @property
    def full(self) -> bool:
        return sum(len(part.data) for part in self.objects.values()) > MAX_SEGMENT_BYTES


class Segments:
    def __init__(self, auditd: Auditd, bucket: Bucket) -> None:
        self._auditd = auditd
        self._bucket = bucket
        self._layout = Layout(auditd.notary.name)

    async def is_due(self, log: str, start: int, size: int) -> bool:
        """Whether the open segment, which runs from `start` to `size`, is full or old."""
        if start >= size:
            return False
        page = await anext(self._auditd.reader.entries(log, start, start + 1))
        age = now_ms() - parse_ms(json.loads(page[0].header)["recorded_at"])
        settings = self._auditd.settings
        return size - start >= settings.segment_entries or age >= settings.segment_seconds * 1000

    async def close_due(self, log: str, start: int, size: int) -> int:
        """Returns where the open segment now starts."""
        while await self.is_due(log, start, size):
            start = await self._close(log, start, min(start + self._auditd.settings.segment_entries, size))
        return start

    async def _close(self, log: str, start: int, stop: int) -> int:
        draft = _Draft(start)
        async for page in self._auditd.reader.entries(log, start, stop):
            await asyncio.to_thread(draft.add, page)
            if draft.full:
                break
        # The headers go last: a segment that has them is whole.
        for kind, part in sorted(draft.objects.items(), key=lambda item: item[0] == HEADERS):
            keep_until = draft.expiries.get(kind) or self._bucket.longest_retention()
            await self._bucket.put(self._layout.segment(log, start, kind), part.finish(), keep_until)
        await self.note_closed(log, range(start, draft.stop), draft.expiries)
        return draft.stop

    async def note_closed(self, log: str, entries: range, expiries: Mapping[str, int]) -> None:
        async with self._auditd.engine.begin() as connection:
            await connection.execute(delete(archived).where(archived.c.log == log))
            await connection.execute(
                insert(archived).values(log=log, checkpoint="", segments_end=entries.stop)
            )
            for kind, expires_ms in expiries.items():
                row = {"log": log, "start": entries.start, "stop": entries.stop, "retention_class": kind}
                await connection.execute(insert(segments).values(**row, expires_ms=expires_ms))

    async def forget(self, log: str) -> None:
        """The bucket has nothing of this log, whatever the database remembers."""
        async with self._auditd.engine.begin() as connection:
            for table in (archived, segments):
                await connection.execute(delete(table).where(table.c.log == log))

    async def put_open(self, log: str, start: int, stop: int) -> None:
        """Entries that no closed segment has yet, so that a restore can reach the newest checkpoint."""
        piece = _Gzip()
        async for page in self._auditd.reader.entries(log, start, stop):
            await asyncio.to_thread(piece.write, b"".join(stored.line() for stored in page))
        await self._bucket.put(self._layout.open_entries(log, start), piece.finish())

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
            await self._bucket.purge(self._layout.segment(row.log, row.start, row.retention_class))
            async with self._auditd.engine.begin() as connection:
                same = (column == getattr(row, column.name) for column in segments.primary_key)
                await connection.execute(delete(segments).where(*same))
