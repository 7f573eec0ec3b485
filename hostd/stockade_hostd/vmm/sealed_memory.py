"""Copies of bake memory that QEMU can open for writing and still cannot change.

Before 8.2, QEMU opens a memory file read-write even to map it privately, and keeps the descriptor. Given the
bake itself, one compromised VMM could rewrite the memory of every other guest of that template.
"""

import asyncio
import fcntl
import os
import time
from pathlib import Path

from stockade_hostd.host import sparse

_SEALS = fcntl.F_SEAL_SEAL | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE


class SealedMemory:
    """All clones of a bake map one copy. It goes after a while without a restore, or with the loop."""

    def __init__(self, keep_seconds: float = 900) -> None:
        self._keep_seconds = keep_seconds
        self._copies: dict[tuple[int, int, int], _Copy] = {}
        self._copying = asyncio.Lock()

    async def open(self, path: Path) -> int:
        """A descriptor of the sealed copy, for the caller to close."""
        status = path.stat()
        key = (status.st_dev, status.st_ino, status.st_mtime_ns)
        if key not in self._copies:
            async with self._copying:
                if key not in self._copies:
                    copy = self._copies[key] = _Copy(await asyncio.to_thread(_seal, path), self._keep_seconds)
                    copy.kept.add_done_callback(lambda _: os.close(self._copies.pop(key).descriptor))
        return self._copies[key].use()


class _Copy:
    def __init__(self, descriptor: int, keep_seconds: float) -> None:
        self.descriptor = descriptor
        self._used_at = time.monotonic()
        self.kept = asyncio.create_task(self._until_unused_for(keep_seconds))

    def use(self) -> int:
        self._used_at = time.monotonic()
        return os.dup(self.descriptor)

    async def _until_unused_for(self, seconds: float) -> None:
        while (left := self._used_at + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)


def _seal(path: Path) -> int:
    copy = os.memfd_create("stockade-bake", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        with path.open("rb") as source:
            sparse.copy_data(source.fileno(), copy)
        fcntl.fcntl(copy, fcntl.F_ADD_SEALS, _SEALS)
    except OSError:
        os.close(copy)
        raise
    return copy
