"""The job runner's promises, with two runners on each database."""

import asyncio
from contextlib import AsyncExitStack, closing, suppress
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from stockade_gateway.core import jobs as jobs_module
from stockade_gateway.core.change import Job
from stockade_gateway.core.jobs import STARTING_PER_ORG, Jobs
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import EventCounterRow, JobRow, now
from stockade_gateway.migrations import migrate
from stockade_services import database
from stockade_services.errors import Unavailable
from stockade_services.home import Home
from stockade_services.tasks import Tasks
from tests.gateway.inprocess.rig import until


class Chore(Job, name="chore"):
    n: int = 0


class Bench:
    def __init__(self, engine, stack, directory):
        self._engine, self._stack, self._directory = engine, stack, directory
        self.store = stack.enter_context(closing(Store(engine)))

    async def runner(self, worker, name="one", store=None):
        jobs = Jobs(
            store or self.store, GatewaySettings(home=Home(self._directory / name), sweep_seconds=0.05)
        )
        jobs.work(Chore, worker, longest_wait=0.05)
        jobs.task = (await self._stack.enter_async_context(Tasks())).spawn(jobs.run())
        return jobs

    async def enqueue(self, *chores, **options):
        async with self.store.change() as change:
            for chore in chores:
                change.enqueue(chore, **options)

    async def rows(self, table=JobRow):
        async with self.store.read() as session:
            return (await session.scalars(select(table))).all()

    async def drained(self):
        async def empty():
            return not await self.rows()

        await until(empty, "the jobs to finish")


@pytest.fixture
async def bench(database_url, tmp_path):
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(database.open_engine(database_url))
        await migrate(engine, "core_0003")
        yield Bench(engine, stack, tmp_path)


async def test_a_job_exists_only_if_its_change_commits_and_its_row_goes_when_it_is_done(bench):
    ran = []

    async def worker(chore):
        ran.append(chore.n)

    with suppress(ZeroDivisionError):
        async with bench.store.change() as change:
            change.enqueue(Chore(n=1))
            raise ZeroDivisionError
    await bench.enqueue(Chore(n=2), Chore(n=2))
    await bench.enqueue(Chore(n=2))
    await bench.runner(worker)
    await bench.drained()
    assert ran == [2]


async def test_a_failing_job_is_listed_by_its_code_alone_and_retried_until_it_works(bench):
    broken = True

    async def worker(_):
        if broken:
            raise Unavailable("/home/customer/secret.txt cannot be read.", code="peer_away")

    jobs = await bench.runner(worker)
    await bench.enqueue(Chore(), org_id="org_a")

    async def failed_thrice():
        return [job for job in await jobs.failing(10) if job.failures >= 3]

    (failing,) = await until(failed_thrice)
    assert (failing.kind, failing.org_id, failing.error) == ("chore", "org_a", "peer_away")
    broken = False
    await bench.drained()


async def test_jobs_that_hang_block_no_other_even_of_their_own_kind_and_org(bench, monkeypatch):
    monkeypatch.setattr(jobs_module, "STARTING_SECONDS", 0.1)
    done = asyncio.Event()

    async def worker(chore):
        await asyncio.Future() if chore.n else done.set()

    await bench.runner(worker)
    await bench.enqueue(*(Chore(n=n + 1) for n in range(3 * STARTING_PER_ORG)))
    await bench.enqueue(Chore())
    await until(done.is_set, "the last job")


async def test_a_job_that_is_queued_while_it_runs_runs_again_and_never_twice_at_once(bench):
    steps, go_on = [], asyncio.Event()

    async def worker(_):
        steps.append("in")
        await go_on.wait()
        steps.append("out")

    await bench.runner(worker)
    if bench.store.shared:
        await bench.runner(worker, "two")
    await bench.enqueue(Chore())
    await until(lambda: steps)
    await bench.enqueue(Chore())
    await asyncio.sleep(0.2)
    go_on.set()
    await bench.drained()
    assert steps == ["in", "out", "in", "out"]


async def test_a_job_waits_for_its_time_and_the_sooner_of_two_times_holds(bench):
    ran = []

    async def worker(chore):
        ran.append(chore.n)
        return 0.01 if len(ran) == 1 else None

    await bench.runner(worker)
    await bench.enqueue(Chore(n=1), Chore(n=2), Chore(n=3), at=now() + timedelta(hours=1))
    await bench.enqueue(Chore(n=1))
    async with bench.store.change() as change:
        change.cancel(Chore(n=3))

    async def only_the_later():
        return [row.arguments for row in await bench.rows()] == ['{"n":2}']

    await until(only_the_later)
    assert ran == [1, 1]


async def test_a_job_that_a_stop_cuts_short_runs_at_the_next_start(bench):
    began = []

    async def worker(_):
        began.append(1)
        if len(began) == 1:
            await asyncio.Future()

    first = await bench.runner(worker)
    await bench.enqueue(Chore())
    await until(lambda: began)
    first.task.cancel()
    await asyncio.wait([first.task])
    await bench.runner(worker)
    await bench.drained()
    assert len(began) == 2


async def test_a_worker_whose_job_was_taken_over_commits_nothing(bench):
    began, go_on, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def stalled(_):
        began.set()
        try:
            await go_on.wait()
            with suppress(Exception):
                async with bench.store.change() as change:
                    change.add(EventCounterRow(org_id="stale", producer="", last=0))
        finally:
            ended.set()

    await bench.runner(stalled)
    await bench.enqueue(Chore())
    await began.wait()
    async with bench.store.change() as change:
        await change.execute(update(JobRow).values(lease="another gateway's"))
    go_on.set()
    await ended.wait()
    assert await bench.rows(EventCounterRow) == []
    assert [row.lease for row in await bench.rows()] == ["another gateway's"]


async def test_the_job_of_a_gateway_that_died_is_taken_over_when_its_lease_ends(bench):
    ran = []

    async def worker(_):
        ran.append(now())

    await bench.runner(worker)
    await bench.enqueue(Chore(), at=now() + timedelta(hours=1))
    ends = now() + timedelta(seconds=0.3)
    async with bench.store.change() as change:
        await change.execute(update(JobRow).values(lease="a dead gateway's", due_at=ends))
    bench.store.jobs_committed.set()
    await bench.drained()
    assert [at >= ends for at in ran] == [True]
