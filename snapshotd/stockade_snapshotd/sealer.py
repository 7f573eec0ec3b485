"""Writing a sealed bundle: the pages that differ from its base, in chunks, in packs, then the manifest."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stockade_protos.snapshot.v1.manifest_pb2 import Manifest
from stockade_services.errors import AlreadyExists, StockadeError
from stockade_services.objects import DirectoryStore, ObjectStore
from stockade_snapshotd import pages
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.chunks import cache_name
from stockade_snapshotd.cipher import MANIFEST, BundleCipher
from stockade_snapshotd.pages import PAGE, ZERO_PAGE, Runs
from stockade_snapshotd.space import require_room
from stockade_snapshotd.views import View

CHUNK_PAGES = 64
PACK_BYTES = 8 << 20
_PARALLEL_UPLOADS = 3
_READ_PAGES = 256


@dataclass
class Input:
    """A file to seal. `candidates` covers, in order, each page that may differ from `base`."""

    name: str
    size: int
    candidates: Iterable[tuple[range, View]]
    base_file: str = ""
    base: View | None = None


@dataclass
class _Draft:
    file: int
    hot: bool
    runs: Runs = field(default_factory=list)
    pages: list[bytes] = field(default_factory=list)


class Sealer:
    """Makes one bundle, in flat memory."""

    def __init__(
        self,
        cipher: BundleCipher,
        manifest: Manifest,
        store: ObjectStore,
        cache: ChunkCache,
        keep_free: int = 0,
    ) -> None:
        self._keep_free = keep_free
        self._cipher = cipher
        self._manifest = manifest
        self._store = store
        self._cache = cache
        self._pool = ThreadPoolExecutor(_PARALLEL_UPLOADS)
        self._uploads: deque[Future[None]] = deque()
        self._pack: dict[int, bytes] = {}
        self._pack_number = self._pack_bytes = 0

    def write(self, inputs: Iterable[Input]) -> None:
        """The manifest goes last, so a bundle exists whole or not at all."""
        try:
            with self._pool:
                for source in inputs:
                    self._add(source)
                self._send_pack()
                for upload in self._uploads:
                    upload.result()
        except BaseException:
            self._abandon()
            raise
        try:
            sealed = self._cipher.seal_manifest(self._manifest)
            self._store.put(self._cipher.prefix + MANIFEST, sealed, overwrite=False)
        except AlreadyExists:
            # The manifest may be this very one, if the first answer was lost and the request was sent again.
            if self._store.get(self._cipher.prefix + MANIFEST) != sealed:
                self._abandon()
                raise

    def _add(self, source: Input) -> None:
        number = len(self._manifest.files)
        # Pages that replace something in the base are the kernel's and the agent's, which a restore needs
        # first. They get chunks of their own, apart from what the workload has filled.
        drafts = {hot: _Draft(number, hot) for hot in (True, False)}
        zeroed: Runs = []
        for run, view in source.candidates:
            for piece in pages.in_pieces([run], _READ_PAGES):
                data = view.read(piece)
                before = source.base.read(piece) if source.base else bytes(len(data))
                if data == before:
                    continue
                for page, offset in zip(piece, range(0, len(data), PAGE), strict=True):
                    content = data[offset : offset + PAGE]
                    if before.startswith(content, offset):
                        continue
                    if content == ZERO_PAGE:
                        pages.add_page(zeroed, page)
                        continue
                    draft = drafts[not before.startswith(ZERO_PAGE, offset)]
                    pages.add_page(draft.runs, page)
                    draft.pages.append(content)
                    if len(draft.pages) == CHUNK_PAGES:
                        self._seal(draft)
        for draft in drafts.values():
            self._seal(draft)
        self._manifest.files.add(
            name=source.name, size=source.size, base_file=source.base_file, zero_runs=pages.to_pairs(zeroed)
        )

    def _seal(self, draft: _Draft) -> None:
        if not draft.pages:
            return
        index = len(self._manifest.chunks)
        sealed = self._cipher.seal_chunk(index, b"".join(draft.pages))
        self._manifest.chunks.add(
            file=draft.file,
            runs=pages.to_pairs(draft.runs),
            pack=self._pack_number,
            offset=self._pack_bytes,
            length=len(sealed),
            hot=draft.hot,
        )
        draft.runs, draft.pages = [], []
        self._pack[index] = sealed
        self._pack_bytes += len(sealed)
        if self._pack_bytes >= PACK_BYTES:
            self._send_pack()

    def _send_pack(self) -> None:
        if not self._pack:
            return
        while len(self._uploads) >= _PARALLEL_UPLOADS:
            self._uploads.popleft().result()
        self._uploads.append(self._pool.submit(self._upload, self._pack_number, self._pack))
        self._pack, self._pack_bytes = {}, 0
        self._pack_number += 1

    def _upload(self, number: int, chunks: dict[int, bytes]) -> None:
        if isinstance(self._store, DirectoryStore):
            require_room(Path(self._store.location), self._keep_free)
        self._store.put(self._cipher.pack_key(number), b"".join(chunks.values()))
        for index, sealed in chunks.items():
            self._cache.put(cache_name(self._cipher, index), sealed)

    def _abandon(self) -> None:
        for index in range(len(self._manifest.chunks)):
            self._cache.discard(cache_name(self._cipher, index))
        # What a store that is down keeps is removed by the deletion of the failed bundle.
        with suppress(StockadeError):
            self._store.purge(self._cipher.attempt)
