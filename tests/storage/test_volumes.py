import json
import os
import signal
import time

import grpc
import pytest

from stockade import Conflict, InvalidRequest, NotFound, StockadeError, Unavailable
from stockade_protos.gateway.v1 import (
    deletion_pb2,
    deletion_pb2_grpc,
    encryption_pb2,
    encryption_pb2_grpc,
    volume_pb2,
    volume_pb2_grpc,
)
from tests.harness import leaks
from tests.harness.markers import files_holding
from tests.harness.programs import eventually

DATA = {"name": "data", "mount_path": "/data"}
READ_ONLY = DATA | {"read_only": True}


def test_a_volume_carries_files_between_sandboxes_sealed_and_is_deleted_with_a_receipt(site, tenant_of):
    tenant, began, secret = tenant_of(site), time.time(), os.urandom(32).hex()
    volumes = tenant.client.volumes
    volume = volumes.create("data", 32)
    first = tenant.sandbox(volumes=[DATA])
    assert first.info.volumes == [DATA | {"read_only": False}]
    first.files.write("/data/first", secret)
    first.delete()

    second = tenant.sandbox()
    attached = volumes.attach("data", second.id, mount_path="/mnt/it's here")
    assert attached.attachments[0].device == "/dev/vdb"
    assert second.files.read_text("/mnt/it's here/first") == secret
    second.files.write("/mnt/it's here/second", "2")
    detached = volumes.detach("data", second.id)

    assert (detached.attachments, detached.epoch, second.refresh().volumes) == ([], 2, [])
    assert 0 < detached.stored_bytes < 1 << 20
    eventually(lambda: not tenant.client.deletions.list(status="pending"), "the first state to go")
    assert {key.split("/")[-2] for key in site.versions(volume.id)} == {"2"}
    assert not any(secret.encode() in data for data in site.objects(volume.id).values())
    assert files_holding(secret.encode(), site.stack.home.path, changed_since=began - 1) == []
    volumes.attach("data", second.id, mount_path="/data", read_only=True)
    assert second.exec("cat /data/first /data/second").stdout == secret + "2"
    volumes.detach("data", second.id)

    receipt = tenant.client.deletions.wait(volumes.delete("data"))
    assert [a.type for a in receipt.artifacts] == ["host_copies", "data_key", "cached_chunks", "objects"]
    assert site.versions(volume.id) == [] and site.cached(volume.id) == []
    assert site.wrapped("data_keys", org_id=tenant.id) == [] and volumes.list() == []


def test_a_volume_has_one_writer_or_many_readers(embedded, tenant_of):
    tenant = tenant_of(embedded)
    volumes = tenant.client.volumes
    volumes.create("data", 16)
    writer, other = tenant.sandbox(volumes=[DATA]), tenant.sandbox()
    writer.files.write("/data/note", "written")
    for refused in (
        lambda: volumes.attach("data", other.id),
        lambda: volumes.attach("data", other.id, read_only=True),
        lambda: tenant.sandbox(volumes=[DATA]),
        lambda: volumes.delete("data"),
    ):
        with pytest.raises(Conflict, match=writer.id):
            refused()
    busy = writer.start("cd /data && exec sleep 600")
    with pytest.raises(Conflict, match="in use"):
        volumes.detach("data", writer.id)
    assert volumes.get("data").attachments[0].state == "attached"
    busy.kill()
    volumes.detach("data", writer.id)

    for reader in (writer, other):
        volumes.attach(sandbox_id=reader.id, **READ_ONLY)
        assert reader.files.read_text("/data/note") == "written"
    assert "Read-only" in other.exec("touch /data/more").stderr
    with pytest.raises(Conflict, match="for reading"):
        tenant.sandbox(volumes=[DATA])


@pytest.mark.soak
def test_writes_survive_hibernation_and_a_killed_vmm(embedded, tenant_of):
    tenant = tenant_of(embedded)
    volumes = tenant.client.volumes
    volumes.create("data", 16)
    sandbox = tenant.sandbox(volumes=[DATA])
    sandbox.files.write("/data/before", "1")
    sandbox.hibernate()
    assert volumes.get("data").attachments[0].state == "hibernated"
    with pytest.raises(Conflict, match=sandbox.id):
        tenant.sandbox(volumes=[DATA])

    sandbox.exec("echo 2 > /data/after && sync").check()
    for pid in leaks.vmm_pids(sandbox.id):
        os.kill(pid, signal.SIGKILL)

    eventually(lambda: not volumes.get("data").attachments, "the volume to be stored")
    assert tenant.sandbox(volumes=[READ_ONLY]).exec("cat /data/before /data/after").stdout == "12\n"


def test_a_detach_that_cannot_store_loses_nothing_and_finishes_by_itself(embedded, tenant_of):
    tenant = tenant_of(embedded)
    volumes = tenant.client.volumes
    volumes.create("data", 16)
    sandbox = tenant.sandbox(volumes=[DATA])
    sandbox.files.write("/data/note", "kept")

    with embedded.stack.without("snapshotd"):
        with pytest.raises(Unavailable):
            volumes.detach("data", sandbox.id)
        assert volumes.get("data").attachments[0].state == "detaching"

    eventually(lambda: not volumes.get("data").attachments, "the volume to be stored")
    volumes.attach(sandbox_id=sandbox.id, **DATA)
    assert sandbox.files.read_text("/data/note") == "kept"


def test_a_fenced_writer_can_never_store(embedded, tenant_of):
    tenant = tenant_of(embedded)
    volumes = tenant.client.volumes
    volumes.create("data", 16)
    fenced = tenant.sandbox(volumes=[DATA])
    fenced.exec("echo stale > /data/who && sync").check()
    volumes.detach("data", fenced.id, force=True)

    successor = tenant.sandbox(volumes=[DATA])
    successor.exec("echo current >> /data/who").check()
    volumes.detach("data", successor.id)
    fenced.delete()

    volumes.attach(sandbox_id=successor.id, **READ_ONLY)
    assert successor.files.read_text("/data/who") == "current\n"
    embedded.stack.wait_for_event("volume.fenced", tenant.key)
    volumes.detach("data", successor.id)
    tenant.client.deletions.wait(volumes.delete("data"))


def test_a_create_that_fails_keeps_no_volume(embedded, tenant_of):
    tenant = tenant_of(embedded)
    tenant.client.volumes.create("data", 16)
    for second in ({"name": "unknown"}, DATA):
        with pytest.raises((NotFound, Conflict)):
            tenant.sandbox(volumes=[DATA, second])
        assert tenant.client.volumes.get("data").attachments == []


def test_another_orgs_volume_does_not_exist(embedded, tenant_of):
    owner, stranger = tenant_of(embedded), tenant_of(embedded)
    volume, sandbox = owner.client.volumes.create("data", 16), stranger.sandbox()
    for name in (volume.name, volume.id):
        for call in (stranger.client.volumes.get, stranger.client.volumes.delete):
            with pytest.raises(NotFound):
                call(name)
        with pytest.raises(NotFound):
            stranger.client.volumes.attach(name, sandbox.id)
    for call in (owner.client.volumes.attach, owner.client.volumes.detach):
        with pytest.raises(NotFound):
            call("data", sandbox.id)
    assert stranger.client.volumes.create("data", 16).id != volume.id


def test_bad_requests_name_their_fault(embedded, tenant_of):
    volumes = tenant_of(embedded).client.volumes
    volumes.create("data", 16)
    for words, call in {
        "name": lambda: volumes.create("../etc"),
        "only ids": lambda: volumes.create("vol_mine"),
        "size_mb": lambda: volumes.create("tiny", 0),
        "at most 65536": lambda: volumes.create("huge", 10**30),
        "absolute path": lambda: volumes.attach("data", "sbx", mount_path="data"),
        "not in /proc": lambda: volumes.attach("data", "sbx", mount_path="//mnt/../proc/x"),
    }.items():
        with pytest.raises(InvalidRequest, match=words):
            call()
    with pytest.raises(StockadeError, match="already"):
        volumes.create("data")


def test_the_command_makes_lists_and_deletes_volumes(embedded, tenant_of):
    env = {"STOCKADE_API_KEY": tenant_of(embedded).key}
    made = json.loads(
        embedded.stack.cli("volume", "create", "data", "--size-mb", 16, "--json", env=env).stdout
    )
    assert made["id"] in embedded.stack.cli("volume", "ls", env=env).stdout
    assert "complete" in embedded.stack.cli("volume", "rm", "data", "--wait", env=env).stdout


def test_the_grpc_face_serves_volumes_receipts_and_keys(embedded, tenant_of):
    tenant = tenant_of(embedded)
    address = json.loads((embedded.stack.home.path / "endpoints.json").read_text())["grpc"]
    auth = {"metadata": [("authorization", f"Bearer {tenant.key}")], "timeout": 120}
    with grpc.insecure_channel(address) as channel:
        volumes = volume_pb2_grpc.VolumeServiceStub(channel)
        made = volumes.CreateVolume(volume_pb2.CreateVolumeRequest(name="data", size_mb=16), **auth).volume
        assert list(volumes.ListVolumes(volume_pb2.ListVolumesRequest(), **auth).volumes) == [made]
        pair = {"name": "data", "sandbox_id": tenant.sandbox().id}
        assert volumes.AttachVolume(volume_pb2.AttachVolumeRequest(**pair), **auth).volume.attachments
        assert volumes.DetachVolume(volume_pb2.DetachVolumeRequest(**pair), **auth).volume.stored_bytes

        keys = encryption_pb2_grpc.EncryptionServiceStub(channel)
        rotated = keys.RotateOrgKey(encryption_pb2.RotateOrgKeyRequest(), **auth).encryption
        assert (rotated.org_key_version, rotated.data_keys) == (2, 1)

        deletion_id = volumes.DeleteVolume(volume_pb2.DeleteVolumeRequest(name="data"), **auth).deletion_id
        receipts = deletion_pb2_grpc.DeletionServiceStub(channel)
        (listed,) = receipts.ListDeletions(deletion_pb2.ListDeletionsRequest(resource_id=made.id), **auth)
        assert listed.receipt.id == deletion_id
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            receipts.GetDeletion(deletion_pb2.GetDeletionRequest(id=deletion_id), timeout=60)
