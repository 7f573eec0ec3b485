"""Sealed chunks on the local disk, least recently used out first.

snapshotd and the page server share it. There is no index to lose in a crash: a chunk is a file whose
modification time is its last use, and whoever reads one authenticates it, so a torn file is a miss.
"""

import copy
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from stockade_services.files import sync
from stockade_services.logs import get_logger

log = get_logger()
# Trimming to below the budget keeps the scans that it takes rare.
_TRIM_TO = 0.9
# The disk's last space is for guests, whose writes cannot be fetched again.
_KEEP_FREE_BYTES = 1 << 30


class ChunkCache:
    def __init__(self, directory: Path, budget: int) -> None:
        self._root = directory / "v1"
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._counter = directory / "usage"
        self.budget = budget

    def bypassed(self) -> Self:
        """A cache that keeps nothing, for chunks that are on this disk already."""
        bypass = copy.copy(self)
        bypass.budget = 0
        return bypass

    def __contains__(self, name: str) -> bool:
        return os.path.exists(f"{self._root}/{name}")

    def get(self, name: str) -> bytes | None:
        try:
            with open(f"{self._root}/{name}", "rb") as file:
                os.utime(file.fileno())
                return file.read()
        except OSError:
            return None

    def put(self, name: str, sealed: bytes) -> None:
        """Keep a chunk if there is room. The object store has it too, so a failure loses nothing."""
        if len(sealed) > self.budget * _TRIM_TO:
            return
        path = self._root / name
        try:
            with self._locked() as counter:
                if shutil.disk_usage(self._root).free < _KEEP_FREE_BYTES:
                    return
                used = int.from_bytes(os.pread(counter, 8, 0)) + len(sealed)
                if used > self.budget:
                    used = self._trim(int(self.budget * _TRIM_TO) - len(sealed)) + len(sealed)
                # Counted before it is written: a crash in between can only make the count too high.
                os.pwrite(counter, used.to_bytes(8), 0)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(sealed)
        except OSError as error:
            log.warning("chunk not cached", errno=error.errno)
            self.discard(name)

    def discard(self, name: str) -> None:
        with suppress(OSError):
            (self._root / name).unlink()

    def remove(self, scope: str) -> int:
        """Remove every chunk under a prefix that ends in a slash, or all of them."""
        with self._locked() as counter:
            found = self._scan(scope)
            remove_tree(self._root, scope)
            used = int.from_bytes(os.pread(counter, 8, 0)) - sum(size for _, size, _ in found)
            with suppress(OSError):  # Deleting must work on a full disk.
                os.pwrite(counter, (max(used, 0) if scope else 0).to_bytes(8), 0)
        return len(found)

    def count(self, scope: str) -> int:
        return len(self._scan(scope))

    def used_bytes(self) -> int:
        return sum(size for _, size, _ in self._scan(""))

    def recount(self) -> None:
        """Correct the count after a crash, and obey a budget that has shrunk."""
        with self._locked() as counter:
            os.pwrite(counter, self._trim(self.budget).to_bytes(8), 0)

    def _trim(self, target: int) -> int:
        found = sorted(self._scan(""))
        used = sum(size for _, size, _ in found)
        for _, size, path in found:
            if used <= target:
                break
            Path(path).unlink(missing_ok=True)
            used -= size
        return used

    def _scan(self, scope: str) -> list[tuple[int, int, str]]:
        found = []
        for folder, _, names in os.walk(self._root / scope):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.stat(path := f"{folder}/{name}")
                    found.append((status.st_mtime_ns, status.st_size, path))
        return found

    @contextmanager
    def _locked(self) -> Iterator[int]:
        # An operator may have emptied the cache by removing its directory.
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(self._counter, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield fd
        finally:
            os.close(fd)


def remove_tree(root: Path, scope: str) -> None:
    """Remove `root/scope` for good, with the directories that only it needed. `root` itself stays."""
    directory = root / scope
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for parent in directory.parents:
        if not parent.is_relative_to(root) or not parent.exists():
            continue
        if parent != root and not any(parent.iterdir()):
            parent.rmdir()
            continue
        sync(parent)
        return
