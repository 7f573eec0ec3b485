"""Copies out of the database the entries that a period is judged on, with their proofs."""

import json
from collections.abc import AsyncIterator, Collection, Sequence
from io import BufferedIOBase
from itertools import pairwise
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, func, select
from sqlalchemy.ext.asyncio import AsyncEngine

from stockade_auditd.clock import from_ms, to_ms
from stockade_auditd.evidence.standings import Standings
from stockade_auditd.locating import is_shared
from stockade_auditd.reading import PAGE_ENTRIES, Stored
from stockade_auditd.tables import among, bodies, headers
from stockade_auditd.tree import Trees
from stockade_evidence import excerpt
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.controls.executions import CREATED, DESTROYED, METRICS, Recent
from stockade_evidence.controls.period import DRAWN, PACKED, REMEDIES
from stockade_evidence.controls.record import Window
from stockade_evidence.entry import format_time
from stockade_evidence.merkle import cover
from stockade_services.errors import Corrupt

LATER_OF_EACH = 200
"""So many records of each kind from after the period are offered as remediation."""

Found = Row[*tuple[Any, ...]]


class Excerpter:
    """For one log. With `for_org`, it is the platform's, and only what that org may see is copied."""

    def __init__(self, engine: AsyncEngine, note: str, window: Window, for_org: str | None = None) -> None:
        self._engine, self._note, self._window, self._for_org = engine, note, window, for_org
        self._checkpoint = Checkpoint.of(note)
        self._log = excerpt.log_named_by(self._checkpoint.origin)
        self._living: set[str] = set()
        self._seen = Recent()
        self._written = 0

    async def write(self, out: BufferedIOBase) -> None:
        span = await self._span()
        standing = await Standings(self._engine).at(self._log, span.start)
        carried = standing.indexes()
        # The first entry dates the log, and each producer's last lets a gap at the period's start show.
        numbered = () if self._for_org else (index for _, index in standing.producers.values())
        marks = {index for index in (0, *numbered) if index < span.start} - carried
        out.write(excerpt.Section(self._note, self._checkpoint, span).line())
        for indexes in (sorted(carried | marks), span, await self._after(span.stop)):
            async for page in self._pages(indexes):
                lines = [(row.idx, self._line(row, span, marks)) for row in page]
                await self._copy([(index, line) for index, line in lines if line], out)
        await self._copy([(self._checkpoint.size, b"")], out)

    def _line(self, row: Found, span: range, marks: Collection[int]) -> bytes | None:
        whole = Stored(row.idx, row.header, row.salt, row.body).line
        withheld = excerpt.withheld_line(row.idx, row.header.encode())
        if row.idx in marks:
            return withheld
        if not self._for_org:
            return withheld if self._is_telemetry(row) else whole()
        if row.body is None and json.loads(row.header)["retention_class"] == excerpt.SECURITY:
            return whole()
        if is_shared(row.event, row.body, self._for_org):
            return whole()
        closes = row.idx in span and json.loads(row.header)["recorded_at"] >= format_time(self._window.end)
        return withheld if closes or row.idx == 0 else None

    def _is_telemetry(self, row: Found) -> bool:
        """One measurement is shown of a sandbox whose creation is gone, or it would run unseen."""
        if row.event == CREATED:
            self._living.add(row.resource_id)
        elif row.event == DESTROYED:
            self._living.discard(row.resource_id)
            self._seen.add(row.resource_id)
        elif row.event == METRICS and from_ms(row.occurred_ms) in self._window:
            known = row.resource_id in self._living or row.resource_id in self._seen
            if not known:
                self._seen.add(row.resource_id)
                return False
        return row.retention_class in excerpt.TELEMETRY

    async def _copy(self, lines: Sequence[tuple[int, bytes]], out: BufferedIOBase) -> None:
        edges = [self._written - 1, *(index for index, _ in lines)]
        gaps = [cover(range(before + 1, after)) for before, after in pairwise(edges)]
        wanted = [node.leaves for gap in gaps for node in gap]
        hashes = await Trees(self._engine).hashes(self._log, wanted) if wanted else {}
        for gap, (index, line) in zip(gaps, lines, strict=True):
            out.write(b"".join([*(excerpt.subtree_line(node, hashes[node.leaves]) for node in gap), line]))
            self._written = index + 1

    async def _span(self) -> range:
        """By auditd's clock, and widened to what is dated in the period in case that was wrong."""
        size = self._checkpoint.size
        async with self._engine.connect() as connection:
            dated = await connection.scalar(select(func.min(bodies.c.idx + 0)).where(*self._in_window()))
        first = await self._first_since(
            format_time(self._window.start), 0, min(size, size if dated is None else dated)
        )
        last = await self._first_since(format_time(self._window.end), first, size)
        return range(max(first - 1, 0), min(last + 1, size))

    async def _first_since(self, moment: str, low: int, high: int) -> int:
        async with self._engine.connect() as connection:
            while low < high:
                middle = (low + high) // 2
                query = select(headers.c.header).where(headers.c.log == self._log, headers.c.idx == middle)
                if (header := await connection.scalar(query)) is None:
                    raise Corrupt(f"Entry {middle} of the log {self._log} is missing from auditd's database.")
                low, high = (
                    (middle + 1, high) if json.loads(header)["recorded_at"] < moment else (low, middle)
                )
        return low

    def _in_window(self) -> list[ColumnElement[bool]]:
        start, end = to_ms(self._window.start), to_ms(self._window.end)
        return [bodies.c.log == self._log, bodies.c.occurred_ms >= start, bodies.c.occurred_ms < end]

    async def _after(self, start: int) -> list[int]:
        """Of the entries past the span: the period's late ones, remediation, and draws."""
        last, index = self._checkpoint.size - 1, select(bodies.c.idx)
        late = (*self._in_window(), (bodies.c.idx + 0).between(start, last))
        queries = [index.where(*late, bodies.c.retention_class.not_in(excerpt.TELEMETRY))]
        for name in (*REMEDIES, DRAWN, PACKED):
            named = index.where(
                bodies.c.log == self._log, bodies.c.event == name, bodies.c.idx.between(start, last)
            )
            queries.append(named.order_by(bodies.c.idx).limit(LATER_OF_EACH) if name in REMEDIES else named)
        async with self._engine.connect() as connection:
            return sorted({found for query in queries for found in await connection.scalars(query)})

    async def _pages(self, indexes: Sequence[int]) -> AsyncIterator[Sequence[Found]]:
        columns = (
            bodies.c[name]
            for name in ("salt", "body", "event", "resource_id", "retention_class", "occurred_ms")
        )
        entries = select(headers.c.idx, headers.c.header, *columns).order_by(headers.c.idx)
        for at in range(0, len(indexes), PAGE_ENTRIES):
            page = indexes[at : at + PAGE_ENTRIES]
            async with self._engine.connect() as connection:
                # Bounding both sides keeps PostgreSQL from merging against the whole table of bodies.
                same = (
                    bodies.c.log == self._log,
                    headers.c.idx == bodies.c.idx,
                    bodies.c.idx.between(page[0], page[-1]),
                )
                query = entries.select_from(headers.outerjoin(bodies, and_(*same))).where(
                    headers.c.log == self._log, among(connection, headers.c.idx, page)
                )
                rows = (await connection.execute(query)).all()
            if len(rows) != len(page):
                raise Corrupt(f"Entries of the log {self._log} are missing from auditd's database.")
            yield rows
