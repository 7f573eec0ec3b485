"""A bundle's files as runs of pages, whether they are plain files or chunks over a base."""

import os
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from stockade_protos.snapshot.v1.pager_pb2 import Unlocked
from stockade_protos.snapshot.v1.store_pb2 import Access
from stockade_services.errors import Corrupt
from stockade_services.files import full_disk_is_an_error
from stockade_services.objects import DirectoryStore, ObjectStore
from stockade_snapshotd import pages
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.chunks import Chunks
from stockade_snapshotd.cipher import BundleCipher
from stockade_snapshotd.pages import PAGE, Runs
from stockade_snapshotd.refs import describe
from stockade_snapshotd.space import require_room

_ZEROS = -1
_COPY_PAGES = 256


class View(Protocol):
    size: int

    def read(self, run: range) -> bytes:
        """Whole pages. Past the end they are zero."""

    def data_runs(self) -> Runs:
        """Every page outside these is zero."""


class PlainView:
    def __init__(self, path: str | Path) -> None:
        self.fd = os.open(path, os.O_RDONLY)
        self.status = os.fstat(self.fd)
        self.size = self.status.st_size

    def read(self, run: range) -> bytes:
        return pages.read_run(self.fd, run)

    def data_runs(self) -> Runs:
        return pages.data_runs(self.fd)

    def close(self) -> None:
        os.close(self.fd)


class RecentChunks:
    """The last few chunks that were opened, as neighbouring reads come in bursts."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._recent: OrderedDict[tuple[Chunks, int], bytes] = OrderedDict()

    def get(self, chunks: Chunks, index: int) -> bytes:
        with self._lock:
            if (plain := self._recent.get((chunks, index))) is not None:
                self._recent.move_to_end((chunks, index))
                return plain
        plain = chunks.pages(index)
        with self._lock:
            self._recent[chunks, index] = plain
            if len(self._recent) > self._most:
                self._recent.popitem(last=False)
        return plain

    def forget(self, chunks: Chunks) -> None:
        with self._lock:
            for key in [key for key in self._recent if key[0] is chunks]:
                del self._recent[key]


class _Segment(NamedTuple):
    start: int
    stop: int
    chunk: int
    page_in_chunk: int


class SealedView:
    def __init__(
        self, size: int, segments: list[_Segment], chunk: Callable[[int], bytes], base: View | None
    ) -> None:
        self.size = size
        self._segments = sorted(segments)
        self._stops = [segment.stop for segment in self._segments]
        self._chunk = chunk
        self._base = base

    def read(self, run: range) -> bytes:
        parts: list[bytes | memoryview] = []
        page, stop = run.start, min(run.stop, pages.page_count(self.size))
        position = bisect_right(self._stops, page)
        while page < stop:
            segment = self._segments[position] if position < len(self._segments) else None
            if segment is None or segment.start > page:
                end = min(segment.start, stop) if segment else stop
                parts.append(self._base.read(range(page, end)) if self._base else bytes((end - page) * PAGE))
            else:
                end = min(segment.stop, stop)
                parts.append(self._own(segment, page, end))
                position += 1
            page = end
        return b"".join(parts).ljust(len(run) * PAGE, b"\0")

    def own_runs(self) -> Runs:
        """The pages that differ from the base."""
        return pages.union(range(segment.start, segment.stop) for segment in self._segments)

    def data_runs(self) -> Runs:
        inherited = self._base.data_runs() if self._base else []
        return pages.below(pages.union(self.own_runs(), inherited), pages.page_count(self.size))

    def _own(self, segment: _Segment, page: int, end: int) -> bytes | memoryview:
        if segment.chunk == _ZEROS:
            return bytes((end - page) * PAGE)
        offset = (segment.page_in_chunk + page - segment.start) * PAGE
        return memoryview(self._chunk(segment.chunk))[offset : offset + (end - page) * PAGE]


class SealedBundle:
    """An unlocked bundle with its base, ready to be read."""

    def __init__(
        self, unlocked: Unlocked, store: ObjectStore, cache: ChunkCache, recent: RecentChunks, patience: float
    ) -> None:
        self.manifest = manifest = unlocked.manifest
        cipher = BundleCipher(Access(ref=manifest.ref, key=unlocked.key), unlocked.salt)
        if unlocked.host_directory:
            local = DirectoryStore(Path(unlocked.host_directory))
            self.chunks = Chunks(cipher, manifest, local, cache.bypassed(), patience)
        else:
            self.chunks = Chunks(cipher, manifest, store, cache, patience)
        self.on_read: Callable[[int], None] | None = None
        self._recent = recent
        self._plain = {name: PlainView(path) for name, path in unlocked.plain_base.items()}
        self.base: SealedBundle | None = None
        if unlocked.HasField("sealed_base"):
            self.base = SealedBundle(unlocked.sealed_base, store, cache, recent, patience)
        segments = [
            [_Segment(run.start, run.stop, _ZEROS, 0) for run in pages.from_pairs(file.zero_runs)]
            for file in manifest.files
        ]
        for index, chunk in enumerate(manifest.chunks):
            page_in_chunk = 0
            for run in pages.from_pairs(chunk.runs):
                segments[chunk.file].append(_Segment(run.start, run.stop, index, page_in_chunk))
                page_in_chunk += len(run)
        self.files: dict[str, SealedView] = {
            file.name: SealedView(file.size, own, self._chunk, self._base_view(file.base_file))
            for file, own in zip(manifest.files, segments, strict=True)
        }

    def close(self) -> None:
        self.chunks.close()
        self._recent.forget(self.chunks)
        while self._plain:
            self._plain.popitem()[1].close()
        if self.base:
            self.base.close()

    def _chunk(self, index: int) -> bytes:
        if note := self.on_read:
            note(index)
        return self._recent.get(self.chunks, index)

    def _base_view(self, name: str) -> View | None:
        view = self.base.files.get(name) if self.base else self._plain.get(name)
        if name and view is None:
            self.close()
            raise Corrupt(f"The base of the {describe(self.manifest.ref)} has no file {name}.")
        return view

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def copy_out(view: View, path: Path, keep_free: int = 0) -> None:
    """Write a private sparse copy. One that fails is removed."""
    with full_disk_is_an_error(path.parent):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        try:
            for run in pages.in_pieces(view.data_runs(), _COPY_PAGES):
                require_room(path.parent, keep_free)
                pages.write_sparse(fd, view.read(run), run.start * PAGE)
            os.ftruncate(fd, view.size)
        except BaseException:
            path.unlink()
            raise
        finally:
            os.close(fd)
