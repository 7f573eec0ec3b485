"""The machine's cache of built images, shared by every home. An entry is a directory that never changes."""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stockade_guest.images.programs import ImageBuildError

_LAYOUT = "v1"
_KEEP_SUPERSEDED_SECONDS = 14 * 86400


def cache_directory() -> Path:
    return Path(os.environ.get("STOCKADE_IMAGE_CACHE") or "/var/cache/stockade").absolute() / _LAYOUT


class Entry:
    """The place of one thing, named by everything that it is made from."""

    def __init__(self, kind: str, *inputs: object) -> None:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]
        self._kind = kind
        self.path = cache_directory() / f"{kind}.{key}"

    def exists(self) -> bool:
        return self.path.is_dir()

    def ensure(self, build: Callable[[Path], None]) -> Path:
        """Return the entry. If it is missing, `build` fills an empty directory, once across processes."""
        if not self.exists():
            try:
                self._build(build)
            except OSError as error:
                raise ImageBuildError(
                    f"Cannot build {self._kind} in {self.path.parent}: {error}. "
                    "STOCKADE_IMAGE_CACHE names another directory for the cache."
                ) from error
        with suppress(OSError):  # A read-only cache is still a cache.
            os.utime(self.path)
        return self.path

    def _build(self, build: Callable[[Path], None]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with (self.path.parent / f".{self._kind}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.exists():
                return
            partial = self.path.parent / f".{self._kind}.partial"
            shutil.rmtree(partial, ignore_errors=True)  # What a killed build left.
            partial.mkdir()
            try:
                build(partial)
                _seal(partial)
                partial.rename(self.path)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            self._drop_superseded()

    def _drop_superseded(self) -> None:
        for other in self.path.parent.glob(f"{self._kind}.*"):
            if time.time() - other.stat().st_mtime > _KEEP_SUPERSEDED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def _seal(directory: Path) -> None:
    """Make the files durable, and readable by the unprivileged VMMs whatever the umask was."""
    directory.chmod(0o755)
    for path in directory.iterdir():
        if path.is_file():
            path.chmod(0o555 if os.access(path, os.X_OK) else 0o444)
            with path.open("rb") as file:
                os.fsync(file.fileno())
