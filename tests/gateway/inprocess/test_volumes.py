"""Detaches, receipts and restores of volumes."""

import itertools

from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Unavailable
from tests.gateway.inprocess.cases_volumes import attached
from tests.gateway.inprocess.faults import killed_at
from tests.gateway.inprocess.rig import ok, running_rig, until


async def test_a_detach_that_failed_is_finished_by_a_job(rig, org):
    path = await attached(org)
    rig.host.faults["DetachVolume"] = Unavailable("The bucket is down.")
    assert (await org.delete(path)).status_code == 503
    rig.host.faults.clear()
    await until(lambda: rig.events("volume.stored", org), "the job")
    assert ok(await org.get("/v1/volumes/data"))["attachments"] == []
    assert ok(await org.get(path.removesuffix("/volumes/data")))["volumes"] == []


async def test_an_attach_that_is_cut_short_ends_as_its_host_has_it(rig, org):
    outcomes = set()
    for commit, after in itertools.product((1, 2, 3), (False, True)):
        volume = ok(await org.post("/v1/volumes", json={"name": f"{commit}{after}"}))["id"]
        sandbox_id = await org.sandbox()
        with killed_at(rig.store.engine, commit, after=after):
            await org.post(f"/v1/sandboxes/{sandbox_id}/volumes", json={"name": volume})
        if recorded := bool(await rig.events("volume.attached", org, volume)):
            rig.host.update(sandbox_id, volumes=[host_pb2.AttachedVolume(id=volume)])
        await rig.sql("UPDATE jobs SET due_at = created_at WHERE kind = 'settle_attachment'")
        rig.store.jobs_committed.set()
        await rig.settled()
        states = [held["state"] for held in ok(await org.get(f"/v1/volumes/{volume}"))["attachments"]]
        assert states == ["attached"] * recorded
        outcomes.add(recorded)
    assert outcomes == {False, True}


async def test_a_receipt_waits_only_for_hosts_that_had_the_volume():
    async with running_rig(hosts=2) as rig:
        org = await rig.new_org()
        path = await attached(org)
        holder, bystander = sorted(rig.hosts.values(), key=lambda host: not host.sandboxes)
        volume_id = ok(await org.delete(path))["id"]
        holder.down = holder.snapshotd.down = True
        ok(await org.delete("/v1/volumes/data"))
        await until(lambda: rig.sql("SELECT 1 FROM deletions WHERE waiting_for IS NOT NULL"), "it to wait")
        assert await rig.events("deletion.completed", org, volume_id) == []
        holder.down = holder.snapshotd.down = False
        bystander.down = bystander.snapshotd.down = True
        await until(lambda: rig.events("deletion.completed", org, volume_id), "the receipt")


async def test_a_restore_keeps_a_deleted_volume_deleted_and_a_stored_one_at_its_last_state(rig, org):
    path = await attached(org)
    ok(await org.post("/v1/volumes", json={"name": "doomed"}))
    backup = rig.backup()
    ok(await org.delete(path))
    ok(await org.delete("/v1/volumes/doomed"))
    await rig.restore(backup)
    (volume,) = ok(await org.get("/v1/volumes"))
    assert (volume["name"], volume["stored_bytes"], volume["attachments"]) == ("data", 1, [])
