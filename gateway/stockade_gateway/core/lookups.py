"""Reads of a few rows by index, which nearly every request begins with."""

from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import NullPool, create_engine
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

T = TypeVar("T")


class Lookups:
    """They run outside a transaction, and see all that has been committed.

    On SQLite they run on the event loop itself. A reader of its write-ahead log waits for no writer, and such
    a read takes a fraction of the time that the trips to aiosqlite's thread do.
    """

    def __init__(self, engine: AsyncEngine) -> None:
        self._remote = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._local = None
        if engine.dialect.name == "sqlite":
            url = engine.url.set(drivername="sqlite")
            # One session for all, since opening and closing one costs more than the read.
            self._local = Session(
                create_engine(url, poolclass=NullPool, hide_parameters=True), autoflush=False
            )

    async def run(self, read: Callable[[Session], T]) -> T:
        if self._local:
            try:
                return read(self._local)
            finally:
                self._local.expunge_all()
        async with AsyncSession(self._remote) as session:
            return await session.run_sync(read)

    def close(self) -> None:
        if self._local:
            self._local.close()
