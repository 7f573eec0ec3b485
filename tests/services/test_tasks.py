import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from stockade_services import health, tasks
from stockade_services.errors import Unavailable
from stockade_services.serving import Server
from stockade_services.tasks import Tasks
from tests.harness.programs import PATIENCE


async def until(check):
    async with asyncio.timeout(30 * PATIENCE):
        while not check():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("ending", [ValueError, asyncio.CancelledError, None])
async def test_a_task_that_ends_is_restarted_and_is_failing_until_it_has_lasted(monkeypatch, ending):
    monkeypatch.setattr(tasks, "STEADY_SECONDS", 0.05)
    seen = []

    async def work():
        seen.append(tasks.failing())
        if len(seen) == 3:
            await asyncio.Event().wait()
        if ending:
            raise ending

    async with Tasks() as owner:
        owner.keep(work, name="writer")
        await until(lambda: len(seen) == 3 and not tasks.failing())
    assert seen == [[], ["writer"], ["writer"]]


@pytest.mark.parametrize(
    ("failure", "shown"), [(ValueError(), True), (asyncio.CancelledError(), True), (Unavailable(""), False)]
)
async def test_health_shows_a_loop_for_as_long_as_it_fails_by_its_own_fault(tmp_path, failure, shown):
    runs = []

    async def step():
        runs.append(failure)
        if failure:
            raise failure

    async def check():
        runs.clear()
        await until(lambda: len(runs) > tasks.FAILURES_BEFORE_UNHEALTHY)
        call = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        serving = (await call).status == health_pb2.HealthCheckResponse.SERVING
        return serving, (await call.trailing_metadata()).get_all(health.PROBLEM_KEY)

    address = f"unix:{tmp_path}/s"
    async with Server().listen(address), grpc.aio.insecure_channel(address) as channel, Tasks() as owner:
        owner.every(0.005, step, name="reap")
        assert await check() == ((False, ["the task reap is failing"]) if shown else (True, []))
        failure = None
        assert await check() == (True, [])


async def test_a_task_that_is_stopped_is_no_longer_failing():
    async def fail():
        raise ValueError

    async with Tasks() as owner:
        owner.keep(fail, name="writer")
        await until(tasks.failing)
    assert tasks.failing() == []


async def test_a_loop_that_is_given_news_runs_only_after_some(monkeypatch):
    monkeypatch.setattr(tasks, "IDLE_SLOWDOWN", 1_000_000)
    news, runs = asyncio.Event(), []

    async def step():
        runs.append(True)

    async with Tasks() as owner:
        owner.every(0.001, step, name="upkeep", news=news)
        await asyncio.sleep(0.05)
        assert len(runs) == 1
        news.set()
        await until(lambda: len(runs) == 2)
