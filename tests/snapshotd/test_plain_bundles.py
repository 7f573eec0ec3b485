import os
from pathlib import Path

import pytest

from stockade_protos.snapshot.v1 import store_pb2 as pb
from tests.snapshotd.bundles import (
    MIB,
    download,
    files_of,
    noise,
    open_memory,
    plain,
    refused,
    save,
    sealed,
    sparse_file,
)


def test_a_generation_comes_back_whole_sparse_and_with_its_metadata(snapshotd, tmp_path):
    source = sparse_file(tmp_path / "rootfs", 40 * MIB + 5, {7: noise(MIB), 40 * MIB: b"end"})
    access = plain(pb.KIND_GENERATION)
    files = [pb.Source(name="rootfs", path=str(source))]
    snapshotd.stub.Save(pb.SaveRequest(bundle=access, files=files, metadata=b"manifest"))

    opened = snapshotd.stub.Open(pb.OpenRequest(bundle=access))

    copy = Path(opened.paths["rootfs"])
    assert copy.read_bytes() == source.read_bytes()
    assert copy.stat().st_blocks * 512 < 2 * MIB
    assert opened.bundle.metadata == b"manifest"
    assert snapshotd.stub.Stat(pb.StatRequest(bundle=access)).bundle == opened.bundle


def test_a_directory_store_copies_nothing(on_directory, tmp_path):
    source = sparse_file(tmp_path / "rootfs", MIB, {0: b"root"})
    access = plain()
    on_directory.stub.Save(pb.SaveRequest(bundle=access, files=[pb.Source(name="memory", path=str(source))]))
    assert os.path.samefile(open_memory(on_directory, access), source)


@pytest.mark.parametrize("name", [plain, sealed])
def test_saving_again_changes_nothing(snapshotd, tmp_path, name):
    access = name()
    assert save(snapshotd, access, b"first", tmp_path) == save(snapshotd, access, b"second", tmp_path)
    assert download(snapshotd, access) == b"first"


@pytest.mark.parametrize("name", [plain, sealed])
def test_an_upload_is_stored_only_if_it_is_complete(snapshotd, name):
    access, content = name(), noise(MIB + 1) + bytes(MIB)
    parts = [
        pb.UploadRequest(bundle=access, name="empty"),
        pb.UploadRequest(name="memory", data=content[: MIB + 9]),
        pb.UploadRequest(name="memory", data=content[MIB + 9 :], last=True),
    ]
    with refused("INVALID_ARGUMENT", "before its last message"):
        snapshotd.stub.Upload(iter(parts[:2]))
    with refused("NOT_FOUND", access.ref.id):
        snapshotd.stub.Stat(pb.StatRequest(bundle=access))

    snapshotd.stub.Upload(iter(parts))
    assert download(snapshotd, access) == content
    assert download(snapshotd, access, "empty") == b""


def test_a_shredded_generation_can_be_stored_again(snapshotd, tmp_path):
    access = plain()
    save(snapshotd, access, b"first", tmp_path)
    open_memory(snapshotd, access)

    every_version = pb.Ref(kind=access.ref.kind, id=access.ref.id)
    assert snapshotd.stub.Shred(pb.ShredRequest(ref=every_version)).objects_removed == 2

    assert files_of(snapshotd, access) == []
    save(snapshotd, access, b"second", tmp_path)
    assert download(snapshotd, access) == b"second"


def test_a_damaged_generation_in_s3_is_refused(on_s3, s3, tmp_path):
    access = plain()
    save(on_s3, access, noise(MIB), tmp_path)
    where = {"Bucket": on_s3.bucket, "Key": f"objects/_platform/bake/{access.ref.id}/one/file.memory.0"}
    damaged = bytearray(s3.client().get_object(**where)["Body"].read())
    damaged[5000] ^= 1
    s3.client().put_object(**where, Body=bytes(damaged))

    with refused("DATA_LOSS", "missing or damaged"):
        open_memory(on_s3, access)
    assert files_of(on_s3, access) == []


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (pb.Access(ref=pb.Ref(kind=pb.KIND_BLOB, id="../up")), "not a valid bundle id"),
        (pb.Access(ref=pb.Ref(id="x")), "no kind"),
        (pb.Access(ref=pb.Ref(kind=pb.KIND_SNAPSHOT, org_id="org_a", id="x")), "needs a 32-byte key"),
        (pb.Access(ref=pb.Ref(kind=pb.KIND_SNAPSHOT, id="x"), key=bytes(32)), "would not be sealed"),
    ],
)
def test_a_bad_name_or_key_is_refused(on_directory, tmp_path, access, words):
    with refused("INVALID_ARGUMENT", words):
        save(on_directory, access, b"x", tmp_path)


@pytest.mark.parametrize("ref", [pb.Ref(), pb.Ref(kind=pb.KIND_SNAPSHOT, org_id="org_a")])
def test_an_empty_name_shreds_nothing(on_directory, ref):
    with refused("INVALID_ARGUMENT", ""):
        on_directory.stub.Shred(pb.ShredRequest(ref=ref))
