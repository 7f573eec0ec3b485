"""One transaction: the rows that change, the events that say so, and the jobs that must follow."""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
from sqlalchemy import (
    BigInteger,
    CursorResult,
    Executable,
    Table,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import Base, EventCounterRow, JobRow, PendingEventRow, now
from stockade_protos.audit.v1 import ingest_pb2
from stockade_services import database, telemetry
from stockade_services.database import UtcDateTime
from stockade_services.events import Status
from stockade_services.ids import new_id


class Job(BaseModel):
    """Work that must follow a change. Its fields are ids, never content, and equal jobs are one job.

    ```
    class CompleteDeletion(Job, name="deletion"):
        deletion_id: str
    ```
    """

    model_config = ConfigDict(frozen=True)
    kind: ClassVar[str]
    """It is stored, so it never changes."""

    def __init_subclass__(cls, name: str) -> None:
        super().__init_subclass__()
        cls.kind = name


class Change(AsyncSession):
    """Get one from `Store.change`. Call no other service while it is open."""

    def __init__(self, engine: AsyncEngine, actor: Principal) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.actor = actor
        self.now = now()
        self.events: list[ingest_pb2.Event] = []
        self.jobs: dict[Job, tuple[str, datetime]] = {}
        self._cancelled: set[Job] = set()
        self._dialect = engine.dialect.name

    def record(
        self, event: Event, *, status: Status = "completed", reason: str = "", by: Principal | None = None
    ) -> None:
        """In the log of the actor's org, or the platform's. `by` is for another actor or another log."""
        self.events.append(event.message(by or self.actor, status, reason))

    def enqueue(self, job: Job, *, at: datetime | None = None, org_id: str | None = None) -> None:
        """The job runs at least once after this commits, and no later than `at` if the gateway is up."""
        due = min(at or self.now, self.jobs[job][1]) if job in self.jobs else at or self.now
        self.jobs[job] = (self.actor.org_id if org_id is None else org_id, due)

    def postpone(self, job: Job, seconds: float) -> None:
        """For a job of this change whose work the caller is about to do, and which it will then cancel."""
        if job in self.jobs:
            self.jobs[job] = (self.jobs[job][0], self.now + timedelta(seconds=seconds))

    def cancel(self, job: Job) -> None:
        """Drop a job that has nothing left to do. A run that has begun goes on."""
        self.jobs.pop(job, None)
        self._cancelled.add(job)

    async def lock(self, name: str) -> None:
        """On every gateway, changes that name the same lock take turns from here to their commit."""
        await database.lock(await self.connection(), name)

    def resend(self, producer: str, entry: bytes) -> None:
        """Hand the relay a SequencedEvent that was numbered elsewhere."""
        self.add(PendingEventRow(producer=producer, entry=entry))

    async def renumber(self) -> None:
        """After a restore, when the log has events under numbers that the counters would give out again."""
        await self.execute(delete(EventCounterRow))

    def upsert(self, row: type[Base]) -> Any:
        """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`, on either database."""
        return _upsert(self._dialect, row)

    async def write_follow_ups(self) -> None:
        """Last, and in one order, so that these locks are brief and cannot deadlock."""
        await self.flush()
        for job in sorted({*self.jobs, *self._cancelled}, key=repr):
            named = {"job_kind": job.kind, "job_arguments": job.model_dump_json()}
            if job in self.jobs:
                org_id, due = self.jobs[job]
                await self.run(
                    _queue_job(self._dialect), named | {"org": org_id, "now": self.now, "due": due}
                )
            else:
                await self.run(_CANCEL_JOB, named)
        by_org = defaultdict[str, list[ingest_pb2.Event]](list)
        for event in self.events:
            by_org[event.tenant.org_id].append(event)
        for org_id in sorted(by_org):
            await self._write_events(org_id, by_org[org_id])
        telemetry.count_events(self.events)

    async def run(self, statement: Executable, values: Any) -> "CursorResult[*tuple[Any, ...]]":
        """For a statement on a hot path, made once from tables. It skips the ORM, so flushes nothing."""
        return await (await self.connection()).execute(statement, values)

    async def _write_events(self, org_id: str, events: list[ingest_pb2.Event]) -> None:
        counted = {"org": org_id, "count": len(events), "new_producer": new_id("gateway/")}
        producer, last = (await self.run(_count_events(self._dialect), counted)).one()
        entries = (
            ingest_pb2.SequencedEvent(sequence=sequence, event=event).SerializeToString()
            for sequence, event in enumerate(events, last - len(events) + 1)
        )
        await self.run(_ADD_EVENTS, [{"producer": producer, "entry": one} for one in entries])


THE_JOB = (JobRow.kind == bindparam("job_kind")) & (JobRow.arguments == bindparam("job_arguments"))
_CANCEL_JOB = delete(JobRow.__table__).where(THE_JOB, JobRow.lease.is_(None))
_ADD_EVENTS = insert(PendingEventRow.__table__)


def _upsert(dialect: str, into: type[Base] | Table) -> Any:
    return (sqlite if dialect == "sqlite" else postgresql).insert(into)


@cache
def _queue_job(dialect: str) -> Any:
    at, running = bindparam("due", type_=UtcDateTime), JobRow.lease.is_not(None)
    new = _upsert(dialect, JobRow.__table__).values(
        kind=bindparam("job_kind"),
        arguments=bindparam("job_arguments"),
        org_id=bindparam("org"),
        created_at=bindparam("now"),
        due_at=at,
        failures=0,
    )
    sooner = {
        "due_at": case((running | (JobRow.due_at < at), JobRow.due_at), else_=at),
        "again_at": case((~running | (JobRow.again_at < at), JobRow.again_at), else_=at),
    }
    return new.on_conflict_do_update(index_elements=["kind", "arguments"], set_=sooner)


@cache
def _count_events(dialect: str) -> Any:
    counters, count = EventCounterRow.__table__, bindparam("count", type_=BigInteger)
    known = select(counters.c.producer).limit(1).scalar_subquery()
    first = _upsert(dialect, counters).values(
        org_id=bindparam("org"), producer=func.coalesce(known, bindparam("new_producer")), last=count
    )
    counted = first.on_conflict_do_update(index_elements=["org_id"], set_={"last": counters.c.last + count})
    return counted.returning(counters.c.producer, counters.c.last)
