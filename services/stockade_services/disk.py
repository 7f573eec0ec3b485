"""A full disk: telling it from other faults, and the reserve that keeps a daemon's records going meanwhile.

Each daemon holds a file of spare space. It gives that up a little at a time, just before it writes to a
database: space that was freed all at once would go to whatever filled the disk.
"""

import errno
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stockade_services.errors import DiskFull

RESERVE_BYTES = 32 << 20
_URGENT_BYTES = 12 << 20
"""The last of the reserve, which routine writes leave alone."""
_WRITE_BYTES = 4 << 20
_FULL_BELOW_BYTES = 16 << 20
_POSTGRESQL_DISK_FULL = "53100"


class _Reserve:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file = directory / "reserve"
        self._changing = threading.Lock()

    def is_full(self) -> bool:
        space = os.statvfs(self._directory)
        no_inodes = space.f_files > 0 and space.f_favail == 0
        return no_inodes or space.f_bavail * space.f_frsize < _FULL_BELOW_BYTES + RESERVE_BYTES - self._held()

    def give_up(self, keeping: int) -> None:
        with self._changing:
            space = os.statvfs(self._directory)
            usable = space.f_bavail * space.f_frsize  # ext4's f_bfree counts blocks that nobody can use.
            if usable < _WRITE_BYTES and (held := self._held()) > keeping:
                os.truncate(self._file, max(keeping, held - (_WRITE_BYTES - usable)))

    def refill(self) -> None:
        with self._changing:
            if self._held() < RESERVE_BYTES and not self.is_full():
                with open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def _held(self) -> int:
        try:
            return self._file.stat().st_size
        except FileNotFoundError:
            return 0


_reserve: _Reserve | None = None


@contextmanager
def reserving(directory: Path) -> Iterator[None]:
    """Makes `directory` this process's disk. Outside this block the disk is never full and has no reserve."""
    global _reserve
    _reserve = _Reserve(directory)
    try:
        refill()
        make_room(urgent=True)  # A daemon that cannot start can delete nothing.
        yield
    finally:
        _reserve = None


def is_full() -> bool:
    """Whether the disk is too full for new work. It stays so until the whole reserve fits again."""
    with suppress(OSError):
        return _reserve is not None and _reserve.is_full()
    return False


def require_space() -> None:
    """Refuses new work while the disk is full."""
    if is_full():
        raise full()


def make_room(*, urgent: bool = False) -> None:
    """Frees enough of the reserve for one transaction, if there is not that much space.

    `urgent` is for a delete or a revocation, which may use the part that other writes leave.
    """
    with suppress(OSError):
        if _reserve:
            _reserve.give_up(0 if urgent else _URGENT_BYTES)


def refill() -> None:
    """Makes the reserve whole, if there is space for it."""
    with suppress(OSError):
        if _reserve:
            _reserve.refill()


def full() -> DiskFull:
    return DiskFull(
        "A disk that Stockade writes to is full. Delete what you no longer need, "
        "or ask the operator to free space, and try again."
    )


def is_full_error(error: BaseException | None) -> bool:
    """Whether a full disk caused this error, in a file, SQLite, PostgreSQL or another daemon."""
    if error is None:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_full_error, error.exceptions))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0)
        # Where it cannot make or grow a file other than by a plain write, SQLite does not say why.
        unexplained = code & 0xFF in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE) or (unexplained and is_full())
    if isinstance(error, DiskFull) or getattr(error, "sqlstate", None) == _POSTGRESQL_DISK_FULL:
        return True
    return error.__cause__ is not error and is_full_error(error.__cause__)
