"""Copying files without filling their holes."""

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_FICLONE = 0x40049409
_BLOCK_BYTES = 64 << 10
_ZERO_BLOCK = bytes(_BLOCK_BYTES)


def data_extents(descriptor: int) -> Iterator[tuple[int, int]]:
    """(offset, length) of each part of the file that is not a hole."""
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end - start


def copy_data(source: int, target: int) -> None:
    """Makes an empty file equal to another, with the same holes."""
    os.ftruncate(target, os.fstat(source).st_size)
    for offset, length in data_extents(source):
        os.lseek(target, offset, os.SEEK_SET)
        end = offset + length
        while offset < end:
            sent = os.sendfile(target, source, offset, end - offset)
            if not sent:
                raise OSError(errno.EIO, "The file shrank while it was being copied.")
            offset += sent


def clone(source: Path, target: Path, check_room: Callable[[int], None] | None = None) -> None:
    """A new private copy: by reflink where the filesystem has it, else sparse, if `check_room` allows."""
    if not reflink(source, target):
        if check_room:
            check_room(source.stat().st_blocks * 512)
        with source.open("rb") as original, target.open("r+b") as copy:
            copy_data(original.fileno(), copy.fileno())


def reflink(source: Path, target: Path) -> bool:
    """Makes `target`, which stays empty if the filesystem cannot share the blocks of `source` with it."""
    with source.open("rb") as original, open(target, "xb", opener=private) as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:
            return False
    return True


def compact(source: Path, target: Path) -> None:
    """A new, durable copy in which runs of zeros have become holes."""
    with source.open("rb") as original, open(target, "xb", opener=private) as copy:
        copy.truncate(source.stat().st_size)
        for start, length in data_extents(original.fileno()):
            for offset in range(start, start + length, _BLOCK_BYTES):
                block = os.pread(original.fileno(), min(_BLOCK_BYTES, start + length - offset), offset)
                if block != _ZERO_BLOCK[: len(block)]:
                    write_all(copy.fileno(), block, offset)
        os.fsync(copy.fileno())


def share(source: Path, target: Path) -> None:
    """Gives an immutable file a second name, or a copy where the two paths cannot share one."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EMLINK, errno.EPERM):
            raise
        compact(source, target)
        target.chmod(0o444)


def blank(path: Path, size: int) -> None:
    with open(path, "xb", opener=private) as file:
        file.truncate(size)


def write_all(descriptor: int, data: bytes, offset: int) -> None:
    """A filesystem that is filling up takes part of a write and reports no error until the next."""
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def private(path: str, flags: int) -> int:
    """An opener for `open` that makes files which only their owner can read."""
    return os.open(path, flags, 0o600)
