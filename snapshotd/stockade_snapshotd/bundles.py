"""The use cases of snapshotd. They block, and are called from many threads."""

import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from stockade_protos.snapshot.v1.manifest_pb2 import Manifest
from stockade_protos.snapshot.v1.pager_pb2 import Unlocked
from stockade_protos.snapshot.v1.store_pb2 import Access, Bundle, File, OpenRequest, Ref, SaveRequest
from stockade_services.errors import AlreadyExists, Corrupt, InvalidArgument, NotFound, TooLarge, Unavailable
from stockade_services.objects import DirectoryStore, ObjectStore
from stockade_snapshotd import pages
from stockade_snapshotd.activity import Activity
from stockade_snapshotd.chunk_cache import ChunkCache
from stockade_snapshotd.chunks import missing_pack
from stockade_snapshotd.cipher import MANIFEST, BundleCipher
from stockade_snapshotd.pager import Pager
from stockade_snapshotd.plain import PlainBundles
from stockade_snapshotd.refs import check_access, check_name, describe, prefix_of, scope_of
from stockade_snapshotd.sealer import PACK_BYTES, Sealer
from stockade_snapshotd.sources import Sources, check_readable
from stockade_snapshotd.views import PlainView, RecentChunks, SealedBundle, View, copy_out

MAX_FILES = 64
MAX_METADATA_BYTES = 1 << 20
_STREAM_PAGES = 256
_HOST_ONLY_SECONDS = 1800


class Bundles:
    def __init__(
        self, store: ObjectStore, cache: ChunkCache, plain: PlainBundles, pager: Pager, host_only: Path
    ) -> None:
        self.store = store
        self._host_only = DirectoryStore(host_only, durable=False)
        self.cache = cache
        self.pager = pager
        self._plain = plain
        self._activity = Activity()

    def save(self, request: SaveRequest) -> Bundle:
        access = request.bundle
        _check_save(request)
        with self._activity.using(access.ref):
            with suppress(NotFound):
                # A fork must work while the object store is down.
                if not request.host_only:
                    return self.stat(access)
            manifest = Manifest(ref=access.ref, metadata=request.metadata)
            try:
                if access.key:
                    self._seal(request, manifest)
                else:
                    self._plain.save(manifest, request.files)
            except AlreadyExists:
                return self.stat(access)
            return summarise(manifest)

    def stat(self, access: Access) -> Bundle:
        check_access(access)
        if access.key:
            return summarise(self._authenticate(access)[1])
        try:
            return summarise(self._plain.manifest(access.ref))
        except NotFound:
            raise _not_stored(access.ref) from None

    def open(self, request: OpenRequest) -> tuple[Bundle, dict[str, str]]:
        access = request.bundle
        check_access(access)
        with ExitStack() as opened:
            opened.enter_context(self._activity.using(access.ref))
            if not access.key:
                manifest, paths = self._open_plain(access.ref)
                _copy(manifest, _plain_views(paths, opened), request)
                return summarise(manifest), paths
            unlocked = self._unlock(access, request.base_key, opened)
            bundle = opened.enter_context(self._read(unlocked))
            summary = summarise(bundle.manifest)
            if summary.stored_bytes <= PACK_BYTES:
                # It takes a few requests at most, and damage is then an error here and not in a guest.
                bundle.chunks.prefetch(range(len(bundle.chunks.places)))
            _copy(bundle.manifest, bundle.files, request)
            if set(request.copy_to) == set(bundle.files):
                return summary, {}
            directory = self.pager.serve(unlocked, check_name(request.holder, "holder"), request.reader_uid)
            return summary, {name: str(directory / name) for name in bundle.files}

    def stream(self, access: Access, base_key: bytes, name: str) -> Generator[bytes, None, None]:
        check_access(access)
        with ExitStack() as opened:
            opened.enter_context(self._activity.using(access.ref))
            view = self._views(access, base_key, opened).get(name)
            if view is None:
                raise NotFound(f"The {describe(access.ref)} has no file {name[:128]!r}.")
            for run in pages.in_pieces([range(pages.page_count(view.size))], _STREAM_PAGES):
                yield view.read(run)[: view.size - run.start * pages.PAGE]

    def evict(self, ref: Ref) -> int:
        with self._activity.evicting(ref):
            return self._evict(scope_of(ref))

    def shred(self, ref: Ref) -> int:
        scope = scope_of(ref)
        with self._activity.evicting(ref):
            self._evict(scope)
            removed = self.store.purge(scope)
            if left := self.store.remnants(scope):
                raise Unavailable(f"{self.store.location} still lists {left} objects under {scope}.")
            return removed

    def expire_host_only(self) -> None:
        """Remove what a hostd that died in the middle of a fork left. Nobody has its key any more."""
        root = Path(self._host_only.location)
        for directory in list(root.glob("*/*/*/*")):
            with suppress(FileNotFoundError):
                if time.time() - directory.stat().st_mtime > _HOST_ONLY_SECONDS:
                    self._evict(f"{directory.relative_to(root)}/")

    def _evict(self, scope: str) -> int:
        self.pager.evict(scope)
        removed = self.cache.remove(scope) + self._plain.remove(scope) + self._host_only.purge(scope)
        if left := self.cache.count(scope) + self._plain.count(scope) + self._host_only.remnants(scope):
            raise Unavailable(f"This host still has {left} files under {scope}.")
        return removed

    def _seal(self, request: SaveRequest, manifest: Manifest) -> None:
        with ExitStack() as opened:
            base_files: Mapping[str, View] = {}
            if request.HasField("base"):
                manifest.base.CopyFrom(request.base.ref)
                opened.enter_context(self._activity.using(request.base.ref))
                if self.stat(request.base).HasField("base"):
                    raise InvalidArgument(f"The {describe(request.base.ref)} has a base, so cannot be one.")
                base_files = self._views(request.base, b"", opened)
            sources = Sources(manifest.base, base_files, self.pager, opened)
            inputs = [sources.input(source) for source in request.files]
            store, cache = self.store, self.cache
            if request.host_only:
                store, cache = self._host_only, cache.bypassed()
            Sealer(BundleCipher(request.bundle), manifest, store, cache, request.keep_free_bytes).write(
                inputs
            )

    def _views(self, access: Access, base_key: bytes, opened: ExitStack) -> Mapping[str, View]:
        if access.key:
            return opened.enter_context(self._read(self._unlock(access, base_key, opened))).files
        return _plain_views(self._open_plain(access.ref)[1], opened)

    def _read(self, unlocked: Unlocked) -> SealedBundle:
        return SealedBundle(unlocked, self.store, self.cache, RecentChunks(8), patience=0)

    def _open_plain(self, ref: Ref) -> tuple[Manifest, dict[str, str]]:
        try:
            return self._plain.open(ref)
        except NotFound:
            raise _not_stored(ref) from None

    def _store_of(self, ref: Ref) -> ObjectStore:
        return self._host_only if self._host_only.path(prefix_of(ref) + MANIFEST).exists() else self.store

    def _authenticate(self, access: Access) -> tuple[BundleCipher, Manifest]:
        try:
            stored = self._store_of(access.ref).get(prefix_of(access.ref) + MANIFEST)
            return BundleCipher.open_manifest(access, stored)
        except NotFound:
            raise _not_stored(access.ref) from None

    def _unlock(self, access: Access, base_key: bytes, opened: ExitStack) -> Unlocked:
        cipher, manifest = self._authenticate(access)
        store = self._store_of(access.ref)
        sizes = {found.key: found.size for found in store.scan(cipher.attempt)}
        for chunk in manifest.chunks:
            if sizes.get(cipher.pack_key(chunk.pack), 0) < chunk.offset + chunk.length:
                raise missing_pack(cipher, chunk.pack)
        unlocked = Unlocked(manifest=manifest, salt=cipher.salt, key=access.key)
        if store is self._host_only:
            unlocked.host_directory = store.location
        if manifest.HasField("base"):
            base = Access(ref=manifest.base, key=base_key if manifest.base.org_id else b"")
            check_access(base)
            opened.enter_context(self._activity.using(base.ref))
            try:
                if base.key:
                    unlocked.sealed_base.CopyFrom(self._unlock(base, b"", opened))
                else:
                    unlocked.plain_base.update(self._open_plain(base.ref)[1])
            except NotFound:
                raise Corrupt(
                    f"The {describe(access.ref)} cannot be restored: the {describe(base.ref)} that it "
                    "depends on is missing from the object store."
                ) from None
        return unlocked


def summarise(manifest: Manifest) -> Bundle:
    return Bundle(
        ref=manifest.ref,
        files=[File(name=file.name, size=file.size) for file in manifest.files],
        metadata=manifest.metadata,
        stored_bytes=sum(c.length for c in manifest.chunks) + sum(f.stored_bytes for f in manifest.files),
        base=manifest.base if manifest.HasField("base") else None,
    )


def check_files(names: Iterable[str], metadata: bytes) -> None:
    names = [check_name(name, "file name") for name in names]
    if len(set(names)) != len(names):
        raise InvalidArgument("Two files of the bundle have the same name.")
    if len(names) > MAX_FILES or len(metadata) > MAX_METADATA_BYTES:
        raise TooLarge(f"A bundle has at most {MAX_FILES} files and {MAX_METADATA_BYTES} bytes of metadata.")


def _check_save(request: SaveRequest) -> None:
    check_access(request.bundle)
    check_files((source.name for source in request.files), request.metadata)
    for source in request.files:
        check_readable(source.path)
    if request.HasField("base"):
        check_access(request.base)
        if request.base.ref.org_id not in ("", request.bundle.ref.org_id):
            raise InvalidArgument("A bundle cannot depend on another org's.")
    differences = request.HasField("base") or any(source.restored_from for source in request.files)
    if (differences or request.host_only) and not request.bundle.key:
        raise InvalidArgument("Only a sealed bundle can be a difference from another, or on one host only.")


def _plain_views(paths: Mapping[str, str], opened: ExitStack) -> dict[str, View]:
    return {name: opened.enter_context(closing(PlainView(path))) for name, path in paths.items()}


def _copy(manifest: Manifest, views: Mapping[str, View], request: OpenRequest) -> None:
    for name, target in request.copy_to.items():
        if name not in views:
            raise NotFound(f"The {describe(manifest.ref)} has no file {name[:128]!r}.")
        if not (Path(target).is_absolute() and Path(target).parent.is_dir()):
            raise InvalidArgument(f"{target!r} is not an absolute path in a directory that exists.")
        copy_out(views[name], Path(target), request.keep_free_bytes)


def _not_stored(ref: Ref) -> NotFound:
    return NotFound(f"The {describe(ref)} is not in the object store.", code="bundle_not_found")
