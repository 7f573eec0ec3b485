"""The platform's own bundles, which hold no customer data: whole files, hard-linked where possible."""

import secrets
import shutil
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

import zstandard
from google.protobuf.message import DecodeError

from stockade_protos.snapshot.v1.manifest_pb2 import Manifest, StoredFile
from stockade_protos.snapshot.v1.store_pb2 import Ref, Source
from stockade_services.errors import AlreadyExists, Corrupt, NotFound
from stockade_services.files import full_disk_is_an_error, link_or_copy, sync
from stockade_services.objects import DirectoryStore, ObjectStore
from stockade_snapshotd import pages
from stockade_snapshotd.chunk_cache import remove_tree
from stockade_snapshotd.cipher import MANIFEST
from stockade_snapshotd.refs import describe, prefix_of
from stockade_snapshotd.views import PlainView

_MAGIC = b"stockade-plain-1\n"
PART_BYTES = 16 << 20


class PlainBundles:
    """A directory store holds each file as it is. S3 holds it as zstd frames of `PART_BYTES` each."""

    def __init__(self, store: ObjectStore, local: Path) -> None:
        self._store = store
        self._local = local / "v1"
        self._drafts = local / "drafts"
        shutil.rmtree(self._drafts, ignore_errors=True)
        for directory in (self._local, self._drafts):
            directory.mkdir(parents=True, exist_ok=True)
        self._busy: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def save(self, manifest: Manifest, sources: Sequence[Source]) -> None:
        prefix = prefix_of(manifest.ref)
        for source in sources:
            path = Path(source.path)
            file = manifest.files.add(name=source.name, size=path.stat().st_size)
            if isinstance(self._store, DirectoryStore):
                self._store.put_file(_key(prefix, file), path)
                file.stored_bytes = file.size
            else:
                self._upload(prefix, file, path)
        stored = _MAGIC + zstandard.ZstdCompressor(write_checksum=True).compress(manifest.SerializeToString())
        with suppress(AlreadyExists):
            self._store.put(prefix + MANIFEST, stored, overwrite=False)

    def manifest(self, ref: Ref) -> Manifest:
        """From this host's copy if there is one, so that a restore does not wait for the store."""
        prefix = prefix_of(ref)
        try:
            stored = (self._local / prefix / MANIFEST).read_bytes()
        except FileNotFoundError:
            stored = self._store.get(prefix + MANIFEST)
        return _decode(ref, stored)

    def open(self, ref: Ref) -> tuple[Manifest, dict[str, str]]:
        """Bring the files to this host, once."""
        prefix = prefix_of(ref)
        directory = self._local / prefix
        with self._busy[prefix], full_disk_is_an_error(self._local):
            if not (directory / MANIFEST).exists():
                self._fetch(ref, directory)
        manifest = self.manifest(ref)
        return manifest, {file.name: str(directory / f"file.{file.name}") for file in manifest.files}

    def remove(self, scope: str) -> int:
        found = self.count(scope)
        remove_tree(self._local, scope)
        return found

    def count(self, scope: str) -> int:
        return sum(path.is_file() for path in (self._local / scope).rglob("*"))

    def _upload(self, prefix: str, file: StoredFile, path: Path) -> None:
        file.compressed = True
        compressor = _compressor()
        with closing(PlainView(path)) as view:
            whole, filled = [range(pages.page_count(view.size))], view.data_runs()
            for part, run in enumerate(pages.in_pieces(whole, PART_BYTES // pages.PAGE)):
                is_hole = pages.without([run], filled) == [run]
                frame = _zeros(len(run) * pages.PAGE) if is_hole else compressor.compress(view.read(run))
                self._store.put(f"{_key(prefix, file)}.{part}", frame)
                file.stored_bytes += len(frame)

    def _fetch(self, ref: Ref, directory: Path) -> None:
        prefix = prefix_of(ref)
        stored = self._store.get(prefix + MANIFEST)
        draft = self._drafts / secrets.token_hex(8)
        draft.mkdir()
        try:
            for file in _decode(ref, stored).files:
                self._fetch_file(ref, file, draft / f"file.{file.name}")
            (draft / MANIFEST).write_bytes(stored)
            for path in (*draft.iterdir(), draft):
                sync(path)
            directory.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(directory)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _fetch_file(self, ref: Ref, file: StoredFile, target: Path) -> None:
        key = _key(prefix_of(ref), file)
        try:
            if isinstance(self._store, DirectoryStore) and not file.compressed:
                link_or_copy(self._store.path(key), target)
            else:
                self._download(key, file.size, target)
        except (FileNotFoundError, NotFound, zstandard.ZstdError):
            raise Corrupt(
                f"The {describe(ref)} is corrupt: its file {file.name} is missing or damaged."
            ) from None
        if target.stat().st_size != file.size:
            raise Corrupt(f"The {describe(ref)} is corrupt: its file {file.name} has the wrong size.")
        if target.stat().st_nlink == 1:
            target.chmod(0o444)

    def _download(self, key: str, size: int, target: Path) -> None:
        with target.open("xb") as writer:
            for part, offset in enumerate(range(0, size, PART_BYTES)):
                frame = self._store.get(f"{key}.{part}")
                expected = min(PART_BYTES, pages.page_count(size) * pages.PAGE - offset)
                if zstandard.frame_content_size(frame) != expected:
                    raise zstandard.ZstdError
                if frame != _zeros(expected):
                    pages.write_sparse(writer.fileno(), zstandard.decompress(frame), offset)
            writer.truncate(size)


def _compressor() -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=1, write_checksum=True)


@lru_cache(maxsize=8)
def _zeros(size: int) -> bytes:
    """The frame of a part that is empty, as nearly all those of a scratch disk are."""
    return _compressor().compress(bytes(size))


def _key(prefix: str, file: StoredFile) -> str:
    return f"{prefix}file.{file.name}"


def _decode(ref: Ref, stored: bytes) -> Manifest:
    with suppress(zstandard.ZstdError, DecodeError):
        frame = stored.removeprefix(_MAGIC)
        if stored.startswith(_MAGIC) and zstandard.frame_content_size(frame) <= PART_BYTES:
            manifest = Manifest.FromString(zstandard.decompress(frame))
            if manifest.ref == ref and not any("/" in file.name for file in manifest.files):
                return manifest
    raise Corrupt(f"The {describe(ref)} is corrupt: its manifest is damaged, or is another bundle's.")
