"""Lets one of several auditd processes do a job that should not be done twice at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncEngine


class Leases:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[bool]:
        """Whether this process has the job. It never waits, and a process that dies gives the job up."""
        if self._engine.dialect.name == "sqlite":
            yield True  # The home's lock admits one auditd.
            return
        async with self._engine.begin() as connection:
            key = func.hashtextextended(f"auditd lease {name}", 0)
            yield bool(await connection.scalar(select(func.pg_try_advisory_xact_lock(key))))
