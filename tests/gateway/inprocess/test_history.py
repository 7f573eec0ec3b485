"""How much an org ran over time."""

import random
from datetime import UTC, datetime, timedelta

from sqlalchemy import update

from stockade_gateway.sandboxes.history import Load
from stockade_gateway.sandboxes.tables import SandboxRow
from tests.gateway.inprocess.rig import ok, running_rig


def at(minutes):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=minutes)


async def test_each_stretch_has_the_most_that_was_alive_in_it_at_once(database_url):
    chance, lives = random.Random(7), []
    async with running_rig(database_url=database_url) as rig:
        org, other = await rig.new_org(), await rig.new_org()
        await other.sandbox()
        for number in range(12):
            sandbox, cpu = await org.sandbox(metadata={"n": f"Run-{number}"}), chance.randint(1, 4)
            began = 2 * chance.randint(-40, 120) + 1
            ended = began + 2 * chance.randint(1, 60) if number % 4 else None
            lives.append((began, 999 if ended is None else ended, cpu))
            values = {
                "created_at": at(began),
                "ended_at": ended and at(ended),
                "cpu": cpu,
                "memory_mb": 9 * cpu,
            }
            async with rig.store.change() as change:
                await change.execute(update(SandboxRow).filter_by(id=sandbox).values(values))
        edges = range(0, 301, 20)
        loads = await rig.gateway.history.load(org.id, [at(edge) for edge in edges])
        assert await rig.gateway.history.load(other.id, [at(0), at(60)]) == [Load(0, 0, 0, 0)]
        assert len(ok(await org.get("/v1/sandboxes?status=all&metadata=n=Run-1"))) == 1
    for start, load in zip(edges[:-1], loads, strict=True):
        minutes = range(start, start + 20)
        alive = [[cpu for began, ended, cpu in lives if began <= now < ended] for now in minutes]
        vcpus = max(map(sum, alive))
        assert load == Load(max(map(len, alive)), vcpus, 9 * vcpus, sum(life[0] in minutes for life in lives))
