"""Images, snapshots and volumes, as hostd handles them."""

import sqlite3

import pytest

from stockade_protos.host.v1 import host_pb2 as pb
from stockade_protos.snapshot.v1.store_pb2 import KIND_VOLUME
from stockade_services import errors
from tests.harness.markers import files_holding
from tests.harness.programs import eventually
from tests.hostd.rig import CALLER, PLATFORM, STRANGER, sealed


def test_an_image_that_is_not_what_was_signed_is_refused_and_recorded(rig, tmp_path):
    forged = pb.ImageRef(manifest=rig.image.manifest.replace(b"base", b"evil"), signature=rig.image.signature)
    (tmp_path / "rootfs").write_bytes(b"something else")
    for image, reason in (
        (forged, "bad_signature"),
        (rig.register(tmp_path / "rootfs").ref, "digest_mismatch"),
    ):
        with pytest.raises(errors.PermissionDenied, match="refuses it"):
            rig.create(image)
        rig.stack.assert_gone(rig.made[-1])
        eventually(lambda reason=reason: rig.event("template.rejected")["outcome"]["reason"] == reason)


def test_an_orgs_image_is_baked_on_record_and_its_memory_never_rests_in_plaintext(rig):
    start = "head -c 16 /dev/urandom | od -An -tx1 | tr -d ' \\n' > /dev/shm/token"
    image = rig.register(
        org_id=CALLER.tenant.org_id, start_command=start, ready_command="test -s /dev/shm/token"
    )
    rig.stack.stop("auditd")
    try:
        with pytest.raises(errors.Unavailable, match="nothing runs unrecorded"):
            rig.call("PrepareImage", image=image.ref)
    finally:
        rig.stack.start("auditd")
    with pytest.raises(errors.NotFound):
        rig.call("PrepareImage", caller=STRANGER, image=image.ref)

    sandbox = rig.create(image.ref)
    token = rig.run(sandbox.id, "cat /dev/shm/token")
    assert len(token) == 32
    bakes = [event["event"] for event in rig.events(events=["bake.*"])]
    assert bakes == ["bake.started", "bake.failed", "bake.started", "bake.completed"]
    assert (
        files_holding(token.encode(), rig.home.path / "hostd/images" / image.generation, rig.home.run) == []
    )

    rig.run(sandbox.id, "echo more >> /dev/shm/token")
    (child,) = rig.call("ForkSandbox", sandbox_id=sandbox.id, image=image.ref, children=[rig.spec()]).children
    snapshot = sealed()
    rig.call("SnapshotSandbox", sandbox_id=child.id, snapshot=snapshot, image_key=image.key)
    assert rig.run(rig.create(image.ref, snapshot).id, "cat /dev/shm/token") == f"{token}more\n"
    with pytest.raises(errors.InvalidArgument, match="does not descend"):
        rig.create(rig.image, snapshot)

    with pytest.raises(errors.Conflict, match="still runs"):
        rig.call("RemoveImage", generation=image.generation)
    for name in rig.made:
        rig.call("DestroySandbox", sandbox_id=name)
    rig.call("RemoveImage", generation=image.generation)
    assert not (rig.home.path / "hostd/images" / image.generation).exists()
    with sqlite3.connect(rig.home.path / "hostd/ledger.db") as ledger:
        assert ledger.execute("SELECT * FROM chores").fetchall() == []


@pytest.mark.soak
def test_a_template_that_never_gets_ready_says_why_and_leaves_nothing(rig):
    image = rig.register(ready_command="echo still warming; exit 3", ready_timeout_seconds=1)
    with pytest.raises(errors.Conflict, match=r"exits with 3 .* still warming"):
        rig.create(image.ref)
    rig.stack.assert_gone(rig.event("bake.failed", caller=PLATFORM)["resource"]["id"])


def test_a_snapshot_takes_only_what_the_guest_changed(rig):
    sandbox = rig.create()
    quiet = rig.call("SnapshotSandbox", sandbox_id=sandbox.id, snapshot=sealed()).snapshot
    rig.run(sandbox.id, "head -c 16M /dev/urandom > /dev/shm/noise")
    busy = rig.call("SnapshotSandbox", sandbox_id=sandbox.id, snapshot=sealed()).snapshot
    assert quiet.stored_bytes < quiet.dirty_bytes < 16 << 20
    assert 16 << 20 < busy.stored_bytes < busy.dirty_bytes < 48 << 20
    with pytest.raises(errors.InvalidArgument, match="only as a sealed snapshot"):
        rig.call("SnapshotSandbox", sandbox_id=sandbox.id, snapshot=sealed(org_id=""))


def test_a_wake_that_fails_leaves_the_sandbox_hibernated(rig):
    sandbox, image = rig.create(), sealed()
    rig.run(sandbox.id, "echo kept > /dev/shm/note")
    assert (
        rig.call("HibernateSandbox", sandbox_id=sandbox.id, snapshot=image).sandbox.hibernated_as
        == image.ref.id
    )
    rig.stack.assert_gone(sandbox.id)
    rig.stack.stop("netd")
    try:
        with pytest.raises(errors.Unavailable, match="netd"):
            rig.create(id=sandbox.id, snapshot=image, wake=True)
    finally:
        rig.stack.start("netd")
    assert rig.get(sandbox.id).state == pb.SANDBOX_STATE_HIBERNATED
    assert rig.create(id=sandbox.id, snapshot=image, wake=True).created_at == sandbox.created_at
    assert rig.run(sandbox.id, "cat /dev/shm/note") == "kept\n"
    rig.call("DestroySandbox", sandbox_id=sandbox.id)
    steps = ("created", "ready", "hibernated", "woken", "wake_failed", "woken", "ready", "destroyed")
    assert rig.story(sandbox.id) == [f"sandbox.{step}" for step in steps]


def test_a_volume_keeps_its_writes_through_hibernation_expiry_and_detaching(rig):
    states = [sealed(KIND_VOLUME, id="data", version=str(epoch)) for epoch in range(3)]

    def volume(epoch, **options):
        return pb.Volume(id="data", content=states[epoch], mount_path="/data", **options)

    def detach(sandbox, epoch):
        return rig.call(
            "DetachVolume", sandbox_id=sandbox.id, volume_id="data", store_as=states[epoch]
        ).stored

    first, image = (
        rig.create(volumes=[pb.Volume(id="data", size_bytes=32 << 20, mount_path="/data")]),
        sealed(),
    )
    assert first.volumes[0].device == "/dev/vdb"
    rig.run(first.id, "echo one > /data/log")
    with pytest.raises(errors.Conflict, match="has a volume"):
        rig.call("SnapshotSandbox", sandbox_id=first.id, snapshot=sealed())
    rig.call("HibernateSandbox", sandbox_id=first.id, snapshot=image)
    assert detach(first, 0)
    with pytest.raises(errors.Conflict, match="exactly the volumes"):
        rig.create(id=first.id, snapshot=image, wake=True)
    rig.create(id=first.id, snapshot=image, wake=True, volumes=[volume(0)])
    rig.run(first.id, "echo two >> /data/log")
    rig.call("SetLifetime", sandbox_id=first.id, lifetime=pb.Lifetime(ttl_ms=1))
    rig.event("sandbox.destroyed", first.id)
    rig.call("ForgetSandboxes", sandbox_ids=[first.id])
    assert [(parked.volume_id, parked.sandbox_id) for parked in rig.inventory().parked_volumes] == [
        ("data", first.id)
    ]
    assert [detach(first, 1), detach(first, 1)] == [True, True]

    second = rig.create()
    rig.call("AttachVolume", sandbox_id=second.id, volume=volume(1))
    rig.run(second.id, "echo three >> /data/log; (cd /data; exec sleep 300) & echo $! > /tmp/user")
    with pytest.raises(errors.Conflict, match="in use"):
        detach(second, 2)
    rig.run(second.id, "kill -9 $(cat /tmp/user)")
    assert detach(second, 2)
    assert rig.run(second.id, "ls /data") == ""
    rig.call("AttachVolume", sandbox_id=second.id, volume=volume(2, read_only=True))
    assert (
        rig.run(second.id, "cat /data/log; touch /data/x 2>/dev/null || echo no") == "one\ntwo\nthree\nno\n"
    )
