"""hostd's memory across restarts, in one SQLite file."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from stockade_hostd.state.records import SandboxRecord
from stockade_services import disk
from stockade_services.config import ConfigError
from stockade_services.errors import Unavailable

FORMAT = 3

# What a new hostd must do if this one dies mid-way: post an event, or evict a fork's image.
Job = Literal["post", "evict"]


class Database:
    """Writes land in the order in which they were asked for."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._thread = ThreadPoolExecutor(1, "database")
        (found,) = self._connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise ConfigError(f"{path} was written by a newer Stockade (format {found}). Upgrade this one.")
        self._connection.executescript(f"""
            PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS sandboxes (id TEXT PRIMARY KEY, record TEXT NOT NULL);
            CREATE TABLE IF NOT EXISTS chores (id TEXT PRIMARY KEY, kind TEXT NOT NULL, body BLOB NOT NULL);
            PRAGMA user_version = {FORMAT};
        """)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    async def sandboxes(self) -> list[SandboxRecord]:
        rows = await self._execute("SELECT record FROM sandboxes")
        return [SandboxRecord.model_validate_json(record) for (record,) in rows]

    async def save(self, record: SandboxRecord, *, flush: bool = True) -> None:
        """Without `flush` the record survives hostd's death, but perhaps not the host's."""
        await self._execute(
            "REPLACE INTO sandboxes VALUES (?, ?)", record.id, record.model_dump_json(), flush=flush
        )

    async def forget(self, sandbox_id: str) -> None:
        await self._execute("DELETE FROM sandboxes WHERE id = ?", sandbox_id, flush=False)

    async def add_job(self, job_id: str, kind: Job, body: bytes) -> None:
        await self._execute("REPLACE INTO chores VALUES (?, ?, ?)", job_id, kind, body)

    async def drop_job(self, job_id: str) -> None:
        await self._execute("DELETE FROM chores WHERE id = ?", job_id, flush=False)

    async def jobs(self, kind: Job) -> dict[str, bytes]:
        rows = await self._execute("SELECT id, body FROM chores WHERE kind = ?", kind)
        return {job_id.decode(): body for job_id, body in rows}

    async def _execute(self, statement: str, *values: object, flush: bool = True) -> list[tuple[bytes, ...]]:
        def run() -> list[tuple[bytes, ...]]:
            disk.make_room()
            self._connection.text_factory = bytes
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
            return self._connection.execute(statement, values).fetchall()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except sqlite3.Error as error:
            if disk.is_full_error(error):
                raise disk.full() from error
            message = "The host cannot write its state. `stockade logs` has the reason."
            raise Unavailable(message, code="host_state_unwritable", retry_after=5) from error
