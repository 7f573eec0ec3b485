"""Guest memory rests sealed, comes back lazily, and never comes back wrong."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stockade import DiskFull, StockadeError, Unavailable
from stockade_protos.snapshot.v1 import store_pb2
from stockade_snapshotd.cipher import BundleCipher
from tests.harness.markers import files_holding, holds
from tests.harness.programs import eventually
from tests.storage.guests import ask, hold

MIB = 1 << 20


def test_a_marker_in_guest_memory_rests_neither_in_the_bucket_nor_under_the_home(cloud, tenant_of):
    site, tenant = cloud, tenant_of(cloud)
    began = time.time()
    sandbox = tenant.sandbox()
    hold(sandbox, 0)
    marker = bytes.fromhex(ask(sandbox, "marker"))

    def places():
        home = site.stack.home
        found = [key for key, data in site.objects(tenant.id).items() if holds(marker, data)]
        return found + files_holding(marker, home.path, home.run, changed_since=began - 1)

    snapshot = sandbox.snapshot()
    assert places() == []
    sandbox.hibernate()
    assert places() == []

    request = store_pb2.DownloadRequest(bundle=site.access(tenant.id, snapshot.id), name="memory")
    halves = marker[:24], marker[24:]  # It may lie across two pages.
    assert any(half in part.data for part in site.store.Download(request) for half in halves)
    assert ask(sandbox, "marker") == marker.hex()


@pytest.mark.parametrize("mib", [64, pytest.param(256, marks=pytest.mark.soak)])
def test_a_guest_answers_before_half_its_image_has_come_and_outlives_snapshotd(cloud, tenant_of, mib):
    tenant = tenant_of(cloud)
    parent = tenant.sandbox()
    checksum = hold(parent, mib)
    snapshot = parent.snapshot()
    assert snapshot.size_bytes > mib * MIB
    cloud.drop_cache()
    assert cloud.cached(snapshot.id) == []
    before = cloud.relay.fetched

    child = tenant.sandbox(from_snapshot=snapshot.id)
    assert child.exec("echo here").stdout == "here\n"

    fetched = cloud.relay.fetched - before
    print(f"{fetched / MIB:.1f} of {snapshot.size_bytes / MIB:.1f} MiB had been fetched at the first answer")
    assert 0 < fetched < mib * MIB / 2
    with cloud.stack.without("snapshotd", kill=True):
        assert ask(child, "checksum") == checksum
        assert cloud.relay.fetched - before > mib * MIB


def test_a_damaged_snapshot_is_an_error_and_never_wrong_memory(site, tenant_of):
    tenant = tenant_of(site)
    parent = tenant.sandbox()
    checksum = hold(parent, 2)
    snapshot = parent.snapshot()
    (key, intact), *_ = ((k, data) for k, data in site.objects(snapshot.id).items() if k.endswith(".pack-0"))
    first, second = two_chunks_alike(site, tenant, snapshot)
    swapped = bytearray(intact)
    swapped[first], swapped[second] = intact[second], intact[first]
    damages = {
        "failed authentication": [intact[:5000] + bytes([intact[5000] ^ 1]) + intact[5001:], bytes(swapped)],
        "is missing": [None],
    }

    for words, contents in damages.items():
        for content in contents:
            site.put(key, content) if content else site.remove(key)
            site.drop_cache()
            with pytest.raises(StockadeError, match=f"{snapshot.id} is corrupt.*{words}") as caught:
                tenant.sandbox(from_snapshot=snapshot.id)
            assert caught.value.code == "corrupt"

    assert [sandbox.id for sandbox in tenant.client.sandboxes.list()] == [parent.id]
    site.put(key, intact)
    assert ask(tenant.sandbox(from_snapshot=snapshot.id), "checksum") == checksum


def two_chunks_alike(site, tenant, snapshot):
    """Chunks of random bytes all have one length, so two of them can change places exactly."""
    (stored,) = site.objects(f"{snapshot.id}/_/manifest").values()
    _, manifest = BundleCipher.open_manifest(site.access(tenant.id, snapshot.id), stored)
    chunks = sorted((chunk for chunk in manifest.chunks if chunk.pack == 0), key=lambda chunk: -chunk.length)
    assert chunks[0].length == chunks[1].length
    return [slice(chunk.offset, chunk.offset + chunk.length) for chunk in chunks[:2]]


def test_damage_met_while_paging_in_stops_the_guest_and_says_why(cloud, tenant_of):
    tenant = tenant_of(cloud)
    parent = tenant.sandbox()
    hold(parent, 24)
    snapshot = parent.snapshot()
    cloud.drop_cache()
    child = tenant.sandbox(from_snapshot=snapshot.id)
    for key, data in cloud.objects(f"{snapshot.id}/").items():
        if ".pack-" in key:
            damaged = bytearray(data)
            damaged[::100_000] = bytes(byte ^ 1 for byte in damaged[::100_000])
            cloud.put(key, bytes(damaged))

    with pytest.raises(StockadeError):
        ask(child, "checksum")

    ended = cloud.stack.wait_for_event("sandbox.destroyed", tenant.key, resource=child.id)
    assert ended["outcome"]["reason"] == "crashed"
    assert ended["details"]["cause"] == "memory_unreadable"


def test_a_disabled_kms_key_stops_restores_until_it_is_enabled(cloud, kms, tenant_of):
    tenant, key = tenant_of(cloud), kms.new_key()
    parent = tenant.sandbox()
    checksum = hold(parent, 0)
    snapshot = parent.snapshot()
    assert tenant.client.encryption.use_kms_key(key).customer_managed
    kms.client.disable_key(KeyId=key)

    for needs_the_key in (
        lambda: tenant.sandbox(from_snapshot=snapshot.id),
        parent.snapshot,
        parent.hibernate,
    ):
        with pytest.raises(StockadeError, match=f"{key} is disabled") as caught:
            needs_the_key()
        assert caught.value.code == "key_refused"

    assert ask(parent, "checksum") == checksum
    kms.client.enable_key(KeyId=key)
    assert ask(tenant.sandbox(from_snapshot=snapshot.id), "checksum") == checksum


def test_an_s3_outage_fails_snapshot_and_hibernate_and_only_delays_paging(cloud, tenant_of):
    tenant = tenant_of(cloud)
    parent = tenant.sandbox()
    checksum = hold(parent, 16)
    snapshot = parent.snapshot()
    cloud.drop_cache()
    child = tenant.sandbox(from_snapshot=snapshot.id)

    with ThreadPoolExecutor() as pool:
        cloud.s3.stop()
        try:
            paged_in = pool.submit(ask, child, "checksum")
            for store in (parent.snapshot, parent.hibernate):
                with pytest.raises(Unavailable, match="object store"):
                    store()
                assert parent.refresh().status == "running"
                assert ask(parent, "checksum") == checksum
            assert not paged_in.done()
        finally:
            cloud.s3.start()
        assert paged_in.result() == checksum
    assert [kept.id for kept in tenant.client.snapshots.list()] == [snapshot.id]


def test_a_full_disk_fails_snapshot_and_hibernate_and_leaves_nothing(embedded, tenant_of):
    tenant = tenant_of(embedded)
    sandbox = tenant.sandbox()
    checksum = hold(sandbox, 2)
    small = embedded.directory / tenant.id
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "stockade-test", small], check=True)
    try:
        for store in (sandbox.snapshot, sandbox.hibernate):
            with pytest.raises(DiskFull, match="is full"):
                store()
            assert sandbox.refresh().status == "running"
            assert ask(sandbox, "checksum") == checksum
        eventually(lambda: not tenant.client.deletions.list(status="pending"), "the clean-up")
        assert embedded.objects(tenant.id) == {} and embedded.cached(tenant.id) == []
        assert embedded.wrapped("data_keys", org_id=tenant.id) == []
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
    assert sandbox.hibernate().status == "hibernated"


@pytest.mark.parametrize("cycles", [4, pytest.param(20, marks=pytest.mark.soak)])
def test_hibernating_again_and_again_keeps_one_image(embedded, tenant_of, cycles):
    tenant = tenant_of(embedded)
    sandbox = tenant.sandbox()
    checksum = hold(sandbox, 2)
    sizes = []
    for _ in range(cycles):
        assert ask(sandbox, "checksum") == checksum
        sandbox.hibernate()
        # The image that it woke from is deleted by the sweeper, a moment later.
        eventually(
            lambda: len(tenant.client.deletions.list(status="complete")) == len(sizes), "the last image to go"
        )
        objects = embedded.objects(tenant.id)
        assert sum(key.endswith("manifest") for key in objects) == 1
        sizes.append(sum(map(len, objects.values())))
    assert sizes[-1] < 2 * sizes[0], sizes

    tenant.client.deletions.wait(sandbox.delete())
    assert embedded.objects(tenant.id) == {} and embedded.cached(tenant.id) == []
