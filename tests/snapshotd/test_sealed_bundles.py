import errno
import mmap
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stockade_hostd.vmm.pages import maps_a_dead_server
from stockade_protos.snapshot.v1 import store_pb2 as pb
from tests.harness import leaks
from tests.harness.programs import eventually
from tests.snapshotd.bundles import (
    MIB,
    PAGE,
    download,
    drop_cache,
    files_of,
    mapped,
    noise,
    open_memory,
    plain,
    refused,
    save,
    sealed,
    served,
    sparse_file,
)


def release(daemon, holder):
    return daemon.stub.Release(pb.ReleaseRequest(holder=holder)).fault


def test_only_pages_that_differ_and_are_not_zero_are_stored(snapshotd, tmp_path):
    bake, snapshot = plain(), sealed()
    baked = noise(4 * MIB) + bytes(4 * MIB)
    save(snapshotd, bake, baked, tmp_path)
    memory = bytearray(baked)
    memory[PAGE : 2 * PAGE] = noise(PAGE, 1)
    memory[MIB : 2 * MIB] = bytes(MIB)
    memory[6 * MIB + 1] = 1

    stored = save(snapshotd, snapshot, memory, tmp_path, base=bake)

    assert PAGE < stored.stored_bytes < 2 * PAGE
    drop_cache(snapshotd)
    with mapped(open_memory(snapshotd, snapshot)) as restored:
        assert restored[:] == memory


@pytest.mark.parametrize("bake", [plain, lambda: sealed(pb.KIND_BAKE)], ids=["official", "private"])
def test_a_snapshot_of_a_restored_guest_outlives_its_parent(snapshotd, tmp_path, bake):
    bake = bake()
    memory = bytearray(noise(MIB) + bytes(MIB))
    save(snapshotd, bake, memory, tmp_path)
    restored_from, parent = open_memory(snapshotd, bake), None
    for generation in range(1, 4):
        changes = {generation * PAGE: bytes(PAGE), MIB + generation * PAGE: noise(2 * PAGE, generation)}
        for offset, data in changes.items():
            memory[offset : offset + len(data)] = data
        dirty = sparse_file(tmp_path / f"dirty{generation}", len(memory), changes)
        if parent:
            snapshotd.stub.Shred(pb.ShredRequest(ref=parent.ref))
        source = pb.Source(name="memory", path=str(dirty), base_file="memory", restored_from=restored_from)
        parent = sealed()
        stored = snapshotd.stub.Save(pb.SaveRequest(bundle=parent, files=[source], base=bake)).bundle
        assert stored.base == bake.ref
        assert stored.stored_bytes < (generation + 2) * PAGE
        restored_from = open_memory(snapshotd, parent, base_key=bake.key)
    assert Path(restored_from).read_bytes() == memory


def test_a_disk_is_copied_out_sparse_and_private(snapshotd, tmp_path):
    source = sparse_file(tmp_path / "disk", 1 << 30, {5: b"start", 900 * MIB: noise(MIB)})
    volume, copy = sealed(pb.KIND_VOLUME), tmp_path / "copy"
    snapshotd.stub.Save(pb.SaveRequest(bundle=volume, files=[pb.Source(name="disk", path=str(source))]))

    opened = snapshotd.stub.Open(pb.OpenRequest(bundle=volume, copy_to={"disk": str(copy)}))

    assert not opened.paths and served(snapshotd, volume) is None
    status = copy.stat()
    assert (status.st_size, status.st_mode & 0o777) == (1 << 30, 0o600)
    assert status.st_blocks * 512 < 2 * MIB
    with copy.open("rb") as file:
        assert os.pread(file.fileno(), 5, 5) == b"start"
        assert os.pread(file.fileno(), MIB, 900 * MIB) == noise(MIB)


def test_pages_are_fetched_when_read_and_once_however_many_read_them(snapshotd, tmp_path):
    snapshot, memory = sealed(), noise(32 * MIB)
    save(snapshotd, snapshot, memory, tmp_path)
    drop_cache(snapshotd)
    path = open_memory(snapshotd, snapshot)
    with mapped(path) as restored:
        assert restored[20 * MIB] == memory[20 * MIB]
    assert 0 < served(snapshotd, snapshot).fetched_bytes < 16 * MIB

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: Path(path).read_bytes() == memory, range(4)))

    status = served(snapshotd, snapshot)
    assert status.fetched_bytes < status.stored_bytes * 1.1
    assert status.fetch_requests < 128 * 0.8, "128 chunks should have been merged into fewer requests"


def test_the_next_restore_fetches_the_recorded_working_set_unasked(on_directory, tmp_path):
    snapshot = sealed()
    save(on_directory, snapshot, noise(32 * MIB), tmp_path)
    with open(open_memory(on_directory, snapshot, "first"), "rb") as file:
        os.pread(file.fileno(), PAGE, 17 * MIB)
    release(on_directory, "first")
    eventually(lambda: files_of(on_directory, snapshot, "*.working-set"), "the working set")
    eventually(lambda: drop_cache(on_directory) or not served(on_directory, snapshot), "the bundle to close")

    open_memory(on_directory, snapshot, "second")

    cached = eventually(lambda: [p for p in files_of(on_directory, snapshot) if "/cache/" in str(p)])
    assert [path.suffix for path in cached] == [f".{17 * 4}"]


def test_only_the_holders_user_can_read_the_memory_and_nobody_can_change_it(on_directory, tmp_path):
    snapshot = sealed()
    save(on_directory, snapshot, b"private", tmp_path)
    path = open_memory(on_directory, snapshot, reader_uid=60001)

    def read_as(user):
        return subprocess.run(["cat", path], user=user, capture_output=True).stdout

    assert read_as(60001) == b"private"
    assert read_as(60002) == b""
    with open(path, "r+b", buffering=0) as file, pytest.raises(OSError, match="Read-only"):
        file.write(b"changed")
    with open(path, "r+b") as file, pytest.raises(OSError, match="No such device"):
        mmap.mmap(file.fileno(), 0, flags=mmap.MAP_SHARED)
    assert read_as(60001) == b"private"


def flip_a_byte(packs):
    data = bytearray(packs[0].read_bytes())
    data[1000] ^= 1
    packs[0].write_bytes(data)


def swap_two_chunks(packs):
    data = packs[0].read_bytes()
    size = len(data) // round(len(data) / (256 << 10))
    packs[0].write_bytes(data[size : 2 * size] + data[:size] + data[2 * size :])


DAMAGE = {
    "flipped": (flip_a_byte, "chunk 0 failed authentication"),
    "swapped": (swap_two_chunks, "chunk 0 failed authentication"),
    "missing": (lambda packs: packs[0].unlink(), "is missing or cut short"),
    "short": (lambda packs: os.truncate(packs[0], 5), "is missing or cut short"),
    "manifest": (
        lambda packs: os.truncate(packs[0].with_name("manifest"), 70),
        "manifest failed authentication",
    ),
}


@pytest.mark.parametrize(("damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_damage_to_a_small_snapshot_is_an_error_before_any_guest_runs(on_directory, tmp_path, damage, words):
    snapshot = sealed()
    save(on_directory, snapshot, noise(MIB), tmp_path)
    damage(files_of(on_directory, snapshot, "*.pack-*"))
    drop_cache(on_directory)
    with refused("DATA_LOSS", words):
        open_memory(on_directory, snapshot)


@pytest.mark.parametrize("damage", [flip_a_byte, swap_two_chunks, lambda packs: packs[0].unlink()])
def test_damage_found_while_paging_fails_the_read_and_is_reported(on_directory, tmp_path, damage):
    snapshot, memory = sealed(), noise(12 * MIB)
    save(on_directory, snapshot, memory, tmp_path)
    drop_cache(on_directory)
    path = open_memory(on_directory, snapshot, "reader")
    damage(files_of(on_directory, snapshot, "*.pack-*"))

    with open(path, "rb") as file:
        assert os.pread(file.fileno(), PAGE, 11 * MIB) == memory[11 * MIB :][:PAGE]
        with pytest.raises(OSError) as caught:
            os.pread(file.fileno(), PAGE, 0)

    assert caught.value.errno == errno.EIO
    assert f"{snapshot.ref.id} is corrupt" in release(on_directory, "reader")


def test_objects_open_only_with_their_key_and_in_their_place(on_directory, tmp_path):
    snapshot, other = sealed(), sealed(org="org_b")
    save(on_directory, snapshot, b"first", tmp_path)
    save(on_directory, other, b"second", tmp_path)
    with refused("DATA_LOSS", "failed authentication"):
        open_memory(on_directory, pb.Access(ref=snapshot.ref, key=other.key))

    (target,) = files_of(on_directory, other, "manifest")
    for path in files_of(on_directory, snapshot, "manifest")[0].parent.iterdir():
        target.with_name(path.name).write_bytes(path.read_bytes())
    with refused("DATA_LOSS", "failed authentication"):
        open_memory(on_directory, pb.Access(ref=other.ref, key=snapshot.key))


def test_a_torn_chunk_in_the_cache_is_fetched_again(on_directory, tmp_path):
    snapshot, memory = sealed(), noise(MIB)
    save(on_directory, snapshot, memory, tmp_path)
    cached = [path for path in files_of(on_directory, snapshot) if "/cache/" in str(path)]
    assert len(cached) == 4
    os.truncate(cached[0], 0)
    os.truncate(cached[1], 1000)
    assert Path(open_memory(on_directory, snapshot)).read_bytes() == memory


def test_a_reader_outlives_the_shredding_of_its_snapshot(snapshotd, tmp_path):
    snapshot, memory = sealed(), noise(12 * MIB)
    save(snapshotd, snapshot, memory, tmp_path)
    drop_cache(snapshotd)
    with mapped(open_memory(snapshotd, snapshot, "fork")) as restored:
        assert snapshotd.stub.Shred(pb.ShredRequest(ref=snapshot.ref)).objects_removed == 3
        assert restored[:] == memory
        assert files_of(snapshotd, snapshot) == []
    release(snapshotd, "fork")
    eventually(lambda: not served(snapshotd, snapshot), "its key to leave memory")
    with refused("NOT_FOUND", "has been deleted"):
        save(snapshotd, snapshot, b"late", tmp_path)


def test_shredding_an_org_takes_old_versions_and_spares_other_orgs(on_s3, s3, tmp_path):
    gone, kept = sealed(org="org_gone"), sealed(org="org_gone2")
    save(on_s3, gone, b"gone", tmp_path)
    save(on_s3, kept, b"kept", tmp_path)
    client, manifest = s3.client(), f"objects/org_gone/snapshot/{gone.ref.id}/_/manifest"
    client.put_object(Bucket=on_s3.bucket, Key=manifest, Body=b"a newer version")
    client.delete_object(Bucket=on_s3.bucket, Key=manifest)

    assert on_s3.stub.Shred(pb.ShredRequest(ref=pb.Ref(org_id="org_gone"))).objects_removed == 4

    listed = client.list_object_versions(Bucket=on_s3.bucket, Prefix="objects/org_gone/")
    assert "Versions" not in listed and "DeleteMarkers" not in listed
    assert files_of(on_s3, gone) == []
    assert download(on_s3, kept) == b"kept"


def test_pages_keep_coming_while_snapshotd_is_dead_and_teardown_leaves_nothing(run_snapshotd, tmp_path):
    with run_snapshotd() as daemon:
        snapshot, memory = sealed(), noise(12 * MIB)
        save(daemon, snapshot, memory, tmp_path)
        drop_cache(daemon)
        path = open_memory(daemon, snapshot, "guest")
        daemon.kill()
        assert Path(path).read_bytes() == memory
        daemon.start()
        assert list(served(daemon, snapshot).holders) == ["guest"]

        daemon.process.terminate()
        daemon.process.wait(60)
        assert Path(path).read_bytes() == memory
        daemon.teardown()
        assert str(daemon.home.run) not in Path("/proc/mounts").read_text()
        assert not (daemon.home.run / "pages").exists()


def test_a_mapping_shows_that_its_page_server_has_died_and_not_that_snapshotd_has(run_snapshotd, tmp_path):
    with run_snapshotd() as daemon:
        snapshot = sealed()
        save(daemon, snapshot, noise(MIB), tmp_path)
        with open(open_memory(daemon, snapshot, "guest"), "rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        with memory:
            daemon.kill()
            assert not maps_a_dead_server(os.getpid())
            for pid in leaks.install_pids(daemon.home):
                os.kill(pid, signal.SIGKILL)
            eventually(lambda: maps_a_dead_server(os.getpid()), "the mapping to fail")


def test_the_image_of_a_fork_never_reaches_the_bucket(on_s3, s3, tmp_path):
    image, memory = sealed(), noise(MIB)
    (tmp_path / "memory").write_bytes(memory)
    files = [pb.Source(name="memory", path=str(tmp_path / "memory"))]
    on_s3.stub.Save(pb.SaveRequest(bundle=image, files=files, host_only=True))
    path = open_memory(on_s3, image, "child")
    assert files_of(on_s3, image)

    on_s3.stub.Evict(pb.EvictRequest(ref=image.ref))

    assert Path(path).read_bytes() == memory
    assert files_of(on_s3, image) == []
    assert image.ref.id not in str(s3.client().list_object_versions(Bucket=on_s3.bucket))
