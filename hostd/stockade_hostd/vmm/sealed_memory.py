"""Copies of bake memory that QEMU can open for writing and still cannot change.

Before 8.2, QEMU opens a memory file read-write even to map it privately, and keeps the descriptor. Given the
bake itself, one compromised VMM could rewrite the memory of every other guest of that template.
"""

import asyncio
import fcntl
import os
from pathlib import Path

from stockade_hostd import sparse

_SEALS = fcntl.F_SEAL_SEAL | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE
_KEEP_SECONDS = 900.0


class SealedMemory:
    """All clones of a bake map one copy. One that no restore has used for a while is let go."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int, int], tuple[int, asyncio.TimerHandle]] = {}
        self._copying = asyncio.Lock()

    async def open(self, path: Path) -> int:
        """A descriptor of the sealed copy, for the caller to close."""
        status = path.stat()
        key = (status.st_dev, status.st_ino, status.st_mtime_ns)
        if key not in self._copies:
            async with self._copying:
                if key not in self._copies:
                    self._keep(key, await asyncio.to_thread(_seal, path))
        descriptor, expiry = self._copies[key]
        expiry.cancel()
        self._keep(key, descriptor)
        return os.dup(descriptor)

    def _keep(self, key: tuple[int, int, int], descriptor: int) -> None:
        self._copies[key] = descriptor, asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._drop, key)

    def _drop(self, key: tuple[int, int, int]) -> None:
        os.close(self._copies.pop(key)[0])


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
