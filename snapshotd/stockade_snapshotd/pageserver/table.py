"""The bundles that are being served, and who holds each."""

import itertools
import secrets
import threading
import time
from collections.abc import Callable
from functools import lru_cache

from stockade_protos.snapshot.v1.pager_pb2 import Differences, Serve
from stockade_protos.snapshot.v1.store_pb2 import Served
from stockade_services.errors import NotFound, Unavailable
from stockade_services.objects import AwsAccess, ObjectStore, open_store
from stockade_snapshotd import pages
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.pageserver.working_set import WorkingSet
from stockade_snapshotd.views import RecentChunks, SealedBundle

# A bundle that was just released is often restored again, and its pages are still in the page cache.
LINGER_SECONDS = 30.0
_RECENT_CHUNKS = 192


class Entry:
    def __init__(self, bundle: SealedBundle, inodes: "itertools.count[int]") -> None:
        self.bundle = bundle
        self.directory = secrets.token_hex(12)
        self.inode = next(inodes)
        self.file_inodes = {name: next(inodes) for name in bundle.files}
        self.holders: dict[str, int] = {}
        self.open_files = 0
        self.last_used = time.monotonic()
        self.fault = ""
        self.evicted = False
        self.working_set = WorkingSet(bundle)
        self.eviction = threading.Lock()

    @property
    def idle(self) -> bool:
        return not (self.holders or self.open_files)

    def parts_under(self, scope: str) -> list[SealedBundle]:
        return [b for b in (self.bundle, self.bundle.base) if b and b.chunks.cipher.prefix.startswith(scope)]


class Table:
    def __init__(self, cache: ChunkCache, patience: float) -> None:
        self.on_close: Callable[[Entry], None] = lambda _: None
        self._cache = cache
        self._patience = patience
        self._recent = RecentChunks(_RECENT_CHUNKS)
        self._lock = threading.Lock()
        self._closing = threading.Lock()
        self._entries: dict[str, Entry] = {}
        self._inodes = itertools.count(2)
        self._retired = False

    def serve(self, request: Serve) -> str:
        store = _store(request.store_location, request.store_access)
        with self._lock:
            if self._retired:
                raise Unavailable("The page server is stopping. Retry.")
            same = (e for e in self._entries.values() if e.bundle.chunks.cipher.salt == request.bundle.salt)
            entry = next((e for e in same if not (e.fault or e.evicted)), None)
            if entry is None:
                bundle = SealedBundle(request.bundle, store, self._cache, self._recent, self._patience)
                entry = Entry(bundle, self._inodes)
                self._entries[entry.directory] = entry
            entry.holders[request.holder] = request.reader_uid
            return entry.directory

    def find(self, directory: str) -> Entry | None:
        return self._entries.get(directory)

    def open_file(self, directory: str, uid: int) -> Entry | None:
        """Count one more open file of a bundle, if this user may read it."""
        with self._lock:
            entry = self._entries.get(directory)
            if entry is None or uid not in (0, *entry.holders.values()):
                return None
            entry.open_files += 1
            return entry

    def close_file(self, entry: Entry) -> None:
        with self._lock:
            entry.open_files -= 1
            entry.last_used = time.monotonic()

    def release(self, holder: str) -> str:
        with self._lock:
            held = [entry for entry in self._entries.values() if holder in entry.holders]
            for entry in held:
                del entry.holders[holder]
                entry.last_used = time.monotonic()
                if not entry.holders:
                    entry.working_set.finish()
        self.expire()
        return next((entry.fault for entry in held if entry.fault), "")

    def evict(self, scope: str) -> None:
        self._close_idle(lambda entry: bool(entry.parts_under(scope)))
        for entry in self._all():
            for part in entry.parts_under(scope):
                entry.evicted = True
                entry.working_set.cancel()
                with entry.eviction:
                    if part.chunks.uses_disk:
                        part.chunks.detach()

    def differences(self, request: Differences) -> pages.Runs:
        for entry in self._all():
            for file in entry.bundle.manifest.files:
                if entry.file_inodes[file.name] != request.inode:
                    continue
                manifest = entry.bundle.manifest
                if (manifest.ref, file.name) == (request.base, request.base_file):
                    return []
                if (manifest.base, file.base_file) == (request.base, request.base_file):
                    return entry.bundle.files[file.name].own_runs()
                return [range(pages.page_count(file.size))]
        raise NotFound("The file that the guest was restored from is no longer served.")

    def status(self) -> list[Served]:
        with self._lock:
            return [
                Served(
                    ref=entry.bundle.manifest.ref,
                    holders=sorted(entry.holders),
                    stored_bytes=sum(place.length for place in entry.bundle.chunks.places),
                    fetched_bytes=entry.bundle.chunks.fetched_bytes,
                    fetch_requests=entry.bundle.chunks.requests,
                    fault=entry.fault,
                )
                for entry in self._entries.values()
            ]

    def expire(self, linger: float = LINGER_SECONDS) -> None:
        now = time.monotonic()
        self._close_idle(lambda entry: entry.evicted or bool(entry.fault) or now - entry.last_used >= linger)

    def retire_if_idle(self) -> bool:
        """If nothing is held, refuse all from now on."""
        with self._lock:
            self._retired = all(entry.idle for entry in self._entries.values())
            return self._retired

    def _all(self) -> list[Entry]:
        with self._lock:
            return list(self._entries.values())

    def _close_idle(self, chosen: Callable[[Entry], bool]) -> None:
        # An eviction must not pass a bundle that has left the table and may still be writing.
        with self._closing:
            with self._lock:
                closing = [entry for entry in self._entries.values() if entry.idle and chosen(entry)]
                for entry in closing:
                    del self._entries[entry.directory]
            for entry in closing:
                entry.working_set.cancel()
                with entry.eviction:
                    entry.bundle.close()
                self.on_close(entry)


@lru_cache(maxsize=2)
def _store(location: str, access: str) -> ObjectStore:
    return open_store(location, AwsAccess.model_validate_json(access))
