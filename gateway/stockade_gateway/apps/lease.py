"""One gateway's hold on a deploy. Every write through it fails once another has taken the job."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from sqlalchemy import func, insert, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.apps.tables import AppRow, DeployLogRow, DeployRow
from stockade_gateway.apps.variables import lock_of
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.templates.building.log import MAX_OUTPUT_LINES, Lines

LEASE = timedelta(seconds=30)
_FLUSH_SECONDS = 0.2
_MAX_STORED_LINES = 2 * MAX_OUTPUT_LINES


class LeaseLost(Exception):
    """The app was deleted, or another gateway has the job."""


class Lease:
    def __init__(self, gateway: Gateway, deploy: DeployRow) -> None:
        self._gateway = gateway
        self._attempt = deploy.attempt
        self._renewed_at = now()
        self._writing = asyncio.Lock()
        self.deploy = deploy
        self.log = Lines(())

    @asynccontextmanager
    async def editing(self) -> AsyncIterator[tuple[AsyncSession, DeployRow]]:
        """Also stores the log so far, so that whoever sees a status has all the lines before it."""
        async with self._writing:
            async with self._gateway.write(lock=lock_of(self.deploy.app_id)) as session:
                row = await session.get(DeployRow, self.deploy.id)
                app = await session.get(AppRow, self.deploy.app_id)
                if row is None or app is None or app.deleted_by or row.attempt != self._attempt:
                    raise LeaseLost
                yield session, row
                lines = self.log.pending[:]
                await _append(session, row.id, lines)
            del self.log.pending[: len(lines)]
            self.deploy = row

    async def note(self, **values: object) -> None:
        async with self.editing() as (_, row):
            for name, value in values.items():
                setattr(row, name, value)

    async def hold(self) -> None:
        """Ends only by raising."""
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            if self.log.pending or now() - self._renewed_at > LEASE / 6:
                self._renewed_at = now()
                await asyncio.shield(self.note(held_until=now() + LEASE))


async def _append(session: AsyncSession, deploy_id: str, lines: list[str]) -> None:
    if lines:
        stored = await session.scalar(select(func.count()).where(DeployLogRow.deploy_id == deploy_id)) or 0
        numbered = zip(range(stored, _MAX_STORED_LINES), lines, strict=False)
        if rows := [{"deploy_id": deploy_id, "number": number, "line": line} for number, line in numbered]:
            await session.execute(insert(DeployLogRow), rows)
