"""The FUSE file system: `<mount>/<random directory>/<file>` for each bundle that is served."""

import ctypes
import errno
import itertools
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mfusepy

from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger
from stockade_snapshotd.pages import PAGE, page_count
from stockade_snapshotd.pageserver.table import Entry, Table
from stockade_snapshotd.views import SealedView

log = get_logger()
# Reads that wait for the object store must leave room for those that need not.
_CONCURRENT_READS = 256


class Filesystem:
    """The operations that mfusepy calls. One that is missing here, such as a rename, fails."""

    use_ns = True

    def __init__(self, table: Table, on_mount: Callable[[], None]) -> None:
        self._table = table
        self._on_mount = on_mount
        self._open: dict[int, tuple[Entry, SealedView]] = {}
        self._handles = itertools.count(1)
        # The very library that mfusepy found: its name ends in .3 or .4, and a host may have both.
        self._library = ctypes.CDLL(mfusepy._libfuse_path)
        self._session = ctypes.c_void_p()
        table.on_close = self._drop_pages

    def run(self, mount_point: Path) -> None:
        """Serve until the file system is unmounted."""
        mfusepy.FUSE(
            self,
            str(mount_point),
            raw_fi=True,
            foreground=True,
            fsname="stockade-pages",
            allow_other=True,
            noexec=True,
            noatime=True,
            max_threads=_CONCURRENT_READS,
            max_idle_threads=16,
        )

    def init_with_config(self, connection: Any, config: Any) -> None:
        connection.max_background = connection.congestion_threshold = _CONCURRENT_READS
        # Files never change, so all clones of a snapshot can share one copy in the page cache.
        config.kernel_cache = config.use_ino = 1
        config.attr_timeout = 86_400.0
        self._library.fuse_get_context.restype = ctypes.POINTER(ctypes.c_void_p)
        self._session = ctypes.c_void_p(self._library.fuse_get_context()[0])
        self._on_mount()

    def getattr(self, path: str, file: Any = None) -> dict[str, int]:
        if path == "/":
            return {"st_mode": stat.S_IFDIR | 0o111, "st_nlink": 2, "st_ino": 1}
        directory, _, name = path[1:].partition("/")
        entry = self._table.find(directory)
        if entry is None or (name and name not in entry.bundle.files):
            raise OSError(errno.ENOENT, "not served")
        if not name:
            return {"st_mode": stat.S_IFDIR | 0o111, "st_nlink": 2, "st_ino": entry.inode}
        size = entry.bundle.files[name].size
        return {
            "st_mode": stat.S_IFREG | 0o444,
            "st_nlink": 1,
            "st_ino": entry.file_inodes[name],
            "st_size": size,
        }

    def readdir(self, path: str, handle: int) -> list[str]:
        """Nothing is listed, so that no backup or indexer that walks the host reads a guest's memory."""
        return [".", ".."]

    def open(self, path: str, file: Any) -> int:
        directory, _, name = path[1:].partition("/")
        uid = mfusepy.fuse_get_context()[0]
        if file.flags & os.O_TRUNC or not (entry := self._table.open_file(directory, uid)):
            raise OSError(errno.EACCES, "not a reader of this bundle")
        # QEMU opens its memory file for writing even to map it privately. A write, though refused, would stay
        # in the page cache that clones share. Direct I/O keeps it out, and forbids a shared mapping.
        file.direct_io = file.flags & os.O_ACCMODE != os.O_RDONLY
        file.fh = next(self._handles)
        self._open[file.fh] = entry, entry.bundle.files[name]
        return 0

    def read(self, path: str, size: int, offset: int, file: Any) -> bytes:
        entry, view = self._open[file.fh]
        end = min(offset + size, view.size)
        if end <= offset:
            return b""
        try:
            data = view.read(range(offset // PAGE, page_count(end)))
        except StockadeError as error:
            if not entry.fault:
                log.error("a read failed", bundle=entry.bundle.manifest.ref.id, code=error.code)
            entry.fault = entry.fault or error.message
            raise OSError(errno.EIO, "the pages cannot be had") from None
        return data[offset % PAGE : offset % PAGE + end - offset]

    def write(self, path: str, data: bytes, offset: int, file: Any) -> int:
        raise OSError(errno.EROFS, "bundles never change")

    def release(self, path: str, file: Any) -> None:
        self._table.close_file(self._open.pop(file.fh)[0])

    def _drop_pages(self, entry: Entry) -> None:
        """Take a closed bundle's plaintext out of the kernel's page cache."""
        for name in entry.bundle.files:
            self._library.fuse_invalidate_path(self._session, f"/{entry.directory}/{name}".encode())
