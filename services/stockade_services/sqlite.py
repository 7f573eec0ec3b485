"""SQLite connections that leave the event loop only for statements which can take long.

aiosqlite goes to its thread and back four times for each statement, which costs more than most statements do.
"""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Self

import aiosqlite

# secure_delete overwrites freed pages, which would otherwise keep erased keys and event bodies.
_PRAGMAS = (
    "busy_timeout=30000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
)
READ_SECONDS = 0.001
"""A read that takes longer than this on the event loop is given up, and begun again in the thread."""
_STEPS_BETWEEN_LOOKS = 1000
_FEW_ROWS = 32


class Connection(aiosqlite.Connection):
    raw: sqlite3.Connection

    def __init__(self, path: str) -> None:
        super().__init__(lambda: self._open(path), iter_chunk_size=64)
        self._thread.daemon = True

    def _open(self, path: str) -> sqlite3.Connection:
        self.raw = sqlite3.connect(path, check_same_thread=False)
        for pragma in _PRAGMAS:
            self.raw.execute(f"PRAGMA {pragma}")
        return self.raw

    def cursor(self) -> "_Cursor":  # type: ignore[override]
        return _Cursor(self)

    async def commit(self) -> None:
        if self.in_transaction:
            await super().commit()

    async def rollback(self) -> None:
        if self.in_transaction:
            await super().rollback()

    def stop(self) -> "asyncio.Future[Any] | None":
        """A task that is cancelled twice stops it twice, and nothing would ever answer the second."""
        return super().stop() if self._running else None


class _Cursor:
    """What SQLAlchemy asks of an aiosqlite cursor."""

    arraysize = 1

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._rows: deque[Any] = deque()
        self._unread: aiosqlite.Cursor | None = None
        self.description: Any = None
        self.rowcount = -1
        self.lastrowid: int | None = None

    async def __aenter__(self) -> Self:
        return self

    async def execute(self, sql: str, parameters: Any = ()) -> None:
        if self._only_adds_rows(sql):
            self._finish(self._connection.raw.execute(sql, parameters))
        elif not (sql.startswith("SELECT") and self._read_briefly(sql, parameters)):
            cursor = await self._connection.execute(sql, parameters)
            self._note(cursor)
            self._unread = cursor if cursor.description else None

    async def executemany(self, sql: str, rows: Sequence[Any]) -> None:
        if len(rows) <= _FEW_ROWS and self._only_adds_rows(sql):
            self._finish(self._connection.raw.executemany(sql, rows))
        else:
            self._note(await self._connection.executemany(sql, rows))

    async def fetchall(self) -> Iterable[Any]:
        if not (cursor := self._unread):
            return await self.fetchmany(len(self._rows))
        rows, self._unread = await cursor.fetchall(), None
        self._note(cursor)
        return rows

    async def fetchmany(self, size: int | None = None) -> Iterable[Any]:
        size = self.arraysize if size is None else size
        if self._unread:
            return await self._unread.fetchmany(size)
        return [self._rows.popleft() for _ in range(min(size, len(self._rows)))]

    async def fetchone(self) -> Any:
        return next(iter(await self.fetchmany(1)), None)

    async def close(self) -> None:
        if cursor := self._unread:
            self._unread = None
            await cursor.close()

    def _only_adds_rows(self, sql: str) -> bool:
        """A transaction that has begun holds the write lock, and touches no disk until it commits."""
        return self._connection.in_transaction and sql.startswith("INSERT") and "SELECT" not in sql

    def _read_briefly(self, sql: str, parameters: Any) -> bool:
        """A reader of the write-ahead log waits for no writer, and interrupting one undoes nothing."""
        raw, deadline = self._connection.raw, time.monotonic() + READ_SECONDS
        raw.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)
        try:
            self._finish(raw.execute(sql, parameters))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
                raise
            return False
        finally:
            raw.set_progress_handler(None, 0)
        return True

    def _finish(self, cursor: sqlite3.Cursor) -> None:
        self._rows, self._unread = deque(cursor.fetchall()), None
        self._note(cursor)

    def _note(self, cursor: sqlite3.Cursor | aiosqlite.Cursor) -> None:
        self.description, self.rowcount, self.lastrowid = (
            cursor.description,
            cursor.rowcount,
            cursor.lastrowid,
        )
