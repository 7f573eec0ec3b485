"""Sets of memory pages, and finding those that a guest has changed."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stockade_hostd.host import sparse

PAGE_BYTES = 4096
_COPY_BYTES = 1 << 20

# The top byte of a /proc/PID/pagemap entry: a page is the process's own copy if it is present or swapped,
# and not the file's.
_PRESENT, _SWAPPED, _FILE = 0x80, 0x40, 0x20
_PRIVATE_DIGIT = bytes(b"01"[bool(top & (_PRESENT | _SWAPPED)) and not top & _FILE] for top in range(256))
_PRESENT_DIGIT = bytes(b"01"[bool(top & _PRESENT)] for top in range(256))
_RUN = re.compile("1+")


@dataclass(frozen=True)
class PageSet:
    """Pages of a memory file. Bit N stands for the page at offset N * PAGE_BYTES."""

    bits: int = 0

    def extents(self) -> Iterator[tuple[int, int]]:
        """(offset, length) of each run of pages, in order."""
        for run in _RUN.finditer(f"{self.bits:b}"[::-1]):
            yield run.start() * PAGE_BYTES, (run.end() - run.start()) * PAGE_BYTES

    @property
    def size_bytes(self) -> int:
        return self.bits.bit_count() * PAGE_BYTES

    def __repr__(self) -> str:
        return f"PageSet({self.size_bytes} bytes)"


@dataclass(frozen=True)
class RamRegion:
    """A part of the memory file, as mapped in a VMM's address space."""

    address: int
    offset: int
    length: int

    def addresses(self, pages: PageSet) -> Iterator[tuple[int, int, int]]:
        """(address, offset, length) of each run of those pages that lies in this region."""
        for offset, length in pages.extents():
            start, end = max(offset, self.offset), min(offset + length, self.offset + self.length)
            if start < end:
                yield self.address + start - self.offset, start, end - start


def _private_mappings(pid: int) -> Iterator[tuple[str, int, RamRegion]]:
    """The device, the inode and the place of all that the process has mapped privately for writing."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, offset, device, inode = line.split()[:5]
        if permissions.startswith("rw") and permissions.endswith("p"):
            start, end = (int(edge, 16) for edge in span.split("-"))
            yield device, int(inode), RamRegion(start, int(offset, 16), end - start)


def mapped_regions(pid: int, file: os.stat_result) -> list[RamRegion]:
    """Where the process maps that file privately."""
    device = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}"
    same_inode = [(on, region) for on, inode, region in _private_mappings(pid) if inode == file.st_ino]
    # On btrfs and overlayfs, stat and maps name different devices for one file.
    exact = [region for line_device, region in same_inode if line_device == device]
    return exact or [region for _, region in same_inode]


def maps_a_dead_server(pid: int) -> bool:
    """Whether the process has privately mapped a file whose FUSE server has gone. It may block."""
    try:
        for _, inode, region in _private_mappings(pid):
            if inode:
                os.statvfs(f"/proc/{pid}/map_files/{region.address:x}-{region.address + region.length:x}")
    except OSError as error:
        return error.errno == errno.ENOTCONN
    return False


def private_pages(pid: int, regions: Sequence[RamRegion]) -> PageSet:
    """The pages that the process has written to since it mapped them."""
    return _pages_marked(pid, regions, _PRIVATE_DIGIT)


def mapped_pages(pid: int, regions: Sequence[RamRegion]) -> PageSet:
    """The pages that the process can read without a fault."""
    return _pages_marked(pid, regions, _PRESENT_DIGIT)


def _pages_marked(pid: int, regions: Sequence[RamRegion], digits: bytes) -> PageSet:
    bits = 0
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for region in regions:
            wanted = region.length // PAGE_BYTES * 8
            entries = os.pread(pagemap.fileno(), wanted, region.address // PAGE_BYTES * 8)
            if len(entries) != wanted:
                raise OSError(f"The page map of process {pid} ended early; the process has probably gone.")
            bits |= int(entries[::-8].translate(digits), 2) << region.offset // PAGE_BYTES
    return PageSet(bits)


def copy_out(pid: int, regions: Sequence[RamRegion], pages: PageSet, target: Path) -> None:
    """Writes those pages of a process to a new sparse file, each at its offset in the memory file."""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory, open(target, "xb", 0, opener=sparse.private) as file:
        file.truncate(max(region.offset + region.length for region in regions))
        for region in regions:
            for address, offset, length in region.addresses(pages):
                _copy(memory.fileno(), address, file.fileno(), offset, length)


def copy_in(pid: int, regions: Sequence[RamRegion], pages: PageSet, source: Path) -> None:
    """The reverse of `copy_out`. The pages become the process's own, as if its guest had written them."""
    with open(f"/proc/{pid}/mem", "r+b", 0) as memory, source.open("rb", 0) as file:
        for region in regions:
            for address, offset, length in region.addresses(pages):
                _copy(file.fileno(), offset, memory.fileno(), address, length)


def _copy(source: int, start: int, target: int, destination: int, length: int) -> None:
    done = 0
    while done < length:
        data = os.pread(source, min(_COPY_BYTES, length - done), start + done)
        if not data:
            raise OSError(errno.EIO, "Guest memory ended early; its VMM has probably gone.")
        sparse.write_all(target, data, destination + done)
        done += len(data)
