"""The gateway's part in keeping what was asked to last."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, Unavailable
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.gateway.inprocess.services import HIBERNATED, PAUSED, RUNNING, Hostd


class LastingHostd(Hostd):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.asked, self.stores, self.refusals, self.lose_answer = [], [], [], False

    def crash(self, sandbox_id, **fields):
        self.update(sandbox_id, state=PAUSED, stopped=True, hibernation_due="crashed", **fields)

    def CreateSandbox(self, request, context):
        self.asked.append(request)
        if self.refusals:
            raise self.refusals.pop()
        return super().CreateSandbox(request, context)

    def SnapshotSandbox(self, request, context):
        self.asked.append(request)
        return super().SnapshotSandbox(request, context)

    def HibernateSandbox(self, request, context):
        self.asked.append(request)
        with self.changed:
            self.live(request.sandbox_id).hibernation_due = ""
            return super().HibernateSandbox(request, context)

    def StoreVolume(self, request, _):
        """The first state is whole, and each later one is a difference from it."""
        ref = request.store_as.ref
        self.stores.append(ref.version)
        self.snapshotd.put(ref, {})
        if self.lose_answer:
            raise Unavailable("The connection broke.", code="hostd_unavailable")
        base = self.stores[0] if ref.version != self.stores[0] else ""
        return host_pb2.StoreVolumeResponse(stored=True, as_of=datetime.now(UTC), base_version=base)


@pytest.fixture
async def rig():
    async with running_rig(LastingHostd, volumes={"store_seconds": 0.05}) as made:
        yield made


def versions(rig, volume):
    return sorted(version for _, name, version in list(rig.bundles) if name == volume["id"])


async def test_a_crashed_sandbox_is_woken_through_an_outage_and_not_for_ever_if_it_cannot_boot(rig, org):
    sandbox = await org.sandbox(on_idle="hibernate", env={"A": "b"})
    rig.host.refusals = [Unavailable("netd is down.")]
    rig.host.crash(sandbox, restart=True)
    await until(lambda: rig.events("sandbox.woken", resource=sandbox), "the restart")
    first, *_, last = rig.host.asked
    assert len(first.spec.env_key) == 32 and last.spec.env_key == first.spec.env_key
    assert first.spec.env_key.hex() not in (await org.get(f"/v1/sandboxes/{sandbox}")).text

    await rig.settled()
    rig.host.refusals = [Conflict("It does not boot.", code="boot_failed")]
    rig.host.crash(sandbox, restart=True)
    await until(lambda: not rig.host.refusals)
    await rig.settled()
    assert await rig.sql("SELECT kind FROM jobs WHERE kind = 'restart_sandbox'") == []
    assert rig.host.sandboxes[sandbox].state == HIBERNATED


async def test_a_stopped_sandbox_long_past_its_deadline_is_not_destroyed(rig, org):
    sandbox = await org.sandbox(on_expiry="hibernate")
    rig.host.update(sandbox, state=PAUSED, stopped=True, expires_at=datetime.now(UTC) - timedelta(days=2))
    await until(lambda: rig.sql("SELECT id FROM sandboxes WHERE status = 'paused'"))
    await rig.reconcile()
    assert rig.host.sandboxes[sandbox].state == PAUSED


@pytest.mark.parametrize("keep", [True, False])
async def test_each_face_can_leave_memory_out(rig, org, keep):
    native, e2b = {"keep_memory": keep}, {"memory": keep}
    sandbox = await org.sandbox(on_idle="hibernate", **native)
    made = ok(
        await org.post(
            "/v2/sandboxes", json={"templateID": "base", "autoPause": True, "autoPauseMemory": keep}
        )
    )
    rig.host.asked.clear()
    for step in ("snapshots", "hibernate", "wake"):
        ok(await org.post(f"/v1/sandboxes/{sandbox}/{step}", json=native))
    for step in ("snapshots", "pause", "connect"):
        ok(await org.post(f"/sandboxes/{made['sandboxID']}/{step}", json=e2b))
    rig.host.update(sandbox, state=PAUSED, hibernation_due="idle")
    rig.host.update(made["sandboxID"], state=PAUSED, hibernation_due="ttl_expired")
    await until(lambda: all(one.state not in (RUNNING, PAUSED) for one in rig.host.sandboxes.values()))
    assert [call.disk_only for call in rig.host.asked] == [not keep] * 8


async def test_a_volume_in_use_keeps_its_latest_state_and_that_ones_base_and_nothing_else(rig, org):
    volume = ok(await org.post("/v1/volumes", json={"name": "data"}))
    sandbox = await org.sandbox(volumes=[{"name": "data"}])
    await until(lambda: len(rig.host.stores) > 3)
    rig.host.lose_answer = True
    await until(lambda: rig.host.stores[-1] == rig.host.stores[-2], "the same state to be asked for again")
    latest = f"1.{len(set(rig.host.stores)) - 1}"
    await until(lambda: versions(rig, volume) == sorted(["1.1", latest, rig.host.stores[-1]]))
    assert ok(await org.get("/v1/volumes/data"))["stored_at"]

    ok(await org.delete(f"/v1/sandboxes/{sandbox}/volumes/data"))
    await until(lambda: versions(rig, volume) == ["1"], "the states from while it was in use to go")


async def test_a_restore_finds_the_state_stored_since_the_backup_and_leaves_the_writer_its_volume(rig, org):
    volume = ok(await org.post("/v1/volumes", json={"name": "data"}))
    sandbox = await org.sandbox(volumes=[{"name": "data"}])
    await until(lambda: len(rig.host.stores) > 2)
    backup, before = rig.backup(), len(rig.host.stores)
    await until(lambda: len(rig.host.stores) > before + 2)
    rig.host.lose_answer = True
    await until(lambda: rig.host.stores[-1] == rig.host.stores[-2])

    await rig.restore(backup)
    assert ok(await org.get("/v1/volumes/data"))["attachments"][0]["sandbox_id"] == sandbox
    ok(await org.delete(f"/v1/sandboxes/{sandbox}/volumes/data", params={"force": True}))
    reader = await org.sandbox(volumes=[{"name": "data", "read_only": True}])
    version = rig.host.specs[reader].volumes[0].content.ref.version
    assert version == f"1.{len(set(rig.host.stores)) - 1}" and version in versions(rig, volume)


async def test_a_wake_that_another_overtakes_gives_the_running_sandbox(rig, org, monkeypatch):
    """As when its host reports a wake whose gateway died, after the next request has read the row."""
    sandbox = await org.sandbox()
    ok(await org.post(f"/v1/sandboxes/{sandbox}/hibernate"))

    async def overtaken(launch):
        monkeypatch.undo()
        with monkeypatch.context() as unlocked:
            unlocked.setattr(rig.gateway.locks, "take", lambda name: nullcontext())
            await rig.gateway.power.wake(launch.principal, sandbox)
        await until(lambda: rig.sql("SELECT id FROM snapshots WHERE status = 'deleted'"), "its image to go")
        await rig.gateway.launcher.prepare(launch)

    monkeypatch.setattr(rig.gateway.launcher, "prepare", overtaken)
    assert ok(await org.post(f"/v1/sandboxes/{sandbox}/wake"))["status"] == "running"
    assert await rig.events("sandbox.refused", org) == []
