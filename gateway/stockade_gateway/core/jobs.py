"""Runs the jobs that changes have queued: durably, one gateway at a time, and again until they finish."""

import asyncio
import secrets
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import Executable, bindparam, delete, func, select, update

from stockade_gateway.core.change import THE_JOB, Job
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import HELD_JOB, Lease, Store, Superseded, current_lease
from stockade_gateway.core.tables import JobRow, now
from stockade_services import logs
from stockade_services.database import UtcDateTime
from stockade_services.errors import StockadeError
from stockade_services.tasks import Tasks, wait

J = TypeVar("J", bound=Job)
Worker = Callable[[J], Awaitable[float | None]]
"""It must be safe to repeat. It returns None when the job is done, or the seconds until it should run again.

Whatever it raises, it is retried. Once another gateway has taken the job over, its changes no longer commit.
"""

LEASE = timedelta(seconds=20)
RENEW_SECONDS = 4.0
STARTING_PER_ORG = 8
STARTING_SECONDS = 2.0
"""A burst starts a few at a time, but a job holds its place no longer than this, so it never blocks one."""
log = logs.get_logger()

_JOBS, _NOW = JobRow.__table__, bindparam("now", type_=UtcDateTime)
_NOT_OURS_YET = JobRow.kind.in_(bindparam("kinds")) & (
    JobRow.lease.is_(None) | JobRow.lease.not_in(bindparam("running"))
)
_PLACE = func.row_number().over(partition_by=JobRow.org_id, order_by=JobRow.due_at).label("place")
_DUE = (
    select(JobRow.kind, JobRow.arguments, JobRow.org_id, _PLACE).where(_NOT_OURS_YET, JobRow.due_at <= _NOW)
).subquery()
_FIRST_DUE = select(_DUE).where(_DUE.c.place <= STARTING_PER_ORG)
_SOONEST = select(JobRow.due_at).where(_NOT_OURS_YET).order_by(JobRow.due_at).limit(1)
_FREE = select(JobRow.kind).where(THE_JOB, JobRow.due_at <= _NOW).with_for_update(skip_locked=True)
_CLAIM = (
    update(_JOBS)
    .where(THE_JOB, JobRow.kind.in_(_FREE.correlate(None)))
    .values(lease=bindparam("token"), due_at=bindparam("until"), again_at=None)
    .returning(_JOBS.c.failures)
)
_RENEW = update(_JOBS).where(HELD_JOB).values(due_at=bindparam("until"))
_DONE = delete(_JOBS).where(HELD_JOB, JobRow.again_at.is_(None))


@dataclass(frozen=True)
class FailingJob:
    kind: str
    arguments: str
    org_id: str
    created_at: datetime
    failures: int
    error: str


@dataclass
class _Run:
    lease: Lease
    org_id: str
    began: float
    task: asyncio.Task[None]


class Jobs:
    def __init__(self, store: Store, settings: GatewaySettings) -> None:
        self._store = store
        self._poll_seconds = settings.sweep_seconds
        self._holder = f"{socket.gethostname()}/{settings.home.instance}{settings.suffix}/"
        self._workers: dict[str, tuple[type[Job], Worker[Any], float]] = {}
        self._runs: dict[str, _Run] = {}
        self._crowded = False
        """Whether jobs that are due wait for others of their org."""

    def work(self, job: type[J], worker: Worker[J], *, longest_wait: float = 15) -> None:
        """Name a kind of job's one worker. Waits between failures double, up to `longest_wait` seconds."""
        self._workers[job.kind] = (job, worker, longest_wait)

    async def failing(self, most: int) -> list[FailingJob]:
        query = select(JobRow).where(JobRow.failures > 0).order_by(JobRow.created_at).limit(most)
        async with self._store.read() as session:
            return [
                FailingJob(row.kind, row.arguments, row.org_id, row.created_at, row.failures, row.error or "")
                for row in await session.scalars(query)
            ]

    async def pending(self, job: Job) -> bool:
        """Whether it waits or runs, on any gateway."""
        query = select(JobRow.kind).filter_by(kind=job.kind, arguments=job.model_dump_json())
        return bool(await self._store.look_up(lambda session: session.scalar(query)))

    async def run(self) -> None:
        """A job that is cut short runs again at the next start, or elsewhere when its lease ends."""
        news = self._store.jobs_committed
        await self._free_own_leases()
        try:
            async with Tasks() as tasks:
                if self._store.shared:
                    tasks.every(RENEW_SECONDS, self._renew, name="job leases")
                while True:
                    news.clear()
                    try:
                        seconds = await self._start_due(tasks)
                    except Exception:
                        log.exception("jobs could not be started")
                        seconds = 1
                    await wait(news, seconds)
        finally:
            with suppress(Exception):
                await asyncio.wait_for(self._free_own_leases(), 2)

    async def _free_own_leases(self) -> None:
        """No two processes run under one name, nor on one SQLite file. So whoever held these has gone."""
        own = JobRow.lease.startswith(self._holder if self._store.shared else "", autoescape=True)
        async with self._store.change() as change:
            await change.execute(update(JobRow).where(own).values(lease=None, again_at=None, due_at=now()))

    async def _start_due(self, tasks: Tasks) -> float:
        """Returns how long nothing else will be due."""
        recent = time.monotonic() - STARTING_SECONDS
        starting = Counter(run.org_id for run in self._runs.values() if run.began > recent)
        asked = {"kinds": list(self._workers), "running": list(self._runs), "now": now()}
        found = await self._look_up(_FIRST_DUE, asked)
        ready = [job for job in found if job.place + starting[job.org_id] <= STARTING_PER_ORG]
        self._crowded = any(job.place + starting[job.org_id] >= STARTING_PER_ORG for job in found)
        for lease, org_id, failures in await self._claim(ready) if ready else ():
            task = tasks.spawn(self._attempt(lease, failures), name=f"job {lease.kind}")
            self._runs[lease.token] = _Run(lease, org_id, time.monotonic(), task)
        soonest = await self._look_up(_SOONEST, asked | {"running": list(self._runs)})
        longest = self._poll_seconds if self._store.shared else 60
        seconds = (soonest[0].due_at - now()).total_seconds() if soonest else longest
        return min(max(seconds, STARTING_SECONDS / 8 if found else 0), longest)

    async def _look_up(self, query: Executable, values: Mapping[str, object]) -> Sequence[Any]:
        return await self._store.look_up(lambda session: session.connection().execute(query, values).all())

    async def _claim(self, jobs: Sequence[Any]) -> list[tuple[Lease, str, int]]:
        claimed = []
        async with self._store.change() as change:
            for job in jobs:
                lease = Lease(job.kind, job.arguments, self._holder + secrets.token_hex(8))
                if row := (
                    await change.run(_CLAIM, {**lease.row, "now": now(), "until": now() + LEASE})
                ).first():
                    claimed.append((lease, job.org_id, row.failures))
        return claimed

    async def _renew(self) -> None:
        for run in list(self._runs.values()):
            async with self._store.change() as change:
                held = (await change.run(_RENEW, {**run.lease.row, "until": now() + LEASE})).rowcount
            if not held and run.lease.in_use:
                run.task.cancel()

    async def _attempt(self, lease: Lease, failures: int) -> None:
        kind, worker, longest_wait = self._workers[lease.kind]
        logs.begin_request()
        current_lease.set(lease)
        error, gone = None, False
        try:
            try:
                seconds = await worker(kind.model_validate_json(lease.arguments))
            except Exception as failure:
                expected = isinstance(failure, StockadeError)
                error = failure.code if isinstance(failure, StockadeError) else "internal"
                seconds = min(0.5 * 2 ** min(failures, 20), longest_wait)
                if not expected or not failures:
                    log.warning("a job failed, and will be tried again", job=lease.kind, exc_info=True)
            lease.in_use = False
            gone = await self._finish(lease, seconds, error)
        except Superseded:
            log.warning("another gateway has taken over a job", job=lease.kind)
        finally:
            lease.in_use = False
            del self._runs[lease.token]
            if self._crowded or not gone:
                self._store.jobs_committed.set()

    async def _finish(self, lease: Lease, seconds: float | None, error: str | None) -> bool:
        """Returns whether the job has gone."""
        async with self._store.change() as change:
            if seconds is None and (await change.run(_DONE, lease.row)).rowcount:
                return True
            if row := await change.scalar(select(JobRow).where(HELD_JOB).with_for_update(), lease.row):
                wanted = [row.again_at, None if seconds is None else now() + timedelta(seconds=seconds)]
                row.due_at, row.lease, row.again_at = min(filter(None, wanted)), None, None
                row.failures, row.error = row.failures + 1 if error else 0, error
        return False
