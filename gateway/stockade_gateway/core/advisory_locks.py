"""Locks among the gateways that share a PostgreSQL. On SQLite there is only one, and it always wins."""

import asyncio
import hashlib
from typing import Any

from sqlalchemy import ColumnElement, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from stockade_services.logs import get_logger
from stockade_services.tasks import to_completion

# So that the server notices a gateway that has vanished, and frees its locks, within half a minute.
_KEEPALIVE = ("tcp_keepalives_idle = 10", "tcp_keepalives_interval = 5", "tcp_keepalives_count = 3")
log = get_logger()


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"gateway lock {name}".encode()).digest()[:8], signed=True)


class AdvisoryLocks:
    """Advisory locks, all on one connection, so that they cost no more and end with this process.

    They are lost if that connection is. So they only order work: a row's own lock and the host decide.
    """

    def __init__(self, engine: AsyncEngine) -> None:
        self.shared = engine.dialect.name != "sqlite"
        self._engine = engine
        self._connection: AsyncConnection | None = None
        self._one_query = asyncio.Lock()
        self._held: set[str] = set()

    async def attempt(self, name: str) -> bool:
        """Whether this gateway holds the lock now. Follow it with `release` even if it was cancelled."""
        # A cancelled query would close the connection, and every other lock with it.
        return not self.shared or await to_completion(self._attempt(name))

    async def release(self, name: str) -> None:
        if name in self._held:
            await to_completion(self._release(name))

    async def close(self) -> None:
        self._held.clear()
        connection, self._connection = self._connection, None
        if connection:
            await connection.invalidate()
            await connection.close()

    async def _attempt(self, name: str) -> bool:
        async with self._one_query:
            if self._connection:
                try:
                    return await self._try(name)
                except Exception:
                    log.warning("the connection that held this gateway's locks has gone")
            return await self._try(name)

    async def _try(self, name: str) -> bool:
        # One that is held already is not taken twice, but the connection must still be there.
        if name in self._held:
            return bool(await self._ask(func.pg_backend_pid()))
        if await self._ask(func.pg_try_advisory_lock(_number(name))):
            self._held.add(name)
        return name in self._held

    async def _release(self, name: str) -> None:
        async with self._one_query:
            if name in self._held:
                self._held.remove(name)
                try:
                    await self._ask(func.pg_advisory_unlock(_number(name)))
                except Exception:
                    log.warning("the connection that held this gateway's locks has gone")

    async def _ask(self, question: ColumnElement[Any]) -> object:
        try:
            if self._connection is None:
                self._connection = await self._engine.connect()
                await self._connection.execution_options(isolation_level="AUTOCOMMIT")
                for setting in _KEEPALIVE:
                    await self._connection.execute(text(f"SET {setting}"))
            return await self._connection.scalar(select(question))
        except Exception:
            await self.close()
            raise
