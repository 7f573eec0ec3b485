"""Deploys, rollbacks, restarts and restores of apps."""

import pytest

from stockade_gateway.apps import guest
from stockade_services.errors import Unavailable
from tests.gateway.inprocess.hosting import HostingHost, commit_of, deployed, finished, new_app
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import DESTROYED, RUNNING


@pytest.fixture
async def rig():
    quick = {"drain_seconds": 0.1, "supervise_seconds": 0.1, "unresponsive_seconds": 0.5, "keep_builds": 2}
    async with running_rig(HostingHost, apps=quick) as made:
        yield made


def running(rig):
    return [one.id for one in rig.host.sandboxes.values() if one.state == RUNNING]


async def visit(org, app):
    return await org.get(f"{app.removeprefix('/v1')}/")


async def test_redeploys_and_rollbacks_move_the_traffic_and_a_failed_build_changes_nothing(rig, org):
    app = await new_app(org, build_command="make")
    for ref in ("one", "two", "three"):
        assert (await deployed(org, app, ref))["status"] == "live"
        assert (await visit(org, app)).text == commit_of(ref)
    rig.host.failing.add("make")
    assert (await deployed(org, app, "broken"))["error"] == "The build command exited with status 3."
    assert (await visit(org, app)).text == commit_of("three")

    for ref, is_built_again in (("two", False), ("one", True)):
        back = await finished(org, app, await org.post(f"{app}/rollback"))
        assert ("Building in" in back["build_logs"], (await visit(org, app)).text) == (
            is_built_again,
            commit_of(ref),
        )
        rig.host.failing.clear()
    assert (await org.post(f"{app}/rollback")).json()["code"] == "nothing_to_roll_back"
    await until(lambda: running(rig) == [back["sandbox_id"]], "the other machines to go")


async def test_a_deploy_waits_out_a_service_that_is_down_and_outlives_its_gateway(rig, org):
    app = await new_app(org)
    rig.host.faults["SnapshotSandbox"] = Unavailable("The bucket is down.")
    queued = await org.post(f"{app}/deploys")
    await until(lambda: rig.sql("SELECT 1 FROM jobs WHERE kind = 'run_deploys' AND failures > 0"))
    await rig.stop()
    rig.host.faults.clear()
    await rig.start()
    deploy = await finished(org, app, queued)
    assert deploy["status"] == "live" and "Going on with it" in deploy["build_logs"]
    await until(lambda: running(rig) == [deploy["sandbox_id"]], "the first builder to go")


@pytest.mark.parametrize("fault", ["hung", "crashed", "killed"])
async def test_an_app_that_stops_answering_gets_a_new_machine(rig, org, fault, monkeypatch):
    monkeypatch.setattr(guest, "PROBE_SECONDS", 1)
    app = await new_app(org)
    first = (await deployed(org, app))["sandbox_id"]
    if fault == "killed":
        rig.host.update(first, state=DESTROYED, end_reason="crashed")
    else:
        getattr(rig.host, fault).add(first)
    (restart,) = await until(lambda: rig.events("app.restarted", org), "the restart")
    assert (await visit(org, app)).text == commit_of("one")
    assert len(await rig.events("app.unresponsive", org)) == (fault != "killed")
    await until(
        lambda: running(rig) == [restart["details"]["sandbox_id"]] != [first], "the old machine to go"
    )


async def test_a_fault_of_its_host_is_not_taken_for_a_hang(rig, org):
    first = (await deployed(org, await new_app(org)))["sandbox_id"]
    rig.host.faults["Tunnel"] = Unavailable("It is restarting.", code="hostd_unavailable")
    seen = len(rig.host.requests("Tunnel"))
    await until(lambda: len(rig.host.requests("Tunnel")) > seen + 14, "more checks than a hang takes")
    assert await rig.events("app.unresponsive", org) == [] and running(rig) == [first]


async def test_an_app_deleted_during_a_deploy_leaves_no_machine_and_no_build(rig, org):
    app = await new_app(org)
    await deployed(org, app)
    rig.host.hanging.add("CreateSandbox")
    starts = len(rig.host.requests("CreateSandbox"))
    ok(await org.post(f"{app}/deploys"))
    await until(lambda: len(rig.host.requests("CreateSandbox")) > starts)
    receipt = f"/v1/deletions/{(await org.delete(app)).headers['Deletion-Id']}"
    assert ok(await org.get(receipt))["status"] == "pending"
    rig.host.hanging.clear()
    await until(lambda: rig.events("deletion.completed", org, app.rpartition("/")[2]), "the receipt")
    await rig.reconcile()
    assert running(rig) == [] and [key for key in rig.bundles if key[0] == org.id] == []
    assert await rig.sql("SELECT kind FROM jobs WHERE arguments LIKE '%app_id%'") == []


async def test_a_restore_loosens_no_app(rig, org):
    app, doomed = await new_app(org, env={"KEPT": "1", "DROPPED": "2"}), await new_app(org, name="doomed")
    for public in (False, True):
        ok(await org.patch(app, json={"public": public}))
    for name in ("REPLACED", "REMOVED", "UNTOUCHED"):
        ok(await org.put(f"{app}/env/{name}", json={"value": "old", "secret": True}))
    await deployed(org, doomed)
    assert await rig.restore(rig.backup()) == [] and ok(await org.get(app))["public"]

    backup = rig.backup()
    ok(await org.patch(app, json={"public": False, "env": {"KEPT": "1"}, "egress": {"allow": ["a.test"]}}))
    ok(await org.put(f"{app}/env/REPLACED", json={"value": "new", "secret": True}))
    ok(await org.delete(f"{app}/env/REMOVED"))
    ok(await org.delete(doomed))
    lost = " ".join(await rig.restore(backup))

    (restored,) = ok(await org.get("/v1/apps"))
    assert (restored["public"], restored["env"], restored["egress"]) == (False, {"KEPT": "1"}, "deny-all")
    variables = {each["key"]: each["disabled"] for each in ok(await org.get(f"{app}/env"))["env"]}
    assert variables == {"KEPT": False, "REPLACED": True, "UNTOUCHED": False}
    assert "REPLACED is disabled" in lost and "egress is deny-all" in lost
    assert "REPLACED was changed after the backup" in (await deployed(org, app))["error"]
    ok(await org.put(f"{app}/env/REPLACED", json={"value": "new", "secret": True}))
    environment = rig.host.environments[(await deployed(org, app))["sandbox_id"]]
    assert (
        environment.items() >= {"REPLACED": "new", "UNTOUCHED": "old"}.items()
        and "REMOVED" not in environment
    )
