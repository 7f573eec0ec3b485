"""Making and reading bundles in tests."""

import mmap
import os
import random
from contextlib import contextmanager

import grpc
import pytest

from stockade_protos.snapshot.v1 import store_pb2 as pb
from stockade_services.ids import new_id

PAGE, MIB = 4096, 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def plain(kind=pb.KIND_BAKE):
    return pb.Access(ref=pb.Ref(kind=kind, id=new_id("g"), version="one"))


def sealed(kind=pb.KIND_SNAPSHOT, org="org_a"):
    return pb.Access(ref=pb.Ref(kind=kind, org_id=org, id=new_id("snap")), key=os.urandom(32))


def sparse_file(path, size, parts):
    with path.open("wb") as file:
        file.truncate(size)
        for offset, data in parts.items():
            file.seek(offset)
            file.write(data)
    return path


def save(daemon, access, content, directory, base=None):
    """Store `content` as the file "memory"."""
    path = directory / new_id("file")
    path.write_bytes(content)
    source = pb.Source(name="memory", path=str(path), base_file="memory" if base else "")
    return daemon.stub.Save(pb.SaveRequest(bundle=access, files=[source], base=base)).bundle


def open_memory(daemon, access, holder="holder", **options):
    return daemon.stub.Open(pb.OpenRequest(bundle=access, holder=holder, **options)).paths["memory"]


def download(daemon, access, name="memory"):
    return b"".join(part.data for part in daemon.stub.Download(pb.DownloadRequest(bundle=access, name=name)))


def served(daemon, access):
    return next((s for s in daemon.stub.Status(pb.StatusRequest()).served if s.ref == access.ref), None)


def drop_cache(daemon):
    daemon.stub.DropCache(pb.DropCacheRequest())


def files_of(daemon, access, pattern="*"):
    """All that is on this host's disk of a bundle, in the store's directory or in the cache."""
    return sorted(p for p in daemon.state.rglob(pattern) if access.ref.id in str(p) and p.is_file())


@contextmanager
def mapped(path):
    """As QEMU maps a guest's memory."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE) as memory:
        yield memory


@contextmanager
def refused(status, words):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == status, caught.value.details()
    assert words in caught.value.details()
