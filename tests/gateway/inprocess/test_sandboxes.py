"""Work that follows a sandbox's change is done, and one thing that is stuck holds up nothing else."""

from datetime import timedelta

from stockade_gateway.core.tables import now
from stockade_gateway.sandboxes.hooks import SandboxHook
from stockade_services.errors import Conflict, Unavailable
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import DESTROYED, HIBERNATED, RUNNING


async def receipt(org, response):
    return ok(await org.get(response.headers["Location"]))


async def completed(org, response):
    async def complete():
        return (await receipt(org, response))["status"] == "complete"

    await until(complete, "the receipt")


async def status(org, sandbox):
    found = await org.get(f"/v1/sandboxes/{sandbox}")
    return found.json().get("status", "gone")


async def snapshot_of(org, sandbox):
    return ok(await org.post(f"/v1/sandboxes/{sandbox}/snapshots"))["id"]


async def test_a_dead_host_holds_up_only_the_receipts_of_what_it_was_given():
    async with running_rig(hosts=2) as rig:
        org, dead = await rig.new_org(), rig.hosts["host-002"]
        ok(await rig.operator.patch("/v1/hosts/host-002", json={"region": "far"}))
        ok(await rig.operator.patch("/v1/hosts/host-001", json={"region": "near"}))
        ok(await rig.operator.patch(f"/v1/orgs/{org.id}", json={"region": "near"}))
        sandbox = await org.sandbox()
        never_there, restored_there = await snapshot_of(org, sandbox), await snapshot_of(org, sandbox)
        ok(await rig.operator.patch(f"/v1/orgs/{org.id}", json={"region": "far"}))
        await org.sandbox(from_snapshot=restored_there)
        dead.down = dead.snapshotd.down = True

        held = await org.delete(f"/v1/snapshots/{restored_there}")
        await completed(org, await org.delete(f"/v1/snapshots/{never_there}"))
        bystander = await rig.new_org(region="near")
        await snapshot_of(bystander, await bystander.sandbox())
        ended = ok(await rig.operator.delete(f"/v1/orgs/{bystander.id}"))["id"]
        await until(lambda: rig.events("deletion.completed", "", bystander.id), ended)

        assert "cannot be reached" in (await receipt(org, held))["waiting_for"]
        (failing,) = ok(await rig.operator.get("/v1/jobs"))
        assert (failing["kind"], failing["error"]) == ("deletion", "deletion_waiting")
        assert held.headers["Deletion-Id"] in failing["arguments"]
        assert (await org.get("/v1/jobs")).status_code == 403
        dead.down = dead.snapshotd.down = False
        await completed(org, held)
        assert restored_there in [request.ref.id for request in dead.snapshotd.requests("Evict")]


async def test_a_row_that_cannot_be_expired_stops_no_other():
    async with running_rig(orphan_snapshot_seconds=0.3) as rig:
        org = await rig.new_org()
        sandbox = await org.sandbox()
        bad, good = await snapshot_of(org, sandbox), await snapshot_of(org, sandbox)
        sleeper = await org.sandbox(ttl_seconds=1)
        ok(await org.post(f"/v1/sandboxes/{sleeper}/hibernate"))
        rig.host.update(sandbox, state=DESTROYED, end_reason="crashed")
        await until(lambda: rig.events("deletion.requested", resource=sandbox))
        await rig.sql("UPDATE snapshots SET kind = 'unheard of' WHERE id = :id", id=bad)

        await until(lambda: rig.events("snapshot.deleted", resource=good))
        (ended,) = await until(lambda: rig.events("sandbox.destroyed", resource=sleeper))
        assert ended["outcome"]["reason"] == "ttl_expired"
        await rig.settled()
        assert [(job["kind"], job["error"]) for job in ok(await rig.operator.get("/v1/jobs"))] == [
            ("expire_snapshot", "internal")
        ]


class FailingHook(SandboxHook):
    failing = True

    async def started(self, launch, host):
        if self.failing:
            raise Conflict("The guest cannot be made ready.")


async def test_a_woken_guest_whose_hook_fails_goes_back_to_sleep_and_is_not_lost(rig, org):
    sandbox = await org.sandbox()
    ok(await org.post(f"/v1/sandboxes/{sandbox}/hibernate"))
    rig.gateway.hooks.append(hook := FailingHook())
    assert (await org.post(f"/v1/sandboxes/{sandbox}/wake")).status_code == 409
    assert (rig.host.sandboxes[sandbox].state, await status(org, sandbox)) == (HIBERNATED, "hibernated")

    rig.host.faults["HibernateSandbox"] = Unavailable("The store is away.", code="store_unavailable")
    assert (await org.post(f"/v1/sandboxes/{sandbox}/wake")).status_code == 409
    del rig.host.faults["HibernateSandbox"]
    await until(lambda: rig.host.sandboxes[sandbox].state == HIBERNATED, "the job to put it back")

    hook.failing = False
    ok(await org.post(f"/v1/sandboxes/{sandbox}/wake"))
    await rig.settled()
    assert (rig.host.sandboxes[sandbox].state, await status(org, sandbox)) == (RUNNING, "running")


async def test_a_create_or_fork_whose_hook_fails_leaves_no_guest(rig, org):
    parent = await org.sandbox()
    rig.gateway.hooks.append(FailingHook())
    for path in ("/v1/sandboxes", f"/v1/sandboxes/{parent}/fork"):
        assert (await org.post(path, json={})).status_code == 409
    assert [one.id for one in rig.host.sandboxes.values() if one.state == RUNNING] == [parent]


async def test_a_drained_host_is_emptied_by_a_job():
    async with running_rig(hosts=2, sweep_seconds=0.05) as rig:
        org = await rig.new_org()
        sandbox = await org.sandbox()
        before = ok(await org.get(f"/v1/sandboxes/{sandbox}"))["host"]
        ok(await rig.operator.put(f"/v1/hosts/{before}/drain"))
        (moved,) = await until(lambda: rig.events("sandbox.moved", resource=sandbox))
        assert moved["details"]["from_host"] == before != moved["details"]["to_host"]


async def test_finished_rows_are_pruned_and_what_still_matters_stays(rig, org):
    plain, parent, source, alive = [await org.sandbox() for _ in range(4)]
    child = ok(await org.post(f"/v1/sandboxes/{parent}/fork"))["children"][0]["id"]
    await snapshot_of(org, plain)
    kept = await snapshot_of(org, source)
    for sandbox in (plain, parent, source):
        await completed(
            org, await org.delete(f"/v1/sandboxes/{sandbox}", params={"keep_snapshots": sandbox == source})
        )
    await rig.settled()

    async def left(before):
        await rig.gateway.history.prune(before)
        await rig.gateway.receipts.prune(before)
        return {
            row[0]
            for table in ("sandboxes", "snapshots", "deletions")
            for row in await rig.sql(f"SELECT id FROM {table}")
        }

    assert len(await left(now() - timedelta(days=1))) == 5 + 2 + 3
    assert await left(now()) == {parent, child, source, kept, alive}
    assert not await rig.sql("SELECT kind FROM jobs WHERE org_id = :org", org=org.id)
