"""Keeps what stood at intervals along each log, so that no period's reading starts from entry 0.

It is a cache: all of it follows from the log, and is worked out again when it is absent.
"""

import json
import zlib
from contextlib import suppress
from dataclasses import asdict

from sqlalchemy import and_, case, func, insert, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncEngine

from stockade_auditd.evidence.tables import standings
from stockade_auditd.tables import bodies, headers
from stockade_evidence.controls.standing import VERSION, Standing, may_stand

INTERVAL_ENTRIES = 5000
_PAGE_ENTRIES = 1000


class Standings:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine

    async def reached(self) -> dict[str, int]:
        """For each log, the last size at which one is kept."""
        query = select(standings.c.log, func.max(standings.c.size)).where(standings.c.version == VERSION)
        async with self._engine.connect() as connection:
            return {row[0]: row[1] for row in await connection.execute(query.group_by(standings.c.log))}

    async def at(self, log: str, size: int) -> Standing:
        """What stood when the log had this many entries."""
        kept, standing = await self._nearest(log, size)
        for start in range(kept, size, _PAGE_ENTRIES):
            stop = min(start + _PAGE_ENTRIES, size)
            await self._advance(standing, log, start, stop)
            # A large one is kept less often, so that the cache stays small beside the log.
            if stop - kept >= max(INTERVAL_ENTRIES, len(standing.open)):
                await self._keep(log, kept := stop, standing)
        return standing

    async def _nearest(self, log: str, size: int) -> tuple[int, Standing]:
        which = (standings.c.log == log, standings.c.version == VERSION, standings.c.size <= size)
        query = select(standings.c.size, standings.c.state).where(*which).order_by(standings.c.size.desc())
        async with self._engine.connect() as connection:
            row = (await connection.execute(query.limit(1))).first()
        return (row.size, Standing(**json.loads(zlib.decompress(row.state)))) if row else (0, Standing())

    async def _advance(self, standing: Standing, log: str, start: int, stop: int) -> None:
        of_bodies = (bodies.c.log == log, bodies.c.idx.between(start, stop - 1))
        async with self._engine.connect() as connection:
            names = await connection.scalars(select(bodies.c.event + "").where(*of_bodies).distinct())
            body = case((bodies.c.event.in_([name for name in names if may_stand(name)]), bodies.c.body))
            rows = await connection.execute(
                select(headers.c.idx, headers.c.header, body)
                .select_from(headers.outerjoin(bodies, and_(headers.c.idx == bodies.c.idx, *of_bodies)))
                .where(headers.c.log == log, headers.c.idx.between(start, stop - 1))
                .order_by(headers.c.idx)
            )
        for index, header, text in rows:
            standing.add(index, json.loads(header), text and json.loads(text))

    async def _keep(self, log: str, size: int, standing: Standing) -> None:
        state = zlib.compress(json.dumps(asdict(standing)).encode())
        with suppress(IntegrityError):  # Another reader kept the same.
            async with self._engine.begin() as connection:
                await connection.execute(
                    insert(standings).values(log=log, version=VERSION, size=size, state=state)
                )
