"""Objects as files under one directory."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from stockade_services.errors import AlreadyExists, InvalidArgument, NotFound, Unavailable
from stockade_services.files import full_disk_is_an_error, link_or_copy, sync
from stockade_services.objects.store import StoredObject, StoredVersion, check_key, check_prefix

# No key has this character. An unfinished write is named after its key, so that a purge takes it too.
_UNFINISHED = "~"


class DirectoryStore:
    kind = "directory"

    def __init__(self, root: Path, *, durable: bool = True) -> None:
        """Without `durable`, a write is not flushed, and a power cut may lose it."""
        self._sync: Callable[[Path], None] = sync if durable else lambda _: None
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root = root
        self.location = str(root)

    def path(self, key: str) -> Path:
        """The file behind an object. It must not be changed in place."""
        check_key(key)
        return self._root / key

    def put(
        self, key: str, data: bytes, *, overwrite: bool = True, retain_until: datetime | None = None
    ) -> None:
        if retain_until is not None:
            raise InvalidArgument("A directory cannot lock objects. Use an S3 bucket with Object Lock.")
        with self._writing(key, overwrite) as draft:
            draft.write_bytes(data)

    def put_file(self, key: str, source: Path) -> None:
        """Store a file that never changes, by a hard link where that is possible."""
        with self._writing(key, overwrite=True) as draft:
            link_or_copy(source, draft)

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        with self._translated():
            try:
                with self.path(key).open("rb") as file:
                    file.seek(offset)
                    return file.read(length)
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                raise NotFound(f"There is no object {key} in {self.location}.") from None

    def scan(self, prefix: str = "") -> Iterator[StoredObject]:
        for key in self._names(prefix):
            if _UNFINISHED not in key:
                with suppress(FileNotFoundError):
                    yield StoredObject(key, (self._root / key).stat().st_size)

    def versions(self, prefix: str) -> Iterator[StoredVersion]:
        for stored in self.scan(prefix):
            with suppress(FileNotFoundError):
                changed = datetime.fromtimestamp((self._root / stored.key).stat().st_mtime, UTC)
                yield StoredVersion(stored.key, None, changed, current=True)

    def get_version(self, version: StoredVersion, length: int) -> tuple[bytes, datetime | None]:
        return self.get(version.key, 0, length), None

    def remnants(self, prefix: str) -> int:
        return len(self._names(prefix))

    def purge(self, prefix: str) -> int:
        paths = [self._root / name for name in self._names(prefix)]
        with self._translated():
            for path in paths:
                path.unlink(missing_ok=True)
            for directory in {path.parent for path in paths}:
                self._prune(directory)
        return len(paths)

    def drop_old_versions(self, key: str) -> None:
        """A file has none."""

    def can_lock(self) -> bool:
        return False

    def _names(self, prefix: str) -> list[str]:
        check_prefix(prefix)

        def unless_gone(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        with self._translated():
            # A root that has vanished, say with its mount, must not pass for an empty one.
            self._root.stat()
            walk = os.walk(self._root / prefix.rpartition("/")[0], onerror=unless_gone)
            skip = len(os.path.join(self._root, ""))
            names = (os.path.join(folder, file)[skip:] for folder, _, files in walk for file in files)
            return sorted(name for name in names if name.startswith(prefix))

    def _prune(self, directory: Path) -> None:
        """Remove emptied directories, and make the removals durable.

        The two top levels stay, as every writer shares them and one may be about to write there.
        """
        with suppress(OSError):
            while len(directory.relative_to(self._root).parts) > 2:
                directory.rmdir()
                directory = directory.parent
        with suppress(FileNotFoundError):
            self._sync(directory)

    @contextmanager
    def _writing(self, key: str, overwrite: bool) -> Iterator[Path]:
        target = self.path(key)
        draft = target.with_name(f"{target.name}{_UNFINISHED}{secrets.token_hex(8)}")
        with self._translated():
            made = [parent for parent in target.parents if not parent.exists()]
            self._root.stat()
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield draft
                self._sync(draft)
                if overwrite:
                    draft.replace(target)
                else:
                    os.link(draft, target)
            except FileExistsError:
                raise AlreadyExists(f"The object {key} exists already in {self.location}.") from None
            finally:
                draft.unlink(missing_ok=True)
            for entry in (target, *made):
                self._sync(entry.parent)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            with full_disk_is_an_error(self._root):
                yield
        except OSError as error:
            raise Unavailable(f"The object store {self.location} failed: {error}.") from error
