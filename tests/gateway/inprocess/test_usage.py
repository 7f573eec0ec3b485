"""An org's limits refuse more of each kind, and take nothing away."""

import asyncio
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from stockade_gateway.migrations import migrate
from stockade_services import database, disk
from stockade_services.errors import Unavailable
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import Hostd


async def used(org):
    return {name: use["used"] for name, use in ok(await org.get("/v1/usage")).items()}


async def limit(rig, org, **limits):
    ok(await rig.operator.patch(f"/v1/orgs/{org.id}", json=limits))


def refusal(reply):
    return reply.status_code, reply.json()["code"]


async def test_each_limit_admits_its_last_unit_and_no_more_however_many_ask_at_once(database_url):
    async with running_rig(database_url=database_url) as rig:
        other = await rig.new_org()
        await other.sandbox()
        one = await used(other)
        for name, code in (("vcpus", "vcpu_quota"), ("memory_mb", "memory_quota"), ("disk_mb", "disk_quota")):
            org = await rig.new_org(**{f"max_{name}": 2 * one[name]})
            replies = await asyncio.gather(*(org.post("/v1/sandboxes") for _ in range(4)))
            made = [reply.json()["id"] for reply in replies if reply.is_success]
            assert [refusal(reply) for reply in replies if reply.is_error] == [(429, code)] * 2
            assert refusal(await org.post(f"/v1/sandboxes/{made[0]}/fork")) == (429, code)
            seen = ok(await rig.operator.get(f"/v1/orgs/{org.slug}/usage"))[name]
            assert seen == {"used": 2 * one[name], "limit": 2 * one[name]}
            ok(await org.delete(f"/v1/sandboxes/{made[0]}"))
            await org.sandbox()
        ok(await other.post("/v1/volumes", json={"name": "a"}))
        assert (await other.get(f"/v1/orgs/{org.slug}/usage")).status_code == 403


async def test_a_sleeper_frees_its_vcpus_and_needs_them_to_wake(rig):
    org = await rig.new_org(max_vcpus=1)
    sleeper = await org.sandbox()
    awake = await used(org)
    ok(await org.post(f"/v1/sandboxes/{sleeper}/hibernate"))
    assert await used(org) == awake | {"vcpus": 0, "memory_mb": 0}
    other = await org.sandbox()
    assert refusal(await org.post(f"/v1/sandboxes/{sleeper}/wake")) == (429, "vcpu_quota")
    ok(await org.delete(f"/v1/sandboxes/{other}"))
    assert ok(await org.post(f"/v1/sandboxes/{sleeper}/wake"))["status"] == "running"


def new_work(org, sandbox):
    return [
        org.post(f"/v1/sandboxes/{sandbox}/snapshots"),
        org.post("/v1/volumes", json={"name": "more"}),
        org.post("/v1/databases", json={}),
        org.post("/v1/templates/build", data={"name": "web", "dockerfile": "FROM scratch"}),
    ]


@pytest.fixture
async def rig():
    async with running_rig(databases={"sizes": {"1g": "base"}}) as made:
        yield made


async def test_an_org_over_its_stored_bytes_stores_nothing_new_and_loses_nothing(rig):
    org = await rig.new_org(allow_persistent=True)
    sandbox = await org.sandbox()
    snapshot = ok(await org.post(f"/v1/sandboxes/{sandbox}/snapshots"))["id"]
    ok(await org.post("/v1/volumes", json={"name": "data", "size_mb": 64}))
    await rig.sql("UPDATE volumes SET stored_bytes = 3 * 1048576")
    backup = rig.backup()
    await limit(rig, org, max_stored_mb=2)
    await rig.restore(backup)
    assert ok(await org.get("/v1/usage"))["stored_mb"] == {"used": 4, "limit": 2}
    assert [refusal(await call) for call in new_work(org, sandbox)] == [(429, "storage_quota")] * 4
    await org.sandbox(from_snapshot=snapshot)
    ok(await org.post(f"/v1/sandboxes/{sandbox}/hibernate"))
    ok(await org.delete("/v1/volumes/data"))
    ok(await org.post(f"/v1/sandboxes/{sandbox}/snapshots"))


async def test_volumes_and_databases_count_as_disk(rig):
    org = await rig.new_org(max_disk_mb=1000, allow_persistent=True)
    ok(await org.post("/v1/volumes", json={"name": "a", "size_mb": 600}))
    assert refusal(await org.post("/v1/volumes", json={"name": "b", "size_mb": 401})) == (429, "disk_quota")
    assert refusal(await org.post("/v1/databases", json={"storage_mb": 401})) == (429, "disk_quota")
    ok(await org.post("/v1/databases", json={"storage_mb": 400}))
    assert (await used(org))["disk_mb"] == 1000


class SmallHost(Hostd):
    def info(self):
        info = super().info()
        info.disk_available_mib = 1400
        return info


async def test_volumes_promise_no_more_than_the_hosts_have_and_leave_others_room():
    async with running_rig(hostd=SmallHost) as rig:
        first, second = await rig.new_org(), await rig.new_org()
        for org, room in ((first, 700), (second, 350)):
            reply = await org.post("/v1/volumes", json={"name": "a", "size_mb": 65_536})
            assert refusal(reply) == (429, "no_room_for_volume") and f"room for {room} MiB" in reply.text
            ok(await org.post("/v1/volumes", json={"name": "a", "size_mb": room}))
            assert (await org.post("/v1/volumes", json={"name": "b", "size_mb": 8})).status_code == 429


async def test_a_full_disk_refuses_new_work_and_nothing_else(rig, monkeypatch):
    org = await rig.new_org(allow_persistent=True)
    sandbox = await org.sandbox()
    ok(await org.post("/v1/volumes", json={"name": "data"}))
    key = ok(await org.post("/v1/keys", json={"name": "spare"}))["id"]
    monkeypatch.setattr(disk, "is_full", lambda: True)
    for call in (*new_work(org, sandbox), org.post("/v1/sandboxes")):
        assert refusal(await call) == (507, "disk_full")
    assert (await org.get(f"/templates/web/files/{'a' * 64}")).status_code == 507
    for path in (f"/v1/sandboxes/{sandbox}", "/v1/volumes/data"):
        ok(await org.get(path))
        ok(await org.delete(path))
    ok(await org.delete(f"/v1/keys/{key}"))


@pytest.mark.parametrize("verb", ["snapshots", "hibernate", "fork", "wake"])
@pytest.mark.parametrize("delete_has_ended", [True, False])
async def test_work_that_a_delete_cuts_short_says_that_the_sandbox_has_ended(
    rig, org, monkeypatch, verb, delete_has_ended
):
    path = f"/v1/sandboxes/{await org.sandbox()}"
    if verb == "wake":
        ok(await org.post(f"{path}/hibernate"))
    gateway, deletes = rig.gateway, []

    async def overtaken(*_, **__):
        deletes.append(asyncio.create_task(org.delete(path)))
        while not (deletes[0].done() or gateway.locks.is_taken(f"end {path.rpartition('/')[2]}")):
            await asyncio.sleep(0)
        if delete_has_ended:
            await until(lambda: rig.sql("SELECT 1 FROM sandboxes WHERE status = 'deleted'"))
        raise Unavailable("It is being deleted. Retry.")

    monkeypatch.setattr(gateway.snapshots, "image_key", overtaken)
    monkeypatch.setattr(gateway.launcher, "prepare", overtaken)
    reply = await org.post(f"{path}/{verb}")
    assert refusal(reply) == (404, "sandbox_not_found") and "was deleted" in reply.text
    ok(await deletes[0])


async def test_an_org_that_holds_more_than_a_new_default_gets_twice_what_it_holds(database_url):
    async with database.open_engine(database_url) as engine:
        for branch in ("core_0004", "volumes_0003"):
            await migrate(engine, branch)
        async with engine.begin() as connection:
            tables = sa.MetaData()
            await connection.run_sync(tables.reflect)

            async def insert(table, **values):
                blanks = {str: "", int: 0, float: 0, bool: False, dict: {}, datetime: datetime.now(UTC)}
                required = (column for column in tables.tables[table].columns if not column.nullable)
                row = {column.name: blanks.get(column.type.python_type, {}) for column in required} | values
                await connection.execute(tables.tables[table].insert().values(row))

            for name in ("large", "small"):
                await insert("orgs", id=name, slug=name)
            for number, status in enumerate(["running", "hibernated", "deleted"]):
                await insert("sandboxes", id=str(number), org_id="large", status=status, cpu=200, memory_mb=1)
            await insert("volumes", id="v", org_id="large", size_mb=3 << 20, stored_bytes=1 << 40)
        await migrate(engine)
        async with engine.connect() as connection:
            query = "SELECT max_vcpus, max_memory_mb, max_disk_mb, max_stored_mb FROM orgs ORDER BY id"
            limits = (await connection.execute(sa.text(query))).all()
    assert limits == [(800, 128 << 10, 6 << 20, 2 << 20), (256, 128 << 10, 1 << 20, 256 << 10)]
