"""Durable and sparse file operations."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stockade_services import disk
from stockade_services.errors import DiskFull

_BLOCK = 1 << 20


@contextmanager
def full_disk_is_an_error(directory: Path) -> Iterator[None]:
    """Turn running out of space into an error that names the place."""
    try:
        yield
    except OSError as error:
        if not disk.is_full_error(error):
            raise
        raise DiskFull(f"The disk that holds {directory} is full. Free space and retry.") from error


def sync(path: Path) -> None:
    """Flush a file's content, or a directory's entries."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def data_extents(fd: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each part of a file that is not a hole."""
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield start, end


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    """Write all of `data`: a write that fills the disk is short, and only the next one fails."""
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def copy_sparse(source: int, target: int) -> None:
    """Copy one open file into an empty one, keeping its holes."""
    for start, end in data_extents(source):
        for offset in range(start, end, _BLOCK):
            write_at(target, os.pread(source, min(_BLOCK, end - offset), offset), offset)
    os.ftruncate(target, os.fstat(source).st_size)


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file that never changes a second name, or copy it where a link cannot be made."""
    try:
        os.link(source.resolve(), target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOENT, errno.EOPNOTSUPP):
            raise
        with source.open("rb") as reader, target.open("xb") as writer:
            copy_sparse(reader.fileno(), writer.fileno())
