"""E2B's template builds, uploads and grants."""

import json
import sqlite3
from contextlib import closing

import pytest

from stockade_gateway.core.tables import now
from stockade_gateway.migrations import migrate
from stockade_protos.host.v1 import guest_pb2
from stockade_services import database
from tests.gateway.inprocess.cases_faces import GRANTS, archive, build_path, upload_link
from tests.gateway.inprocess.images import BuildHost
from tests.gateway.inprocess.rig import ok, running_rig, until

FILES = archive({"app/data": b"copied"})
COPY = {"type": "COPY", "args": ["app", "/app"], "filesHash": "hash"}


class Host(BuildHost):
    def Exec(self, request, _):
        self.steps.append(json.loads(request.stdin))
        yield guest_pb2.ExecResponse(event={"exited": {"exit_code": 7 * (b"exit 7" in request.stdin)}})


@pytest.fixture
async def rig():
    async with running_rig(Host) as made:
        yield made


async def build(org, *steps):
    path = await build_path(org)
    ok(await org.post("/v2" + path, json={"fromImage": "scratch", "steps": steps}))

    async def ended():
        status = ok(await org.get(path + "/status"))
        return status["status"] != "building" and status

    return path, await until(ended, "the build")


def uploads_stored(rig):
    return [bundle for bundle in rig.bundles if bundle[1].startswith("upl")]


async def test_a_template_is_built_from_its_steps_and_its_uploads_are_shredded(rig, org):
    ok(await org.put(await upload_link(org), content=FILES))
    assert len(uploads_stored(rig)) == 1
    path, status = await build(
        org,
        COPY,
        {"type": "ENV", "args": ["SET", 'in "it"']},
        {"type": "USER", "args": ["root"]},
        {"type": "RUN", "args": ["echo ran"]},
    )
    assert status["status"] == "ready" and status["logEntries"], status.get("reason")
    assert "echo ran" in json.dumps(rig.host.steps[-1]) and 'in \\"it\\"' in json.dumps(rig.host.steps[-1])
    assert any(b"copied" in sent for sent in rig.host.files.values())
    assert ok(await org.get("/templates/aliases/web")) == {"templateID": "web", "public": False}
    assert ok(await org.post("/sandboxes", json={"templateID": "web"}))["templateID"] == "web"
    assert (await org.post("/v2" + path, json={})).status_code == 409
    assert (await (await rig.new_org()).get(path + "/status")).status_code == 404
    await until(lambda: not uploads_stored(rig), "the shredding")
    assert await rig.sql("SELECT kind FROM jobs WHERE kind = 'expire_e2b_upload'") == []


@pytest.mark.parametrize(
    ("default", "allowed"),
    [([], []), (["198.51.100.0/24"], ["198.51.100.0/24"]), (["192.0.2.0/24"], None), (["a.test"], None)],
)
async def test_deny_out_is_served_only_where_it_is_certain_to_hold(org, default, allowed):
    ok(await org.put("/v1/egress/policies/usual", json={"allow": default, "reason": "A test."}))
    ok(await org.put("/v1/egress/default", json={"policy": "usual"}))
    made = await org.post("/sandboxes", json={"network": {"denyOut": ["192.0.2.1"]}})
    if allowed is None:
        assert made.status_code == 400 and "denyOut" in made.json()["message"]
        return
    ok(await org.put("/v1/egress/policies/usual", json={"allow": ["192.0.2.1"], "reason": "Later."}))
    assert ok(await org.get(f"/v1/sandboxes/{ok(made)['sandboxID']}/egress"))["allow"] == allowed


async def test_a_failed_build_names_its_step(org):
    _, status = await build(org, {"type": "WORKDIR", "args": ["/"]}, {"type": "RUN", "args": ["exit 7"]})
    assert (status["status"], status["reason"]["step"]) == ("error", "2")
    assert (await org.get("/templates/aliases/web")).status_code == 404


@pytest.mark.parametrize(
    ("content", "complaint"), [(None, "were not uploaded"), (FILES[:40], "not a whole tar")]
)
async def test_a_build_without_its_files_is_refused(org, content, complaint):
    if content:
        ok(await org.put(await upload_link(org), content=content))
    refused = await org.post("/v2" + await build_path(org), json={"fromImage": "scratch", "steps": [COPY]})
    assert refused.status_code == 400 and complaint in refused.json()["message"]


async def test_a_link_works_once_even_across_a_restore(rig, org):
    link = await upload_link(org)
    backup = rig.backup()
    assert (await org.put(link[:-40] + "0" * 40, content=FILES)).status_code == 404
    ok(await org.put(link, content=FILES))
    assert (await org.put(link, content=FILES)).status_code == 409
    await rig.restore(backup)
    assert (await org.put(link, content=FILES)).status_code == 404
    await until(lambda: not uploads_stored(rig), "the shredding")


async def test_an_upload_that_no_build_takes_expires(rig, org):
    ok(await org.put(await upload_link(org), content=FILES))
    await rig.sql("UPDATE jobs SET due_at = created_at WHERE kind = 'expire_e2b_upload'")
    rig.store.jobs_committed.set()
    await until(lambda: not uploads_stored(rig), "the shredding")
    assert await rig.sql("SELECT id FROM e2b_uploads") == await rig.sql(GRANTS, org=org.id) == []


async def test_grants_are_recorded_once_and_go_with_their_resource(rig, org):
    sandboxes = [ok(await org.post("/sandboxes", json={}))["sandboxID"] for _ in range(2)]
    volumes = [ok(await org.post("/volumes", json={"name": name}))["volumeID"] for name in "ab"]
    upload = (await upload_link(org)).split("/")[-2]
    ok(await org.post(f"/sandboxes/{sandboxes[0]}/connect"))
    issued = [one["resource"]["type"] for one in await rig.events("e2b.token_issued", org)]
    assert issued == ["sandbox", "sandbox", "volume", "volume", "build_input"]
    ok(await org.delete(f"/sandboxes/{sandboxes[0]}"))
    ok(await org.delete(f"/volumes/{volumes[0]}"))
    await rig.settled()
    assert (sandboxes[0],) not in await rig.sql(GRANTS, org=org.id)
    await rig.gateway.e2b_hook.prune(now())
    assert set(await rig.sql(GRANTS, org=org.id)) == {(sandboxes[1],), (volumes[1],), (upload,)}


async def test_an_upload_of_the_first_release_gets_its_expiry(tmp_path):
    path = tmp_path / "gateway.db"
    async with database.open_engine(f"sqlite:///{path}") as engine:
        await migrate(engine, "e2b_0001")
        with closing(sqlite3.connect(path)) as old, old:
            old.execute(
                "INSERT INTO e2b_uploads (id, org_id, template, files_hash, stored, created_at)"
                " VALUES ('upl1', 'org_1', 'web', 'hash', 1, '2026-01-01 00:00:00.000000')"
            )
        await migrate(engine)
    with closing(sqlite3.connect(path)) as new:
        jobs = new.execute("SELECT kind, arguments, org_id, due_at FROM jobs").fetchall()
    assert jobs == [("expire_e2b_upload", '{"upload_id":"upl1"}', "org_1", "2026-01-01 02:00:00.000000")]
