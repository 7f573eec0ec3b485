"""Getting the chunks of one sealed bundle: from the cache, or else by merged range requests."""

import os
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from stockade_protos.snapshot.v1.manifest_pb2 import Manifest
from stockade_services.errors import Corrupt, NotFound, Unavailable
from stockade_services.files import write_at
from stockade_services.objects import ObjectStore
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.cipher import BundleCipher
from stockade_snapshotd.refs import describe

MAX_REQUEST_CHUNKS = 16
_PARALLEL_REQUESTS = 4
# What follows a damaged chunk in one request is still good, so each chunk has an outcome of its own.
Fetched = dict[int, bytes | Corrupt]


class Chunks:
    """Thread-safe. `patience` is how many seconds a read waits for an object store that is down."""

    def __init__(
        self, cipher: BundleCipher, manifest: Manifest, store: ObjectStore, cache: ChunkCache, patience: float
    ) -> None:
        self.cipher = cipher
        self.store = store
        self.places = list(manifest.chunks)
        self.fetched_bytes = self.requests = 0
        self._cache = cache
        self._patience = patience
        self._lock = threading.Lock()
        self._in_flight: dict[int, Future[Fetched]] = {}
        self._next_in_sequence, self._window = -1, 1
        self._closed = threading.Event()
        self._memory: int | None = None
        self._in_memory: dict[int, int] = {}
        self._detached = False

    @property
    def uses_disk(self) -> bool:
        return not (self._detached or self._closed.is_set())

    def pages(self, index: int) -> bytes:
        """The plaintext of a chunk."""
        if (sealed := self._local(index)) is not None:
            try:
                return self.cipher.open_chunk(index, sealed)
            except Corrupt:
                self._cache.discard(self._name(index))
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self.cipher.open_chunk(index, self._fetch(index, self._read_ahead(index)))
            except Unavailable:
                if time.monotonic() >= deadline or self._closed.wait(0.5):
                    raise
            except Corrupt:
                # It was shredded while this read was under way, by which time it had moved into memory.
                if index not in self._in_memory:
                    raise
            if index in self._in_memory:
                return self.pages(index)

    def prefetch(self, indexes: Iterable[int]) -> None:
        """Bring chunks into the cache, several requests at a time."""
        wanted = [index for index in sorted(set(indexes)) if self._name(index) not in self._cache]

        def fetch(group: range) -> None:
            if self.uses_disk:
                for index in group:
                    if index == group.start or self._name(index) not in self._cache:
                        self._fetch(index, group.stop - index)

        if wanted and self._cache.budget:
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                list(pool.map(fetch, self._groups(wanted)))

    def detach(self) -> None:
        """Move all ciphertext into memory, and never use the cache or the store again."""
        if self._detached:
            return
        if self._memory is None:
            self._memory = os.memfd_create("stockade-detached")
        for group in self._groups([i for i in range(len(self.places)) if i not in self._in_memory]):
            for index, sealed in self._collect(group).items():
                # A chunk that is lost already must not hold up a deletion. Reading it fails as it would have.
                if isinstance(sealed, bytes):
                    offset = os.fstat(self._memory).st_size
                    write_at(self._memory, sealed, offset)
                    self._in_memory[index] = offset
        with self._lock:
            self._detached = True

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._memory is not None:
                os.close(self._memory)
            self._memory, self._in_memory = None, {}

    def _collect(self, group: range) -> Fetched:
        cached: Fetched = {}
        for index in group:
            with suppress(Corrupt):
                sealed = self._cache.get(self._name(index)) or b""
                self.cipher.authenticate_chunk(index, sealed)
                cached[index] = sealed
        return cached if len(cached) == len(group) else self._request(group) | cached

    def _local(self, index: int) -> bytes | None:
        if self._memory is not None and index in self._in_memory:
            return os.pread(self._memory, self.places[index].length, self._in_memory[index])
        return self._cache.get(self._name(index))

    def _read_ahead(self, index: int) -> int:
        """How many chunks to ask for: more and more, while each miss follows the last request."""
        self._window = min(self._window * 2, MAX_REQUEST_CHUNKS) if index == self._next_in_sequence else 1
        self._next_in_sequence = index + self._window
        return self._window

    def _fetch(self, index: int, most: int) -> bytes:
        """Join the request that has this chunk on its way, or make one for it and those after it."""
        group = None
        with self._lock:
            if (request := self._in_flight.get(index)) is None:
                stop = index + 1
                while stop < index + most and self._follows(stop) and not self._at_hand(stop):
                    stop += 1
                group, request = range(index, stop), Future()
                self._in_flight.update(dict.fromkeys(group, request))
        if group is not None:
            self._lead(group, request)
        outcome = request.result()[index]
        if isinstance(outcome, Corrupt):
            raise outcome
        return outcome

    def _lead(self, group: range, request: Future[Fetched]) -> None:
        try:
            fetched = self._request(group)
            # Under the lock, so that nothing reaches the cache once `detach` or `close` has returned.
            with self._lock:
                for index, sealed in fetched.items():
                    if self.uses_disk and isinstance(sealed, bytes):
                        self._cache.put(self._name(index), sealed)
            request.set_result(fetched)
        except Exception as error:
            request.set_exception(error)
        finally:
            with self._lock:
                for index in group:
                    del self._in_flight[index]

    def _request(self, group: range) -> Fetched:
        first, last = self.places[group[0]], self.places[group[-1]]
        try:
            key = self.cipher.pack_key(first.pack)
            data = self.store.get(key, first.offset, last.offset + last.length - first.offset)
        except NotFound:
            return dict.fromkeys(group, missing_pack(self.cipher, first.pack))
        with self._lock:
            self.fetched_bytes += len(data)
            self.requests += 1
        fetched: Fetched = {}
        for index in group:
            start = self.places[index].offset - first.offset
            sealed = data[start : start + self.places[index].length]
            try:
                self.cipher.authenticate_chunk(index, sealed)
                fetched[index] = sealed
            except Corrupt as error:
                fetched[index] = error
        return fetched

    def _groups(self, indexes: list[int]) -> list[range]:
        groups: list[range] = []
        for index in indexes:
            last = groups[-1] if groups else range(0)
            if last and last.stop == index and len(last) < MAX_REQUEST_CHUNKS and self._follows(index):
                groups[-1] = range(last.start, index + 1)
            else:
                groups.append(range(index, index + 1))
        return groups

    def _follows(self, index: int) -> bool:
        return index < len(self.places) and self.places[index].pack == self.places[index - 1].pack

    def _at_hand(self, index: int) -> bool:
        return index in self._in_flight or self._name(index) in self._cache

    def _name(self, index: int) -> str:
        return cache_name(self.cipher, index)


def cache_name(cipher: BundleCipher, index: int) -> str:
    return f"{cipher.attempt}{index}"


def missing_pack(cipher: BundleCipher, pack: int) -> Corrupt:
    return Corrupt(
        f"The {describe(cipher.ref)} is corrupt: its object {cipher.pack_key(pack)} is missing or cut short. "
        "It cannot be restored."
    )
