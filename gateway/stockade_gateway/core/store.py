"""The gateway's database. `change` is the one way to write to it, and the one way to record."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

from stockade_gateway.core.change import THE_JOB, Change
from stockade_gateway.core.events import Event
from stockade_gateway.core.lookups import Lookups
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import JobRow
from stockade_services.events import Status

PLATFORM = Principal.system()


class Superseded(BaseException):
    """Another gateway has taken over this job. Like a cancellation, it is not for use cases to catch."""


@dataclass
class Lease:
    kind: str
    arguments: str
    token: str
    in_use: bool = True
    """Tasks that a job starts inherit its lease, and some outlive it."""

    @property
    def row(self) -> dict[str, str]:
        """The values for `HELD_JOB`."""
        return {"job_kind": self.kind, "job_arguments": self.arguments, "token": self.token}


HELD_JOB = THE_JOB & (JobRow.lease == bindparam("token"))
_STILL_HELD = select(JobRow.kind).where(HELD_JOB).with_for_update(read=True, key_share=True)
current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


class Store:
    def __init__(self, engine: AsyncEngine) -> None:
        self.engine = engine
        self.shared = engine.dialect.name != "sqlite"
        """Whether other gateways may be using it too."""
        self.events_committed = asyncio.Event()
        self.jobs_committed = asyncio.Event()
        self._lookups = Lookups(engine)
        self.look_up = self._lookups.run
        """For a few rows that an index finds. Anything longer goes through `read`."""
        self._watchers: list[asyncio.Event] = []
        self._writer = asyncio.Lock()
        self._writing: set[asyncio.Task[Any] | None] = set()

    def close(self) -> None:
        self._lookups.close()

    def watch(self) -> asyncio.Event | None:
        """An event that each change sets. There is none where other gateways make changes too."""
        if self.shared:
            return None
        self._watchers.append(asyncio.Event())
        return self._watchers[-1]

    def read(self) -> AsyncSession:
        return AsyncSession(self.engine, expire_on_commit=False)

    @asynccontextmanager
    async def change(self, actor: Principal = PLATFORM, *, lock: str = "") -> AsyncIterator[Change]:
        """All of it commits or none does. On every gateway, those that name the same `lock` take turns."""
        async with self._turn(), Change(self.engine, actor) as change:
            try:
                async with change.begin():
                    if lock and self.shared:
                        await change.lock(lock)
                    yield change
                    await self._check_lease(change)
                    await change.write_follow_ups()
            finally:  # A commit whose answer is lost may have happened.
                for changed in self._watchers:
                    changed.set()
                if change.events:
                    self.events_committed.set()
                if change.jobs:
                    self.jobs_committed.set()

    async def record(
        self, actor: Principal, event: Event, *, status: Status = "completed", reason: str = ""
    ) -> None:
        """For an event that goes with no change to a row, such as a refusal."""
        async with self.change(actor) as change:
            change.record(event, status=status, reason=reason)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        task = asyncio.current_task()
        if task in self._writing:
            raise RuntimeError("A change inside a change would wait for itself. Pass the open one on.")
        self._writing.add(task)
        try:
            if self.shared:
                yield
            else:
                # SQLite has one writer. Queueing here is fair, and spares its sleeping busy handler.
                async with self._writer:
                    yield
        finally:
            self._writing.remove(task)

    async def _check_lease(self, change: Change) -> None:
        lease = current_lease.get()
        if lease and lease.in_use and not (await change.run(_STILL_HELD, lease.row)).first():
            raise Superseded
